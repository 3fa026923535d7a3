//! Opening and truncating files for the command.

use std::{fs::File, io, os::fd::OwnedFd, thread, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, Mode, OFlags, Stat, fcntl_getfl, fcntl_setfl, fstat, ftruncate, openat},
    io::Errno,
    pipe::{SpliceFlags, tee},
};

use super::{
    Broker,
    caller::{CAN_BORROW_DESCRIPTORS, CallingThread},
    devices::{DEV_TTY, device_numbers},
    limits,
    listener::SyscallReply,
    nameless::last_path_of,
    request::PathArgument,
    resolve::{PathWalk, ResolvedEntry, ResolvedPath, is_same_file, link_to},
};
use crate::{
    sandbox::{BlockedAction, FileOperation, NotPerformed, linux::areas::FileArea},
    sync::Locked,
};

/// The flags that weir adds to every open, so that no terminal becomes its controlling terminal and
/// none of its children inherits the file.
const FOR_WEIR: OFlags = OFlags::NOCTTY.union(OFlags::CLOEXEC);
const WRITING: OFlags = OFlags::WRONLY.union(OFlags::RDWR).union(OFlags::TRUNC);
const PIPE_POLL_INTERVAL: Duration = Duration::from_millis(1);

enum FileOrPipe {
    File(OwnedFd),
    /// A named pipe, pinned. Opening it waits for its other end, so that is done with no lock held.
    Pipe(OwnedFd),
}

