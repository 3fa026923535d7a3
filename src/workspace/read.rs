//! Reading one page of a file of any size, in constant memory.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor, Read},
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytes;
use tokio_util::sync::CancellationToken;

use super::{
    long_lines::{LineWindow, MARGIN_BYTES},
    notebook::{self, Notebook},
    pdf::PdfText,
    splice::ends_lines_with_cr,
};
use crate::{
    text::{self, line_numbers, mask},
    types::Image,
};

/// How much of a line is shown, unless the call asks for that line in particular.
const LONGEST_LINE: usize = 4000;
/// The room that a line's number and its cut marks may take.
const LINE_OVERHEAD: usize = 110;
const BUFFER_BYTES: usize = 64 << 10;

/// Which lines, files or matches one result holds.
#[derive(Debug, Clone, Copy)]
pub struct PageLimits {
    /// How many come before the first that it holds.
    pub skip: usize,
    pub max_items: usize,
    pub max_bytes: usize,
}

/// The form of a file that is read as text.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    #[default]
    Utf8,
    Utf16,
    /// Text with bytes that are not UTF-8, as in Latin-1 or Shift-JIS.
    OtherEncoding,
    Pdf,
    Notebook,
}

/// A run of consecutive lines from a text file.
#[derive(Debug, Default)]
pub struct FilePage {
    /// The lines, each with its number.
    pub text: String,
    pub lines: usize,
    /// Whether the file continues after this page.
    pub has_more: bool,
    /// How many lines came before this page.
    pub skipped: usize,
    /// The number of the first line that is cut short, and the column at which it goes on.
    pub first_cut: Option<(usize, usize)>,
    pub format: FileFormat,
}

/// Opens a resolved path for reading. Rejects anything but a regular file, because reading that
/// could block or never end.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_dir() {
        return Err(io::Error::other("it is a folder; use list_files"));
    }
    if !kind.is_file() {
        return Err(io::Error::other("it is a pipe, a socket or a device, not a regular file"));
    }
    open_checked(path)
}

/// Opens a path that was seen to be a regular file, in a way that is safe even if it has been
/// swapped since.
pub(super) fn open_checked(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Returns the error for a file that is not text.
pub(super) fn binary_file_error() -> io::Error {
    io::Error::other("it is a binary file")
}

/// Returns a text file's content without its byte order mark, as UTF-8 if it is UTF-16, and with
/// line feeds if its lines end with carriage returns.
pub(super) fn plain_text(file: File) -> io::Result<(Box<dyn Read>, FileFormat)> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    let head = file.fill_buf()?;
    let has_cr_endings = ends_lines_with_cr(head);
    let (encoding, mark_length) = Encoding::for_bom(head).unwrap_or((UTF_8, 0));
    let (text, format): (Box<dyn Read>, _) = if encoding == UTF_8 {
        file.consume(mark_length);
        (Box::new(file), FileFormat::Utf8)
    } else {
        (Box::new(DecodeReaderBytes::new(file)), FileFormat::Utf16)
    };
    Ok((if has_cr_endings { Box::new(WithLineFeeds(text)) } else { text }, format))
}

/// A reader that turns each carriage return into a line feed.
struct WithLineFeeds<R>(R);

impl<R: Read> Read for WithLineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        for byte in buffer[..length].iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        Ok(length)
    }
}

/// Returns the text of a PDF, of a notebook or of a text file.
fn open_text(path: &Path, cancel: &CancellationToken) -> io::Result<(Box<dyn Read>, FileFormat)> {
    let file = open_regular(path)?;
    if PdfText::is_pdf(&file) {
        return Ok((Box::new(PdfText::open(file, cancel.clone())?), FileFormat::Pdf));
    }
    if notebook::has_notebook_name(path) && file.metadata()?.len() <= notebook::LARGEST_NOTEBOOK {
        let mut json = Vec::new();
        open_regular(path)?.read_to_end(&mut json)?;
        if let Some(notebook) = Notebook::parse(path, &text::decode(&json)) {
            return Ok((Box::new(Cursor::new(notebook.text)), FileFormat::Notebook));
        }
    }
    plain_text(file)
}

