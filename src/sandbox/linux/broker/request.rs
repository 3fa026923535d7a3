//! Decodes a stopped system call, copying its arguments out of the caller's memory.

use std::io;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::{
    fs::{AtFlags, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags, inotify::WatchFlags},
    io::Errno,
};

use super::{caller::CallingThread, host_request::HostRequest, listener::Notification};
use crate::sandbox::linux::seccomp::{SETTING_ATTRIBUTES, SYS_FCHMODAT2};

const LARGEST_EXTENDED_ATTRIBUTE: u64 = 64 << 10;

/// The calls that open a file, each with the position of its flags.
pub const OPENS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// The other calls that go to the broker. Only x86-64 still has the last group.
pub const BROKERED: &[&[c_long]] = &[
    SETTING_ATTRIBUTES,
    &[
        libc::SYS_truncate,
        libc::SYS_mkdirat,
        libc::SYS_mknodat,
        libc::SYS_symlinkat,
        libc::SYS_unlinkat,
        libc::SYS_renameat,
        libc::SYS_renameat2,
        libc::SYS_linkat,
        libc::SYS_bind,
        libc::SYS_connect,
        libc::SYS_umask,
        libc::SYS_execve,
        libc::SYS_execveat,
        libc::SYS_inotify_add_watch,
    ],
    #[cfg(target_arch = "x86_64")]
    &[
        libc::SYS_creat,
        libc::SYS_mkdir,
        libc::SYS_mknod,
        libc::SYS_symlink,
        libc::SYS_unlink,
        libc::SYS_rmdir,
        libc::SYS_rename,
        libc::SYS_link,
    ],
];

/// A system call for the broker to handle.
///
/// Its arguments are copies, so the command cannot change them after they have been checked. Each
/// variant covers all forms of a call, such as `open`, `openat` and `creat`.
pub enum Syscall {
    /// Opens or creates a file.
    Open { path: PathArgument, flags: OFlags, mode: u32 },
    /// Sets a file's length.
    Truncate { path: PathArgument, length: i64 },
    /// Creates a folder, a node or a symbolic link.
    Create { path: PathArgument, kind: NewEntry },
    /// Removes a file or an empty folder.
    Remove { path: PathArgument, flags: AtFlags },
    /// Moves an entry, or exchanges two.
    Rename { from: PathArgument, to: PathArgument, flags: RenameFlags },
    /// Creates a hard link.
    Link { from: PathArgument, to: PathArgument },
    /// Changes an attribute of the file at a path.
    SetAttribute { path: PathArgument, attribute: AttributeChange },
    /// Changes an attribute of an open file.
    SetAttributeOfFile { descriptor: i32, attribute: AttributeChange },
    /// Binds a socket. `address` is a raw `sockaddr`.
    Bind { socket: i32, address: Vec<u8> },
    /// Connects a socket. `address` is a raw `sockaddr`.
    Connect { socket: i32, address: Vec<u8> },
    /// Sets the caller's umask.
    SetUmask(u32),
    /// Calls `clone` or `unshare` with `CLONE_NEWUSER`.
    MakeUserNamespace,
    /// Makes a call that is brokered only when there are no namespaces.
    OnTheHost(HostRequest),
    /// Starts a program. The path cannot be read when the init process starts the command, since
    /// the two share their memory until then.
    Execute(Option<PathArgument>),
    /// Adds a watch to the inotify descriptor `events`.
    Watch { events: i32, path: PathArgument, mask: WatchFlags },
}

/// How a call names a file.
#[derive(Clone)]
pub struct PathArgument {
    /// The caller's descriptor from which a relative path starts, or `AT_FDCWD`.
    pub start: i32,
    /// Empty where the call is about the descriptor's own file.
    pub text: Vec<u8>,
    pub follows_last_link: bool,
    /// Whether the call would create a file there, in which case a trailing slash is an error.
    pub creates_a_file: bool,
}

/// What a [`Syscall::Create`] creates.
pub enum NewEntry {
    /// A folder with these permissions.
    Folder { mode: u32 },
    /// A named pipe, an empty file or whatever else the mode says.
    Node { mode: u32 },
    /// A symbolic link to `target`.
    Symlink { target: Vec<u8> },
}

