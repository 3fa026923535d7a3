//! Reading one page of a file of any size, in constant memory.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio_util::sync::CancellationToken;

use crate::{
    text::{self, mask},
    types::Image,
};

const LONGEST_LINE: usize = 4000;

/// A run of consecutive lines from a text file.
#[derive(Debug, Default)]
pub struct FilePage {
    pub text: String,
    pub lines: usize,
    /// Whether the file continues after this page.
    pub has_more: bool,
    /// How many lines came before this page.
    pub skipped: usize,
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
    // These flags keep the open safe even if the file is swapped after the check above.
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Returns the error for a file that is not text.
pub(super) fn binary_file_error() -> io::Error {
    io::Error::other("it is a binary file")
}

/// Reads up to `max_lines` lines and about `max_bytes` bytes, after the first `skip` lines. Line
/// endings become `\n`, and very long lines are cut short.
pub fn read_page(
    path: &Path,
    skip: usize,
    max_lines: usize,
    max_bytes: usize,
    cancel: &CancellationToken,
) -> io::Result<FilePage> {
    let file = open_regular(path)?;
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut reader = BufReader::with_capacity(64 << 10, decoded);
    let mut page = FilePage::default();
    while page.skipped < skip && !cancel.is_cancelled() && reader.skip_until(b'\n')? > 0 {
        page.skipped += 1;
    }
    let mut line = Vec::new();
    while page.lines < max_lines && page.text.len() < max_bytes {
        line.clear();
        if reader.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.contains(&0) {
            return Err(binary_file_error());
        }
        let cut = if line.ends_with(b"\n") { 0 } else { reader.skip_until(b'\n')? };
        page.text += &String::from_utf8_lossy(&line).replace("\r\n", "\n");
        if cut > 0 {
            let whole_chars = page.text.trim_end_matches(char::REPLACEMENT_CHARACTER);
            page.text.truncate(mask::before_cut(whole_chars).len());
            page.text += &format!("[… {} more bytes in this line]\n", text::thousands(cut as u64));
        }
        page.lines += 1;
    }
    page.has_more = !reader.fill_buf()?.is_empty();
    Ok(page)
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
