//! Where weir keeps its files, and how it writes them: readable only by their owner, versioned and
//! atomically.

pub mod access;
mod dirs;
mod journal;
mod links;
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
pub use journal::{Journal, JournalFormat, JournalSlice, in_use_error};
pub use links::is_free_of_links;
pub use read::{read_exact_text, read_text, read_text_up_to, take_file};
pub use replace::{
    check_writable, copy_extended_attributes, overwrite, replace, replace_atomically,
};

use crate::error::{Error, Result};

/// Creates a folder and any missing parents, accessible only to their owner.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for appending. A missing file or folder is created so that only its owner can read
/// it.
pub fn append_private(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        create_private_dir(folder)?;
    }
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

/// Reserves `bytes` of disk space in a file that only its owner can read.
pub fn allocate_private(path: &Path, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(append_private(path)?, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
}

/// Atomically creates or replaces a file that only its owner can read.
pub fn replace_private(path: &Path, content: &[u8]) -> io::Result<()> {
    write_temporary(path, content)?.persist(path)?;
    Ok(())
}

/// Like [`replace_private`], but keeps an existing file, including one that another weir creates at
/// the same moment. Returns whether it created the file.
pub fn create_private(path: &Path, content: &[u8]) -> io::Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    match write_temporary(path, content)?.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(_) if path.exists() => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn write_temporary(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_private_dir(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    io::Write::write_all(&mut temporary, content)?;
    temporary.as_file().sync_data()?;
    Ok(temporary)
}

/// Removes a file. A missing file is not an error.
pub fn remove_file(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, error))
        }
        _ => Ok(()),
    }
}

/// Returns an id that is unique across processes and sorts by time.
pub fn new_id() -> String {
    format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &crate::text::nonce()[..8])
}
