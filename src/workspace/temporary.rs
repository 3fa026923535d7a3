//! The `/tmp` that the file tools share with sandboxed commands.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Workspace, resolve};
use crate::{
    sandbox::{SharedTemporaryFiles, TemporaryFiles, path_within},
    sync::Locked,
};

impl Workspace {
    /// Sets the sandbox's `/tmp`, so that the file tools see the same files as commands do.
    pub fn share_temporary_files(&self, files: Option<TemporaryFiles>) {
        *self.temporary_files.locked() = files;
    }

    /// Returns the real location of the sandbox's `/tmp`, if it has a separate one.
    pub(super) fn private_temporary_folder(&self) -> Option<Arc<Path>> {
        match &*self.temporary_files.locked() {
            Some(TemporaryFiles::Private(folder)) => Some(folder.clone()),
            _ => None,
        }
    }

    /// Returns the sandbox's files in the machine's `/tmp`, if it has no separate one.
    pub(super) fn shared_temporary_files(&self) -> Option<Arc<SharedTemporaryFiles>> {
        match &*self.temporary_files.locked() {
            Some(TemporaryFiles::Shared(files)) => Some(files.clone()),
            _ => None,
        }
    }

    /// Whether a path that a model wrote may be meant for the sandbox's `/tmp`.
    pub fn may_be_temporary(&self, written: &Path) -> bool {
        let path = self.absolute(written);
        path.starts_with("/tmp") && !self.contains(&path)
    }

    /// Returns the real location of what commands see at a `path` under `/tmp`. Returns `None` if
    /// they see the user's own file there.
    pub fn to_sandbox_tmp(&self, path: &Path) -> Option<PathBuf> {
        let inner = path.strip_prefix("/tmp").ok()?;
        let folder = self.private_temporary_folder()?;
        let Some(top) = inner.iter().next() else { return Some(folder.to_path_buf()) };
        // An empty entry is only the mount point for the user's file or folder.
        let own = folder.join(top);
        let has_own = own.read_dir().map_or_else(
            |_| own.symlink_metadata().is_ok_and(|metadata| metadata.len() > 0),
            |mut entries| entries.next().is_some(),
        );
        let is_the_users = self.contains(path)
            || !has_own && Path::new("/tmp").join(top).symlink_metadata().is_ok();
        (!is_the_users).then(|| folder.join(inner))
    }

    /// Returns a resolved path relative to the sandbox's `/tmp`, if it is in there.
    pub(super) fn relative_to_sandbox_tmp<'a>(&self, resolved: &'a Path) -> Option<&'a Path> {
        path_within(resolved, &self.private_temporary_folder()?)
    }

    /// Whether the last name in a path that a model wrote is a symbolic link.
    pub(super) fn is_link(&self, written: &Path) -> bool {
        let Some((folder, name)) = written.parent().zip(written.file_name()) else { return false };
        self.resolve_for_tools(folder).is_ok_and(|folder| folder.join(name).is_symlink())
    }

    /// Resolves a path as a sandboxed command would, following links into and out of its `/tmp`.
    pub(super) fn resolve_for_tools(&self, written: &Path) -> io::Result<PathBuf> {
        let path = self.absolute(written);
        let has_parent_step = path.components().any(|part| part == std::path::Component::ParentDir);
        let real = self.resolve_in_copy(
            &self.to_sandbox_tmp(&path).filter(|_| !has_parent_step).unwrap_or(path),
        )?;
        match self.to_sandbox_tmp(&real) {
            Some(target) if self.relative_to_sandbox_tmp(&real).is_none() => resolve(&target),
            _ => Ok(real),
        }
    }
}
