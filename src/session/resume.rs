//! Taking a session up again, however the weir that wrote it ended.

use std::fs;

use super::{CallRecord, FORMAT, Record, Session, Stored};
use crate::{
    config::QuarantineMode,
    error::Result,
    quarantine,
    store::{self, Journal},
    sync::Locked,
    types::{Origin, Outcome, Reply, ToolCall},
};

const UNKNOWN: &str = "weir ended before this call had a result. It may have taken effect, so check before you make it again";

impl Session {
    /// Fails while another weir has it.
    pub fn resume(stored: &Stored) -> Result<Self> {
        let mut journal = Journal::exclusive(stored.path.clone(), FORMAT);
        journal.claim()?;
        let session = Self::of(stored.folder(), &stored.id, journal);
        let mut log = session.log.locked();
        log.load()?;
        let streamed = fs::read(&log.draft_path).unwrap_or_default();
        let streamed = String::from_utf8_lossy(&streamed);
        if let Some(text) = streamed.strip_prefix(&format!("{}\n", log.written)) {
            let cut_short = Some("weir ended".into());
            log.postpone(Record::Assistant(Reply {
                text: text.into(),
                cut_short,
                ..Reply::default()
            }));
        }
        // What is on record as asked for is never made again.
        let mut open: Vec<ToolCall> = Vec::new();
        for record in log.transcript.records() {
            match record {
                Record::Assistant(reply) => open.clone_from(&reply.calls),
                Record::Result(result) => open.retain(|call| call.id != result.id),
                _ => {}
            }
        }
        for call in open {
            log.postpone(Record::Result(unknown_outcome(call)));
        }
        log.flush()?;
        store::remove_file(&log.draft_path)?;
        drop(log);
        Ok(session)
    }
}

fn unknown_outcome(call: ToolCall) -> CallRecord {
    let arguments = call.arguments.to_value();
    let subject = ["command", "path", "url"].into_iter().find_map(|name| arguments[name].as_str());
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
        result: quarantine::admit(
            &format!("interrupted: {UNKNOWN}"),
            Origin::Weir,
            None,
            QuarantineMode::Off,
        ),
    }
}
