//! Making, removing, renaming and linking names for the command.

use std::{io, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::{
        AtFlags, CWD, FileType, Mode, RenameFlags, linkat, mkdirat, mknodat, renameat_with,
        symlinkat, unlinkat,
    },
    io::Errno,
};

use super::{
    Broker,
    caller::Caller,
    listener::Response,
    request::{NewEntry, PathArgument},
    resolve::{Entry, Target, Walk, link_to},
};
use crate::{
    sandbox::{
        Halt, Operation,
        linux::areas::{Area, has_path_within},
    },
    sync::Locked,
};

impl Broker {
    pub(super) fn create(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        kind: &NewEntry,
    ) -> io::Result<Response> {
        self.exclusively(caller, || {
            let entry = self.vacant_entry(caller, path)?;
            let (folder, name) = (&entry.folder, entry.name_as_given());
            match kind {
                NewEntry::Folder { mode } => {
                    self.change(&entry, |path| Operation::Create(path), &mut || {
                        let mode = self.mode_for_new_entry(caller, mode & 0o1777)?;
                        mkdirat(folder, &name, Mode::from_raw_mode(mode.bits))?;
                        mode.finish(|| entry.pin())
                    })
                }
                NewEntry::Node { mode } => {
                    let node_type = match mode & libc::S_IFMT {
                        0 | libc::S_IFREG => FileType::RegularFile,
                        libc::S_IFIFO => FileType::Fifo,
                        libc::S_IFSOCK => FileType::Socket,
                        _ => return Err(Errno::PERM.into()),
                    };
                    self.change(&entry, |path| Operation::Create(path), &mut || {
                        let mode = self.mode_for_new_entry(caller, mode & 0o7777)?;
                        mknodat(folder, &name, node_type, Mode::from_raw_mode(mode.bits), 0)?;
                        self.note_own_channel(&entry)?;
                        mode.finish(|| entry.pin())
                    })
                }
                NewEntry::Symlink { target } => {
                    self.change(&entry, |path| Operation::CreateSymlink(path), &mut || {
                        Ok(symlinkat(&target[..], folder, &name)?)
                    })
                }
            }
        })?;
        Ok(Response::Done)
    }

    pub(super) fn remove(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        flags: AtFlags,
    ) -> io::Result<Response> {
        self.exclusively(caller, || {
            let entry = Walk::for_a_change(self, caller).up_to_last_name(path)?;
            let mut remove = || Ok(unlinkat(&entry.folder, entry.name_as_given(), flags)?);
            if entry.is_dot_or_dot_dot() {
                return Ok(remove()?);
            }
            entry.found.ok_or(Errno::NOENT)?;
            self.check_holds_no_mount(&entry)?;
            self.change(&entry, |path| Operation::Remove(path), &mut remove)
        })?;
        Ok(Response::Done)
    }

    pub(super) fn rename(
        &self,
        caller: &Caller<'_>,
        from: &PathArgument,
        to: &PathArgument,
        flags: RenameFlags,
    ) -> io::Result<Response> {
        self.exclusively(caller, || {
            let from = Walk::for_a_change(self, caller).up_to_last_name(from)?;
            let to = Walk::for_a_change(self, caller).up_to_last_name(to)?;
            let (old_name, new_name) = (from.name_as_given(), to.name_as_given());
            let mut rename =
                || Ok(renameat_with(&from.folder, &old_name, &to.folder, &new_name, flags)?);
            if from.is_dot_or_dot_dot() || to.is_dot_or_dot_dot() {
                return Ok(rename()?);
            }
            from.found.ok_or(Errno::NOENT)?;
            self.check_holds_no_mount(&from)?;
            self.check_holds_no_mount(&to)?;
            let is_exchange = flags.contains(RenameFlags::EXCHANGE);
            match (self.path_to_change(&from)?, self.path_to_change(&to)?) {
                (None, None) => {
                    rename()?;
                    if let Some(files) = self.shared_temporary_files() {
                        self.note_gone_from_scratch_space(&to);
                        files.note_moved(from.path()?, to.path()?);
                        if is_exchange {
                            files.note_moved(to.path()?, from.path()?);
                        }
                    }
                    Ok(())
                }
                (Some(from), Some(to)) if self.are_on_one_side(&from, &to) => {
                    let operation = Operation::Move { from: &from, to: &to, is_exchange };
                    self.supervisor.change(operation, &mut rename)
                }
                _ => Err(Errno::XDEV.into()),
            }
        })?;
        Ok(Response::Done)
    }

