//! Deciding whether git's tracking of a file shows that the file is not secret.
//!
//! A command can add any path to an index without reading the file, as `git reset` to an old commit
//! does, and can remove one. So an index entry that a command has added or removed counts only for
//! a file with exactly the content that the entry names.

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
    repository::{IndexEntries, blob_in, is_empty_blob, worktree_of},
    secret_links::DOTENV_NAME,
    zones::{Region, describe_file},
};
use crate::{
    sandbox::{FileToRead, git},
    store,
    sync::Locked,
    text,
};

/// The git indexes that one running command may change, as they were before it did, by worktree.
#[derive(Debug, Default)]
pub struct EarlierIndexes(Mutex<BTreeMap<PathBuf, IndexEntries>>);

/// The [`EarlierIndexes`] of every running command.
#[derive(Debug, Default)]
pub(super) struct AllEarlierIndexes(Mutex<Vec<Weak<EarlierIndexes>>>);

impl AllEarlierIndexes {
    fn of(&self, top: &Path) -> Vec<IndexEntries> {
        let mut commands = self.0.locked();
        commands.retain(|command| command.strong_count() > 0);
        let running = commands.iter().filter_map(Weak::upgrade);
        running.filter_map(|indexes| indexes.0.locked().get(top).cloned()).collect()
    }
}

impl Workspace {
    /// Whether git has content for the file, other than through a command that could not read it.
    pub(super) fn is_tracked_by_user(&self, path: &Path) -> bool {
        let Some(top) = worktree_of(path).filter(|top| !self.is_writable_without_git_access(top))
        else {
            return false;
        };
        let inner = path.strip_prefix(top).unwrap_or(path);
        let index = self.repositories.index_entries(top);
        let earlier_indexes = self.earlier_indexes.of(top);
        let is_tracked_in = |index: &IndexEntries| {
            blob_in(index, top, path).is_some_and(|blob| {
                !is_empty_blob(blob) && !self.added_entry_file(inner, blob).exists()
            })
        };
        if is_tracked_in(&index) && earlier_indexes.iter().all(is_tracked_in) {
            return true;
        }
        if blob_in(&index, top, path).is_some_and(|blob| has_content(top, path, blob)) {
            return true;
        }
        let dropped_earlier = fs::read_to_string(self.removed_entry_file(path)).ok();
        let earlier_blobs = earlier_indexes.iter().filter_map(|index| blob_in(index, top, path));
        let dropped_just_now = earlier_blobs.filter(|blob| was_committed(top, inner, blob));
        let mut dropped = dropped_just_now.chain(dropped_earlier.as_deref());
        // To ignore a file is how a user says that it should never have been committed.
        dropped.any(|blob| has_content(top, path, blob)) && !self.repositories.ignores(path, false)
    }

    /// Whether commands can write to the repository at `top` without `git` access.
    fn is_writable_without_git_access(&self, top: &Path) -> bool {
        match self.root_of(top) {
            Some(root) => {
                top.strip_prefix(root).is_ok_and(|inner| inner.iter().any(has_build_folder_name))
            }
            None => self.is_in_writable_root(top),
        }
    }

    /// Remembers the index that a change to `path` could affect, if any. Call it before a command
    /// makes the change.
    pub(super) fn remember_index_at(&self, path: &Path, indexes: &Arc<EarlierIndexes>) {
        if let Some(top) = worktree_with_index_at(path) {
            self.remember_index_of(&top, indexes);
        }
    }

    /// Remembers the current index of the worktree at `top` in `indexes`, unless it is there
    /// already.
    pub(super) fn remember_index_of(&self, top: &Path, indexes: &Arc<EarlierIndexes>) {
        if indexes.0.locked().contains_key(top) || self.is_writable_without_git_access(top) {
            return;
        }
        let index = self.repositories.index_entries(top);
        indexes.0.locked().entry(top.into()).or_insert(index);
        self.earlier_indexes.0.locked().push(Arc::downgrade(indexes));
    }

