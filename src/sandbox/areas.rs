//! What becomes of a write at each path that a confined command sees, and where it can start programs.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Area {
    ReadOnly,
    /// It is the sandbox's own, and what is written here is gone when weir ends, as in `/tmp`.
    Scratch,
    /// What is written here is stored at this path of the host.
    Lasting(PathBuf),
    /// It shows the host's files, and what is written here is stored at `upper`, or else in memory.
    Layered {
        upper: Option<PathBuf>,
    },
}

/// One command's mounts.
#[derive(Debug)]
pub struct Areas {
    by_mount_point: BTreeMap<PathBuf, Area>,
    executable: Vec<PathBuf>,
}

impl Area {
    /// Whether what is at `path` in this area was made by a command, and so is not the user's.
    pub fn holds_own(&self, path: &Path) -> bool {
        let host_lacks_it = || {
            path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        };
        match self {
            Self::Scratch => true,
            Self::ReadOnly | Self::Lasting(_) => false,
            Self::Layered { upper: None } => host_lacks_it(),
            // A folder of the layer is merged with the host's of that name.
            Self::Layered { upper: Some(upper) } => {
                upper.symlink_metadata().is_ok_and(|found| !found.is_dir() || host_lacks_it())
            }
        }
    }
}

impl Areas {
    pub fn new(executable: Vec<PathBuf>) -> Self {
        let mounted_by_init = [("/dev/pts", Area::Scratch), ("/dev/shm", Area::Scratch)];
        let by_mount_point = mounted_by_init.map(|(path, area)| (path.into(), area)).into();
        Self { by_mount_point, executable }
    }

    pub fn add(&mut self, mount_point: PathBuf, area: Area) {
        self.by_mount_point.insert(mount_point, area);
    }

    pub fn of(&self, path: &Path) -> Area {
        // A mount sorts after those that hold it.
        for (mount_point, area) in self.by_mount_point.iter().rev() {
            if let Some(inner) = path_within(path, mount_point) {
                return match area {
                    _ if inner.as_os_str().is_empty() => area.clone(),
                    Area::Lasting(on_host) => Area::Lasting(on_host.join(inner)),
                    Area::Layered { upper: Some(upper) } => {
                        Area::Layered { upper: Some(upper.join(inner)) }
                    }
                    area => area.clone(),
                };
            }
        }
        Area::ReadOnly
    }

    /// Whether Landlock lets the command start the program at `path`.
    pub fn is_executable(&self, path: &Path) -> bool {
        self.executable.iter().any(|folder| path_within(path, folder).is_some())
    }

    pub fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.by_mount_point.keys().map(PathBuf::as_path)
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.by_mount_point.contains_key(path)
    }
}

/// Whether one of `paths` is `folder` or is inside it.
pub fn has_path_within(paths: &BTreeSet<PathBuf>, folder: &Path) -> bool {
    paths.iter().any(|path| path_within(path, folder).is_some())
}

/// The rest of `path` after `folder`. Both must be resolved, since it compares bytes, which is far quicker than components.
pub fn path_within<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    let folder = folder.as_os_str().as_bytes();
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    match path.as_os_str().as_bytes().strip_prefix(folder)? {
        rest @ [] | [b'/', rest @ ..] => Some(OsStr::from_bytes(rest).as_ref()),
        _ => None,
    }
}
