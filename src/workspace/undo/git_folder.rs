//! What undo must know of git's own files.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{kept::have_same_bytes, state::Differences};
use crate::{sandbox::git_with, workspace::Workspace};

/// The git folder that holds `path`, and the rest of the path.
pub fn split<'a>(workspace: &Workspace, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
    let has_git_in_it = path.as_os_str().as_bytes().windows(4).any(|part| part == b".git");
    let by_name = has_git_in_it.then(|| path.ancestors().find(|above| above.ends_with(".git")));
    let folder = by_name.flatten().or_else(|| {
        let elsewhere = workspace.git_folders_elsewhere();
        let known = elsewhere.iter().find(|known| path.starts_with(known))?;
        path.ancestors().find(|above| above == known)
    })?;
    // A linked worktree can be kept inside its own repository's git folder.
    if workspace.root().starts_with(folder) && path.starts_with(workspace.root()) {
        return None;
    }
    Some((folder, path.strip_prefix(folder).ok()?))
}

/// Whether a path within a git folder is in a store of objects: the repository's, a submodule's or that of LFS.
pub fn is_in_object_store(inner: &Path) -> bool {
    let mut names = inner.iter().take_while(|name| *name != "refs" && *name != "logs");
    names.any(|name| name == "objects")
}

/// Undo leaves new objects, since a commit that the user has made since may need them. git prunes the others in time.
pub fn is_added_object(workspace: &Workspace, path: &Path, differences: &Differences) -> bool {
    split(workspace, path).is_some_and(|(folder, inner)| {
        let is_new_repository =
            differences.get(folder).is_some_and(|folder| folder.before.is_none());
        is_in_object_store(inner) && !is_new_repository
    })
}

pub fn is_index(workspace: &Workspace, path: &Path) -> bool {
    path.ends_with("index") && split(workspace, path).is_some()
}

/// Whether `copy` has what is at `path`. git rewrites its index whenever it looks at the files, which is no change.
pub fn has_same_content(workspace: &Workspace, copy: &Path, path: &Path) -> bool {
    let staged = |index: &Path| {
        let git_folder = PathBuf::from(path.parent()?);
        let variables = [("GIT_INDEX_FILE", index), ("GIT_DIR", &git_folder)];
        git_with(&git_folder, &["ls-files", "--stage", "-v", "-z"], &variables, None).ok()
    };
    have_same_bytes(copy, path).unwrap_or(false)
        || is_index(workspace, path) && staged(copy).is_some_and(|old| Some(old) == staged(path))
}