    /// Returns the state file whose existence means that a command added this index entry. It is
    /// named after the path within the worktree, so it still applies if the user moves the project.
    fn added_entry_file(&self, inner: &Path, blob: &str) -> PathBuf {
        let entry = [inner.as_os_str().as_bytes(), blob.as_bytes()].join(&0);
        self.state_folder.join("index-entries/added").join(text::digest(&entry))
    }

    /// Returns the state file that contains the blob id of an index entry that a command removed.
    fn removed_entry_file(&self, path: &Path) -> PathBuf {
        let name = text::digest(path.as_os_str().as_bytes());
        self.state_folder.join("index-entries/dropped").join(name)
    }
}

impl Checkpoints {
    /// Permanently records the index entries that a finished command has added or removed for files
    /// that seem secret. It blocks.
    pub fn save_index_changes(&self, indexes: &EarlierIndexes) -> io::Result<()> {
        let workspace = self.workspace();
        let behind_links = workspace.secret_link_targets_in(workspace.root());
        let earlier_indexes = indexes.0.locked().clone();
        for (top, earlier) in earlier_indexes {
            let index = workspace.repositories.index_entries(&top);
            for (inner, blob) in index.iter() {
                let inner = Path::new(OsStr::from_bytes(inner));
                let path = top.join(inner);
                if blob_in(&earlier, &top, &path) != Some(blob)
                    && self.seems_secret(&path, &behind_links)
                    && !workspace.is_tracked_by_user(&path)
                {
                    store::append_private(&workspace.added_entry_file(inner, blob))?;
                }
            }
            for (inner, blob) in earlier.iter() {
                let inner = Path::new(OsStr::from_bytes(inner));
                let path = top.join(inner);
                if blob_in(&index, &top, &path).is_none()
                    && self.seems_secret(&path, &behind_links)
                    && was_committed(&top, inner, blob)
                {
                    let file = workspace.removed_entry_file(&path);
                    store::replace_private(&file, blob.as_bytes())?;
                }
            }
        }
        indexes.0.locked().clear();
        Ok(())
    }

    /// Whether the file would be withheld if git did not track it.
    fn seems_secret(&self, path: &Path, behind_links: &[PathBuf]) -> bool {
        let Some(metadata) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
            return false;
        };
        let name_as_asked =
            behind_links.iter().any(|file| file == path).then_some(DOTENV_NAME.as_ref());
        let file = FileToRead { requested_name: name_as_asked, ..describe_file(path, &metadata) };
        self.workspace().seems_secret(Region::Workspace, &file)
            && !self.is_secret_only_through_agent(Region::Workspace, &file)
    }
}

impl EarlierIndexes {
    /// Whether no index has been remembered.
    pub fn is_empty(&self) -> bool {
        self.0.locked().is_empty()
    }
}

/// Whether the file at `path` has exactly the content of `blob`.
fn has_content(top: &Path, path: &Path, blob: &str) -> bool {
    let id = path.to_str().and_then(|path| git(top, &["hash-object", "--no-filters", path]).ok());
    id.is_some_and(|id| id.trim_ascii() == blob.as_bytes())
}

/// Whether `blob` is the file's version in `HEAD`, or in `ORIG_HEAD`, which a reset has just left.
/// A file that was only staged may have been staged by accident.
fn was_committed(top: &Path, inner: &Path, blob: &str) -> bool {
    let Some(inner) = inner.to_str() else { return false };
    let is_in = |commit: &&str| {
        let id = git(top, &["rev-parse", "--verify", "--quiet", &format!("{commit}:{inner}")]);
        id.is_ok_and(|id| id.trim_ascii() == blob.as_bytes())
    };
    ["HEAD", "ORIG_HEAD"].iter().any(is_in)
}

/// Returns the worktree whose index `path` belongs to. That covers an index, its lock, a part of a
/// split index, and a whole `.git`, which may contain an index.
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
