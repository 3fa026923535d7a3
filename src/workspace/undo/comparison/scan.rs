//! Bringing a tree up to date with the disk. It costs one `stat` for each file that has not changed.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
    sync::Mutex,
};

use rayon::prelude::*;
use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, readlinkat, statat},
    io::Errno,
};
use tokio_util::sync::CancellationToken;

use super::{
    allowance::Allowance,
    blobs,
    objects::Objects,
    sentinel::Sentinel,
    tree::{self, Entry, Kind, Stamp, State},
};
use crate::{
    sync::Locked,
    workspace::{
        Workspace,
        secrets::{READABLE_BY_OTHERS, has_secret_name},
        undo::git_folder::is_in_object_store,
        zones::PROJECT_CONFIG_NAMES,
    },
};

/// Ignored files are mostly data and build output. One larger than this is not copied, unless it can be cloned.
const LARGEST_IGNORED_FILE: u64 = if cfg!(target_os = "macos") { u64::MAX - 1 } else { 16 << 20 };
/// Asking whether git ignores a file takes longer than copying one of this size.
const ALWAYS_COPIED: u64 = 64 << 10;
const DEEPEST: usize = 100;

/// A file can change again within the same tick of the file system's clock, so a stamp this fresh proves nothing.
const FINE_TICK: i128 = 20_000_000;
const COARSE_TICK: i128 = 2 * SECOND;
const SECOND: i128 = 1_000_000_000;

/// What a scan saw that a command with no broker must be kept from, and what it did not look into.
#[derive(Debug, Default, Clone)]
pub struct Survey {
    pub gits: Vec<PathBuf>,
    pub project_configs: Vec<PathBuf>,
    /// The files and links that may be secret, to judge by their names and modes.
    pub suspects: Vec<PathBuf>,
    pub(in crate::workspace::undo) generated: Vec<PathBuf>,
    /// Sockets and pipes, which lead to the host's processes.
    pub special: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// The files that the last snapshot had no room for.
    pub uncopied: Vec<PathBuf>,
    pub(super) folders: usize,
    pub(super) entries: usize,
    /// By inode: how many names a file has, and those that were seen.
    linked: HashMap<u64, (u64, Vec<PathBuf>)>,
}

impl Survey {
    /// Files that also have a name where no checkpoint reaches.
    pub fn linked_out(&self) -> impl Iterator<Item = &PathBuf> {
        self.linked
            .values()
            .filter(|(names, seen)| *names > seen.len() as u64)
            .flat_map(|(_, seen)| seen)
    }

    pub(super) fn linked(&self) -> impl Iterator<Item = &PathBuf> {
        self.linked.values().flat_map(|(_, seen)| seen)
    }

    fn count_folder(&mut self, entries: usize) {
        (self.folders, self.entries) = (self.folders + 1, self.entries + entries);
    }
}

pub struct Scan<'a> {
    pub objects: &'a Objects,
    pub workspace: &'a Workspace,
    /// Whether contents are stored, or only looked at.
    pub keeps: bool,
    pub allowance: &'a Allowance,
    pub cancel: &'a CancellationToken,
    pub started: i128,
    pub sentinel: Option<&'a Sentinel>,
    /// Where it is known: the folders that have changed, and those above them. The rest are not read.
    pub touched: Option<HashSet<PathBuf>>,
    pub survey: Mutex<Survey>,
}

/// The folder that an entry is in.
#[derive(Clone, Copy)]
struct Parent<'a> {
    fd: BorrowedFd<'a>,
    path: &'a Path,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    Same,
    Changed,
    Gone,
}

