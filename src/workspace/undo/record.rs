//! The stored record of one turn's changes, or of one undo: an append-only file of JSON lines.
//!
//! The names of the serialised fields and variants are the file format. A parameter named
//! `checkpoints` is the project's checkpoint folder.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use serde::{Deserialize, Serialize};

use super::{
    comparison::TreeSnapshot,
    state::{FileStamp, PathState, StoredPath},
};
use crate::{
    session::LogPosition,
    store::{self, Journal, JournalFormat},
    text::mask,
};

/// The file format. Version 1 had only comparisons, and its lines still mean the same.
const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.checkpoint", version: 2 };
const ID_FORMAT: &str = "%Y%m%d-%H%M%S-%9f";

/// The folder of record files, within a project's checkpoint folder.
pub const RECORDS_FOLDER: &str = "turns";
/// A file that reserves disk space. It is deleted when the disk is full, so that an undo can still
/// be recorded.
const RESERVE_FILE: &str = "reserve";
const SMALLEST_RESERVE: u64 = 128 << 10;

/// The first line of a record, which says which turn or undo it belongs to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecordHeader {
    pub time: Timestamp,
    /// The name that `/undo` shows for the turn.
    pub label: String,
    /// The id of the record that this one reverts, if it is an undo or a redo.
    pub undoes: Option<String>,
    #[serde(default)]
    pub session: Option<String>,
    /// The session's position when the turn began. Unlike the clock, that never goes backwards.
    #[serde(default)]
    pub position: Option<LogPosition>,
    /// Whether undo picks this record only when no other is left. Otherwise a job that keeps
    /// writing would block the undo of every earlier turn.
    #[serde(default)]
    pub comes_last: bool,
}

/// One line of a record.
///
/// A change is a `Was` line before it and a `Now` line after it. A comparison is a `Before` line
/// and an `After` line.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum UndoLine {
    Start(RecordHeader),
    /// The state of a path that is about to be changed. It is written before the change, so nothing
    /// is lost if weir is killed.
    Was {
        path: StoredPath,
        state: Option<PathState>,
    },
    /// The state that the changes since the path's last `Was` have left there.
    Now {
        path: StoredPath,
        state: Option<PathState>,
    },
    /// Someone else wrote this file while a command did.
    Shared {
        path: StoredPath,
    },
    /// Someone else has replaced the last file that had the content with this number.
    Replaced {
        content: u64,
    },
    /// The file with the stamp `is` has the same bytes as the one that had the stamp `was`.
    Same {
        was: FileStamp,
        is: FileStamp,
    },
    /// The content with this number was destroyed at this path, and there was no room to save it.
    Lost {
        path: StoredPath,
        content: u64,
    },
    /// This folder counted as generated when a path in it was changed.
    Generated {
        folder: StoredPath,
    },
    /// The workspace at the start of a comparison.
    Before {
        snapshot: TreeSnapshot,
    },
    /// The workspace at the end of a comparison.
    After {
        snapshot: TreeSnapshot,
        by: ChangedBy,
    },
    /// Something that the turn did which undo cannot revert, such as a push.
    Beyond {
        what: String,
    },
    /// An undo has begun. It is unfinished unless `Finished` follows.
    Restoring,
    /// An attempt to undo ran to its end, but could not restore every path.
    Failed,
    Finished,
    /// In version 1: a file that a tool changed outside what comparisons cover.
    Unheld {
        path: String,
    },
    /// In version 1: a file that a tool wrote through its hard links.
    Linked {
        path: PathBuf,
        links: HardLinks,
    },
}

/// Who made the changes that a comparison found. Only version 1 wrote `Weir` and `Command`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangedBy {
    Weir,
    Command,
    Anyone,
}

/// A file's inode and link count. While these stay the same, so does its set of hard links.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardLinks {
    inode: u64,
    count: u64,
}

impl HardLinks {
    /// Returns the inode and link count of the file at `path`, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self { inode: metadata.ino(), count: metadata.nlink() })
    }
}

/// An open record. It appends lines, and its lock stops other weir processes from undoing or
/// pruning the record meanwhile.
pub struct RecordWriter {
    journal: Journal,
    reserve: PathBuf,
}

impl RecordWriter {
    /// Creates a record with a new id, and writes its header.
    pub fn start(checkpoints: &Path, mut header: RecordHeader) -> io::Result<Self> {
        header.label = mask::apply(&header.label).into_owned();
        // Ids must sort in the order of the turns, even after the clock has been set back.
        let newest = UndoRecord::ids(checkpoints).iter().rev().find_map(|id| time_of_id(id));
        let after_newest =
            newest.and_then(|time| time.checked_add(SignedDuration::from_nanos(1)).ok());
        let id =
            after_newest.unwrap_or_default().max(Timestamp::now()).strftime(ID_FORMAT).to_string();
        let mut writer = Self::resume(checkpoints, &id);
        writer.append(&[UndoLine::Start(header)])?;
        Ok(writer)
    }

    /// Opens the record with this id, to append to it.
    pub fn resume(checkpoints: &Path, id: &str) -> Self {
        let journal = Journal::exclusive(UndoRecord::path(checkpoints, id), FORMAT);
        Self { journal, reserve: checkpoints.join(RESERVE_FILE) }
    }

