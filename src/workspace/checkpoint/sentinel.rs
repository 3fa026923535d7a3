//! The kernel's word that nothing in a large tree has changed since it was scanned.
//!
//! A command could get round it with a short-lived hard link, so it stands in only for the scan before
//! a command, which looks for the user's edits, and never for the one after.

#[cfg(target_os = "linux")]
pub use inotify::Sentinel;
#[cfg(not(target_os = "linux"))]
pub use unsupported::Sentinel;

#[cfg(target_os = "linux")]
mod inotify {
    use std::{
        os::fd::OwnedFd,
        path::Path,
        sync::atomic::{AtomicBool, Ordering::Relaxed},
    };

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    /// ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. Others can change without this kernel knowing.
    const LOCAL_FILE_SYSTEMS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
    const READS: WatchFlags =
        WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE);

    #[derive(Debug)]
    pub struct Sentinel {
        events: OwnedFd,
        has_gap: AtomicBool,
    }

    impl Sentinel {
        /// Most of the user's watches are left to their editor and their own servers.
        pub fn for_folders(count: usize) -> Option<Self> {
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            (count <= limit.trim().parse::<usize>().ok()? / 4).then_some(())?;
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { events, has_gap: AtomicBool::new(false) })
        }

        /// Forgets what has happened, because a scan is about to see it.
        pub fn reset(&self) {
            while rustix::io::read(&self.events, &mut [0; 16 << 10]).is_ok_and(|count| count > 0) {}
            self.has_gap.store(false, Relaxed);
        }

        /// To be called before the folder is read.
        pub fn cover(&self, folder: &OwnedFd, path: &Path) {
            let is_local = rustix::fs::fstatfs(folder)
                .is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)));
            let changes = WatchFlags::ALL_EVENTS.difference(READS);
            if !is_local || inotify::add_watch(&self.events, path, changes).is_err() {
                self.has_gap.store(true, Relaxed);
            }
        }

        pub fn is_still(&self) -> bool {
            !self.has_gap.load(Relaxed) && rustix::io::ioctl_fionread(&self.events) == Ok(0)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::{os::fd::OwnedFd, path::Path};

    #[derive(Debug)]
    pub enum Sentinel {}

    impl Sentinel {
        pub fn for_folders(_count: usize) -> Option<Self> {
            None
        }

        pub fn reset(&self) {
            match *self {}
        }

        pub fn cover(&self, _folder: &OwnedFd, _path: &Path) {
            match *self {}
        }

        pub fn is_still(&self) -> bool {
            match *self {}
        }
    }
}
