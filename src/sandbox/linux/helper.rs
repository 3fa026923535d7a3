//! weir's end of a helper process that starts commands. It is small and has one thread, so forking it is quick and
//! safe, which forking weir is not.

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

use super::{doing, wire};
use crate::sandbox::{Streams, keeper};

/// The process leaves when this is dropped.
pub struct Helper {
    pub socket: UnixStream,
    pub pid: u32,
}

impl Helper {
    /// Starts a second copy of weir with `name` as its `argv[0]`, and the other end of the socket as its stdin.
    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    pub fn start(name: &str) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(keeper::executable()?);
        command
            .arg0(name)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut process = command.current_dir("/").spawn()?;
        let pid = process.id();
        thread::spawn(move || process.wait());
        Ok(Self { socket, pid })
    }

    /// Asks it to start a command. Returns the socket on which the command's end is reported.
    pub fn send_command(
        &self,
        request: &impl Serialize,
        streams: Streams,
        to_broker: Option<UnixStream>,
    ) -> io::Result<UnixStream> {
        let (control, theirs) = UnixStream::pair()?;
        let descriptors: Vec<_> = [theirs.as_fd()]
            .into_iter()
            .chain(to_broker.as_ref().map(AsFd::as_fd))
            .chain([streams.stdout.as_fd(), streams.stderr.as_fd()])
            .chain(streams.stdin.as_ref().map(AsFd::as_fd))
            .collect();
        doing("reach the sandbox", wire::send(&self.socket, request, &descriptors))?;
        Ok(control)
    }

    /// It says nothing unasked, so anything to read on its socket is its end.
    pub fn is_running(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }
}
