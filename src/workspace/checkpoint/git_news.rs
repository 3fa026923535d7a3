//! Saying what happened in a repository, from the changes to its git folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    kept::Kept,
    state::{Difference, Differences, State},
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
    let mut news = Vec::new();
    let mut has_changed_index = false;
    for path in changed {
        let difference = &differences[*path];
        let read = |state: &Option<State>| {
            let bytes = fs::read(kept.source_of(path, state.as_ref()?)?).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let inner = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
        let has_reflog = || {
            folder.join("logs").join(&*inner).exists()
                || differences.contains_key(&folder.join("logs").join(&*inner))
        };
        if difference.is_of_a_folder() {
            continue;
        } else if let Some(name) = inner.strip_prefix("logs/refs/") {
            news.extend(from_reflog(name, read(&difference.before), read(&difference.after)));
        } else if let Some(name) = inner.strip_prefix("refs/").filter(|_| !has_reflog()) {
            news.extend(from_ref_alone(
                name,
                difference,
                differences.contains_key(&folder.join("packed-refs")),
            ));
        } else if path.ends_with("HEAD") && !inner.contains("logs/") && !inner.starts_with("refs/")
        {
            let head = read(&difference.after).unwrap_or_default();
            news.push(match head.trim().strip_prefix("ref: refs/heads/") {
                Some(branch) => format!("switched to {branch}"),
                None => format!("HEAD detached at {}", short(&head)),
            });
        }
        has_changed_index |= path.ends_with("index");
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
            _ => format!("moved {} from {old} to {new} ({action})", describe(name)),
        });
    }
    news
}

/// Tags have no log. A ref whose file goes while `packed-refs` changes may only have been packed.
fn from_ref_alone(name: &str, difference: &Difference, may_be_packed: bool) -> Option<String> {
    let verb = match (&difference.before, &difference.after) {
        (None, _) => "made",
        (_, None) if may_be_packed => return None,
        (_, None) => "deleted",
        _ => "moved",
    };
    Some(format!("{verb} {}", describe(name)))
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
