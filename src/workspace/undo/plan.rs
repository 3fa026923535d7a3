//! Planning an undo: what reverting a record would do to the files as they are now.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use super::{
    effect::{NetEffect, inode_of},
    git_folder, git_refs,
    history::{EqualStamps, UndoTarget},
    record::{HardLinks, UndoLine},
    saved::{SavedContents, have_same_bytes},
    state::{ContentId, FileStamp, PathDifference, PathKind, PathState},
};
use crate::{
    sandbox::is_open_for_writing,
    store::access,
    workspace::{Workspace, generated::GeneratedFolders},
};

/// The steps that would revert a record, with the conflicts and whatever cannot be restored.
///
/// Making a plan changes no file, so the user can be asked about its conflicts first. `restore`
/// carries it out.
#[derive(Default)]
pub struct UndoPlan {
    pub steps: BTreeMap<PathBuf, UndoStep>,
    /// The paths in `steps` that someone else has changed during or since the turn, or may have.
    pub conflicts: Vec<PathBuf>,
    /// The paths that someone else changed between two of the record's changes, and not since.
    with_others_version: HashSet<PathBuf>,
    /// The files that still have bytes to be restored elsewhere, as after a move, by content
    /// number.
    pub live_sources: HashMap<u64, PathBuf>,
    /// The files that stay as they are but are hard links to one that does not, each with its
    /// content number.
    pub other_names: Vec<(PathBuf, u64)>,
    /// A message for each thing that will not be restored, with the reason.
    pub skipped: BTreeSet<String>,
    /// The paths whose saved content should exist, but does not.
    pub damaged: Vec<PathBuf>,
    /// The paths that an interrupted attempt has already restored.
    pub done_before: Vec<PathBuf>,
}

/// How to give one path its wanted state.
pub struct UndoStep {
    /// The state to restore, or `None` to remove what is there.
    pub wanted: Option<PathState>,
    /// The number of the bytes that are there now, if the record left them there.
    pub present_number: Option<u64>,
    /// Whether the bytes are already right, so that only the permissions or the owner change.
    pub has_wanted_content: bool,
    /// The file's hard links, if it must be written in place so that all of them are restored.
    pub in_place: Option<HardLinks>,
    /// Whether to set a new modification time. Builds compare times, so a restored source must look
    /// new, and a restored build output must not.
    pub gets_new_time: bool,
}

/// A reader of the current state of paths, which never follows a link in a parent folder.
#[derive(Default)]
pub struct CurrentFiles {
    is_real_folder: HashMap<PathBuf, bool>,
}

impl CurrentFiles {
    /// Returns the state of `path`. There is nothing at a path that can be reached only through a
    /// link.
    pub fn state_at(&mut self, path: &Path) -> io::Result<Option<PathState>> {
        if !self.is_real_folder(path.parent().unwrap_or(path))? {
            return Ok(None);
        }
        access::metadata(path)?
            .map(|metadata| PathState::of(path, &metadata, ContentId::Unknown))
            .transpose()
    }

    /// Creates the missing folders above `path`. It fails if one of them is a link, which would put
    /// the file elsewhere.
    pub fn make_folder_for(&mut self, path: &Path) -> io::Result<()> {
        let Some(folder) = path.parent() else { return Ok(()) };
        if self.is_real_folder.get(folder) == Some(&true) {
            return Ok(());
        }
        self.make_folder_for(folder)?;
        match access::metadata(folder)? {
            None => access::with_folder_access(folder, || std::fs::create_dir(folder))?,
            Some(metadata) if metadata.is_dir() => {}
            Some(_) => return Err(io::Error::other("its folder is now a file or a link")),
        }
        self.is_real_folder.insert(folder.into(), true);
        Ok(())
    }

    fn is_real_folder(&mut self, folder: &Path) -> io::Result<bool> {
        let Some(parent) = folder.parent() else { return Ok(true) };
        if let Some(&is_real) = self.is_real_folder.get(folder) {
            return Ok(is_real);
        }
        let is_real = self.is_real_folder(parent)?
            && access::metadata(folder)?.is_some_and(|metadata| metadata.is_dir());
        self.is_real_folder.insert(folder.into(), is_real);
        Ok(is_real)
    }
}

