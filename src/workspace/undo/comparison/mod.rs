//! Comparing the workspace before and after changes that weir cannot observe, such as those of an
//! unsandboxed command.
//!
//! A snapshot is a tree of folder listings and file contents, each stored under its hash. The last
//! tree stays in memory, so that the next costs one `stat` for each file.

pub(super) mod blobs;
mod copy_budget;
mod objects;
mod scan;
mod tree;
mod watcher;

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use objects::{ObjectId, ObjectStore};
pub use scan::WorkspaceSurvey;

use super::{
    record::UndoRecord,
    state::{PathDifference, PathDifferences, StoredPath},
};
use crate::{store, sync::Locked, workspace::Workspace};
use copy_budget::CopyBudget;
use scan::{Scan, new_entry};
use tree::{TreeEntry, TreeKind};
use watcher::FolderWatcher;

/// The folder of the object store, within a project's checkpoint folder.
pub const OBJECTS_FOLDER: &str = "objects";
/// The file with the last snapshot that was stored. It is only a cache.
const HEAD_FILE: &str = "head.json";
const LOCK: &str = "lock";
/// A smaller tree is not watched, because scanning it takes only a few milliseconds.
const ENTRIES_WORTH_WATCHING: usize = 10_000;

/// How much of the workspace a scan reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanMode {
    /// Every folder.
    Full,
    /// Only the folders in which the [`FolderWatcher`] has seen a change, if it has been watching
    /// since the last scan.
    WhereChanged,
}

#[derive(Debug)]
struct LastScan {
    /// Whether the watcher can see every change that has been made since.
    was_watched: bool,
    survey: WorkspaceSurvey,
}

/// The workspace at one moment: each root, with the id of its listing in the object store.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeSnapshot(BTreeMap<StoredPath, String>);

/// The scanner that takes a project's snapshots and compares them.
///
/// It keeps each root's tree in memory between scans, so that unchanged files are not read again.
pub struct Comparer {
    workspace: Arc<Workspace>,
    folder: PathBuf,
    objects: ObjectStore,
    trees: BTreeMap<PathBuf, TreeEntry>,
    /// The last snapshot that was stored, by this process or an earlier one.
    head: TreeSnapshot,
    last: Option<LastScan>,
    watcher: Option<FolderWatcher>,
    copy_budget: CopyBudget,
    /// A lock that every weir process shares while it compares. A [`sweep`] needs it exclusively.
    _in_use: File,
}

impl TreeSnapshot {
    /// Returns the snapshot's roots that still exist. They can differ from the workspace's, because
    /// a folder that was added to one session is not part of the next.
    pub fn existing_roots(&self) -> Vec<PathBuf> {
        self.0.keys().map(|root| root.0.clone()).filter(|root| root.is_dir()).collect()
    }

    /// Returns what differs between this snapshot and a `later` one.
    pub fn differences_to(
        &self,
        later: &Self,
        objects: &ObjectStore,
    ) -> io::Result<PathDifferences> {
        self.compare(later, objects).map(to_path_differences)
    }

    /// Compares the roots that both snapshots have.
    fn compare(&self, later: &Self, objects: &ObjectStore) -> io::Result<tree::TreeDifferences> {
        let mut found = tree::TreeDifferences::new();
        for StoredPath(root) in self.0.keys().filter(|root| later.0.contains_key(root)) {
            tree::compare(objects, root, self.id(root), later.id(root), &mut found)?;
        }
        Ok(found)
    }

    fn id(&self, root: &Path) -> Option<ObjectId> {
        ObjectId::from_hex(self.0.get(&root.into())?)
    }

    fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.0.values().filter_map(|hex| ObjectId::from_hex(hex))
    }

    fn read_head(checkpoints: &Path) -> Self {
        serde_json::from_slice(&fs::read(checkpoints.join(HEAD_FILE)).unwrap_or_default())
            .unwrap_or_default()
    }
}

/// Converts the differences between two trees into the form that records use.
fn to_path_differences(differences: tree::TreeDifferences) -> PathDifferences {
    let mut recorded = PathDifferences::default();
    for (path, states) in differences {
        // Undo can neither remove nor describe a new folder that was not scanned.
        if !matches!(&states, [None, Some(new)] if matches!(new.kind, TreeKind::Generated | TreeKind::Git))
        {
            let [before, after] =
                states.map(|state| state.as_ref().map(tree::TreeState::to_path_state));
            recorded.insert(path, PathDifference { before, after });
        }
    }
    recorded
}

