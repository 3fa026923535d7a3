//! Recognising generated folders: build output and dependencies, which a tool can create again.

use std::{
    ffi::OsStr,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use foldhash::HashMap;

use super::Workspace;
use crate::store::{self, access::with_folder_access};

/// The files that cargo, pytest, Python environments, conda, CMake and others put in the folders
/// that they generate.
const MARKERS: [&str; 4] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt"];
/// The files that npm, pnpm and Yarn put in `node_modules`.
const NODE_MARKERS: [&str; 4] =
    [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];

/// The usual names of build folders. A name alone does not show that the content is generated.
const BUILD_FOLDER_NAMES: [&str; 24] = [
    ".build",
    ".cache",
    ".dart_tool",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".nox",
    ".nuxt",
    ".parcel-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".svelte-kit",
    ".tox",
    ".turbo",
    ".venv",
    ".zig-cache",
    "__pycache__",
    "_build",
    "build",
    "dist",
    "node_modules",
    "target",
    "venv",
    "zig-out",
];

/// Whether `name` is a usual name for a build folder, such as `target`.
pub fn has_build_folder_name(name: &OsStr) -> bool {
    BUILD_FOLDER_NAMES.iter().any(|known| name == *known)
}

/// Whether a file of this name can mark its folder as generated.
pub fn is_marker_name(name: &OsStr) -> bool {
    MARKERS.iter().chain(&NODE_MARKERS).any(|marker| name == *marker)
}

impl Workspace {
    /// Whether `folder` has a build tool's marker that can be trusted, and git tracks nothing in
    /// it.
    pub(super) fn is_generated(&self, folder: &Path) -> bool {
        let has_any = |markers: &[&str]| markers.iter().any(|marker| folder.join(marker).exists());
        let is_marked = match folder.file_name().and_then(OsStr::to_str) {
            Some("__pycache__") => true,
            Some("node_modules") => has_any(&NODE_MARKERS),
            _ => has_any(&MARKERS),
        };
        is_marked
            && self.distrust_file_for(folder).is_ok_and(|note| !note.exists())
            && !self.repositories.tracks(folder)
    }

    /// Makes sure that `folder` never counts as generated, whatever marker it has or gets.
    pub(super) fn distrust_markers_in(&self, folder: &Path) -> io::Result<()> {
        store::append_private(&self.distrust_file_for(folder)?).map(drop)
    }

    /// Returns the path of the state file whose existence means that `folder` is not generated.
    ///
    /// It is named after the folder's inode and creation time, so it survives a rename and does not
    /// apply to a new folder of the same name.
    fn distrust_file_for(&self, folder: &Path) -> io::Result<PathBuf> {
        let metadata = with_folder_access(folder, || folder.symlink_metadata())?;
        let created = metadata.created().unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH);
        let name = format!("{}-{}", metadata.ino(), created.unwrap_or_default().as_nanos());
        Ok(self.state_folder.join("not-generated").join(name))
    }
}

/// A cache of which folders are generated. It checks each folder once, so a marker that appears or
/// disappears later changes nothing.
pub struct GeneratedFolders {
    workspace: Arc<Workspace>,
    outermost_by_folder: HashMap<PathBuf, Option<Arc<Path>>>,
}

impl GeneratedFolders {
    /// Creates an empty cache.
    pub fn new(workspace: Arc<Workspace>) -> Self {
        Self { workspace, outermost_by_folder: HashMap::default() }
    }

    /// Creates a cache in which `folders` count as generated, even if their markers are gone.
    pub fn including(workspace: Arc<Workspace>, folders: &[PathBuf]) -> Self {
        let known = folders.iter().map(|folder| (folder.clone(), Some(folder.as_path().into())));
        Self { workspace, outermost_by_folder: known.collect() }
    }

    /// Returns the outermost generated folder that is or contains `folder`.
    pub fn at_or_above(&mut self, folder: &Path) -> Option<Arc<Path>> {
        if let Some(known) = self.outermost_by_folder.get(folder) {
            return known.clone();
        }
        // A workspace root is never generated, even though an in-source build leaves its marker
        // there.
        let parent = folder.parent().filter(|parent| self.workspace.is_in_writable_root(parent));
        let outermost = parent.and_then(|parent| {
            self.at_or_above(parent)
                .or_else(|| self.workspace.is_generated(folder).then(|| folder.into()))
        });
        self.outermost_by_folder.insert(folder.into(), outermost.clone());
        outermost
    }

    /// Returns the outermost generated folder that contains `path`.
    pub fn above(&mut self, path: &Path) -> Option<Arc<Path>> {
        self.at_or_above(path.parent()?)
    }
}
