//! Completions and the man page, from the same definition as `--help`.

use std::io;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::Args;

const MORE: &str = r".SH FILES
.TP
~/.config/weir/config.yaml
The config, unless \-\-config or WEIR_CONFIG names another. None is needed.
.TP
~/.local/state/weir/
Sessions, the ledger, rules, pins, logins and checkpoints. WEIR_HOME names one folder for these and the config.
.TP
/etc/weir/policy.yaml
An administrator's limits. WEIR_MANAGED_POLICY names a further file.
";

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "weir", &mut script);
    script
}

/// One page, with a part for each command.
pub fn man_page() -> io::Result<Vec<u8>> {
    let (weir, mut page) = (Args::command(), Vec::new());
    let man = Man::new(weir.clone().subcommand_value_name("COMMAND"));
    [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ]
    .iter()
    .try_for_each(|render| render(&man, &mut page))?;
    page.extend(b".SH COMMANDS\n");
    commands("weir", &weir, &mut page)?;
    page.extend(format!(".SH EXIT STATUS\n.nf\n{}\n.fi\n{MORE}", super::args::EXIT_CODES).bytes());
    Ok(page)
}

fn commands(prefix: &str, parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let name = format!("{prefix} {}", command.get_name());
        let man = Man::new(command.clone().disable_help_flag(true).disable_help_subcommand(true));
        let mut text = Vec::new();
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        let body = text.lines().filter(|line| !line.starts_with(".SH") && !line.contains(".ds Aq"));
        page.extend(format!(".SS {name}\n{}\n", Vec::from_iter(body).join("\n")).bytes());
        commands(&name, command, page)?;
    }
    Ok(())
}
