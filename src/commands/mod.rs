//! Commands, each written once. They return a [`Report`], and a front end draws it.

mod agents;
mod check;
mod context;
mod doctor;
mod doctor_toolchains;
mod egress;
mod help;
mod job;
mod jobs;
pub mod mcp;
mod model;
mod plan;
pub mod policy;
mod repl;
mod rules;
pub mod sessions;
mod show;
pub mod skills;
mod storage;
mod suggest;
pub mod table;
mod undo;

use futures::future::LocalBoxFuture;

pub use check::check;
pub use doctor::doctor;
pub use egress::ledger;
pub use job::{Done, ReplJob};
pub use repl::{is_command, respond};
pub use rules::meaning;
pub use show::show;
pub use storage::collect_garbage;
pub use suggest::{Suggestion, suggestions};
pub use undo::{UndoEnding, undo};

use crate::{engine::Conversation, error::Result, render::Report};

/// Work that takes time, or may ask. An empty report says nothing.
pub type Task<'a> = LocalBoxFuture<'a, Result<Report>>;

pub enum Response<'a> {
    Show(Report),
    Help(Report),
    Later(Task<'a>),
    Job(ReplJob<'a>),
    /// For the clipboard.
    Copy(String),
    Quit,
}

/// A message that names something to attach needs a turn of its own.
pub fn can_steer(message: &str) -> bool {
    !message.starts_with('/') && !message.split_whitespace().any(|word| word.starts_with('@'))
}

/// For a user who named no model.
pub fn found(conversation: &Conversation) -> Option<String> {
    conversation
        .found
        .get()
        .map(|found| format!("Found {} {}. /model lists the others.", found.name, found.how))
}

/// What a REPL does before its first turn: see what the sandbox can do, and ask about the project's config.
pub fn opening(conversation: &Conversation) -> Task<'_> {
    Box::pin(async {
        let (_, is_trusted) =
            tokio::join!(conversation.tool_context.sandbox(), conversation.project.offer_trust());
        if is_trusted? {
            mcp::applied(conversation, "The repository's config is in effect.")
        } else {
            Ok(Report::default())
        }
    })
}
