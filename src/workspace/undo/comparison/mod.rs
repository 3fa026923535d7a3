//! Comparing the workspace before and after a change that weir cannot follow, such as an unconfined command's.
//!
//! A snapshot is a tree of listings and contents, each stored under its hash. The last tree stays in memory, so that
//! the next costs one `stat` for each file.

mod allowance;
mod blobs;
mod objects;
mod scan;
mod sentinel;
mod tree;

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

pub use objects::{ObjectId, Objects};
pub use scan::Survey;

use super::{
    record::Record,
    state::{Difference, Differences, StoredPath},
};
use crate::{store, sync::Locked, workspace::Workspace};
use allowance::Allowance;
use scan::{Scan, new_entry};
use sentinel::Sentinel;
use tree::{Entry, Kind};

pub const OBJECTS: &str = "objects";
/// The last snapshot that was stored. It is only a cache.
const HEAD: &str = "head.json";
const LOCK: &str = "lock";
/// A smaller tree is scanned in a few milliseconds.
const ENTRIES_WORTH_A_SENTINEL: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Look {
    Afresh,
    /// Only where the [`Sentinel`] has seen something, if it has watched since the last scan.
    WhereChanged,
}

#[derive(Debug)]
struct LastScan {
    was_covered: bool,
    survey: Survey,
}

/// Each folder of the workspace, and the id of its listing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot(BTreeMap<StoredPath, String>);

pub struct Comparer {
    workspace: Arc<Workspace>,
    folder: PathBuf,
    objects: Objects,
    trees: BTreeMap<PathBuf, Entry>,
    /// The last snapshot that was stored, by this process or an earlier one.
    head: Snapshot,
    last: Option<LastScan>,
    sentinel: Option<Sentinel>,
    allowance: Allowance,
    /// Every weir that compares shares this lock, and a sweep needs it alone.
    _in_use: File,
}

impl Snapshot {
    /// A folder that was added to one session is not part of the next.
    pub fn existing_roots(&self) -> Vec<PathBuf> {
        self.0.keys().map(|root| root.0.clone()).filter(|root| root.is_dir()).collect()
    }

    pub fn to(&self, later: &Self, objects: &Objects) -> io::Result<Differences> {
        self.compare(later, objects).map(as_recorded)
    }

    /// Only folders that both have are compared.
    fn compare(&self, later: &Self, objects: &Objects) -> io::Result<tree::Differences> {
        let mut found = tree::Differences::new();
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
        serde_json::from_slice(&fs::read(checkpoints.join(HEAD)).unwrap_or_default())
            .unwrap_or_default()
    }
}

fn as_recorded(differences: tree::Differences) -> Differences {
    let mut recorded = Differences::default();
    for (path, tree::Difference { before, after }) in differences {
        // Undo can neither remove nor name what appeared and was not looked into.
        let is_new_and_unseen = before.is_none()
            && after
                .as_ref()
                .is_some_and(|after| matches!(after.kind, Kind::Generated | Kind::Git));
        if !is_new_and_unseen {
            let [before, after] =
                [before, after].map(|state| state.as_ref().map(tree::State::recorded));
            recorded.insert(path, Difference { before, after });
        }
    }
    recorded
}

impl Comparer {
    pub fn open(workspace: Arc<Workspace>, checkpoints: &Path) -> io::Result<Self> {
        let lock = store::append_private(&checkpoints.join(LOCK))?;
        lock.lock_shared()?;
        Ok(Self {
            workspace,
            folder: checkpoints.into(),
            objects: Objects::of(checkpoints),
            trees: BTreeMap::new(),
            head: Snapshot::read_head(checkpoints),
            last: None,
            sentinel: None,
            allowance: Allowance::default(),
            _in_use: lock,
        })
    }

    /// Looks at `roots` without storing anything.
    pub fn survey(&mut self, roots: &[PathBuf], cancel: &CancellationToken) -> io::Result<Survey> {
        self.scan(roots, false, Look::WhereChanged, cancel)
    }

    /// What differs between two snapshots. The contents that only git had are copied now, while it still has them.
    pub fn differences(&self, before: &Snapshot, after: &Snapshot) -> io::Result<Differences> {
        let differences = before.compare(after, &self.objects)?;
        blobs::copy_from_git(&differences, &self.objects, &self.allowance);
        Ok(as_recorded(differences))
    }

    /// How many bytes have been copied since this was last called.
    pub fn take_bytes_stored(&self) -> u64 {
        self.allowance.take_total()
    }