/// Reads the lines within `limits`. Line endings become `\n`, and long lines are cut short. With a
/// `column`, which counts bytes from 1, the first line starts there and may fill the page.
pub fn read_page(
    path: &Path,
    limits: PageLimits,
    column: Option<usize>,
    cancel: &CancellationToken,
) -> io::Result<FilePage> {
    let (text, format) = open_text(path, cancel)?;
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, text);
    let mut page = FilePage { format, ..FilePage::default() };
    while page.skipped < limits.skip && !cancel.is_cancelled() && reader.skip_until(b'\n')? > 0 {
        page.skipped += 1;
    }
    let whole_page = limits.max_bytes.saturating_sub(LINE_OVERHEAD).max(LINE_OVERHEAD);
    let mut room = limits.max_bytes;
    while page.lines < limits.max_items {
        let number = page.skipped + page.lines + 1;
        let wanted = match column {
            Some(column) if page.lines == 0 => {
                column.saturating_sub(1)..column.saturating_sub(1).saturating_add(whole_page)
            }
            _ => 0..LONGEST_LINE.min(whole_page),
        };
        let Some(line) = Line::read(&mut reader, &wanted)? else { break };
        if wanted.start > line.length {
            let length = text::count(line.length, "byte");
            return Err(io::Error::other(format!("line {number} has only {length}")));
        }
        let window = LineWindow { bytes: &line.kept, start: line.start, length: line.length };
        let is_utf8 = |part: &Range<usize>| {
            str::from_utf8(&line.kept[part.start - line.start..part.end - line.start]).is_ok()
        };
        let mut part = window.fit(wanted);
        if !is_utf8(&part) {
            // Each byte may become a U+FFFD, which takes three.
            part = window.fit(part.start..part.end.min(part.start + whole_page / 3));
        }
        let shown = window.show(part.clone()) + if line.has_ending { "\n" } else { "" };
        let size = line_numbers::width(number) + shown.len();
        if size > room && page.lines > 0 {
            page.has_more = true;
            break;
        }
        room = room.saturating_sub(size);
        if part.end < line.length {
            page.first_cut.get_or_insert((number, part.end + 1));
        }
        if !is_utf8(&part) {
            page.format = FileFormat::OtherEncoding;
        }
        page.text += &shown;
        page.lines += 1;
    }
    page.has_more = page.has_more || !reader.fill_buf()?.is_empty();
    // A secret of several lines would not be recognised with numbers in it.
    page.text = line_numbers::add(&mask::apply(&page.text), page.skipped + 1);
    Ok(page)
}

/// One line without its ending, of which only a part is kept.
struct Line {
    kept: Vec<u8>,
    /// Where `kept` starts in the line.
    start: usize,
    length: usize,
    has_ending: bool,
}

impl Line {
    /// Reads the next line, and keeps the bytes in and around `wanted`.
    fn read(reader: &mut impl BufRead, wanted: &Range<usize>) -> io::Result<Option<Self>> {
        let start = wanted.start.saturating_sub(MARGIN_BYTES);
        let end = wanted.end.saturating_add(MARGIN_BYTES);
        let mut line = Self { kept: Vec::new(), start, length: 0, has_ending: false };
        let mut last_byte = None;
        while !line.has_ending {
            let buffer = reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok((line.length > 0).then_some(line));
            }
            let feed = memchr::memchr(b'\n', buffer);
            let piece = &buffer[..feed.unwrap_or(buffer.len())];
            if memchr::memchr(0, piece).is_some() {
                return Err(binary_file_error());
            }
            let in_piece = |offset: usize| offset.saturating_sub(line.length).min(piece.len());
            line.kept.extend_from_slice(&piece[in_piece(start)..in_piece(end)]);
            line.length += piece.len();
            line.has_ending = feed.is_some();
            last_byte = piece.last().copied().or(last_byte);
            let consumed = piece.len() + usize::from(line.has_ending);
            reader.consume(consumed);
        }
        if last_byte == Some(b'\r') {
            line.length -= 1;
            line.kept.truncate(line.length.saturating_sub(start));
        }
        Ok(Some(line))
    }
}

/// Reads an image file. Returns `None` if the file is not an image.
pub fn read_image(path: &Path) -> io::Result<Option<Image>> {
    let mut file = open_regular(path)?.take(16);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if Image::new(&bytes).is_none() {
        return Ok(None);
    }
    file.set_limit(Image::MAX_BYTES as u64);
    file.read_to_end(&mut bytes)?;
    let limit = text::size(Image::MAX_BYTES as u64);
    let too_large = || io::Error::other(format!("the image is over the limit of {limit}"));
    Image::new(&bytes).map(Some).ok_or_else(too_large)
}
