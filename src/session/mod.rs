//! The append-only log of a conversation. The request, the receipt and `--json` are views of it.

mod receipt;
mod record;
mod spill;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use receipt::Receipt;
pub use record::{CallRecord, Ending, Record};

use crate::{
    error::Result,
    event::{Flag, Message},
    store::{self, Format, Journal},
    sync::Locked,
};

const FORMAT: Format<'static> = Format { format: "weir.session", version: 1 };

pub struct Session {
    id: String,
    /// Where results too long for the conversation are kept.
    spill_folder: PathBuf,
    log: Mutex<Log>,
}

struct Log {
    journal: Journal,
    /// Written with the first record, so that a session in which nothing is said leaves no file.
    opening: Option<Record>,
    records: Vec<Arc<Record>>,
    flags: Vec<Flag>,
}

impl Session {
    pub fn new(sessions: &Path, workspace: &Path) -> Self {
        let id = store::new_id();
        let opening = Record::Start {
            time: jiff::Timestamp::now(),
            workspace: workspace.display().to_string(),
        };
        let journal = Journal::new(sessions.join(&id).with_extension("jsonl"), FORMAT);
        let log = Log { journal, opening: Some(opening), records: Vec::new(), flags: Vec::new() };
        Self { spill_folder: sessions.join(&id), id, log: Mutex::new(log) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The conversation keeps the record even if the disk does not, so that it stays valid and
    /// the receipt stays true.
    pub fn append(&self, record: Record) -> Result<()> {
        let mut log = self.log.locked();
        let written = log.write(&record);
        log.flags.extend_from_slice(record.flags());
        log.records.push(record.into());
        written
    }

    pub fn transcript(&self) -> Transcript {
        Transcript(self.log.locked().records.clone())
    }

    /// Every hit of the scanner in this conversation.
    pub fn flags(&self) -> Vec<Flag> {
        self.log.locked().flags.clone()
    }

    /// What happened since the user last spoke.
    pub fn receipt(&self) -> Receipt {
        let log = self.log.locked();
        let start = log.records.iter().rposition(|record| matches!(**record, Record::User { .. }));
        Receipt::of(&self.id, &log.records[start.unwrap_or(0)..])
    }
}

impl Log {
    fn write(&mut self, record: &Record) -> Result<()> {
        if let Some(opening) = &self.opening {
            self.journal.append(opening)?;
            self.opening = None;
        }
        self.journal.append(record)
    }
}

/// The conversation at one instant.
pub struct Transcript(Vec<Arc<Record>>);

impl Transcript {
    pub fn messages(&self) -> Vec<Message<'_>> {
        self.0.iter().filter_map(|record| record.message()).collect()
    }
}
