//! The files that a sandbox has in `/tmp`.

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use super::path_within;
use crate::{store, sync::Locked, text};

#[derive(Debug, Clone)]
pub enum TemporaryFiles {
    /// The host stores the sandbox's own `/tmp` in this folder.
    Private(Arc<Path>),
    Shared(Arc<SharedTemporaryFiles>),
}

/// The sandbox's part of the host's own `/tmp` and `/dev/shm`: what it has made there, and the names that are still free.
/// Dropping it removes what it has made.
#[derive(Debug)]
pub struct SharedTemporaryFiles {
    shared_folders: Vec<PathBuf>,
    /// What `TMPDIR` names. All that is in it is the sandbox's.
    own_folder: PathBuf,
    /// The time of birth of each file by its device and inode, since an inode's number is soon used again.
    made: Mutex<HashMap<(u64, u64), Option<SystemTime>>>,
    made_at_top: Mutex<BTreeSet<PathBuf>>,
    /// Something of the user's belongs at or below each of these, though it may not be there now.
    reserved: Mutex<BTreeSet<PathBuf>>,
}

impl SharedTemporaryFiles {
    pub(super) fn new() -> io::Result<Self> {
        let tmp = Path::new("/tmp").canonicalize()?;
        let files = Self {
            own_folder: tmp.join(format!("weir-{}", &text::nonce()[..8])),
            made: Mutex::default(),
            made_at_top: Mutex::default(),
            // git and weir look for these in each folder above the one that they start in.
            reserved: Mutex::new([".git", ".weir"].map(|name| tmp.join(name)).into()),
            shared_folders: [tmp].into_iter().chain(Path::new("/dev/shm").canonicalize()).collect(),
        };
        files.own_folder().map(drop).map(|()| files)
    }

    /// It is made again if someone has cleared `/tmp`.
    pub(super) fn own_folder(&self) -> io::Result<&Path> {
        if !self.own_folder.symlink_metadata().is_ok_and(|found| self.has_made(&found)) {
            fs::DirBuilder::new().mode(0o700).create(&self.own_folder)?;
            self.note_made(&self.own_folder);
        }
        Ok(&self.own_folder)
    }

    pub(super) fn shared_folders(&self) -> &[PathBuf] {
        &self.shared_folders
    }

    pub(super) fn reserve(&self, path: &Path) {
        self.reserved.locked().extend(self.top_entry_holding(path));
    }

    /// Whether a resolved path is the sandbox's to read and change.
    pub fn holds(&self, path: &Path) -> bool {
        let Some(top_entry) = self.top_entry_holding(path) else {
            return self.shared_folders.iter().any(|folder| folder == path);
        };
        if top_entry == self.own_folder {
            return true;
        }
        for step in path.ancestors().take_while(|step| step.starts_with(&top_entry)) {
            match step.symlink_metadata() {
                Ok(found) => return self.has_made(&found),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(_) => return false,
            }
        }
        !self.reserved.locked().contains(&top_entry)
    }

    /// To be called when something new has been put at a path that it [holds](Self::holds).
    pub fn note_made(&self, path: &Path) {
        let is_inside_own_folder = path != self.own_folder && path.starts_with(&self.own_folder);
        if !is_inside_own_folder && let Ok(found) = path.symlink_metadata() {
            self.made.locked().insert((found.dev(), found.ino()), found.created().ok());
            self.made_at_top.locked().extend(self.top_entry_holding(path));
        }
    }

    pub(super) fn note_moved(&self, from: &Path, to: &Path) {
        self.note_made(to);
        let has_left_own_folder =
            from.starts_with(&self.own_folder) && !to.starts_with(&self.own_folder);
        if has_left_own_folder && !to.is_symlink() {
            for (inner, _) in store::access::descendants(to).unwrap_or_default() {
                self.note_made(&to.join(inner));
            }
        }
    }

    pub(super) fn note_gone(&self, device: u64, inode: u64) {
        self.made.locked().remove(&(device, inode));
    }

    /// What it has made directly in the shared folders.
    pub(super) fn top_entries(&self) -> Vec<PathBuf> {
        let mut entries = self.made_at_top.locked().clone();
        entries.retain(|path| path.symlink_metadata().is_ok_and(|found| self.has_made(&found)));
        entries.into_iter().collect()
    }

    pub(super) fn remove_all(&self) {
        for path in self.top_entries() {
            drop(self.remove_what_it_made_at(&path));
        }
    }

    fn has_made(&self, found: &fs::Metadata) -> bool {
        self.made.locked().get(&(found.dev(), found.ino())) == Some(&found.created().ok())
    }

    fn top_entry_holding(&self, path: &Path) -> Option<PathBuf> {
        let entry_in =
            |folder: &PathBuf| Some(folder.join(path_within(path, folder)?.iter().next()?));
        self.shared_folders.iter().find_map(entry_in)
    }

    /// A file that the user has saved in one of its folders stays, and so does that folder.
    fn remove_what_it_made_at(&self, path: &Path) -> io::Result<()> {
        let found = path.symlink_metadata()?;
        if !self.has_made(&found) {
            return Ok(());
        }
        if !found.is_dir() {
            return fs::remove_file(path);
        }
        if path == self.own_folder {
            return store::remove_tree(path);
        }
        fs::set_permissions(
            path,
            std::os::unix::fs::PermissionsExt::from_mode(found.mode() | 0o700),
        )?;
        for entry in fs::read_dir(path)? {
            drop(self.remove_what_it_made_at(&entry?.path()));
        }
        fs::remove_dir(path)
    }
}

impl Drop for SharedTemporaryFiles {
    fn drop(&mut self) {
        self.remove_all();
    }
}
