//! A stopped system call, with its arguments copied out of the caller's memory.

use std::io;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::{
    fs::{AtFlags, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags, inotify::WatchFlags},
    io::Errno,
};

use super::{caller::Caller, host_request::HostRequest, listener::Notification};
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

pub enum Request {
    Open {
        path: PathArgument,
        flags: OFlags,
        mode: u32,
    },
    Truncate {
        path: PathArgument,
        length: i64,
    },
    Create {
        path: PathArgument,
        kind: NewEntry,
    },
    Remove {
        path: PathArgument,
        flags: AtFlags,
    },
    Rename {
        from: PathArgument,
        to: PathArgument,
        flags: RenameFlags,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
    },
    SetAttribute {
        path: PathArgument,
        attribute: Attribute,
    },
    SetAttributeOfFile {
        descriptor: i32,
        attribute: Attribute,
    },
    Bind {
        socket: i32,
        address: Vec<u8>,
    },
    Connect {
        socket: i32,
        address: Vec<u8>,
    },
    SetUmask(u32),
    MakeUserNamespace,
    OnTheHost(HostRequest),
    /// The path cannot be read where the init starts the command, since they share their memory until then.
    Execute(Option<PathArgument>),
    Watch {
        events: i32,
        path: PathArgument,
        mask: WatchFlags,
    },
}

/// How a call names a file.
#[derive(Clone)]
pub struct PathArgument {
    /// The caller's descriptor from which a relative path starts, or `AT_FDCWD`.
    pub start: i32,
    /// Empty where the call is about the descriptor's own file.
    pub text: Vec<u8>,
    pub follows_last_link: bool,
    /// The call would make a file there, which no name with a slash after it can be.
    pub creates_a_file: bool,
}

pub enum NewEntry {
    Folder {
        mode: u32,
    },
    /// A named pipe, an empty file or whatever else the mode says.
    Node {
        mode: u32,
    },
    Symlink {
        target: Vec<u8>,
    },
}

pub enum Attribute {
    Mode(u32),
    Owner { user: u32, group: u32 },
    Times(Timestamps),
    Extended { name: Vec<u8>, value: Vec<u8>, flags: XattrFlags },
    NoExtended { name: Vec<u8> },
}

struct Arguments<'a> {
    values: [u64; 6],
    caller: &'a Caller<'a>,
}

impl PathArgument {
    pub fn from_working_folder(text: Vec<u8>) -> Self {
        Self { start: AT_FDCWD, text, follows_last_link: true, creates_a_file: false }
    }

    pub fn of_descriptor(start: i32) -> Self {
        Self { start, text: Vec::new(), follows_last_link: false, creates_a_file: false }
    }
}

