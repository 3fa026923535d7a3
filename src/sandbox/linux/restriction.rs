//! The steps by which a process sandboxes itself between `fork` and `exec`.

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

use super::{
    broker::filter::BrokerFilter, landlock, os_result, plan::ProcessRestriction, seccomp, try_to,
    wire,
};

/// Restricts this process and all that it starts.
pub fn restrict(restriction: &ProcessRestriction) -> io::Result<()> {
    match restriction {
        ProcessRestriction::NoSockets => seccomp::apply(&seccomp::no_sockets()?),
        ProcessRestriction::Landlock { read, write, hidden, is_reader } => {
            let is_scoped = landlock::restrict_to_paths(read, write, hidden)?;
            drop_capabilities(!is_reader)?;
            seccomp::apply(&seccomp::for_landlock_alone(*is_reader, is_scoped)?)
        }
    }
}

/// Restricts this process, and all that it starts, as a command with a broker and no namespaces.
pub fn restrict_with_broker(
    to_broker: &UnixStream,
    filter: &BrokerFilter,
    executable: &[OsString],
    max_processes: u64,
) -> io::Result<()> {
    keep_only_standard_streams()?;
    limit_processes_of_user(max_processes)?;
    raise_oom_score();
    drop_capabilities(true)?;
    hand_over_to_broker(to_broker, filter, executable, &[])
}

/// Makes the kernel kill this process and its children before the user's if memory runs out.
pub fn raise_oom_score() {
    drop(fs::write("/proc/self/oom_score_adj", "500"));
}

/// Marks every other descriptor close-on-exec, since weir may have inherited anything.
fn keep_only_standard_streams() -> io::Result<()> {
    // SAFETY: this closes nothing before the next program starts.
    let result =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    try_to("close inherited files", os_result(result).map(drop))
}

/// Limits the number of processes. Without a user namespace the kernel counts all of the user's, so
/// the number already running on the machine is added.
fn limit_processes_of_user(max: u64) -> io::Result<()> {
    let load = fs::read_to_string("/proc/loadavg")?;
    let running =
        load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(u64::MAX);
    let user_limit = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    // weir must still be able to start threads, to see that the limit was reached and say so.
    let limit = Some(max.saturating_mul(2).saturating_add(running).min(user_limit / 10 * 9));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?)
}

/// Applies Landlock and the broker's seccomp filter to this process. Then sends the broker, over
/// `socket`, the filter's listener and this process's root folder.
pub fn hand_over_to_broker(
    socket: &UnixStream,
    filter: &BrokerFilter,
    executable: &[OsString],
    private_folders: &[&str],
) -> io::Result<()> {
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let restricted = landlock::forbid_direct_writes(executable, private_folders);
    try_to("forbid writes with Landlock (Linux 5.19 is needed)", restricted)?;
    let action = "start the file broker (Linux 5.19 is needed, and no other seccomp listener)";
    let listener = try_to(action, filter.install())?;
    wire::send(socket, &(), &[listener.as_fd(), root.as_fd()])
}

/// Drops this thread's capabilities for good. Root keeps `DAC_OVERRIDE` and, if `keeps_ownership`,
/// also `CHOWN` and `FOWNER`, which it needs to work on other users' files.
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
    let inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?)
}