/// A change to a file's permissions, owner, times or extended attributes.
pub enum AttributeChange {
    Mode(u32),
    Owner { user: u32, group: u32 },
    Times(Timestamps),
    Extended { name: Vec<u8>, value: Vec<u8>, flags: XattrFlags },
    RemoveExtended { name: Vec<u8> },
}

/// The six raw arguments of a system call, with methods that decode them by index.
struct SyscallArguments<'a> {
    values: [u64; 6],
    caller: &'a CallingThread<'a>,
}

impl PathArgument {
    /// Returns a path that, if relative, starts at the caller's working folder.
    pub fn from_working_folder(text: Vec<u8>) -> Self {
        Self { start: AT_FDCWD, text, follows_last_link: true, creates_a_file: false }
    }

    /// Returns a path that stands for the file which the caller has open as `start`.
    pub fn of_descriptor(start: i32) -> Self {
        Self { start, text: Vec::new(), follows_last_link: false, creates_a_file: false }
    }
}

impl Syscall {
    /// Decodes the call in `notification`.
    pub fn read(notification: &Notification, caller: &CallingThread<'_>) -> io::Result<Self> {
        let args = SyscallArguments { values: notification.data.args, caller };
        let set = |path, attribute| Self::SetAttribute { path, attribute };
        let create = |path, kind| Self::Create { path, kind };
        let set_on_file =
            |attribute| Self::SetAttributeOfFile { descriptor: args.number(0), attribute };
        let call = c_long::from(notification.data.nr);
        Ok(match call {
            libc::SYS_openat => open_call(args.path_at(0, 0)?, args.number(2), args.bits(3)),
            libc::SYS_truncate => {
                Self::Truncate { path: args.path(0)?, length: args.values[1] as i64 }
            }
            libc::SYS_mkdirat => {
                create(args.path_at(0, 0)?, NewEntry::Folder { mode: args.bits(2) })
            }
            libc::SYS_mknodat => create(args.path_at(0, 0)?, NewEntry::Node { mode: args.bits(2) }),
            libc::SYS_symlinkat => {
                Self::Create { kind: args.symlink()?, path: args.path_at(1, 0)? }
            }
            libc::SYS_unlinkat => Self::Remove {
                flags: AtFlags::from_bits_retain(args.flags(2, AT_REMOVEDIR)? as u32),
                path: args.path_at(0, 0)?,
            },
            libc::SYS_renameat | libc::SYS_renameat2 => {
                let known = (libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) as i32;
                let flags = if call == libc::SYS_renameat { 0 } else { args.flags(4, known)? };
                let flags = RenameFlags::from_bits_retain(flags as u32);
                Self::Rename { from: args.path_at(0, 0)?, to: args.path_at(2, 0)?, flags }
            }
            libc::SYS_linkat => {
                let flags = args.flags(4, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
                let mut from = args.path_at(0, flags)?;
                from.follows_last_link = flags & AT_SYMLINK_FOLLOW != 0;
                Self::Link { from, to: args.path_at(2, 0)? }
            }
            libc::SYS_fchmod => set_on_file(AttributeChange::Mode(args.bits(1))),
            libc::SYS_fchmodat => set(args.path_at(0, 0)?, AttributeChange::Mode(args.bits(2))),
            SYS_FCHMODAT2 => set(args.path_with_flags(3)?, AttributeChange::Mode(args.bits(2))),
            libc::SYS_fchown => set_on_file(args.owner(1)),
            libc::SYS_fchownat => set(args.path_with_flags(4)?, args.owner(2)),
            libc::SYS_utimensat if args.values[1] == 0 => set_on_file(args.times(2, 1)?),
            libc::SYS_utimensat => set(args.path_with_flags(3)?, args.times(2, 1)?),
            libc::SYS_setxattr => set(args.path(0)?, args.extended()?),
            libc::SYS_lsetxattr => set(args.link_itself(0)?, args.extended()?),
            libc::SYS_fsetxattr => set_on_file(args.extended()?),
            libc::SYS_removexattr => set(args.path(0)?, args.remove_extended()?),
            libc::SYS_lremovexattr => set(args.link_itself(0)?, args.remove_extended()?),
            libc::SYS_fremovexattr => set_on_file(args.remove_extended()?),
            libc::SYS_bind => Self::Bind { socket: args.number(0), address: args.address()? },
            libc::SYS_connect => Self::Connect { socket: args.number(0), address: args.address()? },
            libc::SYS_execve => Self::Execute(args.path(0).ok()),
            libc::SYS_execveat => Self::Execute(args.path_at(0, args.number(4)).ok()),
            libc::SYS_inotify_add_watch => {
                let mask = WatchFlags::from_bits_retain(args.bits(2));
                let mut path = args.path(1)?;
                path.follows_last_link = !mask.contains(WatchFlags::DONT_FOLLOW);
                Self::Watch { events: args.number(0), path, mask }
            }
            libc::SYS_clone | libc::SYS_unshare => Self::MakeUserNamespace,
            libc::SYS_umask => Self::SetUmask(args.bits(0) & 0o777),
            _ if let Some(request) = HostRequest::read(call, args.values) => {
                Self::OnTheHost(request)
            }
            #[cfg(target_arch = "x86_64")]
            _ => return Self::read_legacy(call, &args),
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS.into()),
        })
    }

