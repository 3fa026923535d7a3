//! Modes, owners, times and extended attributes. Landlock covers none of them, so the broker alone guards these.

use std::{fs::File, io, os::fd::OwnedFd, sync::LazyLock};

use rustix::{
    fs::{
        AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid, chmod, chownat, fchmod, fstat,
        futimens, removexattr, setxattr, utimensat,
    },
    io::Errno,
};

use super::{
    Broker,
    caller::{CAN_BORROW_DESCRIPTORS, Caller, read_status},
    listener::Response,
    request::{Attribute, PathArgument},
    resolve::{Target, Walk, is_same_file, link_to},
};
use crate::{sandbox::Operation, sync::Locked};

/// It cannot be read with a system call without changing it for every thread.
static OWN_UMASK: LazyLock<u32> = LazyLock::new(|| {
    let text = File::open("/proc/self/status")
        .and_then(|status| read_status(status, "Umask"))
        .unwrap_or_default();
    u32::from_str_radix(&text, 8).unwrap_or(0o777)
});

pub fn own_umask() -> u32 {
    *OWN_UMASK
}

/// The mode of a new entry, under the caller's umask.
pub struct NewMode {
    pub bits: u32,
    /// Those that weir's own umask takes away, though the caller's does not.
    lost_bits: u32,
}

impl NewMode {
    /// To be called once the entry exists.
    pub fn finish(&self, pin: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<()> {
        if self.lost_bits != 0 {
            let pinned = pin()?;
            let mode = Mode::from_raw_mode(fstat(&pinned)?.st_mode | self.lost_bits);
            chmod(link_to(&pinned), mode)?;
        }
        Ok(())
    }
}

impl Broker {
    pub(super) fn set(
        &self,
        caller: &Caller<'_>,
        path: &PathArgument,
        attribute: &Attribute,
    ) -> io::Result<Response> {
        self.exclusively(caller, || {
            let entry = match Walk::for_a_change(self, caller).all_the_way(path)? {
                Target::Entry(entry) => entry,
                Target::Nameless { pinned, .. } => {
                    let mut set = || apply(attribute, &pinned);
                    return match self.lasting_name_of(&pinned)? {
                        Some(path) => self.change_nameless(
                            &pinned,
                            &path,
                            Operation::ChangeAttributes(&path),
                            &mut set,
                        ),
                        None => Ok(set()?),
                    };
                }
            };
            if changes_nothing(attribute, &entry.found.ok_or(Errno::NOENT)?) {
                return Ok(());
            }
            // With its own folder closed to its owner, neither the user nor undo could enter the workspace.
            if matches!(attribute, Attribute::Mode(mode) if mode & 0o700 != 0o700)
                && self.areas.is_mount_point(entry.path()?)
            {
                return Err(Errno::PERM.into());
            }
            // Pinned only now, since a file that shares its inode with others may just have been given its own.
            self.change(&entry, |path| Operation::ChangeAttributes(path), &mut || {
                apply(attribute, &entry.pin()?)
            })
        })?;
        Ok(Response::Done)
    }

    pub(super) fn set_on_file(
        &self,
        caller: &Caller<'_>,
        descriptor: i32,
        attribute: &Attribute,
    ) -> io::Result<Response> {
        if descriptor < 0 {
            return Err(Errno::BADF.into());
        }
        let file = caller.borrow(descriptor)?;
        let found = fstat(&file)?;
        let was_just_opened =
            self.just_opened_to_write.locked().is_some_and(|opened| is_same_file(&opened, &found));
        let flags =
            if was_just_opened { OFlags::WRONLY } else { caller.flags_of(descriptor, &file)? };
        if flags.contains(OFlags::PATH) {
            return Err(Errno::BADF.into());
        }
        // A file that is open for writing was allowed and recorded then, and is looked at again when the command ends.
        let is_open_for_writing =
            flags & OFlags::ACCMODE == OFlags::WRONLY || flags & OFlags::ACCMODE == OFlags::RDWR;
        if !is_open_for_writing || !FileType::from_raw_mode(found.st_mode).is_file() {
            return self.set(caller, &PathArgument::of_descriptor(descriptor), attribute);
        }
        match attribute {
            _ if !*CAN_BORROW_DESCRIPTORS => apply(attribute, &file)?,
            Attribute::Mode(mode) => fchmod(&file, Mode::from_raw_mode(*mode))?,
            Attribute::Times(times) => futimens(&file, times)?,
            other => apply(other, &file)?,
        }
        Ok(Response::Done)
    }

    pub(super) fn note_umask(&self, caller: &Caller<'_>, mask: u32) -> Response {
        let mut last = self.last_umask.locked();
        if last.is_some() || mask != *OWN_UMASK {
            *last = Some((caller.thread, mask));
        }
        Response::GoOn
    }

    pub(super) fn mode_for_new_entry(&self, caller: &Caller<'_>, mode: u32) -> io::Result<NewMode> {
        let last = *self.last_umask.locked();
        let mask = match last {
            None => *OWN_UMASK,
            Some((thread, mask)) if thread == caller.thread => mask,
            Some(_) => {
                u32::from_str_radix(&caller.status("Umask")?, 8).map_err(io::Error::other)?
            }
        };
        let bits = if mask == *OWN_UMASK { mode } else { mode & !mask };
        Ok(NewMode { bits, lost_bits: mode & !mask & *OWN_UMASK })
    }
}

/// Package managers set modes and owners that files already have. That is no write, and must not break a hard link.
fn changes_nothing(attribute: &Attribute, found: &Stat) -> bool {
    let is_own = rustix::process::geteuid().as_raw() == found.st_uid;
    let is_link = FileType::from_raw_mode(found.st_mode).is_symlink();
    let has_special_bits = found.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    match *attribute {
        Attribute::Mode(mode) => is_own && !is_link && mode & 0o7777 == found.st_mode & 0o7777,
        Attribute::Owner { user, group } => {
            let stays = |wanted: u32, present: u32| wanted == u32::MAX || wanted == present;
            is_own && !has_special_bits && stays(user, found.st_uid) && stays(group, found.st_gid)
        }
        _ => false,
    }
}

/// The link in `/proc` leads to the pinned file itself, even if that is a symbolic link.
fn apply(attribute: &Attribute, pinned: &OwnedFd) -> io::Result<()> {
    let path = link_to(pinned);
    Ok(match attribute {
        Attribute::Mode(mode) => chmod(path, Mode::from_raw_mode(*mode)),
        Attribute::Owner { user, group } => {
            let given = |id: u32| (id != u32::MAX).then_some(id);
            let (user, group) = (given(*user).map(Uid::from_raw), given(*group).map(Gid::from_raw));
            chownat(pinned, "", user, group, AtFlags::EMPTY_PATH)
        }
        Attribute::Times(times) => utimensat(CWD, path, times, AtFlags::empty()),
        Attribute::Extended { name, value, flags } => setxattr(path, &name[..], value, *flags),
        Attribute::NoExtended { name } => removexattr(path, &name[..]),
    }?)
}
