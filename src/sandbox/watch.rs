//! Telling whether someone else has written a file that a command writes too.
//!
//! The broker sees a file being opened, but neither the writes nor the close that follow.

#[cfg(target_os = "linux")]
pub use linux::{ForeignWrites, is_open_for_writing};
#[cfg(not(target_os = "linux"))]
pub use unsupported::{ForeignWrites, is_open_for_writing};

/// Whether a file is still open for writing after a moment. Closing one can take that long, since it may start a flush.
pub fn stays_open_for_writing(path: &std::path::Path) -> Option<bool> {
    for _ in 0..100 {
        match is_open_for_writing(path) {
            Some(true) => std::thread::sleep(std::time::Duration::from_millis(1)),
            answer => return answer,
        }
    }
    Some(true)
}

/// Stands for one watched file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Watch(i32);

/// Who has written a file since a command opened it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    OnlyTheCommand,
    /// The command has closed it, and no other write was seen. One through a memory map would not have been.
    NoOtherSeen,
    SomeoneElseToo,
    /// There was no watch to be had, or events were lost.
    Unknown,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        fs::File,
        io,
        mem::MaybeUninit,
        os::{
            fd::{AsRawFd, OwnedFd},
            unix::fs::OpenOptionsExt,
        },
        path::{Path, PathBuf},
    };

    use foldhash::{HashMap, HashSet};
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{Watch, Writers};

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
        match io::Error::last_os_error().raw_os_error() {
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

    /// Counts the command's descriptors for each file. A write or a close beyond them is someone else's.
    #[derive(Default)]
    pub struct ForeignWrites {
        events: Option<OwnedFd>,
        by_watch: HashMap<i32, Watched>,
        folder_watches: HashMap<PathBuf, i32>,
    }

    #[derive(Default)]
    struct Watched {
        folder_watch: i32,
        own_descriptors: usize,
        was_written_by_another: bool,
        has_lost_events: bool,
    }

    impl ForeignWrites {
        /// To be called when a command is about to get a descriptor to write `path` with. Returns the file's watch.
        pub fn note_opened(&mut self, path: &Path) -> io::Result<Watch> {
            let events = match &mut self.events {
                Some(events) => &*events,
                none => none.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
            };
            let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
            // The kernel merges an event with an equal one just before it. The folder's events keep two closes apart.
            let folder_watch = match self.folder_watches.get(folder) {
                Some(&watch) => watch,
                None => {
                    let watch = inotify::add_watch(events, folder, WatchFlags::CLOSE_WRITE)?;
                    *self.folder_watches.entry(folder.into()).or_insert(watch)
                }
            };
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::DONT_FOLLOW;
            let watch = inotify::add_watch(events, path, writes)?;
            let watched = self.by_watch.entry(watch).or_default();
            watched.folder_watch = folder_watch;
            watched.own_descriptors += 1;
            Ok(Watch(watch))
        }

        /// Takes in what has happened so far. weir itself has just changed the file of `own`, if that is given.
        pub fn catch_up(&mut self, own: Option<Watch>) {
            let Some(events) = self.events.as_ref().filter(|_| !self.by_watch.is_empty()) else {
                return;
            };
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    for file in self.by_watch.values_mut() {
                        file.has_lost_events = true;
                    }
                }
                let Some(file) = self.by_watch.get_mut(&event.wd()) else { continue };
                if event.events().contains(ReadFlags::IGNORED) {
                    self.by_watch.remove(&event.wd());
                } else if file.own_descriptors == 0 {
                    file.was_written_by_another |= own != Some(Watch(event.wd()));
                } else if event.events().contains(ReadFlags::CLOSE_WRITE) {
                    file.own_descriptors -= 1;
                }
            }
        }

        /// As of the last [`Self::catch_up`].
        pub fn writers(&self, Watch(watch): Watch) -> Writers {
            match self.by_watch.get(&watch) {
                Some(file) if file.was_written_by_another => Writers::SomeoneElseToo,
                Some(file) if file.has_lost_events => Writers::Unknown,
                Some(file) if file.own_descriptors == 0 => Writers::NoOtherSeen,
                Some(_) => Writers::OnlyTheCommand,
                None => Writers::Unknown,
            }
        }

        pub fn finish(&mut self, Watch(watch): Watch) {
            if let Some(events) = &self.events
                && self.by_watch.remove(&watch).is_some()
            {
                let _ = inotify::remove_watch(events, watch);
            }
        }

        /// Gives back the watches of the folders in which no file is watched any more.
        pub fn finish_idle_folders(&mut self) {
            let Some(events) = &self.events else { return };
            let in_use = HashSet::from_iter(self.by_watch.values().map(|file| file.folder_watch));
            for (_, watch) in self.folder_watches.extract_if(|_, watch| !in_use.contains(watch)) {
                let _ = inotify::remove_watch(events, watch);
            }
        }

        pub fn finish_all(&mut self) {
            for watch in Vec::from_iter(self.by_watch.keys().copied()) {
                self.finish(Watch(watch));
            }
            self.finish_idle_folders();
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
    use std::{io, path::Path};

    use super::{Watch, Writers};

    pub fn is_open_for_writing(_: &Path) -> Option<bool> {
        None
    }

    #[derive(Default)]
    pub struct ForeignWrites {}

    impl ForeignWrites {
        pub fn note_opened(&mut self, _: &Path) -> io::Result<Watch> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn catch_up(&mut self, _: Option<Watch>) {}

        pub fn writers(&self, _: Watch) -> Writers {
            Writers::Unknown
        }

        pub fn finish(&mut self, _: Watch) {}

        pub fn finish_idle_folders(&mut self) {}

        pub fn finish_all(&mut self) {}
    }
}
