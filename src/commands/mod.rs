//! Commands, each written once. They return a [`Report`], and a front end draws it.

mod check;
mod egress;
mod mcp;
mod policy;
mod report;
pub mod turn;

pub use check::check;
pub use egress::ledger;
pub use report::{Report, Tone};

use crate::{
    error::{Error, Result},
    runtime::Runtime,
    text,
};

const HELP: [(&str, &str); 11] = [
    ("/mcp", "each server's status, and its tools with their tiers"),
    ("/mcp reload", "apply an edit of the config"),
    ("/policy", "what runs unasked, and what can leave"),
    ("/policy risk [TOOL TIER|reset]", "show or set the tier of an MCP tool"),
    ("/policy airgap [on|off]", "let nothing leave this machine"),
    ("/policy open [on|off]", "run every tier unasked; never saved"),
    ("/policy egress [N]", "the last N entries of the ledger"),
    ("  … --save", "also write a risk or airgap change to the config"),
    ("/clear", "start a new conversation"),
    ("/help", "this list"),
    ("/quit", "leave (or Ctrl+D)"),
];

const NAMES: [&str; 5] = ["/mcp", "/policy", "/clear", "/help", "/quit"];

pub enum Response {
    Show(Report),
    Help(Report),
    /// The front end knows whether a turn is running, and so does these two itself.
    Clear,
    Quit,
}

/// A line that starts with a path, such as `/etc/hosts is wrong`, is a message.
pub fn is_command(line: &str) -> bool {
    let name = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic()))
}

/// The commands that a line typed so far could become.
pub fn completions(start: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    HELP.into_iter().filter(move |(usage, _)| usage.starts_with(start))
}

pub fn run(runtime: &Runtime, line: &str) -> Result<Response> {
    let words: Vec<&str> = line.split_whitespace().collect();
    match words.as_slice() {
        ["/mcp"] => Ok(Response::Show(mcp::status(runtime))),
        ["/mcp", "reload"] => mcp::reload(runtime).map(Response::Show),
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
