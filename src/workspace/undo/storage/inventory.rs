//! Measuring what is in weir's state folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use jiff::Timestamp;

use crate::{
    store::Dirs,
    workspace::undo::{
        comparison::OBJECTS,
        kept::{GENERATED, KEPT},
        record::{RECORDS, Record, time_of},
    },
};

/// The folders in a project's folder that hold sandboxes' layers.
const LAYER_FOLDERS: [&str; 2] = ["sandbox", "guards"];

pub struct Inventory {
    pub(super) projects: Vec<Project>,
    pub(super) layers: Vec<Layer>,
    sessions: u64,
    others: u64,
}

/// In bytes of disk.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub checkpoints: u64,
    /// The sandboxes' private homes and caches.
    pub layers: u64,
    pub sessions: u64,
    /// The ledger, logs, rules and the like.
    pub others: u64,
}

pub(super) struct Project {
    pub checkpoints: PathBuf,
    /// Oldest first.
    pub turns: Vec<Turn>,
    /// What comparisons have copied, which turns share.
    pub objects: u64,
}

/// A turn, with its undos and redos.
pub(super) struct Turn {
    pub id: String,
    pub records: Vec<String>,
    pub last_used: Timestamp,
    pub size: u64,
    /// The part of `size` that a tool can make again.
    pub generated: u64,
}

pub(super) struct Layer {
    pub folder: PathBuf,
    pub last_used: SystemTime,
    pub size: u64,
    pub is_in_use: bool,
}

impl Sizes {
    pub fn total(self) -> u64 {
        self.checkpoints + self.layers + self.sessions + self.others
    }
}

impl Inventory {
    pub fn take(dirs: &Dirs) -> Self {
        let mut inventory =
            Self { projects: Vec::new(), layers: Vec::new(), sessions: 0, others: 0 };
        let mut layer_folders = Vec::from_iter(entries(&dirs.state.join("servers")));
        for project in dirs.projects() {
            for entry in entries(&project) {
                if LAYER_FOLDERS.iter().any(|name| entry.ends_with(name)) {
                    layer_folders.push(entry);
                } else if entry.ends_with("checkpoints") {
                    inventory.projects.push(Project::measure(entry));
                } else {
                    inventory.others += size_of(&entry);
                }
            }
        }
        inventory
            .layers
            .extend(layer_folders.iter().flat_map(|folder| entries(folder)).map(Layer::measure));
        inventory.sessions = size_of(&dirs.sessions());
        // By name, since one `WEIR_HOME` may hold the user's own files too.
        for folder in [dirs.ledger(), dirs.logs(), dirs.state.join("pins")] {
            inventory.others += size_of(&folder);
        }
        inventory
    }

    pub fn sizes(&self) -> Sizes {
        let of_project = |project: &Project| {
            project.objects + project.turns.iter().map(|turn| turn.size).sum::<u64>()
        };
        Sizes {
            checkpoints: self.projects.iter().map(of_project).sum(),
            layers: self.layers.iter().map(|layer| layer.size).sum(),
            sessions: self.sessions,
            others: self.others,
        }
    }

    /// A layer that a sandbox has mounted cannot be pruned, and is not made up for with the user's checkpoints.
    pub(super) fn counted_size(&self) -> u64 {
        let in_use: u64 =
            self.layers.iter().filter(|layer| layer.is_in_use).map(|layer| layer.size).sum();
        self.sizes().total() - in_use
    }
}

impl Project {
    fn measure(checkpoints: PathBuf) -> Self {
        let mut turn_of_record: BTreeMap<String, String> = BTreeMap::new();
        let mut turns: BTreeMap<String, Turn> = BTreeMap::new();
        // Kept contents with no record are what an interrupted pruning has left.
        for kept in entries(&checkpoints.join(KEPT)) {
            let id = kept.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let generated = size_of(&kept.join(GENERATED));
            let others = entries(&kept).filter(|entry| !entry.ends_with(GENERATED));
            let size = generated + others.map(|entry| size_of(&entry)).sum::<u64>();
            turns.insert(id.clone(), Turn { size, generated, ..Turn::new(id) });
        }
        for id in Record::ids(&checkpoints) {
            let heading = Record::heading(&checkpoints, &id).unwrap_or_default();
            let undone =
                heading.undoes.map(|older| turn_of_record.get(&older).cloned().unwrap_or(older));
            let turn_id = undone.unwrap_or_else(|| id.clone());
            let turn = turns.entry(turn_id.clone()).or_insert_with(|| Turn::new(turn_id.clone()));
            turn.size += size_of(&checkpoints.join(RECORDS).join(format!("{id}.jsonl")));
            let has_time = heading.time != Timestamp::default();
            turn.last_used = if has_time { heading.time } else { time_of(&id).unwrap_or_default() };
            turn.records.push(id.clone());
            turn_of_record.insert(id, turn_id);
        }
        let objects = size_of(&checkpoints.join(OBJECTS));
        Self { checkpoints, turns: turns.into_values().collect(), objects }
    }
}

impl Turn {
    fn new(id: String) -> Self {
        Self { id, records: Vec::new(), last_used: Timestamp::default(), size: 0, generated: 0 }
    }
}

impl Layer {
    fn measure(folder: PathBuf) -> Self {
        let is_in_use =
            File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err());
        let claimed = folder.join("lock").metadata().and_then(|lock| lock.modified());
        let last_used = claimed.unwrap_or(SystemTime::UNIX_EPOCH);
        Self { size: size_of(&folder), folder, last_used, is_in_use }
    }
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A file with several links counts for its share.
pub(super) fn size_of(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else { return 0 };
    if found.is_dir() {
        return found.blocks() * 512 + entries(path).map(|entry| size_of(&entry)).sum::<u64>();
    }
    found.blocks() * 512 / found.nlink().max(1)
}
