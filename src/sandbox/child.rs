//! Describes, starts and stops a child process.

use std::{
    ffi::OsString,
    io::{self, PipeWriter, Write},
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

use super::{ProcessLifetime, keeper, system::ProcessRestriction};

/// How long to wait for a stopped process. One that is stuck in the kernel cannot be killed, and
/// must not hang weir too.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A program to run, with its arguments, environment and working folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub command: OsString,
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
}

/// The child's ends of its stdin, stdout and stderr.
pub struct ChildStreams {
    /// `None` if the child gets no input.
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

impl ChildStreams {
    /// Returns three pipes as the child's streams, followed by weir's ends of stdin, stdout and
    /// stderr.
    pub fn piped() -> io::Result<(Self, pipe::Sender, pipe::Receiver, pipe::Receiver)> {
        let (stdin, to_stdin) = io::pipe()?;
        let (from_stdout, stdout) = io::pipe()?;
        let (from_stderr, stderr) = io::pipe()?;
        let streams =
            Self { stdin: Some(stdin.into()), stdout: stdout.into(), stderr: stderr.into() };
        let sender = pipe::Sender::from_owned_fd(to_stdin.into())?;
        let receiver = |end: io::PipeReader| pipe::Receiver::from_owned_fd(end.into());
        Ok((streams, sender, receiver(from_stdout)?, receiver(from_stderr)?))
    }
}

/// A running child process, sandboxed or not.
///
/// Dropping it kills the process and everything that the process started, unless it is lasting.
pub struct Child {
    handle: ChildHandle,
    /// What must live as long as the process: its proxy access, file broker or temporary folder.
    resources: Vec<Box<dyn Send + Sync>>,
}

/// How weir waits for a child and stops it.
enum ChildHandle {
    /// The child runs under a keeper that weir started. Writing to `lifeline` makes the keeper stop
    /// it, and so does closing that, unless the child is lasting.
    Keeper { keeper: tokio::process::Child, lifeline: Option<PipeWriter> },
    /// A sandbox helper started the child. Its init process or keeper reports the exit code once on
    /// `control`, and kills everything when weir closes its side.
    Socket { control: UnixStream, report: Option<Result<i32, String>> },
}

impl Program {
    /// Sets an environment variable, replacing any earlier value.
    pub fn set_variable(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        super::environment::set(&mut self.env, name, value);
    }

    /// Starts the program outside the sandbox, under a keeper.
    pub fn spawn(&self, streams: ChildStreams) -> io::Result<Child> {
        self.spawn_restricted(streams, None)
    }

    /// Starts the program outside the sandbox, under a keeper that lets it outlive weir.
    pub(super) fn spawn_lasting(&self, streams: ChildStreams) -> io::Result<Child> {
        self.spawn_under_keeper(streams, None, ProcessLifetime::Lasting)
    }

    /// Starts the program under a keeper, which applies `restriction` to it first.
    pub(super) fn spawn_restricted(
        &self,
        streams: ChildStreams,
        restriction: Option<&ProcessRestriction>,
    ) -> io::Result<Child> {
        self.spawn_under_keeper(streams, restriction, ProcessLifetime::Bounded)
    }

    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    fn spawn_under_keeper(
        &self,
        streams: ChildStreams,
        restriction: Option<&ProcessRestriction>,
        lifetime: ProcessLifetime,
    ) -> io::Result<Child> {
        let (keepers_end, lifeline) = io::pipe()?;
        let mut command = Command::new(keeper::executable()?);
        command.arg0(keeper::NAME).arg(keepers_end.as_raw_fd().to_string());
        command.arg(&self.command).args(&self.args).current_dir(&self.cwd).env_clear();
        command.env(keeper::RESTRICTION_VARIABLE, serde_json::to_string(&restriction)?);
        if lifetime == ProcessLifetime::Lasting {
            command.env(keeper::LASTING_VARIABLE, "1");
        }
        for (name, value) in &self.env {
            let prefixed =
                OsString::from_iter([keeper::VARIABLE_PREFIX.as_ref(), name.as_os_str()]);
            command.env(prefixed, value);
        }
        command.stdin(streams.stdin.map_or_else(Stdio::null, Stdio::from));
        command.stdout(streams.stdout).stderr(streams.stderr);
        // SAFETY: between fork and exec this makes a few system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                // In a new session the child cannot read from or draw on the user's terminal.
                rustix::process::setsid()?;
                Ok(fcntl_setfd(&keepers_end, FdFlags::empty())?)
            });
        }
        let handle = ChildHandle::Keeper { keeper: command.spawn()?, lifeline: Some(lifeline) };
        Ok(Child { handle, resources: Vec::new() })
    }
}

impl Child {
    /// Wraps a process that a sandbox helper started, given weir's end of its control socket.
    pub(super) fn from_socket(control: std::os::unix::net::UnixStream) -> io::Result<Self> {
        control.set_nonblocking(true)?;
        let handle = ChildHandle::Socket { control: UnixStream::from_std(control)?, report: None };
        Ok(Self { handle, resources: Vec::new() })
    }

    /// Keeps `resource` alive until the process is stopped or dropped.
    pub(super) fn with_resource(mut self, resource: impl Send + Sync + 'static) -> Self {
        self.resources.push(Box::new(resource));
        self
    }

    /// Waits for the exit code. An error means that the process could not be sandboxed and never
    /// ran, or that its sandbox was killed.
    pub async fn wait(&mut self) -> io::Result<i32> {
        match &mut self.handle {
            ChildHandle::Keeper { keeper, .. } => Ok(keeper.wait().await?.code().unwrap_or(-1)),
            ChildHandle::Socket { control, report } => {
                if report.is_none() {
                    let mut message = [0; 4096];
                    let length = control.read(&mut message).await?;
                    *report = postcard::from_bytes(&message[..length]).ok();
                }
                let killed = || Err("the sandbox was killed from outside weir".into());
                report.get_or_insert_with(killed).clone().map_err(io::Error::other)
            }
        }
    }

    /// Stops the whole process tree, and returns once it is gone or [`STOP_TIMEOUT`] has passed.
    pub async fn stop(&mut self) {
        match &mut self.handle {
            ChildHandle::Keeper { lifeline, .. } => {
                if let Some(mut lifeline) = lifeline.take() {
                    // This fails if the keeper has already exited.
                    drop(lifeline.write_all(&[0]));
                }
            }
            ChildHandle::Socket { control, .. } => drop(control.shutdown().await),
        }
        drop(tokio::time::timeout(STOP_TIMEOUT, self.wait()).await);
        self.resources.clear();
    }
}
