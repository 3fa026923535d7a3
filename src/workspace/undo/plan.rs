//! What taking a record back would do to the files as they are now.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use super::{
    effect::{Effect, inode_of},
    git_folder, git_refs,
    history::{EqualStamps, Target},
    kept::Kept,
    record::{Line, Links},
    state::{Content, Difference, Kind, Stamp, State},
};
use crate::{
    sandbox::is_open_for_writing,
    store::access,
    workspace::{Workspace, generated::GeneratedFolders},
};

#[derive(Default)]
pub struct Plan {
    pub steps: BTreeMap<PathBuf, Step>,
    /// Those of `steps` that someone else has changed since or meanwhile, or may have.
    pub conflicts: Vec<PathBuf>,
    /// Those that someone else changed between two of the record's changes, and not since.
    with_others_version: HashSet<PathBuf>,
    /// Files that still have wanted bytes, by the number of those, as after a move.
    pub live_sources: HashMap<u64, PathBuf>,
    /// Files that stay as they are, and share their inode with one that does not. Each has the number of its bytes.
    pub other_names: Vec<(PathBuf, u64)>,
    /// What will not be touched, each with why.
    pub left: BTreeSet<String>,
    /// Paths whose kept copy ought to be there, and is not.
    pub damaged: Vec<PathBuf>,
    /// Those that an interrupted attempt has already put back.
    pub done_before: Vec<PathBuf>,
}

/// Giving one path its wanted state.
pub struct Step {
    pub wanted: Option<State>,
    /// The number of the bytes that are there now, if they are the record's own.
    pub present_number: Option<u64>,
    /// Only the mode or the owner is to change.
    pub has_wanted_content: bool,
    /// The file must come back under all its hard links.
    pub in_place: Option<Links>,
    /// Builds go by times, so a source that gets other bytes must look new, and a build's output must not.
    pub gets_new_time: bool,
}

/// Looks at paths as they are now.
#[derive(Default)]
pub struct Present {
    is_real_folder: HashMap<PathBuf, bool>,
}

impl Present {
    /// There is nothing at a path that only a link leads to.
    pub fn at(&mut self, path: &Path) -> io::Result<Option<State>> {
        if !self.is_real_folder(path.parent().unwrap_or(path))? {
            return Ok(None);
        }
        access::metadata(path)?.map(|found| State::of(path, &found, Content::Unknown)).transpose()
    }

    /// Makes the folders above `path` that are missing. A link among them would lead a file elsewhere.
    pub fn make_folder_for(&mut self, path: &Path) -> io::Result<()> {
        let Some(folder) =
            path.parent().filter(|folder| self.is_real_folder.get(*folder) != Some(&true))
        else {
            return Ok(());
        };
        self.make_folder_for(folder)?;
        match access::metadata(folder)? {
            None => access::with_folder_access(folder, || std::fs::create_dir(folder))?,
            Some(found) if found.is_dir() => {}
            Some(_) => {
                return Err(io::Error::other("a file or a link stands where its folder was"));
            }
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
            && access::metadata(folder)?.is_some_and(|found| found.is_dir());
        self.is_real_folder.insert(folder.into(), is_real);
        Ok(is_real)
    }
}

/// Tells whether what is at a path now is a recorded state.
struct Matcher<'a> {
    workspace: &'a Workspace,
    kept: &'a Kept,
    stamps: &'a EqualStamps,
}

impl Matcher<'_> {
    /// For a state that weir saw last. Only someone who sets a file's time back gets past this.
    fn is_still(&self, path: &Path, present: &Option<State>, state: &Option<State>) -> bool {
        self.compare(present, state, |present, state| {
            self.has_stamp_of(present, state) || self.has_bytes_of(path, state) == Some(true)
        })
    }

    /// For a state from before a command, which can set times as it likes. So here the bytes decide.
    fn is_again(&self, path: &Path, present: &Option<State>, state: &Option<State>) -> bool {
        self.compare(present, state, |present, state| {
            self.has_bytes_of(path, state).unwrap_or_else(|| self.has_stamp_of(present, state))
        })
    }

    fn compare(
        &self,
        present: &Option<State>,
        state: &Option<State>,
        has_same_bytes: impl Fn(&State, &State) -> bool,
    ) -> bool {
        match (present, state) {
            (Some(present), Some(state)) if present.mode != state.mode => false,
            (Some(present), Some(state)) if present.content().is_some() => {
                state.content().is_some() && has_same_bytes(present, state)
            }
            _ => {
                present.as_ref().map(|present| &present.kind)
                    == state.as_ref().map(|state| &state.kind)
            }
        }
    }

    fn has_stamp_of(&self, present: &State, state: &State) -> bool {
        present
            .stamp()
            .zip(state.stamp())
            .is_some_and(|(now, then)| self.stamps.of(now).contains(&then))
    }

    /// It is `None` where there is no copy to compare with.
    fn has_bytes_of(&self, path: &Path, state: &State) -> Option<bool> {
        let copy = self.kept.find(state.content()?)?;
        Some(git_folder::has_same_content(self.workspace, &copy, path))
    }
}