impl Request {
    pub fn read(notification: &Notification, caller: &Caller<'_>) -> io::Result<Self> {
        let given = Arguments { values: notification.data.args, caller };
        let set = |path, attribute| Self::SetAttribute { path, attribute };
        let set_on_file =
            |attribute| Self::SetAttributeOfFile { descriptor: given.number(0), attribute };
        let call = c_long::from(notification.data.nr);
        Ok(match call {
            libc::SYS_openat => opening(given.path_at(0, 0)?, given.number(2), given.bits(3)),
            libc::SYS_truncate => {
                Self::Truncate { path: given.path(0)?, length: given.values[1] as i64 }
            }
            libc::SYS_mkdirat => Self::Create {
                path: given.path_at(0, 0)?,
                kind: NewEntry::Folder { mode: given.bits(2) },
            },
            libc::SYS_mknodat => Self::Create {
                path: given.path_at(0, 0)?,
                kind: NewEntry::Node { mode: given.bits(2) },
            },
            libc::SYS_symlinkat => {
                Self::Create { kind: given.symlink()?, path: given.path_at(1, 0)? }
            }
            libc::SYS_unlinkat => Self::Remove {
                flags: AtFlags::from_bits_retain(given.flags(2, AT_REMOVEDIR)? as u32),
                path: given.path_at(0, 0)?,
            },
            libc::SYS_renameat | libc::SYS_renameat2 => {
                let known = (libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) as i32;
                let flags = if call == libc::SYS_renameat { 0 } else { given.flags(4, known)? };
                let flags = RenameFlags::from_bits_retain(flags as u32);
                Self::Rename { from: given.path_at(0, 0)?, to: given.path_at(2, 0)?, flags }
            }
            libc::SYS_linkat => {
                let flags = given.flags(4, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
                let mut from = given.path_at(0, flags)?;
                from.follows_last_link = flags & AT_SYMLINK_FOLLOW != 0;
                Self::Link { from, to: given.path_at(2, 0)? }
            }
            libc::SYS_fchmod => set_on_file(Attribute::Mode(given.bits(1))),
            libc::SYS_fchmodat => set(given.path_at(0, 0)?, Attribute::Mode(given.bits(2))),
            SYS_FCHMODAT2 => set(given.path_with_flags(3)?, Attribute::Mode(given.bits(2))),
            libc::SYS_fchown => set_on_file(given.owner(1)),
            libc::SYS_fchownat => set(given.path_with_flags(4)?, given.owner(2)),
            libc::SYS_utimensat if given.values[1] == 0 => set_on_file(given.times(2, 1)?),
            libc::SYS_utimensat => set(given.path_with_flags(3)?, given.times(2, 1)?),
            libc::SYS_setxattr => set(given.path(0)?, given.extended()?),
            libc::SYS_lsetxattr => set(given.link_itself(0)?, given.extended()?),
            libc::SYS_fsetxattr => set_on_file(given.extended()?),
            libc::SYS_removexattr => set(given.path(0)?, given.no_extended()?),
            libc::SYS_lremovexattr => set(given.link_itself(0)?, given.no_extended()?),
            libc::SYS_fremovexattr => set_on_file(given.no_extended()?),
            libc::SYS_bind => Self::Bind { socket: given.number(0), address: given.address()? },
            libc::SYS_connect => {
                Self::Connect { socket: given.number(0), address: given.address()? }
            }
            libc::SYS_execve => Self::Execute(given.path(0).ok()),
            libc::SYS_execveat => Self::Execute(given.path_at(0, given.number(4)).ok()),
            libc::SYS_inotify_add_watch => {
                let mask = WatchFlags::from_bits_retain(given.bits(2));
                let mut path = given.path(1)?;
                path.follows_last_link = !mask.contains(WatchFlags::DONT_FOLLOW);
                Self::Watch { events: given.number(0), path, mask }
            }
            libc::SYS_clone | libc::SYS_unshare => Self::MakeUserNamespace,
            libc::SYS_umask => Self::SetUmask(given.bits(0) & 0o777),
            _ if let Some(request) = HostRequest::read(call, given.values) => {
                Self::OnTheHost(request)
            }
            #[cfg(target_arch = "x86_64")]
            _ => return Self::read_older(call, &given),
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS.into()),
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn read_older(call: c_long, given: &Arguments<'_>) -> io::Result<Self> {
        const NANOSECONDS_IN_A_MICROSECOND: i64 = 1000;
        let set = |path, attribute| Self::SetAttribute { path, attribute };
        let create = |path, kind| Self::Create { path, kind };
        Ok(match call {
            libc::SYS_open => opening(given.path(0)?, given.number(1), given.bits(2)),
            libc::SYS_creat => {
                let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
                opening(given.path(0)?, flags, given.bits(1))
            }
            libc::SYS_mkdir => create(given.path(0)?, NewEntry::Folder { mode: given.bits(1) }),
            libc::SYS_mknod => create(given.path(0)?, NewEntry::Node { mode: given.bits(1) }),
            libc::SYS_symlink => create(given.path(1)?, given.symlink()?),
            libc::SYS_unlink => Self::Remove { path: given.path(0)?, flags: AtFlags::empty() },
            libc::SYS_rmdir => Self::Remove { path: given.path(0)?, flags: AtFlags::REMOVEDIR },
            libc::SYS_rename => {
                let flags = RenameFlags::empty();
                Self::Rename { from: given.path(0)?, to: given.path(1)?, flags }
            }
            libc::SYS_link => Self::Link { from: given.link_itself(0)?, to: given.path(1)? },
            libc::SYS_chmod => set(given.path(0)?, Attribute::Mode(given.bits(1))),
            libc::SYS_chown => set(given.path(0)?, given.owner(1)),
            libc::SYS_lchown => set(given.link_itself(0)?, given.owner(1)),
            libc::SYS_utime if given.values[1] != 0 => {
                let [last_access, last_modification] =
                    given.integers(1)?.map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 });
                set(given.path(0)?, Attribute::Times(Timestamps { last_access, last_modification }))
            }
            libc::SYS_utime | libc::SYS_utimes => {
                set(given.path(0)?, given.times(1, NANOSECONDS_IN_A_MICROSECOND)?)
            }
            libc::SYS_futimesat => {
                let attribute = given.times(2, NANOSECONDS_IN_A_MICROSECOND)?;
                match given.values[1] {
                    0 => Self::SetAttributeOfFile { descriptor: given.number(0), attribute },
                    _ => set(given.path_at(0, 0)?, attribute),
                }
            }
            _ => return Err(Errno::NOSYS.into()),
        })
    }
}

fn opening(mut path: PathArgument, flags: i32, mode: u32) -> Request {
    let flags = OFlags::from_bits_retain(flags as u32);
    path.follows_last_link =
        !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
    path.creates_a_file = flags.contains(OFlags::CREATE);
    Request::Open { path, flags, mode: mode & 0o7777 }
}

impl Arguments<'_> {
    fn number(&self, index: usize) -> i32 {
        self.values[index] as i32
    }

