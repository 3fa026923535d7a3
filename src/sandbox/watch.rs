//! Detects whether another process has written to a file that a command also writes to.
//!
//! The file broker sees a file being opened, but not the writes or the close that follow.

#[cfg(target_os = "linux")]
pub use linux::{WriteWatcher, is_open_for_writing};
#[cfg(not(target_os = "linux"))]
pub use unsupported::{NoWriteWatcher as WriteWatcher, is_open_for_writing};

/// Whether a file is still open for writing after about 100 ms. Closing a file can take that long,
/// since it may start a flush.
pub fn stays_open_for_writing(path: &std::path::Path) -> Option<bool> {
    for _ in 0..100 {
        match is_open_for_writing(path) {
            Some(true) => std::thread::sleep(std::time::Duration::from_millis(1)),
            answer => return answer,
        }
    }
    Some(true)
}

/// The id of one watched file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileWatch(i32);

/// Who has written to a file since a command opened it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileWriters {
    OnlyTheCommand,
    /// The command has closed the file, and no other write was seen. A write through a memory map
    /// would have been missed.
    NoOtherSeen,
    SomeoneElseToo,
    /// The file could not be watched, or events were lost.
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

    use super::{FileWatch, FileWriters};

    const F_SETSIG: libc::c_int = 10;

    /// Whether any process has the file open for writing, or `None` if the kernel cannot tell.
    pub fn is_open_for_writing(path: &Path) -> Option<bool> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        // The kernel rejects a read lease while there is a writer. The lease ends when the file is
        // closed.
        // SAFETY: neither call touches memory. The first makes a broken lease send a signal that is
        // ignored.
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

    /// Whether `file` is on a local file system. A network one also rejects a lease that its server
    /// has not granted.
    fn is_local(file: &File) -> bool {
        const NFS_AND_SMB: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];
        rustix::fs::fstatfs(file).is_ok_and(|system| !NFS_AND_SMB.contains(&(system.f_type as u32)))
    }

    /// Watches the files that a command writes, with inotify, to detect writes by other processes.
    ///
    /// It counts the command's open descriptors for each file. A write or a close while the count
    /// is zero is someone else's.
    #[derive(Default)]
    pub struct WriteWatcher {
        events: Option<OwnedFd>,
        by_watch: HashMap<i32, WatchedFile>,
        folder_watches: HashMap<PathBuf, i32>,
    }

    #[derive(Default)]
    struct WatchedFile {
        folder_watch: i32,
        own_descriptors: usize,
        was_written_by_another: bool,
        has_lost_events: bool,
    }

    impl WriteWatcher {
        /// Starts watching `path`, and counts one descriptor. Call it just before a command gets a
        /// descriptor to write with.
        pub fn note_opened(&mut self, path: &Path) -> io::Result<FileWatch> {
            let events = match &mut self.events {
                Some(events) => &*events,
                none => none.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
            };
            let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
            // The kernel merges an event with an equal one just before it. Watching the folder too
            // puts an event between two closes, so that both are counted.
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
            Ok(FileWatch(watch))
        }

        /// Processes the pending events. `own` names a file that weir itself has just changed,
        /// whose events are not someone else's.
        pub fn process_events(&mut self, own: Option<FileWatch>) {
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
                    file.was_written_by_another |= own != Some(FileWatch(event.wd()));
                } else if event.events().contains(ReadFlags::CLOSE_WRITE) {
                    file.own_descriptors -= 1;
                }
            }
        }

        /// Returns who has written to the file, as of the last [`Self::process_events`].
        pub fn writers(&self, FileWatch(watch): FileWatch) -> FileWriters {
            match self.by_watch.get(&watch) {
                Some(file) if file.was_written_by_another => FileWriters::SomeoneElseToo,
                Some(file) if file.has_lost_events => FileWriters::Unknown,
                Some(file) if file.own_descriptors == 0 => FileWriters::NoOtherSeen,
                Some(_) => FileWriters::OnlyTheCommand,
                None => FileWriters::Unknown,
            }
        }

        /// Stops watching one file.
        pub fn unwatch(&mut self, FileWatch(watch): FileWatch) {
            if let Some(events) = &self.events
                && self.by_watch.remove(&watch).is_some()
            {
                let _ = inotify::remove_watch(events, watch);
            }
        }

        /// Stops watching the folders in which no file is watched any more.
        pub fn unwatch_idle_folders(&mut self) {
            let Some(events) = &self.events else { return };
            let in_use = HashSet::from_iter(self.by_watch.values().map(|file| file.folder_watch));
            for (_, watch) in self.folder_watches.extract_if(|_, watch| !in_use.contains(watch)) {
                let _ = inotify::remove_watch(events, watch);
            }
        }

        /// Stops watching every file and folder.
        pub fn unwatch_all(&mut self) {
            for watch in Vec::from_iter(self.by_watch.keys().copied()) {
                self.unwatch(FileWatch(watch));
            }
            self.unwatch_idle_folders();
        }
    }

    impl Drop for WriteWatcher {
        /// Closing it waits for the kernel's readers, which takes some milliseconds.
        fn drop(&mut self) {
            if let Some(events) = self.events.take() {
                std::thread::spawn(move || drop(events));
            }
        }
    }
}

/// Stand-ins for systems with no file broker, where a command's writes cannot be told from the
/// user's.
#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::{io, path::Path};

    use super::{FileWatch, FileWriters};

    /// Returns `None`, since this system cannot tell.
    pub fn is_open_for_writing(_: &Path) -> Option<bool> {
        None
    }

    /// A watcher with the same methods as the Linux one, which never watches anything.
    #[derive(Default)]
    pub struct NoWriteWatcher {}

    impl NoWriteWatcher {
        /// Fails, since no file can be watched.
        pub fn note_opened(&mut self, _: &Path) -> io::Result<FileWatch> {
            Err(io::ErrorKind::Unsupported.into())
        }

        /// Does nothing.
        pub fn process_events(&mut self, _: Option<FileWatch>) {}

        /// Returns `Unknown`.
        pub fn writers(&self, _: FileWatch) -> FileWriters {
            FileWriters::Unknown
        }

        /// Does nothing.
        pub fn unwatch(&mut self, _: FileWatch) {}

        /// Does nothing.
        pub fn unwatch_idle_folders(&mut self) {}

        /// Does nothing.
        pub fn unwatch_all(&mut self) {}
    }
}
