//! CommandLineCommand lines that were meant otherwise, and their fixes.

use std::env;

use clap::{CommandFactory, error::ContextKind};

use super::args::Args;
use crate::{
    commands::table::{CommandLineCommand, CommandLineMcpVerb, SkillVerb},
    engine::Resume,
    error::Error,
    text,
};

impl Args {
    /// For a prompt of one word that was meant as a command, and should not go to the model.
    pub fn mistaken_command(&self) -> Option<Error> {
        let word = self.prompt.as_deref().filter(|_| env::args_os().all(|arg| arg != "--"))?;
        let weir = Self::command();
        let names = Vec::from_iter(weir.get_subcommands().map(clap::Command::get_name));
        let meant = if word == "resume" { "--resume" } else { text::slip_of(word, &names)? };
        Some(
            Error::usage(format!("did you mean `weir {meant}`?"))
                .hint(format!("To send that word to the model, write `weir -- {word}`.")),
        )
    }

    /// Whether it picks an agent or a session for a command whose turns each have their own.
    pub fn picks_an_unused_agent_or_session(&self) -> bool {
        let options = self.options();
        let runs_automations = match &self.command {
            Some(CommandLineCommand::Mcp(mcp)) => {
                matches!(mcp.verb, Some(CommandLineMcpVerb::Serve(_)))
            }
            command => matches!(
                command,
                Some(
                    CommandLineCommand::Serve { .. }
                        | CommandLineCommand::Skills { verb: Some(SkillVerb::Fire { .. }) }
                )
            ),
        };
        runs_automations && (options.agent.is_some() || options.resume != Resume::Nothing)
    }
}

/// clap's message, with weir's own word for what other agents call otherwise.
pub fn explain(error: &clap::Error) -> Error {
    let said = error.to_string();
    let stray = error
        .get(ContextKind::InvalidArg)
        .or(error.get(ContextKind::InvalidSubcommand))
        .map(ToString::to_string)
        .unwrap_or_default();
    let fix = match &*stray {
        "--output-format" => "Use --json or --events, with -p.",
        "--dangerously-skip-permissions" | "--full-auto" => {
            "Use --auto-approve side_effecting, or --yolo."
        }
        "open" if env::args_os().any(|word| word == "policy") => {
            "An open gate is never saved. Use --yolo for one run."
        }
        "--allowedTools" | "--allowed-tools" => "Use --allow-tool.",
        _ if env::args_os().nth(1).is_some_and(|first| first == "exec") => "Use weir -p PROMPT.",
        word if !word.is_empty() && !word.starts_with(['-', '<']) && said.contains("[PROMPT]") => {
            "Put quotes round a prompt of several words."
        }
        _ => return Error::usage(said.trim_start_matches("error: ").trim_end()),
    };
    Error::usage(said.trim_start_matches("error: ").lines().next().unwrap_or_default()).hint(fix)
}
