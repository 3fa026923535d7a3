//! A running process, and starting one under a keeper.

use std::{
    ffi::OsString,
    io::{self, PipeWriter},
    os::fd::{AsRawFd, OwnedFd},
    process::Stdio,
    time::Duration,
};

use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixStream, unix::pipe},
    process::Command,
};

use super::{keeper, system::Restriction};

/// A process stuck in the kernel cannot be killed, and must not hang weir too.
const LONGEST_END: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub command: OsString,
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
}

/// The child's ends of its standard streams.
pub struct Streams {
    /// Absent for no input.
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

impl Streams {
    /// No input, and both outputs in one pipe, so that their order is kept.
    pub(super) fn collecting() -> io::Result<(Self, pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let streams =
            Self { stdin: None, stdout: writer.try_clone()?.into(), stderr: writer.into() };
        Ok((streams, pipe::Receiver::from_owned_fd(reader.into())?))
    }

    /// With weir's ends of stdin, stdout and stderr.
    pub fn piped() -> io::Result<(Self, pipe::Sender, pipe::Receiver, pipe::Receiver)> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let streams =
            Self { stdin: Some(stdin.0.into()), stdout: stdout.1.into(), stderr: stderr.1.into() };
        let reading = |end: io::PipeReader| pipe::Receiver::from_owned_fd(end.into());
        Ok((
            streams,
            pipe::Sender::from_owned_fd(stdin.1.into())?,
            reading(stdout.0)?,
            reading(stderr.0)?,
        ))
    }
}

/// Dropping it ends the process and everything that the process started.
pub struct Child {
    tie: Tie,
    /// What must last as long as it does: its pass for the proxy, its broker or its temporary folder.
    belongings: Vec<Box<dyn Send + Sync>>,
}

enum Tie {
    Kept {
        keeper: tokio::process::Child,
        lifeline: Option<PipeWriter>,
    },
    /// Its init or keeper reports once on this socket, and ends everything when weir's side closes.
    Confined {
        control: UnixStream,
        report: Option<Result<i32, String>>,
    },
}

impl Program {
    pub fn set_variable(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        super::environment::set(&mut self.env, name, value);
    }

    pub fn spawn(&self, streams: Streams) -> io::Result<Child> {
        self.spawn_restricted(streams, None)
    }

    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    pub(super) fn spawn_restricted(
        &self,
        streams: Streams,
        restriction: Option<&Restriction>,
    ) -> io::Result<Child> {
        let (keepers_end, lifeline) = io::pipe()?;
        let mut command = Command::new(keeper::executable()?);
        command.arg0(keeper::NAME).arg(keepers_end.as_raw_fd().to_string());
        command.arg(&self.command).args(&self.args).current_dir(&self.cwd).env_clear();
        command.env(keeper::RESTRICTION, serde_json::to_string(&restriction)?);
        for (name, value) in &self.env {
            command.env(
                OsString::from_iter([keeper::VARIABLE_PREFIX.as_ref(), name.as_os_str()]),
                value,
            );
        }
        command
            .stdin(streams.stdin.map_or_else(Stdio::null, Stdio::from))
            .stdout(streams.stdout)
            .stderr(streams.stderr);
        // SAFETY: between fork and exec this makes a few system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                // A session of its own has no terminal to read from or to draw on.
                rustix::process::setsid()?;
                Ok(fcntl_setfd(&keepers_end, FdFlags::empty())?)
            });
        }
        Ok(Child {
            tie: Tie::Kept { keeper: command.spawn()?, lifeline: Some(lifeline) },
            belongings: Vec::new(),
        })
    }
}

impl Child {
    pub(super) fn confined(control: std::os::unix::net::UnixStream) -> io::Result<Self> {
        control.set_nonblocking(true)?;
        Ok(Self {
            tie: Tie::Confined { control: UnixStream::from_std(control)?, report: None },
            belongings: Vec::new(),
        })
    }

    pub(super) fn owning(mut self, belonging: impl Send + Sync + 'static) -> Self {
        self.belongings.push(Box::new(belonging));
        self
    }

    /// Its exit code. An error means that it could not be confined, and so never ran.
    pub async fn wait(&mut self) -> io::Result<i32> {
        match &mut self.tie {
            Tie::Kept { keeper, .. } => Ok(keeper.wait().await?.code().unwrap_or(-1)),
            Tie::Confined { control, report } => {
                if report.is_none() {
                    let mut message = [0; 4096];
                    let length = control.read(&mut message).await?;
                    *report = postcard::from_bytes(&message[..length]).ok();
                }
                report
                    .get_or_insert_with(|| Err("the sandbox was ended from outside".into()))
                    .clone()
                    .map_err(io::Error::other)
            }
        }
    }

    /// Ends the whole tree, and returns once it is gone.
    pub async fn end(&mut self) {
        match &mut self.tie {
            Tie::Kept { lifeline, .. } => *lifeline = None,
            Tie::Confined { control, .. } => drop(control.shutdown().await),
        }
        drop(tokio::time::timeout(LONGEST_END, self.wait()).await);
        self.belongings.clear();
    }
}
