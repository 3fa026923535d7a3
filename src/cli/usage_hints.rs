//! Recognises common mistakes on the command line, and suggests their fixes.

use std::env;

use clap::{
    CommandFactory,
    error::{ContextKind, ErrorKind},
};

use super::args::Args;
use crate::{
    commands::{
        other_agents::pointer_for,
        table::{CommandLineCommand, CommandLineMcpVerb, SkillVerb},
    },
    engine::ResumeChoice,
    error::Error,
    text,
};

impl Args {
    /// Returns an error if the prompt is one word that looks like a mistyped command or another
    /// agent's, and so should not go to the model.
    pub fn mistaken_command(&self) -> Option<Error> {
        let word = self.prompt.as_deref().filter(|_| env::args_os().all(|arg| arg != "--"))?;
        let hint = format!("To send that word to the model, write `weir -- {word}`.");
        if let Some(error) = other_agents_subcommand(word) {
            return Some(error.hint(hint));
        }
        let weir = Self::command();
        let names = Vec::from_iter(weir.get_subcommands().map(clap::Command::get_name));
        let meant = text::typo_of(word, &names)?;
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
            command => matches!(
                command,
                Some(CommandLineCommand::Serve { .. } | CommandLineCommand::Run(_))
            ),
        };
        runs_automations && (options.agent.is_some() || options.resume != ResumeChoice::Nothing)
    }
}

/// Returns an error that says what to use instead, if `word` is another agent's subcommand.
pub fn other_agents_subcommand(word: &str) -> Option<Error> {
    let pointer = pointer_for(word).filter(|_| word.starts_with(char::is_alphabetic))?;
    Some(Error::usage(format!("`{word}` is another agent's command")).hint(pointer))
}

/// Converts clap's error, and adds a hint for a known mistake, such as another agent's flag.
pub fn explain(error: &clap::Error) -> Error {
    const USE_QUOTES: &str = "Put quotes around a prompt of several words.";
    let message = error.to_string();
    let message = message.trim_start_matches("error: ").trim_end();
    let invalid = error.get(ContextKind::InvalidArg).or(error.get(ContextKind::InvalidSubcommand));
    let invalid = invalid.map(ToString::to_string).unwrap_or_default();
    let words =
        Vec::from_iter(env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let weir = Args::command();
    // After one of weir's subcommands, a single letter is unlikely to be the other agent's flag.
    let has_subcommand = words.iter().any(|word| weir.find_subcommand(word).is_some());
    let is_unknown_flag = error.kind() == ErrorKind::UnknownArgument
        && invalid.starts_with(if has_subcommand { "--" } else { "-" });
    let for_flag = pointer_for(&invalid).filter(|_| is_unknown_flag);
    let is_stray_word =
        !invalid.is_empty() && !invalid.starts_with(['-', '<']) && message.contains("[PROMPT]");

    if let Some(error) = words.first().and_then(|first| other_agents_subcommand(first)) {
        return match for_flag {
            Some(pointer) => error.hint(format!("As for {invalid}: {pointer}")),
            None if is_stray_word => error.hint(USE_QUOTES),
            None => error,
        };
    }
    let fix = match for_flag {
        Some(pointer) => pointer,
        None if invalid == "open" && words.iter().any(|word| word == "policy") => {
            "That setting is never saved. Use --yolo for one run."
        }
        None if is_stray_word => USE_QUOTES,
        None => return Error::usage(message),
    };
    Error::usage(message.lines().next().unwrap_or_default()).hint(fix)
}
