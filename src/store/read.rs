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
    let read = || {
        // Opening a FIFO would wait for ever.
        if fs::metadata(path)?.file_type().is_fifo() && !path.starts_with("/dev/fd") {
            return Err(io::Error::other("it is a named pipe, not a file"));
        }
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(fs::File::open(path)?, limit + 1), &mut bytes)?;
        io::Result::Ok(bytes)
    };
    match read() {
        Ok(bytes) if bytes.len() as u64 > limit => Err(Error::usage(format!(
            "{} is larger than the limit of {} MiB",
            path.display(),
            limit >> 20
        ))),
        Ok(bytes) => Ok(Some(text::decode(&bytes).into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io("read", path, error).with_kind(ErrorKind::Usage)),
    }
}
