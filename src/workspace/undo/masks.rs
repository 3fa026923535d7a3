//! Finding a mask that a command has written to a file. The credential that it stands for may be gone then.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsStr,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints, FirstStates, git_folder,
    state::{Stamp, State},
};
use crate::{
    sandbox::git,
    sync::Locked,
    text::mask,
    workspace::{read::open_regular, secrets::has_secret_name},
};

const LARGEST_TEXT: u64 = 16 << 20;
/// A file with a NUL this near its start is not text, and the rest is not read.
const START_OF_A_FILE: u64 = 8 << 10;

impl Checkpoints {
    /// Returns the first file that has gained a mask, with that mask. A harmless copy of one does not count.
    pub fn find_written_mask(
        &self,
        FirstStates(states): &FirstStates,
    ) -> Option<(PathBuf, String)> {
        let kept = self.progress.locked().recorder.as_ref().map(|recorder| recorder.kept.clone());
        let old_stamps =
            HashSet::<_>::from_iter(states.values().flatten().filter_map(State::stamp));
        let mut is_in_repository = HashMap::new();
        for (path, before) in states {
            let is_git_object = git_folder::split(&self.workspace, path)
                .is_some_and(|(_, inner)| git_folder::is_in_object_store(inner));
            if is_git_object {
                continue;
            }
            let Some(after) = text_of(path).filter(|text| mask::find_in(text).is_some()) else {
                continue;
            };
            // A file that has only been moved to a free name has destroyed nothing.
            if before.is_none() && stamp_at(path).is_some_and(|stamp| old_stamps.contains(&stamp)) {
                continue;
            }
            let copy = kept.as_ref().zip(before.as_ref());
            let copy = copy.and_then(|(kept, before)| kept.source_of(path, before));
            let old_text = copy.and_then(|copy| text_of(&copy)).unwrap_or_default();
            if let Some(mask) = mask::added(&old_text, &after)
                && (self.held_a_credential(path, before, &old_text)
                    || !*is_in_repository
                        .entry(mask.clone())
                        .or_insert_with(|| self.is_in_repository(&mask, states)))
            {
                return Some((path.clone(), mask));
            }
        }
        None
    }

    /// It is taken to have, if its old text cannot be had.
    fn held_a_credential(&self, path: &Path, before: &Option<State>, old_text: &str) -> bool {
        let had_content =
            before.as_ref().and_then(State::stamp).is_some_and(|stamp| stamp.size > 0);
        had_content
            && (old_text.is_empty()
                || mask::apply(old_text) != old_text
                || path.file_name().is_some_and(has_secret_name))
    }

    /// A mask that stands in the history, or in a file that the command has not touched, may simply have been copied.
    fn is_in_repository(&self, mask: &str, touched: &BTreeMap<PathBuf, Option<State>>) -> bool {
        let root = self.workspace.root();
        let search = ["grep", "--untracked", "--files-with-matches", "-z", "--fixed-strings", mask];
        let holders = git(root, &search).unwrap_or_default();
        let mut holders = holders.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        let in_history = [
            "log",
            "--all",
            "-1",
            "--no-textconv",
            "--no-show-signature",
            "--format=%H",
            "-S",
            mask,
        ];
        holders.any(|name| !touched.contains_key(&root.join(OsStr::from_bytes(name))))
            || git(root, &in_history).is_ok_and(|commit| !commit.is_empty())
    }
}

fn stamp_at(path: &Path) -> Option<Stamp> {
    Some(Stamp::of(&path.symlink_metadata().ok()?))
}

fn text_of(path: &Path) -> Option<String> {
    if path.is_symlink() {
        return None;
    }
    let file = open_regular(path).ok()?;
    let mut bytes = Vec::with_capacity(START_OF_A_FILE as usize);
    (&file).take(START_OF_A_FILE).read_to_end(&mut bytes).ok()?;
    if bytes.contains(&0) {
        return None;
    }
    file.take(LARGEST_TEXT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
