//! weir's own git calls, which run nothing that a repository names.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::sync::Locked;

/// A repository can make git read a FIFO.
const TIMEOUT: Duration = Duration::from_secs(10);

static WRITABLE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A command can write in `folder`, so no `git` is taken from there, or by a link there.
pub fn distrust(folder: &Path) {
    WRITABLE.locked().insert(folder.into());
}

/// The output of `git ARGS`. It blocks. Only for subcommands that apply no filter, such as `config` and `ls-files`.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
pub fn git(folder: &Path, args: &[&str]) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    command
        .args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*", "--no-pager", "-C"])
        .arg(folder)
        .args(args);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_writable =
        |path: &Path| WRITABLE.locked().iter().any(|writable| path.starts_with(writable));
    let outside = std::env::split_paths(&path).filter(|entry| {
        let mut steps = entry.ancestors().filter_map(|step| step.canonicalize().ok());
        entry.is_absolute() && !steps.any(|real| is_writable(&real))
    });
    command
        .env("PATH", std::env::join_paths(outside).map_err(io::Error::other)?)
        .env("GIT_NO_LAZY_FETCH", "1");
    let child = command
        .current_dir("/")
        .stdin(Stdio::null())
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
