//! Resolves a path as the command would: from its root and its working folder, with `/proc/self`
//! meaning the command.

use std::{
    cell::OnceCell,
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use rustix::{
    fs::{
        AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, openat, openat2, readlinkat,
        statat,
    },
    io::Errno,
    path::DecInt,
};

use super::{Broker, caller::CallingThread, request::PathArgument};

const MAX_LINKS: u32 = 40;
const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const PIN_FOLDER: OFlags = PIN.union(OFlags::DIRECTORY);

/// A resolved path: an open folder and a name in it, which need not exist yet.
///
/// Because the folder is pinned, changes to the path that led there cannot redirect an operation.
pub struct ResolvedEntry {
    pub folder: OwnedFd,
    /// It is `.` where the path ended in a folder without naming it.
    pub name: OsString,
    /// The status of what has that name, if anything does. A link is not followed.
    pub found: Option<Stat>,
    has_trailing_slash: bool,
    path: OnceCell<PathBuf>,
}

/// What a path leads to.
pub enum ResolvedPath {
    /// A name in a folder.
    Entry(ResolvedEntry),
    /// Reached through a descriptor, and not by any path: a pipe, an anonymous file, or one whose
    /// name was removed.
    Nameless { pinned: OwnedFd, found: Stat },
}

impl ResolvedEntry {
    fn look_up(folder: OwnedFd, name: &[u8], has_trailing_slash: bool) -> io::Result<Self> {
        let name = OsStr::from_bytes(name).to_owned();
        let found = match statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => Some(found),
            Err(Errno::NOENT) => None,
            Err(error) => return Err(error.into()),
        };
        Ok(Self { folder, name, found, has_trailing_slash, path: OnceCell::new() })
    }

    fn of_folder(folder: OwnedFd) -> io::Result<Self> {
        let found = Some(fstat(&folder)?);
        let name = ".".into();
        Ok(Self { folder, name, found, has_trailing_slash: false, path: OnceCell::new() })
    }

    /// Returns the entry's path, as the command sees it.
    pub fn path(&self) -> io::Result<&Path> {
        if let Some(path) = self.path.get() {
            return Ok(path);
        }
        let folder = path_of(&self.folder)?;
        let path = if self.name == "." { folder } else { folder.join(&self.name) };
        Ok(self.path.get_or_init(|| path))
    }

    /// The entry's file type, if it exists.
    pub fn kind(&self) -> Option<FileType> {
        self.found.map(|found| FileType::from_raw_mode(found.st_mode))
    }

    /// Whether the name is `.` or `..`, which the kernel refuses to create, remove or rename.
    pub fn is_dot_or_dot_dot(&self) -> bool {
        self.name == "." || self.name == ".."
    }

    /// Returns the name with the caller's trailing slash, if any, since the kernel's answer may
    /// depend on it.
    pub fn name_as_given(&self) -> OsString {
        let mut name = self.name.clone();
        if self.has_trailing_slash {
            name.push("/");
        }
        name
    }

    /// Pins what the entry names now, without following a link.
    pub fn pin(&self) -> io::Result<OwnedFd> {
        // Without search permission, not even `.` can be opened in a folder.
        if self.name == "." {
            return self.folder.try_clone();
        }
        Ok(openat(&self.folder, &self.name, PIN | OFlags::NOFOLLOW, Mode::empty())?)
    }
}

/// Returns a path in `/proc` by which weir reaches exactly the pinned file.
pub fn link_to(pinned: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", pinned.as_fd().as_raw_fd()).into()
}

/// Returns the pinned file's path, which the kernel gives from the root of the command's mounts.
pub fn path_of(pinned: impl AsFd) -> io::Result<PathBuf> {
    static OWN_DESCRIPTORS: LazyLock<rustix::io::Result<OwnedFd>> =
        LazyLock::new(|| rustix::fs::open("/proc/self/fd", PIN_FOLDER, Mode::empty()));
    let descriptors = OWN_DESCRIPTORS.as_ref().map_err(|error| *error)?;
    let path = readlinkat(descriptors, DecInt::from_fd(pinned), Vec::new())?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

/// Whether both have the same device and inode.
pub fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

/// Pins the folder at `path`, and fails with `ELOOP` if there is a link on the way.
fn pin_folder(start: &OwnedFd, path: &[u8], flags: ResolveFlags) -> rustix::io::Result<OwnedFd> {
    openat2(start, path, PIN_FOLDER, Mode::empty(), flags | ResolveFlags::NO_SYMLINKS)
}

fn own_descriptor_in(path: &[u8]) -> Option<&str> {
    let number = str::from_utf8(path.strip_prefix(b"/proc/self/fd/")?).ok()?;
    Some(number).filter(|number| number.parse::<u32>().is_ok())
}

/// The resolution of one path on behalf of a calling thread.
pub struct PathWalk<'a> {
    broker: &'a Broker,
    caller: &'a CallingThread<'a>,
    links_followed: u32,
    /// Whether it materializes the mirror's links as it meets them.
    is_for_a_change: bool,
}

