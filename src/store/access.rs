//! Reaching the user's own files when a mode is in the way. A command can leave any mode on what it owns.

use std::{
    fs::{self, FileType, Metadata, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// Runs `step`. If that is denied, runs it again while the owner has every right on `path` and the folders above it.
pub fn with_owner_access<T>(path: &Path, mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let denial = match step() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
        outcome => return outcome,
    };
    let mut opened = Vec::new();
    for above in Vec::from_iter(path.ancestors()).into_iter().rev() {
        let Ok(found) = above.symlink_metadata() else { break };
        let (mode, needed) =
            (found.permissions().mode(), if found.is_dir() { 0o700 } else { 0o600 });
        if !found.is_symlink()
            && mode & needed != needed
            && fs::set_permissions(above, Permissions::from_mode(mode | needed)).is_ok()
        {
            opened.push((above, found.permissions()));
        }
    }
    if opened.is_empty() {
        return Err(denial);
    }
    let outcome = step();
    for (above, mode) in opened.into_iter().rev() {
        fs::set_permissions(above, mode)?;
    }
    outcome
}

/// The same for a step that needs rights only on the folders, such as removing `path` or setting its mode.
pub fn with_folder_access<T>(path: &Path, step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    with_owner_access(path.parent().unwrap_or(path), step)
}

/// Has `make` create an entry named `draft_name` beside `path`, and renames that over it. An old draft is cleared away.
pub fn replace_through_draft(
    path: &Path,
    draft_name: &str,
    make: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_file_name(draft_name);
    with_folder_access(path, || {
        drop(fs::remove_file(&draft));
        let swapped = make(&draft).and_then(|()| fs::rename(&draft, path));
        // A rename between two names of one inode leaves both.
        drop(fs::remove_file(&draft));
        swapped
    })
}

/// What is at `path`, if anything is. A link is not followed.
pub fn metadata(path: &Path) -> io::Result<Option<Metadata>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match with_folder_access(path, || path.symlink_metadata()) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

/// Everything in `folder`, relative to it. A folder comes before what it holds.
pub fn descendants(folder: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut found = Vec::new();
    let mut unread = vec![PathBuf::new()];
    while let Some(inner) = unread.pop() {
        let whole = folder.join(&inner);
        for entry in with_owner_access(&whole, || fs::read_dir(&whole))? {
            let entry = entry?;
            let (path, kind) = (inner.join(entry.file_name()), entry.file_type()?);
            if kind.is_dir() {
                unread.push(path.clone());
            }
            found.push((path, kind));
        }
    }
    Ok(found)
}

/// Go's caches and overlays' work folders have modes that a plain removal stops at.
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
