//! Reads the small text files that users write.

use std::{fs, io, os::unix::fs::FileTypeExt, path::Path};

use crate::{
    error::{Error, ErrorKind, Result},
    text,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a text file of at most 1 MiB, or returns `None` if there is none.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    read_text_up_to(path, MAX_FILE_BYTES)
}

/// Reads a text file of at most `limit` bytes, or returns `None` if there is none.
pub fn read_text_up_to(path: &Path, limit: u64) -> Result<Option<String>> {
    Ok(read_bytes(path, limit)?.map(|bytes| text::decode(&bytes).into_owned()))
}

/// Like [`read_text`], but fails for bytes that are not text, where that would replace them.
pub fn read_exact_text(path: &Path) -> Result<Option<String>> {
    let Some(bytes) = read_bytes(path, MAX_FILE_BYTES)? else { return Ok(None) };
    match text::decode_exactly(&bytes) {
        Some(text) => Ok(Some(text.into_owned())),
        None => {
            Err(Error::usage(format!("{} is not UTF-8 text", path.display()))
                .hint("Save it as UTF-8."))
        }
    }
}

fn read_bytes(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let read = || {
        let metadata = fs::metadata(path)?;
        // Opening a FIFO would wait for ever.
        if metadata.file_type().is_fifo() && !path.starts_with("/dev/fd") {
            return Err(io::Error::other("it is a named pipe, not a file"));
        }
        let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize + 1);
        io::Read::read_to_end(&mut io::Read::take(fs::File::open(path)?, limit + 1), &mut bytes)?;
        io::Result::Ok(bytes)
    };
    match read() {
        Ok(bytes) if bytes.len() as u64 > limit => Err(Error::usage(format!(
            "{} is larger than the limit of {} MiB",
            path.display(),
            limit >> 20
        ))),
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io("read", path, error).with_kind(ErrorKind::Usage)),
    }
}

/// Reads and removes a file that a sandboxed command has written, if there is one. A link is not followed.
pub fn take_file(path: &Path, limit: u64) -> std::io::Result<Option<String>> {
    use rustix::fs::{Mode, OFlags};

    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        opened => std::fs::File::from(opened?),
    };
    std::fs::remove_file(path)?;
    if file.metadata()?.len() > limit {
        return Err(std::io::Error::other(format!("it is over the limit of {limit} bytes")));
    }
    std::io::read_to_string(std::io::Read::take(file, limit)).map(Some)
}
