//! System V memory, semaphores and queues. Without a namespace, only those that the sandbox has made can be used.

use std::{collections::HashSet, io, sync::Mutex};

use rustix::io::Errno;

use super::{Broker, listener::Response};
use crate::sync::Locked;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Memory,
    Semaphores,
    Queue,
}

#[derive(Default)]
pub struct OwnObjects(Mutex<HashSet<(ObjectKind, i32)>>);

impl OwnObjects {
    pub fn remove_all(&self) {
        for (kind, id) in self.0.locked().drain() {
            // SAFETY: removing an object reads no further argument.
            unsafe {
                match kind {
                    ObjectKind::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                    ObjectKind::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                    ObjectKind::Queue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                }
            };
        }
    }
}

impl Broker {
    pub(super) fn get_object(
        &self,
        kind: ObjectKind,
        key: i32,
        size: u64,
        flags: i32,
    ) -> io::Result<Response> {
        let mut own = self.own_objects()?.0.locked();
        // An exclusive attempt comes first, since only that shows who has made the object.
        if key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0 {
            match get(kind, key, size, flags | libc::IPC_CREAT | libc::IPC_EXCL) {
                Ok(id) => {
                    own.insert((kind, id));
                    return Ok(Response::Number(id));
                }
                Err(error)
                    if error.kind() == io::ErrorKind::AlreadyExists
                        && flags & libc::IPC_EXCL == 0 => {}
                Err(error) => return Err(error),
            }
        }
        let id = get(kind, key, size, flags & !libc::IPC_CREAT)?;
        if own.contains(&(kind, id)) { Ok(Response::Number(id)) } else { Err(Errno::ACCESS.into()) }
    }

    /// The id is in a register, which the command cannot change before the call goes on.
    pub(super) fn use_object(&self, kind: ObjectKind, id: i32) -> io::Result<Response> {
        let is_own = self.own_objects()?.0.locked().contains(&(kind, id));
        if is_own { Ok(Response::GoOn) } else { Err(Errno::ACCESS.into()) }
    }

    fn own_objects(&self) -> io::Result<&OwnObjects> {
        Ok(&self.sharing.as_ref().ok_or(Errno::NOSYS)?.neighbours.objects)
    }
}

fn get(kind: ObjectKind, key: i32, size: u64, flags: i32) -> io::Result<i32> {
    // SAFETY: none of these touches memory.
    let id = unsafe {
        match kind {
            ObjectKind::Memory => libc::shmget(key, size as usize, flags),
            ObjectKind::Semaphores => libc::semget(key, size as i32, flags),
            ObjectKind::Queue => libc::msgget(key, flags),
        }
    };
    if id < 0 { Err(io::Error::last_os_error()) } else { Ok(id) }
}
