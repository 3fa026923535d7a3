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
/// The swap is atomic, except where only writing in place can keep a hard link or the owner.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_or(path, content, overwrite)
}

/// The same, with the caller's own way to write in place.
pub fn replace_or(
    path: &Path,
    content: &[u8],
    overwrite: fn(&File, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let in_place = || overwrite(&OpenOptions::new().write(true).open(path)?, content);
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
        Some(old) if old.nlink() > 1 => return in_place(),
        Some(_) => 0o600,
        None => 0o666,
    };
    fs::create_dir_all(folder)?;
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
            return in_place();
        }
        draft.set_permissions(old.permissions())?;
        // Access lists are among these. One that cannot be set is the system's own.
        for name in xattr::list(&path).into_iter().flatten() {
            xattr::get(&path, &name).ok().flatten().map(|value| draft.set_xattr(&name, &value));
        }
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
    Ok(named.persist(&path)?)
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
