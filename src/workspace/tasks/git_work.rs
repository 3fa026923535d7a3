//! Finding the commits, tags, stashes and staged versions that a task has made, which are never applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{base::Version, changes::TaskChanges, repositories::git_in};
use crate::{
    text,
    workspace::{Workspace, repository::git_folders, undo::content_id_if_same},
};

const SUBMODULE_MODE: &str = "160000";

/// A git folder in the task's copy.
struct CopiedRepository {
    git_folder: PathBuf,
    /// Where the user's files have the same repository, if they have it.
    users_git_folder: PathBuf,
    /// It is empty for the workspace's own.
    name: PathBuf,
}

impl TaskChanges {
    /// Returns phrases for what only the task's repositories have. That includes
    /// submodules and nested repositories.
    pub fn describe_git_work(&self, original: &Workspace) -> BTreeSet<String> {
        let mut unread = Vec::new();
        for git_folder in &self.changes.git_folders {
            let top = git_folder.parent().unwrap_or(git_folder);
            let name = top.strip_prefix(self.copy.root()).unwrap_or(top).to_owned();
            let users_top = original.root().join(&name);
            let users_git_folder =
                git_folders(&users_top).map_or(users_top.join(".git"), |folders| folders.own);
            unread.push(CopiedRepository {
                git_folder: git_folder.clone(),
                users_git_folder,
                name,
            });
        }
        let mut phrases = BTreeSet::new();
        while let Some(repository) = unread.pop() {
            // A submodule's git folder is at any depth, because its name may have slashes.
            if !repository.git_folder.join("HEAD").exists() {
                unread.extend(repository.folders_in(""));
                continue;
            }
            phrases.extend(repository.describe_work(&self.copy));
            unread.extend(repository.folders_in("modules"));
        }
        phrases
    }
}

impl CopiedRepository {
    fn folders_in(&self, inner: &str) -> Vec<Self> {
        let mut folders = Vec::new();
        for entry in fs::read_dir(self.git_folder.join(inner)).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(Self {
                    git_folder: entry.path(),
                    users_git_folder: self.users_git_folder.join(inner).join(entry.file_name()),
                    name: self.name.join(entry.file_name()),
                });
            }
        }
        folders
    }

    fn describe_work(&self, copy: &Workspace) -> Vec<String> {
        let place = if self.name.as_os_str().is_empty() {
            String::new()
        } else {
            format!(" in {}", self.name.display())
        };
        let (Ok(tasks), Ok(staged)) = (references_in(&self.git_folder), self.only_staged(copy))
        else {
            return vec![format!("any commits{place}, since git cannot read them")];
        };
        let users = references_in(&self.users_git_folder).unwrap_or_default();
        let known_ids = BTreeSet::from_iter(users.values());
        let (mut commits, mut tags) = (Vec::new(), Vec::new());
        for (name, id) in &tasks {
            let is_head_of_a_branch =
                name == "HEAD" && tasks.values().filter(|other| *other == id).count() > 1;
            if let Some(tag) = name.strip_prefix("tags/").filter(|_| users.get(name) != Some(id)) {
                tags.push(tag.to_owned());
            } else if !is_head_of_a_branch && !known_ids.contains(id) && !self.user_has(id) {
                commits.push(name.clone());
            }
        }
        let mut phrases = Vec::new();
        for (what, names) in [("commits", commits), ("tags", tags), ("staged versions", staged)] {
            if !names.is_empty() {
                phrases.push(format!("its {what}{place}: {}", text::short_list(&names)));
            }
        }
        phrases
    }

    fn user_has(&self, object: &str) -> bool {
        git_in(&self.users_git_folder, &["cat-file", "-e", object]).is_ok()
    }

    /// Returns the files whose staged content is neither in the task's file nor known to the user.
    fn only_staged(&self, copy: &Workspace) -> io::Result<Vec<String>> {
        let options =
            ["--cached", "--raw", "-z", "--no-abbrev", "--no-renames", "--diff-filter=AM"];
        let listing = git_in(&self.git_folder, &[&["diff"], &options[..]].concat())?;
        let mut files = Vec::new();
        let mut fields = listing.split(|&byte| byte == 0);
        while let (Some(change), Some(path)) = (fields.next(), fields.next()) {
            let change = text::decode(change);
            let [_, mode, _, blob, _] = Vec::from_iter(change.split(' '))[..] else { continue };
            let inner = self.name.join(OsStr::from_bytes(path));
            let bytes = Version::read(copy, inner.as_os_str())?.map(|file| file.bytes);
            let bytes = bytes.unwrap_or_default();
            let is_in_file =
                content_id_if_same(&mut &bytes[..], bytes.len() as u64, blob)?.is_some();
            if mode != SUBMODULE_MODE && !is_in_file && !self.user_has(blob) {
                files.push(text::decode(path).to_string());
            }
        }
        Ok(files)
    }
}

/// Returns the name of `HEAD` and of each reference, with the id that it leads to. What a
/// remote has is left out, since it can be fetched again.
fn references_in(git_folder: &Path) -> io::Result<BTreeMap<String, String>> {
    let mut references = BTreeMap::new();
    // A repository without a commit has nothing there.
    if let Ok(id) = git_in(git_folder, &["rev-parse", "--verify", "HEAD"]) {
        references.insert("HEAD".into(), text::decode(&id).trim().into());
    }
    let listing = git_in(git_folder, &["for-each-ref", "--format=%(objectname) %(refname)"])?;
    for (id, name) in text::decode(&listing).lines().filter_map(|line| line.split_once(' ')) {
        let name = name.trim_start_matches("refs/").trim_start_matches("heads/");
        if name.starts_with("remotes/") {
            continue;
        }
        references.insert(name.into(), id.into());
    }
    Ok(references)
}
