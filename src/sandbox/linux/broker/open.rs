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
    caller::{CAN_BORROW_DESCRIPTORS, Caller},
    devices::{OWN_TERMINAL, device_numbers},
    limits,
    listener::Response,
    nameless::last_path_of,
    request::PathArgument,
    resolve::{Entry, Target, Walk, is_same_file, link_to},
};
use crate::{
    sandbox::{Halt, Incident, Operation, linux::areas::Area},
    sync::Locked,
};

/// No terminal may become weir's own, and no child of weir may inherit the file.
const FOR_WEIR: OFlags = OFlags::NOCTTY.union(OFlags::CLOEXEC);
const WRITING: OFlags = OFlags::WRONLY.union(OFlags::RDWR).union(OFlags::TRUNC);
const PIPE_POLL_INTERVAL: Duration = Duration::from_millis(1);

enum Opened {
    File(OwnedFd),
    /// A named pipe, pinned. Opening it waits for its other end, so that is done with no lock held.
    Pipe(OwnedFd),
}

impl Broker {
    pub(super) fn open(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        flags: OFlags,
        mode: u32,
    ) -> io::Result<Response> {
        if flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Err(Errno::INVAL.into());
        }
        let only_read =
            self.patiently(caller, || self.open_ordinary_file_to_read(caller, path, flags));
        if only_read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.note_if_only_on_host(path);
        }
        let opened = match only_read? {
            Some(file) => Opened::File(file),
            None => self.exclusively(caller, || self.open_anything(caller, path, flags, mode))?,
        };
        let file = match opened {
            Opened::File(file) => file,
            Opened::Pipe(pinned) => open_named_pipe(caller, &pinned, flags)?,
        };
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) && !*CAN_BORROW_DESCRIPTORS {
            *self.just_opened_to_write.locked() = Some(fstat(&file)?);
        }
        Ok(Response::Opened {
            file,
            closes_on_exec: flags.contains(OFlags::CLOEXEC),
            is_for_writing: flags.intersects(WRITING),
        })
    }

    pub(super) fn truncate(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        length: i64,
    ) -> io::Result<Response> {
        let length = u64::try_from(length).map_err(|_| Errno::INVAL)?;
        match self.exclusively(caller, || self.open_anything(caller, path, OFlags::WRONLY, 0))? {
            Opened::File(file) => ftruncate(file, length)?,
            Opened::Pipe(_) => return Err(Errno::INVAL.into()),
        }
        Ok(Response::Done)
    }

    /// Nearly every open is of this kind, and needs no lock. Returns `None` for any other.
    fn open_ordinary_file_to_read(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        flags: OFlags,
    ) -> Result<Option<OwnedFd>, Halt> {
        if flags.intersects(WRITING | OFlags::CREATE) {
            return Ok(None);
        }
        let Target::Entry(entry) = Walk::new(self, caller).all_the_way(path)? else {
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
        Ok(Some(match self.check_read(&entry, path, Some(&file))? {
            Some(replacement) => replacement.open()?,
            None => file.into(),
        }))
    }

    fn open_anything(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        flags: OFlags,
        mode: u32,
    ) -> Result<Opened, Halt> {
        let walk = if flags.intersects(WRITING | OFlags::CREATE) {
            Walk::for_a_change(self, caller)
        } else {
            Walk::new(self, caller)
        };
        let entry = match walk.all_the_way(path)? {
            Target::Entry(entry) => entry,
            Target::Nameless { pinned, found } => {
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
                self.check_read(&entry, path, None)?;
                folder
            }
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR.into()),
            FileType::RegularFile => {
                // Nobody is asked about reading what then could not be written.
                if flags.intersects(WRITING) {
                    self.path_to_change(&entry)?;
                }
                match (self.check_read(&entry, path, None)?, flags.intersects(WRITING)) {
                    (None, true) => return self.open_to_write(caller, &entry, flags, mode),
                    (None, false) => open_entry(&entry, flags - OFlags::CREATE, 0)?,
                    (Some(_), true) => return Err(Errno::ACCESS.into()),
                    (Some(replacement), false) => replacement.open()?,
                }
            }
            FileType::Fifo => return Ok(Opened::Pipe(self.pin_own_channel(&entry)?)),
            FileType::CharacterDevice if device_numbers(&found) == OWN_TERMINAL => {
                let number = caller.terminal()?.ok_or(Errno::NXIO)?;
                openat(&self.root, format!("dev/pts/{number}"), flags | FOR_WEIR, Mode::empty())?
            }
            // A link or a socket gets the kernel's own error.
            _ => self.open_unless_users_device(&found, entry.path()?, || {
                open_entry(&entry, flags - OFlags::CREATE, 0)
            })?,
        };
        Ok(Opened::File(file))
    }

    fn open_to_write(
        &self,
        caller: &Caller<'_>,
        entry: &Entry,
        flags: OFlags,
        mode: u32,
    ) -> Result<Opened, Halt> {
        // Commands that end before they are looked at could otherwise fill it bit by bit.
        if entry.path()?.starts_with("/tmp")
            && self.areas.of(entry.path()?) == Area::Scratch
            && let Some((limit, _)) = limits::measure_temporary_files(self)
        {
            self.supervisor.note(Incident::OverLimit(limit));
            return Err(Errno::NOSPC.into());
        }
        let mut opened = None;
        self.change(entry, |path| Operation::Write(path), &mut || {
            if entry.found.is_some() {
                opened = Some(open_entry(entry, flags, mode)?);
                return Ok(());
            }
            let mode = self.mode_for_new_entry(caller, mode)?;
            let file = opened.insert(open_entry(entry, flags, mode.bits)?);
            mode.finish(|| file.try_clone())
        })?;
        Ok(Opened::File(opened.ok_or(Errno::IO)?))
    }

    /// For `/dev/stdout`, `/dev/fd/N` and the like.
    fn reopen_nameless(
        &self,
        pinned: OwnedFd,
        found: &Stat,
        flags: OFlags,
    ) -> Result<Opened, Halt> {
        let reopen = || {
            rustix::fs::open(link_to(&pinned), (flags | FOR_WEIR) - OFlags::NOFOLLOW, Mode::empty())
        };
        let last_path = last_path_of(&pinned)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile
                if last_path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") => {}
            FileType::RegularFile => {
                let file =
                    File::open(link_to(&pinned)).or_else(|_| pinned.try_clone().map(File::from))?;
                if self.check_read_at(&last_path, found, None, Some(&file))?.is_some() {
                    return Err(Errno::ACCESS.into());
                }
            }
            FileType::Fifo if last_path.is_absolute() => {
                self.check_own_channel(&pinned, &last_path)?;
                return Ok(Opened::Pipe(pinned));
            }
            FileType::CharacterDevice if device_numbers(found) == OWN_TERMINAL => {
                return Err(Errno::NXIO.into());
            }
            _ => {
                return Ok(Opened::File(self.open_unless_users_device(
                    found,
                    &last_path,
                    || Ok(reopen()?),
                )?));
            }
        }
        let lasting_name =
            if flags.intersects(WRITING) { self.lasting_name_of(&pinned)? } else { None };
        let Some(path) = lasting_name else {
            return Ok(Opened::File(reopen()?));
        };
        let mut opened = None;
        self.change_nameless(&pinned, &path, Operation::Write(&path), &mut || {
            opened = Some(reopen()?);
            Ok(())
        })?;
        Ok(Opened::File(opened.ok_or(Errno::IO)?))
    }
}

