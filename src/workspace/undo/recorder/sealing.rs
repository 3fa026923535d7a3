//! Ending a stretch of changes: recording what it has left at each path.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{FileId, KeepBy, Recorder, Terms};
use crate::{
    sandbox::is_open_for_writing,
    store::access,
    workspace::undo::{
        git_folder,
        record::Line,
        state::{Content, Difference, Differences, Stamp},
    },
};

/// What a call leaves in this many small files is copied, to show in a diff and to recognise under another stamp.
const MOST_SAMPLES: usize = 200;
const LARGEST_SAMPLE: u64 = 1 << 20;

impl Recorder {
    /// Returns what has happened since the last seal. If `has_writers`, some command is still running.
    pub fn seal(&mut self, has_writers: bool) -> io::Result<Differences> {
        self.foreign_writes.catch_up(None);
        let still_open = if has_writers { self.files_still_open() } else { Vec::new() };
        let opened = self.files.iter().filter(|(_, known)| known.opened.is_some());
        for file in Vec::from_iter(opened.map(|(file, _)| *file)) {
            self.note_closed(file);
        }
        self.foreign_writes.finish_all();
        self.newly_watched.clear();
        self.still_watched.clear();
        let mut differences = Differences::default();
        for (path, before) in std::mem::take(&mut self.unsealed) {
            let after = self.state_at(&path);
            differences.insert(path, Difference { before, after });
        }
        self.take_samples(&mut differences);
        for (path, difference) in &differences {
            self.pending
                .push(Line::Now { path: path.as_path().into(), state: difference.after.clone() });
        }
        self.shared_inodes = None;
        if !has_writers {
            self.kept_by_link.clear();
            self.origins_of_removed.clear();
        }
        self.resume_writes(&still_open);
        self.flush()?;
        Ok(differences)
    }

    /// The files that a running command opened for writing and has not closed.
    pub fn files_still_open(&self) -> Vec<PathBuf> {
        let opened = self.files.values().filter(|known| known.opened.is_some());
        let names = opened.filter_map(|known| known.names.first());
        names.filter(|name| is_open_for_writing(name) != Some(false)).cloned().collect()
    }

    /// Goes on recording files that a command opened before this stretch began, and may write at any time.
    pub fn resume_writes(&mut self, paths: &[PathBuf]) {
        let mut terms = Terms { may_lose: true, ..Terms::default() };
        for path in paths {
            if let Ok(Some(file)) = self.look_with_other_names(path, &mut terms) {
                drop(self.keep(path, file, KeepBy::Copy, &terms));
                self.note_opened(path);
            }
        }
    }

    /// After an undo: takes the links to restored files out of the store, since a write to one would change the other.
    pub fn release_restored_files(&mut self) {
        self.kept.clear_staged();
        let mut samples_left = MOST_SAMPLES;
        for file in Vec::from_iter(self.files.keys().copied()) {
            let known = self.known(file);
            let (number, name) = (known.number, known.names[0].clone());
            if let Some(place) = self.kept.find(Content::Numbered(number))
                && place.metadata().is_ok_and(|kept| FileId::of(&kept) == file)
            {
                drop(fs::remove_file(place));
                self.known(file).needs_keeping = true;
                if samples_left > 0 && self.sample(&name) {
                    samples_left -= 1;
                }
            }
        }
    }

    /// Copies what is worth copying. A file that has its old bytes again gets its old number again.
    fn take_samples(&mut self, differences: &mut Differences) {
        let mut samples_left = MOST_SAMPLES;
        let mut numbers_in_use: HashSet<u64> =
            self.files.values().map(|known| known.number).collect();
        for (path, difference) in differences.iter() {
            let Some(file) = self.file_at(path) else { continue };
            let old = difference
                .before
                .as_ref()
                .and_then(|before| Some((before.number()?, before.stamp()?)));
            let is_index = git_folder::is_index(&self.workspace, path);
            if let Some((old_number, old_stamp)) = old
                && !numbers_in_use.contains(&old_number)
                && old_stamp.size == self.known(file).found.len()
                && (old_stamp.inode == file.inode
                    || is_index
                    || samples_left > 0 && self.is_worth_a_sample(path))
                && let Some(copy) = self.kept.find(Content::Numbered(old_number))
                && copy.metadata().is_ok_and(|copy| copy.nlink() == 1)
                && (old_stamp.inode == file.inode || self.known(file).names.len() == 1)
                && git_folder::has_same_content(&self.workspace, &copy, path)
            {
                let known = self.known(file);
                known.number = old_number;
                numbers_in_use.insert(old_number);
                let is = Stamp::of(&known.found);
                self.pending.push(Line::Same { was: old_stamp, is });
            } else if (samples_left > 0 || is_index) && self.sample(path) {
                samples_left = samples_left.saturating_sub(1);
            }
        }
        for (path, difference) in differences {
            difference.after = self.state_at(path);
        }
    }

    fn is_worth_a_sample(&mut self, path: &Path) -> bool {
        let Some(file) = self.file_at(path) else { return false };
        let known = self.known(file);
        let is_small_source = !known.is_generated && known.found.len() <= LARGEST_SAMPLE;
        match git_folder::split(&self.workspace, path) {
            Some((_, inner)) => {
                inner.ends_with("index")
                    || is_small_source && !git_folder::is_in_object_store(inner)
            }
            None => is_small_source,
        }
    }

    /// Returns whether it made a copy.
    fn sample(&mut self, path: &Path) -> bool {
        let Some(file) = self.file_at(path).filter(|_| self.is_worth_a_sample(path)) else {
            return false;
        };
        let known = self.known(file);
        let (number, stamp) = (known.number, Stamp::of(&known.found));
        let place = self.kept.place_for(number, false);
        let is_unchanged =
            || access::metadata(path).is_ok_and(|now| now.as_ref().map(Stamp::of) == Some(stamp));
        let is_copied = !place.exists()
            && self
                .room
                .check_budget(stamp.size, true)
                .and_then(|()| self.room.check_disk(stamp.size))
                .is_ok()
            && self.kept.copy(path, &place, &CancellationToken::new()).is_ok();
        if is_copied && !is_unchanged() {
            // Someone else has saved it meanwhile, and their bytes must not pass for the turn's.
            drop(fs::remove_file(&place));
            return false;
        }
        if is_copied {
            self.room.take(stamp.size, true);
            self.known(file).needs_keeping = false;
        }
        is_copied
    }
}
