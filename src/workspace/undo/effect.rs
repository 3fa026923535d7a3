//! Reducing a record to its net effect: for each path, its state before the first change and after
//! the last.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use foldhash::{HashMap, HashSet};

use super::{
    comparison::{ObjectStore, TreeSnapshot},
    git_folder::is_added_object,
    record::{ChangedBy, HardLinks, UndoLine, UndoRecord},
    state::{PathDifference, PathDifferences, PathState},
};
use crate::workspace::Workspace;

/// The net effect of a record.
///
/// It is built by replaying the record's lines, and is the input to the receipt, `/diff` and an
/// undo plan. Besides the differences, it says which paths someone else changed too, since those
/// are conflicts.
#[derive(Debug, Default)]
pub struct NetEffect {
    pub differences: PathDifferences,
    /// The paths that were recorded but are as they were. They may be hard links to a file that was
    /// removed.
    pub unchanged: PathDifferences,
    /// The paths that someone else has changed too, or may have.
    pub shared: BTreeSet<PathBuf>,
    /// For each path that someone else changed between two of the record's changes, what they left
    /// there.
    pub others_versions: BTreeMap<PathBuf, Option<PathState>>,
    /// The paths whose change has no recorded end, because weir was killed. Their `after` is only
    /// the last known state.
    pub unended: HashSet<PathBuf>,
    /// Whether a comparison found any of the changes.
    pub has_comparison: bool,
    /// The numbers of the contents that there was no room to save.
    pub lost_contents: HashSet<u64>,
    pub generated_folders: Vec<PathBuf>,
    /// Descriptions of what the turn did that undo cannot revert.
    pub irreversible: BTreeSet<String>,
    /// The files that were changed without being recorded, as the user would write them. Only
    /// records of version 1 have any.
    pub unrecorded: BTreeSet<String>,
    /// The files that were written in place through their hard links.
    pub linked: BTreeMap<PathBuf, HardLinks>,
}

/// What someone else did to files between two of the record's changes. It tracks each file across
/// renames.
#[derive(Default)]
struct OthersEdits {
    /// The contents that existed before the record touched them.
    found_contents: HashSet<u64>,
    replaced_contents: HashSet<u64>,
    /// For each content that the record had only moved when someone else wrote the file, the state
    /// that they left.
    successors: HashMap<u64, PathState>,
    /// The files that both the record and someone else have written.
    shared_inodes: HashSet<u64>,
}

impl NetEffect {
    /// Replays `record`. For a comparison that never ended, `snapshot_now` takes a snapshot of the
    /// same folders.
    pub fn of(
        record: &UndoRecord,
        workspace: &Workspace,
        objects: &ObjectStore,
        mut snapshot_now: impl FnMut(&TreeSnapshot) -> io::Result<TreeSnapshot>,
    ) -> io::Result<Self> {
        let mut effect = Self::default();
        let mut others = OthersEdits::default();
        for (index, line) in record.lines.iter().enumerate() {
            match line {
                UndoLine::Was { path, state } => {
                    effect.add_state_before(&path.0, state, &mut others);
                    effect.unended.insert(path.0.clone());
                }
                UndoLine::Now { path, state } => {
                    effect.unended.remove(&path.0);
                    if let Some(difference) = effect.differences.get_mut(&path.0) {
                        difference.after = state.clone();
                    }
                }
                UndoLine::Before { snapshot } => {
                    let (end, by) = match end_of_comparison(&record.lines[index + 1..]) {
                        Some((end, by)) => (end.clone(), by),
                        None => (snapshot_now(snapshot)?, ChangedBy::Anyone),
                    };
                    effect.add_compared(snapshot.differences_to(&end, objects)?, by, &mut others);
                }
                UndoLine::Shared { path } => {
                    effect.shared.insert(path.0.clone());
                    let file = effect.differences.get(&path.0);
                    others.shared_inodes.extend(file.and_then(|file| inode_of(&file.after)));
                }
                UndoLine::Replaced { content } => _ = others.replaced_contents.insert(*content),
                UndoLine::Lost { content, .. } => _ = effect.lost_contents.insert(*content),
                UndoLine::Generated { folder } => effect.generated_folders.push(folder.0.clone()),
                UndoLine::Beyond { what } => _ = effect.irreversible.insert(what.clone()),
                UndoLine::Unheld { path } => _ = effect.unrecorded.insert(path.clone()),
                UndoLine::Linked { path, links } => {
                    _ = effect.linked.entry(path.clone()).or_insert(*links)
                }
                UndoLine::Start(_) | UndoLine::Same { .. } | UndoLine::After { .. } => {}
                UndoLine::Restoring | UndoLine::Failed | UndoLine::Finished => {}
            }
        }
        effect.apply_others_edits(&others);
        effect.remove_non_changes(workspace);
        Ok(effect)
    }

    /// Returns the effect of one call's changes, which are still in memory.
    pub fn of_differences(differences: PathDifferences, workspace: &Workspace) -> Self {
        let mut effect = Self { differences, ..Self::default() };
        effect.remove_non_changes(workspace);
        effect
    }

