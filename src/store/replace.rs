//! Replacing the content of a user's file, and nothing else about it.

use std::{
    fs::{self, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
};

/// Gives the file at `path` new content and keeps its mode, owner and links. A new file follows the umask.
///
/// The swap is atomic, except where only writing in place can keep a hard link or the owner.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let (path, existing) = match fs::canonicalize(path) {
        Ok(real) => (real, Some(fs::metadata(path)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (path.to_owned(), None),
        Err(error) => return Err(error),
    };
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mode = match &existing {
        Some(old) if old.permissions().readonly() => {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
        }
        Some(old) if old.nlink() > 1 => return overwrite(&path, content),
        Some(_) => 0o600,
        None => 0o666,
    };
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    let mut draft =
        builder.prefix(".weir-").permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    draft.write_all(content)?;
    if let Some(old) = &existing {
        if fchown(draft.as_file(), Some(old.uid()), Some(old.gid())).is_err() {
            return overwrite(&path, content);
        }
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_data()?;
    draft.persist(&path)?;
    Ok(())
}

fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}
