//! Files that are secret because `.env` or its like is a link to them, whatever they are called themselves.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use super::{
    Workspace,
    generated::has_build_folder_name,
    secrets::{has_secret_name, is_name_of_sample},
};
use crate::{store, sync::Locked, text};

/// For any file, all are looked for at the top of the workspace, and the first in every folder.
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
        let links = names.iter().map(|name| folder.join(name));
        let mut files =
            Vec::from_iter(links.filter_map(|link| self.file_behind_secret_link(&link)));
        if folder == self.root {
            let remembered = fs::read_dir(self.remembered_links()).into_iter().flatten().flatten();
            files.extend(remembered.filter_map(|entry| fs::read_link(entry.path()).ok()));
        }
        files
    }

    /// The file that `link` leads to, if that is a link with a secret name. It is remembered.
    pub(super) fn file_behind_secret_link(&self, link: &Path) -> Option<PathBuf> {
        if !link.file_name().is_some_and(is_name_of_dotenv) || !link.is_symlink() {
            return None;
        }
        let file = link.canonicalize().ok()?;
        if !file.is_file() || file.file_name().is_some_and(is_name_of_sample) {
            return None;
        }
        self.remember_behind_link(&file);
        Some(file)
    }

    /// This reads every folder that is not generated, once in a call, so it is only for files that look like a `.env`.
    pub(super) fn is_behind_a_secret_link_anywhere(&self, file: &Path) -> bool {
        let mut found = self.files_behind_secret_links.locked();
        found
            .get_or_insert_with(|| self.search_for_secret_links())
            .iter()
            .any(|other| other == file)
    }

    pub(super) fn forget_search_for_secret_links(&self) {
        // A search that is under way is as good as a new one.
        if let Ok(mut found) = self.files_behind_secret_links.try_lock() {
            *found = None;
        }
    }

    fn search_for_secret_links(&self) -> Vec<PathBuf> {
        let mut files = self.files_behind_secret_links_in(&self.root);
        let mut unread = self.roots();
        while let Some(folder) = unread.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let Ok(kind) = entry.file_type() else { continue };
                if kind.is_symlink() {
                    files.extend(self.file_behind_secret_link(&entry.path()));
                } else if kind.is_dir() && entry.file_name() != ".git" {
                    let path = entry.path();
                    if !(has_build_folder_name(&entry.file_name()) && self.is_generated(&path)) {
                        unread.push(path);
                    }
                }
            }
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

fn is_name_of_dotenv(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".env") && has_secret_name(name)
}
