//! Saying what happened in a repository, from the changes to its git folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::{
    kept::Kept,
    state::{Differences, State},
};
use crate::text;

const SHORT_ID: usize = 7;
const MOST_NEWS: usize = 20;
const LONGEST_MESSAGE: usize = 72;

/// One line for each commit, branch move and push. `changed` are the changed paths in the git folder `folder`.
pub fn git_news(
    folder: &Path,
    changed: &[&PathBuf],
    differences: &Differences,
    kept: &Kept,
) -> Vec<String> {
    if differences.get(folder).is_some_and(|folder| folder.after.is_none()) {
        return vec!["removed the repository".into()];
    }
    let mut news = Vec::new();
    let mut has_changed_index = false;
    let mut refs = Refs::default();
    let mut refs_with_news = BTreeSet::new();
    for path in changed {
        let difference = &differences[*path];
        let read = |state: &Option<State>| {
            let bytes = fs::read(kept.source_of(path, state.as_ref()?)?).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let inner = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
        if difference.is_of_a_folder() {
            continue;
        } else if let Some(name) = inner.strip_prefix("logs/refs/") {
            let lines = from_reflog(name, read(&difference.before), read(&difference.after));
            if !lines.is_empty() {
                refs_with_news.insert(name.to_owned());
            }
            news.extend(lines);
        } else if let Some(name) = inner.strip_prefix("refs/") {
            refs.loose.insert(name.into(), [read(&difference.before), read(&difference.after)]);
        } else if inner == "packed-refs" {
            refs.packed = Some([read(&difference.before), read(&difference.after)]);
        } else if inner == "HEAD" || inner.ends_with("/HEAD") && !inner.contains("logs/") {
            news.extend(read(&difference.after).map(|head| {
                match head.trim().strip_prefix("ref: refs/heads/") {
                    Some(branch) => format!("switched to {branch}"),
                    None => format!("HEAD detached at {}", short(&head)),
                }
            }));
        }
        has_changed_index |= path.ends_with("index");
    }
    for (name, ids) in refs.ids(folder) {
        if !refs_with_news.contains(&name) {
            news.extend(from_ids(&name, ids));
        }
    }
    if news.is_empty() {
        news.push(
            if has_changed_index { "changed what is staged" } else { "changed git's own files" }
                .into(),
        );
    }
    if news.len() > MOST_NEWS {
        let more = news.len() - MOST_NEWS;
        news.truncate(MOST_NEWS);
        news.push(format!("and {more} more"));
    }
    news
}

/// `name` is the ref's, less `refs/`. A line of its log is the old id, the new id, who and when, a tab and why.
fn from_reflog(name: &str, before: Option<String>, after: Option<String>) -> Vec<String> {
    let before = before.unwrap_or_default();
    if name == "stash" {
        let [old, new] = [&before, &after.unwrap_or_default()].map(|log| log.lines().count());
        return vec![format!("the stash has {} in place of {old}", text::count(new, "change"))];
    }
    let Some(after) = after else { return vec![format!("deleted {}", describe(name))] };
    let mut news = Vec::new();
    for line in after.strip_prefix(&before).unwrap_or_default().lines() {
        let (ids, why) = line.split_once('\t').unwrap_or((line, ""));
        let mut ids = ids.split(' ').map(short);
        let (old, new) = (ids.next().unwrap_or_default(), ids.next().unwrap_or_default());
        let (action, message) = why.split_once(": ").unwrap_or((why, ""));
        let message = text::clip(message, LONGEST_MESSAGE);
        news.push(match (name.strip_prefix("heads/"), name.strip_prefix("remotes/")) {
            (_, Some(remote)) if why == "update by push" => format!("pushed {new} to {remote}"),
            (_, Some(remote)) => format!("fetched {remote}"),
            (Some(branch), _) if action.starts_with("commit") => {
                format!("{action} {new} on {branch}: {message}")
            }
            _ if old.bytes().all(|digit| digit == b'0') => {
                format!("made {} at {new}", describe(name))
            }
            _ if old == new => format!("{}: {message}", describe(name)),
            _ => format!("moved {} from {old} to {new} ({action})", describe(name)),
        });
    }
    news
}

/// For a ref whose log says nothing: a tag has none, and a branch's may have been emptied.
fn from_ids(name: &str, [before, after]: BeforeAndAfter) -> Option<String> {
    let name = describe(name);
    match (before.as_deref().map(short), after.as_deref().map(short)) {
        (old, new) if old == new => None,
        (Some(old), Some(new)) => Some(format!("moved {name} from {old} to {new}")),
        (None, _) => Some(format!("made {name}")),
        (_, None) => Some(format!("deleted {name}")),
    }
}

type BeforeAndAfter = [Option<String>; 2];

/// The changed files that hold refs.
#[derive(Default)]
struct Refs {
    loose: BTreeMap<String, BeforeAndAfter>,
    packed: Option<BeforeAndAfter>,
}

impl Refs {
    /// Each ref that may have changed, with its ids. A ref's own file counts before its line in `packed-refs`.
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

fn describe(name: &str) -> String {
    match name.split_once('/') {
        Some(("heads", branch)) => format!("branch {branch}"),
        Some(("tags", tag)) => format!("tag {tag}"),
        Some(("remotes", remote)) => remote.into(),
        _ => format!("refs/{name}"),
    }
}

fn short(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}
