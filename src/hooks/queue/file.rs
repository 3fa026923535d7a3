//! The file in which one weir at a time keeps its [`Backlog`].

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
};

use super::backlog::{Backlog, BacklogChange};
use crate::{
    error::{Error, Result},
    store::{self, Journal, JournalFormat},
};

/// Each line is a list of changes, so that a crash keeps either all of them or none. That is how a
/// cursor never gets ahead of its events.
const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.queue", version: 1 };
/// How far the file may outgrow twice its last rewrite before it is rewritten again.
const SLACK_BYTES: u64 = 1 << 20;

/// The open file of a queue. No other weir can open it until this is dropped.
pub struct QueueFile {
    journal: Journal,
    length_after_rewrite: u64,
    /// The lock is on a file of its own, because a rewrite replaces the journal.
    _lock: File,
}

impl QueueFile {
    /// Opens the file and reads it. Returns `None` if another weir has it.
    pub fn open(path: &Path) -> Result<Option<(Self, Backlog)>> {
        let lock_path = path.with_extension("lock");
        let cannot_lock = |error| Error::io("lock", &lock_path, error);
        let lock = store::append_private(&lock_path).map_err(cannot_lock)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(cannot_lock(error)),
        }
        let mut backlog = Backlog::default();
        for change in Journal::read::<Vec<BacklogChange>>(path, FORMAT)?.into_iter().flatten() {
            backlog.apply(change);
        }
        let journal = Journal::exclusive(path.into(), FORMAT);
        Ok(Some((Self { journal, length_after_rewrite: 0, _lock: lock }, backlog)))
    }

    /// Appends `changes`, and waits until they would survive a power cut.
    pub fn append(&mut self, changes: &[BacklogChange]) -> Result<()> {
        // A cursor may look like a token, and must not be masked. An event masks its own payload.
        let written = self.journal.append_verbatim(&[changes]).and_then(|()| self.journal.sync());
        written.map_err(|error| Error::io("write", self.journal.path(), error))
    }

    /// Whether most of the file may be about work that is finished.
    pub fn is_overgrown(&self) -> bool {
        self.journal.length() > 2 * self.length_after_rewrite + SLACK_BYTES
    }

    /// Replaces the file with one that has only what is in `backlog`.
    pub fn rewrite(&mut self, backlog: &Backlog) -> Result<()> {
        let path = self.journal.path().to_owned();
        let write = || -> io::Result<usize> {
            let mut content = FORMAT.header();
            for change in backlog.as_changes() {
                content += &serde_json::to_string(&[change])?;
                content.push('\n');
            }
            store::replace_private(&path, content.as_bytes())?;
            // Later lines go to the new file, so its name has to survive a power cut too.
            drop(File::open(path.with_file_name("")).and_then(|folder| folder.sync_all()));
            Ok(content.len())
        };
        let length = write().map_err(|error| Error::io("write", &path, error))?;
        self.length_after_rewrite = length as u64;
        self.journal = Journal::exclusive(path, FORMAT);
        Ok(())
    }
}