impl Broker {
    /// Handles `open`, `openat` and `creat`.
    pub(super) fn open(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        flags: OFlags,
        mode: u32,
    ) -> io::Result<SyscallReply> {
        if flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Err(Errno::INVAL.into());
        }
        let for_reading =
            self.with_prompts(caller, || self.open_ordinary_file_to_read(caller, path, flags));
        if for_reading.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.note_if_only_on_host(path);
        }
        let opened = match for_reading? {
            Some(file) => FileOrPipe::File(file),
            None => self.exclusively(caller, || self.open_anything(caller, path, flags, mode))?,
        };
        let file = match opened {
            FileOrPipe::File(file) => file,
            FileOrPipe::Pipe(pinned) => open_named_pipe(caller, &pinned, flags)?,
        };
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) && !*CAN_BORROW_DESCRIPTORS {
            *self.just_opened_to_write.locked() = Some(fstat(&file)?);
        }
        Ok(SyscallReply::Opened {
            file,
            closes_on_exec: flags.contains(OFlags::CLOEXEC),
            is_for_writing: flags.intersects(WRITING),
        })
    }

    /// Handles `truncate`, with the same checks as opening the file for writing.
    pub(super) fn truncate(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        length: i64,
    ) -> io::Result<SyscallReply> {
        let length = u64::try_from(length).map_err(|_| Errno::INVAL)?;
        match self.exclusively(caller, || self.open_anything(caller, path, OFlags::WRONLY, 0))? {
            FileOrPipe::File(file) => ftruncate(file, length)?,
            FileOrPipe::Pipe(_) => return Err(Errno::INVAL.into()),
        }
        Ok(SyscallReply::Done)
    }

    /// Opens a regular file or a folder for reading. Nearly every open is of this kind, and it
    /// needs no lock. Returns `None` for any other.
    fn open_ordinary_file_to_read(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        flags: OFlags,
    ) -> Result<Option<OwnedFd>, NotPerformed> {
        if flags.intersects(WRITING | OFlags::CREATE) {
            return Ok(None);
        }
        let ResolvedPath::Entry(entry) = PathWalk::new(self, caller).resolve(path)? else {
            return Ok(None);
        };
        let found = entry.found.ok_or(Errno::NOENT)?;
        if !matches!(entry.kind(), Some(FileType::RegularFile | FileType::Directory))
            || self.is_in_procfs(&found)
        {
            return Ok(None);
        }
        let file = File::from(open_entry(&entry, flags, 0)?);
        if !is_same_file(&fstat(&file)?, &found) {
            return Ok(None);
        }
        Ok(Some(match self.check_read(caller, &entry, path, Some(&file))? {
            Some(replacement) => replacement.open()?,
            None => file.into(),
        }))
    }

    /// Opens any kind of file with any flags. The lock on changes must be held.
    fn open_anything(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        flags: OFlags,
        mode: u32,
    ) -> Result<FileOrPipe, NotPerformed> {
        let walk = if flags.intersects(WRITING | OFlags::CREATE) {
            PathWalk::for_a_change(self, caller)
        } else {
            PathWalk::new(self, caller)
        };
        let entry = match walk.resolve(path)? {
            ResolvedPath::Entry(entry) => entry,
            ResolvedPath::Nameless { pinned, found } => {
                return self.reopen_nameless(pinned, &found, flags);
            }
        };
        let Some(found) = entry.found else {
            if !flags.contains(OFlags::CREATE) {
                return Err(Errno::NOENT.into());
            }
            return self.open_to_write(caller, &entry, flags, mode);
        };
        if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST.into());
        }
        let file = match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory if flags.contains(OFlags::TMPFILE) => {
                // It has no name, so it changes nothing until it is linked.
                self.path_to_change(&entry)?;
                let mode = self.mode_for_new_entry(caller, mode)?;
                let file = open_entry(&entry, flags, mode.bits)?;
                mode.finish(|| file.try_clone())?;
                file
            }
            FileType::Directory => {
                let folder = open_entry(&entry, flags, 0)?;
                self.check_read(caller, &entry, path, None)?;
                folder
            }
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR.into()),
            FileType::RegularFile => {
                // Fail early, so that the user is not asked about reading a file that cannot be
                // written anyway.
                if flags.intersects(WRITING) {
                    self.path_to_change(&entry)?;
                }
                match (self.check_read(caller, &entry, path, None)?, flags.intersects(WRITING)) {
                    (None, true) => return self.open_to_write(caller, &entry, flags, mode),
                    (None, false) => open_entry(&entry, flags - OFlags::CREATE, 0)?,
                    (Some(_), true) => return Err(Errno::ACCESS.into()),
                    (Some(replacement), false) => replacement.open()?,
                }
            }
            FileType::Fifo => return Ok(FileOrPipe::Pipe(self.pin_own_channel(&entry)?)),
            FileType::CharacterDevice if self.stands_for_own_terminal(caller, &found)? => {
                self.open_own_terminal(caller, flags | FOR_WEIR)?
            }
            // A link or a socket gets the kernel's own error.
            _ => self.open_unless_host_device(&found, entry.path()?, || {
                open_entry(&entry, flags - OFlags::CREATE, 0)
            })?,
        };
        Ok(FileOrPipe::File(file))
    }

    fn open_to_write(
        &self,
        caller: &CallingThread<'_>,
        entry: &ResolvedEntry,
        flags: OFlags,
        mode: u32,
    ) -> Result<FileOrPipe, NotPerformed> {
        // Otherwise, commands that exit before their limits are checked could fill `/tmp` bit by
        // bit.
        if entry.path()?.starts_with("/tmp")
            && self.areas.area_of(entry.path()?) == FileArea::Scratch
            && let Some((limit, _)) = limits::measure_temporary_files(self)
        {
            self.supervisor.report_blocked(BlockedAction::OverLimit(limit));
            return Err(Errno::NOSPC.into());
        }
        let mut opened = None;
        self.change(entry, |path| FileOperation::Write(path), &mut || {
            if entry.found.is_some() {
                opened = Some(open_entry(entry, flags, mode)?);
                return Ok(());
            }
            let mode = self.mode_for_new_entry(caller, mode)?;
            let file = opened.insert(open_entry(entry, flags, mode.bits)?);
            mode.finish(|| file.try_clone())
        })?;
        Ok(FileOrPipe::File(opened.ok_or(Errno::IO)?))
    }

    /// Opens a file that was reached through a descriptor, as by `/dev/stdout` or `/dev/fd/N`.
    fn reopen_nameless(
        &self,
        pinned: OwnedFd,
        found: &Stat,
        flags: OFlags,
    ) -> Result<FileOrPipe, NotPerformed> {
        let last_path = last_path_of(&pinned)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile
                if last_path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") => {}
            FileType::RegularFile => {
                let file =
                    File::open(link_to(&pinned)).or_else(|_| pinned.try_clone().map(File::from))?;
                if self.check_read_at(&last_path, found, None, Some(&file), None)?.is_some() {
                    return Err(Errno::ACCESS.into());
                }
            }
            FileType::Fifo if last_path.is_absolute() => {
                self.check_own_channel(&pinned, &last_path)?;
                return Ok(FileOrPipe::Pipe(pinned));
            }
            FileType::CharacterDevice if device_numbers(found) == DEV_TTY => {
                return Err(Errno::NXIO.into());
            }
            _ => {
                let open = || reopen(&pinned, flags, Mode::empty());
                return Ok(FileOrPipe::File(
                    self.open_unless_host_device(found, &last_path, open)?,
                ));
            }
        }
        let host_path = if flags.intersects(WRITING) { self.host_path_of(&pinned)? } else { None };
        let Some(path) = host_path else {
            return Ok(FileOrPipe::File(reopen(&pinned, flags, Mode::empty())?));
        };
        let mut opened = None;
        self.change_nameless(&pinned, &path, FileOperation::Write(&path), &mut || {
            opened = Some(reopen(&pinned, flags, Mode::empty())?);
            Ok(())
        })?;
        Ok(FileOrPipe::File(opened.ok_or(Errno::IO)?))
    }
}

