//! The record of one turn's changes, or of one undo: a file to which lines are only added.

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
    comparison::Snapshot,
    state::{Stamp, State, StoredPath},
};
use crate::{
    session::Position,
    store::{self, Format, Journal},
    text::mask,
};

/// Version 1 had only comparisons, and its lines still mean what they meant.
const FORMAT: Format<'static> = Format { format: "weir.checkpoint", version: 2 };
const ID_FORMAT: &str = "%Y%m%d-%H%M%S-%9f";

pub const RECORDS: &str = "turns";
/// Disk space that is held back, and given up when the disk is full, so that an undo can still be recorded.
const RESERVE: &str = "reserve";
const SMALLEST_RESERVE: u64 = 128 << 10;

/// What a record is of.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Heading {
    pub time: Timestamp,
    pub label: String,
    /// The record that this one takes back.
    pub undoes: Option<String>,
    #[serde(default)]
    pub session: Option<String>,
    /// How far the session had come when the turn began. Unlike the time, that never goes back.
    #[serde(default)]
    pub position: Option<Position>,
    /// Undo takes it only when nothing else is left, or a job that keeps writing would stand before every earlier turn.
    #[serde(default)]
    pub comes_last: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    Start(Heading),
    /// What is at a path that is about to be changed. It is written first, so that a kill loses nothing.
    Was {
        path: StoredPath,
        state: Option<State>,
    },
    /// What the changes since its last `Was` have left there.
    Now {
        path: StoredPath,
        state: Option<State>,
    },
    /// Someone else wrote this file while a command did.
    Shared {
        path: StoredPath,
    },
    /// Someone else has put another file in place of the last name of the content with this number.
    Replaced {
        content: u64,
    },
    /// A file with the stamp `is` has the bytes of the one that had the stamp `was`.
    Same {
        was: Stamp,
        is: Stamp,
    },
    /// The content with this number was destroyed at this path, and there was no room to keep it.
    Lost {
        path: StoredPath,
        content: u64,
    },
    Generated {
        folder: StoredPath,
    },
    /// The workspace before a change whose author is not known, and after it.
    Before {
        snapshot: Snapshot,
    },
    After {
        snapshot: Snapshot,
        by: By,
    },
    /// Something the turn did that no checkpoint can take back.
    Beyond {
        what: String,
    },
    /// An undo that has begun, and that has yet to be finished unless `Finished` follows.
    Restoring,
    /// An attempt came to its end, but could not restore every path.
    Failed,
    Finished,
    /// In version 1: a file that a tool changed where no comparison looked.
    Unheld {
        path: String,
    },
    /// In version 1: a file that a tool wrote through its hard links.
    Linked {
        path: PathBuf,
        links: Links,
    },
}

/// Who made the changes that a comparison found. Only version 1 took any for a tool's or a command's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    Weir,
    Command,
    Anyone,
}

/// While this stays the same, so do the names that a file has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    inode: u64,
    count: u64,
}

impl Links {
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        Some(Self { inode: found.ino(), count: found.nlink() })
    }
}

/// Adds to a record, and keeps other weirs from undoing or pruning it meanwhile.
pub struct Writer {
    journal: Journal,
    reserve: PathBuf,
}

impl Writer {
    /// `checkpoints` is the project's folder.
    pub fn start(checkpoints: &Path, mut heading: Heading) -> io::Result<Self> {
        heading.label = mask::apply(&heading.label).into_owned();
        // The order of the names is the order of the turns, even after the clock has gone back.
        let newest = Record::ids(checkpoints).iter().rev().find_map(|id| time_of(id));
        let after_newest =
            newest.and_then(|time| time.checked_add(SignedDuration::from_nanos(1)).ok());
        let id =
            after_newest.unwrap_or_default().max(Timestamp::now()).strftime(ID_FORMAT).to_string();
        let mut writer = Self::resume(checkpoints, &id);
        writer.append(&[Line::Start(heading)])?;
        Ok(writer)
    }

    pub fn resume(checkpoints: &Path, id: &str) -> Self {
        let journal = Journal::exclusive(Record::path(checkpoints, id), FORMAT);
        Self { journal, reserve: checkpoints.join(RESERVE) }
    }

