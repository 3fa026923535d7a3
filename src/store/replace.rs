//! Replaces the content of a user's file without changing anything else about it.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::Path,
};

use rustix::fs::{AtFlags, CWD, linkat};
use xattr::FileExt as _;

/// Gives the file at `path` new content, and keeps its permissions, owner, links and extended
/// attributes. A new file follows the umask.
///
/// It is atomic, except where only writing in place can keep a hard link or the owner.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => path.to_owned(),
        real => real?,
    };
    check_writable(&path)?;
    if !path.metadata().is_ok_and(|old| old.nlink() > 1) {
        fs::create_dir_all(path.parent().ok_or(io::ErrorKind::IsADirectory)?)?;
        match replace_atomically(&path, content) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            replaced => return replaced,
        }
    }
    overwrite(&OpenOptions::new().write(true).open(path)?, content)
}

/// Fails if the file is read-only. An atomic replacement needs no permission on the file itself, so
/// it would otherwise ignore that.
pub fn check_writable(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|old| old.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
    }
    Ok(())
}

/// Puts a new inode at a resolved path, with the permissions, owner and extended attributes of the
/// old one.
///
/// It fails with `ResourceBusy` if the file must be written in place, because it is a mount point
/// or another user's.
pub fn replace_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let existing = path.metadata().ok();
    let mode = if existing.is_some() { 0o600 } else { 0o666 };
    let (mut new_file, named) = match create_unnamed(folder, mode) {
        Ok(new_file) => (new_file, None),
        Err(_) => {
            let (new_file, name) = temporary_files(mode).tempfile_in(folder)?.into_parts();
            (new_file, Some(name))
        }
    };
    new_file.write_all(content)?;
    if let Some(old) = &existing {
        if fchown(&new_file, Some(old.uid()), Some(old.gid())).is_err() {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        new_file.set_permissions(old.permissions())?;
        copy_extended_attributes(path, &new_file);
    }
    new_file.sync_data()?;
    let descriptor = format!("/proc/self/fd/{}", new_file.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    let named = match named {
        Some(named) => named,
        None => temporary_files(mode).make_in(folder, link)?.into_temp_path(),
    };
    Ok(named.persist(path)?)
}

/// Copies extended attributes, which include access control lists. One that cannot be set belongs
/// to the system, and is skipped.
pub fn copy_extended_attributes(source: &Path, target: &File) {
    for name in xattr::list(source).into_iter().flatten() {
        if let Ok(Some(value)) = xattr::get(source, &name) {
            drop(target.set_xattr(&name, &value));
        }
    }
}

fn temporary_files(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".weir-").permissions(Permissions::from_mode(mode));
    builder
}

/// Creates a file with no name in `folder`. It is named only once complete, so that killing weir
/// leaves no partial file in the user's folder.
fn create_unnamed(folder: &Path, mode: u32) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let flags = fs::metadata("/proc/self/fd").map(|_| libc::O_TMPFILE);
    #[cfg(not(target_os = "linux"))]
    let flags = Err(io::ErrorKind::Unsupported);
    OpenOptions::new().write(true).mode(mode).custom_flags(flags?).open(folder)
}

/// Replaces the content of `file` in place. It allocates nothing, so a forked process may call it.
pub fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    // The part beyond the old end is written first, so that a full disk leaves the old content
    // intact.
    let old_length = file.metadata()?.len();
    let (over, beyond) = content.split_at(content.len().min(old_length as usize));
    if let Err(error) = file.write_all_at(beyond, old_length) {
        drop(file.set_len(old_length));
        return Err(error);
    }
    file.write_all_at(over, 0)?;
    file.set_len(content.len() as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn extended_attributes_are_kept() {
        // The file is next to the test binary, since an older tmpfs has no extended attributes.
        let file =
            tempfile::NamedTempFile::new_in(std::env::current_exe().unwrap().parent().unwrap())
                .unwrap();
        xattr::set(file.path(), "user.note", b"kept").unwrap();
        super::replace(file.path(), b"new").unwrap();
        assert_eq!(xattr::get(file.path(), "user.note").unwrap().unwrap(), b"kept");
    }
}
