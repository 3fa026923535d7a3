//! A session's file, and the state in memory that is derived from its records.

use std::{collections::VecDeque, fs::File, io::Write, ops::Range, path::PathBuf, sync::Arc};

use super::{ForkOrigin, LogPosition, Receipt, Record, Transcript};
use crate::{
    config::Effort,
    error::{Error, Result},
    policy::ConversationFacts,
    quarantine::QuarantinedText,
    store::{self, Journal, JournalSlice},
    types::{Change, ToolName, Usage},
};

/// The mutable state of a [`Session`](super::Session).
///
/// A record takes effect in memory when it is queued, and [`Self::flush`] then writes it. A failed
/// write therefore loses nothing while weir runs.
pub struct SessionLog {
    journal: Journal,
    pub transcript: Arc<Transcript>,
    pub state: SessionState,
    receipt: Receipt,
    /// The byte offset in the file at which its last turn begins.
    turn_offset: u64,
    rewound: RewoundRanges,
    /// The queued records that are not yet in the file.
    unwritten: VecDeque<Arc<Record>>,
    /// How many records the file has.
    pub written: usize,
    /// The file for the streaming reply. Its first line is the value of `written` when the reply
    /// began.
    pub draft_path: PathBuf,
    draft: Option<File>,
}

impl SessionLog {
    /// Creates an empty log. It does not read the file.
    pub fn new(journal: Journal, draft_path: PathBuf) -> Self {
        Self {
            journal,
            transcript: Arc::default(),
            state: SessionState::default(),
            receipt: Receipt::default(),
            turn_offset: 0,
            rewound: RewoundRanges::default(),
            unwritten: VecDeque::new(),
            written: 0,
            draft_path,
            draft: None,
        }
    }

    /// Reads and applies the records that are already in the file.
    pub fn load(&mut self) -> Result<()> {
        for record in self.since(0).read() {
            self.apply(&record?);
            self.written += 1;
        }
        self.turn_offset = self.journal.length();
        if self.rewound.0.is_empty() { Ok(()) } else { self.rebuild_transcript(&(0..0)) }
    }

    /// Whether any record has been written to the file.
    pub fn is_on_disk(&self) -> bool {
        self.written > 0
    }

    /// Whether pieces of a streaming reply have been saved.
    pub fn is_streaming(&self) -> bool {
        self.draft.is_some()
    }

    /// Applies a record in memory, and queues it to be written.
    pub fn queue(&mut self, record: Record) {
        let record = Arc::new(record);
        self.apply(&record);
        self.unwritten.push_back(record);
    }

    /// Writes the queued records, and then deletes the saved pieces of the streaming reply.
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
        self.discard_streamed();
        Ok(())
    }

    /// Unlocks the file.
    pub fn release(&mut self) -> Result<()> {
        self.journal.release()
    }

    /// Removes the records from `to` on from the transcript, and logs the rewind.
    pub fn rewind(&mut self, to: LogPosition) -> Result<()> {
        self.rebuild_transcript(&(to..LogPosition::MAX))?;
        self.queue(Record::Rewind { to });
        // If the write fails, the next append reports it.
        drop(self.flush());
        Ok(())
    }

    /// Returns the receipt of the latest turn.
    pub fn receipt(&self) -> Receipt {
        let mut receipt = self.receipt.clone();
        receipt.records = self.since(self.turn_offset);
        receipt
    }

    fn apply(&mut self, record: &Arc<Record>) {
        let position = self.written + self.unwritten.len();
        self.state.apply(position, record);
        self.rewound.apply(position, record);
        self.receipt.apply(record);
        Arc::make_mut(&mut self.transcript).apply(position, record);
    }

    /// Rebuilds the transcript from the log, without `left_out` and the rewound records. Truncating
    /// it would not do, because a rewind may remove a compaction.
    fn rebuild_transcript(&mut self, left_out: &Range<LogPosition>) -> Result<()> {
        let mut transcript = Transcript::default();
        for (position, record) in self.since(0).read().enumerate() {
            if !left_out.contains(&position) && !self.rewound.contains(position) {
                transcript.apply(position, &record?);
            }
        }
        transcript.end = self.transcript.end;
        self.transcript = transcript.into();
        Ok(())
    }

    /// Returns the records from this byte offset in the file on.
    pub fn since(&self, offset: u64) -> LogExcerpt {
        LogExcerpt { written: self.journal.since(offset), unwritten: self.unwritten.clone().into() }
    }

    /// Appends a piece of the streaming reply to the draft file.
    pub fn save_streamed(&mut self, text: &str) -> Result<()> {
        let mut write = || {
            if let Some(file) = &mut self.draft {
                return file.write_all(text.as_bytes());
            }
            let file = self.draft.insert(store::append_private(&self.draft_path)?);
            write!(file, "{}\n{text}", self.written)
        };
        write().map_err(|error| Error::io("write", &self.draft_path, error))
    }

    /// Deletes the draft file, if this log has created it.
    pub fn discard_streamed(&mut self) {
        if self.draft.take().is_some() {
            drop(std::fs::remove_file(&self.draft_path));
        }
    }
}

