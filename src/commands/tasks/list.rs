//! Shows where tasks stand.

use serde_json::json;

use super::{store, tasks_command};
use crate::{
    commands::table::GivenIn,
    engine::Conversation,
    render::{Report, Tone, turn},
    session::CheckResult,
    text,
    workspace::{TaskState, TaskStore, TaskSummary},
};

/// Lists every task. One whose journal cannot be read gets a warning, and does not hide the others.
pub(super) async fn list(
    conversation: &Conversation,
    store: &TaskStore,
    given_in: GivenIn,
) -> Report {
    let mut summaries = Vec::new();
    let mut warnings = Report::default();
    for task in store.all() {
        match task.summary() {
            Ok(mut summary) => {
                let has_ended = matches!(summary.state, TaskState::Done | TaskState::Applied);
                if has_ended && summary.change.is_none() {
                    summary.change = super::off_thread(move || task.size_of_change()).await.ok();
                }
                summaries.push(summary)
            }
            Err(error) => {
                warnings = warnings.then(turn::warning(&format!("task {}: {error}", task.name)))
            }
        }
    }
    summaries.sort_by_key(|summary| summary.created);
    let report = match (summaries.is_empty(), given_in) {
        (true, GivenIn::Repl) => Report::plain("There are no tasks. /task PROMPT starts one."),
        (true, GivenIn::CommandLine) => {
            Report::plain("There are no tasks here. `weir --worktree` starts one.")
        }
        (false, _) => {
            let more = if given_in == GivenIn::Repl { "|send|stop" } else { "" };
            let usage =
                format!("{} show|diff|apply|update|drop{more} NAME", tasks_command(given_in));
            table(conversation, &summaries).text(Tone::Faint, usage)
        }
    };
    report.then(warnings).with_json(json!(summaries))
}

/// Renders a row for each task, with its state, its change, its check, its cost and its prompt.
pub fn table(conversation: &Conversation, summaries: &[TaskSummary]) -> Report {
    let row = |summary: &TaskSummary| {
        let mut usage = summary.usage;
        let mut state = match summary.state {
            TaskState::Done | TaskState::Applied => (Tone::Good, summary.state.to_string()),
            TaskState::Running | TaskState::New => (Tone::Plain, summary.state.to_string()),
            other => (Tone::Warn, other.to_string()),
        };
        if let Some(running) = conversation.project.tasks.find(&summary.name) {
            usage += running.usage();
            if running.is_asking() {
                state = (Tone::Warn, "asking".into());
            }
        }
        let tokens = || {
            format!(
                "{} tokens",
                text::thousands(usage.input_tokens.saturating_add(usage.output_tokens))
            )
        };
        let prompt = summary.prompt.lines().next().unwrap_or_default();
        [
            (Tone::Strong, summary.name.clone()),
            state,
            (Tone::Plain, summary.change.map(|size| size.to_string()).unwrap_or_default()),
            describe_check(summary),
            (Tone::Faint, usage.cost_usd.map_or_else(tokens, turn::dollars)),
            (Tone::Faint, text::clip(prompt, 30).into_owned()),
        ]
    };
    Report::default().table(summaries.iter().map(row))
}

fn describe_check(summary: &TaskSummary) -> (Tone, String) {
    match summary.current_check() {
        Some(CheckResult::Passed) => (Tone::Good, "check passed".into()),
        Some(CheckResult::Failed) => (Tone::Bad, "check failed".into()),
        Some(CheckResult::NotRun) => (Tone::Warn, "not checked".into()),
        None => (Tone::Plain, String::new()),
    }
}

/// Describes in one line how a task's run has ended.
pub fn describe(summary: &TaskSummary) -> String {
    let mut parts = vec![summary.state.to_string()];
    parts.extend(summary.reason.iter().map(|reason| turn::one_line(reason)));
    parts.extend(summary.change.map(|size| size.to_string()));
    parts.extend(Some(describe_check(summary).1).filter(|check| !check.is_empty()));
    format!("task {}: {}", summary.name, parts.join(" · "))
}

/// Returns a reminder of the tasks that earlier runs have left, if there are any.
pub fn kept_notice(conversation: &Conversation) -> Report {
    match store(conversation).map_or(0, |store| store.all().len()) {
        0 => Report::default(),
        count => {
            Report::faint(format!("This workspace has {}; see /tasks.", text::count(count, "task")))
        }
    }
}
