//! The commands of the REPL and the command line, each written once. A command returns a
//! [`Report`], and a front end shows it.

mod agents;
mod check;
mod context;
pub mod diff;
mod doctor;
mod doctor_toolchains;
mod egress;
pub mod export;
mod help;
mod import;
mod jobs;
pub mod login;
pub mod mcp;
mod model;
pub mod other_agents;
mod plan;
pub mod policy;
mod repl;
mod repl_job;
mod review;
pub mod rewind;
mod rules;
pub mod sessions;
mod show;
mod show_json;
mod side_question;
pub mod skills;
mod storage;
mod suggest;
pub mod table;
pub mod tasks;
mod tiers;
pub mod trajectory;
mod undo;

use futures::future::LocalBoxFuture;

pub use check::check_config;
pub use doctor::doctor;
pub use egress::ledger;
pub use import::SetupImport;
pub use repl::{adds_a_server, is_command, is_replaced_by_skill, respond, user_command_in};
pub use repl_job::{JobResult, ReplJob};
pub use rules::{explain_rules, explain_targets};
pub use show::show_config;
pub use show_json::config_as_json;
pub use storage::collect_garbage;
pub use suggest::{InputSuggestion, command_suggestions, suggestions};
pub use undo::{UndoEnding, undo};

use crate::{
    engine::{Conversation, image_labels},
    error::Result,
    protocol::{Choice, Chosen, TypingMode},
    render::Report,
};

/// A command that takes time or may ask a question. Unlike a [`ReplJob`], it starts at once, even
/// during a turn. If its report is empty, nothing is shown.
pub type ReplTask<'a> = LocalBoxFuture<'a, Result<Report>>;

/// What a REPL should do about a line that the user sent.
pub enum LineResponse<'a> {
    Show(Report),
    /// Start this now, and show its report when it ends.
    Task(ReplTask<'a>),
    /// The same, but drop it if the user interrupts or quits.
    InterruptibleTask(ReplTask<'a>),
    /// Queue this behind the job that is running.
    Job(ReplJob<'a>),
    /// Put this text on the clipboard.
    Copy(String),
    Quit,
}

/// Whether `message` can be passed to a running turn. One that uses a skill or attaches something
/// needs a turn of its own.
pub fn can_steer(message: &str) -> bool {
    !message.starts_with('/')
        && !message.split_whitespace().any(|word| word.starts_with('@'))
        && image_labels(message).is_empty()
}

/// Whether `typed` is one of weir's own slash commands, or with `may_be_unfinished` the start of one.
pub fn names_a_command(typed: &str, may_be_unfinished: bool) -> bool {
    let (name, is_whole) =
        typed.split_once(' ').map_or((typed, !may_be_unfinished), |(name, _)| (name, true));
    typed.starts_with('/')
        && help::completions(name)
            .any(|(usage, _)| !is_whole || usage.split(' ').next() == Some(name))
}

/// Returns a notice that says which model weir found, if the user did not name one.
pub fn found_model_notice(conversation: &Conversation) -> Option<String> {
    let found = conversation.detected_model.get()?;
    Some(format!("Found {} {}. /model lists the others.", found.name, found.how))
}

/// Returns a notice that says which rules of other agents are in effect, if any are.
pub fn other_agents_notice(conversation: &Conversation) -> Option<String> {
    let notice = conversation.project.rulebook.describe_rules_of_other_agents()?;
    Some(format!("{notice}. /policy rules lists them."))
}

/// Does what a REPL needs before its first turn: starts the sandbox, offers to import another agent's
/// setup, and asks whether to trust the project's config.
pub async fn prepare_repl(conversation: &Conversation) -> Result<Report> {
    let ask = async {
        let imported = import::offer_at_first_run(conversation).await;
        let imported = Report::or_error(imported.map(Option::unwrap_or_default));
        let imported = imported.then(tasks::kept_notice(conversation));
        Ok(imported.then(ask_about_trust(conversation).await?))
    };
    tokio::join!(conversation.tool_context.sandbox(), ask).1
}

/// Asks whether to trust the project's config, if need be, and applies it after a yes.
pub async fn ask_about_trust(conversation: &Conversation) -> Result<Report> {
    if !conversation.project.ask_to_trust().await? {
        return Ok(Report::default());
    }
    mcp::reload_with_heading(conversation, "The repository's config is in effect.")
}

/// Asks the user to pick from a list that typing narrows. Each option is a label and a remark.
pub async fn pick_from_list(
    conversation: &Conversation,
    title: &'static str,
    message: &str,
    options: Vec<(String, String)>,
) -> Option<Chosen> {
    let choice = Choice {
        title,
        message: message.into(),
        options,
        typing: TypingMode::Search,
        search_words: None,
    };
    conversation.tool_context.ask.choose(choice).await
}
