//! What one turn did, read from the log and never from the model's account of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{CallRecord, Ending, Record};
use crate::{
    egress::{Entry, Status},
    event::{Change, Outcome, Usage},
};

#[derive(Debug)]
pub struct Receipt {
    pub session: String,
    pub ending: Ending,
    /// The model's last words, if they came after its last call.
    pub answer: String,
    pub calls: Vec<CallRecord>,
    pub egress: Vec<Entry>,
    pub usage: Usage,
    pub elapsed: Duration,
}

impl Receipt {
    pub(super) fn of(session: &str, turn: &[Arc<Record>]) -> Self {
        let mut receipt = Self {
            session: session.into(),
            ending: Ending::Interrupted,
            answer: String::new(),
            calls: Vec::new(),
            egress: Vec::new(),
            usage: Usage::default(),
            elapsed: Duration::ZERO,
        };
        let mut started = None;
        for record in turn {
            receipt.usage += record.usage();
            match &**record {
                Record::User { time, .. } => started = Some(*time),
                Record::Assistant(reply) => {
                    receipt.answer =
                        if reply.calls.is_empty() { reply.text.clone() } else { String::new() };
                }
                Record::Result(call)
                | Record::Fetched(call)
                | Record::Hook(call)
                | Record::Delegated { call, .. } => receipt.calls.push(call.clone()),
                Record::End { time, ending, egress } => {
                    (receipt.ending, receipt.egress) = (ending.clone(), egress.clone());
                    receipt.elapsed = time.duration_since(started.unwrap_or(*time)).unsigned_abs();
                }
                _ => {}
            }
        }
        receipt
    }

    /// Whether a call or a connection was denied or refused.
    pub fn was_held_back(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.outcome, Outcome::Denied | Outcome::Refused))
            || self.egress.iter().any(|entry| entry.status == Status::Blocked)
    }

    /// For a failed command, which may then have been put right.
    pub fn is_changed_after(&self, call: &CallRecord) -> bool {
        self.calls
            .iter()
            .skip_while(|other| !std::ptr::eq(*other, call))
            .skip(1)
            .any(|later| !later.changes.is_empty())
    }

    /// One total for each file.
    pub fn changes(&self) -> Vec<Change> {
        let mut totals: BTreeMap<&str, Change> = BTreeMap::new();
        for change in self.calls.iter().flat_map(|call| &call.changes) {
            let total = totals.entry(&change.path).or_insert_with(|| Change {
                added: 0,
                removed: 0,
                ..change.clone()
            });
            (total.added, total.removed) =
                (total.added + change.added, total.removed + change.removed);
        }
        totals.into_values().collect()
    }

    /// Calls that did not succeed, unless the same thing was done later in the turn. A failed look at files is no loss.
    pub fn not_done(&self) -> Vec<&CallRecord> {
        let mut open: Vec<&CallRecord> = Vec::new();
        for call in &self.calls {
            open.retain(|earlier| (&earlier.tool, &earlier.subject) != (&call.tool, &call.subject));
            let is_a_miss = call.outcome == Outcome::Failed
                && matches!(&*call.tool, "read_file" | "list_files" | "search");
            open.extend((call.outcome != Outcome::Ok && !is_a_miss).then_some(call));
        }
        open
    }
}