    pub fn id(&self) -> String {
        self.journal.path().file_stem().unwrap_or_default().to_string_lossy().into()
    }

    pub fn append(&mut self, lines: &[Line]) -> io::Result<()> {
        match self.journal.append_verbatim(lines) {
            Err(error) if is_disk_full(&error) && fs::remove_file(&self.reserve).is_ok() => {
                self.journal.append_verbatim(lines)
            }
            written => written,
        }
    }

    /// Holds back enough space for the record of an undo of this one, if there is that much.
    pub fn top_up_reserve(&self) {
        let needed = SMALLEST_RESERVE.max(2 * self.journal.length());
        if self.reserve.metadata().map_or(true, |reserve| reserve.len() < needed) {
            drop(store::allocate_private(&self.reserve, needed));
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.journal.sync()
    }

    pub fn size(&self) -> u64 {
        self.journal.length()
    }
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// When the record was started, unless the clock had gone back.
pub fn time_of(id: &str) -> Option<Timestamp> {
    let (whole_seconds, nanoseconds) = id.rsplit_once('-')?;
    let time = Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%d-%H%M%S", whole_seconds).ok()?);
    time.ok()?.checked_add(SignedDuration::from_nanos(nanoseconds.parse().ok()?)).ok()
}

/// A record as it has been read back.
#[derive(Debug)]
pub struct Record {
    pub id: String,
    pub heading: Heading,
    pub lines: Vec<Line>,
}

impl Record {
    pub fn path(checkpoints: &Path, id: &str) -> PathBuf {
        checkpoints.join(RECORDS).join(format!("{id}.jsonl"))
    }

    /// Of all of a project's records, oldest first.
    pub fn ids(checkpoints: &Path) -> Vec<String> {
        let mut ids = BTreeSet::new();
        for file in fs::read_dir(checkpoints.join(RECORDS)).into_iter().flatten().flatten() {
            if let Some(id) = file.file_name().to_string_lossy().strip_suffix(".jsonl") {
                ids.insert(id.to_owned());
            }
        }
        ids.into_iter().collect()
    }

    pub fn read(checkpoints: &Path, id: &str) -> io::Result<Self> {
        let lines =
            Journal::read(&Self::path(checkpoints, id), FORMAT).map_err(io::Error::other)?;
        Ok(Self { id: id.into(), heading: heading_in(lines.first()), lines })
    }

    /// Reads only the start of the file.
    pub fn heading(checkpoints: &Path, id: &str) -> io::Result<Heading> {
        let first = Journal::read_first(&Self::path(checkpoints, id), FORMAT);
        Ok(heading_in(first.map_err(io::Error::other)?.as_ref()))
    }

    pub fn is_locked(checkpoints: &Path, id: &str) -> bool {
        File::open(Self::path(checkpoints, id))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Whether a running weir is still adding to it.
    pub fn is_in_use(checkpoints: &Path, id: &str) -> bool {
        // A child that is just being started shares the lock for a moment.
        Self::is_locked(checkpoints, id) && {
            thread::sleep(Duration::from_millis(50));
            Self::is_locked(checkpoints, id)
        }
    }

    pub fn give_up_reserve(checkpoints: &Path) {
        drop(fs::remove_file(checkpoints.join(RESERVE)));
    }

    pub fn has_failed(&self) -> bool {
        self.lines.iter().any(|line| matches!(line, Line::Failed))
    }

    pub fn is_unfinished_undo(&self) -> bool {
        let is_finished = self.lines.iter().any(|line| matches!(line, Line::Finished));
        let has_begun =
            self.lines.len() == 1 || self.lines.iter().any(|line| matches!(line, Line::Restoring));
        self.heading.undoes.is_some() && has_begun && !is_finished
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.lines.iter().filter_map(|line| match line {
            Line::Before { snapshot } | Line::After { snapshot, .. } => Some(snapshot),
            _ => None,
        })
    }
}

fn heading_in(first: Option<&Line>) -> Heading {
    match first {
        Some(Line::Start(heading)) => heading.clone(),
        _ => Heading::default(),
    }
}
