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
    host_request::{ABOUT_A_PROCESS, BROKERED_ON_THE_HOST, SIGNALS_TO_THREADS},
    request::{BROKERED, OPENS},
};

/// `mseal`. Later calls include new ways to set attributes, and whatever a future kernel adds, so they do not exist here.
const LAST_KNOWN_CALL: u32 = 462;

/// File systems have `ioctl` requests that change a file which is open only for reading, or make and remove subvolumes.
/// These families of requests are about terminals, sockets, seccomp, namespaces and processes instead.
const HARMLESS_IOCTL_FAMILIES: [u32; 5] = [0x54, 0x89, 0x21, 0xB7, 0xFF];
/// `FIGETBSZ`, `FS_IOC_GETFLAGS`, `FS_IOC_GETVERSION`, `FS_IOC_FIEMAP` and `FS_IOC_FSGETXATTR` only look.
/// `FICLONE` and `FICLONERANGE` need a file that is open for writing.
const HARMLESS_IOCTLS: [u32; 7] =
    [0x2, 0x8008_6601, 0x8008_7601, 0xC020_660B, 0x801C_581F, 0x4004_9409, 0x4020_940D];

/// `FIOSETOWN` and `SIOCSPGRP`.
const IOCTLS_THAT_CHOOSE_WHOM_TO_SIGNAL: [u32; 2] = [0x8901, 0x8902];
const F_SETOWN_EX: u32 = 15;

/// It leaves other architectures' calls to the filter that every confined process has.
#[derive(Clone)]
pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn in_namespaces() -> Self {
        Self::ending_in_usual_steps(vec![load(0)])
    }

    /// For a command that shares the host's network and processes.
    pub fn on_the_host(can_landlock_guard_signals: bool) -> Self {
        let mut program = vec![load(0)];
        let mut add = |calls: &[libc::c_long], steps: &[sock_filter]| {
            program.extend(calls.iter().flat_map(|&call| for_call(call, steps)));
        };
        add(BROKERED_ON_THE_HOST, &[finish(SECCOMP_RET_USER_NOTIF)]);
        add(ABOUT_A_PROCESS, &unless_about_itself());
        if !can_landlock_guard_signals {
            add(SIGNALS_TO_THREADS, &[finish(SECCOMP_RET_USER_NOTIF)]);
            add(&[libc::SYS_pidfd_send_signal], &[fail(libc::ENOSYS)]);
        }
        add(&[libc::SYS_fcntl], &choosing_whom_a_file_signals());
        add(&[libc::SYS_sendto, libc::SYS_sendmmsg], &sending_without_connecting(3));
        add(&[libc::SYS_sendmsg], &sending_without_connecting(2));
        // The flags of `clone3` are in memory, where no filter sees a user namespace. Its callers fall back to `clone`.
        add(&[libc::SYS_clone3, libc::SYS_mq_open, libc::SYS_mq_unlink], &[fail(libc::ENOSYS)]);
        add(&[libc::SYS_setns], &[fail(libc::EPERM)]);
        add(&[libc::SYS_ioctl], &harmless_ioctls(&IOCTLS_THAT_CHOOSE_WHOM_TO_SIGNAL));
        Self::ending_in_usual_steps(program)
    }

    fn ending_in_usual_steps(mut program: Vec<sock_filter>) -> Self {
        for (call, flags_argument) in OPENS {
            program.extend(for_call(*call, &opening(*flags_argument)));
        }
        for call in BROKERED.iter().copied().flatten() {
            program.extend(for_call(*call, &[finish(SECCOMP_RET_USER_NOTIF)]));
        }
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            program.extend(for_call(call, &making_a_user_namespace()));
        }
        program.extend(for_call(libc::SYS_ioctl, &harmless_ioctls(&[])));
        program.extend(for_call(libc::SYS_prctl, &staying_readable()));
        // Callers of `openat2` fall back to `openat`.
        program.extend(for_call(libc::SYS_openat2, &[fail(libc::ENOSYS)]));
        program.extend(for_call(libc::SYS_open_by_handle_at, &[fail(libc::EPERM)]));
        program.extend([jump(BPF_JGT, LAST_KNOWN_CALL, 0, 1), fail(libc::ENOSYS), allow()]);
        Self(program)
    }

    /// Applies it to this process, and returns the descriptor on which the calls arrive.
    pub fn install(&self) -> io::Result<OwnedFd> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // Without the second flag, a signal would make the command repeat a call that the broker has already made.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only reads the program, and the descriptor that it returns has no other owner.
        unsafe {
            match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
                ..0 => Err(io::Error::last_os_error()),
                listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
            }
        }
    }
}

/// Opening a bare path can neither read a file, list a folder nor change one.
fn opening(flags_argument: u32) -> Vec<sock_filter> {
    vec![
        load_argument(flags_argument),
        jump(BPF_JSET, libc::O_PATH as u32, 1, 0),
        finish(SECCOMP_RET_USER_NOTIF),
        allow(),
    ]
}

/// The broker refuses it, and so the model hears of it.
fn making_a_user_namespace() -> Vec<sock_filter> {
    vec![
        load_argument(0),
        jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1),
        finish(SECCOMP_RET_USER_NOTIF),
        allow(),
    ]
}

fn unless_about_itself() -> Vec<sock_filter> {
    vec![load_argument(0), jump(BPF_JEQ, 0, 0, 1), allow(), finish(SECCOMP_RET_USER_NOTIF)]
}

fn choosing_whom_a_file_signals() -> Vec<sock_filter> {
    vec![
        load_argument(1),
        jump(BPF_JEQ, libc::F_SETOWN as u32, 0, 1),
        finish(SECCOMP_RET_USER_NOTIF),
        jump(BPF_JEQ, F_SETOWN_EX, 0, 1),
        fail(libc::EPERM),
        allow(),
    ]
}

/// TCP Fast Open connects as it sends. Its users fall back to `connect`.
fn sending_without_connecting(flags_argument: u32) -> Vec<sock_filter> {
    vec![
        load_argument(flags_argument),
        jump(BPF_JSET, libc::MSG_FASTOPEN as u32, 0, 1),
        fail(libc::EOPNOTSUPP),
        allow(),
    ]
}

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

/// The broker cannot see the descriptors of a process that is not dumpable, so asking for that succeeds and does nothing.
fn staying_readable() -> Vec<sock_filter> {
    vec![load_argument(0), jump(BPF_JEQ, libc::PR_SET_DUMPABLE as u32, 0, 1), fail(0), allow()]
}

/// Runs `steps`, each path through which must end the filter, if this is the call.
fn for_call(call: libc::c_long, steps: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(BPF_JEQ, call as u32, 0, steps.len() as u8)], steps].concat()
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Loads its lower half, which is all that the kernel reads of these arguments.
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

fn allow() -> sock_filter {
    finish(SECCOMP_RET_ALLOW)
}

fn fail(errno: i32) -> sock_filter {
    finish(SECCOMP_RET_ERRNO | errno.unsigned_abs())
}
