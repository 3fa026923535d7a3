//! Bringing an in-memory tree up to date with the disk. It costs one `stat` for each file that has
//! not changed.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::MetadataExt,
        },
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
    blobs,
    copy_budget::CopyBudget,
    objects::ObjectStore,
    tree::{self, ScanStamp, TreeEntry, TreeKind, TreeState},
    watcher::FolderWatcher,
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

/// The size above which an ignored file is not copied, unless it can be cloned. Ignored files are
/// mostly data and build output.
const LARGEST_IGNORED_FILE: u64 = if cfg!(target_os = "macos") { u64::MAX - 1 } else { 16 << 20 };
/// A file up to this size is always copied, because that is faster than asking whether git ignores
/// it.
const ALWAYS_COPIED: u64 = 64 << 10;
const MAX_DEPTH: usize = 100;

/// How old a stamp must be to be trusted, in nanoseconds. A file can change again within one tick
/// of the file system's clock.
const FINE_TICK: i128 = 20_000_000;
/// The same for a file system that stores only whole seconds.
const COARSE_TICK: i128 = 2 * SECOND;
const SECOND: i128 = 1_000_000_000;

/// The notable paths that a scan has found: those that a command without a file broker must not
/// reach, and those that were not scanned.
#[derive(Debug, Default, Clone)]
pub struct WorkspaceSurvey {
    /// Every `.git` file or folder.
    pub gits: Vec<PathBuf>,
    pub project_configs: Vec<PathBuf>,
    /// The files and links that may be secret, judging by their names and permissions.
    pub suspects: Vec<PathBuf>,
    pub(in crate::workspace::undo) generated: Vec<PathBuf>,
    /// Sockets and pipes, which lead to the host's processes.
    pub special: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// The files that the last snapshot had no room for.
    pub uncopied: Vec<PathBuf>,
    pub(super) folders: usize,
    pub(super) entries: usize,
    /// For each inode with several hard links, their number and the paths that were seen.
    linked: HashMap<u64, (u64, Vec<PathBuf>)>,
}

impl WorkspaceSurvey {
    /// Returns the files that also have a hard link where no checkpoint reaches.
    pub fn linked_outside(&self) -> impl Iterator<Item = &PathBuf> {
        let incomplete = self.linked.values().filter(|(names, seen)| *names > seen.len() as u64);
        incomplete.flat_map(|(_, seen)| seen)
    }

    /// Returns all files that have several hard links.
    pub(super) fn linked(&self) -> impl Iterator<Item = &PathBuf> {
        self.linked.values().flat_map(|(_, seen)| seen)
    }

    fn count_folder(&mut self, entries: usize) {
        self.folders += 1;
        self.entries += entries;
    }
}

/// One scan of the workspace, shared by the threads that carry it out.
pub struct Scan<'a> {
    pub objects: &'a ObjectStore,
    pub workspace: &'a Workspace,
    /// Whether contents are copied to the object store, or only inspected.
    pub stores: bool,
    pub copy_budget: &'a CopyBudget,
    pub cancel: &'a CancellationToken,
    /// When the scan began, in nanoseconds.
    pub started: i128,
    pub watcher: Option<&'a FolderWatcher>,
    /// The folders that have changed and those above them, if that is known. The rest are then not
    /// read.
    pub touched: Option<HashSet<PathBuf>>,
    pub survey: Mutex<WorkspaceSurvey>,
}

/// The folder that an entry is in.
#[derive(Clone, Copy)]
struct Parent<'a> {
    fd: BorrowedFd<'a>,
    path: &'a Path,
    depth: usize,
}

/// Whether an entry differs from the last scan.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ScanResult {
    Same,
    Changed,
    Gone,
}

