//! `/task`, `/tasks` and `weir tasks`.

mod background;
mod list;

use std::sync::Arc;

pub use background::{run_beside, start, start_attempts};
pub use list::{describe, kept_notice, table};

use super::{
    diff::{self, MAX_LINES, MAX_LINES_OF_A_PATH},
    export,
    table::{GivenIn, ReplTaskVerb, TaskVerb},
};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::{Answer, Preview, Question},
    render::{Report, Tone},
    sync::blocking,
    text,
    types::Outcome,
    workspace::{ApplyOutcome, ClaimedTask, DiffRequest, Task, TaskConflict, TaskStore},
};

/// Returns the tasks of the conversation's workspace.
pub fn store(conversation: &Conversation) -> Result<TaskStore> {
    TaskStore::open(&conversation.project.workspace, &conversation.engine.dirs)
}

/// Runs file work on a task on another thread.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking(move || Ok(work())).await.map_err(Error::wrap)?
}

/// Runs a verb of `/tasks`.
pub async fn run_in_repl(
    conversation: &Conversation,
    verb: Option<ReplTaskVerb>,
) -> Result<Report> {
    match verb.unwrap_or(ReplTaskVerb::Shared(TaskVerb::List)) {
        ReplTaskVerb::Shared(verb) => Ok(run(conversation, &verb, GivenIn::Repl).await?.0),
        ReplTaskVerb::Send { name, message } => background::send(conversation, &name, message),
        ReplTaskVerb::Stop { name } => background::stop(conversation, &name),
    }
}

/// Runs a verb that the REPL and the command line share.
pub async fn run(
    conversation: &Conversation,
    verb: &TaskVerb,
    given_in: GivenIn,
) -> Result<(Report, Outcome)> {
    let store = store(conversation)?;
    let report = match verb {
        TaskVerb::List => list::list(conversation, &store, given_in).await,
        TaskVerb::Show { name } => transcript(conversation, &store.find(name)?)?,
        TaskVerb::Diff { name, path } => {
            show_diff(conversation, store.find(name)?, path.as_deref(), given_in).await?
        }
        TaskVerb::Apply { name } => {
            return apply_or_hand_back(conversation, store.find(name)?, given_in).await;
        }
        TaskVerb::Update { name } => update(conversation, store.find(name)?, given_in).await?,
        TaskVerb::Drop { names, force } => {
            let tasks = names.iter().map(|name| store.find(name)).collect::<Result<_>>()?;
            return drop_tasks(conversation, tasks, *force).await;
        }
    };
    Ok((report, Outcome::Ok))
}

fn tasks_command(given_in: GivenIn) -> &'static str {
    if given_in == GivenIn::Repl { "/tasks" } else { "weir tasks" }
}

fn transcript(conversation: &Conversation, task: &Task) -> Result<Report> {
    let Some(id) = task.read_history()?.session else {
        return Ok(Report::plain(format!("Task {} has had no turn yet.", task.name)));
    };
    let stored = conversation.project.session_store().find(&id)?;
    let (records, damage) = stored.records();
    let transcript = String::from_iter(export::markdown(&stored, &records, false));
    let report = Report::plain(transcript.trim_end());
    Ok(report
        .then(damage.map(|error| Report::of(Tone::Warn, error.to_string())).unwrap_or_default()))
}

async fn show_diff(
    conversation: &Conversation,
    task: Task,
    path: Option<&str>,
    given_in: GivenIn,
) -> Result<Report> {
    let name = task.name.clone();
    let request = DiffRequest {
        only: path.map(|path| diff::resolve_typed_path(conversation, path)).transpose()?,
        max_lines: if path.is_some() { MAX_LINES_OF_A_PATH } else { MAX_LINES },
        rules: conversation.engine.policy().path_rules(&conversation.role()?),
    };
    let files = off_thread(move || task.diff(&request)).await?;
    if files.is_empty() {
        return Ok(Report::plain(format!(
            "Task {name} has not changed {}.",
            path.unwrap_or("any source file")
        )));
    }
    let heading = format!("{} changed by task {name}", text::count(files.len(), "file"));
    let command = format!("{} diff {name}", tasks_command(given_in));
    Ok(diff::render_files(heading, &files, &command, path.is_some()))
}

/// Applies a task as a turn of the conversation. Returns what to show, and whether it has merged
/// without a conflict.
pub async fn apply(
    conversation: &Conversation,
    task: Task,
    given_in: GivenIn,
) -> Result<(Report, bool)> {
    let (name, folder) = (task.name.clone(), task.copy_root());
    let (checkpoints, session) =
        (conversation.tool_context.checkpoints.clone(), conversation.session());
    let rules = conversation.engine.policy().path_rules(&conversation.role()?);
    let merge = move || task.claim()?.apply(&checkpoints, &session, &rules);
    let (files, left_behind) = match off_thread(merge).await? {
        ApplyOutcome::Applied { files, left_behind } => (files, left_behind),
        ApplyOutcome::Conflicts(conflicts) => {
            let heading = format!("Task {name} conflicts with your files, so nothing was changed.");
            return Ok((Report::of(Tone::Bad, heading).then(list_conflicts(&conflicts)), false));
        }
    };
    let mut report = Report::plain(if left_behind.is_empty() {
        format!("Your files already have all the changes of task {name}.")
    } else {
        format!("Task {name} has nothing that can be applied.")
    });
    if !files.is_empty() {
        let listed = text::short_list(&files);
        conversation.tell_model(&format!(
            "The user has merged the work of another conversation into {listed}."
        ));
        let undo = if given_in == GivenIn::Repl { "/undo" } else { "weir undo" };
        report = Report::good(format!("Applied task {name}: {listed}")).text(
            Tone::Faint,
            format!(
                "`{undo}` takes it back. `{} drop {name}` deletes the task.",
                tasks_command(given_in)
            ),
        );
    }
    for what in &left_behind {
        report = report.line([(Tone::Warn, "not applied: "), (Tone::Plain, what)]);
    }
    if !left_behind.is_empty() {
        report = report.text(Tone::Faint, format!("The task's copy is {}", folder.display()));
    }
    Ok((report, true))
}

