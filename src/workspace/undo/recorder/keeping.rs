//! Keeping a file's old bytes, within the room that there is.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{FileId, Recorder, Terms};
use crate::workspace::undo::{
    record::{Line, is_disk_full},
    state::Content,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeepBy {
    /// For an inode that is about to lose its name. It falls back to a copy.
    Link,
    /// For one that is about to be written.
    Copy,
}

/// Why a change was not made.
#[derive(Debug, thiserror::Error)]
pub enum NotRecorded {
    /// The change itself failed, as it would have with no record.
    #[error(transparent)]
    Failed(#[from] io::Error),
    #[error("the change cannot be recorded for undo: {0}")]
    Unwritten(#[source] io::Error),
    /// What it would destroy cannot be kept, and the user has not agreed to lose it.
    #[error("its old content cannot be kept for undo: {source}")]
    NoRoom { path: PathBuf, size: u64, source: io::Error },
}

impl Recorder {
    /// Bytes that another name still leads to are not destroyed.
    pub(super) fn keep_if_last_name(
        &mut self,
        path: &Path,
        file: Option<FileId>,
        terms: &Terms<'_>,
    ) -> Result<Option<(FileId, PathBuf)>, NotRecorded> {
        match file {
            Some(file) if self.known(file).names.len() == 1 => {
                self.keep(path, file, KeepBy::Link, terms)
            }
            _ => Ok(None),
        }
    }

    /// Returns the link, if that is how the file was kept.
    pub(super) fn keep(
        &mut self,
        path: &Path,
        file: FileId,
        keep_by: KeepBy,
        terms: &Terms<'_>,
    ) -> Result<Option<(FileId, PathBuf)>, NotRecorded> {
        let known = self.known(file);
        if !std::mem::take(&mut known.needs_keeping) {
            return Ok(None);
        }
        let (number, is_generated, size) = (known.number, known.is_generated, known.found.len());
        let may_have_a_copy = known.may_have_a_copy;
        // A link to a file that lives on elsewhere, as in pnpm's store, takes no space.
        let cost_of_a_link = if known.found.nlink() > 1 { 0 } else { size };
        if may_have_a_copy && self.kept.find(Content::Numbered(number)).is_some() {
            return Ok(None);
        }
        let place = self.kept.place_for(number, is_generated);
        let is_linked = keep_by == KeepBy::Link
            && self.room.check_budget(cost_of_a_link, is_generated).is_ok()
            && self.kept.link(path, &place).is_ok();
        let mut kept = Ok(());
        if !is_linked {
            kept = self
                .room
                .check_budget(size, is_generated)
                .and_then(|()| self.room.check_disk(size))
                .and_then(|()| self.kept.copy(path, &place, &terms.cancel));
        }
        if kept.is_ok() && terms.must_sync {
            kept = self.kept.sync(&place);
        }
        let Err(error) = kept else {
            self.room.take(if is_linked { cost_of_a_link } else { size }, is_generated);
            if is_linked {
                self.kept_by_link.insert(file, place.clone());
            }
            return Ok(is_linked.then_some((file, place)));
        };
        drop(std::fs::remove_file(place));
        let cannot_be_kept =
            is_disk_full(&error) || error.kind() == io::ErrorKind::PermissionDenied;
        if cannot_be_kept && (is_generated || terms.may_lose) {
            self.pending.push(Line::Lost { path: path.into(), content: number });
            return Ok(None);
        }
        self.known(file).needs_keeping = true;
        Err(match error.kind() {
            _ if cannot_be_kept => NotRecorded::NoRoom { path: path.into(), size, source: error },
            io::ErrorKind::Interrupted => NotRecorded::Failed(error),
            _ => NotRecorded::Unwritten(error),
        })
    }

    pub fn room_for_a_comparison(&self) -> u64 {
        self.room.for_a_comparison()
    }

    /// How many bytes the record and what it has kept take up.
    pub fn size(&self) -> u64 {
        self.room.taken() + self.writer.size()
    }
}