    /// Returns the record's id, which is its file name without the extension.
    pub fn id(&self) -> String {
        self.journal.path().file_stem().unwrap_or_default().to_string_lossy().into()
    }

    /// Appends lines to the record. If the disk is full, it deletes the reserve and tries again.
    pub fn append(&mut self, lines: &[UndoLine]) -> io::Result<()> {
        match self.journal.append_verbatim(lines) {
            Err(error) if is_disk_full(&error) && fs::remove_file(&self.reserve).is_ok() => {
                self.journal.append_verbatim(lines)
            }
            written => written,
        }
    }

    /// Reserves enough disk space to record an undo of this record, if that much is free.
    pub fn top_up_reserve(&self) {
        let needed = SMALLEST_RESERVE.max(2 * self.journal.length());
        if self.reserve.metadata().map_or(true, |reserve| reserve.len() < needed) {
            drop(store::allocate_private(&self.reserve, needed));
        }
    }

    /// Flushes the record to the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.journal.sync()
    }

    /// Returns the record's length in bytes.
    pub fn size(&self) -> u64 {
        self.journal.length()
    }
}

/// Whether `error` means that the disk, a quota or the storage budget is full.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Returns the time in a record's id. That is when the record was started, unless the clock had
/// been set back.
pub fn time_of_id(id: &str) -> Option<Timestamp> {
    let (whole_seconds, nanoseconds) = id.rsplit_once('-')?;
    let time = Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%d-%H%M%S", whole_seconds).ok()?);
    time.ok()?.checked_add(SignedDuration::from_nanos(nanoseconds.parse().ok()?)).ok()
}

/// A record that has been read from its file.
#[derive(Debug)]
pub struct UndoRecord {
    pub id: String,
    pub header: RecordHeader,
    pub lines: Vec<UndoLine>,
}

impl UndoRecord {
    /// Returns the path of a record's file.
    pub fn path(checkpoints: &Path, id: &str) -> PathBuf {
        checkpoints.join(RECORDS_FOLDER).join(format!("{id}.jsonl"))
    }

    /// Returns the ids of all of a project's records, oldest first.
    pub fn ids(checkpoints: &Path) -> Vec<String> {
        let mut ids = BTreeSet::new();
        for file in fs::read_dir(checkpoints.join(RECORDS_FOLDER)).into_iter().flatten().flatten() {
            if let Some(id) = file.file_name().to_string_lossy().strip_suffix(".jsonl") {
                ids.insert(id.to_owned());
            }
        }
        ids.into_iter().collect()
    }

    /// Reads a whole record.
    pub fn read(checkpoints: &Path, id: &str) -> io::Result<Self> {
        let lines =
            Journal::read(&Self::path(checkpoints, id), FORMAT).map_err(io::Error::other)?;
        Ok(Self { id: id.into(), header: header_from(lines.first()), lines })
    }

    /// Reads only a record's header.
    pub fn read_header(checkpoints: &Path, id: &str) -> io::Result<RecordHeader> {
        let first = Journal::read_first(&Self::path(checkpoints, id), FORMAT);
        Ok(header_from(first.map_err(io::Error::other)?.as_ref()))
    }

    /// Whether a process has the record locked at this moment.
    pub fn is_locked(checkpoints: &Path, id: &str) -> bool {
        File::open(Self::path(checkpoints, id))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Whether a running weir process is still appending to the record.
    pub fn is_in_use(checkpoints: &Path, id: &str) -> bool {
        // A child process that is just starting shares the lock for a moment, so check twice.
        Self::is_locked(checkpoints, id) && {
            thread::sleep(Duration::from_millis(50));
            Self::is_locked(checkpoints, id)
        }
    }

    /// Frees the disk space that is reserved for the project's undos.
    pub fn delete_reserve(checkpoints: &Path) {
        drop(fs::remove_file(checkpoints.join(RESERVE_FILE)));
    }

    /// Whether this is an undo that has already failed to restore some path.
    pub fn has_failed(&self) -> bool {
        self.lines.iter().any(|line| matches!(line, UndoLine::Failed))
    }

    /// Whether this is an undo or a redo that was interrupted or has failed.
    pub fn is_unfinished_undo(&self) -> bool {
        let is_finished = self.lines.iter().any(|line| matches!(line, UndoLine::Finished));
        let has_begun = self.lines.len() == 1
            || self.lines.iter().any(|line| matches!(line, UndoLine::Restoring));
        self.header.undoes.is_some() && has_begun && !is_finished
    }

    /// Returns the snapshots of all the record's comparisons.
    pub fn snapshots(&self) -> impl Iterator<Item = &TreeSnapshot> {
        self.lines.iter().filter_map(|line| match line {
            UndoLine::Before { snapshot } | UndoLine::After { snapshot, .. } => Some(snapshot),
            _ => None,
        })
    }
}

fn header_from(first: Option<&UndoLine>) -> RecordHeader {
    match first {
        Some(UndoLine::Start(header)) => header.clone(),
        _ => RecordHeader::default(),
    }
}
