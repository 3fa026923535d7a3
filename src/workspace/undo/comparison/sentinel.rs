//! The kernel's word on which folders of a large tree have changed since it was scanned.
//!
//! A command could get round it with a short-lived hard link, so it shortens only the scan before
//! a command, which looks for the user's edits, and never the one after.

#[cfg(target_os = "linux")]
pub use inotify::Sentinel;
#[cfg(not(target_os = "linux"))]
pub use unsupported::Sentinel;

#[cfg(target_os = "linux")]
mod inotify {
    use std::{
        collections::{HashMap, HashSet},
        mem::MaybeUninit,
        os::fd::OwnedFd,
        path::{Path, PathBuf},
        sync::{
            Mutex,
            atomic::{AtomicBool, Ordering::Relaxed},
        },
    };

    use rustix::{
        fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
        io::Errno,
    };

    use crate::sync::Locked;

    /// ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. Others can change without this kernel knowing.
    const LOCAL_FILE_SYSTEMS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
    const READS: WatchFlags =
        WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE);

    #[derive(Debug)]
    pub struct Sentinel {
        events: OwnedFd,
        folders: Mutex<HashMap<i32, PathBuf>>,
        has_gap: AtomicBool,
    }

    impl Sentinel {
        /// Most of the user's watches are left to their editor and their own servers.
        pub fn for_folders(count: usize) -> Option<Self> {
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            (count <= limit.trim().parse::<usize>().ok()? / 4).then_some(())?;
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { events, folders: Mutex::default(), has_gap: AtomicBool::new(false) })
        }

        /// The folders in which anything has happened since the last call. `None` if that is not known.
        pub fn take_changed(&self) -> Option<HashSet<PathBuf>> {
            let (mut folders, mut changed) = (self.folders.locked(), HashSet::new());
            let mut is_known = !self.has_gap.swap(false, Relaxed);
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(&self.events, &mut buffer);
            loop {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(error) => return (is_known && error == Errno::AGAIN).then_some(changed),
                };
                // An overflow of the queue names no watch.
                match folders.get(&event.wd()) {
                    Some(path) => drop(changed.insert(path.clone())),
                    None => is_known = false,
                }
                if event.events().contains(ReadFlags::IGNORED) {
                    folders.remove(&event.wd());
                }
            }
        }

        /// To be called before the folder is read.
        pub fn cover(&self, folder: &OwnedFd, path: &Path) {
            let is_local = rustix::fs::fstatfs(folder)
                .is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)));
            let changes = WatchFlags::ALL_EVENTS.difference(READS);
            match is_local.then(|| inotify::add_watch(&self.events, path, changes)) {
                Some(Ok(watch)) => drop(self.folders.locked().insert(watch, path.into())),
                _ => self.has_gap.store(true, Relaxed),
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::{
        collections::HashSet,
        os::fd::OwnedFd,
        path::{Path, PathBuf},
    };

    #[derive(Debug)]
    pub enum Sentinel {}

    impl Sentinel {
        pub fn for_folders(_count: usize) -> Option<Self> {
            None
        }

        pub fn take_changed(&self) -> Option<HashSet<PathBuf>> {
            match *self {}
        }

        pub fn cover(&self, _folder: &OwnedFd, _path: &Path) {
            match *self {}
        }
    }
}
