//! The entry points for undoing a turn and rolling back one command.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::{
    Checkpoints, FirstStates, Recording, UndoDirection,
    history::UndoTarget,
    plan::UndoPlan,
    record::{RecordHeader, RecordWriter, UndoLine, UndoRecord},
    recorder::Recorder,
    restore::{RestoreOutcome, restore},
    storage::{self, StorageQuota},
};
use crate::sync::Locked;

/// The label of changes that jobs make after an undo, which belong to no turn.
const JOB_LABEL: &str = "a background job";

/// The user's answer about the files that someone else has changed.
#[derive(Debug, Clone, Default)]
pub struct ConflictChoice {
    /// The conflicts that the user was shown.
    pub seen: Vec<String>,
    /// Whether to overwrite those files. Otherwise undo keeps them, and reverts the rest.
    pub overwrites: bool,
}

impl ConflictChoice {
    fn covers(&self, conflicts: &[String]) -> bool {
        conflicts.iter().all(|path| self.seen.contains(path))
    }
}

/// The result of an attempt to undo or redo.
#[derive(Debug)]
pub enum UndoOutcome {
    /// There was nothing to revert.
    Nothing,
    /// Nothing was done, because these paths have changed since, or may have.
    Conflicts { label: String, paths: Vec<String> },
    /// The record was reverted, except for `not_restored` and `failures`.
    Done {
        label: String,
        /// How many files changed, including those in generated folders.
        count: usize,
        restored: Vec<String>,
        removed: Vec<String>,
        /// The folders that were in the way and had unrecorded files, and where they are now.
        set_aside: Vec<String>,
        not_restored: Vec<String>,
        failures: Vec<String>,
    },
}

impl Checkpoints {
    /// Returns the label of the turn that [`Self::undo`] would revert.
    pub fn label_of(&self, direction: &UndoDirection) -> io::Result<Option<String>> {
        let mut recording = self.recording.locked();
        self.finish_batch(&mut recording, true)?;
        Ok(self.find_target(&mut recording, direction)?.map(|target| target.label))
    }

    /// Reverts the record that `direction` selects.
    ///
    /// If there are conflicts that `choice` does not cover, it changes nothing and returns them, so
    /// that the caller can ask the user and call again.
    pub fn undo(
        &self,
        direction: &UndoDirection,
        choice: &ConflictChoice,
    ) -> io::Result<UndoOutcome> {
        if UndoRecord::ids(&self.folder).is_empty() {
            return Ok(UndoOutcome::Nothing);
        }
        let mut recording = self.recording.locked();
        // The record must stay open while the user is asked. Otherwise a job's next write would
        // start a newer record, which undo would pick first.
        if recording.recorder.is_some() {
            self.finish_batch(&mut recording, true)?;
            if let Some(target) = self.find_target(&mut recording, direction)? {
                let plan = UndoPlan::new(&self.workspace, &target)?;
                let paths = self.name_conflicts(&plan.conflicts, &target.effect);
                if !choice.covers(&paths) {
                    return Ok(UndoOutcome::Conflicts { label: target.label, paths });
                }
            }
        }
        // What a job does from here on no longer belongs to that turn.
        self.close_record(&mut recording)?;
        let undone = self.revert(&mut recording, direction, choice);
        if let Ok(UndoOutcome::Done { label, .. }) = &undone {
            recording.header.comes_last = label == JOB_LABEL;
            recording.header.label = JOB_LABEL.into();
            recording.between_turns.clear();
        }
        self.resume_tracking_jobs(&mut recording)?;
        undone
    }

    /// Reverts what one command wrote, without a record of its own and without asking. If someone
    /// else has changed one of its files meanwhile, it fails and changes nothing.
    pub fn roll_back(&self, FirstStates(states): FirstStates) -> io::Result<()> {
        let mut recording = self.recording.locked();
        let has_writers = recording.reporting > 1;
        let Some(recorder) = &mut recording.recorder else { return Ok(()) };
        recorder.finish_batch(has_writers)?;
        let mut paths = states.keys().filter(|path| !self.workspace.is_in_private_layer(path));
        if let Some(path) = paths.find(|path| recorder.was_disturbed(path)) {
            let path = self.workspace.show(path);
            return Err(io::Error::other(format!("someone else has changed {path} meanwhile")));
        }
        let plan = UndoPlan::for_rollback(states, &recorder.saved, |path| recorder.state_at(path))?;
        let restored = restore(recorder, &plan)?;
        recorder.release_restored_files();
        restored.failed.into_values().next().map_or(Ok(()), |error| Err(io::Error::other(error)))
    }

