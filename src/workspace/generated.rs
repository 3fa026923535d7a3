//! Folders that a tool has made and can make again.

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

/// What cargo, pytest and others, Python's environments, conda and CMake put in the folders that they own.
const MARKERS: [&str; 4] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt"];
/// What npm, pnpm and Yarn put in `node_modules`.
const NODE_MARKERS: [&str; 4] =
    [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];

/// The usual names of build folders. A name says nothing of whether the content can be made again.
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

pub fn has_build_folder_name(name: &OsStr) -> bool {
    BUILD_FOLDER_NAMES.iter().any(|known| name == *known)
}

pub fn is_marker_name(name: &OsStr) -> bool {
    MARKERS.iter().chain(&NODE_MARKERS).any(|marker| name == *marker)
}

impl Workspace {
    /// Whether a tool's own marker shows `folder` to be generated, and git tracks nothing in it.
    pub(super) fn is_generated(&self, folder: &Path) -> bool {
        let has_any = |markers: &[&str]| markers.iter().any(|marker| folder.join(marker).exists());
        let is_marked = match folder.file_name().and_then(OsStr::to_str) {
            Some("__pycache__") => true,
            Some("node_modules") => has_any(&NODE_MARKERS),
            _ => has_any(&MARKERS),
        };
        is_marked
            && self.distrust_note(folder).is_ok_and(|note| !note.exists())
            && !self.repositories.tracks(folder)
    }

    /// Makes sure that `folder` never counts as generated, whatever marker it has or gets.
    pub(super) fn distrust_markers_in(&self, folder: &Path) -> io::Result<()> {
        store::append_private(&self.distrust_note(folder)?).map(drop)
    }

    /// It is named after the folder's inode, so that it holds through a rename and not for a new folder of that name.
    fn distrust_note(&self, folder: &Path) -> io::Result<PathBuf> {
        let found = with_folder_access(folder, || folder.symlink_metadata())?;
        let born = found.created().unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH);
        let name = format!("{}-{}", found.ino(), born.unwrap_or_default().as_nanos());
        Ok(self.state_folder.join("not-generated").join(name))
    }
}

/// Judges each folder once, so a marker that comes or goes later changes nothing.
pub struct GeneratedFolders {
    workspace: Arc<Workspace>,
    outermost_by_folder: HashMap<PathBuf, Option<Arc<Path>>>,
}

impl GeneratedFolders {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        Self { workspace, outermost_by_folder: HashMap::default() }
    }

    /// `folders` count as generated, though their markers may be gone by now.
    pub fn including(workspace: Arc<Workspace>, folders: &[PathBuf]) -> Self {
        let known = folders.iter().map(|folder| (folder.clone(), Some(folder.as_path().into())));
        Self { workspace, outermost_by_folder: known.collect() }
    }

    /// The outermost generated folder that is or holds `folder`.
    pub fn at_or_above(&mut self, folder: &Path) -> Option<Arc<Path>> {
        if let Some(known) = self.outermost_by_folder.get(folder) {
            return known.clone();
        }
        // The workspace's own folder is never generated, though a build in the sources leaves its marker there.
        let parent = folder.parent().filter(|parent| self.workspace.is_writable_place(parent));
        let outermost = parent.and_then(|parent| {
            self.at_or_above(parent)
                .or_else(|| self.workspace.is_generated(folder).then(|| folder.into()))
        });
        self.outermost_by_folder.insert(folder.into(), outermost.clone());
        outermost
    }

    pub fn above(&mut self, path: &Path) -> Option<Arc<Path>> {
        self.at_or_above(path.parent()?)
    }
}
