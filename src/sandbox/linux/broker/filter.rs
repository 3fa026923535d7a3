//! The seccomp filter that hands a command's system calls to the broker.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, sock_filter,
};

use super::{
    host_request::{BROKERED_ON_THE_HOST, SIGNALS_TO_THREADS},
    os_result,
    request::{BROKERED, OPENS},
};
use crate::sandbox::linux::seccomp::{ABOUT_A_PROCESS, SYSTEM_V_CALLS};

/// The number of `mseal`. Later calls fail with `ENOSYS`, since they include new ways to set
/// attributes and whatever a future kernel adds.
const LAST_KNOWN_CALL: u32 = 462;

/// The allowed families of `ioctl` requests: terminals, sockets, seccomp, namespaces and processes.
/// File systems have requests that change a file which is open only for reading, or that create and
/// remove subvolumes.
const HARMLESS_IOCTL_FAMILIES: [u32; 5] = [0x54, 0x89, 0x21, 0xB7, 0xFF];
/// `FIGETBSZ`, `FS_IOC_GETFLAGS`, `FS_IOC_GETVERSION`, `FS_IOC_FIEMAP` and `FS_IOC_FSGETXATTR` only
/// look. `FICLONE` and `FICLONERANGE` need a file that is open for writing.
const HARMLESS_IOCTLS: [u32; 7] =
    [0x2, 0x8008_6601, 0x8008_7601, 0xC020_660B, 0x801C_581F, 0x4004_9409, 0x4020_940D];

/// `FIOSETOWN` and `SIOCSPGRP`.
const SIGNAL_OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];
const F_SETOWN_EX: u32 = 15;

/// A BPF program that decides whether each system call goes to the broker, fails or runs as usual.
///
/// It does not check the architecture, because every sandboxed process also has a filter from
/// `seccomp` that does.
#[derive(Clone)]
pub struct BrokerFilter(Vec<sock_filter>);

impl BrokerFilter {
    /// Builds the filter for a command that has namespaces.
    pub fn in_namespaces() -> Self {
        Self::with_common_steps(vec![load(0)])
    }

    /// Builds the filter for a command that shares the host's network and processes.
    pub fn without_namespaces(can_landlock_guard_signals: bool) -> Self {
        let mut program = vec![load(0)];
        let mut add = |calls: &[libc::c_long], steps: &[sock_filter]| {
            program.extend(calls.iter().flat_map(|&call| for_call(call, steps)));
        };
        add(BROKERED_ON_THE_HOST, &[notify()]);
        add(SYSTEM_V_CALLS, &[notify()]);
        add(ABOUT_A_PROCESS, &other_process_steps());
        if !can_landlock_guard_signals {
            add(SIGNALS_TO_THREADS, &[notify()]);
            add(&[libc::SYS_pidfd_send_signal], &[fail(libc::ENOSYS)]);
        }
        add(&[libc::SYS_fcntl], &signal_owner_steps());
        add(&[libc::SYS_sendto, libc::SYS_sendmmsg], &fast_open_steps(3));
        add(&[libc::SYS_sendmsg], &fast_open_steps(2));
        // The flags of `clone3` are in memory, where no filter sees a user namespace. Its callers
        // fall back to `clone`.
        add(&[libc::SYS_clone3, libc::SYS_mq_open, libc::SYS_mq_unlink], &[fail(libc::ENOSYS)]);
        add(&[libc::SYS_setns], &[fail(libc::EPERM)]);
        add(&[libc::SYS_ioctl], &harmless_ioctls(&SIGNAL_OWNER_IOCTLS));
        Self::with_common_steps(program)
    }

    /// Completes `program` with the steps that every command gets.
    fn with_common_steps(mut program: Vec<sock_filter>) -> Self {
        for (call, flags_index) in OPENS {
            program.extend(for_call(*call, &open_steps(*flags_index)));
        }
        for call in BROKERED.iter().copied().flatten() {
            program.extend(for_call(*call, &[notify()]));
        }
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            program.extend(for_call(call, &user_namespace_steps()));
        }
        program.extend(for_call(libc::SYS_ioctl, &harmless_ioctls(&[])));
        program.extend(for_call(libc::SYS_prctl, &dumpable_steps()));
        // Callers of `openat2` fall back to `openat`.
        program.extend(for_call(libc::SYS_openat2, &[fail(libc::ENOSYS)]));
        program.extend(for_call(libc::SYS_open_by_handle_at, &[fail(libc::EPERM)]));
        program.extend([jump(BPF_JGT, LAST_KNOWN_CALL, 0, 1), fail(libc::ENOSYS), allow()]);
        Self(program)
    }

    /// Installs the filter on this process, and returns the descriptor on which its calls arrive.
    pub fn install(&self) -> io::Result<OwnedFd> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // Without the second flag, a signal would make the command repeat a call that the broker
        // has already made.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only reads the program, and the descriptor that it returns has no
        // other owner.
        unsafe {
            let listener =
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
            Ok(OwnedFd::from_raw_fd(os_result(listener)? as i32))
        }
    }
}

