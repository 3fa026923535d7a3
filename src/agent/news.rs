//! Tells the model what has happened outside its own calls: jobs that ended, and files that changed.

use std::path::Path;

use crate::{
    session::{Record, Session},
    text,
    tools::{ToolContext, is_unchanged},
    workspace::version_of,
};

/// Between steps, only this many of the latest files are looked at, so that a step's cost does not
/// grow with the conversation. Overwriting any other one still fails.
const FILES_CHECKED_BETWEEN_STEPS: usize = 32;

/// When the model is told the news.
pub enum NewsTime<'a> {
    StartOfTurn,
    /// After a step whose own calls changed these paths, which are no news to the model.
    AfterStep {
        changed: &'a [&'a str],
    },
}

/// Adds the news to `session`. Each piece is told once.
pub fn tell_news(context: &ToolContext, session: &Session, time: NewsTime<'_>) {
    for notice in context.shell.take_ended_job_notices(session.id()) {
        session.append_later(Record::Note { text: format!("[{notice}]") });
    }
    let (limit, own_changes) = match time {
        NewsTime::StartOfTurn => (usize::MAX, &[][..]),
        NewsTime::AfterStep { changed } => (FILES_CHECKED_BETWEEN_STEPS, changed),
    };
    let (mut updates, mut names) = (Vec::new(), Vec::new());
    let transcript = session.transcript();
    for seen in transcript.seen_files.iter().rev().take(limit) {
        let path = Path::new(&seen.path);
        let version = version_of(path);
        let is_read_again = transcript.read_in_this_step.iter().any(|read| read.path == seen.path);
        if version == Some(seen.version) || is_read_again {
            continue;
        }
        let (topic, digest) = (format!("the file {}", seen.path), format!("{version:?}"));
        if transcript.last_update(&topic) != Some(&digest) {
            updates.push((topic, digest));
            let name = context.workspace.show(path);
            if !own_changes.contains(&&*name) && !is_unchanged(seen) {
                names.push(text::printable_line(&name));
            }
        }
    }
    drop(transcript);
    let mut message = (!names.is_empty())
        .then(|| format!("[Changed since you last saw it: {}]", text::short_list(&names)));
    for (topic, digest) in updates {
        session.append_later(Record::Update {
            topic,
            digest,
            text: message.take().unwrap_or_default(),
        });
    }
}
