//! Finding a mask that a command has written to a file. The credential behind the mask may then
//! have been overwritten.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsStr,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints, FirstStates, git_folder,
    state::{FileStamp, PathState},
};
use crate::{
    sandbox::git,
    sync::Locked,
    text::mask,
    workspace::{read::open_regular, secrets::has_secret_name},
};

const LARGEST_TEXT: u64 = 16 << 20;
/// A file with a NUL within this many bytes of its start is binary, and is not read further.
const BINARY_PROBE: u64 = 8 << 10;

impl Checkpoints {
    /// Returns the first file that has gained a mask, with that mask. A harmless copy of one does
    /// not count.
    pub fn find_written_mask(
        &self,
        FirstStates(states): &FirstStates,
    ) -> Option<(PathBuf, String)> {
        let saved =
            self.recording.locked().recorder.as_ref().map(|recorder| recorder.saved.clone());
        let old_stamps =
            HashSet::<_>::from_iter(states.values().flatten().filter_map(PathState::stamp));
        let mut is_in_repository = HashMap::new();
        for (path, before) in states {
            let is_git_object = git_folder::split(&self.workspace, path)
                .is_some_and(|(_, inner)| git_folder::is_in_object_store(inner));
            if is_git_object {
                continue;
            }
            let Some(after) = read_text(path).filter(|text| mask::find_in(text).is_some()) else {
                continue;
            };
            // A file that has only been moved to a free name has destroyed nothing.
            let has_old_stamp = |metadata| old_stamps.contains(&FileStamp::of(&metadata));
            if before.is_none() && path.symlink_metadata().is_ok_and(has_old_stamp) {
                continue;
            }
            let copy = saved.as_ref().zip(before.as_ref());
            let copy = copy.and_then(|(saved, before)| saved.source_of(path, before));
            let old_text = copy.and_then(|copy| read_text(&copy)).unwrap_or_default();
            if let Some(mask) = mask::find_added(&old_text, &after)
                && (self.had_credential(path, before, &old_text)
                    || !*is_in_repository
                        .entry(mask.clone())
                        .or_insert_with(|| self.is_in_repository(&mask, states)))
            {
                return Some((path.clone(), mask));
            }
        }
        None
    }

    /// Whether the file had a credential in it before. It is assumed to have had one if its old
    /// text is not available.
    fn had_credential(&self, path: &Path, before: &Option<PathState>, old_text: &str) -> bool {
        let had_content =
            before.as_ref().and_then(PathState::stamp).is_some_and(|stamp| stamp.size > 0);
        had_content
            && (old_text.is_empty()
                || mask::apply(old_text) != old_text
                || path.file_name().is_some_and(has_secret_name))
    }

    /// Whether `mask` occurs in the history, or in a file that the command has not touched. It may
    /// then simply have been copied.
    fn is_in_repository(&self, mask: &str, touched: &BTreeMap<PathBuf, Option<PathState>>) -> bool {
        let root = self.workspace.root();
        let search = ["grep", "--untracked", "--files-with-matches", "-z", "--fixed-strings", mask];
        let files = git(root, &search).unwrap_or_default();
        let mut files = files.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        let log = "log --all -1 --no-textconv --no-show-signature --format=%H -S";
        let in_history = Vec::from_iter(log.split(' ').chain([mask]));
        files.any(|name| !touched.contains_key(&root.join(OsStr::from_bytes(name))))
            || git(root, &in_history).is_ok_and(|commit| !commit.is_empty())
    }
}

fn read_text(path: &Path) -> Option<String> {
    if path.is_symlink() {
        return None;
    }
    let file = open_regular(path).ok()?;
    let mut bytes = Vec::with_capacity(BINARY_PROBE as usize);
    (&file).take(BINARY_PROBE).read_to_end(&mut bytes).ok()?;
    if bytes.contains(&0) {
        return None;
    }
    file.take(LARGEST_TEXT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
