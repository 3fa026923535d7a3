//! What git makes of a path: whether it tracks it, and whether it ignores it. Where git cannot say,
//! the path counts as neither.

use std::{
    collections::HashMap,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{sandbox::git, sync::Locked};

/// Each path in an index, with the id of its blob.
pub type Tracked = Arc<Vec<(Box<[u8]>, Box<str>)>>;

/// An index's inode and time of change, which unlike that of modification no command can choose.
type Version = (u64, i64, i64);

#[derive(Debug, Default)]
pub struct Repositories {
    /// For each worktree: when its index was written, and the paths in it, in order.
    indexes: Mutex<HashMap<PathBuf, (Option<Version>, Tracked)>>,
}

impl Repositories {
    /// Whether git tracks `path` or anything under it.
    pub fn tracks(&self, path: &Path) -> bool {
        let Some((top, inner)) =
            worktree_of(path).and_then(|top| Some((top, path.strip_prefix(top).ok()?)))
        else {
            return false;
        };
        let tracked = self.tracked(top);
        let (file, folder) =
            (inner.as_os_str().as_bytes().to_vec(), [inner.as_os_str().as_bytes(), b"/"].concat());
        let first_inside = tracked.get(tracked.partition_point(|(path, _)| **path < *folder));
        tracked.binary_search_by(|(path, _)| (**path).cmp(&file)).is_ok()
            || first_inside.is_some_and(|(path, _)| path.starts_with(&folder))
    }

    /// The id of the blob that git's index has for the file at `path`.
    pub fn staged_blob(&self, path: &Path) -> Option<String> {
        let top = worktree_of(path)?;
        blob_in(&self.tracked(top), top, path).map(String::from)
    }

    /// Whether git ignores `path` and tracks nothing there. `.gitignore` counts outside git too.
    pub fn leaves_out(&self, path: &Path, is_folder: bool) -> bool {
        let top = worktree_of(path);
        // A tool's own folder often ignores itself from within.
        let probe = if is_folder { path.join("any") } else { path.to_owned() };
        let folders = probe
            .ancestors()
            .skip(1)
            .take_while(|folder| top.is_none_or(|top| folder.starts_with(top)));
        let own = folders.map(|folder| (folder, folder.join(".gitignore")));
        let exclude =
            top.and_then(|top| Some((top, git_folders(top)?.common.join("info/exclude"))));
        let global = top.zip(ignore::gitignore::gitconfig_excludes_path());
        let verdict = own.chain(exclude).chain(global).filter(|(_, file)| file.is_file()).find_map(
            |(folder, file)| {
                let mut rules = GitignoreBuilder::new(folder);
                rules.add(file);
                let rules = rules.build().unwrap_or_else(|_| Gitignore::empty());
                let found = rules.matched_path_or_any_parents(&probe, false);
                (!found.is_none()).then(|| found.is_ignore())
            },
        );
        verdict == Some(true) && !self.tracks(path)
    }

    pub fn tracked(&self, top: &Path) -> Tracked {
        let index = git_folders(top).and_then(|folders| folders.own.join("index").metadata().ok());
        let written = index.map(|found| (found.ino(), found.ctime(), found.ctime_nsec()));
        let mut indexes = self.indexes.locked();
        match indexes.get(top) {
            Some((when, tracked)) if *when == written => tracked.clone(),
            _ => {
                let listing = written
                    .and_then(|_| git(top, &["ls-files", "--stage", "-z"]).ok())
                    .unwrap_or_default();
                let tracked: Tracked = listing
                    .split(|&byte| byte == 0)
                    .filter_map(staged_entry)
                    .collect::<Vec<_>>()
                    .into();
                indexes.insert(top.into(), (written, tracked.clone()));
                tracked
            }
        }
    }
}

/// The id of the blob that the index of the worktree at `top` has for `path`.
pub fn blob_in<'a>(index: &'a Tracked, top: &Path, path: &Path) -> Option<&'a str> {
    let file = path.strip_prefix(top).ok()?.as_os_str().as_bytes();
    let position = index.binary_search_by(|(path, _)| (**path).cmp(file)).ok()?;
    Some(&index[position].1)
}

/// `git add --intent-to-add` gives a file such a blob without reading it, and every empty file has the same.
pub fn is_empty_blob(id: &str) -> bool {
    ["e69de29bb2d1d643", "473a0f4c3be8a936"].iter().any(|empty| id.starts_with(empty))
}

/// Reads a mode, a blob's id, a stage, a tab and a path.
fn staged_entry(line: &[u8]) -> Option<(Box<[u8]>, Box<str>)> {
    let tab = line.iter().position(|&byte| byte == b'\t')?;
    let blob = str::from_utf8(&line[..tab]).ok()?.split(' ').nth(1)?;
    Some((line[tab + 1..].into(), blob.into()))
}

pub fn worktree_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.join(".git").exists())
}

/// The `.git` file or folder of every worktree of the repository at `top`.
pub fn linked_worktrees(top: &Path) -> Vec<PathBuf> {
    let Some(GitFolders { common, .. }) = git_folders(top) else { return Vec::new() };
    let mut worktrees = Vec::new();
    for entry in fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten() {
        let pointer = entry.path().join("gitdir");
        let text = pointer.is_file().then(|| fs::read_to_string(pointer).ok()).flatten();
        worktrees.extend(text.and_then(|text| entry.path().join(text.trim()).canonicalize().ok()));
    }
    worktrees.push(common);
    worktrees
}

/// Returns the top of the main worktree of the repository at `top`.
///
/// A bare repository has none. A path inside it that can be no workspace stands for one, so that it shares nothing with a project.
pub fn repository_root(top: &Path) -> PathBuf {
    match git_folders(top).filter(|folders| folders.own != folders.common) {
        None => top.into(),
        Some(folders) if folders.common.ends_with(".git") => {
            folders.common.parent().unwrap_or(top).into()
        }
        Some(folders) => folders.common.join("HEAD"),
    }
}

#[derive(Debug)]
pub struct GitFolders {
    pub own: PathBuf,
    /// What the worktrees of one repository share. It is or holds `own`.
    pub common: PathBuf,
}

/// A `.git` file is the repository's text and could name any folder, so it counts only where that
/// folder points back at it, or is a submodule's in a repository above.
pub fn git_folders(top: &Path) -> Option<GitFolders> {
    let dot_git = top.join(".git");
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some(GitFolders { own: dot_git.clone(), common: dot_git });
    }
    let pointed = |file: &Path, prefix: &str| {
        let text = file.is_file().then(|| fs::read_to_string(file).ok()).flatten()?;
        file.parent()?.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
    };
    let own = pointed(&dot_git, "gitdir:")?;
    if pointed(&own.join("gitdir"), "").is_some_and(|back| back == dot_git) {
        let common =
            own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned();
        return common.join("HEAD").is_file().then_some(GitFolders { own, common });
    }
    let is_submodule =
        top.ancestors().skip(1).any(|above| own.starts_with(above.join(".git/modules")));
    is_submodule.then(|| GitFolders { own: own.clone(), common: own })
}
