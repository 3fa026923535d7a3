//! The descriptor on which stopped system calls arrive and are answered.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    sync::RwLock,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::processors::while_held_to;

pub type Notification = libc::seccomp_notif;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the broker runs on the caller's processor, which the caller has just left.
const WAKE_ON_THE_SAME_PROCESSOR: libc::c_ulong = 1;

pub enum Response {
    Done,
    /// The call returns this.
    Number(i32),
    /// The call returns a new descriptor for this file.
    Opened {
        file: OwnedFd,
        closes_on_exec: bool,
        is_for_writing: bool,
    },
    /// The command makes the call itself. It may have changed the arguments by then.
    GoOn,
}

pub struct Listener {
    descriptor: OwnedFd,
    /// Shared by the workers that still hold a file for writing which their caller has been given.
    handing_over: RwLock<()>,
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its argument by value. Kernels before 6.6 refuse it, and are only slower.
        unsafe {
            libc::ioctl(
                descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS as _,
                WAKE_ON_THE_SAME_PROCESSOR,
            )
        };
        Self { descriptor, handing_over: RwLock::default() }
    }

    /// Waits for the next call. Returns `None` once no process is left to make one.
    pub fn receive(&self) -> Option<Notification> {
        loop {
            // SAFETY: all zeros is a valid notification, and is what the kernel demands.
            let mut notification: Notification = unsafe { std::mem::zeroed() };
            match self.request(libc::SECCOMP_IOCTL_NOTIF_RECV as _, &mut notification) {
                Ok(_) => return Some(notification),
                Err(_) if self.is_deserted() => return None,
                // The caller was interrupted before its call was taken, or another worker was quicker.
                Err(_) => {}
            }
        }
    }

    /// Whether the caller is still stopped in this call. Once it is not, its thread id may be another's.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID as _, &mut id).is_ok()
    }

    /// Handing over a file wakes the caller on any idle processor, unless `processor` names one to keep it on.
    pub fn respond(
        &self,
        call: &Notification,
        processor: Option<usize>,
        response: io::Result<Response>,
    ) {
        let id = call.id;
        let mut reply = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        let errno = |error: io::Error| -error.raw_os_error().unwrap_or(libc::EIO);
        match response {
            Ok(Response::Done) => {}
            Ok(Response::Number(number)) => reply.val = number.into(),
            Ok(Response::GoOn) => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Response::Opened { file, closes_on_exec, is_for_writing }) => {
                let _until_closed = is_for_writing.then(|| self.handing_over.read());
                // A caller that is held to a processor must not return at once.
                let add = || self.add_descriptor(id, &file, closes_on_exec, processor.is_none());
                let added = match processor {
                    Some(processor) => while_held_to(processor, call.pid, add),
                    None => add(),
                };
                drop(file);
                match added {
                    Ok(_) if processor.is_none() => return,
                    Ok(descriptor) => reply.val = descriptor.into(),
                    Err(error) => reply.error = errno(error),
                }
            }
            Err(error) => reply.error = errno(error),
        }
        // This fails only if the caller has been killed.
        drop(self.request(libc::SECCOMP_IOCTL_NOTIF_SEND as _, &mut reply));
    }

    /// Returns the number that the file has for the caller. If `ends_the_call`, that is what the call returns.
    pub fn add_descriptor(
        &self,
        id: u64,
        file: &OwnedFd,
        closes_on_exec: bool,
        ends_the_call: bool,
    ) -> io::Result<i32> {
        let mut addition = libc::seccomp_notif_addfd {
            id,
            flags: if ends_the_call { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 },
            srcfd: file.as_raw_fd().unsigned_abs(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD as _, &mut addition)
    }

    /// Nobody can execute a file that weir has open for writing, and a busy worker may be late to close one.
    pub fn wait_until_files_are_closed(&self) {
        drop(self.handing_over.write());
    }

    fn is_deserted(&self) -> bool {
        let mut watched = [PollFd::new(&self.descriptor, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().contains(PollFlags::HUP)
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        // SAFETY: each caller passes the type that its request is defined with.
        match unsafe {
            libc::ioctl(self.descriptor.as_raw_fd(), request, std::ptr::from_mut(argument))
        } {
            ..0 => Err(io::Error::last_os_error()),
            result => Ok(result),
        }
    }
}
