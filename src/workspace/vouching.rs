//! When git's tracking a file shows that it is no secret.
//!
//! A command can put any path into an index without reading the file, as `git reset` to an old commit does. So an
//! entry that a command has added vouches only for a file with the very content that it names.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
};

use super::{
    Checkpoints, Workspace,
    generated::has_build_folder_name,
    repository::{Tracked, blob_in, worktree_of},
    zones::{Region, sought_at},
};
use crate::{
    sandbox::{Sought, git},
    store,
    sync::Locked,
    text,
};

/// `git add --intent-to-add` gives a file one of these without reading it.
const EMPTY_BLOBS: [&str; 2] = ["e69de29bb2d1d643", "473a0f4c3be8a936"];

/// The indexes that one running command may change, each by its worktree, as they were before it did.
#[derive(Debug, Default)]
pub struct EarlierIndexes(Mutex<BTreeMap<PathBuf, Tracked>>);

/// Those of every running command.
#[derive(Debug, Default)]
pub(super) struct AllEarlierIndexes(Mutex<Vec<Weak<EarlierIndexes>>>);

impl AllEarlierIndexes {
    /// Whether each that is of the worktree at `top` satisfies `test`.
    fn all_of(&self, top: &Path, test: impl Fn(&Tracked) -> bool) -> bool {
        let mut commands = self.0.locked();
        commands.retain(|command| command.strong_count() > 0);
        let mut running = commands.iter().filter_map(Weak::upgrade);
        running.all(|indexes| indexes.0.locked().get(top).is_none_or(&test))
    }
}

impl Workspace {
    /// Whether git has content for the file, by no doing of a command that could not read it.
    pub(super) fn is_in_users_git(&self, path: &Path) -> bool {
        let Some(top) = worktree_of(path).filter(|top| !self.is_open_to_commands(top)) else {
            return false;
        };
        let vouches = |index: &Tracked| {
            blob_in(index, top, path).is_some_and(|blob| {
                !EMPTY_BLOBS.iter().any(|empty| blob.starts_with(empty))
                    && !self.note_of_false_entry(path, blob).exists()
            })
        };
        let index = self.repositories.tracked(top);
        vouches(&index)
            && (self.earlier_indexes.all_of(top, vouches)
                || blob_in(&index, top, path).is_some_and(|blob| has_content(top, path, blob)))
    }

    /// Whether commands can write to the repository at `top` with no `git` access.
    fn is_open_to_commands(&self, top: &Path) -> bool {
        match self.root_of(top) {
            Some(root) => {
                top.strip_prefix(root).is_ok_and(|inner| inner.iter().any(has_build_folder_name))
            }
            None => self.is_writable_place(top),
        }
    }

    /// To be called before a command changes `path`. It does nothing unless that may change what git tracks.
    pub(super) fn remember_index_at(&self, path: &Path, indexes: &Arc<EarlierIndexes>) {
        if let Some(top) = worktree_with_index_at(path) {
            self.remember_index_of(&top, indexes);
        }
    }

    pub(super) fn remember_index_of(&self, top: &Path, indexes: &Arc<EarlierIndexes>) {
        if indexes.0.locked().contains_key(top) || self.is_open_to_commands(top) {
            return;
        }
        let index = self.repositories.tracked(top);
        indexes.0.locked().entry(top.into()).or_insert(index);
        self.earlier_indexes.0.locked().push(Arc::downgrade(indexes));
    }

    fn note_of_false_entry(&self, path: &Path, blob: &str) -> PathBuf {
        let entry = [path.as_os_str().as_bytes(), blob.as_bytes()].join(&0);
        self.state_folder.join("not-tracked").join(text::digest(&entry))
    }
}

impl Checkpoints {
    /// For a command that has ended: notes for good the entries that it has added for secret files. It blocks.
    pub fn distrust_new_entries(&self, indexes: &EarlierIndexes) -> io::Result<()> {
        let workspace = self.workspace();
        let earlier_indexes = indexes.0.locked().clone();
        for (top, earlier) in earlier_indexes {
            let behind_links = workspace.files_behind_secret_links_in(workspace.root());
            for (inner, blob) in workspace.repositories.tracked(&top).iter() {
                let path = top.join(OsStr::from_bytes(inner));
                if blob_in(&earlier, &top, &path) != Some(blob)
                    && self.is_withheld(&path, behind_links.contains(&path))
                {
                    store::append_private(&workspace.note_of_false_entry(&path, blob))?;
                }
            }
        }
        indexes.0.locked().clear();
        Ok(())
    }

    fn is_withheld(&self, path: &Path, is_behind_link: bool) -> bool {
        let Some(found) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
            return false;
        };
        let name_as_asked = is_behind_link.then_some(super::secret_links::NAME_OF_LINK.as_ref());
        let file = Sought { name_as_asked, ..sought_at(path, &found) };
        self.workspace().is_secret(Region::Workspace, &file)
            && !self.is_secret_only_by_own_doing(Region::Workspace, &file)
    }
}

impl EarlierIndexes {
    pub fn is_empty(&self) -> bool {
        self.0.locked().is_empty()
    }
}

fn has_content(top: &Path, path: &Path, blob: &str) -> bool {
    let id = path.to_str().and_then(|path| git(top, &["hash-object", "--no-filters", path]).ok());
    id.is_some_and(|id| id.trim_ascii() == blob.as_bytes())
}

/// For an index, its lock or a part of it, and for a whole git folder that may bring one.
fn worktree_with_index_at(path: &Path) -> Option<PathBuf> {
    let (folder, name) = (path.parent()?, path.file_name()?.as_bytes());
    if name == b".git" {
        return Some(folder.into());
    }
    if !name.starts_with(b"index") && !name.starts_with(b"sharedindex") {
        return None;
    }
    if folder.ends_with(".git") {
        return Some(folder.parent()?.into());
    }
    if !folder.join("HEAD").is_file() {
        return None;
    }
    // A linked worktree's git folder names its `.git` file, and a submodule's names its top.
    let top = match fs::read_to_string(folder.join("gitdir")) {
        Ok(dot_git) => Path::new(dot_git.trim()).parent()?.to_owned(),
        Err(_) => {
            let setting = git(folder, &["config", "--file", "config", "core.worktree"]).ok()?;
            OsStr::from_bytes(setting.trim_ascii()).into()
        }
    };
    folder.join(top).canonicalize().ok()
}
