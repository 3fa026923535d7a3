//! What becomes of a write at each path that a confined command sees.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Area {
    ReadOnly,
    /// What is written here is gone when weir ends, as in `/tmp`.
    Scratch,
    /// What is written here is stored at this path of the host.
    Lasting(PathBuf),
}

/// One command's mounts.
#[derive(Debug, Default)]
pub struct Areas {
    by_mount_point: BTreeMap<PathBuf, Area>,
    /// The paths that a mount hides.
    covered: BTreeSet<PathBuf>,
}

impl Areas {
    pub fn add(&mut self, mount_point: PathBuf, area: Area) {
        self.by_mount_point.insert(mount_point, area);
    }

    pub fn cover(&mut self, path: PathBuf) {
        self.covered.insert(path);
    }

    pub fn of(&self, path: &Path) -> Area {
        // A mount sorts after those that hold it.
        for (mount_point, area) in self.by_mount_point.iter().rev() {
            if let Some(inner) = path_within(path, mount_point) {
                return match area {
                    Area::Lasting(on_host) if !inner.as_os_str().is_empty() => {
                        Area::Lasting(on_host.join(inner))
                    }
                    area => area.clone(),
                };
            }
        }
        Area::ReadOnly
    }

    pub fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.by_mount_point.keys().map(PathBuf::as_path)
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.by_mount_point.contains_key(path)
    }

    pub fn covers_something_in(&self, path: &Path) -> bool {
        has_path_within(&self.covered, path)
    }
}

/// Whether one of `paths` is `folder` or is inside it.
pub fn has_path_within(paths: &BTreeSet<PathBuf>, folder: &Path) -> bool {
    paths.iter().any(|path| path_within(path, folder).is_some())
}

/// The rest of `path` after `folder`. Comparing the bytes first rules most folders out far sooner than components do.
pub fn path_within<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    if !path.as_os_str().as_encoded_bytes().starts_with(folder.as_os_str().as_encoded_bytes()) {
        return None;
    }
    path.strip_prefix(folder).ok()
}
