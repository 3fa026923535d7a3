//! System calls that lead past the namespaces, or past Landlock. Each fails with EPERM.

use std::{collections::BTreeMap, env::consts::ARCH, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

pub type Filter = BpfProgram;
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// The user's keyrings, the kernel's own state, and a way to make system calls that no filter sees.
const ALWAYS: [i64; 9] = [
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

pub const SYS_FCHMODAT2: i64 = 452;

/// The calls that set a file's mode, owner, times or extended attributes. Landlock covers none of them.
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

/// Nor does it cover shared memory, another process's scheduling or the newest ways to set attributes.
const LASTING: [i64; 18] = [
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
    libc::SYS_sched_setscheduler,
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

pub fn can_cut_off() -> bool {
    TargetArch::try_from(ARCH).is_ok()
}

/// Some socket families, such as a virtual machine's to its host, know nothing of network namespaces.
///
/// A datagram can be sent to any Unix socket with no `connect` for the broker to see, so where Landlock cannot stop
/// that, there are no such sockets.
pub fn with_usual_sockets(can_landlock_guard_sockets: bool) -> io::Result<Filter> {
    let mut rules = denying(&ALWAYS);
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let mut sockets = vec![none_of(0, families.map(|family| family as u64))?];
    if !can_landlock_guard_sockets {
        sockets.extend(unix_datagram_sockets()?);
        rules.insert(libc::SYS_socketpair, unix_datagram_sockets()?);
    }
    rules.insert(libc::SYS_socket, sockets);
    compile(rules)
}

pub fn no_sockets() -> io::Result<Filter> {
    compile(socketless()?)
}

pub fn without_namespaces(is_reader: bool, are_signals_scoped: bool) -> io::Result<Filter> {
    if !is_reader {
        // The network is open, but the host's own services are not.
        let mut rules = denying(&ALWAYS);
        rules.insert(
            libc::SYS_socket,
            vec![none_of(
                0,
                [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| family as u64),
            )?],
        );
        return compile(rules);
    }
    let mut rules = socketless()?;
    rules.extend(denying(&LASTING).into_iter().chain(denying(SETTING_ATTRIBUTES)));
    rules.extend(denying(if are_signals_scoped { &[] } else { &SIGNALS }));
    let harmless = [
        libc::TCGETS,
        libc::TIOCGWINSZ,
        libc::TIOCGPGRP,
        libc::FIONREAD,
        libc::FIONBIO,
        libc::FIOCLEX,
        libc::FIONCLEX,
    ];
    #[allow(clippy::unnecessary_cast, reason = "its type differs between C libraries")]
    rules.insert(libc::SYS_ioctl, vec![none_of(1, harmless.map(|request| request as u64))?]);
    for about_a_process in [
        libc::SYS_prlimit64,
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setattr,
        libc::SYS_sched_setparam,
    ] {
        rules.insert(about_a_process, vec![none_of(0, [0])?]);
    }
    compile(rules)
}

pub fn apply(filter: &Filter) -> io::Result<()> {
    seccompiler::apply_filter(filter).map_err(io::Error::other)
}

fn socketless() -> io::Result<Rules> {
    let mut rules = denying(&ALWAYS);
    rules.insert(libc::SYS_socket, Vec::new());
    rules.insert(libc::SYS_socketpair, unix_datagram_sockets()?);
    Ok(rules)
}

/// Matches the arguments of `socket` and of `socketpair`. One of a pair can still send to any other socket.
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

fn denying(calls: &[i64]) -> Rules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

/// Matches when the argument is none of `allowed`.
fn none_of(argument: u8, allowed: impl IntoIterator<Item = u64>) -> io::Result<SeccompRule> {
    let differs =
        |value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value);
    allowed
        .into_iter()
        .map(differs)
        .collect::<Result<_, _>>()
        .and_then(SeccompRule::new)
        .map_err(io::Error::other)
}

fn compile(rules: Rules) -> io::Result<Filter> {
    let refuse = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let filter = TargetArch::try_from(ARCH)
        .and_then(|arch| SeccompFilter::new(rules, SeccompAction::Allow, refuse.clone(), arch));
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    // On x86-64 every call has a second number, with this bit set, that the rules would not know.
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let second_numbers = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        step(libc::BPF_RET | libc::BPF_K, refuse.into(), 0),
    ];
    Ok(second_numbers.into_iter().chain(program).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixStream};

    use super::*;

    #[test]
    fn there_are_unix_datagram_sockets_only_where_landlock_guards_them() {
        for is_guarded in [true, false] {
            // A filter binds only the thread that applies it.
            let made = std::thread::spawn(move || {
                apply(&with_usual_sockets(is_guarded).unwrap()).unwrap();
                let datagram = [UnixDatagram::unbound().is_ok(), UnixDatagram::pair().is_ok()];
                (datagram, UnixStream::pair().is_ok())
            });
            assert_eq!(made.join().unwrap(), ([is_guarded; 2], true));
        }
    }
}
