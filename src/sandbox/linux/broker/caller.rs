//! Access to the memory, descriptors and status of the thread that made a system call.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::{Arc, LazyLock, Mutex},
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, StatxFlags, fcntl_getfl, openat, readlinkat, statx},
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open},
};

use super::listener::{Notification, SyscallListener};
use crate::sync::Locked;

/// No page is smaller, so a read that stays within such a block is either wholly mapped or not at
/// all.
const SMALLEST_PAGE: u64 = 4096;
const USUAL_PATH_LENGTH: u64 = 256;

const MAX_HANDLES: usize = 32;
/// `PIDFD_THREAD`, from Linux 6.9.
const FOR_ANY_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// Whether weir can duplicate another process's descriptors with `pidfd_getfd`. Docker's default
/// profile forbids that.
pub static CAN_BORROW_DESCRIPTORS: LazyLock<bool> = LazyLock::new(|| {
    let borrow = |own: OwnedFd| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty());
    pidfd_open(getpid(), PidfdFlags::empty()).and_then(borrow).is_ok()
});

/// The thread of a command that is stopped in the system call which the broker is handling.
pub struct CallingThread<'a> {
    /// Its id, as weir sees it.
    pub thread: u32,
    call: u64,
    listener: &'a SyscallListener,
    handles: &'a ThreadHandles,
    before_waiting: &'a dyn Fn(),
}

