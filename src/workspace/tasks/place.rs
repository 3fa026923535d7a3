//! What is different about a [`Workspace`] that is a task's copy.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{Task, TaskRecord, TaskState, TaskStore, history};
use crate::{
    error::{Error, Result},
    policy::{Rule, RuleTarget},
    sandbox::path_within,
    workspace::{
        Workspace,
        repository::git_folders,
        resolve::{StandIn, resolve},
    },
};

/// Which task a workspace is the copy of, and where its original is.
#[derive(Debug)]
pub struct TaskPlace {
    pub name: String,
    folder: PathBuf,
    folder_of_all: PathBuf,
    /// The original's root, and then its git folder.
    originals: Vec<PathBuf>,
}

impl Task {
    /// Opens the task's copy as a workspace, which has the original's rules and trust.
    pub fn open_copy(&self) -> Result<Workspace> {
        let summary = self.read_history()?;
        if summary.state == TaskState::Incomplete {
            let problem = format!("the copy for task {} is not complete", self.name);
            return Err(Error::failed(problem).hint("It holds no work yet."));
        }
        let root = self.copy_root();
        // The task may have removed that folder, or put a link in its place.
        let start = root.join(summary.start).canonicalize().ok();
        let start = start.filter(|start| start.starts_with(&root) && start.is_dir());
        let mut copy =
            Workspace::open_within(start.as_ref().unwrap_or(&root), Some(&root), &self.dirs)?;
        let mut originals = vec![self.original.root.clone()];
        originals.extend(git_folders(&self.original.root).map(|folders| folders.common));
        copy.repository_root.clone_from(&self.original.repository_root);
        copy.task = Some(TaskPlace {
            name: self.name.clone(),
            folder: self.folder.clone(),
            folder_of_all: TaskStore::folder_of_all(&self.dirs),
            originals,
        });
        Ok(copy)
    }
}

impl Workspace {
    /// Whether this is a task's copy.
    pub fn is_task(&self) -> bool {
        self.task.is_some()
    }

    /// Returns the name of the task whose copy this is.
    pub fn task_name(&self) -> Option<&str> {
        self.task.as_ref().map(|task| task.name.as_str())
    }

    /// Returns the root of the user's own workspace, which is another only for a task's copy.
    pub fn original_root(&self) -> &Path {
        self.originals().first().unwrap_or(&self.root)
    }

    /// Returns the folders of the user's that this task must leave alone. There are none outside a
    /// task.
    pub(in crate::workspace) fn originals(&self) -> &[PathBuf] {
        self.task.as_ref().map_or(&[], |task| &task.originals)
    }

    /// Whether this is a task's copy, and a resolved path is in the original or its git folder.
    pub(in crate::workspace) fn is_in_original(&self, resolved: &Path) -> bool {
        self.originals().iter().any(|folder| path_within(resolved, folder).is_some())
    }

    /// Whether this is a task's copy, and writing under a resolved path could change the original.
    /// The tasks' copies count, because they share files with it through hard links.
    pub fn could_reach_original(&self, resolved: &Path) -> bool {
        let copies = self.task.as_ref().map(|task| &task.folder_of_all);
        let mut guarded = self.originals().iter().chain(copies);
        guarded.any(|folder| folder.starts_with(resolved) || resolved.starts_with(folder))
    }

    /// Returns the task's own counterpart of a path in the original, and any other path as it is.
    pub(in crate::workspace) fn in_copy(&self, path: PathBuf) -> PathBuf {
        match path.strip_prefix(self.original_root()) {
            Ok(inner) if self.is_task() => self.root.iter().chain(inner).collect(),
            _ => path,
        }
    }

    /// Resolves an absolute path. In a task, the copy stands in for the original.
    pub(in crate::workspace) fn resolve_in_copy(&self, path: &Path) -> io::Result<PathBuf> {
        if !self.is_task() {
            return resolve(path);
        }
        let copy = StandIn { folder: &self.root, replaced: self.original_root() };
        let real = copy.resolve(path)?;
        // On a file system that ignores case, the original has other spellings too.
        if self.is_in_original(&real) { copy.resolve(&self.in_copy(real)) } else { Ok(real) }
    }

    /// Whether commands see this task's copy at the original's path, which takes namespaces. It is
    /// known once the sandbox has started.
    pub fn is_shown_as_original(&self) -> bool {
        self.is_task() && self.private_temporary_folder().is_some()
    }

    /// Returns the path by which commands know a resolved path.
    pub fn as_commands_see(&self, path: &Path) -> PathBuf {
        if self.is_shown_as_original() { self.in_original(path) } else { path.into() }
    }

    /// Returns the original's counterpart of a path in the task's copy, and any other path as it is.
    pub(in crate::workspace) fn in_original(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.root) {
            Ok(inner) => self.original_root().iter().chain(inner).collect(),
            Err(_) => path.into(),
        }
    }

    /// Adds to each rule that covers paths in the original a rule for the same paths in this task's
    /// copy.
    pub fn extend_rules_to_copy(&self, rules: &mut Vec<Rule>) {
        if !self.is_task() {
            return;
        }
        for rule in rules.clone() {
            let (pattern, target): (_, fn(_) -> _) = match &rule.target {
                RuleTarget::Read(pattern) => (pattern, RuleTarget::Read),
                RuleTarget::Write(pattern) => (pattern, RuleTarget::Write),
                _ => continue,
            };
            for moved in pattern.moved(self.original_root(), &self.root) {
                let for_copy = Rule { target: target(moved), ..rule.clone() };
                if !rules.contains(&for_copy) {
                    rules.push(for_copy);
                }
            }
        }
    }

    /// Adds a line to the task's journal, if this is a task's copy.
    pub fn record_in_task(&self, record: impl FnOnce() -> TaskRecord) -> Result<()> {
        self.task.as_ref().map_or(Ok(()), |task| history::append(&task.folder, &record()))
    }
}
