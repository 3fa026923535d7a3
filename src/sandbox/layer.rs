//! The private layer: a home folder for sandboxed processes, and storage for their writes to
//! toolchains and caches. It lasts between sessions, so that a project's dependencies are fetched
//! only once.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use super::{MachineLayout, SettingsCopy, find_program};
use crate::{store, text};

/// The subfolder that has a folder for each overlay mount. The `upper` folder in each receives the
/// writes.
pub const OVERLAYS_FOLDER: &str = "layers";

/// One private layer on disk, locked for this session.
///
/// Most methods only return a path inside it. An elevated command, one with more access than
/// commands get without asking, has separate folders, so that it runs nothing that other commands
/// left behind.
#[derive(Debug)]
pub struct PrivateLayer {
    folder: PathBuf,
    /// The path of each settings file, with the path of the copy that processes get instead.
    pub settings: Vec<(PathBuf, PathBuf)>,
    /// Keeps other sessions out, since two sessions that shared a layer would corrupt it.
    _lock: File,
}

impl PrivateLayer {
    /// Locks the first layer under `layers` that no other session is using, and empties its
    /// temporary folder.
    pub fn claim(layers: &Path) -> io::Result<Self> {
        store::create_private_dir(layers)?;
        let layers = layers.canonicalize()?;
        let mut number = 0;
        let (folder, lock) = loop {
            let folder = layers.join(number.to_string());
            let lock = store::append_private(&folder.join("lock"))?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => number += 1,
                locked => break locked.map(|()| (folder, lock))?,
            }
        };
        // The lock file's modification time records when the layer was last used.
        lock.set_modified(std::time::SystemTime::now())?;
        let layer = Self { folder, settings: Vec::new(), _lock: lock };
        store::remove_tree(&layer.temporary_folder())?;
        store::create_private_dir(&layer.folder.join("stage"))?;
        store::create_private_dir(&layer.temporary_folder())?;
        fs::set_permissions(layer.temporary_folder(), Permissions::from_mode(0o1777))?;
        Ok(layer)
    }

    /// Creates the home folders, and the copies of the user's settings, for processes that have no
    /// file broker.
    pub fn populate_home(&mut self, layout: &MachineLayout, repository: &Path) -> io::Result<()> {
        for folder in [self.home(), self.elevated_home(), self.settings_folder()] {
            store::create_private_dir(&folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        let mut copies = Vec::new();
        for file in layout.settings.keys() {
            if let Ok(copy) = SettingsCopy::from_file(file) {
                copies.push((file.clone(), copy.text));
            }
        }
        let git_config =
            SettingsCopy::from_global_git_config(repository, layout.home().path()).text;
        copies.push((layout.home().path().join(".gitconfig"), git_config));
        for (original, content) in copies {
            let copy = self.settings_folder().join(name_for(&original));
            fs::write(&copy, content)?;
            self.settings.push((original, copy));
        }
        Ok(())
    }

    /// Returns the home folder of ordinary commands.
    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// Returns the home folder of elevated commands.
    pub fn elevated_home(&self) -> PathBuf {
        self.folder.join("elevated-home")
    }

    /// Returns the folder that is `/tmp` for commands that have a file broker.
    pub fn temporary_folder(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// Returns the folder that stores what is written to the named overlay.
    pub fn upper_folder(&self, overlay: &str) -> PathBuf {
        self.folder.join(OVERLAYS_FOLDER).join(overlay).join("upper")
    }

    /// Returns the path at which the Linux namespace helper prepares the named mount. The mount
    /// exists only in that helper's namespace.
    pub fn staging_path(&self, name: &str) -> PathBuf {
        self.folder.join("stage").join(name)
    }

    /// Returns the root of the private versions of the user's caches, for a back end that cannot
    /// mount overlays.
    pub fn mirror(&self, is_elevated: bool) -> PathBuf {
        self.folder.join(if is_elevated { "elevated-mirror" } else { "mirror" })
    }

    /// Returns the folder that comes first on an elevated command's `PATH`.
    pub fn trusted_programs(&self) -> PathBuf {
        self.folder.join("programs")
    }

    /// Returns the folder for the copies of the user's settings files.
    pub fn settings_folder(&self) -> PathBuf {
        self.folder.join("settings")
    }

    /// Returns the layer's own folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Links the real `git` into [`Self::trusted_programs`], so that an elevated command finds it
    /// before any `git` in the workspace.
    pub fn link_trusted_git(&self) -> io::Result<()> {
        let folder = self.trusted_programs();
        store::remove_tree(&folder)?;
        fs::create_dir(&folder)?;
        find_program("git").map_or(Ok(()), |git| symlink(git, folder.join("git")))
    }
}

impl Drop for PrivateLayer {
    fn drop(&mut self) {
        drop(store::remove_tree(&self.temporary_folder()));
    }
}

/// Returns a short, stable file name that stands for `path`.
pub fn name_for(path: &Path) -> String {
    text::digest(path.as_os_str().as_bytes())[..16].to_owned()
}
