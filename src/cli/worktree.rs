//! `--worktree`: gives a whole run a task's copy as its workspace.

use std::io;

use super::{args::Args, print};
use crate::{
    commands::tasks,
    engine::{ResumeChoice, Setup},
    error::{Error, Result},
    render::{Report, turn},
    workspace::{ClaimedTask, TaskState, TaskStore},
};

/// Calls `run` with the setup of the workspace, or with that of a task's copy under `--worktree`.
pub fn with_setup<T>(args: &Args, run: impl FnOnce(Setup) -> Result<T>) -> Result<T> {
    let original = args.load_setup()?;
    let Some(name) = &args.worktree else { return run(original) };
    let store = TaskStore::open(&original.workspace, &original.dirs)?;
    let prompt = args.prompt.as_deref().unwrap_or_default();
    let is_resuming = args.options().resume != ResumeChoice::Nothing;
    let task = match name {
        Some(name) if is_resuming => store.find(name)?.claim()?,
        Some(name) => store.find_or_create(name, prompt)?,
        None if is_resuming => {
            let problem = "to resume a task, --worktree needs its name";
            return Err(Error::usage(problem).hint("`weir tasks` lists them."));
        }
        None => store.create(prompt, 1)?.remove(0),
    };
    for warning in &task.warnings {
        print(io::stderr(), turn::warning(warning));
    }
    let result = Setup::for_task(&task, original.config.source, &original.dirs).and_then(run);
    print(io::stderr(), Report::or_error(leave(&task)));
    result
}

/// Says what the task has changed and how to take that over. A task that was never used is dropped.
fn leave(task: &ClaimedTask) -> Result<Report> {
    if task.read_history()?.state == TaskState::New && task.unapplied_work()?.is_empty() {
        return task.remove().map(|()| Report::default());
    }
    task.measure()?;
    let name = &task.name;
    let advice = format!(
        "To see it: weir tasks diff {name}\nTo take it: weir tasks apply {name}\nTo go on: weir --worktree {name} -c"
    );
    Ok(Report::plain(tasks::describe(&task.read_history()?)).then(Report::faint(advice)))
}
