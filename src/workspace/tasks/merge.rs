//! The three-way merge of one file.

use std::{ffi::OsStr, io};

use similar::TextMerge;

use super::base::{Base, Version, VersionKind};

const LARGEST_MERGED: usize = 16 << 20;
const USERS_LABEL: &str = "the user's version";
const TASKS_LABEL: &str = "the task's version";

/// The result of merging the user's and the task's version of one file.
pub struct Merged {
    /// `None` means that there is to be no file. After a conflict this is what the task gets to
    /// work on, with markers if it is text.
    pub version: Option<Version>,
    pub conflict: Option<&'static str>,
}

impl Base {
    /// Merges the two sides' versions of the file at the path `inner`.
    pub fn merge(
        &self,
        inner: &OsStr,
        users: &Option<Version>,
        tasks: &Option<Version>,
    ) -> io::Result<Merged> {
        Ok(merge(&self.ancestor(inner)?, users, tasks))
    }
}

/// Whether a version still has the markers of a conflict that was handed back to the task.
pub fn has_conflict_markers(version: &Option<Version>) -> bool {
    let marker = format!("<<<<<<< {USERS_LABEL}");
    let has_marker = |version: &Version| {
        version
            .bytes
            .split(|&byte| byte == b'\n')
            .any(|line| line.trim_ascii_end() == marker.as_bytes())
    };
    version.as_ref().is_some_and(has_marker)
}

/// Returns the side that has changed, or `None` if each has changed in its own way.
fn changed_side<T: PartialEq>(ancestor: T, users: T, tasks: T) -> Option<T> {
    if tasks == ancestor || tasks == users {
        Some(users)
    } else {
        (users == ancestor).then_some(tasks)
    }
}

/// Merges what each side has made of `ancestor`.
pub fn merge(
    ancestor: &Option<Version>,
    users: &Option<Version>,
    tasks: &Option<Version>,
) -> Merged {
    if let Some(version) = changed_side(ancestor, users, tasks) {
        return Merged { version: version.clone(), conflict: None };
    }
    let conflict =
        |version: &Version, why| Merged { version: Some(version.clone()), conflict: Some(why) };
    match (users, tasks) {
        (Some(users), None) => {
            conflict(users, "the user has changed it, and the task has deleted it")
        }
        (None, Some(tasks)) => {
            conflict(tasks, "the user has deleted it, and the task has changed it")
        }
        (Some(users), Some(tasks)) => merge_files(ancestor.as_ref(), users, tasks)
            .unwrap_or_else(|| conflict(tasks, "both have changed it, and it is not text")),
        (None, None) => Merged { version: None, conflict: None },
    }
}

/// Merges two regular files. Returns `None` for links, and for contents that have no lines to merge.
fn merge_files(ancestor: Option<&Version>, users: &Version, tasks: &Version) -> Option<Merged> {
    let (VersionKind::File { mode: users_mode }, VersionKind::File { mode: tasks_mode }) =
        (users.kind, tasks.kind)
    else {
        return None;
    };
    let ancestor = ancestor.filter(|ancestor| ancestor.kind != VersionKind::Link);
    let kind =
        changed_side(ancestor.map(|ancestor| ancestor.kind), Some(users.kind), Some(tasks.kind));
    // Where both have set a mode, the file must not become readable to more people than either meant.
    let kind =
        kind.flatten().unwrap_or(VersionKind::File { mode: users_mode & (tasks_mode | 0o700) });
    let sides = [ancestor.map_or(&[][..], |ancestor| &ancestor.bytes), &users.bytes, &tasks.bytes];
    if let Some(bytes) = changed_side(sides[0], sides[1], sides[2]) {
        return Some(Merged {
            version: Some(Version { kind, bytes: bytes.into() }),
            conflict: None,
        });
    }
    if sides.iter().any(|bytes| bytes.len() > LARGEST_MERGED || bytes.contains(&0)) {
        return None;
    }
    // With one character for each byte, text in any encoding comes back unchanged.
    let [ancestor, users, tasks] =
        sides.map(|bytes| String::from_iter(bytes.iter().copied().map(char::from)));
    let mut merged = TextMerge::from_lines(ancestor.as_str(), users.as_str(), tasks.as_str());
    merged.labels("the base", USERS_LABEL, TASKS_LABEL);
    let bytes = merged.to_string().chars().map(|character| character as u8).collect();
    let conflict = merged.is_conflicted().then_some("both have changed the same lines");
    Some(Merged { version: Some(Version { kind, bytes }), conflict })
}
