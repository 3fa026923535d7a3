//! The record of everything that left. Each run has a file of its own, so runs cannot tear each other's lines.

use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use super::{Account, Cause, Entry, Status};
use crate::{
    error::{Error, Result},
    store::{self, Format, Journal},
    sync::Locked,
};

const FORMAT: Format<'static> = Format { format: "weir.ledger", version: 1 };

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Line {
    /// Written before a byte leaves.
    Open {
        id: usize,
        #[serde(flatten)]
        entry: Entry,
    },
    Close {
        id: usize,
        status: Status,
        bytes_out: u64,
        bytes_in: u64,
    },
}

pub(super) struct Ledger(Mutex<Book>);

struct Book {
    journal: Journal,
    /// For entries of no conversation.
    session: String,
    next_id: usize,
    open: BTreeMap<usize, Row>,
    /// Those that are over, until they are reported.
    finished: Vec<Entry>,
}

struct Row {
    entry: Entry,
    /// How much had gone out and come in when it was last reported.
    reported: Option<(u64, u64)>,
}

impl Ledger {
    pub fn new(folder: &Path) -> Self {
        let journal = Journal::new(folder.join(store::new_id()).with_extension("jsonl"), FORMAT);
        let (session, next_id, open, finished) = Default::default();
        Self(Mutex::new(Book { journal, session, next_id, open, finished }))
    }

    pub fn attribute_to(&self, session: &str) {
        self.0.locked().session = session.into();
    }

    pub fn note(&self, entry: Entry) -> Result<()> {
        self.0.locked().note(entry)
    }

    pub fn open(self: &Arc<Self>, entry: Entry) -> Result<Meter> {
        let mut book = self.0.locked();
        let (id, entry) = book.write(entry)?;
        book.open.insert(id, Row { entry, reported: None });
        Ok(Meter { ledger: self.clone(), id })
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        let book = self.0.locked();
        let mut entries = entries_of(Journal::read(book.journal.path(), FORMAT)?);
        entries.extend(book.open.iter().map(|(id, row)| (*id, row.entry.clone())));
        Ok(entries.into_values().collect())
    }

    pub fn take_finished(&self, account: Option<&Account>) -> Vec<Entry> {
        let mut book = self.0.locked();
        book.finished.extract_if(.., |entry| entry.cause.is_reported_to(account)).collect()
    }

    pub fn take_unreported(&self, account: Option<&Account>) -> Vec<Entry> {
        let mut entries = self.take_finished(account);
        for row in self.0.locked().open.values_mut() {
            if row.entry.cause.is_reported_to(account) {
                entries.extend(row.report());
            }
        }
        entries
    }
}

impl Book {
    fn write(&mut self, entry: Entry) -> Result<(usize, Entry)> {
        let session = entry.cause.session().unwrap_or_else(|| self.session.clone());
        let (id, entry) = (self.next_id, Entry { session, ..entry });
        self.journal.append(&Line::Open { id, entry: entry.clone() })?;
        self.next_id += 1;
        Ok((id, entry))
    }

    fn note(&mut self, entry: Entry) -> Result<()> {
        self.write(entry).map(|(_, entry)| self.finished.push(entry))
    }
}

impl Row {
    /// A stream that stays open across turns is reported again, with only its new bytes.
    fn report(&mut self) -> Option<Entry> {
        let now = (self.entry.bytes_out, self.entry.bytes_in);
        match self.reported.replace(now) {
            None => Some(self.entry.clone()),
            Some(before) if before == now => None,
            Some((out, into)) => Some(Entry {
                bytes_out: now.0.saturating_sub(out),
                bytes_in: now.1 - into,
                ..self.entry.clone()
            }),
        }
    }
}

/// An open entry. Dropping it completes the entry with its counts.
pub struct Meter {
    ledger: Arc<Ledger>,
    id: usize,
}

impl Meter {
    fn amend(&self, change: impl FnOnce(&mut Entry)) {
        self.ledger.0.locked().open.entry(self.id).and_modify(|row| change(&mut row.entry));
    }

    pub fn sent(&self, bytes: usize) {
        self.amend(|entry| entry.bytes_out += bytes as u64);
    }

    pub fn received(&self, bytes: usize) {
        self.amend(|entry| entry.bytes_in += bytes as u64);
    }

    pub fn never_left(self, status: Status) {
        self.amend(|entry| (entry.status, entry.bytes_out) = (status, 0));
    }

    /// What was sent stays sent, so the cut is an entry of its own.
    pub fn cut_off(&self) {
        let mut book = self.ledger.0.locked();
        let open = &book.open[&self.id].entry;
        let cause =
            Cause { cause: format!("{} (cut off)", open.cause.cause), ..open.cause.clone() };
        let cut = Entry {
            host: open.host.clone(),
            ..Entry::new(open.channel, None, cause, Status::Blocked, 0)
        };
        if let Err(error) = book.note(cut) {
            tracing::warn!(%error, "ledger.fail");
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut book = self.ledger.0.locked();
        let Some(mut row) = book.open.remove(&self.id) else { return };
        book.finished.extend(row.report());
        let Entry { status, bytes_out, bytes_in, .. } = row.entry;
        if let Err(error) =
            book.journal.append(&Line::Close { id: self.id, status, bytes_out, bytes_in })
        {
            tracing::warn!(%error, "ledger.fail");
        }
    }
}

/// Every run's entries, oldest first, and what could not be read.
pub fn read_ledger(folder: &Path) -> (Vec<Entry>, Vec<Error>) {
    let (mut entries, mut errors) = (Vec::new(), Vec::new());
    match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(files) => {
            let paths = files
                .iter()
                .map(fs::DirEntry::path)
                .filter(|path| path.extension().is_some_and(|end| end == "jsonl"));
            for (lines, damage) in paths.map(|path| Journal::salvage(&path, FORMAT)) {
                entries.extend(entries_of(lines).into_values());
                errors.extend(damage);
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => errors.push(Error::io("read", folder, error)),
    }
    entries.sort_by_key(|entry: &Entry| entry.time);
    (entries, errors)
}

fn entries_of(lines: Vec<Line>) -> BTreeMap<usize, Entry> {
    let mut entries = BTreeMap::new();
    for line in lines {
        match line {
            Line::Open { id, entry } => drop(entries.insert(id, entry)),
            Line::Close { id, status, bytes_out, bytes_in } => {
                entries.entry(id).and_modify(|entry| {
                    (entry.status, entry.bytes_out, entry.bytes_in) = (status, bytes_out, bytes_in)
                });
            }
        }
    }
    entries
}
