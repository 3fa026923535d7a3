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
        comparison::OBJECTS_FOLDER,
        record::{UndoRecord, time_of_id},
        saved::{GENERATED_FOLDER, SAVED_FOLDER},
    },
};

/// The folders, within a project's state, that contain private layers.
const LAYER_FOLDERS: [&str; 2] = ["sandbox", "guards"];

/// A measurement of the state folder, in the units in which it is pruned: turns and private layers.
pub struct StorageInventory {
    pub(super) projects: Vec<StoredProject>,
    pub(super) layers: Vec<StoredLayer>,
    sessions: u64,
    others: u64,
}

/// The disk space that each part of weir's state uses, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct StorageSizes {
    pub checkpoints: u64,
    /// The sandbox's private layers.
    pub layers: u64,
    pub sessions: u64,
    /// The ledger, logs, rules and the like.
    pub others: u64,
}

/// The checkpoints of one project.
pub(super) struct StoredProject {
    pub checkpoints: PathBuf,
    /// The turns, oldest first.
    pub turns: Vec<StoredTurn>,
    /// The size of the object store, which the turns share.
    pub objects: u64,
}

/// The records and saved contents of one turn, with its undos and redos.
pub(super) struct StoredTurn {
    pub id: String,
    pub records: Vec<String>,
    pub last_used: Timestamp,
    pub size: u64,
    /// The part of `size` that is generated content.
    pub generated: u64,
}

/// One private layer.
pub(super) struct StoredLayer {
    pub folder: PathBuf,
    pub last_used: SystemTime,
    pub size: u64,
    pub is_in_use: bool,
}

impl StorageSizes {
    /// Returns the size of all parts together.
    pub fn total(self) -> u64 {
        self.checkpoints + self.layers + self.sessions + self.others
    }
}

impl StorageInventory {
    /// Measures the state of all projects.
    pub fn measure(dirs: &Dirs) -> Self {
        let mut inventory =
            Self { projects: Vec::new(), layers: Vec::new(), sessions: 0, others: 0 };
        let mut layer_folders = Vec::from_iter(entries(&dirs.state.join("servers")));
        for project in dirs.projects() {
            for entry in entries(&project) {
                if LAYER_FOLDERS.iter().any(|name| entry.ends_with(name)) {
                    layer_folders.push(entry);
                } else if entry.ends_with("checkpoints") {
                    inventory.projects.push(StoredProject::measure(entry));
                } else {
                    inventory.others += disk_usage(&entry);
                }
            }
        }
        let layers = layer_folders.iter().flat_map(|folder| entries(folder));
        inventory.layers.extend(layers.map(StoredLayer::measure));
        inventory.sessions = disk_usage(&dirs.sessions());
        // These are listed by name, because one `WEIR_HOME` may contain the user's own files too.
        for folder in [dirs.ledger(), dirs.logs(), dirs.state.join("pins")] {
            inventory.others += disk_usage(&folder);
        }
        inventory
    }

    /// Returns the size of each part of the state.
    pub fn sizes(&self) -> StorageSizes {
        let of_project = |project: &StoredProject| {
            project.objects + project.turns.iter().map(|turn| turn.size).sum::<u64>()
        };
        StorageSizes {
            checkpoints: self.projects.iter().map(of_project).sum(),
            layers: self.layers.iter().map(|layer| layer.size).sum(),
            sessions: self.sessions,
            others: self.others,
        }
    }

    /// Returns the size that counts against the budget. A mounted layer is left out: it cannot be
    /// pruned, and the user's checkpoints must not be pruned in its place.
    pub(super) fn counted_size(&self) -> u64 {
        let in_use: u64 =
            self.layers.iter().filter(|layer| layer.is_in_use).map(|layer| layer.size).sum();
        self.sizes().total() - in_use
    }
}

impl StoredProject {
    fn measure(checkpoints: PathBuf) -> Self {
        let mut turn_of_record: BTreeMap<String, String> = BTreeMap::new();
        let mut turns: BTreeMap<String, StoredTurn> = BTreeMap::new();
        // Saved contents without a record were left by an interrupted pruning.
        for saved in entries(&checkpoints.join(SAVED_FOLDER)) {
            let id = saved.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let generated = disk_usage(&saved.join(GENERATED_FOLDER));
            let others = entries(&saved).filter(|entry| !entry.ends_with(GENERATED_FOLDER));
            let size = generated + others.map(|entry| disk_usage(&entry)).sum::<u64>();
            turns.insert(id.clone(), StoredTurn { size, generated, ..StoredTurn::new(id) });
        }
        for id in UndoRecord::ids(&checkpoints) {
            let header = UndoRecord::read_header(&checkpoints, &id).unwrap_or_default();
            let undone =
                header.undoes.map(|older| turn_of_record.get(&older).cloned().unwrap_or(older));
            let turn_id = undone.unwrap_or_else(|| id.clone());
            let turn =
                turns.entry(turn_id.clone()).or_insert_with(|| StoredTurn::new(turn_id.clone()));
            turn.size += disk_usage(&UndoRecord::path(&checkpoints, &id));
            let has_time = header.time != Timestamp::default();
            turn.last_used =
                if has_time { header.time } else { time_of_id(&id).unwrap_or_default() };
            turn.records.push(id.clone());
            turn_of_record.insert(id, turn_id);
        }
        let objects = disk_usage(&checkpoints.join(OBJECTS_FOLDER));
        Self { checkpoints, turns: turns.into_values().collect(), objects }
    }
}

impl StoredTurn {
    fn new(id: String) -> Self {
        Self { id, records: Vec::new(), last_used: Timestamp::default(), size: 0, generated: 0 }
    }
}

impl StoredLayer {
    fn measure(folder: PathBuf) -> Self {
        let is_in_use =
            File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err());
        let claimed = folder.join("lock").metadata().and_then(|lock| lock.modified());
        let last_used = claimed.unwrap_or(SystemTime::UNIX_EPOCH);
        Self { size: disk_usage(&folder), folder, last_used, is_in_use }
    }
}

/// Returns the paths in `folder`, or none if it cannot be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns the disk space that a file or a whole folder uses. A file with several hard links counts
/// only for its share.
pub(super) fn disk_usage(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    if metadata.is_dir() {
        return metadata.blocks() * 512
            + entries(path).map(|entry| disk_usage(&entry)).sum::<u64>();
    }
    metadata.blocks() * 512 / metadata.nlink().max(1)
}
