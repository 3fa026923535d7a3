//! What the user has trusted of a repository's own config and skills.
//!
//! Trust belongs to the repository. Its worktrees may be on different branches, so each has its own
//! latest decision, and a version that is trusted in one is trusted in all. A subfolder's own config has
//! decisions of its own. Revoking removes every decision.

mod question;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use question::{advice_for, question};

use crate::{
    config::{ProjectConfig, ProjectDigests},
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
    /// The path from the root to the folder that has the config. Absent for the root.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    subfolder: String,
}

/// The versions that are trusted of each folder's config and skills, by its path from the root.
#[derive(Default)]
pub struct TrustedVersions(BTreeMap<PathBuf, Vec<ProjectDigests>>);

impl TrustedVersions {
    /// Returns those of one folder.
    pub fn of(&self, subfolder: &Path) -> &[ProjectDigests] {
        self.0.get(subfolder).map_or(&[], Vec::as_slice)
    }

    /// Returns the folders that have any.
    pub fn subfolders(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }
}

/// Reads what is trusted of the repository.
pub fn load(workspace: &Workspace, dirs: &Dirs) -> Result<TrustedVersions> {
    let read = |root: &Path| Journal::read::<TrustRecord>(&file_of(root, dirs), FORMAT);
    let mut lines = read(workspace.repository_root())?;
    // Version 0.1.0 stored a linked worktree's decisions in a file of its own.
    if workspace.is_linked_worktree()
        && let Some(own) = read(workspace.root())?.pop()
    {
        let position = lines.iter().take_while(|line| line.time < own.time).count();
        lines.insert(position, TrustRecord { worktree: name_of_worktree(workspace), ..own });
    }
    let mut latest = BTreeMap::new();
    for line in lines {
        if line.digests == ProjectDigests::default() {
            latest.clear();
        } else {
            latest.insert((line.subfolder, line.worktree), line.digests);
        }
    }
    let mut trusted = TrustedVersions::default();
    for ((subfolder, _), digests) in latest {
        trusted.0.entry(subfolder.into()).or_default().push(digests);
    }
    Ok(trusted)
}

/// Trusts the present content of one folder's config and skills.
pub fn save(workspace: &Workspace, dirs: &Dirs, project: &ProjectConfig) -> Result<()> {
    let line = TrustRecord {
        time: Timestamp::now(),
        digests: project.digests.clone(),
        worktree: name_of_worktree(workspace),
        subfolder: project.subfolder.to_string_lossy().into(),
    };
    Journal::new(file_of(workspace.repository_root(), dirs), FORMAT).append(&line)
}

/// Stops trusting the repository, in all its folders and worktrees.
pub fn revoke(workspace: &Workspace, dirs: &Dirs) -> Result<()> {
    save(workspace, dirs, &ProjectConfig::default())
}

fn file_of(root: &Path, dirs: &Dirs) -> PathBuf {
    dirs.project(root).join(FILE)
}

fn name_of_worktree(workspace: &Workspace) -> Option<String> {
    workspace.is_linked_worktree().then(|| workspace.root().to_string_lossy().into_owned())
}
