//! Watching a file from when a command opens it for writing until it is closed, to learn whether
//! someone else writes it too.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::{FileId, Recorder};
use crate::{
    sandbox::{FileWatch, FileWriters, is_open_for_writing, stays_open_for_writing},
    store::access,
    workspace::undo::{
        record::UndoLine,
        state::{ContentId, FileStamp},
    },
};

/// After this many new inotify watches, those of closed files are released, because each counts
/// against the user's limit.
const WATCHES_AT_A_TIME: usize = 256;
/// If nothing shows who made a change, one this soon after the command opened the file counts as
/// the command's.
const SAME_MOMENT: Duration = Duration::from_millis(20);

/// A file that a command may have open for writing.
#[derive(Clone, Copy)]
pub(super) struct OpenForWriting {
    /// The file's content number when it was first opened.
    number: u64,
    /// The file's change time when it was first opened.
    changed: (i64, i64),
    last_opened: SystemTime,
    detection: WriteDetection,
}

/// How a write by someone else would be noticed.
#[derive(Clone, Copy)]
enum WriteDetection {
    Watched(FileWatch),
    Unwatched,
    /// The file is in the private layer, where nobody else writes.
    Unneeded,
}

impl Recorder {
    /// Starts watching a file that a command has just opened for writing.
    pub(super) fn note_opened(&mut self, path: &Path) {
        let Some(file) = self.file_at(path) else { return };
        let detection = match self.known(file).opened.map(|opened| opened.detection) {
            None if self.workspace.is_in_private_layer(path) => WriteDetection::Unneeded,
            // If one of the command's descriptors went uncounted, its own writes would look like
            // someone else's.
            Some(detection @ (WriteDetection::Unwatched | WriteDetection::Unneeded)) => detection,
            None | Some(WriteDetection::Watched(_)) => {
                // Adding a watch needs read permission.
                access::with_owner_access(path, || self.foreign_writes.note_opened(path))
                    .map_or(WriteDetection::Unwatched, WriteDetection::Watched)
            }
        };
        self.mark_open(file, detection);
    }

    /// Starts watching a file that was opened before it had this name. If it is still open, that
    /// counts as one descriptor.
    pub(super) fn note_opened_earlier(&mut self, path: &Path) {
        self.note_opened(path);
        if let Some(file) = self.file_at(path)
            && is_open_for_writing(path) == Some(false)
        {
            self.note_closed(file);
        }
    }

    /// Marks a file as open for writing. On the first open, its bytes get a new content number.
    fn mark_open(&mut self, file: FileId, detection: WriteDetection) {
        let new_number = self.new_number();
        let last_opened = SystemTime::now();
        let known = self.known(file);
        if let Some(opened) = &mut known.opened {
            *opened = OpenForWriting { last_opened, detection, ..*opened };
            return;
        }
        let changed = (known.metadata.ctime(), known.metadata.ctime_nsec());
        known.opened =
            Some(OpenForWriting { number: known.number, changed, last_opened, detection });
        known.number = new_number;
        if matches!(detection, WriteDetection::Watched(_)) {
            self.newly_watched.push(file);
        }
    }

    /// Reads pending inotify events, and now and then releases the watches of closed files. A
    /// closed file needs none, because any later write changes its stamp.
    pub(super) fn catch_up_with_writers(&mut self) {
        self.foreign_writes.process_events(None);
        if self.newly_watched.len() < WATCHES_AT_A_TIME {
            return;
        }
        let mut watched = std::mem::take(&mut self.still_watched);
        watched.append(&mut self.newly_watched);
        for file in watched {
            match self.watch_of(file).map(|watch| self.foreign_writes.writers(watch)) {
                Some(FileWriters::NoOtherSeen) => self.note_closed(file),
                Some(_) => self.still_watched.push(file),
                None => {}
            }
        }
        self.foreign_writes.unwatch_idle_folders();
    }

    /// Discards the inotify events that weir's own change to `file` has caused.
    pub(super) fn skip_own_events(&mut self, file: Option<FileId>) {
        if let Some(watch) = file.and_then(|file| self.watch_of(file)) {
            self.foreign_writes.process_events(Some(watch));
        }
    }

    /// Stops watching a file, and records whether someone else wrote it while it was open.
    pub(super) fn note_closed(&mut self, file: FileId) {
        let name = self.known(file).names[0].clone();
        // If someone else has put another file there, undo will find that the stamp does not match.
        let metadata =
            access::metadata(&name).ok().flatten().filter(|metadata| FileId::of(metadata) == file);
        let is_shared = metadata
            .as_ref()
            .is_some_and(|metadata| self.has_another_writer(file, &name, metadata));
        self.stop_watching(file);
        let known = self.known(file);
        let (Some(opened), Some(metadata)) = (known.opened.take(), metadata) else { return };
        let is_untouched = opened.changed == (metadata.ctime(), metadata.ctime_nsec())
            && FileStamp::of(&known.metadata) == FileStamp::of(&metadata);
        known.metadata = metadata;
        if !is_untouched && is_shared {
            self.disturbed.insert(name.clone());
            self.pending.push(UndoLine::Shared { path: name.as_path().into() });
        }
        if is_untouched && self.saved.find(ContentId::Numbered(opened.number)).is_none() {
            self.known(file).number = opened.number;
        }
    }

    /// Whether someone else has, or may have, written a file that a command has opened. `metadata`
    /// is the file's current metadata.
    pub(super) fn has_another_writer(
        &self,
        file: FileId,
        path: &Path,
        metadata: &Metadata,
    ) -> bool {
        let Some(known) = self.files.get(&file) else { return false };
        let Some(opened) = known.opened else { return false };
        let writers = match opened.detection {
            WriteDetection::Watched(watch) => self.foreign_writes.writers(watch),
            WriteDetection::Unwatched => FileWriters::Unknown,
            WriteDetection::Unneeded => FileWriters::OnlyTheCommand,
        };
        let has_changed_later = time_of_change(metadata) > opened.last_opened + SAME_MOMENT
            && FileStamp::of(metadata) != FileStamp::of(&known.metadata);
        match writers {
            FileWriters::OnlyTheCommand => false,
            FileWriters::NoOtherSeen => {
                (known.is_user_file || has_changed_later)
                    && stays_open_for_writing(path) == Some(true)
            }
            FileWriters::SomeoneElseToo => true,
            FileWriters::Unknown => has_changed_later,
        }
    }

    /// Releases the file's inotify watch, if it has one.
    pub(super) fn stop_watching(&mut self, file: FileId) {
        if let Some(watch) = self.watch_of(file) {
            self.foreign_writes.unwatch(watch);
        }
    }

    fn watch_of(&self, file: FileId) -> Option<FileWatch> {
        match self.files.get(&file)?.opened?.detection {
            WriteDetection::Watched(watch) => Some(watch),
            WriteDetection::Unwatched | WriteDetection::Unneeded => None,
        }
    }
}

fn time_of_change(metadata: &Metadata) -> SystemTime {
    let seconds = metadata.ctime().try_into().unwrap_or_default();
    UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32)
}
