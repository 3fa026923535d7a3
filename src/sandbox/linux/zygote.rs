//! The holder itself: the helper that owns a session's namespaces, and forks an init for each command.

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
    broker::filter::Filter,
    doing, init, landlock,
    plan::{CommandPlan, Stage},
    seccomp, stage,
    wire::{self, Reply, Request, SocketKind},
};

/// The `argv[0]` under which weir is a holder.
pub const NAME: &str = "weir-sandbox";

pub fn serve(socket: &UnixStream) -> io::Result<()> {
    hold(socket).or_else(|error| wire::send(socket, &Reply::Err(error.to_string()), &[]))
}

fn hold(socket: &UnixStream) -> io::Result<()> {
    // Away from the terminal, whose Ctrl+C is weir's to act on.
    rustix::process::setsid()?;
    // SAFETY: this process has one thread, and the table of descriptors is not among what is unshared.
    doing("make a user namespace", unsafe { unshare_unsafe(UnshareFlags::NEWUSER) })?;
    wire::send(socket, &Reply::Ok(()), &[])?;
    let (stage, _) = wire::receive::<Stage>(socket)?;
    // SAFETY: as above.
    doing("make mount and network namespaces", unsafe {
        unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET)
    })?;
    let backings = stage::build(&stage)?;
    super::restriction::be_first_to_go_without_memory();
    // Each init inherits it.
    seccomp::apply(&seccomp::with_usual_sockets(landlock::can_guard_sockets())?)?;
    let filter = Filter::in_namespaces();
    // SAFETY: this installs no code. The kernel now reaps each init.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    wire::send(socket, &Reply::Ok(()), &[])?;
    wire::send(socket, &backings, &[])?;

    while let Ok((request, fds)) = wire::receive::<Request<CommandPlan>>(socket) {
        match request {
            Request::Spawn(plan) => {
                stage::refresh(&plan.mounts, &stage, &backings);
                spawn(&plan, fds, &filter);
            }
            Request::Socket(kind) => {
                let (family, kind) = match kind {
                    SocketKind::Tcp { is_v6: true } => (AddressFamily::INET6, SocketType::STREAM),
                    SocketKind::Tcp { is_v6: false } => (AddressFamily::INET, SocketType::STREAM),
                    SocketKind::Udp => (AddressFamily::INET, SocketType::DGRAM),
                };
                match socket_with(family, kind, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)
                {
                    Ok(made) => wire::send(socket, &Reply::Ok(()), &[made.as_fd()])?,
                    Err(error) => wire::send(socket, &Reply::Err(error.to_string()), &[])?,
                }
            }
        }
    }
    Ok(())
}

fn spawn(plan: &CommandPlan, mut fds: Vec<OwnedFd>, filter: &Filter) {
    let control = UnixStream::from(fds.remove(0));
    let flags = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::SIGCHLD;
    // SAFETY: with no new stack this is a fork, of a process with one thread that holds no lock.
    match unsafe { libc::syscall(libc::SYS_clone, libc::c_long::from(flags), 0, 0, 0, 0) } {
        0 => init::run(plan, &control, fds, filter),
        ..0 => {
            init::report(&control, doing("make a PID namespace", Err(io::Error::last_os_error())))
        }
        _ => {}
    }
}
