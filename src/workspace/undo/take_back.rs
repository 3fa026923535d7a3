//! Showing a turn's changes, and taking them back.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::{
    Checkpoints, Direction, FileDiff, FirstStates, Progress,
    history::Target,
    plan::Plan,
    record::{Heading, Line, Record, Writer},
    recorder::Recorder,
    restore::{Restored, restore},
    storage::{self, Room},
};
use crate::sync::Locked;

/// For what jobs do after an undo, which belongs to no turn.
const JOB_LABEL: &str = "a background job";

/// What the user has said about the files that someone else has changed.
#[derive(Debug, Clone, Default)]
pub struct Decision {
    /// The conflicts that they have seen.
    pub seen: Vec<String>,
    pub overwrites: bool,
}

impl Decision {
    fn covers(&self, conflicts: &[String]) -> bool {
        conflicts.iter().all(|path| self.seen.contains(path))
    }
}

#[derive(Debug)]
pub enum Undone {
    Nothing,
    /// Nothing was done, because these paths have changed since, or may have.
    Conflicts {
        label: String,
        paths: Vec<String>,
    },
    Done {
        label: String,
        /// How many files, with those of generated folders.
        count: usize,
        restored: Vec<String>,
        removed: Vec<String>,
        /// What was in the way and in no checkpoint, and where it is now.
        set_aside: Vec<String>,
        not_restored: Vec<String>,
        failures: Vec<String>,
    },
}

impl Checkpoints {
    /// The label of the turn that would be taken back.
    pub fn label_of(&self, direction: &Direction) -> io::Result<Option<String>> {
        let mut progress = self.progress.locked();
        self.settle(&mut progress, true)?;
        Ok(self.find(&mut progress, direction)?.map(|target| target.label))
    }

    /// What the turn that would be taken back was asked, and what it changed.
    pub fn changes_of(&self, direction: &Direction) -> io::Result<Option<(String, Vec<FileDiff>)>> {
        let mut progress = self.progress.locked();
        self.settle(&mut progress, true)?;
        let target = self.find(&mut progress, direction)?;
        Ok(target.map(|target| (target.label, self.diffs(&target.effect, &target.kept))))
    }

    pub fn undo(&self, direction: &Direction, decision: &Decision) -> io::Result<Undone> {
        if Record::ids(&self.folder).is_empty() {
            return Ok(Undone::Nothing);
        }
        let mut progress = self.progress.locked();
        // The record stays open while the user is asked, or a job's next write would begin one that comes before it.
        if let Some(conflicts) =
            self.conflicts_in_open_record(&mut progress, direction, decision)?
        {
            return Ok(conflicts);
        }
        // What a job does from here on is no longer that turn's.
        self.close_record(&mut progress)?;
        let undone = self.take_back(&mut progress, direction, decision);
        if let Ok(Undone::Done { label, .. }) = &undone {
            progress.heading.comes_last = label == JOB_LABEL;
            progress.heading.label = JOB_LABEL.into();
            progress.between_turns.clear();
        }
        self.go_on_following_jobs(&mut progress)?;
        undone
    }

    /// Takes back what a command wrote, with no record of its own and no question. Beside another's change it does nothing.
    pub fn roll_back(&self, FirstStates(states): FirstStates) -> io::Result<()> {
        let mut progress = self.progress.locked();
        let has_writers = progress.reporting > 1;
        let Some(recorder) = &mut progress.recorder else { return Ok(()) };
        recorder.seal(has_writers)?;
        let mut paths = states.keys().filter(|path| !self.workspace.is_private(path));
        if let Some(path) = paths.find(|path| recorder.was_disturbed(path)) {
            let path = self.workspace.show(path);
            return Err(io::Error::other(format!("someone else has changed {path} meanwhile")));
        }
        let plan = Plan::to_states(states, &recorder.kept, |path| recorder.state_at(path))?;
        let restored = restore(recorder, &plan)?;
        recorder.release_restored_files();
        restored.failed.into_values().next().map_or(Ok(()), |error| Err(io::Error::other(error)))
    }

    fn conflicts_in_open_record(
        &self,
        progress: &mut Progress,
        direction: &Direction,
        decision: &Decision,
    ) -> io::Result<Option<Undone>> {
        if progress.recorder.is_none() {
            return Ok(None);
        }
        self.settle(progress, true)?;
        let Some(target) = self.find(progress, direction)? else { return Ok(None) };
        let plan = Plan::new(&self.workspace, &target)?;
        let paths = self.name_conflicts(&plan.conflicts, &target.effect);
        Ok((!decision.covers(&paths)).then_some(Undone::Conflicts { label: target.label, paths }))
    }