impl Comparer {
    /// Opens the comparer for the project whose checkpoints are in this folder.
    pub fn open(workspace: Arc<Workspace>, checkpoints: &Path) -> io::Result<Self> {
        let lock = store::append_private(&checkpoints.join(LOCK))?;
        lock.lock_shared()?;
        Ok(Self {
            workspace,
            folder: checkpoints.into(),
            objects: ObjectStore::of(checkpoints),
            trees: BTreeMap::new(),
            head: TreeSnapshot::read_head(checkpoints),
            last: None,
            watcher: None,
            copy_budget: CopyBudget::default(),
            _in_use: lock,
        })
    }

    /// Scans `roots` without storing anything.
    pub fn survey(
        &mut self,
        roots: &[PathBuf],
        cancel: &CancellationToken,
    ) -> io::Result<WorkspaceSurvey> {
        self.scan(roots, false, ScanMode::WhereChanged, cancel)
    }

    /// Returns what differs between two snapshots. Contents that only git had are copied now, while
    /// it still has them.
    pub fn differences(
        &self,
        before: &TreeSnapshot,
        after: &TreeSnapshot,
    ) -> io::Result<PathDifferences> {
        let differences = before.compare(after, &self.objects)?;
        blobs::copy_from_git(&differences, &self.objects, &self.copy_budget);
        Ok(to_path_differences(differences))
    }

    /// Returns how many bytes have been copied since this was last called.
    pub fn take_bytes_stored(&self) -> u64 {
        self.copy_budget.take_total()
    }

    /// Scans `roots` and stores the result, copying at most `limit` bytes.
    pub fn snapshot(
        &mut self,
        roots: &[PathBuf],
        mode: ScanMode,
        limit: u64,
        cancel: &CancellationToken,
    ) -> io::Result<(TreeSnapshot, WorkspaceSurvey)> {
        self.copy_budget.renew(limit);
        let survey = self.scan(roots, true, mode, cancel)?;
        let id_of = |root: &PathBuf| match self.trees.get(root)?.state.kind {
            TreeKind::Folder(id) => Some((root.as_path().into(), id?.to_string())),
            _ => None,
        };
        let snapshot = TreeSnapshot(roots.iter().filter_map(id_of).collect());
        if snapshot != self.head {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::Write::write_all(&mut draft, &serde_json::to_vec(&snapshot)?)?;
            // Renaming over a file would make some file systems flush it first, and this is only a
            // cache.
            drop(fs::remove_file(self.folder.join(HEAD_FILE)));
            draft.persist(self.folder.join(HEAD_FILE))?;
            self.head = snapshot.clone();
        }
        Ok((snapshot, survey))
    }

    fn scan(
        &mut self,
        roots: &[PathBuf],
        stores: bool,
        mode: ScanMode,
        cancel: &CancellationToken,
    ) -> io::Result<WorkspaceSurvey> {
        let last = self.last.take();
        let large = last.as_ref().filter(|last| last.survey.entries >= ENTRIES_WORTH_WATCHING);
        self.watcher =
            self.watcher.take().or_else(|| FolderWatcher::for_folders(large?.survey.folders));
        let watcher = self.watcher.as_ref();
        let touched = watcher
            .and_then(FolderWatcher::take_changed)
            .zip(last.filter(|last| last.was_watched && mode == ScanMode::WhereChanged))
            .map(|(changed, last)| {
                // A write causes an event in one folder, but changes the file under each of its
                // hard links.
                let paths = changed.iter().chain(last.survey.linked());
                paths.flat_map(|path| path.ancestors()).map(Path::to_owned).collect()
            });
        let started = Timestamp::now().as_nanosecond();
        let scan = Scan {
            objects: &self.objects,
            workspace: &self.workspace,
            copy_budget: &self.copy_budget,
            stores,
            cancel,
            started,
            watcher,
            touched,
            survey: Mutex::default(),
        };
        for root in roots {
            let stored = || new_entry(root.into(), TreeKind::Folder(self.head.id(root)));
            scan.scan_root(root, self.trees.entry(root.clone()).or_insert_with(stored))?;
        }
        let survey = std::mem::take(&mut *scan.survey.locked());
        // A file with a hard link outside the workspace can be written there without an event.
        let has_outside_links = survey.linked_outside().next().is_some();
        if has_outside_links && scan.touched.is_some() {
            // The other link may be in a folder that this scan skipped.
            return self.scan(roots, stores, ScanMode::Full, cancel);
        }
        let was_covered = watcher.is_some() && !has_outside_links;
        self.last = Some(LastScan { was_watched: was_covered, survey: survey.clone() });
        Ok(survey)
    }
}

