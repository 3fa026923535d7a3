//! Copying a session, so that the conversation can go on in two ways.

use super::{FORMAT, LogPosition, Record, Session};
use crate::{
    error::Result,
    store::{self, Journal},
    sync::Locked,
};

/// A session that another was copied from. The two have the same records before `position`.
#[derive(Debug, Clone)]
pub struct ForkOrigin {
    pub session: String,
    pub position: LogPosition,
}

impl Session {
    /// Saves a copy of this session under a new id, and opens it.
    ///
    /// Rewound records are copied too, so that each record keeps its position. Compactions and
    /// checkpoints refer to those.
    pub fn fork(&self) -> Result<Self> {
        let sessions = self.results_folder.with_file_name("");
        let id = store::new_id();
        let path = sessions.join(&id).with_extension("jsonl");
        let copy = || {
            let mut journal = Journal::exclusive(path.clone(), FORMAT);
            let records = self.log.locked().since(0);
            for record in records.read() {
                journal.append(&record?)?;
            }
            journal.append(&Record::Fork { from: self.id.clone() })?;
            let fork = Self::with_journal(&sessions, &id, journal);
            fork.log.locked().load()?;
            fork.rename(&format!("{} (fork)", self.stored().title))?;
            Ok(fork)
        };
        copy().inspect_err(|_| drop(store::remove_file(&path)))
    }

    /// Returns the sessions that this one was copied from, directly or not.
    pub fn fork_origins(&self) -> Vec<ForkOrigin> {
        self.log.locked().state.fork_origins.clone()
    }

    /// Returns the folders of the results that this session's records can name: its own, and those
    /// of the sessions that it was copied from.
    pub(super) fn results_folders(&self) -> Vec<std::path::PathBuf> {
        let origins = self.fork_origins().into_iter();
        let inherited = origins.map(|origin| self.results_folder.with_file_name(origin.session));
        inherited.chain([self.results_folder.clone()]).collect()
    }
}