    /// Whether no file has changed.
    pub fn is_empty(&self) -> bool {
        self.differences.is_empty() && self.unrecorded.is_empty()
    }

    /// Notes that a change found `state` at `path`. If the previous change left something else,
    /// someone else has changed the path in between.
    fn add_state_before(
        &mut self,
        path: &PathBuf,
        state: &Option<PathState>,
        others: &mut OthersEdits,
    ) {
        let Some(difference) = self.differences.get_mut(path) else {
            let difference = PathDifference { before: state.clone(), after: state.clone() };
            self.differences.insert(path.clone(), difference);
            others.found_contents.extend(number_of(state));
            return;
        };
        let in_between = PathDifference { before: difference.after.clone(), after: state.clone() };
        if in_between.is_change() && !self.unended.contains(path) {
            if !difference.is_change() {
                // All that has happened to it so far is someone else's doing.
                difference.before = state.clone();
                others.found_contents.extend(number_of(state));
            } else if !others.try_add_successor(&in_between) {
                self.shared.insert(path.clone());
                self.others_versions.insert(path.clone(), state.clone());
                others.shared_inodes.extend(inode_of(state));
            }
        }
        difference.after = state.clone();
    }

    /// Adjusts the differences for what someone else did to files that the record has moved.
    fn apply_others_edits(&mut self, others: &OthersEdits) {
        if others.successors.is_empty() && others.shared_inodes.is_empty() {
            return;
        }
        let mut paths_by_inode = HashMap::default();
        for (path, PathDifference { before, after }) in &mut self.differences {
            while let Some(before) = before
                && let Some(newer) =
                    before.content_number().and_then(|own| others.successors.get(&own))
            {
                before.kind = newer.kind.clone();
            }
            if let Some(inode) = inode_of(after).filter(|own| others.shared_inodes.contains(own)) {
                self.shared.insert(path.clone());
                paths_by_inode.insert(inode, path.clone());
            }
        }
        // Returning a path to its first state is a change too, if that destroys what someone else
        // saved there.
        for (path, their_version) in
            self.others_versions.iter().filter(|(_, their_version)| their_version.is_some())
        {
            let new_path = inode_of(their_version).and_then(|inode| paths_by_inode.get(&inode));
            if let Some(difference) = self.differences.get_mut(path)
                && !difference.is_change()
                && new_path.is_none_or(|new_path| new_path == path)
            {
                difference.before = their_version.clone();
                self.shared.remove(path);
            }
        }
    }

    fn add_compared(
        &mut self,
        differences: PathDifferences,
        by: ChangedBy,
        others: &mut OthersEdits,
    ) {
        self.has_comparison = true;
        for (path, PathDifference { before, after }) in differences {
            self.add_state_before(&path, &before, others);
            if let Some(difference) = self.differences.get_mut(&path) {
                difference.after = after;
            }
            if by == ChangedBy::Anyone {
                self.others_versions.remove(&path);
                self.shared.insert(path);
            }
        }
    }

    /// Drops new git objects, and moves the paths with no net change to `unchanged`.
    fn remove_non_changes(&mut self, workspace: &Workspace) {
        let new = self.differences.iter().filter(|(_, difference)| difference.before.is_none());
        let objects = new.filter(|(path, _)| is_added_object(workspace, path, &self.differences));
        for path in Vec::from_iter(objects.map(|(path, _)| path.clone())) {
            self.differences.remove(&path);
        }
        let unchanged = self
            .differences
            .extract_if(|path, difference| !difference.is_change() && !self.unended.contains(path));
        self.unchanged = unchanged.collect();
    }
}

impl OthersEdits {
    /// Records `edit` as a successor if it changed a content that the record had found and only
    /// moved. Returns whether it did.
    fn try_add_successor(&mut self, edit: &PathDifference) -> bool {
        let (Some(old), Some(new)) = (&edit.before, &edit.after) else { return false };
        let (Some(old_number), Some(new_number)) = (old.content_number(), new.content_number())
        else {
            return false;
        };
        // The new number must be unseen, so that the chain of successors cannot form a cycle.
        let is_successor = self.found_contents.contains(&old_number)
            && (inode_of(&edit.before) == inode_of(&edit.after)
                || self.replaced_contents.contains(&old_number))
            && old.mode == new.mode
            && self.found_contents.insert(new_number);
        if is_successor {
            self.successors.insert(old_number, new.clone());
        }
        is_successor
    }
}

fn number_of(state: &Option<PathState>) -> Option<u64> {
    state.as_ref()?.content_number()
}

/// Returns the inode of a state that is a file with a stamp.
pub fn inode_of(state: &Option<PathState>) -> Option<u64> {
    Some(state.as_ref()?.stamp()?.inode)
}

/// Finds a comparison's end among the `later` lines. One without an `After` lasts until the next
/// begins.
fn end_of_comparison(later: &[UndoLine]) -> Option<(&TreeSnapshot, ChangedBy)> {
    later.iter().find_map(|line| match line {
        UndoLine::After { snapshot, by } => Some((snapshot, *by)),
        UndoLine::Before { snapshot } => Some((snapshot, ChangedBy::Anyone)),
        _ => None,
    })
}