/// Removes the objects that no record needs, unless a running weir process is comparing.
/// `keeps_latest` also keeps those of the last snapshot.
pub fn sweep(checkpoints: &Path, keeps_latest: bool) -> io::Result<()> {
    let lock = store::append_private(&checkpoints.join(LOCK))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    if !keeps_latest {
        store::remove_file(&checkpoints.join(HEAD_FILE)).map_err(io::Error::other)?;
    }
    let objects = ObjectStore::of(checkpoints);
    let mut wanted = Vec::from_iter(TreeSnapshot::read_head(checkpoints).ids());
    for id in UndoRecord::ids(checkpoints) {
        wanted.extend(UndoRecord::read(checkpoints, &id)?.snapshots().flat_map(TreeSnapshot::ids));
    }
    let (mut reached, mut listed) = (HashSet::new(), HashSet::new());
    for id in wanted {
        tree::mark_reachable(&objects, id, &mut reached, &mut listed)?;
    }
    objects.keep_only(&reached)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{collections::BTreeSet, os::unix::fs::PermissionsExt, time::Duration};

    use super::*;

    #[test]
    fn a_scan_of_what_has_changed_finds_all_that_a_whole_one_does() {
        let scratch = tempfile::tempdir().unwrap();
        let roots = [scratch.path().join("work")];
        let at = |name: &str| roots[0].join(name);
        for name in &["a/b", "far/deep", "many"] {
            fs::create_dir_all(at(name)).unwrap();
        }
        for name in &["far/deep/.env", "far/deep/file"] {
            fs::write(at(name), "x").unwrap();
        }
        for number in 0..ENTRIES_WORTH_WATCHING {
            std::os::unix::fs::symlink("x", at(&format!("many/{number}"))).unwrap();
        }
        let state = scratch.path().join("state");
        let dirs = store::Dirs { config: state.clone(), state: state.clone(), home: None };
        let workspace = Workspace::open(&roots[0], &dirs).unwrap();
        let mut comparer = Comparer::open(workspace.into(), &state).unwrap();
        let cancel = CancellationToken::new();
        let mut take = |mode| {
            // A folder that has only just changed is read whatever the watcher says.
            std::thread::sleep(Duration::from_millis(25));
            let (snapshot, survey) = comparer.snapshot(&roots, mode, u64::MAX, &cancel).unwrap();
            let suspects = BTreeSet::from_iter(survey.suspects.clone());
            (snapshot, survey.entries, survey.linked_outside().count(), suspects)
        };
        assert_eq!(take(ScanMode::Full).3, [at("far/deep/.env")].into());
        let mut before = take(ScanMode::Full);

        let outside = scratch.path().join("link");
        let changes: [&dyn Fn() -> io::Result<()>; 10] = [
            &|| fs::write(at("a/b/file"), "one"),
            &|| fs::write(at("a/b/file"), "two"),
            &|| fs::set_permissions(at("a/b/file"), fs::Permissions::from_mode(0o700)),
            &|| fs::rename(at("a/b"), at("a/c")),
            &|| fs::write(at("a/c/file"), "in a folder that has moved"),
            &|| fs::create_dir_all(at("a/b/new")),
            &|| fs::write(at("a/b/new/file"), "in a folder that is new"),
            &|| fs::remove_file(at("a/c/file")),
            &|| fs::hard_link(at("far/deep/file"), at("a/twin")),
            &|| fs::write(at("a/twin"), "under both names"),
        ];
        for (number, change) in changes.iter().enumerate() {
            change().unwrap();
            let after = take(ScanMode::WhereChanged);
            assert!(after != before && after == take(ScanMode::Full), "change {number} was missed");
            before = after;
        }

        // The one change that the watcher cannot see also proves that folders are skipped.
        fs::hard_link(at("a/b/new/file"), &outside).unwrap();
        fs::write(&outside, "by another name").unwrap();
        assert!(take(ScanMode::WhereChanged) == before);
        before = take(ScanMode::Full);
        fs::write(&outside, "and once that is known").unwrap();
        assert!(take(ScanMode::WhereChanged) != before);
    }
}
