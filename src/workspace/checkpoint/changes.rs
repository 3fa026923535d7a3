//! Differences between checkpoints, as a person reads them.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints,
    objects::Objects,
    record::Snapshot,
    tree::{Difference, Differences, Kind, State},
};
use crate::{
    event::{Change, Diff, DiffLine},
    policy::Zone,
    workspace::diff,
};

const LARGEST_SHOWN: u64 = 1 << 20;
/// Past this many files, a summary names them without counting their lines.
const MOST_COUNTED: usize = 50;

#[derive(Debug)]
pub struct FileDiff {
    pub diff: Diff,
    /// What the lines do not say: "deleted", "binary", "mode 644 to 755".
    pub notes: Vec<String>,
}

impl Checkpoints {
    pub(super) fn summarise(
        &self,
        objects: &Objects,
        before: &Snapshot,
        after: &Snapshot,
    ) -> io::Result<Vec<Change>> {
        let differences = before.to(after, objects)?;
        let change = |(index, (path, difference)): (usize, (&PathBuf, &Difference))| {
            let diff =
                (index < MOST_COUNTED).then(|| self.file_diff(objects, path, difference).diff);
            Change {
                path: self.workspace.show(path),
                added: diff.as_ref().map_or(0, Diff::added),
                removed: diff.as_ref().map_or(0, Diff::removed),
            }
        };
        Ok(named(&differences).enumerate().map(change).collect())
    }

    pub(super) fn file_diff(
        &self,
        objects: &Objects,
        path: &Path,
        Difference { before, after }: &Difference,
    ) -> FileDiff {
        let is_swap =
            matches!((before, after), (Some(old), Some(new)) if old.is_folder() != new.is_folder());
        let text = |state: &Option<State>| match state.as_ref().map(|state| &state.kind) {
            None => Ok(String::new()),
            Some(Kind::Folder(_)) if is_swap => Ok(String::new()),
            Some(Kind::File(_)) if self.workspace.zone(path) != Zone::Workspace => {
                Err("not shown: it holds secrets")
            }
            Some(Kind::File(Some(id)))
                if objects.size(*id).is_ok_and(|size| size <= LARGEST_SHOWN) =>
            {
                let bytes =
                    objects.get(*id).ok().filter(|bytes| !bytes.contains(&0)).ok_or("binary")?;
                Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
            }
            Some(Kind::File(_) | Kind::Large(_)) => Err("too large to show"),
            Some(Kind::Link(target)) => Ok(format!("a link to {}\n", target.display())),
            Some(Kind::Folder(_) | Kind::Build | Kind::Git) => Err("a folder"),
            Some(Kind::Special | Kind::Unreadable) => Err("not a readable file"),
        };
        let (lines, unshown): (Vec<DiffLine>, _) = match (text(before), text(after)) {
            (Ok(old), Ok(new)) => (diff::lines(&old, &new), None),
            (Err(why), _) | (_, Err(why)) => (Vec::new(), Some(why.to_owned())),
        };
        let what = match (before, after) {
            (None, _) => Some("new".into()),
            (_, None) => Some("deleted".into()),
            (_, Some(new)) if is_swap => {
                Some(if new.is_folder() { "now a folder" } else { "was a folder" }.into())
            }
            (Some(old), Some(new)) => {
                (old.mode != new.mode).then(|| format!("mode {:o} to {:o}", old.mode, new.mode))
            }
        };
        FileDiff {
            diff: Diff { path: self.workspace.show(path), created: before.is_none(), lines },
            notes: what.into_iter().chain(unshown).collect(),
        }
    }
}

/// Those worth a line of their own. A folder that came or went is named only where nothing in it is.
pub(super) fn named(differences: &Differences) -> impl Iterator<Item = (&PathBuf, &Difference)> {
    let next_paths = differences.keys().skip(1).map(Some).chain([None]);
    differences.iter().zip(next_paths).filter_map(|((path, difference), next)| {
        let is_implied = match (&difference.before, &difference.after) {
            (Some(only), None) | (None, Some(only)) => {
                only.is_folder() && next.is_some_and(|next| next.starts_with(path))
            }
            _ => false,
        };
        (!is_implied && !is_build_output(difference)).then_some((path, difference))
    })
}

pub(super) fn is_build_output(Difference { before, after }: &Difference) -> bool {
    [before, after].into_iter().flatten().all(|state| state.kind == Kind::Build)
}