/// The state of a session that survives both compaction and rewinding.
#[derive(Default)]
pub struct SessionState {
    pub facts: ConversationFacts,
    /// The deferred tools that the model has found or called.
    pub loaded_tools: Vec<ToolName>,
    pub total_usage: Usage,
    pub agent: Option<String>,
    pub model: Option<(String, Option<Effort>)>,
    pub fork_origins: Vec<ForkOrigin>,
    pub end_of_first_changing_turn: Option<LogPosition>,
}

impl SessionState {
    /// Adds the flags and the origin of `admitted` to the facts.
    pub fn count_as_seen(&mut self, admitted: &QuarantinedText) {
        for flag in admitted.flags() {
            if !self.facts.flags.contains(flag) {
                self.facts.flags.push(flag.clone());
            }
        }
        self.facts.has_outside_content |= admitted.origin().is_outside();
        self.facts.has_sensitive_data |= admitted.origin().is_local();
    }

    fn apply(&mut self, position: LogPosition, record: &Record) {
        if let Some(admitted) = record.admitted() {
            self.count_as_seen(admitted);
        }
        if let Some(call) = record.call() {
            self.facts.has_sensitive_data |= call.sensitive;
            for tool in &call.loads {
                if !self.loaded_tools.contains(tool) {
                    self.loaded_tools.push(tool.clone());
                }
            }
        }
        match record {
            Record::Agent { name } => self.agent = Some(name.clone()),
            Record::Model { name, effort } => self.model = Some((name.clone(), *effort)),
            Record::Fork { from } => {
                self.fork_origins.push(ForkOrigin { session: from.clone(), position })
            }
            Record::End { changed: Some(changed), .. }
                if changed.iter().any(Change::is_of_a_file) =>
            {
                self.end_of_first_changing_turn.get_or_insert(position);
            }
            _ => {}
        }
        self.total_usage += record.usage();
    }
}

/// The positions of the records that rewinds have removed, including the rewinds themselves.
#[derive(Default)]
pub struct RewoundRanges(Vec<Range<LogPosition>>);

impl RewoundRanges {
    /// Adds the positions that `record` removes, if it is a rewind.
    pub fn apply(&mut self, position: LogPosition, record: &Record) {
        if let Record::Rewind { to } = *record {
            self.0.push(to..position + 1);
        }
    }

    /// Whether the record at `position` was rewound.
    pub fn contains(&self, position: LogPosition) -> bool {
        self.0.iter().any(|range| range.contains(&position))
    }
}

/// A snapshot of a log's records from some point on, whether written or still queued.
#[derive(Debug, Clone, Default)]
pub struct LogExcerpt {
    written: JournalSlice,
    unwritten: Vec<Arc<Record>>,
}

impl LogExcerpt {
    /// Returns the records in order, reading the written ones from the file.
    pub fn read(&self) -> impl Iterator<Item = Result<Arc<Record>>> {
        self.written.read().chain(self.unwritten.iter().cloned().map(Ok))
    }
}
