//! What one sandboxed process may read and change, besides the system and the toolchains.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// A restriction on a path that a process could otherwise change. The variants go from weakest to
/// strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathRestriction {
    /// The path's contents can be changed, but it cannot be renamed or removed.
    Pin,
    ReadOnly,
    Hide,
}

/// The paths that one sandboxed process may read or write, and the restrictions within them.
///
/// Each back end turns this into its own mounts or rules. Every path must be resolved.
#[derive(Debug, Clone, Default)]
pub struct SandboxView {
    /// Each visible path, and whether it is writable.
    pub(super) visible: BTreeMap<PathBuf, bool>,
    pub(super) restrictions: BTreeMap<PathBuf, PathRestriction>,
    /// Paths that may not be read, but that tools must be able to see exist.
    pub(super) existence_only: Vec<PathBuf>,
    /// Visible folders to which the restrictions on the folders above them do not apply.
    exceptions: Vec<PathBuf>,
    /// A writable folder, and another path at which it is shown in place of what is really there.
    pub(super) stand_in: Option<Box<(PathBuf, PathBuf)>>,
}

impl SandboxView {
    /// Lets the process read `path`, and change it if `is_writable`. It never takes write access
    /// away.
    pub fn make_visible(&mut self, path: PathBuf, is_writable: bool) {
        *self.visible.entry(path).or_default() |= is_writable;
    }

    /// Lets the process read `folder`, even if it is inside a hidden folder.
    pub fn make_visible_despite_restrictions(&mut self, folder: PathBuf) {
        self.exceptions.push(folder.clone());
        self.make_visible(folder, false);
    }

    /// Shows the writable `folder` at `other_path` too, if the back end has both mounts and a file
    /// broker.
    pub fn also_show(&mut self, folder: PathBuf, other_path: PathBuf) {
        self.stand_in = Some((folder, other_path).into());
    }

    /// Whether `path` is at or inside a visible path, ignoring restrictions.
    pub fn is_visible(&self, path: &Path) -> bool {
        self.visible.keys().any(|visible| path.starts_with(visible))
    }

    /// Lets the process see that `paths` exist, without reading them.
    pub fn reveal_existence(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.existence_only.extend(paths);
    }

    /// Whether `path` is at or inside a writable path, ignoring restrictions.
    pub fn may_change(&self, path: &Path) -> bool {
        self.visible.iter().any(|(visible, &is_writable)| is_writable && path.starts_with(visible))
    }

    /// Returns the writable paths that are not inside another, since those inside need no rule of
    /// their own.
    pub(super) fn outermost_writable(&self) -> impl Iterator<Item = &PathBuf> {
        let writable =
            self.visible.iter().filter(|&(_, &is_writable)| is_writable).map(|(path, _)| path);
        writable.filter(|path| !path.parent().is_some_and(|above| self.may_change(above)))
    }

    /// Applies `restriction` to each of `paths` that does not already have a stronger one.
    pub fn restrict(
        &mut self,
        restriction: PathRestriction,
        paths: impl IntoIterator<Item = PathBuf>,
    ) {
        for path in paths {
            let strongest = self.restrictions.entry(path).or_insert(restriction);
            *strongest = restriction.max(*strongest);
        }
    }

    /// Whether there is a restriction on `path`, on a folder above it or on anything inside it.
    pub fn overlaps_restriction(&self, path: &Path) -> bool {
        self.restrictions.keys().any(|other| other.starts_with(path) || path.starts_with(other))
    }

    /// Returns the strongest restriction on `path` or a folder above it.
    pub fn restriction_on(&self, path: &Path) -> Option<PathRestriction> {
        if self.exceptions.iter().any(|folder| path.starts_with(folder)) {
            return Some(PathRestriction::ReadOnly);
        }
        path.ancestors().filter_map(|above| self.restrictions.get(above).copied()).max()
    }
}
