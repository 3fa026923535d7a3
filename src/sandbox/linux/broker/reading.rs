//! Deciding whether the command may read, list or start what a path has led to.

use std::{
    ffi::OsStr,
    fs::File,
    io::Write,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use rustix::{
    fs::{FileType, MemfdFlags, Mode, OFlags, Stat, inotify, memfd_create},
    io::Errno,
};

use super::{
    Broker,
    caller::{CAN_BORROW_DESCRIPTORS, Caller},
    listener::Response,
    request::PathArgument,
    resolve::{Entry, Target, Walk, link_to},
};
use crate::sandbox::{Halt, Incident, Replacement, Sought, linux::areas::Area, path_within};

/// The kernel follows no more scripts than this to their interpreters.
const MOST_INTERPRETERS: usize = 5;

static RESOLVER_FILE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| Path::new("/etc/resolv.conf").canonicalize().ok());

impl Broker {
    /// Returns what the command gets in place of the file, if it is not to have the file itself.
    pub(super) fn check_read(
        &self,
        entry: &Entry,
        asked: &PathArgument,
        opened: Option<&File>,
    ) -> Result<Option<Replacement>, Halt> {
        let found = entry.found.ok_or(Errno::NOENT)?;
        if !self.is_in_procfs(&found) {
            let name_as_asked = Path::new(OsStr::from_bytes(&asked.text)).file_name();
            return self.check_read_at(entry.path()?, &found, name_as_asked, opened);
        }
        // Tools read about process 1 to learn whether they are in a container, and in namespaces that is weir's.
        let is_harmless = self.sharing.is_none() && found.st_mode & libc::S_IROTH != 0;
        if !is_harmless && self.is_about_a_stranger(entry.path()?) {
            return Err(Errno::ACCESS.into());
        }
        Ok(None)
    }

    pub(super) fn check_read_at(
        &self,
        path: &Path,
        found: &Stat,
        name_as_asked: Option<&OsStr>,
        opened: Option<&File>,
    ) -> Result<Option<Replacement>, Halt> {
        if RESOLVER_FILE.as_ref().is_some_and(|file| file.as_os_str() == path.as_os_str()) {
            return Ok(Some(Replacement::Text(self.router.resolver_settings())));
        }
        // The host's own `/dev` holds other programs' shared memory.
        let is_among_devices = path_within(path, "/dev".as_ref()).is_some()
            && (self.sharing.is_none() || FileType::from_raw_mode(found.st_mode).is_dir());
        if is_among_devices || self.areas.of(path).holds_own(path) {
            return Ok(None);
        }
        let (mode, owner, size) = (found.st_mode, found.st_uid, found.st_size.unsigned_abs());
        self.supervisor.check_read(&Sought { path, name_as_asked, mode, owner, size, opened })
    }

    /// A file that the command misses in its own `/tmp` may be one that the user has in theirs.
    pub(super) fn note_if_only_on_host(&self, asked: &PathArgument) {
        let path = Path::new(OsStr::from_bytes(&asked.text));
        if self.sharing.is_none()
            && path.starts_with("/tmp")
            && self.areas.of(path) == Area::Scratch
            && path.is_file()
        {
            self.supervisor.note(Incident::OnlyInHostTmp(path));
        }
    }

    /// The command makes the call itself, so this only asks and explains. Landlock stops a path that is swapped meanwhile.
    pub(super) fn execute(
        &self,
        caller: &Caller<'_>,
        mut program: Option<PathArgument>,
    ) -> std::io::Result<Response> {
        for _ in 0..MOST_INTERPRETERS {
            let Some(path) = program else { break };
            program = self.patiently(caller, || self.check_program(caller, &path))?;
        }
        self.listener.wait_until_files_are_closed();
        Ok(Response::GoOn)
    }

    /// Returns its interpreter, if it is a script.
    fn check_program(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
    ) -> Result<Option<PathArgument>, Halt> {
        // The kernel has the right error for anything but a program.
        let Ok(Target::Entry(entry)) = Walk::new(self, caller).all_the_way(path) else {
            return Ok(None);
        };
        let has_execute_bit = entry.found.is_some_and(|found| found.st_mode & 0o111 != 0);
        if entry.kind() != Some(FileType::RegularFile) || !has_execute_bit {
            return Ok(None);
        }
        self.check_read(&entry, path, None)?;
        if !self.areas.is_executable(entry.path()?) {
            self.supervisor.note(Incident::NotYetExecutable(entry.path()?));
            return Err(Errno::ACCESS.into());
        }
        Ok(interpreter_of(&entry).map(PathArgument::from_working_folder))
    }

    /// A watch on a folder tells the names of the files in it.
    pub(super) fn watch(
        &self,
        caller: &Caller<'_>,
        events: i32,
        path: &PathArgument,
        mask: inotify::WatchFlags,
    ) -> std::io::Result<Response> {
        let pinned =
            self.patiently(caller, || match Walk::new(self, caller).all_the_way(path)? {
                Target::Entry(entry) => {
                    let pinned = entry.pin()?;
                    let found = rustix::fs::fstat(&pinned)?;
                    if FileType::from_raw_mode(found.st_mode).is_dir() && !self.is_in_procfs(&found)
                    {
                        self.check_read_at(entry.path()?, &found, None, None)?;
                    }
                    Ok(pinned)
                }
                Target::Nameless { pinned, .. } => Ok(pinned),
            })?;
        // Whatever the command swaps in meanwhile, it learns no more than the names of files that change.
        if !*CAN_BORROW_DESCRIPTORS {
            return Ok(Response::GoOn);
        }
        let mask = mask - inotify::WatchFlags::DONT_FOLLOW;
        Ok(Response::Number(inotify::add_watch(caller.borrow(events)?, link_to(&pinned), mask)?))
    }
}

impl Replacement {
    /// Opens it for reading, from its start.
    pub(super) fn open(self) -> std::io::Result<OwnedFd> {
        let file = match self {
            Self::Text(text) => {
                let mut file = File::from(memfd_create("settings", MemfdFlags::CLOEXEC)?);
                file.write_all(text.as_bytes())?;
                Arc::new(file)
            }
            Self::Nameless(file) => file,
        };
        Ok(rustix::fs::open(link_to(&*file), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
    }
}

fn interpreter_of(entry: &Entry) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file =
        File::from(rustix::fs::openat(&entry.folder, &entry.name, flags, Mode::empty()).ok()?);
    let mut start = [0; 256];
    let length = file.read_at(&mut start, 0).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.trim_ascii_start();
    line.split(u8::is_ascii_whitespace).next().filter(|word| !word.is_empty()).map(Into::into)
}