impl Scan<'_> {
    pub fn root(&self, path: &Path, root: &mut Entry) -> io::Result<()> {
        let fd = open(rustix::fs::CWD, path.as_os_str(), OFlags::DIRECTORY)?;
        let stat = rustix::fs::fstat(&fd)?;
        self.folder(&fd, path, 0, root, &stat).map(drop)
    }

    fn folder(
        &self,
        fd: &OwnedFd,
        path: &Path,
        depth: usize,
        folder: &mut Entry,
        stat: &Stat,
    ) -> io::Result<Found> {
        if self.cancel.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.sentinel.inspect(|sentinel| sentinel.cover(fd, path));
        let stored = if let Kind::Folder(stored) = folder.state.kind { stored } else { None };
        // A listing that is lost only means that its files are read again.
        let known = folder.inner.take().or_else(|| tree::load(self.objects, stored?).ok());
        let is_listed = known.is_some() && folder.stamp == Some(stamp(stat));
        // Until this ends well, the folder counts as not stored.
        (folder.state.kind, folder.stamp) = (Kind::Folder(None), None);
        let entries = folder.inner.insert(known.unwrap_or_default());
        if !is_listed {
            relist(fd, entries)?;
        }
        self.survey.locked().count_folder(entries.len());
        let parent = Parent { fd: fd.as_fd(), path, depth };
        let found: Vec<Found> = entries
            .par_iter_mut()
            .map(|entry| self.entry(parent, entry))
            .collect::<io::Result<_>>()?;
        let mut each = found.iter();
        entries.retain(|_| each.next() != Some(&Found::Gone));

        let is_same = is_listed && found.iter().all(|&found| found == Found::Same);
        let id = match stored.filter(|_| is_same) {
            None if self.keeps => {
                Some(tree::store(self.objects, entries).map_err(io::Error::other)?)
            }
            id => id,
        };
        (folder.state.kind, folder.stamp) = (Kind::Folder(id), self.trusted(stat));
        Ok(if is_same && id == stored { Found::Same } else { Found::Changed })
    }

    fn entry(&self, parent: Parent<'_>, entry: &mut Entry) -> io::Result<Found> {
        let before = (entry.state.clone(), entry.stamp);
        let looked = statat(parent.fd, &entry.name, AtFlags::SYMLINK_NOFOLLOW)
            .map_err(io::Error::from)
            .and_then(|stat| {
                entry.state.mode = Mode::from_raw_mode(stat.st_mode).bits() as _;
                self.look(parent, entry, &stat)
            });
        let inside = match looked {
            Ok(inside) => inside,
            // Failures to store are wrapped and have no code, so these are about the user's file.
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR) => return Ok(Found::Gone),
                Some(Errno::ACCESS | Errno::PERM | Errno::LOOP) => leave(entry, Kind::Unreadable),
                _ => return Err(error),
            },
        };
        self.note(parent.path, entry);
        Ok(inside.max(if (&entry.state, entry.stamp) == (&before.0, before.1) {
            Found::Same
        } else {
            Found::Changed
        }))
    }

    fn look(&self, parent: Parent<'_>, entry: &mut Entry, stat: &Stat) -> io::Result<Found> {
        let path = || parent.path.join(&entry.name);
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory if self.is_passed_over_in_git(parent, entry) => Kind::Git,
            FileType::Directory if self.is_generated(parent, entry) => Kind::Generated,
            FileType::Directory if parent.depth == DEEPEST => Kind::Unreadable,
            FileType::Directory if self.is_untouched(&path(), entry, stat) => {
                self.recall(&path(), entry);
                return Ok(Found::Same);
            }
            FileType::Directory => {
                let (fd, path) = (open(parent.fd, &entry.name, OFlags::DIRECTORY)?, path());
                return self.folder(&fd, &path, parent.depth + 1, entry, stat);
            }
            FileType::RegularFile => return self.file(parent, entry, stat),
            FileType::Symlink => Kind::Link(OsString::from_vec(
                readlinkat(parent.fd, &entry.name, Vec::new())?.into_bytes(),
            )),
            _ => Kind::Special,
        };
        Ok(leave(entry, kind))
    }

    fn file(&self, parent: Parent<'_>, entry: &mut Entry, stat: &Stat) -> io::Result<Found> {
        let now = stamp(stat);
        let path = || parent.path.join(&entry.name);
        if stat.st_nlink > 1 {
            #[allow(clippy::useless_conversion, reason = "its type differs between systems")]
            self.survey
                .locked()
                .linked
                .entry(now.inode)
                .or_insert((stat.st_nlink.into(), Vec::new()))
                .1
                .push(path());
        }
        let kind = match entry.state.kind {
            Kind::File(content)
                if entry.stamp == Some(now) && (content.is_some() || !self.keeps) =>
            {
                return Ok(Found::Same);
            }
            Kind::InGit { .. } if entry.stamp == Some(now) => return Ok(Found::Same),
            Kind::Uncopied(before) if before == now => return Ok(Found::Same),
            _ if self.keeps => self.keep(parent, &entry.name, now)?,
            _ => Kind::File(None),
        };
        leave(entry, kind);
        entry.stamp = self.trusted(stat);
        Ok(Found::Same)
    }

    fn keep(&self, parent: Parent<'_>, name: &OsStr, stamp: Stamp) -> io::Result<Kind> {
        let path = parent.path.join(name);
        let open_it = || Ok(File::from(open(parent.fd, name, OFlags::NONBLOCK)?));
        let is_write_only = |found: std::fs::Metadata| found.mode() & 0o600 == 0o200;
        let mut file = match open_it() {
            Err(_) if path.symlink_metadata().is_ok_and(is_write_only) => {
                crate::store::access::with_owner_access(&path, open_it)?
            }
            opened => opened?,
        };
        if let Some(blob) = self.workspace.repositories.staged_blob(&path)
            && let Some(content) = blobs::content_id_if_same(&mut file, stamp.size, &blob)?
        {
            return Ok(Kind::InGit { content, blob });
        }
        let is_ignored =
            stamp.size > ALWAYS_COPIED && self.workspace.repositories.leaves_out(&path, false);
        if is_ignored && stamp.size > LARGEST_IGNORED_FILE
            || !self.allowance.take(stamp.size, is_ignored)
        {
            return Ok(Kind::Uncopied(stamp));
        }
        io::Seek::rewind(&mut file)?;
        Ok(Kind::File(Some(self.objects.put_file(&mut file).map_err(io::Error::other)?)))
    }

    /// git's objects are never changed.
    fn is_passed_over_in_git(&self, parent: Parent<'_>, entry: &Entry) -> bool {
        let inner = || parent.path.iter().skip_while(|name| *name != ".git").chain([&*entry.name]);
        entry.name == "objects"
            && is_in_git(parent.path)
            && is_in_object_store(&PathBuf::from_iter(inner()))
    }

    /// A folder that this weir has looked into stays so, or a command could take it out by planting a marker.
    fn is_generated(&self, parent: Parent<'_>, entry: &Entry) -> bool {
        entry.inner.is_none() && self.workspace.is_generated(&parent.path.join(&entry.name))
    }

    fn is_untouched(&self, path: &Path, folder: &Entry, stat: &Stat) -> bool {
        self.touched.as_ref().is_some_and(|touched| !touched.contains(path))
            && folder.inner.is_some()
            && folder.stamp == Some(stamp(stat))
            && (!self.keeps || folder.state.kind != Kind::Folder(None))
    }

    /// Surveys a folder from memory.
    fn recall(&self, path: &Path, folder: &Entry) {
        let Some(entries) = &folder.inner else { return };
        self.survey.locked().count_folder(entries.len());
        entries.par_iter().for_each(|entry| {
            self.note(path, entry);
            if entry.state.is_folder() {
                self.recall(&path.join(&entry.name), entry);
            }
        });
    }

    fn note(&self, folder: &Path, entry: &Entry) {
        let path = || folder.join(&entry.name);
        let is_suspect = match entry.state.kind {
            Kind::File(_) | Kind::InGit { .. } | Kind::Uncopied(_) => {
                entry.state.mode & READABLE_BY_OTHERS == 0 || has_secret_name(&entry.name)
            }
            Kind::Link(_) => has_secret_name(&entry.name),
            _ => false,
        };
        if is_suspect && !is_in_git(folder) {
            self.survey.locked().suspects.push(path());
        }
        let list: fn(&mut Survey) -> &mut Vec<PathBuf> = match entry.state.kind {
            _ if PROJECT_CONFIG_NAMES.iter().any(|name| entry.name.eq_ignore_ascii_case(name)) => {
                |survey| &mut survey.project_configs
            }
            _ if entry.name.eq_ignore_ascii_case(".git") => |survey| &mut survey.gits,
            Kind::Uncopied(_) => |survey| &mut survey.uncopied,
            Kind::Generated => |survey| &mut survey.generated,
            Kind::Special => |survey| &mut survey.special,
            Kind::Unreadable => |survey| &mut survey.unreadable,
            _ => return,
        };
        list(&mut self.survey.locked()).push(path());
    }

    fn trusted(&self, stat: &Stat) -> Option<Stamp> {
        let stamp = stamp(stat);
        let tick = if stamp.changed % SECOND == 0 { COARSE_TICK } else { FINE_TICK };
        (stamp.changed + tick < self.started).then_some(stamp)
    }
}

