//! The append-only log of a conversation. Requests, the receipt and `--json` are all built from it.

mod call_summary;
mod fork;
mod hook_transcript;
mod log;
mod long_results;
mod receipt;
mod record;
mod request_start;
mod resume;
mod saved_output;
mod session_store;
mod transcript;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use call_summary::CallSummary;
pub use fork::ForkOrigin;
pub use receipt::{CheckResult, NotDoneCall, Receipt, StepReceipt};
pub use record::{CallRecord, Compaction, Record, SeenFile, ShortenedResult, TurnEnding};
pub use request_start::{PromptSection, RequestStart};
pub use saved_output::{OutputStore, SavedOutput};
pub use session_store::{SessionStore, StoredSession};
pub use transcript::{LogPosition, Transcript, UserMessage};

use crate::{
    config::Effort,
    egress::LedgerEntry,
    error::Result,
    policy::ConversationFacts,
    quarantine::QuarantinedText,
    store::{self, Journal, JournalFormat},
    sync::Locked,
    types::{ToolName, Usage},
};

/// Where the sessions of subagents are, in the results folder of their parent.
const SUBAGENTS_FOLDER: &str = "agents";
use log::SessionLog;

const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.session", version: 2 };

/// A saved conversation: an append-only file of [`Record`]s, and what weir derives from them.
///
/// Memory has only what the next request and the receipt need; the rest is read back from the file.
/// While a session is open, no other weir process can write to it.
pub struct Session {
    id: String,
    /// The folder for results that are too long for the conversation, and for subagents' sessions.
    results_folder: PathBuf,
    log: Mutex<SessionLog>,
    /// Where the records start that the copy for hooks lacks, once this process has written to it.
    hook_transcript_end: Mutex<Option<LogPosition>>,
    /// For a subagent: the session that it works for, and the subagent's name.
    parent: Option<(Arc<Session>, String)>,
}

impl Session {
    /// Starts a session in the folder `sessions`. Its file is created by the first append.
    pub fn new(sessions: &Path, workspace: &Path) -> Self {
        Self::start(sessions, workspace, false)
    }

    /// Starts a session for an automation or another program, rather than for the user.
    pub fn for_automation(sessions: &Path, workspace: &Path) -> Self {
        Self::start(sessions, workspace, true)
    }

    fn start(sessions: &Path, workspace: &Path, is_automation: bool) -> Self {
        let id = store::new_id();
        let journal = Journal::exclusive(sessions.join(&id).with_extension("jsonl"), FORMAT);
        let session = Self::with_journal(sessions, &id, journal);
        let time = jiff::Timestamp::now();
        let workspace = workspace.display().to_string();
        session.log.locked().queue(Record::Start { time, workspace, is_automation });
        session
    }

    fn with_journal(sessions: &Path, id: &str, journal: Journal) -> Self {
        let log = SessionLog::new(journal, sessions.join(id).with_extension("draft"));
        Self {
            id: id.into(),
            results_folder: sessions.join(id),
            log: Mutex::new(log),
            hook_transcript_end: Mutex::default(),
            parent: None,
        }
    }

    /// Starts a subagent's session, which is stored and deleted together with `parent`.
    pub fn for_subagent(parent: &Arc<Self>, agent: &str, workspace: &Path) -> Self {
        let session = Self::new(&parent.results_folder.join(SUBAGENTS_FOLDER), workspace);
        Self { parent: Some((parent.clone(), agent.into())), ..session }
    }

    /// Returns the session that a subagent's session works for.
    pub fn parent(&self) -> Option<&Self> {
        self.parent.as_ref().map(|(parent, _)| &**parent)
    }

    /// Returns its id, which also names its file.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Adds a record, and writes it to disk. A subagent's calls and costs are copied to its parent.
    ///
    /// If the write fails, the conversation still keeps the record, so that it stays valid and the
    /// receipt stays accurate. The next append tries the write again.
    pub fn append(&self, record: Record) -> Result<()> {
        let copied = self.parent.as_ref().map_or(Ok(()), |(parent, agent)| match &record {
            Record::Result(call) | Record::Fetched(call) | Record::Delegated { call, .. } => {
                parent.append(Record::Delegated { agent: agent.clone(), call: call.clone() })
            }
            Record::Check(call) => parent.append(Record::Check(call.clone())),
            Record::Hook(call) => parent.append(Record::Hook(call.clone())),
            Record::Assistant(_) | Record::Compact(_) | Record::Spent(_) => {
                parent.append(Record::Spent(record.usage()))
            }
            _ => Ok(()),
        });
        let mut log = self.log.locked();
        log.queue(record);
        log.flush().and(copied)
    }

