//! One project's checkpoints on disk, and the tree in memory that makes the next one quick.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

use super::{
    objects::Objects,
    record::{Record, Snapshot},
    scan::{Scan, Survey, new_entry},
    sentinel::Sentinel,
    tree::{self, Entry, Kind, State},
};
use crate::{store, sync::Locked, workspace::repository::Repositories};

const TURNS_KEPT: usize = 100;
const AGE_KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 3600);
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

#[derive(Debug)]
pub struct Vault {
    folder: PathBuf,
    pub objects: Objects,
    trees: BTreeMap<PathBuf, Entry>,
    /// The last snapshot that was stored, by this process or an earlier one.
    head: Snapshot,
    last: Option<LastScan>,
    sentinel: Option<Sentinel>,
    /// Every weir that uses the vault shares this lock, and pruning needs it alone.
    _in_use: File,
}

impl Vault {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let lock = store::append_private(&folder.join("lock"))?;
        let objects = Objects::new(folder.join("objects"));
        let read_head = || {
            fs::read(folder.join("head.json"))
                .ok()
                .and_then(|bytes| serde_json::from_slice(&bytes).ok())
                .unwrap_or_default()
        };
        if lock.try_lock().is_ok()
            && let Err(error) = prune(&folder, &objects, &read_head())
        {
            tracing::warn!(%error, "checkpoint.prune.fail");
        }
        lock.lock_shared()?;
        Ok(Self {
            head: read_head(),
            folder,
            objects,
            trees: BTreeMap::new(),
            last: None,
            sentinel: None,
            _in_use: lock,
        })
    }

    pub fn records(&self) -> PathBuf {
        self.folder.join("turns")
    }

    /// Looks at `roots` without storing anything.
    pub fn survey(
        &mut self,
        roots: &[PathBuf],
        repositories: &Repositories,
        cancel: &CancellationToken,
    ) -> io::Result<Survey> {
        self.scan(roots, repositories, false, Look::WhereChanged, cancel)
    }

    pub fn snapshot(
        &mut self,
        roots: &[PathBuf],
        repositories: &Repositories,
        look: Look,
        cancel: &CancellationToken,
    ) -> io::Result<(Snapshot, Survey)> {
        let survey = self.scan(roots, repositories, true, look, cancel)?;
        let id_of = |root: &PathBuf| match self.trees.get(root)?.state.kind {
            Kind::Folder(id) => Some((root.clone(), id?.to_string())),
            _ => None,
        };
        let snapshot = Snapshot(roots.iter().filter_map(id_of).collect());
        if snapshot != self.head {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::Write::write_all(&mut draft, &serde_json::to_vec(&snapshot)?)?;
            // Renaming over a file would make some file systems flush it first, and this is only a cache.
            drop(fs::remove_file(self.folder.join("head.json")));
            draft.persist(self.folder.join("head.json"))?;
            self.head = snapshot.clone();
        }
        Ok((snapshot, survey))
    }

    /// What the last scan found at `path`, or the folder above it that is not held.
    pub fn state_at(&self, path: &Path) -> Result<Option<State>, PathBuf> {
        let Some((root, mut entry)) = self.trees.iter().rfind(|(root, _)| path.starts_with(root))
        else {
            return Err(path.into());
        };
        let mut reached = root.clone();
        for name in path.iter().skip(root.iter().count()) {
            if matches!(entry.state.kind, Kind::Git | Kind::Build) {
                return Err(reached);
            }
            let entries = entry.inner.as_deref().unwrap_or_default();
            let Ok(index) = entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name))
            else {
                return Ok(None);
            };
            entry = &entries[index];
            reached.push(name);
        }
        Ok(Some(entry.state.own()))
    }

    fn scan(
        &mut self,
        roots: &[PathBuf],
        repositories: &Repositories,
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
            repositories,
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
            return self.scan(roots, repositories, keeps, Look::Afresh, cancel);
        }
        let was_covered = sentinel.is_some() && !is_linked_out;
        self.last = Some(LastScan { was_covered, survey: survey.clone() });
        Ok(survey)
    }
}

fn prune(folder: &Path, objects: &Objects, head: &Snapshot) -> io::Result<()> {
    let (mark, paths) = (folder.join("pruned"), Record::paths(&folder.join("turns")));
    let is_recent = mark
        .metadata()
        .and_then(|mark| mark.modified())
        .is_ok_and(|when| when.elapsed().is_ok_and(|age| age < PRUNE_EVERY));
    if is_recent && paths.len() <= 2 * TURNS_KEPT || !folder.join("objects").exists() {
        return Ok(());
    }
    let (mut reached, mut listed) = (HashSet::new(), HashSet::new());
    let mut wanted: Vec<_> = head.ids().collect();
    for (newer, path) in paths.iter().rev().enumerate() {
        // A record that cannot be read may need any object, so then nothing is removed.
        let record = Record::read(path).map_err(io::Error::other)?;
        match newer < TURNS_KEPT && Timestamp::now().duration_since(record.time) < AGE_KEPT {
            true => wanted.extend(record.snapshots().flat_map(Snapshot::ids)),
            false => fs::remove_file(path)?,
        }
    }
    wanted.into_iter().try_for_each(|id| tree::reach(objects, id, &mut reached, &mut listed))?;
    objects.keep_only(&reached)?;
    store::append_private(&mark)?.set_modified(std::time::SystemTime::now())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_scan_of_what_has_changed_finds_all_that_a_whole_one_does() {
        let scratch = tempfile::tempdir().unwrap();
        let roots = [scratch.path().join("work")];
        let at = |name: &str| roots[0].join(name);
        ["a/b", "far/deep", "many"].iter().for_each(|name| fs::create_dir_all(at(name)).unwrap());
        ["far/deep/.env", "far/deep/file"].iter().for_each(|name| fs::write(at(name), "").unwrap());
        for number in 0..ENTRIES_WORTH_A_SENTINEL {
            std::os::unix::fs::symlink("x", at(&format!("many/{number}"))).unwrap();
        }
        let mut vault = Vault::open(scratch.path().join("vault")).unwrap();
        let (repositories, cancel) = (Repositories::default(), CancellationToken::new());
        let mut take = |look| {
            // A folder that has only just changed is read whatever the sentinel says.
            std::thread::sleep(Duration::from_millis(25));
            let (snapshot, survey) = vault.snapshot(&roots, &repositories, look, &cancel).unwrap();
            assert_eq!(survey.secrets, [at("far/deep/.env")]);
            (snapshot, survey.entries, survey.linked_out().count())
        };
        take(Look::Afresh);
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
