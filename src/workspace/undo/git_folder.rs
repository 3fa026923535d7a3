//! Recognising the files in a git folder that undo treats specially.

use std::{os::unix::ffi::OsStrExt, path::Path};

use super::{saved::have_same_bytes, state::PathDifferences};
use crate::{sandbox::git_with, workspace::Workspace};

/// Splits `path` into the git folder that contains it and the rest. Returns `None` outside a git
/// folder.
pub fn split<'a>(workspace: &Workspace, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
    let has_git_in_it = path.as_os_str().as_bytes().windows(4).any(|part| part == b".git");
    let by_name = has_git_in_it.then(|| path.ancestors().find(|above| above.ends_with(".git")));
    let folder = by_name.flatten().or_else(|| {
        let elsewhere = workspace.external_git_folders();
        let known = elsewhere.iter().find(|known| path.starts_with(known))?;
        path.ancestors().find(|above| above == known)
    })?;
    // A linked worktree can be kept inside its own repository's git folder.
    if workspace.root().starts_with(folder) && path.starts_with(workspace.root()) {
        return None;
    }
    Some((folder, path.strip_prefix(folder).ok()?))
}

/// Whether a path within a git folder is in an object store: the repository's, a submodule's or
/// that of git-lfs.
pub fn is_in_object_store(inner: &Path) -> bool {
    let mut names = inner.iter().take_while(|name| *name != "refs" && *name != "logs");
    names.any(|name| name == "objects")
}

/// Whether a new `path` is an object in a repository that existed before. Undo leaves those,
/// because a commit that the user has made since may need them, and git prunes the rest in time.
pub fn is_added_object(workspace: &Workspace, path: &Path, differences: &PathDifferences) -> bool {
    split(workspace, path).is_some_and(|(folder, inner)| {
        let is_new_repository =
            differences.get(folder).is_some_and(|folder| folder.before.is_none());
        is_in_object_store(inner) && !is_new_repository
    })
}

/// Whether `path` is a git index.
pub fn is_index(workspace: &Workspace, path: &Path) -> bool {
    path.ends_with("index") && split(workspace, path).is_some()
}

/// Whether `copy` has the same content as `path`. Two indexes count as the same if they stage the
/// same files, because git rewrites its index whenever it inspects the worktree.
pub fn has_same_content(workspace: &Workspace, copy: &Path, path: &Path) -> bool {
    let staged = |index: &Path| {
        let git_folder = path.parent()?;
        let variables = [("GIT_INDEX_FILE", index), ("GIT_DIR", git_folder)];
        git_with(git_folder, &["ls-files", "--stage", "-v", "-z"], &variables, None).ok()
    };
    have_same_bytes(copy, path).unwrap_or(false)
        || is_index(workspace, path) && staged(copy).is_some_and(|old| Some(old) == staged(path))
}