/// A cache of handles on threads that have made calls lately, since opening one takes longer than
/// the rest of a call.
///
/// A handle stays bound to its thread, so it stops working if another thread gets the same id.
#[derive(Default)]
pub struct ThreadHandles(Mutex<HashMap<(u32, HandleKind), Arc<OwnedFd>>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum HandleKind {
    FolderInProcfs,
    Pidfd,
}

impl<'a> CallingThread<'a> {
    /// Creates the caller of `notification`. `before_waiting` runs whenever the broker is about to
    /// wait on its behalf.
    pub fn new(
        notification: &Notification,
        listener: &'a SyscallListener,
        handles: &'a ThreadHandles,
        before_waiting: &'a dyn Fn(),
    ) -> Self {
        Self { thread: notification.pid, call: notification.id, listener, handles, before_waiting }
    }

    /// Makes sure that another worker is free. Call it before anything that may wait for the user
    /// or for another process of the command.
    pub fn prepare_to_wait(&self) {
        (self.before_waiting)();
    }

    /// Fails with `EINTR` if the thread is no longer stopped in this call.
    pub fn check_still_waiting(&self) -> io::Result<()> {
        if self.listener.is_waiting(self.call) { Ok(()) } else { Err(Errno::INTR.into()) }
    }

    /// Copies `length` bytes from the thread's memory.
    pub fn read_bytes(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: the kernel writes at most `length` bytes to `bytes`, and checks the other address
        // itself.
        let count = unsafe { libc::process_vm_readv(self.thread as i32, &local, 1, &remote, 1, 0) };
        if count == length as isize { Ok(bytes) } else { Err(Errno::FAULT.into()) }
    }

    /// Copies a NUL-terminated string from the thread's memory. It must be shorter than `PATH_MAX`.
    pub fn read_string(&self, address: u64) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let next = address.wrapping_add(text.len() as u64);
            let length = USUAL_PATH_LENGTH.min(SMALLEST_PAGE - next % SMALLEST_PAGE);
            let piece = self.read_bytes(next, length as usize)?;
            if let Some(end) = piece.iter().position(|&byte| byte == 0) {
                text.extend(&piece[..end]);
                if text.len() < libc::PATH_MAX as usize {
                    return Ok(text);
                }
            }
            text.extend(piece);
        }
        Err(Errno::NAMETOOLONG.into())
    }

    /// Duplicates one of the thread's descriptors, or pins its working folder for `AT_FDCWD`. Where
    /// descriptors cannot be borrowed, the file is only pinned.
    pub fn borrow(&self, descriptor: i32) -> io::Result<OwnedFd> {
        match descriptor {
            libc::AT_FDCWD => self.open_in_procfs("cwd", OFlags::PATH),
            number if !*CAN_BORROW_DESCRIPTORS => self.pin(number).map_err(|_| Errno::BADF.into()),
            number => self.with_handle(HandleKind::Pidfd, |pidfd| {
                pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())
            }),
        }
    }

    /// Pins the file that the thread has open as `descriptor`.
    pub fn pin(&self, descriptor: impl std::fmt::Display) -> io::Result<OwnedFd> {
        self.open_in_procfs(&format!("fd/{descriptor}"), OFlags::PATH)
    }

    /// Returns the flags with which the thread has `descriptor` open. `file` is what
    /// [`Self::borrow`] returned for it.
    pub fn flags_of(&self, descriptor: i32, file: &OwnedFd) -> io::Result<OFlags> {
        if *CAN_BORROW_DESCRIPTORS {
            return Ok(fcntl_getfl(file)?);
        }
        let mut info = [0; 256];
        let file_info = self.open_in_procfs(&format!("fdinfo/{descriptor}"), OFlags::RDONLY)?;
        let length = rustix::io::read(file_info, &mut info)?;
        let info = String::from_utf8_lossy(&info[..length]);
        let number = |field, radix| u64::from_str_radix(last_word_of(&info, field)?, radix).ok();
        // Another thread may have put another file under that number meanwhile.
        let found = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID)?;
        let is_same = (number("mnt_id", 10), number("ino", 10))
            == (Some(found.stx_mnt_id), Some(found.stx_ino));
        let flags = number("flags", 8).filter(|_| is_same);
        Ok(flags.map_or(OFlags::RDONLY, |flags| OFlags::from_bits_retain(flags as u32)))
    }

    /// Adds `file` to the thread's descriptors, and returns its number there.
    pub fn add_descriptor(&self, file: &OwnedFd, closes_on_exec: bool) -> io::Result<i32> {
        self.listener.add_descriptor(self.call, file, closes_on_exec, false)
    }

    /// Returns the path of the thread's working folder, as the thread sees it.
    pub fn working_folder(&self) -> io::Result<Vec<u8>> {
        let path = self.with_handle(HandleKind::FolderInProcfs, |folder| {
            readlinkat(folder, "cwd", Vec::new())
        })?;
        Ok(path.into_bytes())
    }

    /// Returns the last word of a field in the thread's status file. For `NStgid` and `NSpid`, that
    /// is the id inside its own namespace.
    pub fn status(&self, field: &str) -> io::Result<String> {
        read_status(self.open_in_procfs("status", OFlags::RDONLY)?.into(), field)
    }

    /// Returns the number under `/dev/pts` of the thread's controlling terminal. That can only be a
    /// terminal that weir created for a command, or that a command has created.
    pub fn terminal(&self) -> io::Result<Option<u32>> {
        let mut line = Vec::new();
        File::from(self.open_in_procfs("stat", OFlags::RDONLY)?).read_to_end(&mut line)?;
        let line = String::from_utf8_lossy(&line);
        let after_name = line.rsplit(')').next().unwrap_or_default();
        let device = after_name.split_whitespace().nth(4).and_then(|word| word.parse().ok());
        Ok(device.filter(|&device| device != 0).map(rustix::fs::minor))
    }

    fn open_in_procfs(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        self.with_handle(HandleKind::FolderInProcfs, |folder| {
            openat(folder, name, flags | OFlags::CLOEXEC, Mode::empty())
        })
    }

    /// Calls `open` with a cached handle on the thread or, if that fails, with a new one.
    fn with_handle<T>(
        &self,
        kind: HandleKind,
        open: impl Fn(BorrowedFd<'_>) -> rustix::io::Result<T>,
    ) -> io::Result<T> {
        let known = self.handles.0.locked().get(&(self.thread, kind)).cloned();
        if let Some(Ok(opened)) = known.map(|handle| open(handle.as_fd())) {
            return Ok(opened);
        }
        let handle = Arc::new(self.open_handle(kind)?);
        self.check_still_waiting()?;
        let mut handles = self.handles.0.locked();
        if handles.len() == MAX_HANDLES {
            handles.clear();
        }
        handles.insert((self.thread, kind), handle.clone());
        Ok(open(handle.as_fd())?)
    }

    fn open_handle(&self, kind: HandleKind) -> io::Result<OwnedFd> {
        let folder = format!("/proc/{}", self.thread);
        let pid = |id: Option<i32>| id.and_then(Pid::from_raw).ok_or(Errno::SRCH);
        Ok(match kind {
            HandleKind::FolderInProcfs => {
                rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?
            }
            HandleKind::Pidfd => {
                match pidfd_open(pid(self.thread.try_into().ok())?, FOR_ANY_THREAD) {
                    Err(Errno::INVAL) => {
                        let process = read_status(File::open(folder + "/status")?, "Tgid")?;
                        pidfd_open(pid(process.parse().ok())?, PidfdFlags::empty())?
                    }
                    pidfd => pidfd?,
                }
            }
        })
    }
}

/// Returns the last word of `field` in an open `/proc/PID/status` file.
pub fn read_status(mut file: File, field: &str) -> io::Result<String> {
    let mut status = Vec::with_capacity(4096);
    file.read_to_end(&mut status)?;
    Ok(last_word_of(&String::from_utf8_lossy(&status), field).ok_or(Errno::SRCH)?.into())
}

fn last_word_of<'a>(table: &'a str, field: &str) -> Option<&'a str> {
    let values = table.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(values.split_whitespace().last().unwrap_or_default())
}
