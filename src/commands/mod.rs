//! Commands, each written once. They return a [`Report`], and a front end draws it.

mod agents;
mod check;
mod context;
mod doctor;
mod doctor_toolchains;
mod egress;
mod job;
mod jobs;
pub mod mcp;
mod model;
mod plan;
mod policy;
mod rules;
mod saved_policy;
pub mod sessions;
mod show;
pub mod skills;
mod storage;
mod suggest;
mod undo;

use futures::{FutureExt, future::LocalBoxFuture};

pub use check::check;
pub use doctor::doctor;
pub use egress::ledger;
pub use job::{Done, ReplJob};
pub use rules::meaning;
pub use saved_policy::saved_policy;
pub use show::show;
pub use storage::collect_garbage;
pub use suggest::{Suggestion, suggestions};
pub use undo::{UndoEnding, undo};

use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::Event,
    render::{Report, Tone},
    text,
    workspace::Direction,
};

const HELP: [(&str, &str); 35] = [
    ("/model [NAME] [EFFORT]", "list models, switch, or set how long it thinks"),
    ("/agent [NAME]", "list the agents, or switch to one"),
    ("/skills [show NAME]", "list the skills; /NAME uses one"),
    ("/skills fire NAME [PAYLOAD]", "publish its events, which start automations"),
    ("/plan [TASK|off|go]", "only read and plan; go carries the plan out"),
    ("/context", "what fills the model's window"),
    ("/compact [FOCUS]", "replace the conversation with notes on it"),
    ("/resume [ID]", "take up an earlier session"),
    ("/rewind", "take conversation and files back to a message"),
    ("/copy", "copy the last answer"),
    ("/init", "have an AGENTS.md written"),
    ("/diff", "the last turn's changes of files"),
    ("/undo [keep]", "take those back; keep spares your edits"),
    ("/redo", "take back the last undo"),
    ("/add-dir DIR", "make another folder part of the workspace"),
    ("/jobs [stop N|open PORT]", "background jobs; open lets your browser in"),
    ("/mcp", "each server's status, and its tools with their tiers"),
    ("/mcp reload", "apply an edit of the config"),
    ("/mcp review [SERVER]", "read and accept what a server tells the model"),
    ("/mcp tools SERVER", "all of its tools and prompts"),
    ("/mcp test SERVER", "try a fresh connection"),
    ("/mcp login|logout SERVER", "sign in to a server that uses OAuth, or out"),
    ("/mcp enable|disable SERVER [TOOL]", "offer it to the model, or stop"),
    ("/policy", "what runs unasked, and what can leave"),
    ("/policy allow|deny RULE", "such as: git commit, docs.rs, mcp_docs_*, read PATH"),
    ("/policy rules", "the rules, with their numbers"),
    ("/policy revoke N", "take a rule back"),
    ("/policy risk [TOOL TIER|reset]", "show or set the tier of an MCP tool"),
    ("/policy airgap [on|off]", "let nothing leave this machine"),
    ("/policy open [on|off]", "run every tier unasked; never saved"),
    ("/policy egress [N]", "the last N entries of the ledger"),
    ("  … --save", "keep it; --everywhere keeps a rule for all projects"),
    ("/clear", "start a new conversation"),
    ("/help", "this list"),
    ("/quit", "leave (or Ctrl+D)"),
];

/// Other agents' commands, and what does their job here.
const HABITS: [(&[&str], &str); 6] = [
    (&["/permissions", "/approvals", "/status"], "In weir that is /policy."),
    (&["/cost", "/usage"], "In weir that is /context."),
    (&["/new", "/reset"], "In weir that is /clear."),
    (&["/agents"], "In weir that is /agent."),
    (&["/memory"], "Edit AGENTS.md, here or in the config folder; /clear reads it again."),
    (
        &["/config", "/hooks"],
        "`weir config show` prints that, and /mcp reload applies an edit of the config.",
    ),
];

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

/// A line that starts with a path, such as `/etc/hosts is wrong`, is a message.
pub fn is_command(line: &str) -> bool {
    let name = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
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

/// The commands that a line typed so far could become.
fn completions(start: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    HELP.into_iter().filter(move |(usage, _)| usage.starts_with(start))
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

/// To anything that the user sends. `is_busy` while a job is running.
pub fn respond<'a>(conversation: &'a Conversation, line: &str, is_busy: bool) -> Response<'a> {
    const NOT_WHILE_BUSY: [&str; 6] = ["/diff", "/undo", "/redo", "/clear", "/resume", "/rewind"];
    // `![` starts an image in Markdown.
    match line
        .strip_prefix('!')
        .filter(|rest| !rest.starts_with('['))
        .map(|command| command.trim().to_owned())
    {
        Some(command) => Response::Job(ReplJob::Work(
            line.into(),
            Box::new(move |cancel| {
                Box::pin(async move {
                    conversation
                        .run_users_command(&command, cancel)
                        .await
                        .map(|()| Report::default())
                })
            }),
        )),
        None if !is_command(line) => Response::Job(ReplJob::Message(line.into())),
        None if is_busy
            && line
                .split_whitespace()
                .next()
                .is_some_and(|name| NOT_WHILE_BUSY.contains(&name)) =>
        {
            Response::Show(Report::of(Tone::Bad, "A turn is running. Interrupt it first."))
        }
        None => run(conversation, line)
            .unwrap_or_else(|error| Response::Show(Report::or_error(Err(error)))),
    }
}

