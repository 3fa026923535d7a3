//! What a record comes to: for each path, its state before the first change and after the last.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use foldhash::{HashMap, HashSet};

use super::{
    comparison::{Objects, Snapshot},
    git_folder::is_added_object,
    record::{By, Line, Links, Record},
    state::{Difference, Differences, State},
};
use crate::workspace::Workspace;

#[derive(Debug, Default)]
pub struct Effect {
    pub differences: Differences,
    /// Files that were looked at and are as they were. They may be other names of one that was removed.
    pub unchanged: Differences,
    /// Paths that someone else has changed as well, or may have.
    pub shared: BTreeSet<PathBuf>,
    /// For those that someone else changed between two of the record's changes, what they had left there.
    pub others_versions: BTreeMap<PathBuf, Option<State>>,
    /// Paths whose change weir did not live to see end. Their `after` is only the last that is known.
    pub unended: HashSet<PathBuf>,
    /// Whether a comparison found any of it.
    pub has_comparison: bool,
    pub lost_contents: HashSet<u64>,
    pub generated_folders: Vec<PathBuf>,
    pub beyond: BTreeSet<String>,
    /// Files that were changed where nothing was recorded, as the user would write them.
    pub unheld: BTreeSet<String>,
    pub linked: BTreeMap<PathBuf, Links>,
}

/// What someone else did to files between two of the record's changes. It follows each file, whatever its name.
#[derive(Default)]
struct OthersEdits {
    /// The contents that the record found, and did not make.
    found_contents: HashSet<u64>,
    replaced_contents: HashSet<u64>,
    /// For a file that the record had only moved when someone else wrote it, what they made of it.
    successors: HashMap<u64, State>,
    /// Files that both have written.
    shared_inodes: HashSet<u64>,
}

impl Effect {
    /// `look_now` takes a snapshot of the same folders, for a comparison that never ended.
    pub fn of(
        record: &Record,
        workspace: &Workspace,
        objects: &Objects,
        mut look_now: impl FnMut(&Snapshot) -> io::Result<Snapshot>,
    ) -> io::Result<Self> {
        let mut effect = Self::default();
        let mut others = OthersEdits::default();
        for (index, line) in record.lines.iter().enumerate() {
            match line {
                Line::Was { path, state } => {
                    effect.step_from(&path.0, state, &mut others);
                    effect.unended.insert(path.0.clone());
                }
                Line::Now { path, state } => {
                    effect.unended.remove(&path.0);
                    if let Some(difference) = effect.differences.get_mut(&path.0) {
                        difference.after = state.clone();
                    }
                }
                Line::Before { snapshot } => {
                    let (end, by) = match end_of_comparison(&record.lines[index + 1..]) {
                        Some((end, by)) => (end.clone(), by),
                        None => (look_now(snapshot)?, By::Anyone),
                    };
                    effect.add_compared(snapshot.to(&end, objects)?, by, &mut others);
                }
                Line::Shared { path } => {
                    effect.shared.insert(path.0.clone());
                    let file = effect.differences.get(&path.0);
                    others.shared_inodes.extend(file.and_then(|file| inode_of(&file.after)));
                }
                Line::Replaced { content } => _ = others.replaced_contents.insert(*content),
                Line::Lost { content, .. } => _ = effect.lost_contents.insert(*content),
                Line::Generated { folder } => effect.generated_folders.push(folder.0.clone()),
                Line::Beyond { what } => _ = effect.beyond.insert(what.clone()),
                Line::Unheld { path } => _ = effect.unheld.insert(path.clone()),
                Line::Linked { path, links } => {
                    _ = effect.linked.entry(path.clone()).or_insert(*links)
                }
                Line::Start(_) | Line::Same { .. } | Line::After { .. } => {}
                Line::Restoring | Line::Failed | Line::Finished => {}
            }
        }
        effect.follow_others_edits(&others);
        effect.set_aside_what_is_no_change(workspace);
        Ok(effect)
    }

    /// For the changes of one call, which are still in memory.
    pub fn of_differences(differences: Differences, workspace: &Workspace) -> Self {
        let mut effect = Self { differences, ..Self::default() };
        effect.set_aside_what_is_no_change(workspace);
        effect
    }

