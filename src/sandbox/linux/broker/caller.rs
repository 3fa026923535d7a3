//! The thread whose system call the broker is answering.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::PathBuf,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use super::listener::{Listener, Notification};

/// No page is smaller, so a read that stays within such a block is either wholly mapped or not at all.
const SMALLEST_PAGE: u64 = 4096;
const USUAL_PATH_LENGTH: u64 = 256;

pub struct Caller<'a> {
    thread: u32,
    call: u64,
    listener: &'a Listener,
    before_waiting: &'a dyn Fn(),
}

impl<'a> Caller<'a> {
    pub fn new(
        notification: &Notification,
        listener: &'a Listener,
        before_waiting: &'a dyn Fn(),
    ) -> Self {
        Self { thread: notification.pid, call: notification.id, listener, before_waiting }
    }

    /// To be called before anything that may wait for a person or for another process of the command.
    pub fn is_about_to_wait(&self) {
        (self.before_waiting)();
    }

    pub fn check_still_waiting(&self) -> io::Result<()> {
        if self.listener.is_waiting(self.call) { Ok(()) } else { Err(Errno::INTR.into()) }
    }

    pub fn read_bytes(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        let here = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let there = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: the kernel writes at most `length` bytes to `bytes`, and checks the other address itself.
        let count = unsafe { libc::process_vm_readv(self.thread as i32, &here, 1, &there, 1, 0) };
        if count == length as isize { Ok(bytes) } else { Err(Errno::FAULT.into()) }
    }

    /// The bytes up to a NUL, of which there must be fewer than a path can have.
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

    /// A handle on the file behind one of its descriptors, or on its working folder for `AT_FDCWD`.
    pub fn pin_descriptor(&self, descriptor: i32) -> io::Result<OwnedFd> {
        let link = match descriptor {
            libc::AT_FDCWD => self.in_procfs("cwd"),
            number => self.in_procfs(&format!("fd/{number}")),
        };
        match rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF.into()),
            pinned => Ok(pinned?),
        }
    }

    /// Whether the descriptor is open for reading or writing, and is not a bare path. Its link's mode says so.
    pub fn has_opened(&self, descriptor: i32) -> bool {
        rustix::fs::lstat(self.in_procfs(&format!("fd/{descriptor}")))
            .is_ok_and(|link| link.st_mode & 0o600 != 0)
    }

    /// The very socket that it has, which stays in the command's network wherever it is used.
    pub fn borrow_socket(&self, descriptor: i32) -> io::Result<OwnedFd> {
        let process = self.status("Tgid")?.parse().ok().and_then(Pid::from_raw);
        let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.check_still_waiting()?;
        Ok(pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())?)
    }

    /// The last word of a line of its status. For `NStgid` and `NSpid`, that is the id which it knows itself by.
    pub fn status(&self, field: &str) -> io::Result<String> {
        read_status(self.in_procfs("status"), field)
    }

    /// The number under `/dev/pts` of its controlling terminal, which can only be one that the command has made.
    pub fn terminal(&self) -> io::Result<Option<u32>> {
        let line = std::fs::read(self.in_procfs("stat"))?;
        let line = String::from_utf8_lossy(&line);
        let after_name = line.rsplit(')').next().unwrap_or_default();
        let device = after_name.split_whitespace().nth(4).and_then(|word| word.parse().ok());
        Ok(device.filter(|&device| device != 0).map(rustix::fs::minor))
    }

    fn in_procfs(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }
}

pub fn read_status(file: PathBuf, field: &str) -> io::Result<String> {
    let mut status = Vec::with_capacity(4096);
    File::open(file)?.read_to_end(&mut status)?;
    for line in String::from_utf8_lossy(&status).lines() {
        if let Some(values) = line.strip_prefix(field).and_then(|rest| rest.strip_prefix(':')) {
            return Ok(values.split_whitespace().last().unwrap_or_default().into());
        }
    }
    Err(Errno::SRCH.into())
}
