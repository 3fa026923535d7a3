//! The files that a sandbox has in `/tmp`.

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use super::path_within;
use crate::{store, sync::Locked, text};

/// Where a sandbox's temporary files are.
#[derive(Debug, Clone)]
pub enum TemporaryFiles {
    /// The sandbox has its own `/tmp`, which is stored in this folder of the host.
    Private(Arc<Path>),
    /// The sandbox uses the host's `/tmp`.
    Shared(Arc<SharedTemporaryFiles>),
}

/// The sandbox's share of the host's `/tmp` and `/dev/shm`, for a back end without mounts.
///
/// The sandbox owns what it has created there, and the names that are still free. Dropping this
/// removes what it has created.
#[derive(Debug)]
pub struct SharedTemporaryFiles {
    shared_folders: Vec<PathBuf>,
    /// The folder that `TMPDIR` names. The sandbox owns everything in it.
    own_folder: PathBuf,
    /// The creation time of each file that the sandbox created, by device and inode. The time is
    /// needed because inode numbers are soon reused.
    created: Mutex<HashMap<(u64, u64), Option<SystemTime>>>,
    /// The entries directly in a shared folder under which the sandbox has created something.
    top_entries: Mutex<BTreeSet<PathBuf>>,
    /// Entries that the sandbox may not create, because something of the user's belongs at or below
    /// each.
    reserved: Mutex<BTreeSet<PathBuf>>,
}

impl SharedTemporaryFiles {
    /// Creates the sandbox's own folder in `/tmp`.
    pub(super) fn new() -> io::Result<Self> {
        let tmp = Path::new("/tmp").canonicalize()?;
        let files = Self {
            own_folder: tmp.join(format!("weir-{}", &text::nonce()[..8])),
            created: Mutex::default(),
            top_entries: Mutex::default(),
            // git and weir look for these in each folder above the one that they start in.
            reserved: Mutex::new([".git", ".weir"].map(|name| tmp.join(name)).into()),
            shared_folders: [tmp].into_iter().chain(Path::new("/dev/shm").canonicalize()).collect(),
        };
        files.own_folder()?;
        Ok(files)
    }

    /// Returns the folder for `TMPDIR`, creating it again if someone has cleared `/tmp`.
    pub(super) fn own_folder(&self) -> io::Result<&Path> {
        if !self.own_folder.symlink_metadata().is_ok_and(|found| self.has_created(&found)) {
            fs::DirBuilder::new().mode(0o700).create(&self.own_folder)?;
            self.record_created(&self.own_folder);
        }
        Ok(&self.own_folder)
    }

    /// Returns the real paths of `/tmp` and `/dev/shm`.
    pub(super) fn shared_folders(&self) -> &[PathBuf] {
        &self.shared_folders
    }

    /// Keeps the sandbox from creating the entry of a shared folder that leads to `path`.
    pub(super) fn reserve(&self, path: &Path) {
        self.reserved.locked().extend(self.top_entry_containing(path));
    }

    /// Whether the sandbox may read and change a resolved path.
    pub fn owns(&self, path: &Path) -> bool {
        let Some(top_entry) = self.top_entry_containing(path) else {
            return self.shared_folders.iter().any(|folder| folder == path);
        };
        if top_entry == self.own_folder {
            return true;
        }
        for ancestor in path.ancestors().take_while(|ancestor| ancestor.starts_with(&top_entry)) {
            match ancestor.symlink_metadata() {
                Ok(found) => return self.has_created(&found),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(_) => return false,
            }
        }
        !self.reserved.locked().contains(&top_entry)
    }

    /// Records that something new was put at a path that the sandbox [owns](Self::owns).
    pub fn record_created(&self, path: &Path) {
        let is_inside_own_folder = path != self.own_folder && path.starts_with(&self.own_folder);
        if !is_inside_own_folder && let Ok(found) = path.symlink_metadata() {
            self.created.locked().insert((found.dev(), found.ino()), found.created().ok());
            self.top_entries.locked().extend(self.top_entry_containing(path));
        }
    }

    /// Records a rename. A folder that leaves the sandbox's own folder is recorded with all its
    /// contents.
    pub(super) fn record_moved(&self, from: &Path, to: &Path) {
        self.record_created(to);
        let has_left_own_folder =
            from.starts_with(&self.own_folder) && !to.starts_with(&self.own_folder);
        if has_left_own_folder && !to.is_symlink() {
            for (inner, _) in store::access::descendants(to).unwrap_or_default() {
                self.record_created(&to.join(inner));
            }
        }
    }

    /// Records that a file no longer exists.
    pub(super) fn record_removed(&self, device: u64, inode: u64) {
        self.created.locked().remove(&(device, inode));
    }

    /// Returns what the sandbox has created directly in the shared folders.
    pub(super) fn top_entries(&self) -> Vec<PathBuf> {
        let mut entries = self.top_entries.locked().clone();
        entries.retain(|path| path.symlink_metadata().is_ok_and(|found| self.has_created(&found)));
        entries.into_iter().collect()
    }

    /// Removes everything that the sandbox has created.
    pub(super) fn remove_all(&self) {
        for path in self.top_entries() {
            drop(self.remove_created(&path));
        }
    }

    fn has_created(&self, found: &fs::Metadata) -> bool {
        self.created.locked().get(&(found.dev(), found.ino())) == Some(&found.created().ok())
    }

    fn top_entry_containing(&self, path: &Path) -> Option<PathBuf> {
        let entry_in =
            |folder: &PathBuf| Some(folder.join(path_within(path, folder)?.iter().next()?));
        self.shared_folders.iter().find_map(entry_in)
    }

    /// Removes what the sandbox created at or below `path`. A file that the user saved in one of
    /// its folders stays, and so does that folder.
    fn remove_created(&self, path: &Path) -> io::Result<()> {
        let found = path.symlink_metadata()?;
        if !self.has_created(&found) {
            return Ok(());
        }
        if !found.is_dir() {
            return fs::remove_file(path);
        }
        if path == self.own_folder {
            return store::remove_tree(path);
        }
        fs::set_permissions(path, fs::Permissions::from_mode(found.mode() | 0o700))?;
        for entry in fs::read_dir(path)? {
            drop(self.remove_created(&entry?.path()));
        }
        fs::remove_dir(path)
    }
}

impl Drop for SharedTemporaryFiles {
    fn drop(&mut self) {
        self.remove_all();
    }
}
