//! Decides whether a command may read, list, watch or execute a resolved path.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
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
    caller::{CAN_BORROW_DESCRIPTORS, CallingThread},
    listener::SyscallReply,
    request::PathArgument,
    resolve::{PathWalk, ResolvedEntry, ResolvedPath, link_to},
};
use crate::sandbox::{
    BlockedAction, FileToRead, NotPerformed, RedactedCopy, linux::areas::FileArea, path_within,
};

/// The kernel follows no more scripts than this to their interpreters.
const MAX_INTERPRETERS: usize = 5;

static RESOLVER_FILE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| Path::new("/etc/resolv.conf").canonicalize().ok());

impl Broker {
    /// Checks that the command may read `entry`. Returns a replacement if it is to get that instead
    /// of the real file.
    pub(super) fn check_read(
        &self,
        caller: &CallingThread<'_>,
        entry: &ResolvedEntry,
        asked: &PathArgument,
        opened: Option<&File>,
    ) -> Result<Option<RedactedCopy>, NotPerformed> {
        let found = entry.found.ok_or(Errno::NOENT)?;
        if !self.is_in_procfs(&found) {
            let name_as_asked = Path::new(OsStr::from_bytes(&asked.text)).file_name();
            return self.check_read_at(
                entry.path()?,
                &found,
                name_as_asked,
                opened,
                Some(caller.thread),
            );
        }
        // Tools read about process 1 to learn whether they are in a container. With namespaces,
        // that is weir's init process.
        let is_harmless = self.sharing.is_none() && found.st_mode & libc::S_IROTH != 0;
        if !is_harmless && self.is_about_other_process(entry.path()?) {
            return Err(Errno::ACCESS.into());
        }
        Ok(None)
    }

    /// Does the same as [`Self::check_read`] for a real path that is not in `/proc`.
    pub(super) fn check_read_at(
        &self,
        path: &Path,
        found: &Stat,
        name_as_asked: Option<&OsStr>,
        opened: Option<&File>,
        reader: Option<u32>,
    ) -> Result<Option<RedactedCopy>, NotPerformed> {
        if RESOLVER_FILE.as_ref().is_some_and(|file| file.as_os_str() == path.as_os_str()) {
            return Ok(Some(RedactedCopy::Text(self.router.resolver_settings())));
        }
        // The host's own `/dev` contains other programs' shared memory.
        let is_among_devices = path_within(path, "/dev".as_ref()).is_some()
            && (self.sharing.is_none() || FileType::from_raw_mode(found.st_mode).is_dir());
        let area = self.areas.area_of(path);
        if is_among_devices || area.is_sandbox_file(path) {
            return Ok(None);
        }
        // A task's copy is mounted at another path than the one that the supervisor knows it by.
        let path = if let FileArea::Persistent(on_host) = &area { on_host } else { path };
        let (mode, owner, size) = (found.st_mode, found.st_uid, found.st_size.unsigned_abs());
        self.supervisor.check_read(&FileToRead {
            path,
            requested_name: name_as_asked,
            mode,
            owner,
            size,
            opened,
            reader,
        })
    }

    /// Tells the supervisor if a file that is missing from the private `/tmp` exists in the host's.
    pub(super) fn note_if_only_on_host(&self, asked: &PathArgument) {
        let path = Path::new(OsStr::from_bytes(&asked.text));
        if self.sharing.is_none()
            && path.starts_with("/tmp")
            && self.areas.area_of(path) == FileArea::Scratch
            && path.is_file()
        {
            self.supervisor.report_blocked(BlockedAction::OnlyInHostTmp(path));
        }
    }

    /// Handles `execve`. The command makes the call itself, so this only asks for approval and
    /// explains a failure. Landlock stops a path that is swapped meanwhile.
    pub(super) fn execute(
        &self,
        caller: &CallingThread<'_>,
        mut program: Option<PathArgument>,
    ) -> io::Result<SyscallReply> {
        for _ in 0..MAX_INTERPRETERS {
            let Some(path) = program else { break };
            program = self.with_prompts(caller, || self.check_program(caller, &path))?;
        }
        self.listener.wait_until_files_are_closed();
        Ok(SyscallReply::Continue)
    }

    /// Checks that the command may start the program at `path`. Returns its interpreter, if it is a
    /// script.
    fn check_program(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
    ) -> Result<Option<PathArgument>, NotPerformed> {
        // The kernel has the right error for anything but a program.
        let Ok(ResolvedPath::Entry(entry)) = PathWalk::new(self, caller).resolve(path) else {
            return Ok(None);
        };
        let has_execute_bit = entry.found.is_some_and(|found| found.st_mode & 0o111 != 0);
        if entry.kind() != Some(FileType::RegularFile) || !has_execute_bit {
            return Ok(None);
        }
        self.check_read(caller, &entry, path, None)?;
        if !self.areas.is_executable(entry.path()?) {
            self.supervisor.report_blocked(BlockedAction::NotYetExecutable(entry.path()?));
            return Err(Errno::ACCESS.into());
        }
        Ok(interpreter_of(&entry).map(PathArgument::from_working_folder))
    }

    /// Handles `inotify_add_watch`. Watching a folder reveals the names in it, so that counts as a
    /// read.
    pub(super) fn watch(
        &self,
        caller: &CallingThread<'_>,
        events: i32,
        path: &PathArgument,
        mask: inotify::WatchFlags,
    ) -> io::Result<SyscallReply> {
        let pinned =
            self.with_prompts(caller, || match PathWalk::new(self, caller).resolve(path)? {
                ResolvedPath::Entry(entry) => {
                    let pinned = entry.pin()?;
                    let found = rustix::fs::fstat(&pinned)?;
                    let is_folder = FileType::from_raw_mode(found.st_mode).is_dir();
                    if is_folder && !self.is_in_procfs(&found) {
                        self.check_read_at(entry.path()?, &found, None, None, None)?;
                    }
                    Ok(pinned)
                }
                ResolvedPath::Nameless { pinned, .. } => Ok(pinned),
            })?;
        // Whatever the command swaps in meanwhile, it learns no more than the names of files that
        // change.
        if !*CAN_BORROW_DESCRIPTORS {
            return Ok(SyscallReply::Continue);
        }
        let mask = mask - inotify::WatchFlags::DONT_FOLLOW;
        Ok(SyscallReply::Number(inotify::add_watch(
            caller.borrow(events)?,
            link_to(&pinned),
            mask,
        )?))
    }
}

impl RedactedCopy {
    /// Opens the replacement for reading, from its start.
    pub(super) fn open(self) -> io::Result<OwnedFd> {
        let file = match self {
            Self::Text(text) => {
                let mut file = File::from(memfd_create("settings", MemfdFlags::CLOEXEC)?);
                file.write_all(text.as_bytes())?;
                Arc::new(file)
            }
            Self::UnnamedFile(file) => file,
        };
        Ok(rustix::fs::open(link_to(&*file), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
    }
}

fn interpreter_of(entry: &ResolvedEntry) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file =
        File::from(rustix::fs::openat(&entry.folder, &entry.name, flags, Mode::empty()).ok()?);
    let mut start = [0; 256];
    let length = file.read_at(&mut start, 0).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.trim_ascii_start();
    line.split(u8::is_ascii_whitespace).next().filter(|word| !word.is_empty()).map(Into::into)
}
