//! The devices that a command may open where no mount hides the others.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::Mutex,
};

use rustix::{
    fs::{FileType, Mode, OFlags, Stat, fstat, major, minor},
    io::Errno,
};

use super::{Broker, resolve::is_same_file};
use crate::{sandbox::Incident, sync::Locked};

/// `null`, `zero`, `full`, `random` and `urandom`.
const HARMLESS_DEVICES: [(u32, u32); 5] = [(1, 3), (1, 5), (1, 7), (1, 8), (1, 9)];
/// `/dev/ptmx`, which makes a new terminal each time that it is opened.
const TERMINAL_MAKER: (u32, u32) = (5, 2);
/// `/dev/tty`, which stands for the terminal of whoever opens it.
pub const OWN_TERMINAL: (u32, u32) = (5, 0);

/// The terminals that commands have made. Each is pinned, since its number goes to another terminal once it is closed.
#[derive(Default)]
pub struct OwnTerminals(Mutex<Vec<OwnedFd>>);

impl OwnTerminals {
    fn add(&self, controller: &OwnedFd) -> io::Result<()> {
        let mut number: libc::c_uint = 0;
        // SAFETY: this request writes one unsigned integer.
        if unsafe { libc::ioctl(controller.as_raw_fd(), libc::TIOCGPTN, &mut number) } != 0 {
            return Err(io::Error::last_os_error());
        }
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
    /// Calls `open`, unless what was found at `path` is a device of the user's.
    pub(super) fn open_unless_users_device(
        &self,
        found: &Stat,
        path: &Path,
        open: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<OwnedFd> {
        // In namespaces, the mounts allow only a few devices.
        let Some(sharing) = &self.sharing else { return open() };
        let terminals = &sharing.neighbours.terminals;
        let is_allowed = match FileType::from_raw_mode(found.st_mode) {
            FileType::CharacterDevice if device_numbers(found) == TERMINAL_MAKER => {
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
            self.supervisor.note(Incident::Device(path));
            return Err(Errno::ACCESS.into());
        }
        open()
    }
}

pub fn device_numbers(found: &Stat) -> (u32, u32) {
    (major(found.st_rdev), minor(found.st_rdev))
}
