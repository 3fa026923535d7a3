//! `/resume`, `/rewind` and `weir sessions`.

use std::fmt::Write;

use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

use super::{UndoEnding, undo};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::{Answer, Choice, Chosen, Event, Typing},
    render::{Report, Tone, turn},
    session::{Record, Said, Stored},
    text,
    types::Outcome,
    workspace::Direction,
};

const MOST_OFFERED: usize = 1000;

fn when(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %R").to_string()
}

pub async fn resume(conversation: &Conversation, id: Option<String>) -> Result<Report> {
    let stored = match id {
        Some(id) => conversation.project.session_store().find(&id)?,
        None => {
            let (session_store, own) =
                (conversation.project.session_store(), conversation.session());
            let others = session_store
                .of_workspace(conversation.project.workspace.root())
                .filter(|stored| stored.id != own.id());
            let mut others: Vec<Stored> = others.take(MOST_OFFERED).collect();
            if others.is_empty() {
                return Err(Error::usage("There is no earlier session in this workspace."));
            }
            let options =
                others.iter().map(|stored| (stored.title.clone(), when(stored.updated))).collect();
            let choice =
                Choice { title: "resume", message: String::new(), options, typing: Typing::Search };
            let Some(Chosen::Option(index)) = conversation.tool_context.ask.choose(choice).await
            else {
                return Err(Error::usage("No session was resumed."));
            };
            others.swap_remove(index)
        }
    };
    conversation.resume(&stored).await?;
    conversation.tokens_used();
    Ok(Report::of(Tone::Faint, format!("Resumed {}.", stored.id)))
}

/// The files go back first, so that the conversation never forgets a change that still stands.
pub async fn rewind(conversation: &Conversation) -> Result<Report> {
    let (session, ask) = (conversation.session(), &conversation.tool_context.ask);
    let transcript = session.transcript();
    let turns = transcript.said.iter().rev().filter(|said| said.opens_turn);
    let turns: Vec<_> = turns.take(MOST_OFFERED).collect();
    if turns.is_empty() {
        return Ok(Report::of(Tone::Plain, "There is nothing to rewind."));
    }
    let options = turns.iter().map(|said| (turn::subject(&said.text), when(said.time))).collect();
    let message = "The conversation and the files go back to just before this message.".into();
    let Some(Chosen::Option(chosen)) =
        ask.choose(Choice { title: "rewind", message, options, typing: Typing::Search }).await
    else {
        return Ok(Report::of(Tone::Plain, "Nothing was rewound."));
    };
    let Said { position, time, ref text, .. } = *turns[chosen];
    let (direction, mut report) =
        (Direction::Rewind { session: session.id().into(), position, time }, Report::default());
    let redo = Direction::Redo { session: Some(session.id().into()) };
    let overwrites = async |question| (ask.ask(question).await == Answer::Once).then_some(true);
    let step = async |direction| {
        undo(conversation.tool_context.checkpoints.clone(), direction, overwrites).await
    };
    for turns_undone in 0.. {
        let stopped = match step(&direction).await? {
            UndoEnding::Nothing(_) => break,
            UndoEnding::Done(done) => {
                report = report.then(done);
                continue;
            }
            UndoEnding::Failed(stopped) => report.then(stopped),
            // A no is to the whole rewind, so the later turns come back.
            UndoEnding::HeldBack(mut stopped) => {
                for _ in 0..turns_undone {
                    if let UndoEnding::Failed(more) | UndoEnding::HeldBack(more) =
                        step(&redo).await?
                    {
                        stopped = report.then(more);
                        break;
                    }
                }
                stopped
            }
        };
        conversation.tell_model(super::undo::FILES_MAY_DIFFER);
        return Ok(stopped.text(Tone::Warn, "The conversation stays as it is."));
    }
    if let Err(error) = session.rewind(position) {
        conversation.tell_model(super::undo::FILES_MAY_DIFFER);
        return Ok(report.text(Tone::Bad, format!("The conversation was not rewound: {error}")));
    }
    conversation.tokens_used();
    ask.emit(Event::Compose(text.clone()));
    Ok(report.text(Tone::Good, format!("Rewound to before \"{}\".", turn::subject(text))))
}

pub fn list(sessions: &[Stored], with_workspaces: bool) -> Report {
    let row = |stored: &Stored| {
        let place = if with_workspaces {
            format!("  {}", stored.workspace.display())
        } else {
            String::new()
        };
        [
            (Tone::Strong, stored.id.clone()),
            (
                Tone::Faint,
                when(stored.updated)
                    + if stored.is_automation { " automatic" } else { "" }
                    + &place,
            ),
            (Tone::Plain, text::clip(&stored.title, 60).into()),
        ]
    };
    let none = || {
        Report::of(Tone::Plain, "There are no sessions here; --all lists those of every workspace.")
    };
    let report = if sessions.is_empty() {
        none()
    } else {
        Report::default().table(sessions.iter().map(row))
    };
    report.with_json(json!(sessions))
}

/// What was said, and a line for each call. `with_results` adds what each call gave.
pub fn markdown(stored: &Stored, records: &[Record], with_results: bool) -> String {
    let mut page =
        format!("# {}\n\nSession {}, in {}\n", stored.title, stored.id, stored.workspace.display());
    for record in records {
        let _ = match record {
            Record::User { time, text, .. } | Record::Steer { time, text } => {
                writeln!(page, "\n## You, {}\n\n{text}", when(*time))
            }
            Record::Assistant(reply) if !reply.text.trim().is_empty() => {
                writeln!(page, "\n## Agent\n\n{}", reply.text.trim())
            }
            _ if let Some(call) = record.call_or_hook() => {
                let what = text::printable_line(
                    format!("{} {}", call.tool, turn::subject(&call.subject)).trim_end(),
                );
                let outcome = if call.outcome == Outcome::Ok {
                    String::new()
                } else {
                    format!(": {}", call.outcome)
                };
                let fence = fence_for(&what, 1);
                let _ = writeln!(page, "\n- {fence} {what} {fence}{outcome}");
                let (result, fence) =
                    (call.result.content().trim_end(), fence_for(call.result.content(), 3));
                if with_results { writeln!(page, "\n{fence}\n{result}\n{fence}") } else { Ok(()) }
            }
            Record::Compact(_) => writeln!(page, "\n*The conversation was compacted here.*"),
            Record::End { ending, .. } => turn::ending(ending)
                .map_or(Ok(()), |ending| writeln!(page, "\n*{}*", ending.replace('\n', " "))),
            _ => Ok(()),
        };
    }
    page
}

/// Longer than any run of backticks in `text`, so that nothing in it can close it.
fn fence_for(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(least))
}
