//! The `/tmp` that the file tools share with confined commands.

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
    pub fn share_temporary_files(&self, files: Option<TemporaryFiles>) {
        *self.temporary_files.locked() = files;
    }

    /// Where the host stores the sandbox's `/tmp`, if it has one of its own.
    fn private_temporary_folder(&self) -> Option<Arc<Path>> {
        match &*self.temporary_files.locked() {
            Some(TemporaryFiles::Private(folder)) => Some(folder.clone()),
            _ => None,
        }
    }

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

    /// Where the host stores what commands see at a path under `/tmp`, unless that is the user's own file.
    pub fn in_temporary_folder(&self, path: &Path) -> Option<PathBuf> {
        let inner = path.strip_prefix("/tmp").ok()?;
        let folder = self.private_temporary_folder()?;
        let Some(top) = inner.iter().next() else { return Some(folder.to_path_buf()) };
        // An empty one only marks the place where the user's is brought in.
        let own = folder.join(top);
        let has_own = own.read_dir().map_or_else(
            |_| own.symlink_metadata().is_ok_and(|found| found.len() > 0),
            |mut entries| entries.next().is_some(),
        );
        let is_the_users = self.contains(path)
            || !has_own && Path::new("/tmp").join(top).symlink_metadata().is_ok();
        (!is_the_users).then(|| folder.join(inner))
    }

    pub(super) fn within_temporary_folder<'a>(&self, resolved: &'a Path) -> Option<&'a Path> {
        path_within(resolved, &self.private_temporary_folder()?)
    }

    /// Where a path leads as a confined command would follow it, in and out of its `/tmp`.
    pub(super) fn resolve_for_tools(&self, written: &Path) -> io::Result<PathBuf> {
        let path = self.absolute(written);
        let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
        let real = resolve(&self.in_temporary_folder(&path).filter(|_| !climbs).unwrap_or(path))?;
        match self
            .in_temporary_folder(&real)
            .filter(|_| self.within_temporary_folder(&real).is_none())
        {
            Some(behind_link) => resolve(&behind_link),
            None => Ok(real),
        }
    }
}
