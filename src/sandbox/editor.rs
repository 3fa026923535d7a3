//! Opens a file in the user's editor, on their terminal.

use std::{env, io, path::Path};

use super::programs::trusted_command;

/// Opens `file` in `$VISUAL`, `$EDITOR` or `vi`, and waits. Returns whether the editor exited
/// successfully.
pub async fn open_editor(file: &Path) -> io::Result<bool> {
    let mut configured = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| env::var(name).ok());
    let editor = configured.find(|editor| !editor.trim().is_empty()).unwrap_or_else(|| "vi".into());
    // As in git, the variable is a command line.
    let mut command = tokio::process::Command::from(trusted_command("sh")?);
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file);
    // Starting outside the repository keeps the editor from loading the repository's editor config.
    command.current_dir(file.parent().unwrap_or(file));
    Ok(command.kill_on_drop(true).status().await?.success())
}