/// Opens a pinned file through its link in `/proc`.
fn reopen(pinned: &OwnedFd, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(link_to(pinned), (flags | FOR_WEIR) - OFlags::NOFOLLOW, mode)?)
}

fn open_entry(entry: &ResolvedEntry, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(mode);
    if entry.name == "." {
        return reopen(&entry.folder, flags, mode);
    }
    Ok(openat(&entry.folder, &entry.name, flags | FOR_WEIR | OFlags::NOFOLLOW, mode)?)
}

/// Opens a named pipe. It polls for the other end, since a blocking open would keep waiting after
/// the caller had been killed.
fn open_named_pipe(
    caller: &CallingThread<'_>,
    pinned: &OwnedFd,
    flags: OFlags,
) -> io::Result<OwnedFd> {
    let nonblocking = (flags - OFlags::NOFOLLOW - OFlags::CREATE) | FOR_WEIR | OFlags::NONBLOCK;
    let open = || rustix::fs::open(link_to(pinned), nonblocking, Mode::empty());
    if flags.contains(OFlags::NONBLOCK) {
        return Ok(open()?);
    }
    caller.prepare_to_wait();
    let pause = || {
        thread::sleep(PIPE_POLL_INTERVAL);
        caller.check_still_waiting()
    };
    let pipe = loop {
        match open() {
            Err(Errno::NXIO) => pause()?,
            pipe => break pipe?,
        }
    };
    while !flags.intersects(OFlags::WRONLY | OFlags::RDWR) && !has_met_a_writer(&pipe)? {
        pause()?;
    }
    fcntl_setfl(&pipe, fcntl_getfl(&pipe)? - OFlags::NONBLOCK)?;
    Ok(pipe)
}

/// Whether the pipe has a writer, or has had one since it was opened.
fn has_met_a_writer(pipe: &OwnedFd) -> io::Result<bool> {
    // `tee` takes nothing out, and finds an end of file only where there is no writer.
    let (_reader, writer) = io::pipe()?;
    if tee(pipe, writer, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // A writer that has come and gone shows as a hang-up.
    Ok(poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&Timespec::default()))? > 0)
}
