//! Tasks: private copies of the workspace, in which conversations work without touching the user's
//! files.
//!
//! The user's workspace is a task's *original*. Its *base* is what each source file held when the
//! copy was made, against which both sides' changes are found and merged. Everything here may
//! block.

mod applied;
mod apply;
mod base;
mod changes;
mod copy;
mod folders;
mod git_work;
mod history;
mod ignored;
mod merge;
mod place;
mod relocate;
mod repositories;
mod sharing;

use std::{
    fs::{self, File, TryLockError},
    io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;

pub use apply::{ApplyOutcome, TaskConflict};
use history::ChangeSize;
pub use history::{TaskRecord, TaskState, TaskSummary};
pub(super) use place::TaskPlace;

use super::Workspace;
use crate::{
    error::{Error, Result},
    store::{self, Dirs},
    text::{self, mask},
};

const MAX_NAME_BYTES: usize = 60;
/// How much of a prompt goes into the name that is made from it.
const WORDS_IN_A_NAME: usize = 3;
const BYTES_OF_A_WORD: usize = 12;

/// The tasks of one workspace. They are kept where nothing is ever pruned.
#[derive(Clone)]
pub struct TaskStore {
    folder: PathBuf,
    original: Arc<Workspace>,
    dirs: Dirs,
}

/// One stored task, which may be running in any weir process.
#[derive(Clone)]
pub struct Task {
    pub name: String,
    folder: PathBuf,
    original: Arc<Workspace>,
    dirs: Dirs,
}

/// A task that nobody else can run, apply or drop for as long as this value lives.
pub struct ClaimedTask {
    task: Task,
    lock: File,
    /// What the user should know about the copy, if it has just been made.
    pub warnings: Vec<String>,
}

impl TaskStore {
    /// Locates the tasks of `original`. It reads and writes nothing.
    pub fn open(original: &Arc<Workspace>, dirs: &Dirs) -> Result<Self> {
        if original.is_task() {
            return Err(Error::usage("this conversation is itself a task")
                .hint("Use `weir tasks` or /tasks in the project's own folder."));
        }
        let project = dirs.project(original.root());
        let folder = Self::folder_of_all(dirs).join(project.file_name().unwrap_or_default());
        Ok(Self { folder, original: original.clone(), dirs: dirs.clone() })
    }

    /// Returns the real path of the folder that holds the tasks of every workspace.
    pub fn folder_of_all(dirs: &Dirs) -> PathBuf {
        super::resolve(&dirs.state).unwrap_or_else(|_| dirs.state.clone()).join("tasks")
    }

    /// Returns every task, sorted by name.
    pub fn all(&self) -> Vec<Task> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.retain(|name| check_name(name).is_ok());
        names.sort();
        names.iter().map(|name| self.task(name)).collect()
    }

    /// Returns the task of this name, or an error that suggests another.
    pub fn find(&self, name: &str) -> Result<Task> {
        let all = self.all();
        let names = Vec::from_iter(all.iter().map(|task| task.name.as_str()));
        all.iter().find(|task| task.name == name).cloned().ok_or_else(|| {
            let advice = text::did_you_mean_or(name, &names, "this workspace has none");
            Error::usage(format!("there is no task {name}; {advice}"))
        })
    }

    /// Claims the task of this name, and makes it first if there is none.
    pub fn find_or_create(&self, name: &str, prompt: &str) -> Result<ClaimedTask> {
        check_name(name)?;
        let mut claimed = self.task(name).claim()?;
        if !claimed.is_complete()? {
            claimed.make_copy(prompt)?;
        }
        Ok(claimed)
    }

    /// Makes `count` tasks, with unused names that are taken from `prompt`. If one cannot be made,
    /// none is kept.
    pub fn create(&self, prompt: &str, count: usize) -> Result<Vec<ClaimedTask>> {
        let stem = name_from(prompt);
        let mut created: Vec<ClaimedTask> = Vec::new();
        let mut number = 0;
        while created.len() < count {
            number += 1;
            let name =
                if count == 1 && number == 1 { stem.clone() } else { format!("{stem}-{number}") };
            let task = self.task(&name);
            if task.folder.exists() {
                continue;
            }
            // Another weir may have chosen the same name just now.
            let Some(mut claimed) = task.try_claim()? else { continue };
            if claimed.is_complete()? {
                continue;
            }
            if let Err(error) = claimed.make_copy(prompt) {
                for earlier in created {
                    drop(earlier.remove());
                }
                return Err(error);
            }
            created.push(claimed);
        }
        Ok(created)
    }

    fn task(&self, name: &str) -> Task {
        let Self { original, dirs, .. } = self.clone();
        Task { name: name.into(), folder: self.folder.join(name), original, dirs }
    }
}

