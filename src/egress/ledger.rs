//! The ledger: the log of all network traffic. Each run has its own file, so that runs cannot
//! corrupt each other's lines.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use super::{EgressStatus, LedgerEntry, SessionHandle};
use crate::{
    error::{Error, Result},
    store::{self, Journal, JournalFormat},
    sync::Locked,
};

const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.ledger", version: 1 };

/// One line of a ledger file.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum LedgerLine {
    /// The start of an entry, which is written before any byte is sent.
    Open {
        id: usize,
        #[serde(flatten)]
        entry: LedgerEntry,
    },
    /// The final status and byte counts of the entry with the same `id`.
    Close { id: usize, status: EgressStatus, bytes_out: u64, bytes_in: u64 },
}

/// This run's ledger, which all conversations share.
///
/// It writes each entry to disk, and also keeps it in memory until a receipt has reported it.
pub(super) struct Ledger(Mutex<LedgerState>);

struct LedgerState {
    journal: Journal,
    /// The session id for entries that belong to no conversation.
    session: String,
    next_id: usize,
    open: BTreeMap<usize, OpenLedgerEntry>,
    /// The entries that are complete but not yet reported.
    finished: Vec<LedgerEntry>,
}

/// An entry whose connection is still open.
struct OpenLedgerEntry {
    entry: LedgerEntry,
    /// The bytes sent and received when the entry was last reported.
    reported: Option<(u64, u64)>,
}

impl Ledger {
    /// Returns a ledger that writes to a new file in `folder`.
    pub fn new(folder: &Path) -> Self {
        let journal = Journal::new(folder.join(store::new_id()).with_extension("jsonl"), FORMAT);
        let session = String::new();
        let open = BTreeMap::new();
        Self(Mutex::new(LedgerState { journal, session, next_id: 0, open, finished: Vec::new() }))
    }

    /// Sets the session id for entries that belong to no conversation.
    pub fn set_default_session(&self, session: &str) {
        self.0.locked().session = session.into();
    }

    /// Records an entry that is already complete.
    pub fn record(&self, entry: LedgerEntry) -> Result<()> {
        self.0.locked().record(entry)
    }

    /// Records the start of a connection, and returns the meter that counts its bytes.
    pub fn open(self: &Arc<Self>, entry: LedgerEntry) -> Result<TrafficMeter> {
        let mut state = self.0.locked();
        let (id, entry) = state.write(entry)?;
        state.open.insert(id, OpenLedgerEntry { entry, reported: None });
        Ok(TrafficMeter { ledger: self.clone(), id })
    }

    /// Returns this run's entries, oldest first, with current counts for open connections.
    pub fn entries(&self) -> Result<Vec<LedgerEntry>> {
        let state = self.0.locked();
        let mut entries = entries_of(Journal::read(state.journal.path(), FORMAT)?);
        entries.extend(state.open.iter().map(|(id, open)| (*id, open.entry.clone())));
        Ok(entries.into_values().collect())
    }

    /// Removes and returns the complete entries that are to be reported to `conversation`.
    pub fn take_finished(&self, conversation: Option<&SessionHandle>) -> Vec<LedgerEntry> {
        let mut state = self.0.locked();
        state.finished.extract_if(.., |entry| entry.cause.is_reported_to(conversation)).collect()
    }

    /// Like [`Self::take_finished`], but also returns the new traffic on open connections.
    pub fn take_unreported(&self, conversation: Option<&SessionHandle>) -> Vec<LedgerEntry> {
        let mut entries = self.take_finished(conversation);
        for open in self.0.locked().open.values_mut() {
            if open.entry.cause.is_reported_to(conversation) {
                entries.extend(open.take_unreported());
            }
        }
        entries
    }
}

impl LedgerState {
    fn write(&mut self, entry: LedgerEntry) -> Result<(usize, LedgerEntry)> {
        let session = entry.cause.session().unwrap_or_else(|| self.session.clone());
        let entry = LedgerEntry { session, ..entry };
        let id = self.next_id;
        self.journal.append(&LedgerLine::Open { id, entry: entry.clone() })?;
        self.next_id += 1;
        Ok((id, entry))
    }

