//! Resuming a session, even after the weir process that wrote it crashed.

use std::fs;

use super::{CallRecord, FORMAT, Record, Session, StoredSession};
use crate::{
    config::QuarantineMode,
    error::Result,
    quarantine,
    store::{self, Journal},
    sync::Locked,
    types::{Origin, Outcome, Reply, ToolCall},
};

const UNKNOWN_OUTCOME: &str = "weir ended before this call had a result. It may have taken effect, so check before you make it again";

impl Session {
    /// Opens a saved session, recovers a partly streamed reply, and gives every unfinished call a
    /// result. Fails while another weir process has the session open.
    pub fn resume(stored: &StoredSession) -> Result<Self> {
        let mut journal = Journal::exclusive(stored.path.clone(), FORMAT);
        journal.open_now()?;
        let session = Self::with_journal(stored.folder(), &stored.id, journal);
        let mut log = session.log.locked();
        log.load()?;
        let streamed = fs::read(&log.draft_path).unwrap_or_default();
        let streamed = String::from_utf8_lossy(&streamed);
        if let Some(text) = streamed.strip_prefix(&format!("{}\n", log.written)) {
            let cut_short = Some("weir ended".into());
            let reply = Reply { text: text.into(), cut_short, ..Reply::default() };
            log.queue(Record::Assistant(reply));
        }
        // A call with no recorded result may have taken effect, so it is never made again.
        let unanswered = Vec::from_iter(log.transcript.unanswered_calls().into_iter().cloned());
        for call in unanswered {
            log.queue(Record::Result(unknown_outcome(call)));
        }
        log.flush()?;
        store::remove_file(&log.draft_path)?;
        drop(log);
        Ok(session)
    }
}

/// Returns the result for a call that was running when weir exited.
fn unknown_outcome(call: ToolCall) -> CallRecord {
    let arguments = call.arguments.to_value();
    let subject = ["command", "path", "url"].into_iter().find_map(|name| arguments[name].as_str());
    let content = format!("interrupted: {UNKNOWN_OUTCOME}");
    CallRecord {
        id: call.id,
        tool: call.name,
        subject: subject.map_or_else(|| arguments.to_string(), String::from),
        arguments,
        risk: None,
        outcome: Outcome::Interrupted,
        reason: Some("weir ended, so its outcome is unknown".into()),
        access: None,
        changes: Vec::new(),
        sensitive: false,
        loads: Vec::new(),
        seen: Vec::new(),
        ends_dropped_batch: false,
        result: quarantine::apply(&content, Origin::Weir, None, QuarantineMode::Off),
    }
}
