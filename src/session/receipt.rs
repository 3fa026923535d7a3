//! What one turn did, added up from its records and never from the model's account of it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{CallRecord, Record, TurnEnding, log::Stretch};
use crate::{
    egress::{Entry, Status, Traffic},
    error::Result,
    types::{Access, Change, Outcome, Tier, ToolName, Usage},
};

const MOST_NOT_DONE: usize = 30;

#[derive(Debug, Clone, Default)]
pub struct Receipt {
    pub session: String,
    pub ending: TurnEnding,
    /// The model's last words, if they came after its last call.
    pub answer: String,
    /// How many there were of each kind.
    pub calls: BTreeMap<CallKind, usize>,
    /// Calls that did not succeed, unless the same thing was done later in the turn.
    pub not_done: Vec<NotDone>,
    /// How many more of those came before.
    pub earlier_not_done: usize,
    pub traffic: Traffic,
    pub usage: Usage,
    pub elapsed: Duration,
    started: Option<Timestamp>,
    changes: BTreeMap<String, Change>,
    net_change: Option<Vec<Change>>,
    pub(super) records: Stretch,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallKind {
    pub tool: ToolName,
    pub risk: Option<Tier>,
    pub access: Option<Access>,
    pub outcome: Outcome,
}

#[derive(Debug, Clone)]
pub struct NotDone {
    pub tool: ToolName,
    pub subject: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// A failed command may then have been put right.
    pub is_changed_after: bool,
}

impl Receipt {
    /// For a call that belongs to no turn.
    pub fn of_call(call: &CallRecord) -> Self {
        let mut receipt = Self::default();
        receipt.count(call);
        receipt
    }

    pub(super) fn take_in(&mut self, record: &Record) {
        match record {
            Record::User { time, .. } => *self = Self { started: Some(*time), ..Self::default() },
            Record::Assistant(reply) => {
                self.answer =
                    if reply.calls.is_empty() { reply.text.clone() } else { String::new() };
            }
            Record::Egress { entries } => {
                for entry in entries {
                    self.traffic.add(entry);
                }
            }
            Record::End { time, ending, changed } => {
                self.net_change = changed.clone();
                self.ending = ending.clone();
                self.elapsed = time.duration_since(self.started.unwrap_or(*time)).unsigned_abs();
            }
            other => {
                if let Some(call) = other.call_or_hook() {
                    self.count(call);
                }
            }
        }
        self.usage += record.usage();
    }

    fn count(&mut self, call: &CallRecord) {
        let CallRecord { ref tool, ref subject, risk, access, outcome, .. } = *call;
        *self.calls.entry(CallKind { tool: tool.clone(), risk, access, outcome }).or_default() += 1;
        for change in &call.changes {
            let none_yet = || Change { added: 0, removed: 0, ..change.clone() };
            let total = self.changes.entry(change.path.clone()).or_insert_with(none_yet);
            (total.added, total.removed) =
                (total.added + change.added, total.removed + change.removed);
        }
        self.not_done.retain_mut(|earlier| {
            earlier.is_changed_after |= !call.changes.is_empty();
            (&earlier.tool, &earlier.subject) != (tool, subject)
        });
        // A failed look at files is no loss.
        let is_a_miss =
            outcome == Outcome::Failed && matches!(&**tool, "read_file" | "list_files" | "search");
        self.not_done.extend((outcome != Outcome::Ok && !is_a_miss).then(|| NotDone {
            tool: tool.clone(),
            subject: subject.clone(),
            outcome,
            reason: call.reason.clone(),
            is_changed_after: false,
        }));
        self.earlier_not_done +=
            self.not_done.drain(..self.not_done.len().saturating_sub(MOST_NOT_DONE)).count();
    }

    /// For a turn that could not begin.
    pub fn ending_in(self, ending: TurnEnding) -> Self {
        Self { ending, ..self }
    }

    /// Whether a call or a connection was denied or refused.
    pub fn was_held_back(&self) -> bool {
        self.calls.keys().any(|kind| kind.outcome.is_held_back())
            || self.traffic.count(Status::Blocked) > 0
    }

    /// The turn's net change. Until it has ended, that is one total for each file that its calls changed.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let of_calls = self.changes.values().filter(|_| self.net_change.is_none());
        self.net_change.iter().flatten().chain(of_calls)
    }

    /// Each call and each ledger entry, read back from the log, since a long turn has too many to hold.
    /// `keep` takes what it needs of a call.
    pub fn items<Call>(
        &self,
        keep: impl Fn(&CallRecord) -> Call,
    ) -> Result<(Vec<Call>, Vec<Entry>)> {
        let (mut calls, mut egress) = (Vec::new(), Vec::<Entry>::new());
        for record in self.records.read() {
            match &*record? {
                Record::User { .. } => (calls, egress) = Default::default(),
                Record::Egress { entries } => egress.extend_from_slice(entries),
                other => calls.extend(other.call_or_hook().map(&keep)),
            }
        }
        egress.sort_by_key(|entry| entry.time);
        Ok((calls, egress))
    }
}
