//! weir's own git calls, which run nothing that a repository names.

use std::{fs::File, io, path::Path, process::Stdio, sync::mpsc, thread, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::programs::trusted_command;

/// A repository can make git read a FIFO.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The output of `git ARGS`. It blocks. Only for subcommands that apply no filter, such as `config` and `ls-files`.
pub fn git(folder: &Path, args: &[&str]) -> io::Result<Vec<u8>> {
    git_with(folder, args, &[], None)
}

/// The same, with more variables and with a file as its input.
pub fn git_with(
    folder: &Path,
    args: &[&str],
    variables: &[(&str, &Path)],
    input: Option<File>,
) -> io::Result<Vec<u8>> {
    let mut command = trusted_command("git")?;
    command
        .args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*", "--no-pager", "-C"])
        .arg(folder)
        .args(args)
        .env("GIT_NO_LAZY_FETCH", "1");
    let child = command
        .current_dir("/")
        .envs(variables.iter().copied())
        .stdin(input.map_or_else(Stdio::null, Stdio::from))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (pid, (sender, done)) = (Pid::from_child(&child), mpsc::channel());
    thread::spawn(move || sender.send(child.wait_with_output()));
    let output = done.recv_timeout(TIMEOUT).map_err(|_| {
        let _ = kill_process(pid, Signal::KILL);
        io::Error::other("git did not answer")
    })??;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(output.stdout)
}
