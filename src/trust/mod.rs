//! What the user has trusted of a repository's own config and skills.
//!
//! Trust belongs to the repository. Its worktrees may be on different branches, so each has its own
//! latest decision, and a version that is trusted in one is trusted in all. Revoking removes every
//! decision.

mod question;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use question::question;

use crate::{
    config::ProjectDigests,
    error::Result,
    store::{Dirs, Journal, JournalFormat},
    workspace::Workspace,
};

const FILE: &str = "trust.jsonl";
const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.trust", version: 1 };

/// One decision to trust or to revoke, as it is stored.
#[derive(Serialize, Deserialize)]
struct TrustRecord {
    time: Timestamp,
    /// The version that is trusted. Both digests are empty in a record that revokes.
    #[serde(flatten)]
    digests: ProjectDigests,
    /// Absent for the main worktree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    worktree: Option<String>,
}

/// Returns each version of the project's config and skills that is trusted.
pub fn load(workspace: &Workspace, dirs: &Dirs) -> Result<Vec<ProjectDigests>> {
    let read = |root: &Path| Journal::read::<TrustRecord>(&file_of(root, dirs), FORMAT);
    let mut lines = read(workspace.repository_root())?;
    // Version 0.1.0 stored a linked worktree's decisions in a file of its own.
    if workspace.is_linked_worktree()
        && let Some(own) = read(workspace.root())?.pop()
    {
        let position = lines.iter().take_while(|line| line.time < own.time).count();
        lines.insert(position, TrustRecord { worktree: name_of_worktree(workspace), ..own });
    }
    let mut latest = HashMap::new();
    for line in lines {
        if line.digests == ProjectDigests::default() {
            latest.clear();
        } else {
            latest.insert(line.worktree, line.digests);
        }
    }
    Ok(latest.into_values().collect())
}

/// Trusts the config and skills that have these digests.
pub fn save(workspace: &Workspace, dirs: &Dirs, digests: &ProjectDigests) -> Result<()> {
    let worktree = name_of_worktree(workspace);
    let line = TrustRecord { time: Timestamp::now(), digests: digests.clone(), worktree };
    Journal::new(file_of(workspace.repository_root(), dirs), FORMAT).append(&line)
}

/// Stops trusting the repository, in all its worktrees.
pub fn revoke(workspace: &Workspace, dirs: &Dirs) -> Result<()> {
    save(workspace, dirs, &ProjectDigests::default())
}

fn file_of(root: &Path, dirs: &Dirs) -> PathBuf {
    dirs.project(root).join(FILE)
}

fn name_of_worktree(workspace: &Workspace) -> Option<String> {
    workspace.is_linked_worktree().then(|| workspace.root().to_string_lossy().into_owned())
}
