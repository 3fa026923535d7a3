//! Pruning the state of all projects: first what is old, and then what is cheapest to lose.
//! Sessions are never pruned.

use std::{fs::File, io};

use jiff::{SignedDuration, Timestamp};

use super::{
    StorageEstimate, StorageInventory, StorageSizes, UNDO_LOCK,
    inventory::{StoredLayer, StoredProject, StoredTurn, disk_usage, entries},
    spare_disk,
};
use crate::{
    store::{self, Dirs, access::remove_tree},
    workspace::undo::{
        comparison::{self, OBJECTS_FOLDER},
        record::UndoRecord,
        saved::{GENERATED_FOLDER, SAVED_FOLDER},
    },
};

const TURNS_KEPT: usize = 100;
const AGE_KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);

/// How much to prune.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PruneExtent {
    /// Old turns, and then as much as is needed to fit the budget.
    ToBudget,
    /// All checkpoints and private layers that no running weir process is using.
    Everything,
}

/// Prunes the state of all projects, and returns its sizes before and after.
pub fn prune(
    dirs: &Dirs,
    budget: u64,
    extent: PruneExtent,
) -> io::Result<(StorageSizes, StorageSizes)> {
    let mut inventory = StorageInventory::measure(dirs);
    let before = inventory.sizes();
    let never_pruned = before.sessions + before.others;
    let size = inventory.counted_size();
    let fits_disk = u64::try_from(spare_disk(&dirs.state).saturating_add(size.into())).unwrap_or(0);
    let allowed = budget.max(never_pruned + budget / 4).min(fits_disk);
    // Pruning to a fifth below the limit saves the next turns from pruning again.
    let goal = match extent {
        PruneExtent::Everything => 0,
        PruneExtent::ToBudget if size > allowed => {
            allowed - allowed.saturating_sub(never_pruned) / 5
        }
        PruneExtent::ToBudget => u64::MAX,
    };
    for project in &mut inventory.projects {
        for index in 0..project.turns.len() {
            let turn = &project.turns[index];
            let is_old = Timestamp::now().duration_since(turn.last_used) > AGE_KEPT;
            if is_old || index + TURNS_KEPT < project.turns.len() {
                project.remove_turn(index)?;
            }
        }
        project.sweep_objects(false)?;
    }
    remove_down_to(goal, &mut inventory)?;
    let total = inventory.counted_size().min(allowed);
    StorageEstimate { measured_at: Timestamp::now(), total, never_pruned }.write(dirs)?;
    Ok((before, inventory.sizes()))
}

fn remove_down_to(goal: u64, inventory: &mut StorageInventory) -> io::Result<()> {
    let mut oldest_first = Vec::new();
    for (project_index, project) in inventory.projects.iter().enumerate() {
        for (index, turn) in project.turns.iter().enumerate() {
            oldest_first.push((turn.id.clone(), project_index, index));
        }
    }
    oldest_first.sort();
    for &(_, project, turn) in &oldest_first {
        if inventory.counted_size() > goal {
            inventory.projects[project].remove_generated(turn)?;
        }
    }
    inventory.layers.sort_by_key(|layer| layer.last_used);
    for index in 0..inventory.layers.len() {
        if inventory.counted_size() > goal {
            inventory.layers[index].remove()?;
        }
    }
    for index in 0..inventory.projects.len() {
        if inventory.counted_size() > goal {
            inventory.projects[index].sweep_objects(true)?;
        }
    }
    for (_, project, turn) in oldest_first {
        if inventory.counted_size() > goal && inventory.projects[project].remove_turn(turn)? {
            inventory.projects[project].sweep_objects(true)?;
        }
    }
    Ok(())
}

impl StoredProject {
    /// Returns a lock that keeps undos away, or `None` if the turn is being recorded or undone
    /// right now.
    fn lock_if_idle(&self, turn: &StoredTurn) -> Option<File> {
        let lock = store::append_private(&self.checkpoints.join(UNDO_LOCK)).ok()?;
        lock.try_lock().ok()?;
        let mut ids = turn.records.iter().chain([&turn.id]);
        let is_in_use = ids.any(|id| UndoRecord::is_locked(&self.checkpoints, id));
        (!is_in_use).then_some(lock)
    }

    /// Removes a turn unless it is in use. Returns whether objects may have become unused.
    fn remove_turn(&mut self, index: usize) -> io::Result<bool> {
        let turn = &self.turns[index];
        let Some(_lock) = self.lock_if_idle(turn).filter(|_| turn.size > 0) else {
            return Ok(false);
        };
        let has_snapshots = self.objects > 0
            && turn.records.iter().any(|id| {
                UndoRecord::read(&self.checkpoints, id)
                    .map_or(true, |record| record.snapshots().next().is_some())
            });
        for id in &turn.records {
            store::remove_file(&UndoRecord::path(&self.checkpoints, id))
                .map_err(io::Error::other)?;
        }
        remove_tree(&self.checkpoints.join(SAVED_FOLDER).join(&turn.id))?;
        let turn = &mut self.turns[index];
        (turn.size, turn.generated) = (0, 0);
        Ok(has_snapshots)
    }

    fn remove_generated(&mut self, index: usize) -> io::Result<()> {
        let turn = &self.turns[index];
        if turn.generated > 0
            && let Some(_lock) = self.lock_if_idle(turn)
        {
            remove_tree(
                &self.checkpoints.join(SAVED_FOLDER).join(&turn.id).join(GENERATED_FOLDER),
            )?;
            let turn = &mut self.turns[index];
            (turn.size, turn.generated) = (turn.size - turn.generated, 0);
        }
        Ok(())
    }

    /// Removes unused objects. The last snapshot only speeds up the next, so it is removed too if
    /// space is short or no turn is left.
    fn sweep_objects(&mut self, is_short_of_space: bool) -> io::Result<()> {
        let is_abandoned = self.turns.iter().all(|turn| turn.size == 0);
        if self.objects > 0 {
            // A record that cannot be read may need any object, so then none is removed.
            let keeps_latest = !is_short_of_space && !is_abandoned;
            if let Err(error) = comparison::sweep(&self.checkpoints, keeps_latest) {
                tracing::warn!(%error, "storage.sweep.fail");
            }
            self.objects = disk_usage(&self.checkpoints.join(OBJECTS_FOLDER));
        }
        if is_abandoned {
            UndoRecord::delete_reserve(&self.checkpoints);
        }
        Ok(())
    }
}

impl StoredLayer {
    fn remove(&mut self) -> io::Result<()> {
        let lock = store::append_private(&self.folder.join("lock"))?;
        if lock.try_lock().is_ok() {
            for entry in entries(&self.folder).filter(|entry| !entry.ends_with("lock")) {
                remove_tree(&entry)?;
            }
            self.size = 0;
        }
        Ok(())
    }
}