/// Where a symbolic link leads.
enum LinkTarget {
    Path(Vec<u8>),
    /// The links in `/proc` lead straight to an open file.
    Pinned(OwnedFd),
}

impl<'a> PathWalk<'a> {
    /// Starts a walk that changes nothing.
    pub fn new(broker: &'a Broker, caller: &'a CallingThread<'a>) -> Self {
        Self { broker, caller, links_followed: 0, is_for_a_change: false }
    }

    /// Starts a walk to a path that will be changed. The lock on changes must be held.
    pub fn for_a_change(broker: &'a Broker, caller: &'a CallingThread<'a>) -> Self {
        Self { is_for_a_change: broker.sharing.is_some(), ..Self::new(broker, caller) }
    }

    /// Resolves `path` without following its last name, for calls that create, remove or rename
    /// that name.
    pub fn resolve_entry(mut self, path: &PathArgument) -> io::Result<ResolvedEntry> {
        if let Some(entry) = self.resolve_simple(path) {
            return Ok(entry);
        }
        self.last_name(self.start_of(path)?, &path.text)
    }

    /// Resolves `path` completely, for calls about the file that it leads to.
    pub fn resolve(mut self, path: &PathArgument) -> io::Result<ResolvedPath> {
        if path.text.is_empty() {
            let pinned = self.caller.borrow(path.start)?;
            return self.name_of(pinned);
        }
        // The C library changes a file that it has pinned through such a path.
        if let Some(descriptor) = own_descriptor_in(&path.text).filter(|_| path.follows_last_link) {
            let pinned = self.caller.pin(descriptor)?;
            return self.name_of(pinned);
        }
        if let Some(entry) = self.resolve_simple(path) {
            return Ok(ResolvedPath::Entry(entry));
        }
        let mut entry = self.last_name(self.start_of(path)?, &path.text)?;
        loop {
            if entry.has_trailing_slash && path.creates_a_file && !entry.is_dot_or_dot_dot() {
                return Err(Errno::ISDIR.into());
            }
            if entry.has_trailing_slash || entry.is_dot_or_dot_dot() {
                let folder = self.open_folder(Some(entry.folder), entry.name.as_bytes())?;
                return ResolvedEntry::of_folder(folder).map(ResolvedPath::Entry);
            }
            if entry.kind() != Some(FileType::Symlink)
                || !path.follows_last_link && !self.broker.is_mirror_link(&entry)
            {
                return Ok(ResolvedPath::Entry(entry));
            }
            match self.read_link(&entry.folder, entry.name.as_bytes())? {
                LinkTarget::Path(text) => entry = self.last_name(Some(entry.folder), &text)?,
                LinkTarget::Pinned(pinned) => return self.name_of(pinned),
            }
        }
    }

    /// Resolves a path that has no link or `..` in it, and so is its own real path. This is the
    /// fast case, and returns `None` for any other.
    fn resolve_simple(&self, path: &PathArgument) -> Option<ResolvedEntry> {
        let mut whole = match path.text.first()? {
            b'/' => Vec::new(),
            _ if path.start == libc::AT_FDCWD => self.caller.working_folder().ok()?,
            _ => return None,
        };
        let is_real_start = whole.is_empty()
            || whole.len() > 1 && whole[0] == b'/' && !whole.ends_with(b" (deleted)");
        if !is_real_start {
            return None;
        }
        let mut names = path.text.split(|&byte| byte == b'/');
        let last_name = names.next_back().filter(|name| !matches!(*name, b"" | b"." | b".."))?;
        for name in names.filter(|name| !matches!(*name, b"" | b".")) {
            if name == b".." {
                return None;
            }
            whole.push(b'/');
            whole.extend(name);
        }
        whole.push(b'/');
        let folder = pin_folder(&self.broker.root, &whole, ResolveFlags::IN_ROOT).ok()?;
        let mut entry = ResolvedEntry::look_up(folder, last_name, false).ok()?;
        whole.extend(last_name);
        entry.path = PathBuf::from(OsString::from_vec(whole)).into();
        Some(entry).filter(|entry| entry.kind() != Some(FileType::Symlink))
    }

