//! Removing what is old, and then what is cheapest to lose, across all projects. Sessions are never among it.

use std::{fs::File, io};

use jiff::{SignedDuration, Timestamp};

use super::{
    Inventory, Sizes, Tally, UNDO_LOCK,
    inventory::{Layer, Project, Turn, entries, size_of},
    spare_disk,
};
use crate::{
    store::{self, Dirs, access::remove_tree},
    workspace::undo::{
        comparison::{self, OBJECTS},
        kept::{GENERATED, KEPT},
        record::Record,
    },
};

const TURNS_KEPT: usize = 100;
const AGE_KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    ToBudget,
    /// All checkpoints and layers that no running weir is using.
    Everything,
}

/// Returns the sizes before and after.
pub fn prune(dirs: &Dirs, budget: u64, extent: Extent) -> io::Result<(Sizes, Sizes)> {
    let mut inventory = Inventory::take(dirs);
    let before = inventory.sizes();
    let never_pruned = before.sessions + before.others;
    let size = inventory.counted_size();
    let fits_disk = u64::try_from(spare_disk(&dirs.state).saturating_add(size.into())).unwrap_or(0);
    let allowed = budget.max(never_pruned + budget / 4).min(fits_disk);
    // Going a fifth below spares the next turns another pruning.
    let goal = match extent {
        Extent::Everything => 0,
        Extent::ToBudget if size > allowed => allowed - allowed.saturating_sub(never_pruned) / 5,
        Extent::ToBudget => u64::MAX,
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
    Tally {
        measured_at: Timestamp::now(),
        total: inventory.counted_size().min(allowed),
        never_pruned,
    }
    .write(dirs)?;
    Ok((before, inventory.sizes()))
}

fn remove_down_to(goal: u64, inventory: &mut Inventory) -> io::Result<()> {
    let mut oldest_first = Vec::new();
    for (project_index, project) in inventory.projects.iter().enumerate() {
        oldest_first.extend(
            project
                .turns
                .iter()
                .enumerate()
                .map(|(index, turn)| (turn.id.clone(), project_index, index)),
        );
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

impl Project {
    /// Returns a lock that keeps an undo away, unless the turn is being recorded or undone right now.
    fn claim(&self, turn: &Turn) -> Option<File> {
        let lock = store::append_private(&self.checkpoints.join(UNDO_LOCK)).ok()?;
        let is_free = lock.try_lock().is_ok()
            && !turn
                .records
                .iter()
                .chain([&turn.id])
                .any(|id| Record::is_locked(&self.checkpoints, id));
        is_free.then_some(lock)
    }

    /// Returns whether objects may have become unused.
    fn remove_turn(&mut self, index: usize) -> io::Result<bool> {
        let turn = &self.turns[index];
        let Some(_lock) = self.claim(turn).filter(|_| turn.size > 0) else { return Ok(false) };
        let has_snapshots = self.objects > 0
            && turn.records.iter().any(|id| {
                Record::read(&self.checkpoints, id)
                    .map_or(true, |record| record.snapshots().next().is_some())
            });
        for id in &turn.records {
            store::remove_file(&Record::path(&self.checkpoints, id)).map_err(io::Error::other)?;
        }
        remove_tree(&self.checkpoints.join(KEPT).join(&turn.id))?;
        let turn = &mut self.turns[index];
        (turn.size, turn.generated) = (0, 0);
        Ok(has_snapshots)
    }

    fn remove_generated(&mut self, index: usize) -> io::Result<()> {
        let turn = &self.turns[index];
        if turn.generated > 0
            && let Some(_lock) = self.claim(turn)
        {
            remove_tree(&self.checkpoints.join(KEPT).join(&turn.id).join(GENERATED))?;
            let turn = &mut self.turns[index];
            (turn.size, turn.generated) = (turn.size - turn.generated, 0);
        }
        Ok(())
    }

    /// The last snapshot only makes the next one quicker, so it goes when space is short or no turn is left.
    fn sweep_objects(&mut self, is_short_of_space: bool) -> io::Result<()> {
        let is_abandoned = self.turns.iter().all(|turn| turn.size == 0);
        if self.objects > 0 {
            // A record that cannot be read may need any object, so then none is removed.
            if let Err(error) =
                comparison::sweep(&self.checkpoints, !is_short_of_space && !is_abandoned)
            {
                tracing::warn!(%error, "storage.sweep.fail");
            }
            self.objects = size_of(&self.checkpoints.join(OBJECTS));
        }
        if is_abandoned {
            Record::give_up_reserve(&self.checkpoints);
        }
        Ok(())
    }
}

impl Layer {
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
