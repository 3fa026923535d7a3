//! Describing the state of the workspace's repository, without running git.

use super::{Workspace, repository::git_folders};
use crate::{store, text};

/// The entries in git's folder that show an unfinished operation.
const OPERATIONS: [(&str, &str); 6] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisect"),
];

impl Workspace {
    /// Returns the name of the branch, or the start of the commit's id if HEAD is detached.
    pub fn branch(&self) -> Option<String> {
        let head = store::read_text(&git_folders(self.root())?.own.join("HEAD")).ok()??;
        let name = head.trim().strip_prefix("ref: refs/heads/").or(head.get(..7))?;
        (name != ".invalid").then(|| name.into())
    }

    /// Returns the branch and any unfinished operation, or `None` outside a repository. Uncommitted
    /// changes are left out, because finding them means looking at every file.
    pub fn describe_git(&self) -> Option<String> {
        let folders = git_folders(self.root())?;
        let head = store::read_text(&folders.own.join("HEAD")).ok()??;
        let mut state = match head.trim().strip_prefix("ref: refs/heads/") {
            // With the reftable format, the file is only a placeholder.
            Some(".invalid") => "a repository".into(),
            Some(branch) => format!("on branch {}", text::printable_line(&text::clip(branch, 100))),
            None => "HEAD is detached".into(),
        };
        if let Some((_, operation)) =
            OPERATIONS.iter().find(|(entry, _)| folders.own.join(entry).exists())
        {
            state += &format!(", in the middle of a {operation}");
        }
        if folders.own != folders.common {
            state += ", in a linked worktree";
        }
        Some(state)
    }
}
