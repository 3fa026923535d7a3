//! Creating, removing, renaming and linking folder entries for a command.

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
    caller::CallingThread,
    listener::SyscallReply,
    request::{NewEntry, PathArgument},
    resolve::{PathWalk, ResolvedEntry, ResolvedPath, link_to},
};
use crate::{
    sandbox::{FileOperation, NotPerformed, linux::areas::FileArea, path_within},
    sync::Locked,
};

impl Broker {
    /// Handles `mkdir`, `mknod` and `symlink`.
    pub(super) fn create(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        kind: &NewEntry,
    ) -> io::Result<SyscallReply> {
        self.exclusively(caller, || {
            let entry = self.vacant_entry(caller, path)?;
            let (folder, name) = (&entry.folder, entry.name_as_given());
            match kind {
                NewEntry::Folder { mode } => {
                    self.change(&entry, |path| FileOperation::Create(path), &mut || {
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
                    self.change(&entry, |path| FileOperation::Create(path), &mut || {
                        let mode = self.mode_for_new_entry(caller, mode & 0o7777)?;
                        mknodat(folder, &name, node_type, Mode::from_raw_mode(mode.bits), 0)?;
                        self.record_own_channel(&entry)?;
                        mode.finish(|| entry.pin())
                    })
                }
                NewEntry::Symlink { target } => {
                    self.change(&entry, |path| FileOperation::CreateSymlink(path), &mut || {
                        Ok(symlinkat(&target[..], folder, &name)?)
                    })
                }
            }
        })?;
        Ok(SyscallReply::Done)
    }

    /// Handles `unlink` and `rmdir`.
    pub(super) fn remove(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        flags: AtFlags,
    ) -> io::Result<SyscallReply> {
        self.exclusively(caller, || {
            let entry = PathWalk::for_a_change(self, caller).resolve_entry(path)?;
            let mut remove = || Ok(unlinkat(&entry.folder, entry.name_as_given(), flags)?);
            if entry.is_dot_or_dot_dot() {
                return Ok(remove()?);
            }
            entry.found.ok_or(Errno::NOENT)?;
            self.check_contains_no_mount(&entry)?;
            self.change(&entry, |path| FileOperation::Remove(path), &mut remove)
        })?;
        Ok(SyscallReply::Done)
    }

    /// Handles `rename`. A move between areas that are stored differently fails with `EXDEV`.
    pub(super) fn rename(
        &self,
        caller: &CallingThread<'_>,
        from: &PathArgument,
        to: &PathArgument,
        flags: RenameFlags,
    ) -> io::Result<SyscallReply> {
        self.exclusively(caller, || {
            let from = PathWalk::for_a_change(self, caller).resolve_entry(from)?;
            let to = PathWalk::for_a_change(self, caller).resolve_entry(to)?;
            let (old_name, new_name) = (from.name_as_given(), to.name_as_given());
            let mut rename =
                || Ok(renameat_with(&from.folder, &old_name, &to.folder, &new_name, flags)?);
            if from.is_dot_or_dot_dot() || to.is_dot_or_dot_dot() {
                return Ok(rename()?);
            }
            from.found.ok_or(Errno::NOENT)?;
            self.check_contains_no_mount(&from)?;
            self.check_contains_no_mount(&to)?;
            let is_exchange = flags.contains(RenameFlags::EXCHANGE);
            match (self.path_to_change(&from)?, self.path_to_change(&to)?) {
                (None, None) => {
                    rename()?;
                    if let Some(files) = self.shared_temporary_files() {
                        self.note_gone_from_scratch_space(&to);
                        files.record_moved(from.path()?, to.path()?);
                        if is_exchange {
                            files.record_moved(to.path()?, from.path()?);
                        }
                    }
                    Ok(())
                }
                (Some(from), Some(to)) if self.is_same_storage(&from, &to) => {
                    let operation = FileOperation::Move { from: &from, to: &to, is_exchange };
                    self.supervisor.change(operation, &mut rename)
                }
                _ => Err(Errno::XDEV.into()),
            }
        })?;
        Ok(SyscallReply::Done)
    }

    /// Handles `link`, which creates a hard link.
    pub(super) fn link(
        &self,
        caller: &CallingThread<'_>,
        from: &PathArgument,
        to: &PathArgument,
    ) -> io::Result<SyscallReply> {
        self.exclusively(caller, || match PathWalk::new(self, caller).resolve(from)? {
            ResolvedPath::Entry(from) => {
                from.found.ok_or(Errno::NOENT)?;
                self.link_entry(&from, &self.vacant_entry(caller, to)?)
            }
            ResolvedPath::Nameless { pinned, .. } => {
                let to = self.vacant_entry(caller, to)?;
                let mut link = || link_pinned(&pinned, &to);
                match (self.host_path_of(&pinned)?, self.path_to_change(&to)?) {
                    (Some(from), Some(to)) if self.is_same_storage(&from, &to) => {
                        let operation = FileOperation::Link { from: &from, to: &to };
                        self.change_nameless(&pinned, &from, operation, &mut link)
                    }
                    (Some(_), _) => Err(Errno::XDEV.into()),
                    (None, _) => {
                        self.change(&to, |path| FileOperation::NameOpenFile(path), &mut link)
                    }
                }
            }
        })?;
        Ok(SyscallReply::Done)
    }

    fn link_entry(&self, from: &ResolvedEntry, to: &ResolvedEntry) -> Result<(), NotPerformed> {
        let mut link = || link_pinned(&from.pin()?, to);
        // A folder cannot be linked, so let the kernel give its own error.
        if from.kind() == Some(FileType::Directory) {
            return Ok(link()?);
        }
        let new_path = self.path_to_change(to)?;
        // Linking a host's file in an overlay would copy it into the layer. On `EXDEV`, tools make
        // their own copy instead.
        let area = self.areas.area_of(from.path()?);
        if !matches!(area, FileArea::Persistent(_)) && !area.is_sandbox_file(from.path()?) {
            return Err(Errno::XDEV.into());
        }
        match (self.path_to_change(from)?, new_path) {
            (Some(from), Some(to)) if self.is_same_storage(&from, &to) => {
                self.supervisor.change(FileOperation::Link { from: &from, to: &to }, &mut link)
            }
            (None, None) => self.change(to, |path| FileOperation::Create(path), &mut link),
            _ => Err(Errno::XDEV.into()),
        }
    }

    /// Whether both paths are in the mirror, or neither is. The mirror acts like a mount, so
    /// nothing is moved or linked between it and the user's files.
    fn is_same_storage(&self, one: &Path, other: &Path) -> bool {
        (self.areas.area_of(one) == FileArea::Mirrored)
            == (self.areas.area_of(other) == FileArea::Mirrored)
    }

    /// Resolves the path of a new entry, and fails with `EEXIST` if it is taken. That does not
    /// count as an attempt to write, since `mkdir -p` tries each folder on its way.
    pub(super) fn vacant_entry(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
    ) -> io::Result<ResolvedEntry> {
        let entry = PathWalk::for_a_change(self, caller).resolve_entry(path)?;
        if entry.found.is_some() { Err(Errno::EXIST.into()) } else { Ok(entry) }
    }

    /// Fails with `EBUSY` if `entry` is or contains a mount point. The kernel checks that only in
    /// the mount's own namespace, so it would let weir move or remove one.
    fn check_contains_no_mount(&self, entry: &ResolvedEntry) -> io::Result<()> {
        let path = entry.path()?;
        let mount_points = self.common.mount_points.locked();
        let has_mount = mount_points.iter().any(|point| path_within(point, path).is_some());
        if has_mount && entry.found.is_some() { Err(Errno::BUSY.into()) } else { Ok(()) }
    }
}

fn link_pinned(pinned: &OwnedFd, to: &ResolvedEntry) -> io::Result<()> {
    Ok(linkat(CWD, link_to(pinned), &to.folder, to.name_as_given(), AtFlags::SYMLINK_FOLLOW)?)
}