fn run<'a>(conversation: &'a Conversation, line: &str) -> Result<Response<'a>> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let rest: Vec<String> = words.iter().skip(1).map(|word| (*word).into()).collect();
    let mut names: Vec<&str> =
        completions("/").filter_map(|(usage, _)| usage.split(' ').next()).collect();
    names.dedup();
    match words.as_slice() {
        ["/model", ..] => Ok(Response::Job(ReplJob::of(line, model::run(conversation, rest)))),
        ["/skills", ..] => {
            skills::run(conversation, &line.trim()["/skills".len()..]).map(Response::Show)
        }
        ["/agent"] => Ok(Response::Show(agents::list(conversation))),
        ["/agent", name] => {
            let name = name.to_string();
            Ok(Response::Job(ReplJob::of(line, async move { agents::switch(conversation, &name) })))
        }
        ["/compact", ..] => {
            Ok(Response::Job(ReplJob::of(line, context::compact(conversation, rest.join(" ")))))
        }
        ["/context"] => Ok(Response::Later(context::context(conversation).boxed_local())),
        ["/resume"] | ["/resume", _] => Ok(Response::Later(
            sessions::resume(conversation, rest.into_iter().next()).boxed_local(),
        )),
        ["/rewind"] => Ok(Response::Later(sessions::rewind(conversation).boxed_local())),
        ["/plan", ..] => Ok(plan::run(conversation, line.trim()["/plan".len()..].trim())),
        ["/copy"] => {
            let answer = conversation.session().transcript().last_answer().map(text::printable);
            answer
                .map(Response::Copy)
                .ok_or_else(|| Error::usage("There is no answer to copy yet."))
        }
        ["/init"] => Ok(Response::Job(ReplJob::Message(
            include_str!("../../assets/init-prompt.md").trim().into(),
        ))),
        ["/mcp", words @ ..] => mcp::run(conversation, words),
        ["/diff"] => Ok(Response::Later(undo::diff(conversation).boxed_local())),
        [verb @ ("/undo" | "/redo"), how @ ..] if matches!(how, [] | ["keep"]) => {
            let direction = if *verb == "/undo" {
                Direction::Undo { session: None }
            } else {
                Direction::Redo { session: None }
            };
            Ok(Response::Later(
                undo::in_repl(conversation, direction, !how.is_empty()).boxed_local(),
            ))
        }
        ["/add-dir", _, ..] => {
            let folder = conversation
                .project
                .workspace
                .add_folder(line.trim()["/add-dir".len()..].trim().as_ref())?;
            conversation.project.hub.tell_of_new_roots();
            conversation
                .tell_model(&format!("The user has added {} to the workspace.", folder.display()));
            Ok(Response::Show(Report::of(
                Tone::Plain,
                format!("{} is part of the workspace for this session.", folder.display()),
            )))
        }
        ["/jobs", ..] => {
            Ok(Response::Later(Box::pin(async move { jobs::run(conversation, &rest).await })))
        }
        ["/policy", words @ ..] => policy::run(conversation, words).map(Response::Show),
        ["/help" | "/"] => Ok(Response::Help(
            Report::default()
                .table(HELP.map(|(usage, what)| [(Tone::Strong, usage), (Tone::Plain, what)])),
        )),
        ["/clear"] => Ok(Response::Later(Box::pin(async {
            conversation.clear().await?;
            conversation.tool_context.ask.emit(Event::Context(0));
            Ok(Report::of(Tone::Faint, "Started a new conversation."))
        }))),
        ["/quit" | "/exit"] => Ok(Response::Quit),
        [name, ..] if names.contains(name) => Err(usage(name)),
        [name, ..] if conversation.tools.skills().find(&name[1..]).is_some() => {
            Ok(Response::Job(ReplJob::Message(line.into())))
        }
        [name, ..]
            if let Some((_, here)) = HABITS.iter().find(|(names, _)| names.contains(name)) =>
        {
            Err(Error::usage(*here))
        }
        _ => {
            let name = words.first().copied().unwrap_or_default();
            Err(Error::usage(format!(
                "there is no command {name}; {}",
                text::did_you_mean(name, &names)
            )))
        }
    }
}

fn usage(start: &str) -> Error {
    Error::usage(format!(
        "usage: {}",
        completions(start).map(|(usage, _)| usage).collect::<Vec<_>>().join("\n       ")
    ))
}
