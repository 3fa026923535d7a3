//! What happens to a write at each path in the sandbox, and where programs can be started.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::sandbox::{SharedTemporaryFiles, path_within};

/// A part of the sandbox's file system, classified by what happens to a write there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FileArea {
    /// Writes fail.
    ReadOnly,
    /// Writes are private to the sandbox and are discarded when weir exits, as in `/tmp`.
    Scratch,
    /// Writes go to this path on the host.
    Persistent(PathBuf),
    /// The host's files are visible, but writes go to the private layer at `upper`, or to memory if
    /// there is none.
    Layered { upper: Option<PathBuf> },
    /// Writes go to the sandbox's mirror of the user's caches, which is kept between sessions.
    Mirrored,
}

/// A map from each path that one command sees to its [`FileArea`].
///
/// With namespaces it describes the command's mounts. Without them, plain folders take the place of
/// mount points.
#[derive(Debug)]
pub struct FileAreas {
    by_mount_point: BTreeMap<PathBuf, FileArea>,
    executable: Vec<PathBuf>,
    /// Without namespaces, this tells which paths are scratch space.
    temporary_files: Option<Arc<SharedTemporaryFiles>>,
}

impl FileArea {
    /// Whether the file at `path` in this area belongs to the sandbox rather than to the user.
    pub fn is_sandbox_file(&self, path: &Path) -> bool {
        let host_lacks_it =
            || path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        match self {
            Self::Scratch | Self::Mirrored => true,
            Self::ReadOnly | Self::Persistent(_) => false,
            Self::Layered { upper: None } => host_lacks_it(),
            // A folder in the layer is merged with the host's folder of the same name.
            Self::Layered { upper: Some(upper) } => {
                upper.symlink_metadata().is_ok_and(|found| !found.is_dir() || host_lacks_it())
            }
        }
    }
}

impl FileAreas {
    /// Creates the map for a command with namespaces, which can start programs from the folders in
    /// `executable`.
    pub fn in_namespaces(executable: Vec<PathBuf>) -> Self {
        let mounted_by_init = [("/dev/pts", FileArea::Scratch), ("/dev/shm", FileArea::Scratch)];
        let by_mount_point = mounted_by_init.map(|(path, area)| (path.into(), area)).into();
        Self { by_mount_point, executable, temporary_files: None }
    }

    /// Creates the map for a command that shares the host's mounts.
    pub fn without_namespaces(
        executable: Vec<PathBuf>,
        temporary_files: Arc<SharedTemporaryFiles>,
    ) -> Self {
        Self { by_mount_point: BTreeMap::new(), executable, temporary_files: Some(temporary_files) }
    }

    /// The folders from which the command can start programs.
    pub fn executable(&self) -> &[PathBuf] {
        &self.executable
    }

    /// Assigns `area` to everything at or below `mount_point`.
    pub fn add(&mut self, mount_point: PathBuf, area: FileArea) {
        self.by_mount_point.insert(mount_point, area);
    }

    /// Returns the area that contains `path`. Any path in the result is that of `path` itself, not
    /// of the mount point.
    pub fn area_of(&self, path: &Path) -> FileArea {
        // A mount sorts after those that contain it, so the innermost is found first.
        for (mount_point, area) in self.by_mount_point.iter().rev() {
            if let Some(inner) = path_within(path, mount_point) {
                return match area {
                    _ if inner.as_os_str().is_empty() => area.clone(),
                    FileArea::Persistent(on_host) => FileArea::Persistent(on_host.join(inner)),
                    FileArea::Layered { upper: Some(upper) } => {
                        FileArea::Layered { upper: Some(upper.join(inner)) }
                    }
                    area => area.clone(),
                };
            }
        }
        let is_temporary = self.temporary_files.as_ref().is_some_and(|files| files.owns(path));
        if is_temporary { FileArea::Scratch } else { FileArea::ReadOnly }
    }

    /// Whether Landlock lets the command start the program at `path`.
    pub fn is_executable(&self, path: &Path) -> bool {
        self.executable.iter().any(|folder| path_within(path, folder).is_some())
    }

    /// The paths at which an area begins.
    pub fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.by_mount_point.keys().map(PathBuf::as_path)
    }

    /// Whether an area begins exactly at `path`.
    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.by_mount_point.contains_key(path)
    }
}
