//! Saving a file's old bytes, within the storage budget.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{FileId, RecordOptions, Recorder};
use crate::workspace::undo::{
    record::{UndoLine, is_disk_full},
    state::ContentId,
};

/// How to save a file's old bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SaveBy {
    /// A hard link, for a file that is about to be removed or replaced. It falls back to a copy.
    Link,
    /// A copy, for a file that is about to be written in place.
    Copy,
}

/// The reason why a change was not made.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    /// The change itself failed, as it would have without undo.
    #[error(transparent)]
    Failed(#[from] io::Error),
    /// The record or the old content could not be written.
    #[error("the change cannot be recorded for undo: {0}")]
    Unrecorded(#[source] io::Error),
    /// What the change would destroy cannot be saved, and the user has not agreed to lose it.
    #[error("its old content cannot be saved for undo: {source}")]
    NoRoom { path: PathBuf, size: u64, source: io::Error },
}

impl Recorder {
    /// Saves a file that is about to be removed, unless its bytes survive under another hard link.
    pub(super) fn save_if_last_name(
        &mut self,
        path: &Path,
        file: Option<FileId>,
        options: &RecordOptions<'_>,
    ) -> Result<Option<(FileId, PathBuf)>, ChangeError> {
        let last = file.filter(|&file| self.known(file).names.len() == 1);
        last.map_or(Ok(None), |file| self.save(path, file, SaveBy::Link, options))
    }

    /// Saves the file's bytes, if they need saving. Returns the file and the link, if it was saved
    /// by a hard link.
    pub(super) fn save(
        &mut self,
        path: &Path,
        file: FileId,
        save_by: SaveBy,
        options: &RecordOptions<'_>,
    ) -> Result<Option<(FileId, PathBuf)>, ChangeError> {
        let known = self.known(file);
        if !std::mem::take(&mut known.needs_saving) {
            return Ok(None);
        }
        let (number, is_generated, size) = (known.number, known.is_generated, known.metadata.len());
        let may_have_a_copy = known.may_have_a_copy;
        // A link to a file that also exists elsewhere, as in pnpm's store, takes no space.
        let link_cost = if known.metadata.nlink() > 1 { 0 } else { size };
        if may_have_a_copy && self.saved.find(ContentId::Numbered(number)).is_some() {
            return Ok(None);
        }
        let copy_path = self.saved.path_for(number, is_generated);
        let is_linked = save_by == SaveBy::Link
            && self.quota.check_budget(link_cost, is_generated).is_ok()
            && self.saved.link(path, &copy_path).is_ok();
        let mut outcome = Ok(());
        if !is_linked {
            let checked = self.quota.check_copy(size, is_generated);
            outcome = checked.and_then(|()| self.saved.copy(path, &copy_path, &options.cancel));
        }
        if outcome.is_ok() && options.must_sync {
            outcome = self.saved.sync(&copy_path);
        }
        let Err(error) = outcome else {
            self.quota.take(if is_linked { link_cost } else { size }, is_generated);
            if is_linked {
                self.saved_by_link.insert(file, copy_path.clone());
            }
            return Ok(is_linked.then_some((file, copy_path)));
        };
        drop(std::fs::remove_file(copy_path));
        let cannot_be_saved =
            is_disk_full(&error) || error.kind() == io::ErrorKind::PermissionDenied;
        if cannot_be_saved && (is_generated || options.may_lose) {
            self.pending.push(UndoLine::Lost { path: path.into(), content: number });
            return Ok(None);
        }
        self.known(file).needs_saving = true;
        Err(match error.kind() {
            _ if cannot_be_saved => ChangeError::NoRoom { path: path.into(), size, source: error },
            io::ErrorKind::Interrupted => ChangeError::Failed(error),
            _ => ChangeError::Unrecorded(error),
        })
    }

    /// Returns how many bytes one snapshot may copy.
    pub fn snapshot_limit(&self) -> u64 {
        self.quota.snapshot_limit()
    }

    /// Returns how many bytes the record and its saved contents take up.
    pub fn size(&self) -> u64 {
        self.quota.taken() + self.writer.size()
    }
}
