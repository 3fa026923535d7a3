//! Remembers flagged text after which the user approved a call. That text causes no more approval
//! prompts in the project.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    protocol::Ask,
    store::{Journal, JournalFormat},
    types::InjectionFlag,
};

const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.cleared", version: 1 };

#[derive(Serialize, Deserialize)]
struct ApprovedFlagRecord {
    digest: String,
}

/// The digests of a project's flagged texts that no longer make calls need approval.
#[derive(Debug)]
pub struct ApprovedFlags {
    path: PathBuf,
    ask: Ask,
    /// The digests, read on first use, since most sessions never see a flag.
    digests: Option<HashSet<String>>,
}

impl ApprovedFlags {
    /// Returns the approved flags that are stored in the state folder `project`. Damage to the file
    /// is reported through `ask`.
    pub fn new(project: &Path, ask: &Ask) -> Self {
        Self { path: project.join("cleared.jsonl"), ask: ask.clone(), digests: None }
    }

    /// Whether the user has already approved a call after this flag.
    pub fn contains(&mut self, flag: &InjectionFlag) -> bool {
        self.digests().contains(&flag.digest)
    }

    /// Saves that the user approved a call after this flag.
    pub fn insert(&mut self, flag: &InjectionFlag) -> Result<()> {
        self.digests().insert(flag.digest.clone());
        Journal::new(self.path.clone(), FORMAT)
            .append(&ApprovedFlagRecord { digest: flag.digest.clone() })
    }

    fn digests(&mut self) -> &mut HashSet<String> {
        self.digests.get_or_insert_with(|| {
            let (records, damage) = Journal::salvage::<ApprovedFlagRecord>(&self.path, FORMAT);
            if let Some(error) = damage {
                self.ask.warn(error.to_string());
            }
            records.into_iter().map(|record| record.digest).collect()
        })
    }
}