impl Task {
    /// Returns the top of the task's copy.
    pub fn copy_root(&self) -> PathBuf {
        self.folder.join("tree")
    }

    /// Takes the task for this process. Fails if it is in use.
    pub fn claim(&self) -> Result<ClaimedTask> {
        self.try_claim()?.ok_or_else(|| {
            Error::failed(format!("task {} is running", self.name)).hint(format!(
                "Wait for it, or run `/tasks stop {}` in the weir that runs it.",
                self.name
            ))
        })
    }

    fn try_claim(&self) -> Result<Option<ClaimedTask>> {
        let path = self.folder.join("lock");
        let lock =
            store::append_private(&path).map_err(|error| Error::io("write", &path, error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(ClaimedTask { task: self.clone(), lock, warnings: Vec::new() })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", &path, error)),
        }
    }

    fn is_claimed(&self) -> bool {
        File::open(self.folder.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    fn failure(&self, doing: &str, error: io::Error) -> Error {
        Error::failed(format!("cannot {doing} task {}", self.name)).because(error)
    }
}

impl ClaimedTask {
    /// Copies the original. The task's first record is written last, so a copy that a kill has cut
    /// short is known as such.
    fn make_copy(&mut self, prompt: &str) -> Result<()> {
        let time = Timestamp::now();
        let original = &self.original;
        let copied = if original.has_usable_root() {
            store::remove_tree(&self.copy_root()).and_then(|()| copy::copy_workspace(&self.task))
        } else {
            Err(io::Error::other("weir was started in your home folder, so there is no workspace"))
        };
        let start = original.start().strip_prefix(original.root()).unwrap_or(Path::new(""));
        let start = start.to_string_lossy().into_owned();
        let recorded = copied
            .map_err(|error| self.failure("copy the workspace for", error))
            .and_then(|warnings| {
                self.record(&TaskRecord::Created { time, prompt: prompt.into(), start })
                    .map(|()| warnings)
            });
        match recorded {
            Ok(warnings) => self.warnings = warnings,
            Err(error) => {
                drop(store::remove_tree(&self.folder));
                return Err(error);
            }
        }
        Ok(())
    }

    /// Deletes the task, with its copy and its checkpoints. Its sessions are kept.
    pub fn remove(&self) -> Result<()> {
        store::remove_file(&history::journal_in(&self.folder))?;
        for folder in [&self.dirs.project(&self.copy_root()), &self.copy_root(), &self.folder] {
            store::remove_tree(folder).map_err(|error| self.failure("drop", error))?;
        }
        Ok(())
    }
}

impl Deref for ClaimedTask {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl Drop for ClaimedTask {
    /// Unlocks at once, although a child that is just being started still shares the descriptor.
    fn drop(&mut self) {
        drop(self.lock.unlock());
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_BYTES && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::usage(format!("`{}` cannot be a task's name", text::clip(name, 80))).hint(format!(
        "Use up to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores, and start with a letter or a digit."
    )))
}

fn name_from(prompt: &str) -> String {
    let prompt = mask::apply(prompt).to_ascii_lowercase();
    let words = prompt.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words = words.take(WORDS_IN_A_NAME).map(|word| &word[..word.len().min(BYTES_OF_A_WORD)]);
    let name = Vec::from_iter(words).join("-");
    if name.is_empty() { "task".into() } else { name }
}