    /// Decodes the legacy calls that only x86-64 still has.
    #[cfg(target_arch = "x86_64")]
    fn read_legacy(call: c_long, args: &SyscallArguments<'_>) -> io::Result<Self> {
        const NANOSECONDS_IN_A_MICROSECOND: i64 = 1000;
        let set = |path, attribute| Self::SetAttribute { path, attribute };
        let create = |path, kind| Self::Create { path, kind };
        Ok(match call {
            libc::SYS_open => open_call(args.path(0)?, args.number(1), args.bits(2)),
            libc::SYS_creat => {
                let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
                open_call(args.path(0)?, flags, args.bits(1))
            }
            libc::SYS_mkdir => create(args.path(0)?, NewEntry::Folder { mode: args.bits(1) }),
            libc::SYS_mknod => create(args.path(0)?, NewEntry::Node { mode: args.bits(1) }),
            libc::SYS_symlink => create(args.path(1)?, args.symlink()?),
            libc::SYS_unlink => Self::Remove { path: args.path(0)?, flags: AtFlags::empty() },
            libc::SYS_rmdir => Self::Remove { path: args.path(0)?, flags: AtFlags::REMOVEDIR },
            libc::SYS_rename => {
                let flags = RenameFlags::empty();
                Self::Rename { from: args.path(0)?, to: args.path(1)?, flags }
            }
            libc::SYS_link => Self::Link { from: args.link_itself(0)?, to: args.path(1)? },
            libc::SYS_chmod => set(args.path(0)?, AttributeChange::Mode(args.bits(1))),
            libc::SYS_chown => set(args.path(0)?, args.owner(1)),
            libc::SYS_lchown => set(args.link_itself(0)?, args.owner(1)),
            libc::SYS_utime if args.values[1] != 0 => {
                let [last_access, last_modification] =
                    args.integers(1)?.map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 });
                set(
                    args.path(0)?,
                    AttributeChange::Times(Timestamps { last_access, last_modification }),
                )
            }
            libc::SYS_utime | libc::SYS_utimes => {
                set(args.path(0)?, args.times(1, NANOSECONDS_IN_A_MICROSECOND)?)
            }
            libc::SYS_futimesat => {
                let attribute = args.times(2, NANOSECONDS_IN_A_MICROSECOND)?;
                match args.values[1] {
                    0 => Self::SetAttributeOfFile { descriptor: args.number(0), attribute },
                    _ => set(args.path_at(0, 0)?, attribute),
                }
            }
            _ => return Err(Errno::NOSYS.into()),
        })
    }
}

