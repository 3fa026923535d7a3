//! Opens a command's terminal for it, and limits the other devices that it may open when it has no
//! mounts to hide them.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::Mutex,
};

use rustix::{
    fs::{FileType, Mode, OFlags, Stat, fstat, major, minor, openat},
    io::Errno,
};

use super::{Broker, caller::CallingThread, os_result, resolve::is_same_file};
use crate::{
    sandbox::{BlockedAction, linux::stage::GIVEN_TERMINAL},
    sync::Locked,
};

/// `null`, `zero`, `full`, `random` and `urandom`.
const HARMLESS_DEVICES: [(u32, u32); 5] = [(1, 3), (1, 5), (1, 7), (1, 8), (1, 9)];
/// `/dev/ptmx`, which makes a new terminal each time that it is opened.
const DEV_PTMX: (u32, u32) = (5, 2);
/// `/dev/tty`, which stands for the terminal of whoever opens it.
pub const DEV_TTY: (u32, u32) = (5, 0);
/// The major number of the terminals in `/dev/pts`.
const PSEUDO_TERMINALS: u32 = 136;

/// The terminals that commands have created. Each is pinned, since its number is reused once it is
/// closed.
#[derive(Default)]
pub struct OwnTerminals(Mutex<Vec<OwnedFd>>);

impl OwnTerminals {
    fn add(&self, controller: &OwnedFd) -> io::Result<()> {
        let mut number: libc::c_uint = 0;
        // SAFETY: this request writes one unsigned integer.
        os_result(unsafe { libc::ioctl(controller.as_raw_fd(), libc::TIOCGPTN, &mut number) })?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let mut terminals = self.0.locked();
        terminals.retain(|pinned| fstat(pinned).is_ok_and(|found| found.st_nlink > 0));
        terminals.push(rustix::fs::open(format!("/dev/pts/{number}"), flags, Mode::empty())?);
        Ok(())
    }

    fn has(&self, device: &Stat) -> bool {
        let is_it = |own: Stat| own.st_nlink > 0 && is_same_file(&own, device);
        self.0.locked().iter().any(|pinned| fstat(pinned).is_ok_and(is_it))
    }
}

impl Broker {
    /// Whether a character device is `/dev/tty` or, in the host's `/dev/pts`, the caller's terminal.
    pub(super) fn stands_for_own_terminal(
        &self,
        caller: &CallingThread<'_>,
        found: &Stat,
    ) -> io::Result<bool> {
        Ok(match device_numbers(found) {
            DEV_TTY => true,
            (PSEUDO_TERMINALS, number) => {
                self.sharing.is_some() && caller.terminal()? == Some(number)
            }
            _ => false,
        })
    }

    /// Opens the caller's controlling terminal.
    pub(super) fn open_own_terminal(
        &self,
        caller: &CallingThread<'_>,
        flags: OFlags,
    ) -> io::Result<OwnedFd> {
        let number = caller.terminal()?.ok_or(Errno::NXIO)?;
        let open = |path: &str| openat(&self.root, path, flags - OFlags::CREATE, Mode::empty());
        match open(&format!("dev/pts/{number}")) {
            Err(Errno::NOENT) if self.sharing.is_none() => Ok(open(GIVEN_TERMINAL)?),
            opened => Ok(opened?),
        }
    }

    /// Calls `open`, unless the file at `path` is a device that the sandbox may not use.
    pub(super) fn open_unless_host_device(
        &self,
        found: &Stat,
        path: &Path,
        open: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<OwnedFd> {
        // In namespaces, the mounts allow only a few devices.
        let Some(sharing) = &self.sharing else { return open() };
        let terminals = &sharing.resources.terminals;
        let is_allowed = match FileType::from_raw_mode(found.st_mode) {
            FileType::CharacterDevice if device_numbers(found) == DEV_PTMX => {
                let controller = open()?;
                return terminals.add(&controller).map(|()| controller);
            }
            FileType::CharacterDevice => {
                HARMLESS_DEVICES.contains(&device_numbers(found)) || terminals.has(found)
            }
            FileType::BlockDevice => false,
            _ => true,
        };
        if !is_allowed {
            self.supervisor.report_blocked(BlockedAction::Device(path));
            return Err(Errno::ACCESS.into());
        }
        open()
    }
}

/// Returns a device's major and minor numbers.
pub fn device_numbers(found: &Stat) -> (u32, u32) {
    (major(found.st_rdev), minor(found.st_rdev))
}