async fn apply_or_hand_back(
    conversation: &Conversation,
    task: Task,
    given_in: GivenIn,
) -> Result<(Report, Outcome)> {
    let (report, is_applied) = apply(conversation, task.clone(), given_in).await?;
    if is_applied {
        return Ok((report, Outcome::Ok));
    }
    if given_in == GivenIn::Repl {
        let conflicts =
            Vec::from_iter(report.to_string().lines().skip(1).map(|line| line.trim().to_owned()));
        let preview = Preview::Fields(vec![("conflicts".into(), conflicts.join("\n"))]);
        let because = "it conflicts with your files, which are unchanged. The task would get your changes, and resolve the conflicts";
        let question = Question::yes_or_no(
            "hand it back?",
            vec![format!("task {}", task.name)],
            because,
            preview,
        );
        if conversation.tool_context.ask.ask(question).await == Answer::Once {
            return Ok((update(conversation, task, given_in).await?, Outcome::Failed));
        }
    }
    let advice = format!(
        "`{} update {}` hands the conflicts back to the task.",
        tasks_command(given_in),
        task.name
    );
    Ok((report.text(Tone::Faint, advice), Outcome::Failed))
}

fn list_conflicts(conflicts: &[TaskConflict]) -> Report {
    conflicts
        .iter()
        .map(|conflict| Report::default().line([(Tone::Plain, format!("  {conflict}"))]))
        .collect()
}

/// Merges the user's changes into the task's copy. In the REPL, the task then resolves the conflicts.
async fn update(conversation: &Conversation, task: Task, given_in: GivenIn) -> Result<Report> {
    let name = task.name.clone();
    let merge = move || {
        let claimed = task.claim()?;
        let conflicts = claimed.update()?;
        claimed.measure()?;
        Ok((claimed, conflicts))
    };
    let (claimed, conflicts) = off_thread(merge).await?;
    if conflicts.is_empty() {
        return Ok(Report::good(format!("Task {name} now has your changes.")));
    }
    let listed = list_conflicts(&conflicts);
    let prompt = format!(
        "The user's later changes have been merged into your files, with these conflicts:\n{listed}Resolve each so that both sides' work is kept, and remove all conflict markers."
    );
    let next = if given_in == GivenIn::Repl {
        background::order(conversation, vec![claimed], prompt, false)?;
        "It is resolving them. Apply it again when it is done.".into()
    } else {
        format!(
            "To have it resolve them: weir --worktree {name} -c \"Resolve the merge conflicts\""
        )
    };
    let heading = format!(
        "Task {name} now has your changes, with conflicts. How it resolves them is what you will apply."
    );
    Ok(Report::of(Tone::Warn, heading).then(listed).text(Tone::Faint, next))
}

async fn drop_tasks(
    conversation: &Conversation,
    tasks: Vec<Task>,
    is_forced: bool,
) -> Result<(Report, Outcome)> {
    let mut report = Report::default();
    let mut outcome = Outcome::Ok;
    for task in tasks {
        let name = task.name.clone();
        let dropped = match task.claim() {
            Ok(claimed) => drop_task(conversation, claimed.into(), is_forced).await,
            Err(error) => Err(error),
        };
        match dropped {
            Ok(None) => report = report.text(Tone::Plain, format!("Dropped task {name}.")),
            Ok(Some(at_stake)) => {
                report = report.text(
                    Tone::Warn,
                    format!("Task {name} was kept. --force drops it, and loses {at_stake}"),
                );
                outcome = Outcome::Denied;
            }
            Err(error) => {
                report = report.then(Report::or_error(Err(error)));
                outcome = Outcome::Failed;
            }
        }
    }
    Ok((report, outcome))
}

/// Drops a task, unless that would lose work and the user does not agree. It then returns that work.
async fn drop_task(
    conversation: &Conversation,
    task: Arc<ClaimedTask>,
    is_forced: bool,
) -> Result<Option<String>> {
    if !is_forced {
        let to_read = task.clone();
        let work = off_thread(move || to_read.unapplied_work()).await;
        let work = work.unwrap_or_else(|error| vec![format!("whatever it holds ({error})")]);
        let preview = Preview::Fields(vec![("lost".into(), work.join("\n"))]);
        let because = "it has work that is not in your files, and undo cannot bring that back";
        let question =
            Question::yes_or_no("drop it?", vec![format!("task {}", task.name)], because, preview);
        if !work.is_empty() && conversation.tool_context.ask.ask(question).await != Answer::Once {
            return Ok(Some(work.join("; ")));
        }
    }
    off_thread(move || task.remove()).await.map(|()| None)
}
