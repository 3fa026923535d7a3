//! Following a file from when a command opens it for writing until it is closed, to learn whether others write it too.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::{FileId, Recorder};
use crate::{
    sandbox::{Watch, Writers, is_open_for_writing, stays_open_for_writing},
    store::access,
    workspace::undo::{
        record::Line,
        state::{Content, Stamp},
    },
};

/// Each watch is one of the user's, so after this many new ones, those of closed files are given back.
const WATCHES_AT_A_TIME: usize = 256;
/// A change this soon after the command's own open is taken for the command's, where nothing shows who made it.
const SAME_MOMENT: Duration = Duration::from_millis(20);

/// A file that a command may have open for writing.
#[derive(Clone, Copy)]
pub(super) struct Opened {
    /// Its number and its time of change when it was first opened.
    number: u64,
    changed: (i64, i64),
    last_opened: SystemTime,
    sight: Sight,
}

/// How a write by someone else would be noticed.
#[derive(Clone, Copy)]
enum Sight {
    Watched(Watch),
    Unwatched,
    /// It is in the sandbox's private layer, where nobody else writes.
    Unneeded,
}

impl Recorder {
    pub(super) fn note_opened(&mut self, path: &Path) {
        let Some(file) = self.file_at(path) else { return };
        let sight = match self.known(file).opened.map(|opened| opened.sight) {
            None if self.workspace.is_private(path) => Sight::Unneeded,
            // With one of its descriptors uncounted, the command's own writes would pass for another's.
            Some(sight @ (Sight::Unwatched | Sight::Unneeded)) => sight,
            None | Some(Sight::Watched(_)) => {
                // A watch needs the right to read.
                access::with_owner_access(path, || self.foreign_writes.note_opened(path))
                    .map_or(Sight::Unwatched, Sight::Watched)
            }
        };
        self.follow(file, sight);
    }

    /// For a file that was opened before it had this name. If it is still open, that is taken for one descriptor.
    pub(super) fn note_opened_unseen(&mut self, path: &Path) {
        self.note_opened(path);
        if let Some(file) = self.file_at(path)
            && is_open_for_writing(path) == Some(false)
        {
            self.note_closed(file);
        }
    }

    fn follow(&mut self, file: FileId, sight: Sight) {
        let (new_number, last_opened) = (self.new_number(), SystemTime::now());
        let known = self.known(file);
        if let Some(opened) = &mut known.opened {
            (opened.last_opened, opened.sight) = (last_opened, sight);
            return;
        }
        let changed = (known.found.ctime(), known.found.ctime_nsec());
        known.opened = Some(Opened { number: known.number, changed, last_opened, sight });
        known.number = new_number;
        if matches!(sight, Sight::Watched(_)) {
            self.newly_watched.push(file);
        }
    }

    /// A file that has been closed needs no watch, since any later write changes its stamp.
    pub(super) fn catch_up_with_writers(&mut self) {
        self.foreign_writes.catch_up(None);
        if self.newly_watched.len() < WATCHES_AT_A_TIME {
            return;
        }
        let mut watched = std::mem::take(&mut self.still_watched);
        watched.append(&mut self.newly_watched);
        for file in watched {
            match self.watch_of(file).map(|watch| self.foreign_writes.writers(watch)) {
                Some(Writers::NoOtherSeen) => self.note_closed(file),
                Some(_) => self.still_watched.push(file),
                None => {}
            }
        }
        self.foreign_writes.finish_idle_folders();
    }

    /// After weir itself has changed a file.
    pub(super) fn pass_over_own_events(&mut self, file: Option<FileId>) {
        if let Some(watch) = file.and_then(|file| self.watch_of(file)) {
            self.foreign_writes.catch_up(Some(watch));
        }
    }

    pub(super) fn note_closed(&mut self, file: FileId) {
        let name = self.known(file).names[0].clone();
        // Where someone else has put another file there, undo will find that the stamp does not fit.
        let found =
            access::metadata(&name).ok().flatten().filter(|found| FileId::of(found) == file);
        let is_shared =
            found.as_ref().is_some_and(|found| self.has_another_writer(file, &name, found));
        self.stop_watching(file);
        let known = self.known(file);
        let (Some(opened), Some(found)) = (known.opened.take(), found) else { return };
        let is_untouched = opened.changed == (found.ctime(), found.ctime_nsec())
            && Stamp::of(&known.found) == Stamp::of(&found);
        known.found = found;
        if !is_untouched && is_shared {
            self.disturbed.insert(name.clone());
            self.pending.push(Line::Shared { path: name.as_path().into() });
        }
        if is_untouched && self.kept.find(Content::Numbered(opened.number)).is_none() {
            self.known(file).number = opened.number;
        }
    }

    /// Whether someone else has, or may have, written a file that a command has opened. `found` is the file as it is now.
    pub(super) fn has_another_writer(&self, file: FileId, path: &Path, found: &Metadata) -> bool {
        let Some(known) = self.files.get(&file) else { return false };
        let Some(opened) = known.opened else { return false };
        let writers = match opened.sight {
            Sight::Watched(watch) => self.foreign_writes.writers(watch),
            Sight::Unwatched => Writers::Unknown,
            Sight::Unneeded => Writers::OnlyTheCommand,
        };
        let has_changed_later = time_of_change(found) > opened.last_opened + SAME_MOMENT
            && Stamp::of(found) != Stamp::of(&known.found);
        match writers {
            Writers::OnlyTheCommand => false,
            Writers::NoOtherSeen => {
                (known.is_stray || has_changed_later) && stays_open_for_writing(path) == Some(true)
            }
            Writers::SomeoneElseToo => true,
            Writers::Unknown => has_changed_later,
        }
    }

    pub(super) fn stop_watching(&mut self, file: FileId) {
        if let Some(watch) = self.watch_of(file) {
            self.foreign_writes.finish(watch);
        }
    }

    fn watch_of(&self, file: FileId) -> Option<Watch> {
        match self.files.get(&file)?.opened?.sight {
            Sight::Watched(watch) => Some(watch),
            Sight::Unwatched | Sight::Unneeded => None,
        }
    }
}

fn time_of_change(found: &Metadata) -> SystemTime {
    let seconds = found.ctime().try_into().unwrap_or_default();
    UNIX_EPOCH + Duration::new(seconds, found.ctime_nsec() as u32)
}