    pub fn is_empty(&self) -> bool {
        self.differences.is_empty() && self.unheld.is_empty()
    }

    /// Takes in that a change found `state` at `path`.
    fn step_from(&mut self, path: &PathBuf, state: &Option<State>, others: &mut OthersEdits) {
        let Some(difference) = self.differences.get_mut(path) else {
            let difference = Difference { before: state.clone(), after: state.clone() };
            self.differences.insert(path.clone(), difference);
            others.found_contents.extend(number_of(state));
            return;
        };
        let in_between = Difference { before: difference.after.clone(), after: state.clone() };
        if in_between.is_change() && !self.unended.contains(path) {
            if !difference.is_change() {
                // All that has happened to it so far is someone else's doing.
                difference.before = state.clone();
                others.found_contents.extend(number_of(state));
            } else if !others.take_as_successor(&in_between) {
                self.shared.insert(path.clone());
                self.others_versions.insert(path.clone(), state.clone());
                others.shared_inodes.extend(inode_of(state));
            }
        }
        difference.after = state.clone();
    }

    fn follow_others_edits(&mut self, others: &OthersEdits) {
        if others.successors.is_empty() && others.shared_inodes.is_empty() {
            return;
        }
        let mut paths_by_inode = HashMap::default();
        for (path, Difference { before, after }) in &mut self.differences {
            while let Some(before) = before
                && let Some(newer) = before.number().and_then(|own| others.successors.get(&own))
            {
                before.kind = newer.kind.clone();
            }
            if let Some(inode) = inode_of(after).filter(|own| others.shared_inodes.contains(own)) {
                self.shared.insert(path.clone());
                paths_by_inode.insert(inode, path.clone());
            }
        }
        // To put a path back as it was at first is a change too, if that destroys what someone else saved there.
        for (path, theirs) in self.others_versions.iter().filter(|(_, theirs)| theirs.is_some()) {
            let new_path = inode_of(theirs).and_then(|inode| paths_by_inode.get(&inode));
            if let Some(difference) = self.differences.get_mut(path)
                && !difference.is_change()
                && new_path.is_none_or(|new_path| new_path == path)
            {
                difference.before = theirs.clone();
                self.shared.remove(path);
            }
        }
    }

    fn add_compared(&mut self, differences: Differences, by: By, others: &mut OthersEdits) {
        self.has_comparison = true;
        for (path, Difference { before, after }) in differences {
            self.step_from(&path, &before, others);
            if let Some(difference) = self.differences.get_mut(&path) {
                difference.after = after;
            }
            if by == By::Anyone {
                self.others_versions.remove(&path);
                self.shared.insert(path);
            }
        }
    }

    fn set_aside_what_is_no_change(&mut self, workspace: &Workspace) {
        let added_objects = Vec::from_iter(
            self.differences
                .iter()
                .filter(|(path, difference)| {
                    difference.before.is_none()
                        && is_added_object(workspace, path, &self.differences)
                })
                .map(|(path, _)| path.clone()),
        );
        for path in added_objects {
            self.differences.remove(&path);
        }
        let unended = &self.unended;
        self.unchanged = self
            .differences
            .extract_if(|path, difference| !difference.is_change() && !unended.contains(path))
            .collect();
    }
}

impl OthersEdits {
    /// Returns whether `edit` is of a content that the record had found and only moved.
    fn take_as_successor(&mut self, edit: &Difference) -> bool {
        let (Some(old), Some(new)) = (&edit.before, &edit.after) else { return false };
        let (Some(old_number), Some(new_number)) = (old.number(), new.number()) else {
            return false;
        };
        // That the new number is one not seen before keeps the chain of successors from being a circle.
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

fn number_of(state: &Option<State>) -> Option<u64> {
    state.as_ref()?.number()
}

pub fn inode_of(state: &Option<State>) -> Option<u64> {
    Some(state.as_ref()?.stamp()?.inode)
}

/// One that has no end of its own is taken to last until the next began.
fn end_of_comparison(later: &[Line]) -> Option<(&Snapshot, By)> {
    later.iter().find_map(|line| match line {
        Line::After { snapshot, by } => Some((snapshot, *by)),
        Line::Before { snapshot } => Some((snapshot, By::Anyone)),
        _ => None,
    })
}
