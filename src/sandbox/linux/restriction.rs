//! What a process does to itself, between its fork and its program, so that the program is confined.

use std::{
    ffi::OsString,
    fs, io,
    os::{fd::AsFd, unix::net::UnixStream},
};

use rustix::{
    fs::{Mode, OFlags},
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities},
};

use super::{broker::filter::Filter, doing, landlock, plan::Restriction, seccomp, wire};

/// Restricts this process and all that it starts.
pub fn restrict(restriction: &Restriction) -> io::Result<()> {
    match restriction {
        Restriction::NoSockets => seccomp::apply(&seccomp::no_sockets()?),
        Restriction::Landlock { read, write, hidden, is_reader } => {
            let is_scoped = landlock::confine(read, write, hidden)?;
            drop_capabilities(!is_reader)?;
            seccomp::apply(&seccomp::without_namespaces(*is_reader, is_scoped)?)
        }
    }
}

/// The same for a command that has a broker and no namespaces.
pub fn restrict_with_broker(
    to_broker: &UnixStream,
    filter: &Filter,
    executable: &[OsString],
    most_processes: u64,
) -> io::Result<()> {
    keep_only_standard_streams()?;
    limit_processes_of_user(most_processes)?;
    be_first_to_go_without_memory();
    drop_capabilities(true)?;
    hand_over_to_broker(to_broker, filter, executable, &[])
}

/// If memory runs out, the kernel then ends a command before anything of the user's.
pub fn be_first_to_go_without_memory() {
    drop(fs::write("/proc/self/oom_score_adj", "500"));
}

/// weir itself may have been left anything by its parent.
fn keep_only_standard_streams() -> io::Result<()> {
    // SAFETY: this closes nothing before the next program starts.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => doing("close inherited files", Err(io::Error::last_os_error())),
    }
}

/// The kernel counts all of the user's processes here, so the limit starts from how many the machine has.
fn limit_processes_of_user(most: u64) -> io::Result<()> {
    let load = fs::read_to_string("/proc/loadavg")?;
    let present =
        load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(u64::MAX);
    let of_user = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    // weir must still be able to start threads, to see that the limit was reached and say so.
    let most = Some(most.saturating_mul(2).saturating_add(present).min(of_user / 10 * 9));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
}

pub fn hand_over_to_broker(
    socket: &UnixStream,
    filter: &Filter,
    executable: &[OsString],
    private_folders: &[&str],
) -> io::Result<()> {
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    doing(
        "forbid writes with Landlock (Linux 5.19 is needed)",
        landlock::leave_all_to_the_broker(executable, private_folders),
    )?;
    let listener = doing(
        "start the file broker (Linux 5.19 is needed, and no other seccomp listener)",
        filter.install(),
    )?;
    wire::send(socket, &(), &[listener.as_fd(), root.as_fd()])
}

/// Root keeps what it needs to work on files of other users, if `keeps_ownership`.
pub fn drop_capabilities(keeps_ownership: bool) -> io::Result<()> {
    let for_root = if keeps_ownership {
        CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER
    } else {
        CapabilitySet::DAC_OVERRIDE
    };
    let kept = if rustix::process::geteuid().is_root() {
        for_root & capabilities(None)?.permitted
    } else {
        CapabilitySet::empty()
    };
    // With no new privileges, not even root's next program gets more than these.
    rustix::thread::set_no_new_privs(true)?;
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}
