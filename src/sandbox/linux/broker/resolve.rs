//! Following a path as the command would: from its root and its working folder, with `/proc/self` meaning the command.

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

use super::{Broker, caller::Caller, request::PathArgument};

const MOST_LINKS: u32 = 40;
const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const PIN_FOLDER: OFlags = PIN.union(OFlags::DIRECTORY);

/// A name in a folder that is held open, so that the way there cannot change any more.
pub struct Entry {
    pub folder: OwnedFd,
    /// It is `.` where the path ended in a folder without naming it.
    pub name: OsString,
    /// What has that name. A link is not followed.
    pub found: Option<Stat>,
    has_trailing_slash: bool,
    path: OnceCell<PathBuf>,
}

/// What a path leads to.
pub enum Target {
    Entry(Entry),
    /// Reached through a descriptor, and not by any path: a pipe, an anonymous file, or one whose name was removed.
    Nameless {
        pinned: OwnedFd,
        found: Stat,
    },
}

impl Entry {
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
        Ok(Self {
            folder,
            name: ".".into(),
            found,
            has_trailing_slash: false,
            path: OnceCell::new(),
        })
    }

    /// Its path as the command sees it.
    pub fn path(&self) -> io::Result<&Path> {
        if let Some(path) = self.path.get() {
            return Ok(path);
        }
        let folder = path_of(&self.folder)?;
        Ok(self
            .path
            .get_or_init(|| if self.name == "." { folder } else { folder.join(&self.name) }))
    }

    pub fn kind(&self) -> Option<FileType> {
        self.found.map(|found| FileType::from_raw_mode(found.st_mode))
    }

    /// The kernel refuses to make, remove or rename these, whatever they lead to.
    pub fn is_dot_or_dot_dot(&self) -> bool {
        self.name == "." || self.name == ".."
    }

    /// With the slash that the caller put after it, on which the kernel's answer may depend.
    pub fn name_as_given(&self) -> OsString {
        let mut name = self.name.clone();
        if self.has_trailing_slash {
            name.push("/");
        }
        name
    }

    pub fn pin(&self) -> io::Result<OwnedFd> {
        // A folder that cannot be searched does not even lead to itself.
        if self.name == "." {
            return self.folder.try_clone();
        }
        Ok(openat(&self.folder, &self.name, PIN | OFlags::NOFOLLOW, Mode::empty())?)
    }
}

/// A path by which weir reaches the very file that it has pinned.
pub fn link_to(pinned: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", pinned.as_fd().as_raw_fd()).into()
}

/// The kernel gives it from the root of the command's mounts.
pub fn path_of(pinned: impl AsFd) -> io::Result<PathBuf> {
    static OWN_DESCRIPTORS: LazyLock<rustix::io::Result<OwnedFd>> =
        LazyLock::new(|| rustix::fs::open("/proc/self/fd", PIN_FOLDER, Mode::empty()));
    let descriptors = OWN_DESCRIPTORS.as_ref().map_err(|error| *error)?;
    let path = readlinkat(descriptors, DecInt::from_fd(pinned), Vec::new())?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

pub fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

fn own_descriptor_in(path: &[u8]) -> Option<&str> {
    let number = str::from_utf8(path.strip_prefix(b"/proc/self/fd/")?).ok()?;
    Some(number).filter(|number| number.parse::<u32>().is_ok())
}

/// One path being followed.
pub struct Walk<'a> {
    broker: &'a Broker,
    caller: &'a Caller<'a>,
    links_followed: u32,
    /// It unfolds the links of the mirror that it meets.
    is_for_a_change: bool,
}

/// Where a symbolic link leads.
enum LinkTarget {
    Path(Vec<u8>),
    /// The links in `/proc` lead straight to an open file.
    Pinned(OwnedFd),
}

impl<'a> Walk<'a> {
    pub fn new(broker: &'a Broker, caller: &'a Caller<'a>) -> Self {
        Self { broker, caller, links_followed: 0, is_for_a_change: false }
    }

    /// No other change may be under way.
    pub fn for_a_change(broker: &'a Broker, caller: &'a Caller<'a>) -> Self {
        Self { is_for_a_change: broker.sharing.is_some(), ..Self::new(broker, caller) }
    }

    /// For calls that make, remove or rename the last name, and so never follow it.
    pub fn up_to_last_name(mut self, path: &PathArgument) -> io::Result<Entry> {
        if let Some(entry) = self.straight_to(path) {
            return Ok(entry);
        }
        self.last_name(self.start_of(path)?, &path.text)
    }

