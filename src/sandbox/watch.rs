//! Telling whether someone else has written a file that a command writes too.
//!
//! The broker sees a file being opened, but neither the writes nor the close that follow.

#[cfg(target_os = "linux")]
pub use linux::{ForeignWrites, is_open_for_writing};
#[cfg(not(target_os = "linux"))]
pub use unsupported::{ForeignWrites, is_open_for_writing};

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        collections::HashMap,
        fs::File,
        mem::MaybeUninit,
        os::{
            fd::{AsRawFd, OwnedFd},
            unix::fs::OpenOptionsExt,
        },
        path::Path,
    };

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    const F_SETSIG: libc::c_int = 10;

    /// Whether any process has the file open for writing. It is `None` where the kernel will not say.
    pub fn is_open_for_writing(path: &Path) -> Option<bool> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        // A lease to read is refused while there is a writer, and ends when the file is closed.
        // SAFETY: neither call touches memory. The first makes a broken lease send a signal that is ignored.
        let has_lease = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
        };
        match std::io::Error::last_os_error().raw_os_error() {
            _ if has_lease => Some(false),
            Some(libc::EAGAIN) if is_local(&file) => Some(true),
            _ => None,
        }
    }

    /// A network file system also refuses a lease that its server has not granted.
    fn is_local(file: &File) -> bool {
        const NFS_AND_SMB: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];
        rustix::fs::fstatfs(file).is_ok_and(|system| !NFS_AND_SMB.contains(&(system.f_type as u32)))
    }

    /// Watches files for a write that comes while none of the command's own descriptors is open.
    #[derive(Default)]
    pub struct ForeignWrites {
        events: Option<OwnedFd>,
        by_watch: HashMap<i32, Watched>,
    }

    struct Watched {
        inode: u64,
        own_descriptors: usize,
        was_written_by_another: bool,
    }

    impl ForeignWrites {
        /// To be called when a command is about to get a descriptor to write `path` with. Returns whether it is watched.
        pub fn note_opened(&mut self, path: &Path, inode: u64) -> bool {
            if self.events.is_none() {
                self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            }
            let Some(events) = &self.events else { return false };
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::DONT_FOLLOW;
            let Ok(watch) = inotify::add_watch(events, path, writes) else { return false };
            let unopened = Watched { inode, own_descriptors: 0, was_written_by_another: false };
            self.by_watch.entry(watch).or_insert(unopened).own_descriptors += 1;
            true
        }

        /// Takes in what has happened so far. weir itself has just changed `own_inode`, if one is given.
        pub fn catch_up(&mut self, own_inode: Option<u64>) {
            let Some(events) = &self.events else { return };
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                let Some(file) = self.by_watch.get_mut(&event.wd()) else { continue };
                if event.events().contains(ReadFlags::IGNORED) {
                    self.by_watch.remove(&event.wd());
                } else if event.events().contains(ReadFlags::CLOSE_WRITE) {
                    file.own_descriptors = file.own_descriptors.saturating_sub(1);
                } else if file.own_descriptors == 0 && own_inode != Some(file.inode) {
                    file.was_written_by_another = true;
                }
            }
        }

        pub fn count(&self) -> usize {
            self.by_watch.len()
        }

        /// Ends every watch, and returns the inodes that another has written.
        pub fn finish(&mut self) -> Vec<u64> {
            self.catch_up(None);
            let mut written = Vec::new();
            let Some(events) = &self.events else { return written };
            for (watch, file) in self.by_watch.drain() {
                let _ = inotify::remove_watch(events, watch);
                if file.was_written_by_another {
                    written.push(file.inode);
                }
            }
            written
        }
    }

    impl Drop for ForeignWrites {
        /// Closing it waits for the kernel's readers, which takes some milliseconds.
        fn drop(&mut self) {
            if let Some(events) = self.events.take() {
                std::thread::spawn(move || drop(events));
            }
        }
    }
}

/// With no broker, no command's writes are told from the user's.
#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::path::Path;

    pub fn is_open_for_writing(_: &Path) -> Option<bool> {
        None
    }

    #[derive(Default)]
    pub struct ForeignWrites;

    impl ForeignWrites {
        pub fn note_opened(&mut self, _: &Path, _: u64) -> bool {
            false
        }

        pub fn catch_up(&mut self, _: Option<u64>) {}

        pub fn count(&self) -> usize {
            0
        }

        pub fn finish(&mut self) -> Vec<u64> {
            Vec::new()
        }
    }
}
