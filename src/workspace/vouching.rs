//! When git's tracking a file shows that it is no secret.
//!
//! A command can put any path into an index without reading the file, as `git reset` to an old commit does, and can
//! take one out. So an entry that a command has added or dropped vouches only for a file with the very content that it names.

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
    repository::{Tracked, blob_in, is_empty_blob, worktree_of},
    secret_links::NAME_OF_LINK,
    zones::{Region, sought_at},
};
use crate::{
    sandbox::{Sought, git},
    store,
    sync::Locked,
    text,
};

/// The indexes that one running command may change, each by its worktree, as they were before it did.
#[derive(Debug, Default)]
pub struct EarlierIndexes(Mutex<BTreeMap<PathBuf, Tracked>>);

/// Those of every running command.
#[derive(Debug, Default)]
pub(super) struct AllEarlierIndexes(Mutex<Vec<Weak<EarlierIndexes>>>);

impl AllEarlierIndexes {
    fn of(&self, top: &Path) -> Vec<Tracked> {
        let mut commands = self.0.locked();
        commands.retain(|command| command.strong_count() > 0);
        let running = commands.iter().filter_map(Weak::upgrade);
        running.filter_map(|indexes| indexes.0.locked().get(top).cloned()).collect()
    }
}

impl Workspace {
    /// Whether git has content for the file, by no doing of a command that could not read it.
    pub(super) fn is_in_users_git(&self, path: &Path) -> bool {
        let Some(top) = worktree_of(path).filter(|top| !self.is_open_to_commands(top)) else {
            return false;
        };
        let inner = path.strip_prefix(top).unwrap_or(path);
        let (index, earlier_indexes) =
            (self.repositories.tracked(top), self.earlier_indexes.of(top));
        let vouches = |index: &Tracked| {
            blob_in(index, top, path).is_some_and(|blob| {
                !is_empty_blob(blob) && !self.note_of_added_entry(inner, blob).exists()
            })
        };
        if vouches(&index) && earlier_indexes.iter().all(vouches) {
            return true;
        }
        if blob_in(&index, top, path).is_some_and(|blob| has_content(top, path, blob)) {
            return true;
        }
        let dropped_earlier = fs::read_to_string(self.note_of_dropped_entry(path)).ok();
        let dropped_just_now = earlier_indexes
            .iter()
            .filter_map(|index| blob_in(index, top, path))
            .filter(|blob| was_committed(top, inner, blob));
        let mut dropped = dropped_just_now.chain(dropped_earlier.as_deref());
        // To ignore a file is how a user says that it should never have been committed.
        dropped.any(|blob| has_content(top, path, blob))
            && !self.repositories.leaves_out(path, false)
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

    /// It is named after the path within the worktree, so that it holds when the user moves the project.
    fn note_of_added_entry(&self, inner: &Path, blob: &str) -> PathBuf {
        let entry = [inner.as_os_str().as_bytes(), blob.as_bytes()].join(&0);
        self.state_folder.join("index-entries/added").join(text::digest(&entry))
    }

    /// It holds the id of the entry's blob.
    fn note_of_dropped_entry(&self, path: &Path) -> PathBuf {
        self.state_folder
            .join("index-entries/dropped")
            .join(text::digest(path.as_os_str().as_bytes()))
    }
}

impl Checkpoints {
    /// For a command that has ended: notes for good the entries that it has added or dropped for files that seem secret. It blocks.
    pub fn note_changed_entries(&self, indexes: &EarlierIndexes) -> io::Result<()> {
        let workspace = self.workspace();
        let behind_links = workspace.files_behind_secret_links_in(workspace.root());
        let earlier_indexes = indexes.0.locked().clone();
        for (top, earlier) in earlier_indexes {
            let index = workspace.repositories.tracked(&top);
            for (inner, blob) in index.iter() {
                let inner = Path::new(OsStr::from_bytes(inner));
                let path = top.join(inner);
                if blob_in(&earlier, &top, &path) != Some(blob)
                    && self.seems_secret(&path, &behind_links)
                    && !workspace.is_in_users_git(&path)
                {
                    store::append_private(&workspace.note_of_added_entry(inner, blob))?;
                }
            }
            for (inner, blob) in earlier.iter() {
                let inner = Path::new(OsStr::from_bytes(inner));
                let path = top.join(inner);
                if blob_in(&index, &top, &path).is_none()
                    && self.seems_secret(&path, &behind_links)
                    && was_committed(&top, inner, blob)
                {
                    store::replace_private(
                        &workspace.note_of_dropped_entry(&path),
                        blob.as_bytes(),
                    )?;
                }
            }
        }
        indexes.0.locked().clear();
        Ok(())
    }

    /// Whether the file would be withheld if git did not track it.
    fn seems_secret(&self, path: &Path, behind_links: &[PathBuf]) -> bool {
        let Some(found) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
            return false;
        };
        let name_as_asked =
            behind_links.iter().any(|file| file == path).then_some(NAME_OF_LINK.as_ref());
        let file = Sought { name_as_asked, ..sought_at(path, &found) };
        self.workspace().seems_secret(Region::Workspace, &file)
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

/// A file that was only staged may have been so by accident. `ORIG_HEAD` is the commit that a reset has just left.
fn was_committed(top: &Path, inner: &Path, blob: &str) -> bool {
    let Some(inner) = inner.to_str() else { return false };
    let is_in = |commit: &&str| {
        let id = git(top, &["rev-parse", "--verify", "--quiet", &format!("{commit}:{inner}")]);
        id.is_ok_and(|id| id.trim_ascii() == blob.as_bytes())
    };
    ["HEAD", "ORIG_HEAD"].iter().any(is_in)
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
