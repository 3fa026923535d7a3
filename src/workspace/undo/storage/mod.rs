//! Keeping all of weir's state within a budget, and off the last of the disk.

mod inventory;
mod prune;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use inventory::{Inventory, Sizes};
pub use prune::{Extent, prune};

use crate::{
    store::{self, Dirs},
    text,
};

/// In the state folder. It is only a cache, so that a turn need not measure anything.
const TALLY: &str = "storage.json";
const UNDO_LOCK: &str = "undo.lock";
const PRUNE_EVERY: SignedDuration = SignedDuration::from_hours(24);
/// weir leaves a fiftieth of the disk free, up to this much.
const MOST_LEFT_FREE: u64 = 512 << 20;
/// An ordinary edit is worth the last of the disk.
const NEGLIGIBLE: u64 = 256 << 10;

/// What was measured at the last pruning, and what turns have added since.
#[derive(Default, Serialize, Deserialize)]
struct Tally {
    measured_at: Timestamp,
    total: u64,
    never_pruned: u64,
}

impl Tally {
    fn read(dirs: &Dirs) -> Self {
        let bytes = fs::read(dirs.state.join(TALLY)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn write(&self, dirs: &Dirs) -> io::Result<()> {
        let mut file = store::append_private(&dirs.state.join(TALLY))?;
        file.set_len(0)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(self)?)
    }
}

/// How much one record may still keep. Older records do not count against it, since they are pruned afterwards.
pub struct Room {
    state_folder: PathBuf,
    /// Absent for an undo, which must keep what it replaces.
    limit: Option<u64>,
    taken: u64,
    taken_by_generated: u64,
}

impl Room {
    pub fn for_turn(dirs: &Dirs, budget: u64) -> Self {
        // Sessions that fill the budget must not put an end to undo.
        let limit = budget.saturating_sub(Tally::read(dirs).never_pruned).max(budget / 4);
        Self { limit: Some(limit), ..Self::for_undo(dirs) }
    }

    pub fn for_undo(dirs: &Dirs) -> Self {
        Self { state_folder: dirs.state.clone(), limit: None, taken: 0, taken_by_generated: 0 }
    }

    /// Generated content gets half at most, so that it never crowds out the user's own.
    pub fn check_budget(&self, size: u64, is_generated: bool) -> io::Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        if self.taken + size > limit || is_generated && self.taken_by_generated + size > limit / 2 {
            let left = text::size(limit.saturating_sub(self.taken));
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                format!("{left} of `storage.budget` is left"),
            ));
        }
        Ok(())
    }

    pub fn check_disk(&self, size: u64) -> io::Result<()> {
        if size > NEGLIGIBLE && i128::from(size) > spare_disk(&self.state_folder) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
        }
        Ok(())
    }

    pub fn take(&mut self, size: u64, is_generated: bool) {
        self.taken += size;
        if is_generated {
            self.taken_by_generated += size;
        }
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// How many bytes one snapshot may copy.
    pub fn for_a_comparison(&self) -> u64 {
        let in_budget = self.limit.unwrap_or(u64::MAX).saturating_sub(self.taken) / 2;
        in_budget.min(u64::try_from(spare_disk(&self.state_folder)).unwrap_or(0).max(NEGLIGIBLE))
    }
}

/// How much more weir may put on the disk. It is negative where weir ought to give some back.
fn spare_disk(folder: &Path) -> i128 {
    let Ok(disk) = rustix::fs::statvfs(folder) else { return i128::MAX };
    let left_free = (disk.f_blocks * disk.f_frsize / 50).min(MOST_LEFT_FREE);
    i128::from(disk.f_bavail * disk.f_frsize) - i128::from(left_free)
}

/// Counts what a turn has added, and prunes once a day or when there is too much.
pub fn prune_if_due(dirs: &Dirs, budget: u64, added: u64) {
    let mut tally = Tally::read(dirs);
    tally.total += added;
    let is_due = Timestamp::now().duration_since(tally.measured_at).abs() > PRUNE_EVERY
        || tally.total > budget.max(tally.never_pruned + budget / 4)
        || spare_disk(&dirs.state) < 0;
    let outcome =
        if is_due { prune(dirs, budget, Extent::ToBudget).map(drop) } else { tally.write(dirs) };
    if let Err(error) = outcome {
        tracing::warn!(%error, "storage.prune.fail");
    }
}

/// Keeps other undos and pruning away from a project's checkpoints until it is dropped.
pub fn lock_for_undo(checkpoints: &Path) -> io::Result<File> {
    let lock = store::append_private(&checkpoints.join(UNDO_LOCK))?;
    lock.lock().map(|()| lock)
}