fn open_call(mut path: PathArgument, flags: i32, mode: u32) -> Syscall {
    let flags = OFlags::from_bits_retain(flags as u32);
    path.follows_last_link =
        !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
    path.creates_a_file = flags.contains(OFlags::CREATE);
    Syscall::Open { path, flags, mode: mode & 0o7777 }
}

impl SyscallArguments<'_> {
    fn number(&self, index: usize) -> i32 {
        self.values[index] as i32
    }

    fn bits(&self, index: usize) -> u32 {
        self.values[index] as u32
    }

    /// Reads a flags argument, and fails with `EINVAL` if it has a bit that is not in `known`.
    fn flags(&self, index: usize, known: i32) -> io::Result<i32> {
        let flags = self.number(index);
        if flags & !known == 0 { Ok(flags) } else { Err(Errno::INVAL.into()) }
    }

    fn named(&self, start: i32, index: usize, flags: i32) -> io::Result<PathArgument> {
        let text = self.caller.read_string(self.values[index])?;
        if text.is_empty() && flags & AT_EMPTY_PATH == 0 {
            return Err(Errno::NOENT.into());
        }
        let follows_last_link = flags & AT_SYMLINK_NOFOLLOW == 0;
        Ok(PathArgument { start, text, follows_last_link, creates_a_file: false })
    }

    fn path(&self, index: usize) -> io::Result<PathArgument> {
        self.named(AT_FDCWD, index, 0)
    }

    fn link_itself(&self, index: usize) -> io::Result<PathArgument> {
        self.named(AT_FDCWD, index, AT_SYMLINK_NOFOLLOW)
    }

    /// Reads a folder's descriptor at `index`, and the path that follows it.
    fn path_at(&self, index: usize, flags: i32) -> io::Result<PathArgument> {
        self.named(self.number(index), index + 1, flags)
    }

    fn path_with_flags(&self, flags_index: usize) -> io::Result<PathArgument> {
        self.path_at(0, self.flags(flags_index, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?)
    }

    fn symlink(&self) -> io::Result<NewEntry> {
        Ok(NewEntry::Symlink { target: self.path(0)?.text })
    }

    fn owner(&self, index: usize) -> AttributeChange {
        AttributeChange::Owner { user: self.bits(index), group: self.bits(index + 1) }
    }

    fn integers<const COUNT: usize>(&self, index: usize) -> io::Result<[i64; COUNT]> {
        let bytes = self.caller.read_bytes(self.values[index], 8 * COUNT)?;
        let (words, _) = bytes.as_chunks();
        Ok(std::array::from_fn(|position| i64::from_ne_bytes(words[position])))
    }

    /// Reads two times, each in seconds and in units of `fraction` nanoseconds. A null pointer
    /// stands for now.
    fn times(&self, index: usize, fraction: i64) -> io::Result<AttributeChange> {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let [last_access, last_modification] = if self.values[index] == 0 {
            [time(0, libc::UTIME_NOW); 2]
        } else {
            let [accessed, accessed_fraction, modified, modified_fraction] =
                self.integers(index)?;
            [
                time(accessed, accessed_fraction.saturating_mul(fraction)),
                time(modified, modified_fraction.saturating_mul(fraction)),
            ]
        };
        Ok(AttributeChange::Times(Timestamps { last_access, last_modification }))
    }

    fn extended(&self) -> io::Result<AttributeChange> {
        if self.values[3] > LARGEST_EXTENDED_ATTRIBUTE {
            return Err(Errno::TOOBIG.into());
        }
        Ok(AttributeChange::Extended {
            name: self.caller.read_string(self.values[1])?,
            value: self.caller.read_bytes(self.values[2], self.values[3] as usize)?,
            flags: XattrFlags::from_bits_retain(self.bits(4)),
        })
    }

    fn remove_extended(&self) -> io::Result<AttributeChange> {
        Ok(AttributeChange::RemoveExtended { name: self.caller.read_string(self.values[1])? })
    }

    fn address(&self) -> io::Result<Vec<u8>> {
        let length = self.bits(2) as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL.into());
        }
        self.caller.read_bytes(self.values[1], length)
    }
}