/// A checker of whether what is at a path now matches a recorded state.
struct StateMatcher<'a> {
    workspace: &'a Workspace,
    saved: &'a SavedContents,
    stamps: &'a EqualStamps,
}

impl StateMatcher<'_> {
    /// Whether `path` still has the state that weir saw last. The stamp is enough, so only someone
    /// who resets the file's time goes unnoticed.
    fn is_still(
        &self,
        path: &Path,
        present: &Option<PathState>,
        state: &Option<PathState>,
    ) -> bool {
        self.compare(present, state, |present, state| {
            self.has_stamp_of(present, state) || self.has_bytes_of(path, state) == Some(true)
        })
    }

    /// Whether `path` is back in a state from before a command. A command can set any time, so the
    /// bytes decide where there is a copy.
    fn is_again(
        &self,
        path: &Path,
        present: &Option<PathState>,
        state: &Option<PathState>,
    ) -> bool {
        self.compare(present, state, |present, state| {
            self.has_bytes_of(path, state).unwrap_or_else(|| self.has_stamp_of(present, state))
        })
    }

    fn compare(
        &self,
        present: &Option<PathState>,
        state: &Option<PathState>,
        has_same_bytes: impl Fn(&PathState, &PathState) -> bool,
    ) -> bool {
        match (present, state) {
            (Some(present), Some(state)) if present.mode != state.mode => false,
            (Some(present), Some(state)) if present.content().is_some() => {
                state.content().is_some() && has_same_bytes(present, state)
            }
            (Some(present), Some(state)) => present.kind == state.kind,
            _ => present.is_none() && state.is_none(),
        }
    }

    fn has_stamp_of(&self, present: &PathState, state: &PathState) -> bool {
        let stamps = present.stamp().zip(state.stamp());
        stamps.is_some_and(|(now, then)| self.stamps.equal_to(now).contains(&then))
    }

    /// Whether the file at `path` has the bytes of `state`. Returns `None` if there is no copy to
    /// compare with.
    fn has_bytes_of(&self, path: &Path, state: &PathState) -> Option<bool> {
        let copy = self.saved.find(state.content()?)?;
        Some(git_folder::has_same_content(self.workspace, &copy, path))
    }
}

impl NetEffect {
    /// Assumes that each change whose end was never recorded left what is there now. Anyone may
    /// have made that, so it counts as shared.
    pub fn end_open_changes(
        &mut self,
        workspace: &Workspace,
        saved: &SavedContents,
    ) -> io::Result<()> {
        let matcher = StateMatcher { workspace, saved, stamps: &EqualStamps::default() };
        let mut present = CurrentFiles::default();
        for path in &self.unended {
            let Some(mut difference) = self.differences.remove(path) else { continue };
            difference.after = present.state_at(path)?;
            if matcher.is_again(path, &difference.after, &difference.before)
                && inode_of(&difference.after) == inode_of(&difference.before)
            {
                self.unchanged.insert(path.clone(), difference);
            } else {
                self.shared.insert(path.clone());
                self.differences.insert(path.clone(), difference);
            }
        }
        Ok(())
    }
}

