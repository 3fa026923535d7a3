//! The append-only log of a conversation. The request, the receipt and `--json` are views of it.

mod call_summary;
mod log;
mod receipt;
mod record;
mod resume;
mod session_store;
mod spill;
mod transcript;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use call_summary::CallSummary;
pub use receipt::{NotDone, Receipt};
pub use record::{CallRecord, Compaction, Record, TurnEnding};
pub use session_store::{SessionStore, Stored};
pub use transcript::{Position, Said, Transcript};

use crate::{
    config::Effort,
    egress::Entry,
    error::Result,
    policy::Intake,
    store::{self, Format, Journal},
    sync::Locked,
    types::{ToolName, Usage},
};
use log::Log;

const FORMAT: Format<'static> = Format { format: "weir.session", version: 1 };

pub struct Session {
    id: String,
    /// Where results too long for the conversation are kept.
    spill_folder: PathBuf,
    log: Mutex<Log>,
    /// For a subagent: the conversation that it works for, and its own name.
    parent: Option<(Arc<Session>, String)>,
}

impl Session {
    pub fn new(sessions: &Path, workspace: &Path) -> Self {
        Self::start(sessions, workspace, false)
    }

    pub fn of_automation(sessions: &Path, workspace: &Path) -> Self {
        Self::start(sessions, workspace, true)
    }

    fn start(sessions: &Path, workspace: &Path, is_automation: bool) -> Self {
        let id = store::new_id();
        let session = Self::of(
            sessions,
            &id,
            Journal::exclusive(sessions.join(&id).with_extension("jsonl"), FORMAT),
        );
        let opening = Record::Start {
            time: jiff::Timestamp::now(),
            workspace: workspace.display().to_string(),
            is_automation,
        };
        session.log.locked().postpone(opening);
        session
    }

    fn of(sessions: &Path, id: &str, journal: Journal) -> Self {
        let log = Log::new(journal, sessions.join(id).with_extension("draft"));
        Self { id: id.into(), spill_folder: sessions.join(id), log: Mutex::new(log), parent: None }
    }

    /// A subagent's. It is kept, and deleted, with `parent`.
    pub fn under(parent: &Arc<Self>, agent: &str, workspace: &Path) -> Self {
        Self {
            parent: Some((parent.clone(), agent.into())),
            ..Self::new(&parent.spill_folder.join("agents"), workspace)
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The conversation keeps the record even if the disk does not, so that it stays valid and the
    /// receipt stays true. The next append tries again.
    pub fn append(&self, record: Record) -> Result<()> {
        let told = self.parent.as_ref().map_or(Ok(()), |(parent, agent)| match &record {
            Record::Result(call) => {
                parent.append(Record::Delegated { agent: agent.clone(), call: call.clone() })
            }
            Record::Hook(call) => parent.append(Record::Hook(call.clone())),
            Record::Assistant(_) | Record::Compact(_) => {
                parent.append(Record::Spent(record.usage()))
            }
            _ => Ok(()),
        });
        let mut log = self.log.locked();
        log.postpone(record);
        log.flush().and(told)
    }

    /// A subagent's count for the conversation that it works for.
    pub fn note_egress(&self, entries: Vec<Entry>) {
        match &self.parent {
            Some((parent, _)) => parent.note_egress(entries),
            None if entries.is_empty() => {}
            None => self.log.locked().postpone(Record::Egress { entries }),
        }
    }

    /// Drops the record at `to` and all after it from the conversation. The log keeps them.
    pub fn rewind(&self, to: Position) -> Result<()> {
        self.log.locked().rewind(to)
    }

    /// It is written with the next record, so that a session in which nothing is said leaves no file.
    pub fn append_later(&self, record: Record) {
        let mut log = self.log.locked();
        log.postpone(record);
        if log.is_on_disk() {
            drop(log.flush());
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.log.locked().is_on_disk()
    }

    /// The last chance for records that the disk has refused.
    pub fn close(&self) -> Result<()> {
        let mut log = self.log.locked();
        if log.is_on_disk() { log.flush() } else { Ok(()) }
    }

    /// Keeps a piece of the reply that is streaming, until the whole is appended.
    pub fn note_streamed(&self, text: &str) -> Result<()> {
        self.log.locked().note_streamed(text)
    }

    pub fn forget_streamed(&self) {
        self.log.locked().forget_streamed();
    }

    pub fn transcript(&self) -> Arc<Transcript> {
        self.log.locked().transcript.clone()
    }

    /// A subagent shares its parent's, since its task and its report pass between them.
    pub fn intake(&self) -> Intake {
        self.parent.as_ref().map_or_else(
            || self.log.locked().standing.intake.clone(),
            |(parent, _)| parent.intake(),
        )
    }

    pub fn agent(&self) -> Option<String> {
        self.log.locked().standing.agent.clone()
    }

    /// The one that the user last chose for it.
    pub fn model(&self) -> Option<(String, Option<Effort>)> {
        self.log.locked().standing.model.clone()
    }

    /// The deferred tools that the model has found or called, oldest first.
    pub fn loaded_tools(&self) -> Vec<ToolName> {
        self.log.locked().standing.loaded.clone()
    }

    /// Of the whole session, with what was rewound.
    pub fn spent(&self) -> Usage {
        self.log.locked().standing.spent
    }

    /// What happened since the user last spoke.
    pub fn receipt(&self) -> Receipt {
        let mut receipt = self.log.locked().receipt();
        receipt.session.clone_from(&self.id);
        receipt
    }
}
