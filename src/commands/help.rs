//! `/help` and the usage of the REPL's commands, made from the table of commands.

use std::sync::LazyLock;

use clap::{CommandFactory, Subcommand};

use super::table::{CommandLineCommand, ReplCommand};
use crate::{
    error::Error,
    render::{Report, Tone},
};

/// The usage of each command and verb, with what it does.
static USAGES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let mut usages = Vec::new();
    add_usages("/", &ReplCommand::command(), &mut usages);
    usages
});

fn add_usages(start: &str, parent: &clap::Command, usages: &mut Vec<(String, String)>) {
    // A command with no verb does what its `list` does.
    for command in parent.get_subcommands().filter(|command| command.get_name() != "list") {
        let name = format!("{start}{}", command.get_name());
        let mut usage = name.clone();
        for argument in command.get_positionals() {
            let word = &argument.get_value_names().unwrap_or_default()[0];
            usage +=
                &if argument.is_required_set() { format!(" {word}") } else { format!(" [{word}]") };
        }
        usages.push((usage, command.get_about().map(ToString::to_string).unwrap_or_default()));
        add_usages(&format!("{name} "), command, usages);
    }
}

/// Returns the usage and the purpose of each command that a line typed so far could become.
pub fn completions(start: &str) -> impl Iterator<Item = &'static (String, String)> {
    USAGES.iter().filter(move |(usage, _)| usage.starts_with(start))
}

/// Lists every command of the REPL.
pub fn help() -> Report {
    let rows = USAGES.iter().map(|(usage, what)| [(Tone::Strong, usage), (Tone::Plain, what)]);
    let saving = "Add --save to keep a change, or --everywhere to keep a rule for all projects.";
    Report::default().table(rows).text(Tone::Faint, saving)
}

/// Returns the error that shows how the commands that begin with `start` are written.
pub fn usage(start: &str) -> Error {
    let usages = Vec::from_iter(completions(start).map(|(usage, _)| usage.as_str()));
    Error::usage(format!("usage: {}", usages.join("\n       ")))
}

/// Returns an error that points to the command line, if `line` starts with a command or a verb that
/// exists only there.
pub fn only_on_the_command_line(line: &str) -> Option<Error> {
    let tables = (
        ReplCommand::command(),
        CommandLineCommand::augment_subcommands(clap::Command::new("weir")),
    );
    let (mut in_repl, mut on_command_line) = (&tables.0, &tables.1);
    let mut command = String::from("weir");
    for word in line.trim_start_matches('/').split_whitespace() {
        on_command_line = on_command_line.find_subcommand(word)?;
        command += &format!(" {word}");
        match in_repl.find_subcommand(word) {
            Some(inner) => in_repl = inner,
            None => {
                return Some(Error::usage(format!(
                    "that is not a command of the REPL; run `{command}` in a shell"
                )));
            }
        }
    }
    None
}
