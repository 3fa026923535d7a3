//! Starting a helper process, and sending it commands to run.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
    thread,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use super::{try_to, wire};
use crate::sandbox::{ChildStreams, keeper};

/// weir's handle on a holder or a starter. The process exits when this is dropped.
///
/// Commands are forked from a helper because it is small and has one thread. That makes forking it
/// quick and safe, which forking weir is not.
pub struct HelperProcess {
    pub socket: UnixStream,
    pub pid: u32,
}

impl HelperProcess {
    /// Starts a second copy of weir with `name` as its `argv[0]`, and the other end of the socket
    /// as its stdin.
    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    pub fn start(name: &str) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(keeper::executable()?);
        command.arg0(name).env_clear().current_dir("/");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let mut process = command.spawn()?;
        let pid = process.id();
        thread::spawn(move || process.wait());
        Ok(Self { socket, pid })
    }

    /// Asks the helper to start a command. Returns the control socket, on which the command's exit
    /// code is reported.
    pub fn send_command(
        &self,
        request: &impl Serialize,
        streams: ChildStreams,
        to_broker: Option<UnixStream>,
    ) -> io::Result<UnixStream> {
        let (control, theirs) = UnixStream::pair()?;
        let descriptors: Vec<_> = [theirs.as_fd()]
            .into_iter()
            .chain(to_broker.as_ref().map(AsFd::as_fd))
            .chain([streams.stdout.as_fd(), streams.stderr.as_fd()])
            .chain(streams.stdin.as_ref().map(AsFd::as_fd))
            .collect();
        try_to("contact the sandbox helper", wire::send(&self.socket, request, &descriptors))?;
        Ok(control)
    }

    /// Whether the helper is still running. It only ever replies to requests, so a readable socket
    /// means that it has exited.
    pub fn is_running(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }
}
