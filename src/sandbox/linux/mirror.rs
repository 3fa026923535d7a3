//! A private layer over the user's caches that needs no mount.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{
    sandbox::{MachineLayout, PathCategory, Supervisor, caches::private_path, path_within},
    store,
    sync::Locked,
    text,
};

/// Refreshes are limited because each takes a `stat` of every materialized folder.
const TIME_BETWEEN_REFRESHES: Duration = Duration::from_secs(5);
/// In a larger folder, only a file that is named like a database is opened to see whether it is
/// one.
const MAX_ENTRIES_TO_OPEN: usize = 64;

/// A private tree whose entries start as symbolic links to the user's caches.
///
/// Before a command changes anything behind such a link, the broker *materializes* it: a link to a
/// folder becomes a folder of links, and a link to a file becomes a copy. If the broker misses a
/// link, the write reaches the user's cache and is blocked there.
///
/// Nothing here may run while a command changes files, since the command could swap a folder of the
/// mirror for a link.
pub struct CacheMirror {
    root: PathBuf,
    layout: Arc<MachineLayout>,
    /// Each materialized folder, with the user's folder that it stands for.
    materialized: Mutex<BTreeMap<PathBuf, PathBuf>>,
    /// The same pairs, saved for later sessions as NUL-terminated paths.
    list: File,
    /// This file's modification time is the time of the last refresh.
    refreshed: File,
    /// Each session starts with a refresh, since the user may have built something a moment ago.
    next_refresh: Mutex<Instant>,
    /// The links to whole caches. A tool may resolve the path of its cache before it writes, so
    /// these must be materialized in advance.
    links_to_caches: Mutex<Vec<PathBuf>>,
}

impl CacheMirror {
    /// Opens the mirror in `folder`, and links the known toolchains, software and settings that are
    /// in the home folder, or inside or above one of `caches`.
    pub fn open(folder: &Path, layout: Arc<MachineLayout>, caches: &[&Path]) -> io::Result<Self> {
        let root = folder.join("files");
        store::create_private_dir(&root)?;
        let list = store::append_private(&folder.join("unfolded"))?;
        let listed = fs::read(folder.join("unfolded"))?;
        let paths = Vec::from_iter(listed.split(|&byte| byte == 0).map(OsStr::from_bytes));
        let pairs = paths.as_chunks().0.iter().map(|[folder, real]| (folder.into(), real.into()));
        let mirror = Self {
            materialized: Mutex::new(pairs.collect()),
            refreshed: store::append_private(&folder.join("refreshed"))?,
            next_refresh: Instant::now().into(),
            links_to_caches: Mutex::default(),
            root,
            layout,
            list,
        };
        mirror.populate(caches)?;
        Ok(mirror)
    }

    /// The folder that stands for `/` in the mirror.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// If `path` is one of the mirror's links, returns the user's file or folder that it points to.
    pub fn original_of(&self, path: &Path) -> Option<PathBuf> {
        path_within(path, &self.root)?;
        let target = fs::read_link(path).ok().filter(|target| target.is_absolute())?;
        let real = target.canonicalize().ok()?;
        let is_original =
            !real.starts_with(&self.root) && self.layout.category_of(&real) != PathCategory::System;
        is_original.then_some(real)
    }

    /// Replaces one of the mirror's links with a private file or folder. Returns false if `link` is
    /// not such a link, or may not be copied.
    pub fn materialize(&self, link: &Path, supervisor: &dyn Supervisor) -> io::Result<bool> {
        // Any command could read the copy, so only what is readable anyway is copied.
        let original = self.original_of(link).filter(|real| supervisor.may_change_privately(real));
        let Some(original) = original else { return Ok(false) };
        self.replace_link(link, &original)?;
        for database in links_to_databases_in(link) {
            self.materialize(&database, supervisor)?;
        }
        Ok(true)
    }

    /// Materializes the links to whole caches. One that fails now is tried again when a command
    /// writes to it.
    pub fn materialize_cache_roots(&self, supervisor: &dyn Supervisor) {
        let mut links = self.links_to_caches.locked();
        links.retain(|link| matches!(self.materialize(link, supervisor), Ok(false)));
    }

