//! weir's side of the holder: a helper process that owns a session's namespaces and starts each command in them.

use std::{
    collections::BTreeSet,
    fs, io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Mutex,
};

use rustix::process::{getegid, geteuid};

use super::{
    doing,
    helper::Helper,
    loopback::listeners_in_network_of,
    plan::{Backing, CommandPlan, Stage},
    wire::{self, Reply, Request, SocketKind},
    zygote,
};
use crate::{sandbox::Streams, sync::Locked};

pub struct Holder(Mutex<Helper>);

impl Holder {
    /// Returns it with what became of each overlay. It blocks.
    pub fn start(stage: &Stage) -> io::Result<(Self, Vec<Backing>)> {
        let helper = Helper::start(zygote::NAME)?;
        reply(&helper.socket)?;
        doing("map user ids into a user namespace", map_ids(helper.pid))?;
        wire::send(&helper.socket, stage, &[])?;
        reply(&helper.socket)?;
        let (backings, _) = wire::receive(&helper.socket)?;
        Ok((Self(helper.into()), backings))
    }

    /// Returns the socket on which the command's init reports.
    pub fn spawn(
        &self,
        plan: &CommandPlan,
        streams: Streams,
        to_broker: Option<UnixStream>,
    ) -> io::Result<UnixStream> {
        self.0.locked().send_command(&Request::Spawn(plan), streams, to_broker)
    }

    pub fn is_running(&self) -> bool {
        self.0.locked().is_running()
    }

    pub fn socket(&self, kind: SocketKind) -> io::Result<OwnedFd> {
        let helper = self.0.locked();
        wire::send(&helper.socket, &Request::<()>::Socket(kind), &[])?;
        reply(&helper.socket)?.pop().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    pub fn listening_ports(&self) -> BTreeSet<u16> {
        let pid = self.0.locked().pid;
        listeners_in_network_of(&pid.to_string()).iter().map(|found| found.port).collect()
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
