//! The record of everything that left. Each run has a file of its own, so runs cannot tear each other's lines.

use std::{
    fs, io,
    path::Path,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use super::{Cause, Entry, Status};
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

pub struct Ledger(Mutex<Book>);

struct Book {
    journal: Journal,
    session: String,
    rows: Vec<Row>,
}

struct Row {
    entry: Entry,
    /// How much had gone out and come in when it was last reported.
    reported: Option<(u64, u64)>,
}

impl Ledger {
    pub fn new(folder: &Path) -> Self {
        let journal = Journal::new(folder.join(store::new_id()).with_extension("jsonl"), FORMAT);
        Self(Mutex::new(Book { journal, session: String::new(), rows: Vec::new() }))
    }

    pub fn attribute_to(&self, session: &str) {
        self.0.locked().session = session.into();
    }

    pub fn note(&self, entry: Entry) -> Result<()> {
        self.0.locked().add(entry).map(drop)
    }

    pub fn open(self: &Arc<Self>, entry: Entry) -> Result<Meter> {
        let id = self.0.locked().add(entry)?;
        Ok(Meter { ledger: self.clone(), id })
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.0.locked().rows.iter().map(|row| row.entry.clone()).collect()
    }

    /// A stream that stays open across turns is reported again, with only its new bytes.
    pub fn take_unreported(&self) -> Vec<Entry> {
        let report = |row: &mut Row| {
            let now = (row.entry.bytes_out, row.entry.bytes_in);
            match row.reported.replace(now) {
                None => Some(row.entry.clone()),
                Some(before) if before == now => None,
                Some((out, into)) => Some(Entry {
                    bytes_out: now.0.saturating_sub(out),
                    bytes_in: now.1 - into,
                    ..row.entry.clone()
                }),
            }
        };
        self.0.locked().rows.iter_mut().filter_map(report).collect()
    }
}

impl Book {
    fn add(&mut self, entry: Entry) -> Result<usize> {
        let (id, entry) = (self.rows.len(), Entry { session: self.session.clone(), ..entry });
        self.journal.append(&Line::Open { id, entry: entry.clone() })?;
        self.rows.push(Row { entry, reported: None });
        Ok(id)
    }
}

/// An open entry. Dropping it completes the entry with its counts.
pub struct Meter {
    ledger: Arc<Ledger>,
    id: usize,
}

impl Meter {
    pub fn sent(&self, bytes: usize) {
        self.ledger.0.locked().rows[self.id].entry.bytes_out += bytes as u64;
    }

    pub fn received(&self, bytes: usize) {
        self.ledger.0.locked().rows[self.id].entry.bytes_in += bytes as u64;
    }

    pub fn never_left(self, status: Status) {
        let entry = &mut self.ledger.0.locked().rows[self.id].entry;
        (entry.status, entry.bytes_out) = (status, 0);
    }

    /// What was sent stays sent, so the cut is an entry of its own.
    pub fn cut_off(&self) {
        let mut book = self.ledger.0.locked();
        let open = &book.rows[self.id].entry;
        let cause =
            Cause { cause: format!("{} (cut off)", open.cause.cause), ..open.cause.clone() };
        let cut = Entry {
            host: open.host.clone(),
            ..Entry::new(open.channel, None, cause, Status::Blocked, 0)
        };
        if let Err(error) = book.add(cut) {
            tracing::warn!(%error, "ledger.fail");
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut book = self.ledger.0.locked();
        let Entry { status, bytes_out, bytes_in, .. } = book.rows[self.id].entry;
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
                entries.extend(entries_of(lines));
                errors.extend(damage);
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => errors.push(Error::io("read", folder, &error)),
    }
    entries.sort_by_key(|entry: &Entry| entry.time);
    (entries, errors)
}

fn entries_of(lines: Vec<Line>) -> impl Iterator<Item = Entry> {
    let mut entries = std::collections::BTreeMap::new();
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
    entries.into_values()
}