    fn record(&mut self, entry: LedgerEntry) -> Result<()> {
        let (_, entry) = self.write(entry)?;
        self.finished.push(entry);
        Ok(())
    }
}

impl OpenLedgerEntry {
    /// Returns the entry with only the bytes that are not yet reported, so that a stream that stays
    /// open across turns is counted once.
    fn take_unreported(&mut self) -> Option<LedgerEntry> {
        let now = (self.entry.bytes_out, self.entry.bytes_in);
        match self.reported.replace(now) {
            None => Some(self.entry.clone()),
            Some(before) if before == now => None,
            Some((out, into)) => Some(LedgerEntry {
                bytes_out: now.0.saturating_sub(out),
                bytes_in: now.1 - into,
                ..self.entry.clone()
            }),
        }
    }
}

/// Counts the bytes of one open connection. Dropping it completes the ledger entry.
pub struct TrafficMeter {
    ledger: Arc<Ledger>,
    id: usize,
}

impl TrafficMeter {
    fn amend(&self, change: impl FnOnce(&mut LedgerEntry)) {
        if let Some(open) = self.ledger.0.locked().open.get_mut(&self.id) {
            change(&mut open.entry);
        }
    }

    /// Counts bytes that are sent.
    pub fn add_sent(&self, bytes: usize) {
        self.amend(|entry| entry.bytes_out += bytes as u64);
    }

    /// Counts bytes that were received.
    pub fn add_received(&self, bytes: usize) {
        self.amend(|entry| entry.bytes_in += bytes as u64);
    }

    /// Completes the entry with `status` and no bytes sent, for a connection that was never made.
    pub fn finish_unsent(self, status: EgressStatus) {
        self.amend(|entry| {
            entry.status = status;
            entry.bytes_out = 0;
        });
    }

    /// Records that the policy closed the connection. That is a separate entry, since the earlier
    /// bytes were still sent.
    pub fn record_cut_off(&self) {
        let mut state = self.ledger.0.locked();
        let open = &state.open[&self.id].entry;
        let mut cause = open.cause.clone();
        cause.cause += " (cut off)";
        let mut cut = LedgerEntry::new(open.channel, None, cause, EgressStatus::Blocked, 0);
        cut.host = open.host.clone();
        if let Err(error) = state.record(cut) {
            tracing::warn!(%error, "ledger.fail");
        }
    }
}

impl Drop for TrafficMeter {
    fn drop(&mut self) {
        let mut state = self.ledger.0.locked();
        let Some(mut open) = state.open.remove(&self.id) else { return };
        state.finished.extend(open.take_unreported());
        let LedgerEntry { status, bytes_out, bytes_in, .. } = open.entry;
        let line = LedgerLine::Close { id: self.id, status, bytes_out, bytes_in };
        if let Err(error) = state.journal.append(&line) {
            tracing::warn!(%error, "ledger.fail");
        }
    }
}

/// Returns every run's entries, oldest first, and the errors for what could not be read.
pub fn read_ledger(folder: &Path) -> (Vec<LedgerEntry>, Vec<Error>) {
    let mut entries = Vec::new();
    let mut errors = Vec::new();
    match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(files) => {
            let is_journal = |path: &PathBuf| path.extension().is_some_and(|end| end == "jsonl");
            for path in files.iter().map(fs::DirEntry::path).filter(is_journal) {
                let (lines, damage) = Journal::salvage(&path, FORMAT);
                entries.extend(entries_of(lines).into_values());
                errors.extend(damage);
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => errors.push(Error::io("read", folder, error)),
    }
    entries.sort_by_key(|entry: &LedgerEntry| entry.time);
    (entries, errors)
}

fn entries_of(lines: Vec<LedgerLine>) -> BTreeMap<usize, LedgerEntry> {
    let mut entries = BTreeMap::new();
    for line in lines {
        match line {
            LedgerLine::Open { id, entry } => drop(entries.insert(id, entry)),
            LedgerLine::Close { id, status, bytes_out, bytes_in } => {
                let Some(entry) = entries.get_mut(&id) else { continue };
                entry.status = status;
                entry.bytes_out = bytes_out;
                entry.bytes_in = bytes_in;
            }
        }
    }
    entries
}
