//! `/resume` and `weir sessions`.

use std::fmt::Write;

use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

use super::pick_from_list;
use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::Chosen,
    render::{Report, Tone, turn},
    session::{Record, StoredSession},
    text,
    types::Outcome,
};

const MAX_CHOICES: usize = 1000;

/// Formats a time in the user's time zone, to the minute.
pub(super) fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %R").to_string()
}

/// Resumes the session `id`, or lets the user pick one of this workspace's sessions.
pub async fn resume(conversation: &Conversation, id: Option<String>) -> Result<Report> {
    let store = conversation.project.session_store();
    let stored = match id {
        Some(id) => store.find(&id)?,
        None => {
            let current = conversation.session();
            let all = store.of_workspace(conversation.project.workspace.root());
            let others = all.filter(|stored| stored.id != current.id());
            let mut others: Vec<StoredSession> = others.take(MAX_CHOICES).collect();
            if others.is_empty() {
                return Err(Error::usage("There is no earlier session in this workspace."));
            }
            let options = others
                .iter()
                .map(|stored| (stored.title.clone(), local_time(stored.updated)))
                .collect();
            match pick_from_list(conversation, "resume", "", options).await {
                Some(Chosen::Option(index)) => others.swap_remove(index),
                _ => return Err(Error::usage("No session was resumed.")),
            }
        }
    };
    conversation.resume(&stored).await?;
    // Counting the tokens updates the status line.
    conversation.report_tokens_used();
    Ok(Report::faint(format!("Resumed {}.", stored.id)))
}

/// Renders a table of `sessions`, with the workspace of each if `with_workspaces`.
pub fn list(sessions: &[StoredSession], with_workspaces: bool) -> Report {
    let row = |stored: &StoredSession| {
        let mut details =
            local_time(stored.updated) + if stored.is_automation { " automatic" } else { "" };
        if with_workspaces {
            details += &format!("  {}", stored.workspace.display());
        }
        let title = text::clip(&stored.title, 60).into();
        [(Tone::Strong, stored.id.clone()), (Tone::Faint, details), (Tone::Plain, title)]
    };
    let report = if sessions.is_empty() && with_workspaces {
        Report::plain("There are no sessions.")
    } else if sessions.is_empty() {
        Report::plain("There are no sessions here; --all lists those of every workspace.")
    } else {
        Report::default().table(sessions.iter().map(row))
    };
    report.with_json(json!(sessions))
}

/// Renders a session as Markdown: its messages, and a line for each call. `with_results` adds each
/// call's result.
pub fn markdown(stored: &StoredSession, records: &[Record], with_results: bool) -> String {
    let mut page =
        format!("# {}\n\nSession {}, in {}\n", stored.title, stored.id, stored.workspace.display());
    for record in records {
        let _ = match record {
            Record::User { time, text, .. } | Record::Steer { time, text } => {
                writeln!(page, "\n## You, {}\n\n{text}", local_time(*time))
            }
            Record::Assistant(reply) if !reply.text.trim().is_empty() => {
                writeln!(page, "\n## Agent\n\n{}", reply.text.trim())
            }
            _ if let Some(call) = record.call_or_hook() => {
                let what = format!("{} {}", call.tool, turn::one_line(&call.subject));
                let what = text::printable_line(what.trim_end());
                let outcome = match call.outcome {
                    Outcome::Ok => String::new(),
                    outcome => format!(": {outcome}"),
                };
                let fence = fence_for(&what, 1);
                let _ = writeln!(page, "\n- {fence} {what} {fence}{outcome}");
                let result = call.result.content().trim_end();
                let fence = fence_for(result, 3);
                if with_results { writeln!(page, "\n{fence}\n{result}\n{fence}") } else { Ok(()) }
            }
            Record::Compact(_) => writeln!(page, "\n*The conversation was compacted here.*"),
            Record::End { ending, .. } => turn::ending_message(ending)
                .map_or(Ok(()), |ending| writeln!(page, "\n*{}*", ending.replace('\n', " "))),
            _ => Ok(()),
        };
    }
    page
}

/// Returns at least `minimum` backticks, and more than any run in `text`, so that nothing in it can
/// close the code block.
fn fence_for(text: &str, minimum: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(minimum))
}
