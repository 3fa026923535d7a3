//! `/help` and the usage of the REPL's commands, made from the table of commands.

use std::sync::LazyLock;

use clap::{CommandFactory, Subcommand};

use super::{
    other_agents,
    table::{CommandLineCommand, ReplCommand},
};
use crate::{
    error::{Error, Result},
    render::{Report, Tone},
    text,
};

/// A heading in `/help`, and its commands with a few words on each.
type HelpGroup = (&'static str, &'static [(&'static str, &'static str)]);

/// The two columns of `/help`, which must fit 80 columns and 18 rows.
const HELP_COLUMNS: [&[HelpGroup]; 2] = [
    &[
        (
            "Conversation",
            &[
                ("/btw", "ask a side question"),
                ("/context", "see its size and cost"),
                ("/compact", "summarise it"),
                ("/rewind", "go back to a message"),
                ("/fork", "go on in a copy"),
                ("/clear", "start a new one"),
                ("/resume", "pick an earlier one"),
                ("/rename", "give it a title"),
                ("/export", "save it as Markdown"),
                ("/copy", "copy the last answer"),
                ("/task", "start one on the side"),
            ],
        ),
        ("weir", &[("/help", "show this list"), ("/quit", "leave")]),
    ],
    &[
        (
            "Changes",
            &[
                ("/plan", "plan before changing"),
                ("/diff", "see what changed"),
                ("/review", "have it reviewed"),
                ("/undo", "revert the last turn"),
                ("/redo", "bring it back"),
                ("/tasks", "see and apply tasks"),
            ],
        ),
        (
            "Setup",
            &[
                ("/model", "choose model and effort"),
                ("/agent", "choose an agent"),
                ("/policy", "set what runs unasked"),
                ("/mcp", "manage MCP servers"),
                ("/skills", "list your skills"),
                ("/jobs", "manage background jobs"),
                ("/add-dir", "add a folder"),
                ("/init", "write an AGENTS.md"),
            ],
        ),
    ],
];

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

/// Lists every command of the REPL, in groups.
pub fn help() -> Report {
    let [left, right] = HELP_COLUMNS.map(cells_of_column);
    let mut report = Report::default();
    for row in 0..left.len().max(right.len()) {
        let cell =
            |column: &[[(Tone, String); 2]]| column.get(row).cloned().unwrap_or_else(empty_cell);
        let [name, (tone, purpose)] = cell(&left);
        let padded = format!("{purpose:0$}", 38 - name.1.len());
        report = report.line([name, (tone, padded)].into_iter().chain(cell(&right)));
    }
    report.text(
        Tone::Faint,
        "@ attaches a file · ! runs a command · /help NAME says more · ? shows the keys",
    )
}

fn cells_of_column(groups: &[HelpGroup]) -> Vec<[(Tone, String); 2]> {
    let mut cells = Vec::new();
    for (heading, commands) in groups {
        if !cells.is_empty() {
            cells.push(empty_cell());
        }
        cells.push([(Tone::Faint, heading.to_string()), (Tone::Plain, String::new())]);
        for (name, purpose) in *commands {
            cells
                .push([(Tone::Strong, format!("  {name:10}")), (Tone::Plain, purpose.to_string())]);
        }
    }
    cells
}

fn empty_cell() -> [(Tone, String); 2] {
    [(Tone::Plain, String::new()), (Tone::Plain, String::new())]
}

/// Lists the ways to write one command, and what each does.
pub fn forms_of(name: &str) -> Result<Report> {
    let name = format!("/{}", name.trim_start_matches('/'));
    let table = ReplCommand::command();
    let command = table.find_subcommand(&name[1..]).ok_or_else(|| no_such_command(&name))?;
    let name = format!("/{}", command.get_name());
    let forms = completions(&name).filter(|(usage, _)| usage.split(' ').next() == Some(&name));
    let report = Report::default()
        .table(forms.map(|(usage, what)| [(Tone::Strong, usage), (Tone::Plain, what)]));
    Ok(match command.get_name() {
        "model" | "mcp" => report.text(Tone::Faint, "Add --save to keep a change."),
        "policy" => report.text(
            Tone::Faint,
            "Add --save to keep a change, or --everywhere to keep a rule for all projects.",
        ),
        _ => report,
    })
}

/// Lists the keys of the plain REPL, in which the terminal edits the line.
pub fn keys_of_plain_repl() -> Report {
    let keys = [
        ("Enter", "send the line, also during a turn"),
        ("Ctrl+C", "interrupt the turn, or quit if there is none"),
        ("Ctrl+D", "quit"),
    ];
    Report::default().table(keys.map(|(key, what)| [(Tone::Strong, key), (Tone::Plain, what)]))
}

/// Returns the error for a slash command that weir lacks, with what the user may have meant.
pub fn no_such_command(name: &str) -> Error {
    if let Some(pointer) = other_agents::pointer_for(name) {
        return Error::usage(format!("{name} is another agent's command. {pointer}"));
    }
    if let Some(error) = only_on_the_command_line(name) {
        return error;
    }
    let mut names =
        Vec::from_iter(completions("/").filter_map(|(usage, _)| usage.split(' ').next()));
    names.dedup();
    Error::usage(format!("there is no command {name}; {}", text::did_you_mean(name, &names)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_has_each_command_once() {
        let groups = HELP_COLUMNS.iter().flat_map(|column| *column);
        let mut listed =
            Vec::from_iter(groups.flat_map(|(_, commands)| *commands).map(|(name, _)| &name[1..]));
        let table = ReplCommand::command();
        let mut declared = Vec::from_iter(table.get_subcommands().map(clap::Command::get_name));
        listed.sort_unstable();
        declared.sort_unstable();
        assert_eq!(listed, declared);
    }
}
