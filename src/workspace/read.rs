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

#[derive(Debug, Default)]
pub struct Page {
    pub text: String,
    pub lines: usize,
    /// Whether the file goes on after this page.
    pub has_more: bool,
    /// How many lines came before this page.
    pub skipped: usize,
}

/// Opens a resolved path, and refuses what could block or never end.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_dir() {
        return Err(io::Error::other("it is a folder; use list_files"));
    }
    if !kind.is_file() {
        return Err(io::Error::other("it is a pipe, a socket or a device, not a regular file"));
    }
    // The flags hold even if the file is swapped after that look.
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

pub(super) fn binary_file() -> io::Error {
    io::Error::other("it is a binary file")
}

/// Up to `most_lines` lines and about `most_bytes` bytes, after the first `skip` lines. Lines end in `\n`.
pub fn read_page(
    path: &Path,
    skip: usize,
    most_lines: usize,
    most_bytes: usize,
    cancel: &CancellationToken,
) -> io::Result<Page> {
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(open_regular(path)?);
    let mut reader = BufReader::with_capacity(64 << 10, decoded);
    let mut page = Page::default();
    while page.skipped < skip && !cancel.is_cancelled() && reader.skip_until(b'\n')? > 0 {
        page.skipped += 1;
    }
    let mut line = Vec::new();
    while page.lines < most_lines && page.text.len() < most_bytes {
        line.clear();
        if reader.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.contains(&0) {
            return Err(binary_file());
        }
        let cut = if line.ends_with(b"\n") { 0 } else { reader.skip_until(b'\n')? };
        page.text += &String::from_utf8_lossy(&line).replace("\r\n", "\n");
        if cut > 0 {
            page.text.truncate(
                mask::before_cut(page.text.trim_end_matches(char::REPLACEMENT_CHARACTER)).len(),
            );
            page.text += &format!("[… {} more bytes in this line]\n", text::thousands(cut as u64));
        }
        page.lines += 1;
    }
    page.has_more = !reader.fill_buf()?.is_empty();
    Ok(page)
}

/// `None` for a file that is no image.
pub fn read_image(path: &Path) -> io::Result<Option<Image>> {
    let (mut file, mut bytes) = (open_regular(path)?.take(16), Vec::new());
    file.read_to_end(&mut bytes)?;
    if Image::new(&bytes).is_none() {
        return Ok(None);
    }
    file.set_limit(Image::LARGEST as u64);
    file.read_to_end(&mut bytes)?;
    let too_large = || {
        io::Error::other(format!(
            "the image is over the limit of {}",
            text::size(Image::LARGEST as u64)
        ))
    };
    Image::new(&bytes).map(Some).ok_or_else(too_large)
}
