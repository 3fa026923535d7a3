//! System V shared memory, semaphores and message queues. Without an IPC namespace, a command may
//! use only those that the sandbox has created.

use std::{collections::HashSet, io, sync::Mutex};

use rustix::io::Errno;

use super::{Broker, listener::SyscallReply, os_result};
use crate::sync::Locked;

/// A kind of System V object. Each kind has its own ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum IpcKind {
    Memory,
    Semaphores,
    Queue,
}

/// The System V objects that a sandbox's commands have created.
#[derive(Default)]
pub struct OwnIpcObjects(Mutex<HashSet<(IpcKind, i32)>>);

impl OwnIpcObjects {
    /// Removes all of the objects from the system.
    pub fn remove_all(&self) {
        for (kind, id) in self.0.locked().drain() {
            // SAFETY: removing an object reads no further argument.
            unsafe {
                match kind {
                    IpcKind::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                    IpcKind::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                    IpcKind::Queue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                }
            };
        }
    }
}

impl Broker {
    /// Handles `shmget`, `semget` and `msgget`. Looking up an object that is not the sandbox's
    /// fails.
    pub(super) fn get_object(
        &self,
        kind: IpcKind,
        key: i32,
        size: u64,
        flags: i32,
    ) -> io::Result<SyscallReply> {
        let mut own = self.own_objects()?.0.locked();
        // An exclusive attempt comes first, since only that shows who has made the object.
        if key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0 {
            match get(kind, key, size, flags | libc::IPC_CREAT | libc::IPC_EXCL) {
                Ok(id) => {
                    own.insert((kind, id));
                    return Ok(SyscallReply::Number(id));
                }
                Err(error)
                    if error.kind() == io::ErrorKind::AlreadyExists
                        && flags & libc::IPC_EXCL == 0 => {}
                Err(error) => return Err(error),
            }
        }
        let id = get(kind, key, size, flags & !libc::IPC_CREAT)?;
        if own.contains(&(kind, id)) {
            Ok(SyscallReply::Number(id))
        } else {
            Err(Errno::ACCESS.into())
        }
    }

    /// Lets a call continue only if the object is the sandbox's. The id is in a register, which the
    /// command cannot change after this check.
    pub(super) fn use_object(&self, kind: IpcKind, id: i32) -> io::Result<SyscallReply> {
        let is_own = self.own_objects()?.0.locked().contains(&(kind, id));
        if is_own { Ok(SyscallReply::Continue) } else { Err(Errno::ACCESS.into()) }
    }

    fn own_objects(&self) -> io::Result<&OwnIpcObjects> {
        Ok(&self.sharing.as_ref().ok_or(Errno::NOSYS)?.resources.objects)
    }
}

fn get(kind: IpcKind, key: i32, size: u64, flags: i32) -> io::Result<i32> {
    // SAFETY: none of these touches memory.
    let id = unsafe {
        match kind {
            IpcKind::Memory => libc::shmget(key, size as usize, flags),
            IpcKind::Semaphores => libc::semget(key, size as i32, flags),
            IpcKind::Queue => libc::msgget(key, flags),
        }
    };
    os_result(id)
}