    fn take_back(
        &self,
        progress: &mut Progress,
        direction: &Direction,
        decision: &Decision,
    ) -> io::Result<Undone> {
        let _alone = storage::lock_for_undo(&self.folder)?;
        let Some(mut target) = self.find(progress, direction)? else { return Ok(Undone::Nothing) };
        if Record::is_in_use(&self.folder, &target.id) {
            return Err(io::Error::other(format!(
                "another weir is still at work on \"{}\"; use /undo there, or wait until it is done",
                target.label
            )));
        }
        let mut plan = Plan::new(&self.workspace, &target)?;
        target.effect.generated_folders.extend(self.generated_folders_in(&target.effect));
        let conflicts = self.name_conflicts(&plan.conflicts, &target.effect);
        if !decision.covers(&conflicts) {
            return Ok(Undone::Conflicts { label: target.label, paths: conflicts });
        }
        let keeps_some = !decision.overwrites && !conflicts.is_empty();
        if keeps_some {
            plan.keep_others_changes(&self.workspace, &target);
        }
        // An undo that is kept from doing anything does not use the turn up.
        if keeps_some && plan.steps.is_empty() && target.unfinished.is_none() {
            return Ok(self.report(target, plan, Restored::default()));
        }
        let mut recorder = self.recorder_for_undo(&target)?;
        for path in &plan.done_before {
            let before = target
                .effect
                .differences
                .get(path)
                .and_then(|difference| difference.before.as_ref());
            recorder.include(path, before.and_then(|before| before.number()))?;
        }
        let restored = restore(&mut recorder, &plan)?;
        recorder.seal(false)?;
        // Paths that fail are tried once more by the next undo, and then given up, so that they block no earlier turn.
        let has_failed_before = target.unfinished.as_ref().is_some_and(Record::has_failed);
        if restored.failed.is_empty() && plan.damaged.is_empty() || has_failed_before {
            recorder.release_restored_files();
            recorder.note(Line::Finished);
        } else {
            recorder.note(Line::Failed);
        }
        recorder.flush()?;
        recorder.writer.top_up_reserve();
        Ok(self.report(target, plan, restored))
    }

    fn recorder_for_undo(&self, target: &Target) -> io::Result<Recorder> {
        let mut writer = match &target.unfinished {
            Some(record) => Writer::resume(&self.folder, &record.id),
            None => {
                let (label, undoes) = (target.label.clone(), Some(target.id.clone()));
                Writer::start(
                    &self.folder,
                    Heading { time: Timestamp::now(), label, undoes, ..Heading::default() },
                )?
            }
        };
        writer.append(&[Line::Restoring])?;
        Ok(Recorder::new(
            self.workspace.clone(),
            writer,
            target.kept.clone(),
            Room::for_undo(&self.dirs),
        ))
    }

    fn report(&self, target: Target, plan: Plan, outcome: Restored) -> Undone {
        let show = |path: &Path| self.workspace.show(path);
        let Restored { failed, occupied, set_aside } = outcome;
        let is_done = |path: &&PathBuf| !failed.contains_key(*path) && !occupied.contains(path);
        let mut done = Vec::from_iter(plan.steps.keys().filter(is_done).chain(&plan.done_before));
        done.sort();
        let is_restored = |path: &&PathBuf| match plan.steps.get(*path) {
            Some(step) => step.wanted.is_some(),
            None => fs::symlink_metadata(path).is_ok(),
        };
        let (restored, removed) = self.name_by_outcome(&done, is_restored, &target.effect);
        let holding = occupied.iter().filter(|path| !self.workspace.is_private(path));
        let holding =
            holding.map(|path| format!("{} is left, since it holds other files", show(path)));
        let damaged = plan
            .damaged
            .iter()
            .map(|path| format!("{}: its copy is missing or damaged", show(path)));
        let failures = failed.iter().map(|(path, error)| format!("{}: {error}", show(path)));
        Undone::Done {
            count: self.count_files(&done, &target.effect),
            restored,
            removed,
            set_aside: set_aside
                .iter()
                .map(|(from, to)| format!("{} as {}", show(from), show(to)))
                .collect(),
            failures: failures.chain(damaged).collect(),
            not_restored: plan
                .left
                .iter()
                .cloned()
                .chain(holding)
                .chain(target.effect.beyond)
                .collect(),
            label: target.label,
        }
    }
}
