//! Flagged text that a person has approved a call past. It holds nothing again in that project.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    protocol::Ask,
    store::{Format, Journal},
    types::Flag,
};

const FORMAT: Format<'static> = Format { format: "weir.cleared", version: 1 };

#[derive(Serialize, Deserialize)]
struct Record {
    digest: String,
}

#[derive(Debug)]
pub struct Cleared {
    path: PathBuf,
    ask: Ask,
    /// Read on first use: most sessions never see a flag.
    digests: Option<HashSet<String>>,
}

impl Cleared {
    pub fn new(project: &Path, ask: &Ask) -> Self {
        Self { path: project.join("cleared.jsonl"), ask: ask.clone(), digests: None }
    }

    pub fn contains(&mut self, flag: &Flag) -> bool {
        self.digests().contains(&flag.digest)
    }

    pub fn insert(&mut self, flag: &Flag) -> Result<()> {
        self.digests().insert(flag.digest.clone());
        Journal::new(self.path.clone(), FORMAT).append(&Record { digest: flag.digest.clone() })
    }

    fn digests(&mut self) -> &mut HashSet<String> {
        self.digests.get_or_insert_with(|| {
            let (records, damage) = Journal::salvage::<Record>(&self.path, FORMAT);
            if let Some(error) = damage {
                self.ask.warn(error.to_string());
            }
            records.into_iter().map(|record| record.digest).collect()
        })
    }
}
