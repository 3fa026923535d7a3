//! Where weir keeps things, and how it writes them: private, versioned and whole.

pub mod access;
mod dirs;
mod journal;
pub mod log;
mod read;
mod replace;

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

pub use access::remove_tree;
pub use dirs::Dirs;
pub use journal::{Excerpt, Format, Journal, in_use};
pub use read::{read_text, read_text_up_to};
pub use replace::{check_writable, copy_extended_attributes, overwrite, replace, swap};

use crate::error::{Error, Result};

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file that only its owner can read for appending, and creates what is missing.
pub fn append_private(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

/// Makes a private file take up this much of the disk.
pub fn allocate_private(path: &Path, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(append_private(path)?, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
}

/// A file that only its owner can read. It appears whole, in place of any that is there.
pub fn replace_private(path: &Path, content: &[u8]) -> io::Result<()> {
    private_draft(path, content)?.persist(path)?;
    Ok(())
}

/// The same, unless there is one, which another weir may be making right now. Returns whether it made it.
pub fn create_private(path: &Path, content: &[u8]) -> io::Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    match private_draft(path, content)?.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(_) if path.exists() => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn private_draft(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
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
            Err(Error::io("remove", path, error))
        }
        _ => Ok(()),
    }
}

/// A name that is unique across processes and sorts by time.
pub fn new_id() -> String {
    format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &crate::text::nonce()[..8])
}
