//! Finding a mask that a command has written to a file. The credential that it stands for may be gone then.

use std::{
    collections::HashSet,
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints, FirstStates, git_folder,
    state::{Stamp, State},
};
use crate::{sync::Locked, text::mask, workspace::read::open_regular};

const LARGEST_TEXT: u64 = 16 << 20;
/// A file with a NUL this near its start is not text, and the rest is not read.
const START_OF_A_FILE: u64 = 8 << 10;

impl Checkpoints {
    /// Returns the first file that holds a mask more often than before, with that mask.
    pub fn find_written_mask(
        &self,
        FirstStates(states): &FirstStates,
    ) -> Option<(PathBuf, String)> {
        let kept = self.progress.locked().recorder.as_ref().map(|recorder| recorder.kept.clone());
        let old_stamps =
            HashSet::<_>::from_iter(states.values().flatten().filter_map(State::stamp));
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
            if let Some(mask) = mask::added(&old_text, &after) {
                return Some((path.clone(), mask));
            }
        }
        None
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