impl Scan<'_> {
    /// Brings `root`, the tree of the folder at `path`, up to date.
    pub fn scan_root(&self, path: &Path, root: &mut TreeEntry) -> io::Result<()> {
        let fd = open(rustix::fs::CWD, path.as_os_str(), OFlags::DIRECTORY)?;
        let stat = rustix::fs::fstat(&fd)?;
        self.scan_folder(&fd, path, 0, root, &stat).map(drop)
    }

    fn scan_folder(
        &self,
        fd: &OwnedFd,
        path: &Path,
        depth: usize,
        folder: &mut TreeEntry,
        stat: &Stat,
    ) -> io::Result<ScanResult> {
        if self.cancel.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if let Some(watcher) = self.watcher {
            watcher.watch(fd, path);
        }
        let stored = if let TreeKind::Folder(stored) = folder.state.kind { stored } else { None };
        // A listing that is lost only means that its files are read again.
        let known = folder.children.take().or_else(|| tree::load(self.objects, stored?).ok());
        let is_listed = known.is_some() && folder.stamp == Some(stamp_of(stat));
        // Until this scan succeeds, the folder counts as not stored.
        (folder.state.kind, folder.stamp) = (TreeKind::Folder(None), None);
        let entries = folder.children.insert(known.unwrap_or_default());
        if !is_listed {
            relist(fd, entries)?;
        }
        self.survey.locked().count_folder(entries.len());
        let parent = Parent { fd: fd.as_fd(), path, depth };
        let found = entries.par_iter_mut().map(|entry| self.scan_entry(parent, entry));
        let found: Vec<ScanResult> = found.collect::<io::Result<_>>()?;
        let mut each = found.iter();
        entries.retain(|_| each.next() != Some(&ScanResult::Gone));

        let is_same = is_listed && found.iter().all(|&found| found == ScanResult::Same);
        let id = match stored.filter(|_| is_same) {
            None if self.stores => {
                Some(tree::store(self.objects, entries).map_err(io::Error::other)?)
            }
            id => id,
        };
        (folder.state.kind, folder.stamp) = (TreeKind::Folder(id), self.trusted_stamp(stat));
        Ok(if is_same && id == stored { ScanResult::Same } else { ScanResult::Changed })
    }

    fn scan_entry(&self, parent: Parent<'_>, entry: &mut TreeEntry) -> io::Result<ScanResult> {
        let before = (entry.state.clone(), entry.stamp);
        let scanned = statat(parent.fd, &entry.name, AtFlags::SYMLINK_NOFOLLOW)
            .map_err(io::Error::from)
            .and_then(|stat| {
                entry.state.mode = Mode::from_raw_mode(stat.st_mode).bits() as _;
                self.scan_by_type(parent, entry, &stat)
            });
        let inside = match scanned {
            Ok(inside) => inside,
            // Errors from the object store are wrapped and have no error code, so these are about
            // the user's file.
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR) => return Ok(ScanResult::Gone),
                Some(Errno::ACCESS | Errno::PERM | Errno::LOOP) => {
                    set_leaf(entry, TreeKind::Unreadable)
                }
                _ => return Err(error),
            },
        };
        self.add_to_survey(parent.path, entry);
        let is_same = (&entry.state, entry.stamp) == (&before.0, before.1);
        Ok(inside.max(if is_same { ScanResult::Same } else { ScanResult::Changed }))
    }

    /// Updates an entry according to its file type. The result covers only what is inside a folder,
    /// since the caller compares the entry itself.
    fn scan_by_type(
        &self,
        parent: Parent<'_>,
        entry: &mut TreeEntry,
        stat: &Stat,
    ) -> io::Result<ScanResult> {
        let path = || parent.path.join(&entry.name);
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory if self.is_git_object_store(parent, entry) => TreeKind::Git,
            FileType::Directory if self.is_generated(parent, entry) => TreeKind::Generated,
            FileType::Directory if parent.depth == MAX_DEPTH => TreeKind::Unreadable,
            FileType::Directory if self.is_untouched(&path(), entry, stat) => {
                self.survey_from_memory(&path(), entry);
                return Ok(ScanResult::Same);
            }
            FileType::Directory => {
                let (fd, path) = (open(parent.fd, &entry.name, OFlags::DIRECTORY)?, path());
                return self.scan_folder(&fd, &path, parent.depth + 1, entry, stat);
            }
            FileType::RegularFile => return self.scan_file(parent, entry, stat),
            FileType::Symlink => TreeKind::Link(OsString::from_vec(
                readlinkat(parent.fd, &entry.name, Vec::new())?.into_bytes(),
            )),
            _ => TreeKind::Special,
        };
        Ok(set_leaf(entry, kind))
    }

    fn scan_file(
        &self,
        parent: Parent<'_>,
        entry: &mut TreeEntry,
        stat: &Stat,
    ) -> io::Result<ScanResult> {
        let now = stamp_of(stat);
        let path = || parent.path.join(&entry.name);
        if stat.st_nlink > 1 {
            #[allow(clippy::useless_conversion, reason = "its type differs between systems")]
            let unseen = (stat.st_nlink.into(), Vec::new());
            self.survey.locked().linked.entry(now.inode).or_insert(unseen).1.push(path());
        }
        let kind = match entry.state.kind {
            TreeKind::File(content)
                if entry.stamp == Some(now) && (content.is_some() || !self.stores) =>
            {
                return Ok(ScanResult::Same);
            }
            TreeKind::InGit { .. } if entry.stamp == Some(now) => return Ok(ScanResult::Same),
            TreeKind::Uncopied(before) if before == now => return Ok(ScanResult::Same),
            _ if self.stores => self.store_file(parent, &entry.name, now)?,
            _ => TreeKind::File(None),
        };
        set_leaf(entry, kind);
        entry.stamp = self.trusted_stamp(stat);
        Ok(ScanResult::Same)
    }

    /// Copies a file to the object store, unless git has its content or there is no room.
    fn store_file(
        &self,
        parent: Parent<'_>,
        name: &OsStr,
        stamp: ScanStamp,
    ) -> io::Result<TreeKind> {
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
            return Ok(TreeKind::InGit { content, blob });
        }
        let is_ignored =
            stamp.size > ALWAYS_COPIED && self.workspace.repositories.ignores(&path, false);
        if is_ignored && stamp.size > LARGEST_IGNORED_FILE
            || !self.copy_budget.take(stamp.size, is_ignored)
        {
            return Ok(TreeKind::Uncopied(stamp));
        }
        io::Seek::rewind(&mut file)?;
        Ok(TreeKind::File(Some(self.objects.put_file(&mut file).map_err(io::Error::other)?)))
    }

    /// Whether the entry is one of git's object stores. They are not scanned, because objects never
    /// change.
    fn is_git_object_store(&self, parent: Parent<'_>, entry: &TreeEntry) -> bool {
        let inner = || parent.path.iter().skip_while(|name| *name != ".git").chain([&*entry.name]);
        entry.name == "objects"
            && is_in_git(parent.path)
            && is_in_object_store(&PathBuf::from_iter(inner()))
    }

    /// Whether the entry is a generated folder. One that this process has already scanned never is,
    /// or a command could hide it by planting a marker.
    fn is_generated(&self, parent: Parent<'_>, entry: &TreeEntry) -> bool {
        entry.children.is_none() && self.workspace.is_generated(&parent.path.join(&entry.name))
    }

    /// Whether a folder can be skipped because the watcher has seen no change in it.
    fn is_untouched(&self, path: &Path, folder: &TreeEntry, stat: &Stat) -> bool {
        self.touched.as_ref().is_some_and(|touched| !touched.contains(path))
            && folder.children.is_some()
            && folder.stamp == Some(stamp_of(stat))
            && (!self.stores || folder.state.kind != TreeKind::Folder(None))
    }

    /// Adds a skipped folder to the survey, from the tree in memory.
    fn survey_from_memory(&self, path: &Path, folder: &TreeEntry) {
        let Some(entries) = &folder.children else { return };
        self.survey.locked().count_folder(entries.len());
        entries.par_iter().for_each(|entry| {
            self.add_to_survey(path, entry);
            if entry.state.is_folder() {
                self.survey_from_memory(&path.join(&entry.name), entry);
            }
        });
    }

    /// Adds the entry to the survey, if it is notable.
    fn add_to_survey(&self, folder: &Path, entry: &TreeEntry) {
        let path = || folder.join(&entry.name);
        let is_suspect = match entry.state.kind {
            TreeKind::File(_) | TreeKind::InGit { .. } | TreeKind::Uncopied(_) => {
                entry.state.mode & READABLE_BY_OTHERS == 0 || has_secret_name(&entry.name)
            }
            TreeKind::Link(_) => has_secret_name(&entry.name),
            _ => false,
        };
        if is_suspect && !is_in_git(folder) {
            self.survey.locked().suspects.push(path());
        }
        let list: fn(&mut WorkspaceSurvey) -> &mut Vec<PathBuf> = match entry.state.kind {
            _ if PROJECT_CONFIG_NAMES.iter().any(|name| entry.name.eq_ignore_ascii_case(name)) => {
                |survey| &mut survey.project_configs
            }
            _ if entry.name.eq_ignore_ascii_case(".git") => |survey| &mut survey.gits,
            TreeKind::Uncopied(_) => |survey| &mut survey.uncopied,
            TreeKind::Generated => |survey| &mut survey.generated,
            TreeKind::Special => |survey| &mut survey.special,
            TreeKind::Unreadable => |survey| &mut survey.unreadable,
            _ => return,
        };
        list(&mut self.survey.locked()).push(path());
    }

    /// Returns the stamp, unless it is so recent that another change could leave it the same.
    fn trusted_stamp(&self, stat: &Stat) -> Option<ScanStamp> {
        let stamp = stamp_of(stat);
        let tick = if stamp.changed % SECOND == 0 { COARSE_TICK } else { FINE_TICK };
        (stamp.changed + tick < self.started).then_some(stamp)
    }
}

