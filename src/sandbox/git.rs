//! weir's own git calls, which run nothing that a repository names.

use std::{io, path::Path, process::Stdio, time::Duration};

use tokio::process::Command;

/// A repository can make git read a FIFO.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The output of `git ARGS`. Only for subcommands that apply no filter, such as `config`.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
pub async fn git(folder: &Path, args: &[&str]) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    command
        .args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*", "--no-pager", "-C"])
        .arg(folder)
        .args(args);
    // Started elsewhere, so that a relative entry in PATH cannot find a `git` in the repository.
    let output = command.current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, output).await??;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(output.stdout)
}