    /// It copies at most `room` bytes.
    pub fn snapshot(
        &mut self,
        roots: &[PathBuf],
        look: Look,
        room: u64,
        cancel: &CancellationToken,
    ) -> io::Result<(Snapshot, Survey)> {
        self.allowance.renew(room);
        let survey = self.scan(roots, true, look, cancel)?;
        let id_of = |root: &PathBuf| match self.trees.get(root)?.state.kind {
            Kind::Folder(id) => Some((root.as_path().into(), id?.to_string())),
            _ => None,
        };
        let snapshot = Snapshot(roots.iter().filter_map(id_of).collect());
        if snapshot != self.head {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::Write::write_all(&mut draft, &serde_json::to_vec(&snapshot)?)?;
            // Renaming over a file would make some file systems flush it first, and this is only a cache.
            drop(fs::remove_file(self.folder.join(HEAD)));
            draft.persist(self.folder.join(HEAD))?;
            self.head = snapshot.clone();
        }
        Ok((snapshot, survey))
    }

    fn scan(
        &mut self,
        roots: &[PathBuf],
        keeps: bool,
        look: Look,
        cancel: &CancellationToken,
    ) -> io::Result<Survey> {
        let last = self.last.take();
        let large = last.as_ref().filter(|last| last.survey.entries >= ENTRIES_WORTH_A_SENTINEL);
        self.sentinel =
            self.sentinel.take().or_else(|| Sentinel::for_folders(large?.survey.folders));
        let sentinel = self.sentinel.as_ref();
        let touched = sentinel
            .and_then(Sentinel::take_changed)
            .zip(last.filter(|last| last.was_covered && look == Look::WhereChanged))
            .map(|(changed, last)| {
                // A write shows in one folder, and changes the file under each of its names.
                let paths = changed.iter().chain(last.survey.linked());
                paths.flat_map(|path| path.ancestors()).map(Path::to_owned).collect()
            });
        let started = Timestamp::now().as_nanosecond();
        let scan = Scan {
            objects: &self.objects,
            workspace: &self.workspace,
            allowance: &self.allowance,
            keeps,
            cancel,
            started,
            sentinel,
            touched,
            survey: Mutex::default(),
        };
        for root in roots {
            let stored = || new_entry(root.into(), Kind::Folder(self.head.id(root)));
            scan.root(root, self.trees.entry(root.clone()).or_insert_with(stored))?;
        }
        let survey = std::mem::take(&mut *scan.survey.locked());
        // A file with a name elsewhere can be written there, unseen.
        let is_linked_out = survey.linked_out().next().is_some();
        if is_linked_out && scan.touched.is_some() {
            // That name may be in a folder that was passed over.
            return self.scan(roots, keeps, Look::Afresh, cancel);
        }
        let was_covered = sentinel.is_some() && !is_linked_out;
        self.last = Some(LastScan { was_covered, survey: survey.clone() });
        Ok(survey)
    }
}

/// Removes the objects that no record needs, unless a running weir is comparing.
pub fn sweep(checkpoints: &Path, keeps_head: bool) -> io::Result<()> {
    let lock = store::append_private(&checkpoints.join(LOCK))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    if !keeps_head {
        store::remove_file(&checkpoints.join(HEAD)).map_err(io::Error::other)?;
    }
    let objects = Objects::of(checkpoints);
    let mut wanted = Vec::from_iter(Snapshot::read_head(checkpoints).ids());
    for id in Record::ids(checkpoints) {
        wanted.extend(Record::read(checkpoints, &id)?.snapshots().flat_map(Snapshot::ids));
    }
    let (mut reached, mut listed) = (HashSet::new(), HashSet::new());
    for id in wanted {
        tree::reach(&objects, id, &mut reached, &mut listed)?;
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
        for number in 0..ENTRIES_WORTH_A_SENTINEL {
            std::os::unix::fs::symlink("x", at(&format!("many/{number}"))).unwrap();
        }
        let state = scratch.path().join("state");
        let dirs = store::Dirs { config: state.clone(), state: state.clone(), home: None };
        let workspace = Workspace::open(&roots[0], &dirs).unwrap();
        let mut comparer = Comparer::open(workspace.into(), &state).unwrap();
        let cancel = CancellationToken::new();
        let mut take = |look| {
            // A folder that has only just changed is read whatever the sentinel says.
            std::thread::sleep(Duration::from_millis(25));
            let (snapshot, survey) = comparer.snapshot(&roots, look, u64::MAX, &cancel).unwrap();
            let suspects = BTreeSet::from_iter(survey.suspects.clone());
            (snapshot, survey.entries, survey.linked_out().count(), suspects)
        };
        assert_eq!(take(Look::Afresh).3, [at("far/deep/.env")].into());
        let mut before = take(Look::Afresh);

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
            let after = take(Look::WhereChanged);
            assert!(after != before && after == take(Look::Afresh), "change {number} was missed");
            before = after;
        }

        // The one thing that it cannot see also shows that it does pass folders over.
        fs::hard_link(at("a/b/new/file"), &outside).unwrap();
        fs::write(&outside, "by another name").unwrap();
        assert!(take(Look::WhereChanged) == before);
        before = take(Look::Afresh);
        fs::write(&outside, "and once that is known").unwrap();
        assert!(take(Look::WhereChanged) != before);
    }
}
