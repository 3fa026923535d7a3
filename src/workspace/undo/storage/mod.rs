//! Keeping all of weir's state within the storage budget, and stopping it from filling the disk.

mod inventory;
mod prune;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use inventory::{StorageInventory, StorageSizes};
pub use prune::{PruneExtent, prune};

use crate::{
    store::{self, Dirs},
    text,
};

/// The file, in the state folder, with the [`StorageEstimate`]. It is only a cache, so that a turn
/// need not measure anything.
const ESTIMATE_FILE: &str = "storage.json";
const UNDO_LOCK: &str = "undo.lock";
const PRUNE_EVERY: SignedDuration = SignedDuration::from_hours(24);
/// weir leaves 2% of the disk free, up to this much.
const MAX_LEFT_FREE: u64 = 512 << 20;
/// Content up to this size is saved even if the disk is nearly full, so that ordinary edits still
/// work.
const NEGLIGIBLE: u64 = 256 << 10;

/// The size of the state at the last pruning, plus what turns have added since.
#[derive(Default, Serialize, Deserialize)]
struct StorageEstimate {
    measured_at: Timestamp,
    total: u64,
    never_pruned: u64,
}

impl StorageEstimate {
    fn read(dirs: &Dirs) -> Self {
        let bytes = fs::read(dirs.state.join(ESTIMATE_FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn write(&self, dirs: &Dirs) -> io::Result<()> {
        let mut file = store::append_private(&dirs.state.join(ESTIMATE_FILE))?;
        file.set_len(0)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(self)?)
    }
}

/// How much one record may still save. Older records do not count against it, because they can be
/// pruned afterwards.
pub struct StorageQuota {
    state_folder: PathBuf,
    /// `None` for an undo, which must save whatever it replaces.
    limit: Option<u64>,
    taken: u64,
    taken_by_generated: u64,
}

impl StorageQuota {
    /// Returns the quota of a new turn: the budget minus what is never pruned, but at least a
    /// quarter of it.
    pub fn for_turn(dirs: &Dirs, budget: u64) -> Self {
        // Sessions that fill the budget must not put an end to undo.
        let limit = budget.saturating_sub(StorageEstimate::read(dirs).never_pruned).max(budget / 4);
        Self { limit: Some(limit), ..Self::for_undo(dirs) }
    }

    /// Returns a quota that only the free disk space limits.
    pub fn for_undo(dirs: &Dirs) -> Self {
        Self { state_folder: dirs.state.clone(), limit: None, taken: 0, taken_by_generated: 0 }
    }

    /// Fails if `size` more bytes would exceed the budget. Generated content gets half at most, so
    /// that it never crowds out the user's files.
    pub fn check_budget(&self, size: u64, is_generated: bool) -> io::Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        if self.taken + size > limit || is_generated && self.taken_by_generated + size > limit / 2 {
            let left = text::size(limit.saturating_sub(self.taken));
            let problem = format!("{left} of `storage.budget` is left");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem));
        }
        Ok(())
    }

    /// Fails if a copy of `size` bytes would exceed the budget or nearly fill the disk.
    pub fn check_copy(&self, size: u64, is_generated: bool) -> io::Result<()> {
        self.check_budget(size, is_generated)?;
        if size > NEGLIGIBLE && i128::from(size) > spare_disk(&self.state_folder) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
        }
        Ok(())
    }

    /// Counts `size` bytes as saved.
    pub fn take(&mut self, size: u64, is_generated: bool) {
        self.taken += size;
        if is_generated {
            self.taken_by_generated += size;
        }
    }

    /// Returns how many bytes have been saved.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// Returns how many bytes one snapshot may copy.
    pub fn snapshot_limit(&self) -> u64 {
        let in_budget = self.limit.unwrap_or(u64::MAX).saturating_sub(self.taken) / 2;
        in_budget.min(u64::try_from(spare_disk(&self.state_folder)).unwrap_or(0).max(NEGLIGIBLE))
    }
}

/// Returns how many more bytes weir may put on the disk. It is negative if weir should free some.
fn spare_disk(folder: &Path) -> i128 {
    let Ok(disk) = rustix::fs::statvfs(folder) else { return i128::MAX };
    let left_free = (disk.f_blocks * disk.f_frsize / 50).min(MAX_LEFT_FREE);
    i128::from(disk.f_bavail * disk.f_frsize) - i128::from(left_free)
}

/// Counts what a turn has added, and prunes once a day or when there is too much.
pub fn prune_if_due(dirs: &Dirs, budget: u64, added: u64) {
    let mut estimate = StorageEstimate::read(dirs);
    estimate.total += added;
    let is_due = Timestamp::now().duration_since(estimate.measured_at).abs() > PRUNE_EVERY
        || estimate.total > budget.max(estimate.never_pruned + budget / 4)
        || spare_disk(&dirs.state) < 0;
    let outcome = if is_due {
        prune(dirs, budget, PruneExtent::ToBudget).map(drop)
    } else {
        estimate.write(dirs)
    };
    if let Err(error) = outcome {
        tracing::warn!(%error, "storage.prune.fail");
    }
}

/// Returns a lock that keeps other undos and pruning away from a project's checkpoints until it is
/// dropped.
pub fn lock_for_undo(checkpoints: &Path) -> io::Result<File> {
    let lock = store::append_private(&checkpoints.join(UNDO_LOCK))?;
    lock.lock().map(|()| lock)
}
