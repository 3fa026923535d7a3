//! Changing permissions, owners, times and extended attributes. Landlock covers none of them, so
//! only the broker protects them.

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
    caller::{CAN_BORROW_DESCRIPTORS, CallingThread, read_status},
    listener::SyscallReply,
    request::{AttributeChange, PathArgument},
    resolve::{PathWalk, ResolvedPath, is_same_file, link_to},
};
use crate::{sandbox::FileOperation, sync::Locked};

/// weir's umask. It comes from `/proc`, because the system call cannot read it without changing it
/// for every thread.
static OWN_UMASK: LazyLock<u32> = LazyLock::new(|| {
    let text = File::open("/proc/self/status").and_then(|status| read_status(status, "Umask"));
    u32::from_str_radix(&text.unwrap_or_default(), 8).unwrap_or(0o777)
});

/// Returns weir's own umask.
pub fn own_umask() -> u32 {
    *OWN_UMASK
}

/// The permissions for a new entry, after applying the caller's umask.
pub struct NewMode {
    pub bits: u32,
    /// The bits that weir's own umask removes, but the caller's does not.
    lost_bits: u32,
}

impl NewMode {
    /// Restores the bits that weir's umask removed. Call it once the entry exists.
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
    /// Handles `chmod`, `chown` and the other calls that change an attribute by path.
    pub(super) fn set_attribute(
        &self,
        caller: &CallingThread<'_>,
        path: &PathArgument,
        attribute: &AttributeChange,
    ) -> io::Result<SyscallReply> {
        self.exclusively(caller, || {
            let entry = match PathWalk::for_a_change(self, caller).resolve(path)? {
                ResolvedPath::Entry(entry) => entry,
                ResolvedPath::Nameless { pinned, .. } => {
                    let mut set = || apply(attribute, &pinned);
                    let Some(path) = self.host_path_of(&pinned)? else { return Ok(set()?) };
                    let operation = FileOperation::ChangeAttributes(&path);
                    return self.change_nameless(&pinned, &path, operation, &mut set);
                }
            };
            if changes_nothing(attribute, &entry.found.ok_or(Errno::NOENT)?) {
                return Ok(());
            }
            // If its owner lost access to the top folder, neither the user nor undo could enter the
            // workspace.
            if matches!(attribute, AttributeChange::Mode(mode) if mode & 0o700 != 0o700)
                && self.areas.is_mount_point(entry.path()?)
            {
                return Err(Errno::PERM.into());
            }
            // The file is pinned only now, because the supervisor may have just replaced a
            // hard-linked file with a copy.
            self.change(&entry, |path| FileOperation::ChangeAttributes(path), &mut || {
                apply(attribute, &entry.pin()?)
            })
        })?;
        Ok(SyscallReply::Done)
    }

    /// Handles `fchmod`, `fchown` and the other calls that change an attribute by descriptor.
    pub(super) fn set_on_file(
        &self,
        caller: &CallingThread<'_>,
        descriptor: i32,
        attribute: &AttributeChange,
    ) -> io::Result<SyscallReply> {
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
        // A file that is open for writing was checked and recorded when it was opened, and is
        // examined again when the command ends.
        let is_open_for_writing =
            flags & OFlags::ACCMODE == OFlags::WRONLY || flags & OFlags::ACCMODE == OFlags::RDWR;
        if !is_open_for_writing || !FileType::from_raw_mode(found.st_mode).is_file() {
            return self.set_attribute(caller, &PathArgument::of_descriptor(descriptor), attribute);
        }
        match attribute {
            _ if !*CAN_BORROW_DESCRIPTORS => apply(attribute, &file)?,
            AttributeChange::Mode(mode) => fchmod(&file, Mode::from_raw_mode(*mode))?,
            AttributeChange::Times(times) => futimens(&file, times)?,
            other => apply(other, &file)?,
        }
        Ok(SyscallReply::Done)
    }

    /// Records the umask that the caller is setting, and lets the call continue.
    pub(super) fn record_umask(&self, caller: &CallingThread<'_>, mask: u32) -> SyscallReply {
        let mut last = self.last_umask.locked();
        if last.is_some() || mask != *OWN_UMASK {
            *last = Some((caller.thread, mask));
        }
        SyscallReply::Continue
    }

    /// Applies the caller's umask to the `mode` that it requested.
    pub(super) fn mode_for_new_entry(
        &self,
        caller: &CallingThread<'_>,
        mode: u32,
    ) -> io::Result<NewMode> {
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

/// Whether the file already has this attribute. Package managers often set such permissions and
/// owners, which must neither count as a write nor break a hard link.
fn changes_nothing(attribute: &AttributeChange, found: &Stat) -> bool {
    let is_own = rustix::process::geteuid().as_raw() == found.st_uid;
    let is_link = FileType::from_raw_mode(found.st_mode).is_symlink();
    let has_special_bits = found.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    match *attribute {
        AttributeChange::Mode(mode) => {
            is_own && !is_link && mode & 0o7777 == found.st_mode & 0o7777
        }
        AttributeChange::Owner { user, group } => {
            let stays = |wanted: u32, present: u32| wanted == u32::MAX || wanted == present;
            is_own && !has_special_bits && stays(user, found.st_uid) && stays(group, found.st_gid)
        }
        _ => false,
    }
}

/// Makes the change on a pinned file. Its link in `/proc` leads to that very file, even if it is a
/// symbolic link.
fn apply(attribute: &AttributeChange, pinned: &OwnedFd) -> io::Result<()> {
    let path = link_to(pinned);
    Ok(match attribute {
        AttributeChange::Mode(mode) => chmod(path, Mode::from_raw_mode(*mode)),
        AttributeChange::Owner { user, group } => {
            let given = |id: u32| (id != u32::MAX).then_some(id);
            let (user, group) = (given(*user).map(Uid::from_raw), given(*group).map(Gid::from_raw));
            chownat(pinned, "", user, group, AtFlags::EMPTY_PATH)
        }
        AttributeChange::Times(times) => utimensat(CWD, path, times, AtFlags::empty()),
        AttributeChange::Extended { name, value, flags } => {
            setxattr(path, &name[..], value, *flags)
        }
        AttributeChange::RemoveExtended { name } => removexattr(path, &name[..]),
    }?)
}
