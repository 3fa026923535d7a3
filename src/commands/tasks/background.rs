//! Starts tasks from a REPL, and runs them beside it.

use std::sync::Arc;

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{describe, off_thread, store, table};
use crate::{
    commands::{help, table::attempts},
    engine::{Conversation, RunningTask, TaskOrder, TurnPrompt},
    error::{Error, Result},
    protocol::Event,
    render::{Report, Tone},
    sync::Locked,
    text,
    workspace::{ClaimedTask, TaskState},
};

/// Runs `repl`, and beside it the tasks that it starts. When the REPL ends, they are interrupted and
/// awaited, so that they can stop their commands and close their records.
pub async fn run_beside<T>(conversation: &Conversation, repl: impl Future<Output = T>) -> T {
    let tasks = &conversation.project.tasks;
    let (sender, mut orders) = mpsc::unbounded_channel();
    tasks.orders.get_or_init(|| sender);
    let mut work = FuturesUnordered::new();
    let mut repl = std::pin::pin!(repl);
    let ended = loop {
        tokio::select! {
            biased;
            ended = &mut repl => break ended,
            Some(order) = orders.recv() => work.push(carry_out(conversation, order)),
            Some(()) = work.next() => {}
        }
    };
    while let Ok(order) = orders.try_recv() {
        work.push(carry_out(conversation, order));
    }
    tasks.interrupt(None);
    while work.next().await.is_some() {}
    ended
}

/// Runs the order's turns, and tells the user as each ends. After several attempts it shows them all.
async fn carry_out(conversation: &Conversation, order: TaskOrder) {
    let TaskOrder { tasks, prompt, is_from_user } = order;
    let ask = &conversation.tool_context.ask;
    let is_alone = tasks.len() == 1;
    let run = async |running: Arc<RunningTask>| {
        let prompt = TurnPrompt { is_from_user, ..TurnPrompt::typed(prompt.clone()) };
        Box::pin(conversation.run_task(&running, prompt)).await;
        let summary =
            running.task.read_history().inspect_err(|error| ask.warn(error.to_string())).ok()?;
        // The task is free by the time that the user hears of it.
        drop(running);
        let (line, name) = (describe(&summary), &summary.name);
        let has_changes = summary.change.is_some_and(|size| size.files > 0);
        match summary.state {
            TaskState::Done if !is_alone => {}
            TaskState::Done if has_changes => {
                ask.emit(Event::Notice(format!("{line} · /tasks diff {name}")))
            }
            TaskState::Done => ask.emit(Event::Notice(format!("{line} · /tasks show {name}"))),
            _ => ask.warn(format!("{line} · /tasks send {name} has it go on")),
        }
        Some(summary)
    };
    let summaries =
        Vec::from_iter(join_all(tasks.into_iter().map(run)).await.into_iter().flatten());
    if !is_alone {
        let rows = table(conversation, &summaries);
        let count = text::count(summaries.len(), "attempt");
        ask.emit(Event::Notice(format!(
            "{count} have ended:\n{rows}/tasks diff NAME shows one, and /tasks apply NAME takes it."
        )));
    }
}

/// Runs `/task`, whose text is a prompt that may begin with `--attempts N`.
pub async fn start(conversation: &Conversation, typed: String) -> Result<Report> {
    let Some(rest) = typed.strip_prefix("--attempts") else {
        return start_attempts(conversation, typed, 1).await;
    };
    let rest = rest.trim_start_matches('=').trim_start();
    let (count, prompt) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let count = attempts(count)
        .map_err(|why| Error::usage(why).hint("For example: /task --attempts 3 fix the build"))?;
    start_attempts(conversation, prompt.trim().into(), count).await
}

/// Makes `count` tasks, and has each work on `prompt`.
pub async fn start_attempts(
    conversation: &Conversation,
    prompt: String,
    count: usize,
) -> Result<Report> {
    if prompt.trim().is_empty() {
        return Err(help::usage("/task "));
    }
    order_sender(conversation)?;
    conversation.usable_model()?;
    let (store, to_name) = (store(conversation)?, prompt.clone());
    let tasks = off_thread(move || store.create(&to_name, count)).await?;
    let names = Vec::from_iter(tasks.iter().map(|task| task.name.as_str())).join(", ");
    order(conversation, tasks, prompt, true)?;
    let noun = if count == 1 { "task" } else { "tasks" };
    let mut report = Report::good(format!("Started {noun} {names}."));
    if count > 1 && conversation.engine.check_command().is_none() {
        report = report.text(Tone::Warn, "No `check` is set, so the attempts will not be checked.");
    }
    Ok(report)
}

fn order_sender(conversation: &Conversation) -> Result<&mpsc::UnboundedSender<TaskOrder>> {
    let only_in_repl = || {
        Error::usage("tasks run in the background only in weir's own REPL")
            .hint("Use `weir -p --worktree`.")
    };
    conversation.project.tasks.orders.get().ok_or_else(only_in_repl)
}

/// Has each of `tasks` run a turn on `prompt`.
pub(super) fn order(
    conversation: &Conversation,
    tasks: Vec<ClaimedTask>,
    prompt: String,
    is_from_user: bool,
) -> Result<()> {
    let sender = order_sender(conversation)?;
    let tasks = Vec::from_iter(
        tasks.into_iter().map(|task| RunningTask::new(task, CancellationToken::new())),
    );
    let by_name = tasks.iter().map(|running| (running.task.name.clone(), Arc::downgrade(running)));
    conversation.project.tasks.running.locked().extend(by_name);
    sender.send(TaskOrder { tasks, prompt, is_from_user }).map_err(|_| Error::interrupted())
}

/// Runs `/tasks send`. A running task gets the message after its current step.
pub(super) fn send(
    conversation: &Conversation,
    name: &str,
    message: Option<String>,
) -> Result<Report> {
    if let (Some(running), Some(message)) = (conversation.project.tasks.find(name), &message)
        && running.steer(message)
    {
        return Ok(Report::faint(format!("Task {name} gets that after its current step.")));
    }
    let task = store(conversation)?.find(name)?.claim()?;
    let summary = task.read_history()?;
    let prompt = match message {
        Some(message) => message,
        None if summary.session.is_none() && !summary.prompt.is_empty() => summary.prompt,
        None => "Go on with your work.".into(),
    };
    order(conversation, vec![task], prompt, true)?;
    Ok(Report::good(format!("Task {name} goes on.")))
}

/// Runs `/tasks stop`.
pub(super) fn stop(conversation: &Conversation, name: &str) -> Result<Report> {
    store(conversation)?.find(name)?;
    let not_here = || Error::usage(format!("task {name} is not running in this weir"));
    conversation.project.tasks.find(name).ok_or_else(not_here)?.cancel.cancel();
    Ok(Report::default())
}
