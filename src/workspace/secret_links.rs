//! Files that are secret because `.env` or its like is a link to them, whatever they are called themselves.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use super::{Workspace, secrets::is_name_of_sample};
use crate::{store, text};

/// All are looked for at the top of the workspace, and the first in every folder.
const NAMES_OF_LINKS: [&str; 5] =
    [".env", ".env.local", ".env.development", ".env.production", ".envrc"];

/// The name to judge such a file by.
pub const NAME_OF_LINK: &str = NAMES_OF_LINKS[0];

impl Workspace {
    pub(super) fn name_of_secret_link_to(&self, file: &Path) -> Option<&'static OsStr> {
        let folders = [&*self.root, &self.start, file.parent()?];
        let mut files =
            folders.into_iter().flat_map(|folder| self.files_behind_secret_links_in(folder));
        files.any(|behind_link| behind_link == file).then_some(NAME_OF_LINK.as_ref())
    }

    /// The files that the links in `folder` lead to. Each is remembered, since a command may remove its link.
    pub(super) fn files_behind_secret_links_in(&self, folder: &Path) -> Vec<PathBuf> {
        let is_top = folder == self.root || folder == self.start;
        let names = if is_top { &NAMES_OF_LINKS[..] } else { &NAMES_OF_LINKS[..1] };
        let mut files = Vec::new();
        for link in names.iter().map(|name| folder.join(name)).filter(|path| path.is_symlink()) {
            if let Ok(file) = link.canonicalize()
                && file.is_file()
                && !file.file_name().is_some_and(is_name_of_sample)
            {
                self.remember_behind_link(&file);
                files.push(file);
            }
        }
        if folder == self.root {
            let remembered = fs::read_dir(self.remembered_links()).into_iter().flatten().flatten();
            files.extend(remembered.filter_map(|entry| fs::read_link(entry.path()).ok()));
        }
        files
    }

    /// If this fails, the link itself still shows the file to be secret.
    fn remember_behind_link(&self, file: &Path) {
        let note = self.remembered_links().join(text::digest(file.as_os_str().as_bytes()));
        if !note.is_symlink() {
            drop(
                store::create_private_dir(&self.remembered_links())
                    .and_then(|()| symlink(file, note)),
            );
        }
    }

    fn remembered_links(&self) -> PathBuf {
        self.state_folder.join("behind-links")
    }
}