impl UndoPlan {
    /// Plans to revert `target`.
    pub fn new(workspace: &std::sync::Arc<Workspace>, target: &UndoTarget) -> io::Result<Self> {
        let UndoTarget { effect, saved, stamps, .. } = target;
        let matcher = StateMatcher { workspace, saved, stamps };
        let begun = paths_begun_by(target);
        let mut generated =
            GeneratedFolders::including(workspace.clone(), &effect.generated_folders);
        let mut plan = Self::default();
        let mut present = CurrentFiles::default();
        for what in &effect.unrecorded {
            plan.skipped.insert(format!("{what}, of which there is no copy"));
        }
        for (path, difference) in &effect.differences {
            if let Some(reason) = reason_to_skip(workspace, path, difference, effect) {
                plan.skipped.extend(reason);
                continue;
            }
            let now = present.state_at(path)?;
            let is_unchanged = matcher.is_still(path, &now, &difference.after);
            let was_begun = begun.contains(&**path);
            if !is_unchanged && matcher.is_again(path, &now, &difference.before) {
                if was_begun {
                    plan.done_before.push(path.clone());
                }
                continue;
            }
            // An attempt that was stopped between two steps leaves a path empty, or a folder with
            // the wrong mode.
            let is_half_restored = was_begun && now.as_ref().is_none_or(PathState::is_folder);
            let is_conflict = !is_half_restored && (!is_unchanged || effect.shared.contains(path));
            let is_generated = generated.above(path).is_some();
            let is_in_use = || {
                let is_file = now.as_ref().is_some_and(|now| now.content().is_some());
                is_file && !is_generated && is_open_for_writing(path) == Some(true)
            };
            if workspace.is_in_private_layer(path) {
                // A cache is nobody's work, so it is never a conflict. If it has changed since, it
                // was pruned or refilled, and is left alone.
                if !is_unchanged && !is_half_restored {
                    continue;
                }
            } else if is_conflict || is_in_use() {
                plan.conflicts.push(path.clone());
            }
            if is_unchanged && effect.others_versions.contains_key(path) {
                plan.with_others_version.insert(path.clone());
            }
            let after = difference.after.as_ref().filter(|_| is_unchanged);
            let both = after.zip(difference.before.as_ref());
            let mut linked = effect.linked.values().copied();
            let step = UndoStep {
                wanted: difference.before.clone(),
                present_number: after.and_then(PathState::content_number),
                has_wanted_content: both.is_some_and(|(new, old)| new.has_content_of(old)),
                in_place: linked.find(|&links| HardLinks::of(path) == Some(links)),
                gets_new_time: now.is_some()
                    && !is_generated
                    && !workspace.is_in_private_layer(path)
                    && git_folder::split(workspace, path).is_none(),
            };
            if effect.linked.contains_key(path) && step.in_place.is_none() {
                let shown = workspace.show(path);
                plan.skipped.insert(format!("the hard links of {shown}, which have changed since"));
            }
            plan.steps.insert(path.clone(), step);
        }
        let candidates = effect.differences.keys().chain(effect.unchanged.keys());
        plan.find_live_sources(candidates, stamps, saved, &mut present)?;
        let leaving =
            HashSet::<u64>::from_iter(plan.steps.values().filter_map(|step| step.present_number));
        for (path, PathDifference { after, .. }) in &effect.unchanged {
            if let Some(number) = after
                .as_ref()
                .and_then(PathState::content_number)
                .filter(|number| leaving.contains(number))
                && matcher.is_still(path, &present.state_at(path)?, after)
            {
                plan.other_names.push((path.clone(), number));
            }
        }
        plan.drop_steps_without_copy(workspace, target, &mut generated);
        plan.add_ref_conflicts(workspace, target);
        plan.conflicts.sort();
        plan.conflicts.dedup();
        Ok(plan)
    }

    fn add_ref_conflicts(&mut self, workspace: &Workspace, target: &UndoTarget) {
        let in_git =
            target.effect.differences.keys().filter_map(|path| git_folder::split(workspace, path));
        for folder in BTreeSet::from_iter(in_git.map(|(folder, _)| folder)) {
            self.conflicts.extend(git_refs::checked_out_since(folder, target));
            let packed = git_refs::packed_since(folder, target);
            if !packed.is_empty() {
                self.conflicts.extend(packed);
                let reason = "since git has packed its refs; `git reflog` shows where they were";
                self.leave_folder(workspace, folder, reason);
            }
        }
    }

    /// Drops the steps in `folder`, and tells the user the reason.
    fn leave_folder(&mut self, workspace: &Workspace, folder: &Path, reason: &str) {
        self.steps.retain(|path, _| !path.starts_with(folder));
        self.skipped.insert(format!("{}, {reason}", workspace.show(folder)));
    }