    /// Adds ledger entries, to be written with the next record. A subagent's entries go to its
    /// parent.
    pub fn record_egress(&self, entries: Vec<LedgerEntry>) {
        match &self.parent {
            Some((parent, _)) => parent.record_egress(entries),
            None if entries.is_empty() => {}
            None => self.log.locked().queue(Record::Egress { entries }),
        }
    }

    /// Removes the record at `to`, and all later ones, from the conversation. The file keeps them.
    pub fn rewind(&self, to: LogPosition) -> Result<()> {
        self.log.locked().rewind(to)
    }

    /// Adds a record without creating the file, so that a session with no messages leaves none. If
    /// the file exists, the record is written now, and a failure is left to the next append.
    pub fn append_later(&self, record: Record) {
        let mut log = self.log.locked();
        log.queue(record);
        // Writing now would discard what is saved of a reply that is still streaming.
        if log.is_on_disk() && !log.is_streaming() {
            drop(log.flush());
        }
    }

    /// Whether any record has been written to the file.
    pub fn is_on_disk(&self) -> bool {
        self.log.locked().is_on_disk()
    }

    /// Creates the session's file, if it has none yet.
    pub fn save(&self) -> Result<()> {
        if self.is_on_disk() { Ok(()) } else { self.log.locked().flush() }
    }

    /// Makes a last attempt to write the records whose earlier writes failed.
    pub fn close(&self) -> Result<()> {
        let mut log = self.log.locked();
        if log.is_on_disk() { log.flush() } else { Ok(()) }
    }

    /// Lets a closed session be opened again, without waiting until its last user has dropped it.
    pub fn release(&self) -> Result<()> {
        self.log.locked().release()
    }

    /// Saves a piece of the streaming reply, so that it survives a crash until the whole is
    /// appended.
    pub fn save_streamed(&self, text: &str) -> Result<()> {
        self.log.locked().save_streamed(text)
    }

    /// Deletes the saved pieces of the streaming reply.
    pub fn discard_streamed(&self) {
        self.log.locked().discard_streamed();
    }

    /// Returns a snapshot of the conversation.
    pub fn transcript(&self) -> Arc<Transcript> {
        self.log.locked().transcript.clone()
    }

    /// Returns what the conversation has seen: flags, outside content and sensitive data. A
    /// subagent shares its parent's, because its task and its report pass between them.
    pub fn conversation_facts(&self) -> ConversationFacts {
        match &self.parent {
            Some((parent, _)) => parent.conversation_facts(),
            None => self.log.locked().state.facts.clone(),
        }
    }

    /// Has later calls decided as if `text` were in the conversation. It is for a value that passes
    /// between a workflow's steps, and is in no record of the workflow's own session.
    pub fn count_as_seen(&self, text: &QuarantinedText) {
        match &self.parent {
            Some((parent, _)) => parent.count_as_seen(text),
            None => self.log.locked().state.count_as_seen(text),
        }
    }

    /// Has later calls decided by `facts`, which an earlier session of the same workflow gathered.
    pub fn restore_facts(&self, facts: ConversationFacts) {
        self.log.locked().state.facts = facts;
    }

    /// Returns the agent that was last chosen for this session.
    pub fn agent(&self) -> Option<String> {
        self.log.locked().state.agent.clone()
    }

    /// Returns the model and effort that the user last chose for this session.
    pub fn model(&self) -> Option<(String, Option<Effort>)> {
        self.log.locked().state.model.clone()
    }

    /// Returns the deferred tools that the model has found or called, oldest first.
    pub fn loaded_tools(&self) -> Vec<ToolName> {
        self.log.locked().state.loaded_tools.clone()
    }

    /// Returns the usage of the whole session, including rewound turns.
    pub fn total_usage(&self) -> Usage {
        self.log.locked().state.total_usage
    }

    /// Returns the position at which the first turn that changed files ended.
    pub fn end_of_first_changing_turn(&self) -> Option<LogPosition> {
        self.log.locked().state.end_of_first_changing_turn
    }

    /// Returns the receipt of the latest turn.
    pub fn receipt(&self) -> Receipt {
        let mut receipt = self.log.locked().receipt();
        receipt.session.clone_from(&self.id);
        receipt
    }
}