fn open_entry(entry: &Entry, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(mode);
    if entry.name == "." {
        return Ok(rustix::fs::open(
            link_to(&entry.folder),
            (flags | FOR_WEIR) - OFlags::NOFOLLOW,
            mode,
        )?);
    }
    Ok(openat(&entry.folder, &entry.name, flags | FOR_WEIR | OFlags::NOFOLLOW, mode)?)
}

/// Waits for the other end by polling, since a blocking open would go on waiting after its caller had been killed.
fn open_named_pipe(caller: &Caller<'_>, pinned: &OwnedFd, flags: OFlags) -> io::Result<OwnedFd> {
    let at_once = (flags - OFlags::NOFOLLOW - OFlags::CREATE) | FOR_WEIR | OFlags::NONBLOCK;
    let open = || rustix::fs::open(link_to(pinned), at_once, Mode::empty());
    if flags.contains(OFlags::NONBLOCK) {
        return Ok(open()?);
    }
    caller.is_about_to_wait();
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

fn has_met_a_writer(pipe: &OwnedFd) -> io::Result<bool> {
    // `tee` takes nothing out, and finds an end of file only where there is no writer.
    let (_reader, writer) = io::pipe()?;
    if tee(pipe, writer, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // One that has come and gone shows as a hang-up.
    Ok(poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&Timespec::default()))? > 0)
}
