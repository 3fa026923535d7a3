//! Learning from inotify which folders of a large tree have changed since it was scanned.
//!
//! A command could evade this with a short-lived hard link. So it shortens only the scan before a
//! command, which looks for the user's edits, and never the scan after it.

#[cfg(target_os = "linux")]
pub use inotify::FolderWatcher;
#[cfg(not(target_os = "linux"))]
pub use unsupported::FolderWatcher;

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

    /// The magic numbers of ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. Other file systems
    /// can change without this kernel knowing.
    const LOCAL_FILE_SYSTEMS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
    const READS: WatchFlags =
        WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE);

    /// An inotify watch on every folder that has been scanned.
    #[derive(Debug)]
    pub struct FolderWatcher {
        events: OwnedFd,
        folders: Mutex<HashMap<i32, PathBuf>>,
        /// Whether some folder could not be watched.
        has_gap: AtomicBool,
    }

    impl FolderWatcher {
        /// Creates a watcher for `count` folders, unless that would take more than a quarter of the
        /// user's inotify watches. Their editor and servers need the rest.
        pub fn for_folders(count: usize) -> Option<Self> {
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            if count > limit.trim().parse::<usize>().ok()? / 4 {
                return None;
            }
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            Some(Self { events, folders: Mutex::default(), has_gap: AtomicBool::new(false) })
        }

        /// Returns the folders in which anything has happened since the last call, or `None` if
        /// events may have been missed.
        pub fn take_changed(&self) -> Option<HashSet<PathBuf>> {
            let mut folders = self.folders.locked();
            let mut changed = HashSet::new();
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

        /// Starts watching a folder. Call it before the folder is read.
        pub fn watch(&self, folder: &OwnedFd, path: &Path) {
            let is_local = rustix::fs::fstatfs(folder)
                .is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)));
            let changes = WatchFlags::ALL_EVENTS.difference(READS);
            if is_local && let Ok(watch) = inotify::add_watch(&self.events, path, changes) {
                self.folders.locked().insert(watch, path.into());
            } else {
                self.has_gap.store(true, Relaxed);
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

    /// A stand-in for systems without inotify, which can never be created.
    #[derive(Debug)]
    pub enum FolderWatcher {}

    impl FolderWatcher {
        pub fn for_folders(_count: usize) -> Option<Self> {
            None
        }

        pub fn take_changed(&self) -> Option<HashSet<PathBuf>> {
            match *self {}
        }

        pub fn watch(&self, _folder: &OwnedFd, _path: &Path) {
            match *self {}
        }
    }
}