    /// Plans to give each path the state in `states`, whatever has happened to it. `now` returns a
    /// path's current state.
    pub fn for_rollback(
        states: BTreeMap<PathBuf, Option<PathState>>,
        saved: &SavedContents,
        now: impl Fn(&Path) -> Option<PathState>,
    ) -> io::Result<Self> {
        let mut plan = Self::default();
        for (path, wanted) in &states {
            let difference = PathDifference { before: wanted.clone(), after: now(path) };
            if difference.is_change() {
                let present_number = difference.after.as_ref().and_then(PathState::content_number);
                let has_wanted_content = present_number.is_some()
                    && present_number == wanted.as_ref().and_then(PathState::content_number);
                let step = UndoStep {
                    wanted: difference.before,
                    present_number,
                    has_wanted_content,
                    in_place: None,
                    gets_new_time: false,
                };
                plan.steps.insert(path.clone(), step);
            }
        }
        let stamps = EqualStamps::default();
        plan.find_live_sources(states.keys(), &stamps, saved, &mut CurrentFiles::default())?;
        Ok(plan)
    }

    /// Changes the plan so that conflicting files end up as their other writer last saved them.
    pub fn keep_others_changes(&mut self, workspace: &Workspace, target: &UndoTarget) {
        for path in std::mem::take(&mut self.conflicts) {
            let shown = workspace.show(&path);
            if let Some((folder, _)) = git_folder::split(workspace, &path) {
                // A git folder's index and refs must match each other, so all of it is left alone.
                if self.steps.keys().any(|other| other.starts_with(folder)) {
                    self.leave_folder(workspace, folder, "to keep your changes");
                }
                continue;
            }
            let their_version = target.effect.others_versions.get(&path).filter(|their_version| {
                let content = their_version.as_ref().and_then(PathState::content);
                content.is_none_or(|content| target.saved.find(content).is_some())
            });
            match (their_version, self.steps.get_mut(&path)) {
                (Some(their_version), Some(step)) if self.with_others_version.contains(&path) => {
                    step.wanted = their_version.clone();
                    step.has_wanted_content = false;
                    self.skipped.insert(format!("{shown}, which has your last saved version"));
                }
                _ => {
                    self.steps.remove(&path);
                    self.skipped.insert(format!("{shown}, to keep your changes"));
                }
            }
        }
    }

