//! The further calls that go to the broker where a command has no namespaces. None has an argument in memory that matters.

use libc::c_long;

use super::{processes::Addressee, shared_memory::ObjectKind};

pub const BROKERED_ON_THE_HOST: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_listen,
    libc::SYS_kill,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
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

/// Their first argument is a process, or 0 for the caller.
pub const ABOUT_A_PROCESS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

pub const SIGNALS_TO_THREADS: &[c_long] =
    &[libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

pub enum HostRequest {
    MakeSocket {
        family: i32,
        kind: i32,
        protocol: i32,
    },
    Listen {
        socket: i32,
        backlog: i32,
    },
    /// Signal 0 is not felt: tools send it to see whether the holder of a lock is still there.
    ReachProcess {
        addressee: Addressee,
        is_felt: bool,
    },
    GetObject {
        kind: ObjectKind,
        key: i32,
        size: u64,
        flags: i32,
    },
    UseObject {
        kind: ObjectKind,
        id: i32,
    },
}

impl HostRequest {
    pub fn read(call: c_long, values: [u64; 6]) -> Option<Self> {
        let [first, second, third, ..] = values.map(|value| value as i32);
        let reach = |addressee| Self::ReachProcess { addressee, is_felt: true };
        let get = |kind, flags| Self::GetObject { kind, key: first, size: values[1], flags };
        let use_object = |kind| Self::UseObject { kind, id: first };
        Some(match call {
            libc::SYS_socket => Self::MakeSocket { family: first, kind: second, protocol: third },
            libc::SYS_listen => Self::Listen { socket: first, backlog: second },
            libc::SYS_kill => {
                Self::ReachProcess { addressee: Addressee::of_signed(first), is_felt: second != 0 }
            }
            libc::SYS_fcntl => reach(Addressee::of_signed(third)),
            libc::SYS_setpriority => reach(Addressee::of_kind(first, second as u32)),
            // Its kinds count from one.
            libc::SYS_ioprio_set => reach(Addressee::of_kind(first.wrapping_sub(1), second as u32)),
            _ if ABOUT_A_PROCESS.contains(&call) || SIGNALS_TO_THREADS.contains(&call) => {
                reach(Addressee::Process(first as u32))
            }
            libc::SYS_shmget => get(ObjectKind::Memory, third),
            libc::SYS_semget => get(ObjectKind::Semaphores, third),
            libc::SYS_msgget => get(ObjectKind::Queue, second),
            libc::SYS_shmat | libc::SYS_shmctl => use_object(ObjectKind::Memory),
            libc::SYS_semop | libc::SYS_semtimedop | libc::SYS_semctl => {
                use_object(ObjectKind::Semaphores)
            }
            libc::SYS_msgsnd | libc::SYS_msgrcv | libc::SYS_msgctl => use_object(ObjectKind::Queue),
            _ => return None,
        })
    }
}
