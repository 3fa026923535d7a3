//! Turning the paths that people write into resolved ones, and back.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{Workspace, resolve, zones};
use crate::{
    policy::{ClassifiedPath, PathZone},
    types::Change,
};

impl Workspace {
    /// Resolves a path that a user or a model wrote, which may be relative or start with `~`.
    pub fn resolve(&self, written: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.resolve_in_copy(&self.absolute(written.as_ref()))
    }

    /// Like [`Self::resolve`], but does not follow a link at the end of the path.
    pub fn resolve_folder_of(&self, written: &Path) -> io::Result<PathBuf> {
        let path = self.absolute(written);
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => Ok(self.resolve_in_copy(folder)?.join(name)),
            _ => self.resolve_in_copy(&path),
        }
    }

    /// Returns what is at a path, unless one of its folders has become a link, which could lead
    /// anywhere.
    pub(super) fn metadata_without_links(&self, path: &Path) -> Option<std::fs::Metadata> {
        self.check_still_resolved(path.parent()?).ok()?;
        path.symlink_metadata().ok()
    }

    pub(super) fn place_to_read(&self, path: &Path) -> io::Result<ClassifiedPath> {
        let name_as_asked = path.file_name();
        let path = self.resolve_for_tools(path)?;
        Ok(ClassifiedPath { zone: self.zone_with_name(&path, name_as_asked), path })
    }

    /// Resolves a path and finds its zone for writing. It may block to run git.
    pub(super) fn place_to_write(&self, path: &Path) -> io::Result<ClassifiedPath> {
        let place = self.place_to_read(path)?;
        if matches!(place.zone, PathZone::Protected(_) | PathZone::Temporary) {
            return Ok(place);
        }
        // A link may have a protected name and an ordinary target, or the other way round.
        let by_name = self.protection_reason(&self.absolute(path));
        let mut protected = by_name.or(self.protection_reason(&place.path));
        if protected.is_none() {
            let mut files = self.git_files()?;
            // Each repository above the path, in the workspace or not, has hooks of its own.
            let repositories = place.path.ancestors().filter(|above| above.join(".git").exists());
            for top in repositories.chain([&*self.root]) {
                files.extend(self.git_files_of(top).paths(top)?);
            }
            protected = files
                .iter()
                .any(|file| place.path.starts_with(file))
                .then_some(zones::PROTECTED_GIT);
        }
        Ok(ClassifiedPath { zone: protected.map_or(place.zone, PathZone::Protected), ..place })
    }

    /// Fails if a resolved path has gained a link, as it could while an approval prompt was open.
    pub fn check_still_resolved(&self, resolved: &Path) -> io::Result<()> {
        if resolve(resolved)? != resolved {
            return Err(io::Error::other("the path now leads somewhere else"));
        }
        Ok(())
    }

    /// Returns the paths of the single files among `changes`.
    pub fn files_among(&self, changes: &[Change]) -> Vec<PathBuf> {
        let files = changes.iter().filter(|change| change.is_of_a_file());
        files.map(|change| self.start.join(&change.path)).collect()
    }

    /// Formats a resolved path as the user would write it: relative to the start folder if
    /// possible.
    pub fn show(&self, path: &Path) -> String {
        if let Some(inner) = self.relative_to_sandbox_tmp(path) {
            return Path::new("/tmp").join(inner).display().to_string();
        }
        match path.strip_prefix(&self.start) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
            Ok(relative) if self.has_usable_root && !relative.starts_with("~") => {
                relative.display().to_string()
            }
            _ => path.display().to_string(),
        }
    }

    /// Formats a resolved path like [`Self::show`], but with `~` for the home folder.
    pub fn show_briefly(&self, path: &Path) -> String {
        if self.has_usable_root && path.starts_with(&self.start) {
            self.show(path)
        } else {
            self.with_tilde(path)
        }
    }

    /// Returns the start folder, with `~` for the home folder.
    pub fn title(&self) -> String {
        let folder = self.with_tilde(&self.in_original(&self.start));
        match self.task_name() {
            Some(name) => format!("{folder} (task {name})"),
            None => folder,
        }
    }

    pub(super) fn with_tilde(&self, path: &Path) -> String {
        match self.home.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
            Some(rest) => {
                PathBuf::from_iter(Path::new("~").iter().chain(rest)).display().to_string()
            }
            None => path.display().to_string(),
        }
    }

    pub(super) fn absolute(&self, path: &Path) -> PathBuf {
        self.in_copy(match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.start.join(path),
        })
    }
}
