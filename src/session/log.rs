//! The records in memory, what follows from them, and keeping the disk level with both.

use std::{collections::VecDeque, fs::File, io::Write, path::PathBuf, sync::Arc};

use super::{FORMAT, Record, Transcript};
use crate::{
    error::{Error, Result},
    event::Usage,
    policy::Intake,
    store::{self, Journal},
};

pub struct Log {
    journal: Journal,
    /// Less those that were rewound.
    pub records: Arc<Vec<Arc<Record>>>,
    /// So many of them have lost what only a request needs.
    pub thinned: usize,
    /// Neither compaction nor a rewind takes anything out of it.
    pub intake: Intake,
    pub loaded: Vec<String>,
    pub spent: Usage,
    /// A rewind does not change it.
    pub agent: Option<String>,
    unwritten: VecDeque<Arc<Record>>,
    /// How many records the file has.
    pub written: usize,
    /// The reply that is streaming, after a line with `written` as it was then.
    pub draft_path: PathBuf,
    draft: Option<File>,
}

impl Log {
    pub fn new(journal: Journal, draft_path: PathBuf) -> Self {
        let (records, intake, loaded, spent, unwritten) = Default::default();
        Self {
            journal,
            records,
            intake,
            loaded,
            spent,
            agent: None,
            unwritten,
            written: 0,
            thinned: 0,
            draft_path,
            draft: None,
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.written > 0
    }

    pub fn postpone(&mut self, record: Record) {
        let record = Arc::new(record);
        self.unwritten.push_back(record.clone());
        self.take_in(record);
    }

    pub fn flush(&mut self) -> Result<()> {
        while let Some(record) = self.unwritten.front() {
            self.journal.append(record)?;
            self.unwritten.pop_front();
            self.written += 1;
        }
        self.forget_streamed();
        Ok(())
    }

    pub fn take_in(&mut self, record: Arc<Record>) {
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
                self.loaded.extend((!self.loaded.contains(tool)).then(|| tool.clone()));
            }
        }
        if let Record::Agent { name } = &*record {
            self.agent = Some(name.clone());
        }
        self.spent += record.usage();
        keep(Arc::make_mut(&mut self.records), record);
    }

    /// Lets go of what a compaction stands for, so that memory follows the request and not the session.
    pub fn thin_out(&mut self) {
        let kept_from = Transcript(self.records.clone()).kept_from();
        for record in Arc::make_mut(&mut self.records).iter_mut().take(kept_from).skip(self.thinned)
        {
            *record = record.thinned().map_or_else(|| record.clone(), Arc::new);
        }
        self.thinned = kept_from;
    }

    /// Reads that back, for a rewind that may undo the compaction.
    pub fn fill_in(&mut self) -> Result<()> {
        if self.thinned > 0 {
            self.flush()?;
            let mut records = Vec::new();
            Journal::read::<Record>(self.journal.path(), FORMAT)?
                .into_iter()
                .for_each(|record| keep(&mut records, record.into()));
            (self.records, self.thinned) = (records.into(), 0);
        }
        Ok(())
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
        write().map_err(|error| Error::io("write", &self.draft_path, &error))
    }

    pub fn forget_streamed(&mut self) {
        if self.draft.take().is_some() {
            drop(std::fs::remove_file(&self.draft_path));
        }
    }
}

fn keep(records: &mut Vec<Arc<Record>>, record: Arc<Record>) {
    match *record {
        Record::Rewind { to } => records.truncate(to),
        _ => records.push(record),
    }
}