fn is_in_git(folder: &Path) -> bool {
    folder.iter().any(|name| name == ".git")
}

/// Returns an entry that has not been scanned yet.
pub fn new_entry(name: OsString, kind: TreeKind) -> TreeEntry {
    TreeEntry { name, state: TreeState { mode: 0, kind }, stamp: None, children: None }
}

/// Makes the entry a leaf of this kind, so that nothing inside it has changed.
fn set_leaf(entry: &mut TreeEntry, kind: TreeKind) -> ScanResult {
    (entry.state.kind, entry.stamp, entry.children) = (kind, None, None);
    ScanResult::Same
}

/// Updates `entries` to the names that are in the folder now, sorted, and keeps what is known about
/// each.
fn relist(fd: &OwnedFd, entries: &mut Vec<TreeEntry>) -> io::Result<()> {
    let mut names = Vec::new();
    for found in Dir::read_from(fd)? {
        names.push(OsStr::from_bytes(found?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    names.sort();
    let mut known: HashMap<OsString, TreeEntry> =
        entries.drain(..).map(|entry| (entry.name.clone(), entry)).collect();
    for name in names {
        entries.push(known.remove(&name).unwrap_or_else(|| new_entry(name, TreeKind::Special)));
    }
    Ok(())
}

fn open(folder: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?)
}

fn stamp_of(stat: &Stat) -> ScanStamp {
    ScanStamp {
        inode: stat.st_ino,
        size: stat.st_size.unsigned_abs(),
        changed: i128::from(stat.st_ctime) * SECOND + i128::from(stat.st_ctime_nsec),
    }
}
