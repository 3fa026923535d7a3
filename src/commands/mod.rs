//! Commands, each written once. They return a [`Report`], and a front end draws it.

mod check;
mod doctor;
mod egress;
mod jobs;
pub mod mcp;
mod policy;
mod report;
mod rules;
mod saved_policy;
mod suggest;
pub mod turn;
mod undo;

use futures::{FutureExt, future::LocalBoxFuture};

pub use check::check;
pub use doctor::doctor;
pub use egress::ledger;
pub use report::{Report, Tone};
pub use saved_policy::saved_policy;
pub use suggest::suggestions;
pub use undo::{Ending, undo};

use crate::{
    error::{Error, Result},
    event::Answer,
    runtime::Runtime,
    text,
    workspace::Direction,
};

const HELP: [(&str, &str); 23] = [
    ("/diff", "what the last turn changed"),
    ("/undo [keep]", "take back the last turn; keep spares your edits"),
    ("/redo", "take back the last undo"),
    ("/add-dir DIR", "make another folder part of the workspace"),
    ("/jobs [stop N|open PORT]", "background jobs; open lets your browser in"),
    ("/mcp", "each server's status, and its tools with their tiers"),
    ("/mcp reload", "apply an edit of the config"),
    ("/mcp review [SERVER]", "read and accept what a server tells the model"),
    ("/mcp tools SERVER", "all of its tools and prompts"),
    ("/mcp test SERVER", "try a fresh connection"),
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

const NAMES: [&str; 10] =
    ["/diff", "/undo", "/redo", "/add-dir", "/jobs", "/mcp", "/policy", "/clear", "/help", "/quit"];

/// Work that takes time, or may ask. An empty report says nothing.
pub type Task<'a> = LocalBoxFuture<'a, Result<Report>>;

pub enum Response<'a> {
    Show(Report),
    Help(Report),
    Later(Task<'a>),
    /// The same, but not while a turn is running.
    WhenIdle(Task<'a>),
    /// The front end does these two itself.
    Clear,
    Quit,
}

/// A line that starts with a path, such as `/etc/hosts is wrong`, is a message.
pub fn is_command(line: &str) -> bool {
    let name = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
}

/// The commands that a line typed so far could become.
fn completions(start: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    HELP.into_iter().filter(move |(usage, _)| usage.starts_with(start))
}

/// What a REPL does before its first turn: see what the sandbox can do, and ask about the project's config.
pub fn opening(runtime: &Runtime) -> Task<'_> {
    Box::pin(async {
        let (_, is_trusted) = tokio::join!(runtime.kit().sandbox(), runtime.offer_trust());
        if is_trusted? { mcp::apply_config(runtime) } else { Ok(Report::default()) }
    })
}

pub fn run<'a>(runtime: &'a Runtime, line: &str) -> Result<Response<'a>> {
    let checkpoints = runtime.kit().checkpoints.clone();
    let words: Vec<&str> = line.split_whitespace().collect();
    match words.as_slice() {
        ["/mcp", words @ ..] => mcp::run(runtime, words),
        ["/diff"] => Ok(Response::WhenIdle(undo::diff(checkpoints).boxed_local())),
        [verb @ ("/undo" | "/redo"), how @ ..] if matches!(how, [] | ["keep"]) => {
            let direction = if *verb == "/undo" { Direction::Undo } else { Direction::Redo };
            let (keeps, hint) = (!how.is_empty(), format!("{verb} keep restores only the rest."));
            let overwrites = async move |question| match keeps {
                true => Some(false),
                false => (runtime.kit().ask.ask(question).await == Answer::Once).then_some(true),
            };
            Ok(Response::WhenIdle(Box::pin(async move {
                match undo(checkpoints, direction, overwrites).await? {
                    Ending::HeldBack(report) => Ok(report.text(Tone::Plain, hint)),
                    Ending::Done(report) | Ending::Failed(report) => {
                        runtime.tell_model(
                            "The user has used undo or redo, so files may not be as you left them.",
                        );
                        Ok(report)
                    }
                }
            })))
        }
        ["/add-dir", _, ..] => {
            let folder =
                runtime.workspace().add_folder(line.trim()["/add-dir".len()..].trim().as_ref())?;
            runtime.hub().tell_of_new_roots();
            runtime
                .tell_model(&format!("The user has added {} to the workspace.", folder.display()));
            Ok(Response::Show(Report::of(
                Tone::Plain,
                format!("{} is part of the workspace for this session.", folder.display()),
            )))
        }
        ["/jobs", words @ ..] => {
            let words: Vec<String> = words.iter().map(|word| (*word).into()).collect();
            Ok(Response::Later(Box::pin(async move { jobs::run(runtime, &words).await })))
        }
        ["/policy", words @ ..] => policy::run(runtime, words).map(Response::Show),
        ["/help" | "/"] => Ok(Response::Help(
            Report::default()
                .table(HELP.map(|(usage, what)| [(Tone::Strong, usage), (Tone::Plain, what)])),
        )),
        ["/clear"] => Ok(Response::Clear),
        ["/quit" | "/exit"] => Ok(Response::Quit),
        [name, ..] if NAMES.contains(name) => Err(usage(name)),
        _ => {
            let name = words.first().copied().unwrap_or_default();
            Err(Error::usage(format!(
                "there is no command {name}; {}",
                text::did_you_mean(name, &NAMES)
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
