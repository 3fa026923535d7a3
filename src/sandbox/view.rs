//! What one confined process may see and change, beside the system and the toolchains.

use std::{collections::BTreeMap, path::PathBuf};

/// The strongest last.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Guard {
    /// It can be changed within, but not renamed or removed.
    Pin,
    ReadOnly,
    Hide,
}

/// Every path is resolved.
#[derive(Debug, Clone, Default)]
pub struct View {
    /// With whether it may be changed.
    pub(super) shown: BTreeMap<PathBuf, bool>,
    pub(super) guards: BTreeMap<PathBuf, Guard>,
    /// These may not be read, but tools must find that they are there.
    pub(super) present: Vec<PathBuf>,
}

impl View {
    pub fn show(&mut self, path: PathBuf, is_writable: bool) {
        *self.shown.entry(path).or_default() |= is_writable;
    }

    pub fn shows(&self, path: &std::path::Path) -> bool {
        self.shown.keys().any(|shown| path.starts_with(shown))
    }

    pub fn keep_present(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.present.extend(paths);
    }

    pub fn may_change(&self, path: &std::path::Path) -> bool {
        self.shown.iter().any(|(shown, &is_writable)| is_writable && path.starts_with(shown))
    }

    /// What is inside a folder that may be written needs no grant of its own.
    pub(super) fn outermost_writable(&self) -> impl Iterator<Item = &PathBuf> {
        let writable =
            self.shown.iter().filter(|&(_, &is_writable)| is_writable).map(|(path, _)| path);
        writable.filter(|path| !path.parent().is_some_and(|above| self.may_change(above)))
    }

    pub fn guard(&mut self, guard: Guard, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            let strongest = self.guards.entry(path).or_insert(guard);
            *strongest = guard.max(*strongest);
        }
    }

    /// Whether there is a guard on `path`, on a folder above it or on anything inside it.
    pub fn is_guarded_at_or_around(&self, path: &std::path::Path) -> bool {
        self.guards.keys().any(|guarded| guarded.starts_with(path) || path.starts_with(guarded))
    }

    /// The strongest guard on `path` or a folder above it.
    pub fn guard_over(&self, path: &std::path::Path) -> Option<Guard> {
        path.ancestors().filter_map(|above| self.guards.get(above).copied()).max()
    }
}