    /// Returns the folder at which `path` starts. `None` stands for the root, here and below.
    fn start_of(&self, path: &PathArgument) -> io::Result<Option<OwnedFd>> {
        if path.text.starts_with(b"/") {
            return Ok(None);
        }
        self.caller.borrow(path.start).map(Some)
    }

    /// Opens the folder that contains the last name in `text`, and looks that name up.
    fn last_name(&mut self, start: Option<OwnedFd>, text: &[u8]) -> io::Result<ResolvedEntry> {
        let length = text.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let name_start =
            text[..length].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        if length == 0 {
            return ResolvedEntry::of_folder(self.broker.root.try_clone()?);
        }
        let folder = self.open_folder(start, &text[..name_start])?;
        ResolvedEntry::look_up(folder, &text[name_start..length], length < text.len())
    }

    fn open_folder(&mut self, start: Option<OwnedFd>, text: &[u8]) -> io::Result<OwnedFd> {
        let start = start.filter(|_| !text.starts_with(b"/"));
        let names = || text.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        // Most paths have no link in them, and the kernel can follow those in one call.
        let in_one_call = match &start {
            None => pin_folder(&self.broker.root, text, ResolveFlags::IN_ROOT),
            Some(_) if text.is_empty() || names().any(|name| name == b"..") => Err(Errno::LOOP),
            Some(start) => pin_folder(start, text, ResolveFlags::empty()),
        };
        if !matches!(in_one_call, Err(Errno::LOOP | Errno::AGAIN)) {
            return Ok(in_one_call?);
        }
        let mut folder = start.map_or_else(|| self.broker.root.try_clone(), Ok)?;
        for name in names() {
            if name == b".." && path_of(&folder)?.parent().is_none() {
                continue;
            }
            folder = match pin_folder(&folder, name, ResolveFlags::empty()) {
                Err(Errno::LOOP) => match self.read_link(&folder, name)? {
                    LinkTarget::Path(text) => self.open_folder(Some(folder), &text)?,
                    LinkTarget::Pinned(pinned) => openat(pinned, ".", PIN_FOLDER, Mode::empty())?,
                },
                inner => inner?,
            };
        }
        Ok(folder)
    }

    fn read_link(&mut self, folder: &OwnedFd, name: &[u8]) -> io::Result<LinkTarget> {
        self.links_followed += 1;
        if self.links_followed > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        if self.broker.is_in_procfs(&fstat(folder)?) {
            let own_id = |field| self.caller.status(field);
            if name == b"self" {
                return Ok(LinkTarget::Path(own_id("NStgid")?.into()));
            }
            if name == b"thread-self" {
                let path = format!("{}/task/{}", own_id("NStgid")?, own_id("NSpid")?);
                return Ok(LinkTarget::Path(path.into()));
            }
            let path = path_of(folder)?;
            if self.broker.is_about_other_process(&path) {
                return Err(Errno::ACCESS.into());
            }
            let process = path.iter().nth(2).unwrap_or_default();
            if process.as_bytes().first().is_some_and(u8::is_ascii_digit) {
                return Ok(LinkTarget::Pinned(openat(folder, name, PIN, Mode::empty())?));
            }
        }
        if self.is_for_a_change
            && self.broker.materialize(&path_of(folder)?.join(OsStr::from_bytes(name)))?
        {
            return Ok(LinkTarget::Path(name.into()));
        }
        Ok(LinkTarget::Path(readlinkat(folder, name, Vec::new())?.into_bytes()))
    }

    /// Finds the entry that an open file still has, so that a descriptor allows no more than its
    /// path would.
    fn name_of(mut self, pinned: OwnedFd) -> io::Result<ResolvedPath> {
        let found = fstat(&pinned)?;
        if FileType::from_raw_mode(found.st_mode).is_dir() && found.st_nlink > 0 {
            return ResolvedEntry::of_folder(pinned).map(ResolvedPath::Entry);
        }
        let path = path_of(&pinned)?.into_os_string().into_vec();
        if path.starts_with(b"/")
            && let Ok(entry) = self.last_name(None, &path)
            && entry.found.is_some_and(|there| is_same_file(&there, &found))
        {
            return Ok(ResolvedPath::Entry(entry));
        }
        Ok(ResolvedPath::Nameless { pinned, found })
    }
}
