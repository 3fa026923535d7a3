//! Starting a process under a keeper.

use std::{
    ffi::OsString,
    io::{self, PipeWriter},
    os::fd::AsRawFd,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use super::keeper;

/// A process stuck in the kernel cannot be killed, and must not hang weir too.
const LONGEST_END: Duration = Duration::from_secs(3);

pub struct Program {
    pub command: OsString,
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
}

/// Dropping it ends the process and everything that the process started.
pub struct Child {
    keeper: tokio::process::Child,
    lifeline: Option<PipeWriter>,
}

impl Program {
    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    pub(super) fn spawn(&self, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
        let (keepers_end, lifeline) = io::pipe()?;
        let mut command = Command::new(keeper::executable()?);
        command
            .arg0(keeper::NAME)
            .arg(keepers_end.as_raw_fd().to_string())
            .arg(&self.command)
            .args(&self.args);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.cwd);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        // SAFETY: between fork and exec this makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                // A session of its own has no terminal to read from or to draw on.
                rustix::process::setsid()?;
                Ok(fcntl_setfd(&keepers_end, FdFlags::empty())?)
            });
        }
        Ok(Child { keeper: command.spawn()?, lifeline: Some(lifeline) })
    }

    pub fn spawn_piped(&self) -> io::Result<(Child, ChildStdin, ChildStdout, ChildStderr)> {
        let mut child = self.spawn(Stdio::piped(), Stdio::piped(), Stdio::piped())?;
        match (child.keeper.stdin.take(), child.keeper.stdout.take(), child.keeper.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, stdin, stdout, stderr)),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

impl Child {
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.keeper.wait().await
    }

    /// Ends the whole tree, and returns once it is gone.
    pub async fn end(&mut self) {
        self.lifeline = None;
        let _ = tokio::time::timeout(LONGEST_END, self.keeper.wait()).await;
    }
}
