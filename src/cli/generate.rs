//! Generates shell completions and the man page from the same definitions as `--help`.

use std::io;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::{Args, EXIT_CODES};

const FILES_SECTION: &str = r".SH FILES
.TP
~/.config/weir/config.yaml
The config, unless \-\-config or WEIR_CONFIG names another. None is needed.
.TP
~/.local/state/weir/
Sessions, the ledger, rules, pins, logins and checkpoints. Set WEIR_HOME to keep these and the config in one folder.
.TP
/etc/weir/policy.yaml
An administrator's limits. WEIR_MANAGED_POLICY names an additional file.
";

/// Returns the completion script for `shell`.
pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "weir", &mut script);
    script
}

/// Returns the man page as roff, with a subsection for each command.
pub fn man_page() -> io::Result<Vec<u8>> {
    let weir = Args::command();
    let mut page = Vec::new();
    let man = Man::new(weir.clone().subcommand_value_name("COMMAND"));
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    add_command_sections("weir", &weir, &mut page)?;
    page.extend(format!(".SH EXIT STATUS\n.nf\n{EXIT_CODES}\n.fi\n{FILES_SECTION}").bytes());
    Ok(page)
}

fn add_command_sections(prefix: &str, parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let name = format!("{prefix} {}", command.get_name());
        let man = Man::new(command.clone().disable_help_flag(true).disable_help_subcommand(true));
        let mut text = Vec::new();
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        let body = text.lines().filter(|line| !line.starts_with(".SH") && !line.contains(".ds Aq"));
        page.extend(format!(".SS {name}\n{}\n", Vec::from_iter(body).join("\n")).bytes());
        add_command_sections(&name, command, page)?;
    }
    Ok(())
}
