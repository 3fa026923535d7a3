//! The extra system calls that go to the broker when a command has no namespaces. None has an
//! argument in memory that matters.

use libc::c_long;

use super::{processes::ProcessTarget, shared_memory::IpcKind};
use crate::sandbox::linux::seccomp::ABOUT_A_PROCESS;

/// The calls that always go to the broker when there are no namespaces.
pub const BROKERED_ON_THE_HOST: &[c_long] = &[
    libc::SYS_socket,
    libc::SYS_listen,
    libc::SYS_kill,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
];

/// The signalling calls that go to the broker only if Landlock cannot restrict signals.
pub const SIGNALS_TO_THREADS: &[c_long] =
    &[libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

/// A system call that would touch the network, processes or System V objects of the host.
pub enum HostRequest {
    /// Creates a socket.
    MakeSocket { family: i32, kind: i32, protocol: i32 },
    /// Starts listening on a socket.
    Listen { socket: i32, backlog: i32 },
    /// Signals or controls a process. Signal 0 has no effect: tools send it to see whether the
    /// owner of a lock still exists.
    AffectProcess { target: ProcessTarget, has_effect: bool },
    /// Creates or looks up a System V object.
    GetObject { kind: IpcKind, key: i32, size: u64, flags: i32 },
    /// Uses a System V object by its id.
    UseObject { kind: IpcKind, id: i32 },
}

impl HostRequest {
    /// Decodes `call` and its argument `values`. Returns `None` if it is not one of these calls.
    pub fn read(call: c_long, values: [u64; 6]) -> Option<Self> {
        let [first, second, third, ..] = values.map(|value| value as i32);
        let affect = |target| Self::AffectProcess { target, has_effect: true };
        let get = |kind, flags| Self::GetObject { kind, key: first, size: values[1], flags };
        let use_object = |kind| Self::UseObject { kind, id: first };
        Some(match call {
            libc::SYS_socket => Self::MakeSocket { family: first, kind: second, protocol: third },
            libc::SYS_listen => Self::Listen { socket: first, backlog: second },
            libc::SYS_kill => Self::AffectProcess {
                target: ProcessTarget::from_signed(first),
                has_effect: second != 0,
            },
            libc::SYS_fcntl => affect(ProcessTarget::from_signed(third)),
            libc::SYS_setpriority => affect(ProcessTarget::from_kind(first, second as u32)),
            // This call numbers its kinds of target from one.
            libc::SYS_ioprio_set => {
                affect(ProcessTarget::from_kind(first.wrapping_sub(1), second as u32))
            }
            _ if ABOUT_A_PROCESS.contains(&call) || SIGNALS_TO_THREADS.contains(&call) => {
                affect(ProcessTarget::Process(first as u32))
            }
            libc::SYS_shmget => get(IpcKind::Memory, third),
            libc::SYS_semget => get(IpcKind::Semaphores, third),
            libc::SYS_msgget => get(IpcKind::Queue, second),
            libc::SYS_shmat | libc::SYS_shmctl => use_object(IpcKind::Memory),
            libc::SYS_semop | libc::SYS_semtimedop | libc::SYS_semctl => {
                use_object(IpcKind::Semaphores)
            }
            libc::SYS_msgsnd | libc::SYS_msgrcv | libc::SYS_msgctl => use_object(IpcKind::Queue),
            _ => return None,
        })
    }
}
