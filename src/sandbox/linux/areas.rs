//! What becomes of a write at each path that a confined command sees, and where it can start programs.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::sandbox::{SharedTemporaryFiles, path_within};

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
    /// It is the sandbox's own mirror of the user's caches, which lasts.
    Mirrored,
}

/// One command's mounts, or the folders that stand in for them.
#[derive(Debug)]
pub struct Areas {
    by_mount_point: BTreeMap<PathBuf, Area>,
    executable: Vec<PathBuf>,
    /// Without mounts, this says what is scratch space.
    temporary_files: Option<Arc<SharedTemporaryFiles>>,
}

impl Area {
    /// Whether what is at `path` in this area was made by a command, and so is not the user's.
    pub fn holds_own(&self, path: &Path) -> bool {
        let host_lacks_it = || {
            path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        };
        match self {
            Self::Scratch | Self::Mirrored => true,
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
    pub fn in_namespaces(executable: Vec<PathBuf>) -> Self {
        let mounted_by_init = [("/dev/pts", Area::Scratch), ("/dev/shm", Area::Scratch)];
        let by_mount_point = mounted_by_init.map(|(path, area)| (path.into(), area)).into();
        Self { by_mount_point, executable, temporary_files: None }
    }

    pub fn on_the_host(
        executable: Vec<PathBuf>,
        temporary_files: Arc<SharedTemporaryFiles>,
    ) -> Self {
        Self { by_mount_point: BTreeMap::new(), executable, temporary_files: Some(temporary_files) }
    }

    pub fn executable(&self) -> &[PathBuf] {
        &self.executable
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
        let is_temporary = self.temporary_files.as_ref().is_some_and(|files| files.holds(path));
        if is_temporary { Area::Scratch } else { Area::ReadOnly }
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
