//! Recognises common mistakes on the command line, and suggests their fixes.

use std::env;

use clap::{CommandFactory, error::ContextKind};

use super::args::Args;
use crate::{
    commands::table::{CommandLineCommand, CommandLineMcpVerb, SkillVerb},
    engine::ResumeChoice,
    error::Error,
    text,
};

impl Args {
    /// Returns an error if the prompt is one word that looks like a mistyped command, and so should
    /// not go to the model.
    pub fn mistaken_command(&self) -> Option<Error> {
        let word = self.prompt.as_deref().filter(|_| env::args_os().all(|arg| arg != "--"))?;
        let weir = Self::command();
        let names = Vec::from_iter(weir.get_subcommands().map(clap::Command::get_name));
        let meant = if word == "resume" { "--resume" } else { text::typo_of(word, &names)? };
        let hint = format!("To send that word to the model, write `weir -- {word}`.");
        Some(Error::usage(format!("did you mean `weir {meant}`?")).hint(hint))
    }

    /// Whether an agent or a session was chosen for a command that would ignore it, because each of
    /// its turns has its own.
    pub fn picks_an_unused_agent_or_session(&self) -> bool {
        let options = self.options();
        let runs_automations = match &self.command {
            Some(CommandLineCommand::Mcp(mcp)) => {
                matches!(mcp.verb, Some(CommandLineMcpVerb::Serve(_)))
            }
            Some(CommandLineCommand::Skills { verb }) => {
                matches!(verb, Some(SkillVerb::Fire { .. }))
            }
            command => matches!(command, Some(CommandLineCommand::Serve { .. })),
        };
        runs_automations && (options.agent.is_some() || options.resume != ResumeChoice::Nothing)
    }
}

/// Converts clap's error, and adds a hint for a known mistake, such as another agent's flag.
pub fn explain(error: &clap::Error) -> Error {
    let message = error.to_string();
    let invalid = error.get(ContextKind::InvalidArg).or(error.get(ContextKind::InvalidSubcommand));
    let invalid = invalid.map(ToString::to_string).unwrap_or_default();
    let fix = match &*invalid {
        "--output-format" => "Use --json or --events, with -p.",
        "--dangerously-skip-permissions" | "--full-auto" => {
            "Use --auto-approve side_effecting, or --yolo."
        }
        "open" if env::args_os().any(|word| word == "policy") => {
            "That setting is never saved. Use --yolo for one run."
        }
        "--allowedTools" | "--allowed-tools" => "Use --allow-tool.",
        _ if env::args_os().nth(1).is_some_and(|first| first == "exec") => "Use weir -p PROMPT.",
        word if !word.is_empty()
            && !word.starts_with(['-', '<'])
            && message.contains("[PROMPT]") =>
        {
            "Put quotes around a prompt of several words."
        }
        _ => return Error::usage(message.trim_start_matches("error: ").trim_end()),
    };
    Error::usage(message.trim_start_matches("error: ").lines().next().unwrap_or_default()).hint(fix)
}
