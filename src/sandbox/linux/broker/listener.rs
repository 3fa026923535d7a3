//! Receiving stopped system calls from the kernel, and replying to them.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    sync::RwLock,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{os_result, processors::while_bound_to};

/// The kernel's description of one stopped system call.
pub type Notification = libc::seccomp_notif;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the broker runs on the caller's processor, which the
/// caller has just left.
const WAKE_ON_THE_SAME_PROCESSOR: libc::c_ulong = 1;

/// How a stopped system call is completed, when it does not fail.
pub enum SyscallReply {
    /// The broker has made the call, which returns 0.
    Done,
    /// The call returns this number.
    Number(i32),
    /// The call returns a new descriptor for this file.
    Opened { file: OwnedFd, closes_on_exec: bool, is_for_writing: bool },
    /// The kernel runs the command's own call. The command may have changed its arguments in memory
    /// by then.
    Continue,
}

/// The seccomp notification descriptor of one command, on which its stopped calls arrive and are
/// answered.
pub struct SyscallListener {
    descriptor: OwnedFd,
    /// Read-locked by each worker that is handing over a file opened for writing, until it has
    /// closed weir's copy.
    handing_over: RwLock<()>,
}

impl SyscallListener {
    /// Wraps the descriptor that installing the broker's filter returned.
    pub fn new(descriptor: OwnedFd) -> Self {
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS as _;
        // SAFETY: this request takes its argument by value. Kernels before 6.6 refuse it, and are
        // only slower.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), request, WAKE_ON_THE_SAME_PROCESSOR) };
        Self { descriptor, handing_over: RwLock::default() }
    }

    /// Waits for the next call. Returns `None` once no process is left to make one.
    pub fn receive(&self) -> Option<Notification> {
        loop {
            // SAFETY: all zeros is a valid notification, and is what the kernel demands.
            let mut notification: Notification = unsafe { std::mem::zeroed() };
            match self.request(libc::SECCOMP_IOCTL_NOTIF_RECV as _, &mut notification) {
                Ok(_) => return Some(notification),
                Err(_) if self.has_no_processes() => return None,
                // The caller was interrupted before its call was taken, or another worker was
                // quicker.
                Err(_) => {}
            }
        }
    }

    /// Whether the caller is still stopped in this call. Once it is not, its thread id may be
    /// another's.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID as _, &mut id).is_ok()
    }

    /// Completes `call` with `response`. Handing over a file wakes the caller on any idle
    /// processor, unless `processor` names one to keep it on.
    pub fn respond(
        &self,
        call: &Notification,
        processor: Option<usize>,
        response: io::Result<SyscallReply>,
    ) {
        let id = call.id;
        let mut reply = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        let errno = |error: io::Error| -error.raw_os_error().unwrap_or(libc::EIO);
        match response {
            Ok(SyscallReply::Done) => {}
            Ok(SyscallReply::Number(number)) => reply.val = number.into(),
            Ok(SyscallReply::Continue) => {
                reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32
            }
            Ok(SyscallReply::Opened { file, closes_on_exec, is_for_writing }) => {
                let _until_closed = is_for_writing.then(|| self.handing_over.read());
                // A caller that is bound to a processor must not resume until that is undone.
                let add = || self.add_descriptor(id, &file, closes_on_exec, processor.is_none());
                let added = match processor {
                    Some(processor) => while_bound_to(processor, call.pid, add),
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

    /// Adds `file` to the caller's descriptors and returns its number there. If `ends_the_call`,
    /// the call also returns that number.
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

    /// Waits until weir has closed the files that it handed over for writing. Nobody can execute a
    /// file that is open for writing, and a busy worker may be late to close one.
    pub fn wait_until_files_are_closed(&self) {
        drop(self.handing_over.write());
    }

    /// Whether every process that had the filter has exited.
    fn has_no_processes(&self) -> bool {
        let mut watched = [PollFd::new(&self.descriptor, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().contains(PollFlags::HUP)
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        let argument = std::ptr::from_mut(argument);
        // SAFETY: each caller passes the type that its request is defined with.
        os_result(unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request, argument) })
    }
}