    /// For calls about the file that the path leads to.
    pub fn all_the_way(mut self, path: &PathArgument) -> io::Result<Target> {
        if path.text.is_empty() {
            let pinned = self.caller.borrow(path.start)?;
            return self.name_of(pinned);
        }
        // The C library changes a file that it has pinned through such a path.
        if let Some(descriptor) = own_descriptor_in(&path.text).filter(|_| path.follows_last_link) {
            let pinned = self.caller.pin(descriptor)?;
            return self.name_of(pinned);
        }
        if let Some(entry) = self.straight_to(path) {
            return Ok(Target::Entry(entry));
        }
        let mut entry = self.last_name(self.start_of(path)?, &path.text)?;
        loop {
            if entry.has_trailing_slash && path.creates_a_file && !entry.is_dot_or_dot_dot() {
                return Err(Errno::ISDIR.into());
            }
            if entry.has_trailing_slash || entry.is_dot_or_dot_dot() {
                let folder = self.open_folder(Some(entry.folder), entry.name.as_bytes())?;
                return Entry::of_folder(folder).map(Target::Entry);
            }
            if entry.kind() != Some(FileType::Symlink)
                || !path.follows_last_link && !self.broker.is_mirror_link(&entry)
            {
                return Ok(Target::Entry(entry));
            }
            match self.read_link(&entry.folder, entry.name.as_bytes())? {
                LinkTarget::Path(text) => entry = self.last_name(Some(entry.folder), &text)?,
                LinkTarget::Pinned(pinned) => return self.name_of(pinned),
            }
        }
    }

    /// A short cut for a path with no link or `..` in it, which so is its own real path.
    fn straight_to(&self, path: &PathArgument) -> Option<Entry> {
        let mut whole = match path.text.first()? {
            b'/' => Vec::new(),
            _ if path.start == libc::AT_FDCWD => self.caller.working_folder().ok()?,
            _ => return None,
        };
        let is_real_start = whole.is_empty()
            || whole.len() > 1 && whole[0] == b'/' && !whole.ends_with(b" (deleted)");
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
        let within_root = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        let open =
            || openat2(&self.broker.root, &whole[..], PIN_FOLDER, Mode::empty(), within_root).ok();
        let mut entry = Entry::look_up(is_real_start.then(open)??, last_name, false).ok()?;
        whole.extend(last_name);
        entry.path = PathBuf::from(OsString::from_vec(whole)).into();
        Some(entry).filter(|entry| entry.kind() != Some(FileType::Symlink))
    }

    /// `None` stands for the root, here and below.
    fn start_of(&self, path: &PathArgument) -> io::Result<Option<OwnedFd>> {
        if path.text.starts_with(b"/") {
            return Ok(None);
        }
        self.caller.borrow(path.start).map(Some)
    }

    fn last_name(&mut self, start: Option<OwnedFd>, text: &[u8]) -> io::Result<Entry> {
        let length = text.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let name_start =
            text[..length].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        if length == 0 {
            return Entry::of_folder(self.broker.root.try_clone()?);
        }
        let folder = self.open_folder(start, &text[..name_start])?;
        Entry::look_up(folder, &text[name_start..length], length < text.len())
    }

    fn open_folder(&mut self, start: Option<OwnedFd>, text: &[u8]) -> io::Result<OwnedFd> {
        let start = start.filter(|_| !text.starts_with(b"/"));
        let names = || text.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        // Most paths have no link in them, and the kernel can follow those in one call.
        let at_once = match &start {
            None => {
                let within_root = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
                openat2(&self.broker.root, text, PIN_FOLDER, Mode::empty(), within_root)
            }
            Some(_) if text.is_empty() || names().any(|name| name == b"..") => Err(Errno::LOOP),
            Some(start) => {
                openat2(start, text, PIN_FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS)
            }
        };
        if !matches!(at_once, Err(Errno::LOOP | Errno::AGAIN)) {
            return Ok(at_once?);
        }
        let mut folder = start.map_or_else(|| self.broker.root.try_clone(), Ok)?;
        for name in names() {
            if name == b".." && path_of(&folder)?.parent().is_none() {
                continue;
            }
            folder = match openat2(
                &folder,
                name,
                PIN_FOLDER,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            ) {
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
        if self.links_followed > MOST_LINKS {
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
            if self.broker.is_about_a_stranger(&path) {
                return Err(Errno::ACCESS.into());
            }
            let process = path.iter().nth(2).unwrap_or_default();
            if process.as_bytes().first().is_some_and(u8::is_ascii_digit) {
                return Ok(LinkTarget::Pinned(openat(folder, name, PIN, Mode::empty())?));
            }
        }
        if self.is_for_a_change
            && self.broker.unfold(&path_of(folder)?.join(OsStr::from_bytes(name)))?
        {
            return Ok(LinkTarget::Path(name.into()));
        }
        Ok(LinkTarget::Path(readlinkat(folder, name, Vec::new())?.into_bytes()))
    }

    /// The entry that an open file still has, so that a descriptor allows no more than its path would.
    fn name_of(mut self, pinned: OwnedFd) -> io::Result<Target> {
        let found = fstat(&pinned)?;
        if FileType::from_raw_mode(found.st_mode).is_dir() && found.st_nlink > 0 {
            return Entry::of_folder(pinned).map(Target::Entry);
        }
        let path = path_of(&pinned)?.into_os_string().into_vec();
        if path.starts_with(b"/")
            && let Ok(entry) = self.last_name(None, &path)
            && entry.found.is_some_and(|there| is_same_file(&there, &found))
        {
            return Ok(Target::Entry(entry));
        }
        Ok(Target::Nameless { pinned, found })
    }
}