    fn revert(
        &self,
        recording: &mut Recording,
        direction: &UndoDirection,
        choice: &ConflictChoice,
    ) -> io::Result<UndoOutcome> {
        let _lock = storage::lock_for_undo(&self.folder)?;
        let Some(mut target) = self.find_target(recording, direction)? else {
            return Ok(UndoOutcome::Nothing);
        };
        if UndoRecord::is_in_use(&self.folder, &target.id) {
            let problem = format!("another weir process is still running \"{}\"", target.label);
            let fix = "use /undo there, or wait until it is done";
            return Err(io::Error::other(format!("{problem}; {fix}")));
        }
        let mut plan = UndoPlan::new(&self.workspace, &target)?;
        target.effect.generated_folders.extend(self.generated_folders_in(&target.effect));
        let conflicts = self.name_conflicts(&plan.conflicts, &target.effect);
        if !choice.covers(&conflicts) {
            return Ok(UndoOutcome::Conflicts { label: target.label, paths: conflicts });
        }
        let keeps_some = !choice.overwrites && !conflicts.is_empty();
        if keeps_some {
            plan.keep_others_changes(&self.workspace, &target);
        }
        // If keeping the user's changes leaves nothing to do, the turn does not count as undone.
        if keeps_some && plan.steps.is_empty() && target.unfinished.is_none() {
            return Ok(self.report(target, plan, RestoreOutcome::default()));
        }
        let mut recorder = self.recorder_for_undo(&target)?;
        for path in &plan.done_before {
            let difference = target.effect.differences.get(path);
            let before = difference.and_then(|difference| difference.before.as_ref());
            recorder.include(path, before.and_then(|before| before.content_number()))?;
        }
        let restored = restore(&mut recorder, &plan)?;
        recorder.finish_batch(false)?;
        // The next undo tries failed paths once more and then gives up, so that they do not block
        // earlier turns.
        let has_failed_before = target.unfinished.as_ref().is_some_and(UndoRecord::has_failed);
        if restored.failed.is_empty() && plan.damaged.is_empty() || has_failed_before {
            recorder.release_restored_files();
            recorder.push_line(UndoLine::Finished);
        } else {
            recorder.push_line(UndoLine::Failed);
        }
        recorder.flush()?;
        recorder.writer.top_up_reserve();
        Ok(self.report(target, plan, restored))
    }

    fn recorder_for_undo(&self, target: &UndoTarget) -> io::Result<Recorder> {
        let mut writer = match &target.unfinished {
            Some(record) => RecordWriter::resume(&self.folder, &record.id),
            None => {
                let (label, undoes) = (target.label.clone(), Some(target.id.clone()));
                let header = RecordHeader {
                    time: Timestamp::now(),
                    label,
                    undoes,
                    ..RecordHeader::default()
                };
                RecordWriter::start(&self.folder, header)?
            }
        };
        writer.append(&[UndoLine::Restoring])?;
        let quota = StorageQuota::for_undo(&self.dirs);
        Ok(Recorder::new(self.workspace.clone(), writer, target.saved.clone(), quota))
    }

    fn report(&self, target: UndoTarget, plan: UndoPlan, outcome: RestoreOutcome) -> UndoOutcome {
        let show = |path: &Path| self.workspace.show(path);
        let RestoreOutcome { failed, occupied, set_aside } = outcome;
        let is_done = |path: &&PathBuf| !failed.contains_key(*path) && !occupied.contains(path);
        let mut done = Vec::from_iter(plan.steps.keys().filter(is_done).chain(&plan.done_before));
        done.sort();
        let is_restored = |path: &&PathBuf| match plan.steps.get(*path) {
            Some(step) => step.wanted.is_some(),
            None => fs::symlink_metadata(path).is_ok(),
        };
        let (restored, removed) = self.name_by_outcome(&done, is_restored, &target.effect);
        let not_removed = occupied.iter().filter(|path| !self.workspace.is_in_private_layer(path));
        let not_removed = not_removed
            .map(|path| show(path) + " was not removed, because it contains other files");
        let damaged =
            plan.damaged.iter().map(|path| show(path) + ": its copy is missing or damaged");
        let failures = failed.iter().map(|(path, error)| format!("{}: {error}", show(path)));
        let set_aside =
            set_aside.iter().map(|(from, to)| format!("{} as {}", show(from), show(to)));
        let not_restored = plan.skipped.iter().cloned().chain(not_removed);
        UndoOutcome::Done {
            count: self.count_files(&done, &target.effect),
            restored,
            removed,
            set_aside: set_aside.collect(),
            failures: failures.chain(damaged).collect(),
            not_restored: not_restored.chain(target.effect.irreversible).collect(),
            label: target.label,
        }
    }
}
