//! weir's side of the holder. `holder_process` has the other side.

use std::{
    collections::BTreeSet,
    fs, io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Mutex,
};

use rustix::process::{getegid, geteuid};

use super::{
    helper::HelperProcess,
    holder_process,
    loopback::listeners_in_network_of,
    plan::{CommandPlan, OverlayBacking, StagePlan},
    try_to,
    wire::{self, HolderReply, HolderRequest, SocketKind},
};
use crate::{sandbox::ChildStreams, sync::Locked};

/// A handle on the holder: the helper process that owns a session's namespaces and starts each
/// command in them.
pub struct NamespaceHolder(Mutex<HelperProcess>);

impl NamespaceHolder {
    /// Starts a holder and blocks until it has built `stage`. Also returns the backing of each
    /// overlay.
    pub fn start(stage: &StagePlan) -> io::Result<(Self, Vec<OverlayBacking>)> {
        let helper = HelperProcess::start(holder_process::NAME)?;
        receive_reply(&helper.socket)?;
        try_to("map user ids into a user namespace", map_ids(helper.pid))?;
        wire::send(&helper.socket, stage, &[])?;
        receive_reply(&helper.socket)?;
        let (backings, _) = wire::receive(&helper.socket)?;
        Ok((Self(helper.into()), backings))
    }

    /// Starts a command. Returns the socket on which its init process reports the exit code.
    pub fn spawn(
        &self,
        plan: &CommandPlan,
        streams: ChildStreams,
        to_broker: Option<UnixStream>,
    ) -> io::Result<UnixStream> {
        self.0.locked().send_command(&HolderRequest::Spawn(plan), streams, to_broker)
    }

    /// Whether the holder process is still running.
    pub fn is_running(&self) -> bool {
        self.0.locked().is_running()
    }

    /// Creates a non-blocking socket in the sandbox's private network.
    pub fn socket(&self, kind: SocketKind) -> io::Result<OwnedFd> {
        let helper = self.0.locked();
        wire::send(&helper.socket, &HolderRequest::<()>::Socket(kind), &[])?;
        receive_reply(&helper.socket)?.pop().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// Returns the TCP ports that have a listener in the private network.
    pub fn listening_ports(&self) -> BTreeSet<u16> {
        let pid = self.0.locked().pid;
        listeners_in_network_of(&pid.to_string()).iter().map(|found| found.port).collect()
    }
}

fn receive_reply(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (reply, fds) = wire::receive::<HolderReply>(socket)?;
    reply.map(|()| fds).map_err(io::Error::other)
}

/// Maps user and group ids to themselves in the holder's user namespace. Root needs all of them, or
/// `tar x` and working in another user's workspace would fail.
fn map_ids(pid: u32) -> io::Result<()> {
    for (map, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let path = format!("/proc/{pid}/{map}");
        let range = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [first, _, count] => Some(format!("{first} {first} {count}\n")),
            _ => None,
        };
        let map_all = || {
            let own_map = fs::read_to_string(format!("/proc/self/{map}"))?;
            fs::write(&path, own_map.lines().filter_map(range).collect::<String>())
        };
        if !geteuid().is_root() || map_all().is_err() {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
            fs::write(&path, format!("{own} {own} 1\n"))?;
        }
    }
    Ok(())
}