    fn bits(&self, index: usize) -> u32 {
        self.values[index] as u32
    }

    fn flags(&self, index: usize, known: i32) -> io::Result<i32> {
        let flags = self.number(index);
        if flags & !known == 0 { Ok(flags) } else { Err(Errno::INVAL.into()) }
    }

    fn named(&self, start: i32, index: usize, flags: i32) -> io::Result<PathArgument> {
        let text = self.caller.read_string(self.values[index])?;
        if text.is_empty() && flags & AT_EMPTY_PATH == 0 {
            return Err(Errno::NOENT.into());
        }
        Ok(PathArgument {
            start,
            text,
            follows_last_link: flags & AT_SYMLINK_NOFOLLOW == 0,
            creates_a_file: false,
        })
    }

    fn path(&self, index: usize) -> io::Result<PathArgument> {
        self.named(AT_FDCWD, index, 0)
    }

    fn link_itself(&self, index: usize) -> io::Result<PathArgument> {
        self.named(AT_FDCWD, index, AT_SYMLINK_NOFOLLOW)
    }

    /// A folder's descriptor at `index`, and a path after it.
    fn path_at(&self, index: usize, flags: i32) -> io::Result<PathArgument> {
        self.named(self.number(index), index + 1, flags)
    }

    fn path_with_flags(&self, flags_index: usize) -> io::Result<PathArgument> {
        self.path_at(0, self.flags(flags_index, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?)
    }

    fn symlink(&self) -> io::Result<NewEntry> {
        Ok(NewEntry::Symlink { target: self.path(0)?.text })
    }

    fn owner(&self, index: usize) -> Attribute {
        Attribute::Owner { user: self.bits(index), group: self.bits(index + 1) }
    }

    fn integers<const COUNT: usize>(&self, index: usize) -> io::Result<[i64; COUNT]> {
        let bytes = self.caller.read_bytes(self.values[index], 8 * COUNT)?;
        let (words, _) = bytes.as_chunks();
        Ok(std::array::from_fn(|position| i64::from_ne_bytes(words[position])))
    }

    /// Two times, each in seconds and in fractions of this many nanoseconds. A null pointer stands for now.
    fn times(&self, index: usize, fraction: i64) -> io::Result<Attribute> {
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
        Ok(Attribute::Times(Timestamps { last_access, last_modification }))
    }

    fn extended(&self) -> io::Result<Attribute> {
        if self.values[3] > LARGEST_EXTENDED_ATTRIBUTE {
            return Err(Errno::TOOBIG.into());
        }
        Ok(Attribute::Extended {
            name: self.caller.read_string(self.values[1])?,
            value: self.caller.read_bytes(self.values[2], self.values[3] as usize)?,
            flags: XattrFlags::from_bits_retain(self.bits(4)),
        })
    }

    fn no_extended(&self) -> io::Result<Attribute> {
        Ok(Attribute::NoExtended { name: self.caller.read_string(self.values[1])? })
    }

    fn address(&self) -> io::Result<Vec<u8>> {
        let length = self.bits(2) as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL.into());
        }
        self.caller.read_bytes(self.values[1], length)
    }
}