/// Sends an open to the broker, unless it has `O_PATH`, which can neither read, list nor change
/// anything.
fn open_steps(flags_index: u32) -> Vec<sock_filter> {
    vec![load_argument(flags_index), jump(BPF_JSET, libc::O_PATH as u32, 1, 0), notify(), allow()]
}

/// Sends an attempt to create a user namespace to the broker, which blocks it and tells the model.
fn user_namespace_steps() -> Vec<sock_filter> {
    vec![load_argument(0), jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1), notify(), allow()]
}

/// Sends a call to the broker, unless its first argument is 0, which means the caller itself.
fn other_process_steps() -> Vec<sock_filter> {
    vec![load_argument(0), jump(BPF_JEQ, 0, 0, 1), allow(), notify()]
}

/// Handles the `fcntl` commands that choose which process a file sends signals to.
fn signal_owner_steps() -> Vec<sock_filter> {
    vec![
        load_argument(1),
        jump(BPF_JEQ, libc::F_SETOWN as u32, 0, 1),
        notify(),
        jump(BPF_JEQ, F_SETOWN_EX, 0, 1),
        fail(libc::EPERM),
        allow(),
    ]
}

/// Rejects TCP Fast Open, which connects as it sends. Its users fall back to `connect`.
fn fast_open_steps(flags_index: u32) -> Vec<sock_filter> {
    let if_fast_open = jump(BPF_JSET, libc::MSG_FASTOPEN as u32, 0, 1);
    vec![load_argument(flags_index), if_fast_open, fail(libc::EOPNOTSUPP), allow()]
}

/// Allows only the harmless `ioctl` requests, apart from `exceptions`.
fn harmless_ioctls(exceptions: &[u32]) -> Vec<sock_filter> {
    let mut steps = vec![load_argument(1)];
    for &request in exceptions {
        steps.extend([jump(BPF_JEQ, request, 0, 1), fail(libc::EPERM)]);
    }
    for request in HARMLESS_IOCTLS {
        steps.extend([jump(BPF_JEQ, request, 0, 1), allow()]);
    }
    steps.push(keep_bits(0xFF00));
    for family in HARMLESS_IOCTL_FAMILIES {
        steps.extend([jump(BPF_JEQ, family << 8, 0, 1), allow()]);
    }
    steps.push(fail(libc::ENOTTY));
    steps
}

/// Makes `PR_SET_DUMPABLE` succeed without effect, because the broker cannot see the descriptors of
/// a process that is not dumpable.
fn dumpable_steps() -> Vec<sock_filter> {
    vec![load_argument(0), jump(BPF_JEQ, libc::PR_SET_DUMPABLE as u32, 0, 1), fail(0), allow()]
}

/// Runs `steps` if the system call is `call`. Every path through `steps` must end the filter.
fn for_call(call: libc::c_long, steps: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(BPF_JEQ, call as u32, 0, steps.len() as u8)], steps].concat()
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Loads the lower half of an argument, which is all that the kernel reads of those tested here.
fn load_argument(index: u32) -> sock_filter {
    load(std::mem::offset_of!(libc::seccomp_data, args) as u32 + 8 * index)
}

fn keep_bits(mask: u32) -> sock_filter {
    step(BPF_ALU | BPF_AND | BPF_K, mask)
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { jt: skip_if_true, jf: skip_if_false, ..step(BPF_JMP | test | BPF_K, value) }
}

fn finish(action: u32) -> sock_filter {
    step(BPF_RET | BPF_K, action)
}

/// Ends the filter by sending the call to the broker.
fn notify() -> sock_filter {
    finish(SECCOMP_RET_USER_NOTIF)
}

fn allow() -> sock_filter {
    finish(SECCOMP_RET_ALLOW)
}

fn fail(errno: i32) -> sock_filter {
    finish(SECCOMP_RET_ERRNO | errno.unsigned_abs())
}