    /// Fills `live_sources` with those `candidates` that have bytes which a step needs.
    fn find_live_sources<'a>(
        &mut self,
        candidates: impl Iterator<Item = &'a PathBuf>,
        stamps: &EqualStamps,
        saved: &SavedContents,
        present: &mut CurrentFiles,
    ) -> io::Result<()> {
        let steps = self.steps.values().filter(|step| !step.has_wanted_content);
        let wanted = steps.filter_map(|step| step.wanted.as_ref());
        let numbers: HashMap<FileStamp, u64> =
            wanted.filter_map(|state| state.stamp().zip(state.content_number())).collect();
        for path in candidates.filter(|_| !numbers.is_empty()) {
            let Some(stamp) = present.state_at(path)?.and_then(|state| state.stamp()) else {
                continue;
            };
            for number in stamps.equal_to(stamp).iter().filter_map(|stamp| numbers.get(stamp)) {
                let copy = saved.find(ContentId::Numbered(*number));
                if copy.is_none_or(|copy| have_same_bytes(&copy, path).unwrap_or(false)) {
                    self.live_sources.insert(*number, path.clone());
                }
            }
        }
        // If weir was killed, the line that links a restored file's stamp to its old one may be
        // lost. Its content number is still recorded.
        let wanted_numbers = HashSet::<u64>::from_iter(numbers.into_values());
        for (path, step) in &self.steps {
            if let Some(number) =
                step.present_number.filter(|number| wanted_numbers.contains(number))
                && saved.find(ContentId::Numbered(number)).is_none()
            {
                self.live_sources.entry(number).or_insert_with(|| path.clone());
            }
        }
        Ok(())
    }

    /// Drops the steps whose bytes exist nowhere, and records why for each.
    fn drop_steps_without_copy(
        &mut self,
        workspace: &Workspace,
        target: &UndoTarget,
        generated: &mut GeneratedFolders,
    ) {
        let has_source = |step: &UndoStep| match step.wanted.as_ref().and_then(PathState::content) {
            Some(ContentId::Numbered(number)) if self.live_sources.contains_key(&number) => true,
            Some(content) => {
                step.has_wanted_content
                    || target.saved.find(content).is_some()
                    || target.saved.is_staged(content)
            }
            None => true,
        };
        let without_copy = self.steps.iter().filter(|(_, step)| !has_source(step));
        let without_copy = Vec::from_iter(without_copy.map(|(path, _)| path.clone()));
        let mut incomplete = HashSet::new();
        let changed_by_number =
            HashMap::<u64, &PathBuf>::from_iter(self.conflicts.iter().filter_map(|path| {
                Some((target.effect.differences.get(path)?.after.as_ref()?.content_number()?, path))
            }));
        for path in without_copy {
            let step = self.steps.remove(&path);
            let number = step.and_then(|step| step.wanted?.content_number());
            if workspace.is_in_private_layer(&path) {
                let what = "some of the sandbox's private caches, of which there is no copy";
                self.skipped.insert(what.into());
            } else if let Some(folder) = generated.above(&path) {
                incomplete.insert(folder);
            } else if let Some(&new_path) = number.and_then(|number| changed_by_number.get(&number))
            {
                // A move copies nothing, so the changed file is the only version that is left.
                self.steps.remove(new_path);
                let (old, new) = (workspace.show(&path), workspace.show(new_path));
                self.skipped.insert(format!("{old}, which is now {new} and has changed since"));
            } else if number.is_some_and(|number| target.effect.lost_contents.contains(&number)) {
                self.skipped
                    .insert(format!("{}, of which there is no copy", workspace.show(&path)));
            } else {
                self.damaged.push(path);
            }
        }
        // A half-restored generated folder would look complete to its tool.
        for folder in incomplete {
            let reason = "which is generated and was not kept; build or install it again";
            self.leave_folder(workspace, &folder, reason);
        }
        self.conflicts.retain(|path| self.steps.contains_key(path));
    }
}

/// Returns `Some` if a change that a comparison found cannot be reverted. The inner value is the
/// message for the user, if one is needed.
fn reason_to_skip(
    workspace: &Workspace,
    path: &Path,
    difference: &PathDifference,
    effect: &NetEffect,
) -> Option<Option<String>> {
    if !effect.has_comparison {
        return None;
    }
    let has_no_copy = |state: &Option<PathState>| {
        let kind = state.as_ref().map(|state| &state.kind);
        matches!(
            kind,
            Some(PathKind::Unseen | PathKind::File { content: ContentId::Unknown, stamp: None })
        )
    };
    if let Some((folder, inner)) = git_folder::split(workspace, path) {
        let of_folder = effect.differences.get(folder);
        if of_folder.is_some_and(|folder| folder.before.is_none() || folder.after.is_none()) {
            let shown = workspace.show(folder);
            return Some(Some(format!("{shown}, of which there is no complete copy")));
        }
        // These refs mirror a remote, which undo does not change.
        if inner.starts_with("refs/remotes") || inner.starts_with("logs/refs/remotes") {
            return Some(None);
        }
    }
    let shown = workspace.show(path);
    if has_no_copy(&difference.before) {
        return Some(Some(format!("{shown}, of which there is no copy")));
    }
    // It may be the user's only copy under a new name.
    (difference.before.is_none() && has_no_copy(&difference.after))
        .then(|| Some(format!("{shown} was not removed, because there is no copy of it")))
}

/// Returns the paths that an interrupted attempt had begun to restore.
fn paths_begun_by(target: &UndoTarget) -> HashSet<&Path> {
    let lines = target.unfinished.iter().flat_map(|record| &record.lines);
    lines
        .filter_map(
            |line| if let UndoLine::Was { path, .. } = line { Some(&*path.0) } else { None },
        )
        .collect()
}