    /// Replaces `link` with a copy or a folder of links. It does so atomically, since other
    /// processes may be reading.
    fn replace_link(&self, link: &Path, original: &Path) -> io::Result<()> {
        let draft = link.with_file_name(format!(".weir-{}", text::nonce()));
        let found = original.metadata()?;
        let make = || {
            if found.is_dir() {
                fs::create_dir(&draft)?;
                fs::set_permissions(&draft, Permissions::from_mode(found.mode() | 0o700))?;
                self.link_entries(&draft, original, SystemTime::UNIX_EPOCH)?;
                self.remember(link, original)?;
            } else if found.is_file() {
                copy(original, &draft)?;
            } else {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            Ok(renameat_with(CWD, &draft, CWD, link, RenameFlags::EXCHANGE)?)
        };
        let made: io::Result<()> = make();
        drop(fs::remove_file(&draft).or_else(|_| store::remove_tree(&draft)));
        made
    }

    /// Links what the user has added to the originals of materialized folders, and removes the
    /// links to what the user has deleted.
    pub fn refresh(&self) -> io::Result<()> {
        let mut next_refresh = self.next_refresh.locked();
        if Instant::now() < *next_refresh {
            return Ok(());
        }
        *next_refresh = Instant::now() + TIME_BETWEEN_REFRESHES;
        let last = self.refreshed.metadata()?.modified()?;
        let now = SystemTime::now();
        for (folder, original) in self.materialized.locked().clone() {
            let has_changed = original.metadata().map_or(true, |found| changed_at(&found) >= last);
            if has_changed && is_real_folder(&folder) {
                for path in fs::read_dir(&folder)?.flatten().map(|entry| entry.path()) {
                    let target = fs::read_link(&path);
                    if target.is_ok_and(|to| to.starts_with(&original) && !to.exists()) {
                        drop(fs::remove_file(path));
                    }
                }
                drop(self.link_entries(&folder, &original, last));
            }
        }
        // The clock that files are stamped with lags a little.
        self.refreshed.set_modified(now - Duration::from_millis(20))
    }

    /// Creates the mirror's top-level links and folders, and removes old logs.
    fn populate(&self, caches: &[&Path]) -> io::Result<()> {
        let layout = &self.layout;
        let folders = [caches, &[layout.home().path()]].concat();
        let settings = layout.settings.iter().filter(|(_, real)| real.exists());
        for (named, real) in layout.toolchains.iter().chain(&layout.software).chain(settings) {
            let overlaps = |folder: &&Path| named.starts_with(folder) || folder.starts_with(named);
            if !folders.iter().any(overlaps) {
                continue;
            }
            let place = private_path(&self.root, named);
            if !place.parent().is_some_and(make_real_folder) {
                continue;
            }
            if !is_real_folder(&place) {
                drop(symlink(real, &place));
                if caches.iter().any(|cache| named.starts_with(cache)) {
                    self.links_to_caches.locked().push(place);
                }
            } else if self.materialized.locked().get(&place) != Some(real) {
                // A command created this folder before the user had one.
                self.link_entries(&place, real, SystemTime::UNIX_EPOCH)?;
                self.remember(&place, real)?;
            }
        }
        for folder in folders {
            make_real_folder(&private_path(&self.root, folder));
        }
        // The logs of an earlier session may contain an environment variable that only it was
        // given.
        for folder in layout.credentials.iter().map(|real| private_path(&self.root, real)) {
            if is_real_folder(&folder) {
                store::remove_tree(&folder)?;
            }
        }
        Ok(())
    }

    /// Adds to `folder` a link for each entry of `original` that has changed at or after `since`.
    fn link_entries(&self, folder: &Path, original: &Path, since: SystemTime) -> io::Result<()> {
        let entries = fs::read_dir(original)?.collect::<io::Result<Vec<_>>>()?;
        for entry in &entries {
            let real = entry.path();
            let place = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            let is_wanted = since == SystemTime::UNIX_EPOCH
                || entry.metadata().is_ok_and(|found| changed_at(&found) >= since);
            // Without a link, a tool starts new logs instead of being blocked from the user's.
            let is_for_one_run =
                kind.is_dir() && self.layout.category_of(&real) == PathCategory::Credentials;
            if !is_wanted || is_for_one_run || place.symlink_metadata().is_ok() {
                continue;
            }
            symlink(if kind.is_symlink() { fs::read_link(&real)? } else { real }, place)?;
        }
        Ok(())
    }

    fn remember(&self, folder: &Path, original: &Path) -> io::Result<()> {
        self.materialized.locked().insert(folder.into(), original.into());
        let [folder, original] = [folder, original].map(|path| path.as_os_str().as_bytes());
        (&self.list).write_all(&[folder, b"\0", original, b"\0"].concat())
    }
}

/// Returns the SQLite databases in `folder`, which must be materialized along with it. SQLite
/// resolves links itself, so it would otherwise try to write to the user's database.
fn links_to_databases_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut links = Vec::from_iter(entries.map(|entry| entry.path()));
    if links.len() > MAX_ENTRIES_TO_OPEN {
        let extensions = ["db", "sqlite", "sqlite3"].map(|extension| Some(OsStr::new(extension)));
        links.retain(|path| extensions.contains(&path.extension()));
    }
    links.retain(|path| {
        let mut start = [0; 15];
        path.is_file()
            && File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
            && &start == b"SQLite format 3"
    });
    links
}

fn copy(original: &Path, place: &Path) -> io::Result<()> {
    fs::copy(original, place)?;
    File::open(place)?.set_modified(original.metadata()?.modified()?)
}

fn changed_at(found: &fs::Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(found.ctime().unsigned_abs(), found.ctime_nsec() as u32)
}

fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
        && path.canonicalize().is_ok_and(|real| real == path)
}

/// Creates `path` and its parents. Returns false if that fails or a link is in the way.
fn make_real_folder(path: &Path) -> bool {
    !path.ancestors().any(Path::is_symlink) && fs::create_dir_all(path).is_ok()
}
