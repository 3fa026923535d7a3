//! Finishing a batch of changes, by recording what it has left at each path.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{FileId, RecordOptions, Recorder, SaveBy};
use crate::{
    sandbox::is_open_for_writing,
    store::access,
    workspace::undo::{
        git_folder,
        record::UndoLine,
        state::{ContentId, FileStamp, PathDifference, PathDifferences},
    },
};

/// How many *samples* a batch takes. A sample is a copy of the new content of a small file, which
/// lets a diff show it later and lets undo recognise it under another stamp.
const MAX_SAMPLES: usize = 200;
const LARGEST_SAMPLE: u64 = 1 << 20;

impl Recorder {
    /// Finishes the current batch, and returns what it has changed. `has_writers` says that some
    /// command is still running.
    pub fn finish_batch(&mut self, has_writers: bool) -> io::Result<PathDifferences> {
        self.foreign_writes.process_events(None);
        let still_open = if has_writers { self.files_still_open() } else { Vec::new() };
        let opened = self.files.iter().filter(|(_, known)| known.opened.is_some());
        for file in Vec::from_iter(opened.map(|(file, _)| *file)) {
            self.note_closed(file);
        }
        self.foreign_writes.unwatch_all();
        self.newly_watched.clear();
        self.still_watched.clear();
        let mut differences = PathDifferences::default();
        for (path, before) in std::mem::take(&mut self.batch) {
            let after = self.state_at(&path);
            differences.insert(path, PathDifference { before, after });
        }
        self.take_samples(&mut differences);
        for (path, difference) in &differences {
            self.push_line(UndoLine::Now {
                path: path.as_path().into(),
                state: difference.after.clone(),
            });
        }
        self.shared_inodes = None;
        if !has_writers {
            self.saved_by_link.clear();
            self.origins_of_removed.clear();
        }
        self.resume_writes(&still_open);
        self.flush()?;
        Ok(differences)
    }

    /// Returns the files that a running command has opened for writing and not closed.
    pub fn files_still_open(&self) -> Vec<PathBuf> {
        let opened = self.files.values().filter(|known| known.opened.is_some());
        let names = opened.filter_map(|known| known.names.first());
        names.filter(|name| is_open_for_writing(name) != Some(false)).cloned().collect()
    }

    /// Continues to record files that a command opened before this batch began, and may write at
    /// any time.
    pub fn resume_writes(&mut self, paths: &[PathBuf]) {
        let mut options = RecordOptions { may_lose: true, ..RecordOptions::default() };
        for path in paths {
            if let Ok(Some(file)) = self.record_with_links(path, &mut options) {
                drop(self.save(path, file, SaveBy::Copy, &options));
                self.note_opened(path);
            }
        }
    }

    /// Removes the saved hard links to files that an undo has restored, because a later write to
    /// such a file would change the saved content too.
    pub fn release_restored_files(&mut self) {
        self.saved.clear_staged();
        let mut samples_left = MAX_SAMPLES;
        for file in Vec::from_iter(self.files.keys().copied()) {
            let known = self.known(file);
            let number = known.number;
            let name = known.names[0].clone();
            if let Some(copy_path) = self.saved.find(ContentId::Numbered(number))
                && copy_path.metadata().is_ok_and(|saved| FileId::of(&saved) == file)
            {
                drop(fs::remove_file(copy_path));
                self.known(file).needs_saving = true;
                if samples_left > 0 && self.take_sample(&name) {
                    samples_left -= 1;
                }
            }
        }
    }

    /// Takes samples of the changed files. A file that has its old bytes again gets its old content
    /// number back.
    fn take_samples(&mut self, differences: &mut PathDifferences) {
        let mut samples_left = MAX_SAMPLES;
        let mut numbers_in_use: HashSet<u64> =
            self.files.values().map(|known| known.number).collect();
        for (path, difference) in differences.iter() {
            let Some(file) = self.file_at(path) else { continue };
            let before = difference.before.as_ref();
            let old = before.and_then(|before| before.content_number().zip(before.stamp()));
            let is_index = git_folder::is_index(&self.workspace, path);
            if let Some((old_number, old_stamp)) = old
                && !numbers_in_use.contains(&old_number)
                && old_stamp.size == self.known(file).metadata.len()
                && (old_stamp.inode == file.inode
                    || is_index
                    || samples_left > 0 && self.is_worth_a_sample(path))
                && let Some(copy) = self.saved.find(ContentId::Numbered(old_number))
                && copy.metadata().is_ok_and(|copy| copy.nlink() == 1)
                && (old_stamp.inode == file.inode || self.known(file).names.len() == 1)
                && git_folder::has_same_content(&self.workspace, &copy, path)
            {
                let known = self.known(file);
                known.number = old_number;
                numbers_in_use.insert(old_number);
                let is = FileStamp::of(&known.metadata);
                self.pending.push(UndoLine::Same { was: old_stamp, is });
            } else if (samples_left > 0 || is_index) && self.take_sample(path) {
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
        let is_small_source = !known.is_generated && known.metadata.len() <= LARGEST_SAMPLE;
        match git_folder::split(&self.workspace, path) {
            Some((_, inner)) => {
                inner.ends_with("index")
                    || is_small_source && !git_folder::is_in_object_store(inner)
            }
            None => is_small_source,
        }
    }

    /// Copies the file at `path` if it is worth a sample and there is room. Returns whether it did.
    fn take_sample(&mut self, path: &Path) -> bool {
        let Some(file) = self.file_at(path).filter(|_| self.is_worth_a_sample(path)) else {
            return false;
        };
        let known = self.known(file);
        let (number, stamp) = (known.number, FileStamp::of(&known.metadata));
        let copy_path = self.saved.path_for(number, false);
        let is_unchanged = || {
            access::metadata(path).is_ok_and(|now| now.as_ref().map(FileStamp::of) == Some(stamp))
        };
        if copy_path.exists()
            || self.quota.check_copy(stamp.size, true).is_err()
            || self.saved.copy(path, &copy_path, &CancellationToken::new()).is_err()
        {
            return false;
        }
        if !is_unchanged() {
            // Someone else has written it meanwhile, and their bytes must not count as the turn's.
            drop(fs::remove_file(&copy_path));
            return false;
        }
        self.quota.take(stamp.size, true);
        self.known(file).needs_saving = false;
        true
    }
}
