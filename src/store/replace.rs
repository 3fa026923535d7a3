//! Replacing the content of a user's file, and nothing else about it.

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

/// Gives the file at `path` new content and keeps its mode, owner, links and extended attributes. A new file follows the umask.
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
        match swap(&path, content) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            swapped => return swapped,
        }
    }
    overwrite(&OpenOptions::new().write(true).open(path)?, content)
}

/// A swap needs no right to write the file itself, so it would ignore the user's wish.
pub fn check_writable(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|old| old.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
    }
    Ok(())
}

/// Puts a new inode at a resolved path, with the mode, owner and extended attributes of the old one.
///
/// It fails with `ResourceBusy` where the file must be written in place: it is a mount point, or another user's.
pub fn swap(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let existing = path.metadata().ok();
    let mode = if existing.is_some() { 0o600 } else { 0o666 };
    let (mut draft, named) = match nameless(folder, mode) {
        Ok(draft) => (draft, None),
        Err(_) => drafts(mode)
            .tempfile_in(folder)
            .map(|draft| draft.into_parts())
            .map(|(draft, name)| (draft, Some(name)))?,
    };
    draft.write_all(content)?;
    if let Some(old) = &existing {
        if fchown(&draft, Some(old.uid()), Some(old.gid())).is_err() {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        draft.set_permissions(old.permissions())?;
        copy_extended_attributes(path, &draft);
    }
    draft.sync_data()?;
    let link = |name: &Path| {
        Ok(linkat(
            CWD,
            format!("/proc/self/fd/{}", draft.as_raw_fd()),
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    };
    let named = named.map_or_else(
        || drafts(mode).make_in(folder, link).map(|draft| draft.into_temp_path()),
        Ok,
    )?;
    Ok(named.persist(path)?)
}

/// Access lists are among these. One that cannot be set is the system's own.
pub fn copy_extended_attributes(source: &Path, target: &File) {
    for name in xattr::list(source).into_iter().flatten() {
        if let Ok(Some(value)) = xattr::get(source, &name) {
            drop(target.set_xattr(&name, &value));
        }
    }
}

fn drafts(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".weir-").permissions(Permissions::from_mode(mode));
    builder
}

/// A draft that gets its name only once it is whole, so that a kill leaves no part of one in the user's folder.
fn nameless(folder: &Path, mode: u32) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let flags = fs::metadata("/proc/self/fd").map(|_| libc::O_TMPFILE);
    #[cfg(not(target_os = "linux"))]
    let flags = Err(io::ErrorKind::Unsupported);
    OpenOptions::new().write(true).mode(mode).custom_flags(flags?).open(folder)
}

/// It allocates nothing, so a forked process may call it.
pub fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    // What makes it longer goes first, so that on a full disk the old content stays whole.
    let old_length = file.metadata()?.len();
    let (over, beyond) = content.split_at(content.len().min(old_length as usize));
    file.write_all_at(beyond, old_length).inspect_err(|_| drop(file.set_len(old_length)))?;
    file.write_all_at(over, 0)?;
    file.set_len(content.len() as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn extended_attributes_are_kept() {
        // Beside the test, since an older tmpfs has none.
        let file =
            tempfile::NamedTempFile::new_in(std::env::current_exe().unwrap().parent().unwrap())
                .unwrap();
        xattr::set(file.path(), "user.note", b"kept").unwrap();
        super::replace(file.path(), b"new").unwrap();
        assert_eq!(xattr::get(file.path(), "user.note").unwrap().unwrap(), b"kept");
    }
}
