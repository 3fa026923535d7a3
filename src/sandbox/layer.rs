//! The private layer: a home folder for confined processes, and what they write over the toolchains.
//! It lasts from session to session, so that a project's dependencies are fetched once.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use super::{SettingsCopy, Surface, find_program};
use crate::{store, text};

/// Holds a folder for each overlay, whose `upper` is what has been written over it.
pub const LAYERS: &str = "layers";

#[derive(Debug)]
pub struct Layer {
    folder: PathBuf,
    /// Each settings file as processes see it: its place, and the copy that stands there.
    pub settings: Vec<(PathBuf, PathBuf)>,
    /// Two sessions on one layer would break each other.
    _lock: File,
}

impl Layer {
    /// The first one under `layers` that no other session is using.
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
        // Its time says when the layer was last used.
        lock.set_modified(std::time::SystemTime::now())?;
        let layer = Self { folder, settings: Vec::new(), _lock: lock };
        store::remove_tree(&layer.temporary_folder())?;
        store::create_private_dir(&layer.folder.join("stage"))?;
        store::create_private_dir(&layer.temporary_folder())?;
        fs::set_permissions(layer.temporary_folder(), Permissions::from_mode(0o1777))?;
        Ok(layer)
    }

    /// Makes the home and the copies of the user's settings that a process with no broker gets.
    pub fn furnish(&mut self, surface: &Surface, repository: &Path) -> io::Result<()> {
        for folder in [self.home(), self.elevated_home(), self.copies_of_settings()] {
            store::create_private_dir(&folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        let mut copies = Vec::new();
        for file in surface.settings.keys() {
            copies.extend(SettingsCopy::of(file).ok().map(|copy| (file.clone(), copy.text)));
        }
        let git_config = SettingsCopy::of_whole_git_config(repository, surface.home().path()).text;
        copies.push((surface.home().path().join(".gitconfig"), git_config));
        for (place, content) in copies {
            let copy = self.copies_of_settings().join(key(&place));
            File::create(&copy)?.write_all(content.as_bytes())?;
            self.settings.push((place, copy));
        }
        Ok(())
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// The home of commands that have more access than others get unasked.
    pub fn elevated_home(&self) -> PathBuf {
        self.folder.join("elevated-home")
    }

    /// The `/tmp` of commands that have a broker.
    pub fn temporary_folder(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// Where the host stores what is written to the overlay of this name.
    pub fn written_to(&self, overlay: &str) -> PathBuf {
        self.folder.join(LAYERS).join(overlay).join("upper")
    }

    /// A path in the holder's own mounts.
    pub fn staged(&self, name: &str) -> PathBuf {
        self.folder.join("stage").join(name)
    }

    /// The private counterparts of the user's caches, where no layer can be mounted over them.
    pub fn mirror(&self, is_elevated: bool) -> PathBuf {
        self.folder.join(if is_elevated { "elevated-mirror" } else { "mirror" })
    }

    pub fn pinned_programs(&self) -> PathBuf {
        self.folder.join("programs")
    }

    pub fn copies_of_settings(&self) -> PathBuf {
        self.folder.join("settings")
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// An elevated command finds the real `git` among the pinned programs, ahead of any in the workspace.
    pub fn pin_git(&self) -> io::Result<()> {
        let folder = self.pinned_programs();
        store::remove_tree(&folder)?;
        fs::create_dir(&folder)?;
        find_program("git").map_or(Ok(()), |git| symlink(git, folder.join("git")))
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        drop(store::remove_tree(&self.temporary_folder()));
    }
}

pub fn key(path: &Path) -> String {
    text::digest(path.as_os_str().as_bytes())[..16].to_owned()
}
