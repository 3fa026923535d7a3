//! The log on disk, what follows from it in memory, and keeping the two level.

use std::{collections::VecDeque, fs::File, io::Write, ops::Range, path::PathBuf, sync::Arc};

use super::{Position, Receipt, Record, Transcript};
use crate::{
    config::Effort,
    error::{Error, Result},
    policy::Intake,
    store::{self, Excerpt, Journal},
    types::{ToolName, Usage},
};

pub struct Log {
    journal: Journal,
    pub transcript: Arc<Transcript>,
    pub standing: Standing,
    receipt: Receipt,
    /// Where in the file the last turn that it has begins.
    turn_offset: u64,
    rewound: Rewound,
    unwritten: VecDeque<Arc<Record>>,
    /// How many records the file has.
    pub written: usize,
    /// The reply that is streaming, after a line with `written` as it was then.
    pub draft_path: PathBuf,
    draft: Option<File>,
}

/// What neither a compaction nor a rewind takes back.
#[derive(Default)]
pub struct Standing {
    pub intake: Intake,
    pub loaded: Vec<ToolName>,
    pub spent: Usage,
    pub agent: Option<String>,
    pub model: Option<(String, Option<Effort>)>,
}

/// The records that rewinds have taken out of the conversation, and the rewinds themselves.
#[derive(Default)]
pub struct Rewound(Vec<Range<Position>>);

/// A log's records from some point on, as they were at one instant.
#[derive(Debug, Clone, Default)]
pub struct Stretch {
    written: Excerpt,
    unwritten: Vec<Arc<Record>>,
}

impl Log {
    pub fn new(journal: Journal, draft_path: PathBuf) -> Self {
        let (transcript, standing, receipt, rewound, unwritten) = Default::default();
        Self {
            journal,
            transcript,
            standing,
            receipt,
            turn_offset: 0,
            rewound,
            unwritten,
            written: 0,
            draft_path,
            draft: None,
        }
    }

    /// Takes in what the file already has.
    pub fn load(&mut self) -> Result<()> {
        for record in self.since(0).read() {
            self.take_in(&record?);
            self.written += 1;
        }
        self.turn_offset = self.journal.length();
        if self.rewound.0.is_empty() { Ok(()) } else { self.retell(&(0..0)) }
    }

    pub fn is_on_disk(&self) -> bool {
        self.written > 0
    }

    pub fn postpone(&mut self, record: Record) {
        let record = Arc::new(record);
        self.take_in(&record);
        self.unwritten.push_back(record);
    }

    pub fn flush(&mut self) -> Result<()> {
        while let Some(record) = self.unwritten.front() {
            let offset = self.journal.length();
            self.journal.append(record)?;
            if matches!(**record, Record::User { .. }) {
                self.turn_offset = offset;
            }
            self.unwritten.pop_front();
            self.written += 1;
        }
        self.forget_streamed();
        Ok(())
    }

    pub fn rewind(&mut self, to: Position) -> Result<()> {
        self.retell(&(to..Position::MAX))?;
        self.postpone(Record::Rewind { to });
        // If the disk refuses it, the next record says so.
        drop(self.flush());
        Ok(())
    }

    pub fn receipt(&self) -> Receipt {
        let mut receipt = self.receipt.clone();
        receipt.records = self.since(self.turn_offset);
        receipt
    }

    fn take_in(&mut self, record: &Arc<Record>) {
        let position = self.written + self.unwritten.len();
        self.standing.take_in(record);
        self.rewound.take_in(position, record);
        self.receipt.take_in(record);
        Arc::make_mut(&mut self.transcript).take_in(position, record);
    }

    /// Builds the transcript anew from the log, since a rewind may take a compaction back.
    fn retell(&mut self, left_out: &Range<Position>) -> Result<()> {
        let mut transcript = Transcript::default();
        for (position, record) in self.since(0).read().enumerate() {
            if !left_out.contains(&position) && !self.rewound.contains(position) {
                transcript.take_in(position, &record?);
            }
        }
        transcript.end = self.transcript.end;
        self.transcript = transcript.into();
        Ok(())
    }

    fn since(&self, offset: u64) -> Stretch {
        Stretch { written: self.journal.since(offset), unwritten: self.unwritten.clone().into() }
    }

    pub fn note_streamed(&mut self, text: &str) -> Result<()> {
        let mut write = || {
            if self.draft.is_none() {
                writeln!(
                    self.draft.insert(store::append_private(&self.draft_path)?),
                    "{}",
                    self.written
                )?;
            }
            self.draft.iter_mut().try_for_each(|file| file.write_all(text.as_bytes()))
        };
        write().map_err(|error| Error::io("write", &self.draft_path, error))
    }

    pub fn forget_streamed(&mut self) {
        if self.draft.take().is_some() {
            drop(std::fs::remove_file(&self.draft_path));
        }
    }
}

impl Standing {
    fn take_in(&mut self, record: &Record) {
        if let Some(admitted) = record.admitted() {
            for flag in admitted.flags() {
                self.intake.flags.extend((!self.intake.flags.contains(flag)).then(|| flag.clone()));
            }
            self.intake.has_outside |= admitted.origin().is_outside();
            self.intake.has_sensitive |= admitted.origin().is_local();
        }
        if let Some(call) = record.call() {
            self.intake.has_sensitive |= call.sensitive;
            for tool in &call.loads {
                if !self.loaded.contains(tool) {
                    self.loaded.push(tool.clone());
                }
            }
        }
        match record {
            Record::Agent { name } => self.agent = Some(name.clone()),
            Record::Model { name, effort } => self.model = Some((name.clone(), *effort)),
            _ => {}
        }
        self.spent += record.usage();
    }
}

impl Rewound {
    pub fn take_in(&mut self, position: Position, record: &Record) {
        if let Record::Rewind { to } = *record {
            self.0.push(to..position + 1);
        }
    }

    pub fn contains(&self, position: Position) -> bool {
        self.0.iter().any(|range| range.contains(&position))
    }
}

impl Stretch {
    pub fn read(&self) -> impl Iterator<Item = Result<Arc<Record>>> {
        self.written.read().chain(self.unwritten.iter().cloned().map(Ok))
    }
}
