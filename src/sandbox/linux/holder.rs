//! weir's side of the holder: a helper process that owns a session's namespaces and starts each command in them.

use std::{
    collections::BTreeSet,
    fs, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
    sync::Mutex,
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{getegid, geteuid},
};

use super::{
    doing,
    loopback::listeners_in_network_of,
    plan::{Backing, CommandPlan, Stage},
    wire::{self, Reply, Request, SocketKind},
    zygote,
};
use crate::{
    sandbox::{Streams, keeper},
    sync::Locked,
};

/// It leaves when its socket closes.
pub struct Holder {
    socket: Mutex<UnixStream>,
    pid: u32,
}

impl Holder {
    /// Returns it with what became of each overlay. It blocks.
    #[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
    pub fn start(stage: &Stage) -> io::Result<(Self, Vec<Backing>)> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(keeper::executable()?);
        command
            .arg0(zygote::NAME)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut process = command.current_dir("/").spawn()?;
        drop(command);
        let pid = process.id();
        thread::spawn(move || process.wait());
        reply(&socket)?;
        doing("map user ids into a user namespace", map_ids(pid))?;
        wire::send(&socket, stage, &[])?;
        reply(&socket)?;
        let (backings, _) = wire::receive(&socket)?;
        Ok((Self { socket: Mutex::new(socket), pid }, backings))
    }

    /// Returns the socket on which the command's init reports.
    pub fn spawn(
        &self,
        plan: &CommandPlan,
        streams: Streams,
        to_broker: Option<UnixStream>,
    ) -> io::Result<UnixStream> {
        let (control, theirs) = UnixStream::pair()?;
        let fds: Vec<_> = [theirs.as_fd()]
            .into_iter()
            .chain(to_broker.as_ref().map(AsFd::as_fd))
            .chain([streams.stdout.as_fd(), streams.stderr.as_fd()])
            .chain(streams.stdin.as_ref().map(AsFd::as_fd))
            .collect();
        doing("reach the sandbox", wire::send(&self.socket.locked(), &Request::Spawn(plan), &fds))?;
        Ok(control)
    }

    /// It says nothing unasked, so anything to read on its socket is its end.
    pub fn is_running(&self) -> bool {
        let socket = self.socket.locked();
        poll(&mut [PollFd::new(&*socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }

    pub fn socket(&self, kind: SocketKind) -> io::Result<OwnedFd> {
        let socket = self.socket.locked();
        wire::send(&socket, &Request::<()>::Socket(kind), &[])?;
        reply(&socket)?.pop().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    pub fn listening_ports(&self) -> BTreeSet<u16> {
        listeners_in_network_of(&self.pid.to_string()).iter().map(|found| found.port).collect()
    }
}

fn reply(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (reply, fds) = wire::receive::<Reply>(socket)?;
    reply.map(|()| fds).map_err(io::Error::other)
}

/// Every id stays itself. Root needs all of them, or `tar x` and another user's workspace fail.
fn map_ids(pid: u32) -> io::Result<()> {
    for (map, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let path = format!("/proc/{pid}/{map}");
        let range = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [first, _, count] => Some(format!("{first} {first} {count}\n")),
            _ => None,
        };
        let all = || {
            fs::write(
                &path,
                fs::read_to_string(format!("/proc/self/{map}"))?
                    .lines()
                    .filter_map(range)
                    .collect::<String>(),
            )
        };
        if !geteuid().is_root() || all().is_err() {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
            fs::write(&path, format!("{own} {own} 1\n"))?;
        }
    }
    Ok(())
}