impl Effect {
    /// Takes each change that never ended to have left what is there now, which may be anyone's doing.
    pub fn end_at_the_present(&mut self, workspace: &Workspace, kept: &Kept) -> io::Result<()> {
        let matcher = Matcher { workspace, kept, stamps: &EqualStamps::default() };
        let mut present = Present::default();
        for path in &self.unended {
            let Some(mut difference) = self.differences.remove(path) else { continue };
            difference.after = present.at(path)?;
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

impl Plan {
    pub fn new(workspace: &std::sync::Arc<Workspace>, target: &Target) -> io::Result<Self> {
        let Target { effect, kept, stamps, .. } = target;
        let matcher = Matcher { workspace, kept, stamps };
        let begun = paths_begun_by(target);
        let mut generated =
            GeneratedFolders::including(workspace.clone(), &effect.generated_folders);
        let mut plan = Self::default();
        let mut present = Present::default();
        for what in &effect.unheld {
            plan.left.insert(format!("{what}, of which there is no copy"));
        }
        for (path, difference) in &effect.differences {
            if let Some(why) = why_to_leave(workspace, path, difference, effect) {
                plan.left.extend(why);
                continue;
            }
            let now = present.at(path)?;
            let is_as_left = matcher.is_still(path, &now, &difference.after);
            let was_begun = begun.contains(&**path);
            if !is_as_left && matcher.is_again(path, &now, &difference.before) {
                if was_begun {
                    plan.done_before.push(path.clone());
                }
                continue;
            }
            // An attempt that was stopped between two steps leaves a path empty, or a folder with the wrong mode.
            let is_half_restored = was_begun && now.as_ref().is_none_or(State::is_folder);
            let is_conflict = !is_half_restored && (!is_as_left || effect.shared.contains(path));
            let is_generated = generated.above(path).is_some();
            let is_in_use = || {
                let is_file = now.as_ref().is_some_and(|now| now.content().is_some());
                is_file && !is_generated && is_open_for_writing(path) == Some(true)
            };
            if workspace.is_private(path) {
                // A cache is nobody's work, so it raises no question. One that has changed since has been pruned or refilled.
                if !is_as_left && !is_half_restored {
                    continue;
                }
            } else if is_conflict || is_in_use() {
                plan.conflicts.push(path.clone());
            }
            if is_as_left && effect.others_versions.contains_key(path) {
                plan.with_others_version.insert(path.clone());
            }
            let after = difference.after.as_ref().filter(|_| is_as_left);
            let step = Step {
                wanted: difference.before.clone(),
                present_number: after.and_then(State::number),
                has_wanted_content: after
                    .zip(difference.before.as_ref())
                    .is_some_and(|(after, before)| after.has_content_of(before)),
                in_place: effect
                    .linked
                    .values()
                    .copied()
                    .find(|&links| Links::of(path) == Some(links)),
                gets_new_time: now.is_some()
                    && !is_generated
                    && !workspace.is_private(path)
                    && git_folder::split(workspace, path).is_none(),
            };
            if effect.linked.contains_key(path) && step.in_place.is_none() {
                plan.left.insert(format!(
                    "the hard links of {}, which have changed since",
                    workspace.show(path)
                ));
            }
            plan.steps.insert(path.clone(), step);
        }
        let candidates = effect.differences.keys().chain(effect.unchanged.keys());
        plan.find_live_sources(candidates, stamps, kept, &mut present)?;
        let going =
            HashSet::<u64>::from_iter(plan.steps.values().filter_map(|step| step.present_number));
        for (path, Difference { after, .. }) in &effect.unchanged {
            if let Some(number) =
                after.as_ref().and_then(State::number).filter(|number| going.contains(number))
                && matcher.is_still(path, &present.at(path)?, after)
            {
                plan.other_names.push((path.clone(), number));
            }
        }
        plan.leave_what_has_no_copy(workspace, target, &mut generated);
        plan.add_conflicts_over_refs(workspace, target);
        plan.conflicts.sort();
        plan.conflicts.dedup();
        Ok(plan)
    }

    fn add_conflicts_over_refs(&mut self, workspace: &Workspace, target: &Target) {
        let in_git =
            target.effect.differences.keys().filter_map(|path| git_folder::split(workspace, path));
        for folder in BTreeSet::from_iter(in_git.map(|(folder, _)| folder)) {
            self.conflicts.extend(git_refs::checked_out_since(folder, target));
            let packed = git_refs::packed_since(folder, target);
            if !packed.is_empty() {
                self.conflicts.extend(packed);
                self.steps.retain(|path, _| !path.starts_with(folder));
                self.left.insert(format!(
                    "{}, since git has packed its refs; `git reflog` shows where they were",
                    workspace.show(folder)
                ));
            }
        }
    }

    /// Puts paths back as they were, whatever has happened to them.
    pub fn to_states(
        states: BTreeMap<PathBuf, Option<State>>,
        kept: &Kept,
        now: impl Fn(&Path) -> Option<State>,
    ) -> io::Result<Self> {
        let mut plan = Self::default();
        for (path, wanted) in &states {
            let difference = Difference { before: wanted.clone(), after: now(path) };
            if difference.is_change() {
                let present_number = difference.after.as_ref().and_then(State::number);
                let has_wanted_content = present_number.is_some()
                    && present_number == wanted.as_ref().and_then(State::number);
                let wanted = wanted.clone();
                let step = Step {
                    wanted,
                    present_number,
                    has_wanted_content,
                    in_place: None,
                    gets_new_time: false,
                };
                plan.steps.insert(path.clone(), step);
            }
        }
        plan.find_live_sources(
            states.keys(),
            &EqualStamps::default(),
            kept,
            &mut Present::default(),
        )?;
        Ok(plan)
    }

    /// Leaves the files that someone else has changed as they have them.
    pub fn keep_others_changes(&mut self, workspace: &Workspace, target: &Target) {
        for path in std::mem::take(&mut self.conflicts) {
            let shown = workspace.show(&path);
            if let Some((folder, _)) = git_folder::split(workspace, &path) {
                // Its index and its refs fit only each other.
                if self.steps.keys().any(|other| other.starts_with(folder)) {
                    self.steps.retain(|other, _| !other.starts_with(folder));
                    self.left.insert(format!("{}, kept as you have it", workspace.show(folder)));
                }
                continue;
            }
            let theirs = target.effect.others_versions.get(&path).filter(|theirs| {
                let content = theirs.as_ref().and_then(State::content);
                content.is_none_or(|content| target.kept.find(content).is_some())
            });
            match (theirs, self.steps.get_mut(&path)) {
                (Some(theirs), Some(step)) if self.with_others_version.contains(&path) => {
                    (step.wanted, step.has_wanted_content) = (theirs.clone(), false);
                    self.left.insert(format!("{shown}, which is as you last saved it"));
                }
                _ => {
                    self.steps.remove(&path);
                    self.left.insert(format!("{shown}, kept as you have it"));
                }
            }
        }
    }

    fn find_live_sources<'a>(
        &mut self,
        candidates: impl Iterator<Item = &'a PathBuf>,
        stamps: &EqualStamps,
        kept: &Kept,
        present: &mut Present,
    ) -> io::Result<()> {
        let wanted = self.steps.values().filter(|step| !step.has_wanted_content);
        let numbers: HashMap<Stamp, u64> = wanted
            .filter_map(|step| {
                Some((step.wanted.as_ref()?.stamp()?, step.wanted.as_ref()?.number()?))
            })
            .collect();
        for path in candidates.filter(|_| !numbers.is_empty()) {
            let Some(stamp) = present.at(path)?.and_then(|state| state.stamp()) else { continue };
            for number in stamps.of(stamp).iter().filter_map(|stamp| numbers.get(stamp)) {
                let copy = kept.find(Content::Numbered(*number));
                if copy
                    .is_none_or(|copy| super::kept::have_same_bytes(&copy, path).unwrap_or(false))
                {
                    self.live_sources.insert(*number, path.clone());
                }
            }
        }
        // A kill can lose the line that links a restored file's stamp to its old one. Its number is still on record.
        let wanted_numbers = HashSet::<u64>::from_iter(numbers.into_values());
        for (path, step) in &self.steps {
            if let Some(number) =
                step.present_number.filter(|number| wanted_numbers.contains(number))
                && kept.find(Content::Numbered(number)).is_none()
            {
                self.live_sources.entry(number).or_insert_with(|| path.clone());
            }
        }
        Ok(())
    }

    fn leave_what_has_no_copy(
        &mut self,
        workspace: &Workspace,
        target: &Target,
        generated: &mut GeneratedFolders,
    ) {
        let has_source = |step: &Step| match step.wanted.as_ref().and_then(State::content) {
            Some(Content::Numbered(number)) if self.live_sources.contains_key(&number) => true,
            Some(content) => {
                step.has_wanted_content
                    || target.kept.find(content).is_some()
                    || target.kept.is_staged(content)
            }
            None => true,
        };
        let without_copy = Vec::from_iter(
            self.steps.iter().filter(|(_, step)| !has_source(step)).map(|(path, _)| path.clone()),
        );
        let mut incomplete = HashSet::new();
        let changed_holders =
            HashMap::<u64, &PathBuf>::from_iter(self.conflicts.iter().filter_map(|path| {
                Some((target.effect.differences.get(path)?.after.as_ref()?.number()?, path))
            }));
        for path in without_copy {
            let step = self.steps.remove(&path);
            let number = step.and_then(|step| step.wanted?.number());
            if workspace.is_private(&path) {
                self.left.insert(
                    "some of the sandbox's private caches, of which there is no copy".into(),
                );
            } else if let Some(folder) = generated.above(&path) {
                incomplete.insert(folder);
            } else if let Some(&holder) = number.and_then(|number| changed_holders.get(&number)) {
                // A move copies nothing, so the changed file is all that there is of it.
                self.steps.remove(holder);
                let (old, new) = (workspace.show(&path), workspace.show(holder));
                self.left.insert(format!("{old}, which is now {new} and has changed since"));
            } else if number.is_some_and(|number| target.effect.lost_contents.contains(&number)) {
                self.left.insert(format!("{}, of which there is no copy", workspace.show(&path)));
            } else {
                self.damaged.push(path);
            }
        }
        // Half of a generated folder would look whole to its tool.
        for folder in incomplete {
            self.steps.retain(|path, _| !path.starts_with(&folder));
            self.left.insert(format!(
                "{}, which is generated and was not kept; build or install it again",
                workspace.show(&folder)
            ));
        }
        let steps = &self.steps;
        self.conflicts.retain(|path| steps.contains_key(path));
    }
}

/// If a comparison's finding cannot be taken back, what there is to say about that.
fn why_to_leave(
    workspace: &Workspace,
    path: &Path,
    difference: &Difference,
    effect: &Effect,
) -> Option<Option<String>> {
    if !effect.has_comparison {
        return None;
    }
    let has_no_copy = |state: &Option<State>| {
        state.as_ref().is_some_and(|state| {
            matches!(
                state.kind,
                Kind::Unseen | Kind::File { content: Content::Unknown, stamp: None }
            )
        })
    };
    if let Some((folder, inner)) = git_folder::split(workspace, path) {
        let of_folder = effect.differences.get(folder);
        if of_folder.is_some_and(|folder| folder.before.is_none() || folder.after.is_none()) {
            return Some(Some(format!(
                "{}, of which there is no whole copy",
                workspace.show(folder)
            )));
        }
        // These say what a remote has, and undo changes nothing there.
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
        .then(|| Some(format!("{shown} is left, since there is no copy of it")))
}

/// The paths that an interrupted attempt had begun to put back.
fn paths_begun_by(target: &Target) -> HashSet<&Path> {
    let lines = target.unfinished.iter().flat_map(|record| &record.lines);
    lines
        .filter_map(|line| if let Line::Was { path, .. } = line { Some(&*path.0) } else { None })
        .collect()
}