fn is_in_git(folder: &Path) -> bool {
    folder.iter().any(|name| name == ".git")
}

pub fn new_entry(name: OsString, kind: Kind) -> Entry {
    Entry { name, state: State { mode: 0, kind }, stamp: None, inner: None }
}

fn leave(entry: &mut Entry, kind: Kind) -> Found {
    (entry.state.kind, entry.stamp, entry.inner) = (kind, None, None);
    Found::Same
}

/// Makes `entries` the names that are there now, in order, keeping what is known of each.
fn relist(fd: &OwnedFd, entries: &mut Vec<Entry>) -> io::Result<()> {
    let mut names = Vec::new();
    for found in Dir::read_from(fd)? {
        names.push(OsStr::from_bytes(found?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    names.sort();
    let mut known: HashMap<OsString, Entry> =
        entries.drain(..).map(|entry| (entry.name.clone(), entry)).collect();
    entries.extend(
        names
            .into_iter()
            .map(|name| known.remove(&name).unwrap_or_else(|| new_entry(name, Kind::Special))),
    );
    Ok(())
}

fn open(folder: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(openat(
        folder,
        name,
        flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

fn stamp(stat: &Stat) -> Stamp {
    Stamp {
        inode: stat.st_ino,
        size: stat.st_size.unsigned_abs(),
        changed: i128::from(stat.st_ctime) * SECOND + i128::from(stat.st_ctime_nsec),
    }
}
