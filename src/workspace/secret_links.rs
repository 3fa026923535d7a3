//! Finding files that are secret, whatever their own name, because a link such as `.env` points to
//! them.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use super::{
    Workspace,
    generated::has_build_folder_name,
    secrets::{has_secret_name, is_sample_name},
};
use crate::{store, sync::Locked, text};

/// The links that are checked for every file: all of them at the top of the workspace, and the
/// first in every folder.
const LINK_NAMES: [&str; 5] =
    [".env", ".env.local", ".env.development", ".env.production", ".envrc"];

/// The name by which the target of such a link is judged.
pub const DOTENV_NAME: &str = LINK_NAMES[0];

impl Workspace {
    /// Returns the name to judge `file` by, if a secret link next to it or at the top of the
    /// workspace points to it.
    pub(super) fn name_of_secret_link_to(&self, file: &Path) -> Option<&'static OsStr> {
        let folders = [&*self.root, &self.start, file.parent()?];
        let mut files = folders.into_iter().flat_map(|folder| self.secret_link_targets_in(folder));
        files.any(|behind_link| behind_link == file).then_some(DOTENV_NAME.as_ref())
    }

    /// Returns the targets of the secret links in `folder`. Each is remembered, because a command
    /// may remove its link. For the root, the result includes all remembered targets.
    pub(super) fn secret_link_targets_in(&self, folder: &Path) -> Vec<PathBuf> {
        let is_top = folder == self.root || folder == self.start;
        let names = if is_top { &LINK_NAMES[..] } else { &LINK_NAMES[..1] };
        let links = names.iter().map(|name| folder.join(name));
        let mut files = Vec::from_iter(links.filter_map(|link| self.secret_link_target(&link)));
        if folder == self.root {
            let remembered = fs::read_dir(self.remembered_links()).into_iter().flatten().flatten();
            files.extend(remembered.filter_map(|entry| fs::read_link(entry.path()).ok()));
        }
        files
    }

    /// Returns and remembers the target of `link`, if that is a link with a name like `.env`.
    pub(super) fn secret_link_target(&self, link: &Path) -> Option<PathBuf> {
        if !link.file_name().is_some_and(is_name_of_dotenv) || !link.is_symlink() {
            return None;
        }
        let file = self.in_copy(link.canonicalize().ok()?);
        if !file.is_file() || file.file_name().is_some_and(is_sample_name) {
            return None;
        }
        self.remember_link_target(&file);
        Some(file)
    }

    /// Whether a secret link anywhere in the workspace points to `file`.
    ///
    /// This reads every folder that is not generated, once for each tool call, so use it only for
    /// files whose content looks like a `.env`.
    pub(super) fn is_target_of_any_secret_link(&self, file: &Path) -> bool {
        let mut found = self.files_behind_secret_links.locked();
        let targets = found.get_or_insert_with(|| self.search_for_secret_links());
        targets.iter().any(|other| other == file)
    }

    /// Discards the cached search of the whole workspace, so that the next tool call sees new
    /// links.
    pub(super) fn forget_secret_link_search(&self) {
        // A search that is under way is as good as a new one.
        if let Ok(mut found) = self.files_behind_secret_links.try_lock() {
            *found = None;
        }
    }

    fn search_for_secret_links(&self) -> Vec<PathBuf> {
        let mut files = self.secret_link_targets_in(&self.root);
        let mut unread = self.roots();
        while let Some(folder) = unread.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let Ok(kind) = entry.file_type() else { continue };
                if kind.is_symlink() {
                    files.extend(self.secret_link_target(&entry.path()));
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

    /// Saves `file` as a secret link's target in the state folder. A failure is ignored, because
    /// the link itself still shows that the file is secret.
    pub(super) fn remember_link_target(&self, file: &Path) {
        let note = self.remembered_links().join(text::digest(file.as_os_str().as_bytes()));
        if !note.is_symlink() && store::create_private_dir(&self.remembered_links()).is_ok() {
            drop(symlink(file, note));
        }
    }

    fn remembered_links(&self) -> PathBuf {
        self.state_folder.join("behind-links")
    }
}

fn is_name_of_dotenv(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".env") && has_secret_name(name)
}
