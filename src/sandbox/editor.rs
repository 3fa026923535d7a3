//! The user's own editor, on their terminal.

use std::{env, io, path::Path};

use super::programs::trusted_command;

/// Returns whether it left without an error.
pub async fn edit(file: &Path) -> io::Result<bool> {
    let named = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| env::var(name).ok());
    let editor =
        named.into_iter().find(|editor| !editor.trim().is_empty()).unwrap_or_else(|| "vi".into());
    // The variable is a command line, as git reads it. It starts away from the repository's own editor config.
    let mut command = tokio::process::Command::from(trusted_command("sh")?);
    command
        .arg("-c")
        .arg(format!("{editor} \"$1\""))
        .arg("sh")
        .arg(file)
        .current_dir(file.parent().unwrap_or(file));
    Ok(command.kill_on_drop(true).status().await?.success())
}
