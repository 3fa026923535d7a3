//! Where weir keeps things, and how it writes them: private, versioned and whole.

mod dirs;
mod journal;
pub mod log;
mod replace;

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

pub use dirs::Dirs;
pub use journal::{Format, Journal, in_use};
pub use replace::replace;

use crate::error::{Error, Result};

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file that only its owner can read for appending, and creates what is missing.
pub fn append_private(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// `content` on the disk beside `path`, readable only by its owner, for the caller to put in place.
pub fn private_draft(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_private_dir(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::Write::write_all(&mut draft, content)?;
    draft.as_file().sync_data()?;
    Ok(draft)
}

/// One that is not there is no error.
pub fn remove_file(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, &error))
        }
        _ => Ok(()),
    }
}

/// A name that is unique across processes and sorts by time.
pub fn new_id() -> String {
    format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &crate::text::nonce()[..8])
}