    pub(super) fn link(
        &self,
        caller: &Caller<'_>,
        from: &PathArgument,
        to: &PathArgument,
    ) -> io::Result<Response> {
        self.exclusively(caller, || match Walk::new(self, caller).all_the_way(from)? {
            Target::Entry(from) => {
                from.found.ok_or(Errno::NOENT)?;
                self.link_entry(&from, &self.vacant_entry(caller, to)?)
            }
            Target::Nameless { pinned, .. } => {
                let to = self.vacant_entry(caller, to)?;
                let mut link = || link_pinned(&pinned, &to);
                match (self.lasting_name_of(&pinned)?, self.path_to_change(&to)?) {
                    (Some(from), Some(to)) if self.are_on_one_side(&from, &to) => self
                        .change_nameless(
                            &pinned,
                            &from,
                            Operation::Link { from: &from, to: &to },
                            &mut link,
                        ),
                    (Some(_), _) => Err(Errno::XDEV.into()),
                    (None, _) => self.change(&to, |path| Operation::NameOpenFile(path), &mut link),
                }
            }
        })?;
        Ok(Response::Done)
    }

    fn link_entry(&self, from: &Entry, to: &Entry) -> Result<(), Halt> {
        let mut link = || link_pinned(&from.pin()?, to);
        // No folder can be linked, and the kernel says so best.
        if from.kind() == Some(FileType::Directory) {
            return Ok(link()?);
        }
        let new_path = self.path_to_change(to)?;
        // A link to a file of the host in a layer would copy it there. Tools make their own copy instead.
        let area = self.areas.of(from.path()?);
        if !matches!(area, Area::Lasting(_)) && !area.holds_own(from.path()?) {
            return Err(Errno::XDEV.into());
        }
        match (self.path_to_change(from)?, new_path) {
            (Some(from), Some(to)) if self.are_on_one_side(&from, &to) => {
                self.supervisor.change(Operation::Link { from: &from, to: &to }, &mut link)
            }
            (None, None) => self.change(to, |path| Operation::Create(path), &mut link),
            _ => Err(Errno::XDEV.into()),
        }
    }

    /// The mirror stands in for a mount, so nothing is moved or linked between it and the user's files.
    fn are_on_one_side(&self, one: &Path, other: &Path) -> bool {
        (self.areas.of(one) == Area::Mirrored) == (self.areas.of(other) == Area::Mirrored)
    }

    /// A name that is taken is no attempt to write: `mkdir -p` tries each folder on its way.
    pub(super) fn vacant_entry(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
    ) -> io::Result<Entry> {
        let entry = Walk::for_a_change(self, caller).up_to_last_name(path)?;
        if entry.found.is_some() { Err(Errno::EXIST.into()) } else { Ok(entry) }
    }

    /// The kernel refuses this only within a mount's own namespace, so it would let weir move or remove a mount point.
    fn check_holds_no_mount(&self, entry: &Entry) -> io::Result<()> {
        let path = entry.path()?;
        let holds_a_mount = has_path_within(&self.commons.mount_points.locked(), path);
        if holds_a_mount && entry.found.is_some() { Err(Errno::BUSY.into()) } else { Ok(()) }
    }
}

fn link_pinned(pinned: &OwnedFd, to: &Entry) -> io::Result<()> {
    Ok(linkat(CWD, link_to(pinned), &to.folder, to.name_as_given(), AtFlags::SYMLINK_FOLLOW)?)
}
