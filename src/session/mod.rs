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
    event::Message,
    policy::Intake,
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
    intake: Intake,
    loaded: Vec<String>,
}

impl Session {
    pub fn new(sessions: &Path, workspace: &Path) -> Self {
        let id = store::new_id();
        let opening = Record::Start {
            time: jiff::Timestamp::now(),
            workspace: workspace.display().to_string(),
        };
        let journal = Journal::new(sessions.join(&id).with_extension("jsonl"), FORMAT);
        let log = Log {
            journal,
            opening: Some(opening),
            records: Vec::new(),
            intake: Intake::default(),
            loaded: Vec::new(),
        };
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
        log.take_in(record);
        written
    }

    pub fn transcript(&self) -> Transcript {
        Transcript(self.log.locked().records.clone())
    }

    pub fn intake(&self) -> Intake {
        self.log.locked().intake.clone()
    }

    /// The deferred tools that the model has found or called, oldest first.
    pub fn loaded_tools(&self) -> Vec<String> {
        self.log.locked().loaded.clone()
    }

    /// What happened since the user last spoke.
    pub fn receipt(&self) -> Receipt {
        let log = self.log.locked();
        let start = log.records.iter().rposition(|record| matches!(**record, Record::User { .. }));
        Receipt::of(&self.id, &log.records[start.unwrap_or(0)..])
    }
}

impl Log {
    fn take_in(&mut self, record: Record) {
        if let Some(admitted) = record.admitted() {
            self.intake.flags.extend_from_slice(admitted.flags());
            self.intake.has_outside |= admitted.origin().is_outside();
            self.intake.has_sensitive |= admitted.origin().is_local();
        }
        if let Some(call) = record.call() {
            self.intake.has_sensitive |= call.sensitive;
            for tool in &call.loads {
                self.loaded.extend((!self.loaded.contains(tool)).then(|| tool.clone()));
            }
        }
        self.records.push(record.into());
    }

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
