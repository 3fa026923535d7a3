//! Seccomp filters that deny the system calls which could bypass namespaces or Landlock. Each
//! denied call fails with `EPERM`.

use std::{collections::BTreeMap, env::consts::ARCH, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

/// The calls to deny, each with the conditions for that. An empty list denies the call always.
type SeccompRules = BTreeMap<i64, Vec<SeccompRule>>;

/// The calls that every filter denies. They reach the user's keyrings or the kernel's own state,
/// or, like io_uring, do things that no filter sees.
const ALWAYS_DENIED: [i64; 9] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

/// The number of `fchmodat2`, which is the same on every architecture.
pub const SYS_FCHMODAT2: i64 = 452;

/// The calls that set a file's permissions, owner, times or extended attributes. Landlock covers
/// none of them.
pub const SETTING_ATTRIBUTES: &[i64] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    SYS_FCHMODAT2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// The calls for System V shared memory, semaphores and queues.
pub const SYSTEM_V_CALLS: &[i64] = &[
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
];

/// The calls whose first argument is a process, or 0 for the caller.
pub const ABOUT_A_PROCESS: &[i64] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

/// Other calls with lasting effects that Landlock does not cover: message queues, another process's
/// priority, and the newest ways to set attributes.
const DENIED_TO_READERS: [i64; 7] = [
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
    // setxattrat, removexattrat and file_setattr have these numbers everywhere.
    463,
    466,
    469,
];

const SIGNALS: [i64; 6] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_pidfd_send_signal,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

/// Whether weir can stop a process from opening sockets, which needs an architecture that it can
/// build seccomp filters for.
pub fn can_cut_off() -> bool {
    TargetArch::try_from(ARCH).is_ok()
}

/// Returns the filter for a command with namespaces or a broker, which allows only the usual socket
/// families. Others, such as a virtual machine's link to its host, ignore network namespaces.
///
/// A datagram can be sent to any Unix socket with no `connect` for the broker to see. So unless
/// Landlock can stop that, Unix datagram sockets are denied too.
pub fn with_usual_sockets(can_landlock_guard_sockets: bool) -> io::Result<BpfProgram> {
    let mut rules = denying(&ALWAYS_DENIED);
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let mut sockets = vec![none_of(0, families.map(|family| family as u64))?];
    if !can_landlock_guard_sockets {
        sockets.extend(unix_datagram_sockets()?);
        rules.insert(libc::SYS_socketpair, unix_datagram_sockets()?);
    }
    rules.insert(libc::SYS_socket, sockets);
    compile(rules)
}

/// Returns a filter that denies every socket except a connected pair.
pub fn no_sockets() -> io::Result<BpfProgram> {
    compile(socketless()?)
}

/// Returns the filter for a command that is sandboxed by Landlock alone. One with `read` access is
/// also denied the network and every change that Landlock does not cover.
pub fn for_landlock_alone(is_reader: bool, are_signals_scoped: bool) -> io::Result<BpfProgram> {
    if !is_reader {
        // The network is allowed, but Unix sockets, which lead to the host's services, are not.
        let mut rules = denying(&ALWAYS_DENIED);
        let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
        rules.insert(libc::SYS_socket, vec![none_of(0, families.map(|family| family as u64))?]);
        return compile(rules);
    }
    let mut rules = socketless()?;
    for denied in [&DENIED_TO_READERS, SYSTEM_V_CALLS, SETTING_ATTRIBUTES] {
        rules.extend(denying(denied));
    }
    rules.extend(denying(if are_signals_scoped { &[] } else { &SIGNALS }));
    // The only terminal that such a command can have is its own.
    let harmless = [
        libc::TCGETS,
        libc::TCSETS,
        libc::TCSETSW,
        libc::TCSETSF,
        libc::TIOCSPGRP,
        libc::TIOCGWINSZ,
        libc::TIOCGPGRP,
        libc::FIONREAD,
        libc::FIONBIO,
        libc::FIOCLEX,
        libc::FIONCLEX,
    ];
    #[allow(clippy::unnecessary_cast, reason = "its type differs between C libraries")]
    rules.insert(libc::SYS_ioctl, vec![none_of(1, harmless.map(|request| request as u64))?]);
    for &about_a_process in ABOUT_A_PROCESS {
        rules.insert(about_a_process, vec![none_of(0, [0])?]);
    }
    compile(rules)
}

/// Installs `filter` on the calling thread.
pub fn apply(filter: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(filter).map_err(io::Error::other)
}

fn socketless() -> io::Result<SeccompRules> {
    let mut rules = denying(&ALWAYS_DENIED);
    rules.insert(libc::SYS_socket, Vec::new());
    rules.insert(libc::SYS_socketpair, unix_datagram_sockets()?);
    Ok(rules)
}

/// Returns rules that match Unix datagram sockets in `socket` and `socketpair`. Even one of a pair
/// can send to any other socket.
fn unix_datagram_sockets() -> io::Result<Vec<SeccompRule>> {
    let of_kind = |kind: i32| {
        let width = || SeccompCmpArgLen::Dword;
        SeccompRule::new(vec![
            SeccompCondition::new(0, width(), SeccompCmpOp::Eq, libc::AF_UNIX as u64)?,
            SeccompCondition::new(1, width(), SeccompCmpOp::MaskedEq(0xF), kind as u64)?,
        ])
    };
    let rules = [libc::SOCK_DGRAM, libc::SOCK_RAW].into_iter().map(of_kind);
    rules.collect::<Result<_, _>>().map_err(io::Error::other)
}

fn denying(calls: &[i64]) -> SeccompRules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

/// Matches when the argument is none of `allowed`.
fn none_of(argument: u8, allowed: impl IntoIterator<Item = u64>) -> io::Result<SeccompRule> {
    let differs =
        |value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value);
    let conditions: Result<_, _> = allowed.into_iter().map(differs).collect();
    conditions.and_then(SeccompRule::new).map_err(io::Error::other)
}

fn compile(rules: SeccompRules) -> io::Result<BpfProgram> {
    let refuse = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let filter = TargetArch::try_from(ARCH)
        .and_then(|arch| SeccompFilter::new(rules, SeccompAction::Allow, refuse.clone(), arch));
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    // On x86-64 every call has a second, x32 number with this bit set, which the rules would miss.
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let deny_x32_calls = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        step(libc::BPF_RET | libc::BPF_K, refuse.into(), 0),
    ];
    Ok(deny_x32_calls.into_iter().chain(program).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixStream};

    use super::*;

    #[test]
    fn unix_datagram_sockets_are_allowed_only_where_landlock_restricts_them() {
        for is_guarded in [true, false] {
            // A filter applies only to the thread that installs it.
            let made = std::thread::spawn(move || {
                apply(&with_usual_sockets(is_guarded).unwrap()).unwrap();
                let datagram = [UnixDatagram::unbound().is_ok(), UnixDatagram::pair().is_ok()];
                (datagram, UnixStream::pair().is_ok())
            });
            assert_eq!(made.join().unwrap(), ([is_guarded; 2], true));
        }
    }
}
