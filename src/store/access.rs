//! Accesses the user's own files when their permissions are in the way. A command can leave any
//! permissions on the files that it owns.

use std::{
    fs::{self, FileType, Metadata, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// Runs `work`. If permission is denied, runs it again while the owner temporarily has full
/// access to `path` and the folders above it.
pub fn with_owner_access<T>(path: &Path, mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let denial = match work() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
        outcome => return outcome,
    };
    let mut changed = Vec::new();
    for above in Vec::from_iter(path.ancestors()).into_iter().rev() {
        let Ok(found) = above.symlink_metadata() else { break };
        let mode = found.permissions().mode();
        let needed = if found.is_dir() { 0o700 } else { 0o600 };
        if !found.is_symlink()
            && mode & needed != needed
            && fs::set_permissions(above, Permissions::from_mode(mode | needed)).is_ok()
        {
            changed.push((above, found.permissions()));
        }
    }
    if changed.is_empty() {
        return Err(denial);
    }
    let outcome = work();
    // One path that cannot be put back, perhaps because `work` removed it, must not leave the
    // others open.
    let mut restored = Ok(());
    for (above, mode) in changed.into_iter().rev() {
        restored = restored.and(fs::set_permissions(above, mode));
    }
    restored.and(outcome)
}

/// Like [`with_owner_access`], for work that needs access only to the folders, such as
/// removing `path` or setting its permissions.
pub fn with_folder_access<T>(path: &Path, work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    with_owner_access(path.parent().unwrap_or(path), work)
}

/// Has `make` create an entry named `temporary_name` next to `path`, and renames that over `path`.
/// A leftover entry of that name is removed first.
pub fn replace_by_rename(
    path: &Path,
    temporary_name: &str,
    make: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = path.with_file_name(temporary_name);
    with_folder_access(path, || {
        drop(fs::remove_file(&temporary));
        let renamed = make(&temporary).and_then(|()| fs::rename(&temporary, path));
        // A rename between two names of one inode leaves both.
        drop(fs::remove_file(&temporary));
        renamed
    })
}

/// Returns the metadata of `path` without following a link, or `None` if nothing is there.
pub fn metadata(path: &Path) -> io::Result<Option<Metadata>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match with_folder_access(path, || path.symlink_metadata()) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

/// Lists everything in `folder`, with paths relative to it. A folder comes before its contents.
pub fn descendants(folder: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut found = Vec::new();
    let mut unread = vec![PathBuf::new()];
    while let Some(inner) = unread.pop() {
        let whole = folder.join(&inner);
        for entry in with_owner_access(&whole, || fs::read_dir(&whole))? {
            let entry = entry?;
            let path = inner.join(entry.file_name());
            let kind = entry.file_type()?;
            if kind.is_dir() {
                unread.push(path.clone());
            }
            found.push((path, kind));
        }
    }
    Ok(found)
}

/// Removes a folder and its contents, if it exists. Unlike a plain removal, it copes with the
/// permissions in Go's caches and in overlays' work folders.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            for (inner, kind) in descendants(path)?.into_iter().rev() {
                let inner = path.join(inner);
                with_folder_access(&inner, || {
                    if kind.is_dir() { fs::remove_dir(&inner) } else { fs::remove_file(&inner) }
                })?;
            }
            fs::remove_dir(path)
        }
        removed => removed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_gets_its_permissions_back_even_if_a_file_in_it_cannot() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        fs::write(&file, "").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o400)).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o500)).unwrap();
        let mut is_first_try = true;
        let outcome = with_owner_access(&file, || {
            if std::mem::take(&mut is_first_try) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            fs::remove_file(&file)
        });
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::NotFound);
        assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o777, 0o500);
    }
}
