//! The holder process, which owns a session's namespaces and forks an init process for each
//! command.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    thread::{UnshareFlags, unshare_unsafe},
};

use super::{
    broker::filter::BrokerFilter,
    init, landlock, os_result,
    plan::{CommandPlan, StagePlan},
    seccomp, stage, try_to,
    wire::{self, HolderReply, HolderRequest, SocketKind},
};

/// The `argv[0]` that makes weir run as a holder.
pub const NAME: &str = "weir-sandbox";

/// Sets up the namespaces, and answers weir's requests until it closes `socket`. An error is sent
/// to weir.
pub fn serve(socket: &UnixStream) -> io::Result<()> {
    set_up_and_serve(socket)
        .or_else(|error| wire::send(socket, &HolderReply::Err(error.to_string()), &[]))
}

fn set_up_and_serve(socket: &UnixStream) -> io::Result<()> {
    // Leave the terminal's session, so that only weir receives Ctrl+C.
    rustix::process::setsid()?;
    // SAFETY: this process has one thread, and the table of descriptors is not among what is
    // unshared.
    try_to("make a user namespace", unsafe { unshare_unsafe(UnshareFlags::NEWUSER) })?;
    wire::send(socket, &HolderReply::Ok(()), &[])?;
    let (stage, _) = wire::receive::<StagePlan>(socket)?;
    // SAFETY: as above.
    try_to("make mount and network namespaces", unsafe {
        unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET)
    })?;
    let backings = stage::build(&stage)?;
    super::restriction::raise_oom_score();
    // Each init process inherits this filter.
    seccomp::apply(&seccomp::with_usual_sockets(landlock::can_restrict_sockets())?)?;
    let filter = BrokerFilter::in_namespaces();
    // SAFETY: this installs no handler. The kernel now reaps each init process.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    wire::send(socket, &HolderReply::Ok(()), &[])?;
    wire::send(socket, &backings, &[])?;

    while let Ok((request, fds)) = wire::receive::<HolderRequest<CommandPlan>>(socket) {
        match request {
            HolderRequest::Spawn(plan) => {
                stage::refresh(&plan.mounts, &stage, &backings);
                fork_init(&plan, fds, &filter);
            }
            HolderRequest::Socket(kind) => {
                let (family, kind) = match kind {
                    SocketKind::Tcp { is_v6: true } => (AddressFamily::INET6, SocketType::STREAM),
                    SocketKind::Tcp { is_v6: false } => (AddressFamily::INET, SocketType::STREAM),
                    SocketKind::Udp => (AddressFamily::INET, SocketType::DGRAM),
                };
                let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
                match socket_with(family, kind, flags, None) {
                    Ok(made) => wire::send(socket, &HolderReply::Ok(()), &[made.as_fd()])?,
                    Err(error) => wire::send(socket, &HolderReply::Err(error.to_string()), &[])?,
                }
            }
        }
    }
    Ok(())
}

/// Forks the init process of one command, in new mount, PID and IPC namespaces.
fn fork_init(plan: &CommandPlan, mut fds: Vec<OwnedFd>, filter: &BrokerFilter) {
    let control = UnixStream::from(fds.remove(0));
    let flags = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::SIGCHLD;
    // SAFETY: with no new stack this is a fork, of a process with one thread that holds no lock.
    let pid = unsafe { libc::syscall(libc::SYS_clone, libc::c_long::from(flags), 0, 0, 0, 0) };
    match try_to("make a PID namespace", os_result(pid)) {
        Ok(0) => init::run(plan, &control, fds, filter),
        Ok(_) => {}
        Err(error) => init::report_exit(&control, Err(error)),
    }
}
