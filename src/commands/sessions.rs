//! `/resume`, `/fork`, `/rename` and `weir sessions`.

use std::sync::{Arc, OnceLock};

use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::{Choice, Chosen, Event, TypingMode},
    render::{Report, Tone},
    session::StoredSession,
    sync::blocking,
    text,
};

/// Formats a time in the user's time zone, to the minute.
pub(super) fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %R").to_string()
}

/// Resumes the session `id`, or lets the user pick one of this workspace's sessions.
pub async fn resume(conversation: &Conversation, id: Option<String>) -> Result<Report> {
    let stored = match id {
        Some(id) => conversation.project.session_store().find(&id)?,
        None => pick_session(conversation).await?,
    };
    conversation.resume(&stored).await?;
    // Counting the tokens updates the status line.
    conversation.report_tokens_used();
    Ok(Report::faint(format!("Resumed {}.", stored.id)))
}

/// Lets the user search all the other sessions of this workspace, and returns the one they pick.
async fn pick_session(conversation: &Conversation) -> Result<StoredSession> {
    let store = conversation.project.session_store();
    let root = conversation.project.workspace.root().to_owned();
    let current = conversation.session().id().to_owned();
    let list =
        move || Ok(Vec::from_iter(store.of_workspace(&root).filter(|stored| stored.id != current)));
    let others = Arc::new(blocking(list).await.map_err(Error::wrap)?);
    if others.is_empty() {
        return Err(Error::usage("There is no earlier session in this workspace."));
    }
    // Reading every session can take a while, so the list opens first.
    let search_words = Arc::new(OnceLock::new());
    let ask = &conversation.tool_context.ask;
    tokio::task::spawn_blocking({
        let (others, words, ask) = (others.clone(), Arc::downgrade(&search_words), ask.clone());
        move || {
            let while_open = others.iter().take_while(|_| words.strong_count() > 0);
            let found = while_open.map(StoredSession::searchable_words).collect();
            if let Some(words) = words.upgrade() {
                words.get_or_init(|| found);
                ask.emit(Event::Redraw);
            }
        }
    });
    let choice = Choice {
        title: "resume",
        message: String::new(),
        options: others
            .iter()
            .map(|stored| (stored.title.clone(), local_time(stored.updated)))
            .collect(),
        typing: TypingMode::Search,
        search_words: Some(search_words),
    };
    match ask.choose(choice).await {
        Some(Chosen::Option(index)) => Ok(others[index].clone()),
        _ => Err(Error::usage("No session was resumed.")),
    }
}

/// Runs `/fork`.
pub async fn fork(conversation: &Conversation) -> Result<Report> {
    let original = conversation.session();
    if !original.is_on_disk() {
        return Err(Error::usage("There is nothing to fork yet."));
    }
    conversation.fork().await?;
    let way_back = format!("Both share the same files. The original: /resume {}", original.id());
    Ok(Report::good("Forked. This is now a copy of the conversation.").text(Tone::Faint, way_back))
}

/// Runs `/rename`.
pub fn rename(conversation: &Conversation, title: &str) -> Result<Report> {
    if title.trim().is_empty() {
        return Err(super::help::usage("/rename"));
    }
    let session = conversation.session();
    session.rename(title)?;
    Ok(Report::good(format!("Renamed the conversation to \"{}\".", session.stored().title)))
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
