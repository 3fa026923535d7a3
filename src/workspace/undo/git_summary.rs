//! Describing what happened in a repository, from the changes to its git folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::{
    saved::SavedContents,
    state::{PathDifferences, PathState},
};
use crate::text;

const SHORT_ID: usize = 7;
const MAX_EVENTS: usize = 20;
const LONGEST_MESSAGE: usize = 72;

/// Returns one line for each commit, branch move, push and the like. `changed` has the changed
/// paths in the git folder `folder`.
pub fn describe_git_changes(
    folder: &Path,
    changed: &[&PathBuf],
    differences: &PathDifferences,
    saved: &SavedContents,
) -> Vec<String> {
    if differences.get(folder).is_some_and(|folder| folder.after.is_none()) {
        return vec!["removed the repository".into()];
    }
    let mut events = Vec::new();
    let mut has_changed_index = false;
    let mut refs = ChangedRefs::default();
    let mut logged_refs = BTreeSet::new();
    for path in changed {
        let difference = &differences[*path];
        let read = |state: &Option<PathState>| {
            let bytes = fs::read(saved.source_of(path, state.as_ref()?)?).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let inner = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
        if difference.is_folder_change() {
            continue;
        } else if let Some(name) = inner.strip_prefix("logs/refs/") {
            let lines = describe_reflog(name, read(&difference.before), read(&difference.after));
            if !lines.is_empty() {
                logged_refs.insert(name.to_owned());
            }
            events.extend(lines);
        } else if let Some(name) = inner.strip_prefix("refs/") {
            refs.loose.insert(name.into(), [read(&difference.before), read(&difference.after)]);
        } else if inner == "packed-refs" {
            refs.packed = Some([read(&difference.before), read(&difference.after)]);
        } else if inner == "HEAD" || inner.ends_with("/HEAD") && !inner.contains("logs/") {
            let Some(head) = read(&difference.after) else { continue };
            events.push(match head.trim().strip_prefix("ref: refs/heads/") {
                Some(branch) => format!("switched to {branch}"),
                None => format!("HEAD detached at {}", short_id(&head)),
            });
        }
        has_changed_index |= path.ends_with("index");
    }
    for (name, ids) in refs.ids(folder) {
        if !logged_refs.contains(&name) {
            events.extend(describe_ref_move(&name, ids));
        }
    }
    if events.is_empty() {
        let what = if has_changed_index { "what is staged" } else { "git's own files" };
        events.push(format!("changed {what}"));
    }
    if events.len() > MAX_EVENTS {
        let more = events.len() - MAX_EVENTS;
        events.truncate(MAX_EVENTS);
        events.push(format!("and {more} more"));
    }
    events
}

/// Describes the new lines of a ref's log. `name` is the ref without `refs/`. A line has the old
/// id, the new id, who and when, a tab, and the reason.
fn describe_reflog(name: &str, before: Option<String>, after: Option<String>) -> Vec<String> {
    let before = before.unwrap_or_default();
    if name == "stash" {
        let [old, new] = [&before, &after.unwrap_or_default()].map(|log| log.lines().count());
        return vec![format!("the stash has {} in place of {old}", text::count(new, "change"))];
    }
    let Some(after) = after else { return vec![format!("deleted {}", describe_ref(name))] };
    let mut events = Vec::new();
    for line in after.strip_prefix(&before).unwrap_or_default().lines() {
        let (ids, why) = line.split_once('\t').unwrap_or((line, ""));
        let mut ids = ids.split(' ').map(short_id);
        let (old, new) = (ids.next().unwrap_or_default(), ids.next().unwrap_or_default());
        let (action, message) = why.split_once(": ").unwrap_or((why, ""));
        let message = text::clip(message, LONGEST_MESSAGE);
        events.push(match (name.strip_prefix("heads/"), name.strip_prefix("remotes/")) {
            (_, Some(remote)) if why == "update by push" => format!("pushed {new} to {remote}"),
            (_, Some(remote)) => format!("fetched {remote}"),
            (Some(branch), _) if action.starts_with("commit") => {
                format!("{action} {new} on {branch}: {message}")
            }
            _ if old.bytes().all(|digit| digit == b'0') => {
                format!("made {} at {new}", describe_ref(name))
            }
            _ if old == new => format!("{}: {message}", describe_ref(name)),
            _ => format!("moved {} from {old} to {new} ({action})", describe_ref(name)),
        });
    }
    events
}

/// Describes a change to a ref whose log shows nothing. A tag has no log, and a branch's may have
/// been emptied.
fn describe_ref_move(name: &str, [before, after]: BeforeAndAfter) -> Option<String> {
    let name = describe_ref(name);
    match (before.as_deref().map(short_id), after.as_deref().map(short_id)) {
        (old, new) if old == new => None,
        (Some(old), Some(new)) => Some(format!("moved {name} from {old} to {new}")),
        (None, _) => Some(format!("made {name}")),
        (_, None) => Some(format!("deleted {name}")),
    }
}

/// A text before and after the changes, each `None` if it did not exist.
type BeforeAndAfter = [Option<String>; 2];

/// The contents of the changed files that store refs.
#[derive(Default)]
struct ChangedRefs {
    loose: BTreeMap<String, BeforeAndAfter>,
    packed: Option<BeforeAndAfter>,
}

impl ChangedRefs {
    /// Returns each ref that may have changed, with its ids. A ref's own file takes precedence over
    /// its line in `packed-refs`.
    fn ids(self, folder: &Path) -> BTreeMap<String, BeforeAndAfter> {
        let packed = self.packed.unwrap_or_else(|| {
            let unchanged = fs::read_to_string(folder.join("packed-refs")).ok();
            [unchanged.clone(), unchanged]
        });
        let mut ids: BTreeMap<String, BeforeAndAfter> = BTreeMap::new();
        for (moment, text) in packed.iter().enumerate() {
            let lines = text.iter().flat_map(|text| text.lines());
            for (id, name) in lines.filter_map(|line| line.split_once(" refs/")) {
                ids.entry(name.into()).or_default()[moment] = Some(id.into());
            }
        }
        ids.retain(|name, [before, after]| {
            self.loose.contains_key(name)
                || before != after && !folder.join("refs").join(name).exists()
        });
        for (name, [own_before, own_after]) in self.loose {
            let [before, after] = ids.remove(&name).unwrap_or_default();
            ids.insert(name, [own_before.or(before), own_after.or(after)]);
        }
        ids
    }
}

fn describe_ref(name: &str) -> String {
    match name.split_once('/') {
        Some(("heads", branch)) => format!("branch {branch}"),
        Some(("tags", tag)) => format!("tag {tag}"),
        Some(("remotes", remote)) => remote.into(),
        _ => format!("refs/{name}"),
    }
}

fn short_id(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}
