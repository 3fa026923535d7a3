//! What one turn did, computed from its records and never from what the model says about it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{CallRecord, Record, TurnEnding, log::LogExcerpt};
use crate::{
    egress::{EgressStatus, LedgerEntry, TrafficSummary},
    error::Result,
    types::{Access, Change, Outcome, Tier, ToolName, Usage},
};

const MAX_NOT_DONE: usize = 30;

/// The summary of one turn: its calls, changes, network traffic and usage.
///
/// It is updated record by record and keeps only totals, so that a long turn needs little memory.
/// [`Self::read_calls_and_egress`] reads the details back from the log.
#[derive(Debug, Clone, Default)]
pub struct Receipt {
    /// The session's id.
    pub session: String,
    pub ending: TurnEnding,
    /// The model's last reply, if that made no calls.
    pub answer: String,
    /// The answer as a value, if it had to match a schema.
    pub output: Option<serde_json::Value>,
    /// How many calls there were of each kind.
    pub calls: BTreeMap<CallKind, usize>,
    /// The latest calls that did not succeed, except those repeated later in the turn.
    pub not_done: Vec<NotDoneCall>,
    /// How many earlier calls did not fit in `not_done`.
    pub earlier_not_done: usize,
    pub traffic: TrafficSummary,
    pub usage: Usage,
    pub elapsed: Duration,
    /// The user's `check` command and its result, if they have one and files changed.
    pub check: Option<(String, CheckResult)>,
    /// The steps that were started, if the turn was a workflow.
    pub steps: Vec<StepReceipt>,
    /// Whether the turn could not begin because a required MCP server is missing.
    pub lacks_server: bool,
    /// For a workflow that failed, whether it could go on later without repeating anything.
    pub workflow_can_go_on: Option<bool>,
    /// The task in whose copy the turn ran, if any.
    pub task: Option<String>,
    /// With `--attempts`, the summary of each.
    pub attempts: Vec<serde_json::Value>,
    started: Option<Timestamp>,
    changes: BTreeMap<String, Change>,
    net_change: Option<Vec<Change>>,
    pub(super) records: LogExcerpt,
}

/// How one step of a workflow ended.
#[derive(Debug, Clone, serde::Serialize)]
pub struct StepReceipt {
    pub name: String,
    pub outcome: Outcome,
    /// Its text, if it succeeded.
    pub result: Option<String>,
}

/// What is known of whether a turn's final files pass the user's `check` command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Passed,
    Failed,
    /// Files have changed since it last passed, or it was denied or interrupted.
    NotRun,
}

/// The properties by which a receipt groups calls.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallKind {
    pub tool: ToolName,
    pub risk: Option<Tier>,
    pub access: Option<Access>,
    pub outcome: Outcome,
}

/// A call that did not succeed.
#[derive(Debug, Clone)]
pub struct NotDoneCall {
    pub tool: ToolName,
    pub subject: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// Whether files changed later in the turn, which may have fixed a failed command.
    pub is_changed_after: bool,
}

impl Receipt {
    /// Returns a receipt for a single call that belongs to no turn.
    pub fn for_call(call: &CallRecord) -> Self {
        let mut receipt = Self::default();
        receipt.count(call);
        receipt
    }

    /// Adds one record. A user's message starts a new receipt.
    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::User { time, .. } => *self = Self { started: Some(*time), ..Self::default() },
            Record::Assistant(reply) => {
                self.answer =
                    if reply.calls.is_empty() { reply.text.clone() } else { String::new() };
            }
            Record::Check(call) => {
                self.count(call);
                // The receipt has a line of its own for the check.
                self.not_done
                    .retain(|other| other.tool != call.tool || other.outcome != Outcome::Failed);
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
            let unchanged = || Change { added: 0, removed: 0, ..change.clone() };
            let total = self.changes.entry(change.path.clone()).or_insert_with(unchanged);
            total.added += change.added;
            total.removed += change.removed;
        }
        self.not_done.retain(|earlier| (&earlier.tool, &earlier.subject) != (tool, subject));
        for earlier in &mut self.not_done {
            earlier.is_changed_after |= !call.changes.is_empty();
        }
        // A failed read or search is routine, and leaves no work undone.
        let only_reads = matches!(&**tool, "read_file" | "list_files" | "search");
        if outcome == Outcome::Ok || outcome == Outcome::Failed && only_reads {
            return;
        }
        self.not_done.push(NotDoneCall {
            tool: tool.clone(),
            subject: subject.clone(),
            outcome,
            reason: call.reason.clone(),
            is_changed_after: false,
        });
        if self.not_done.len() > MAX_NOT_DONE {
            self.not_done.remove(0);
            self.earlier_not_done += 1;
        }
    }

    /// Replaces the ending, for a turn that could not begin.
    pub fn with_ending(self, ending: TurnEnding) -> Self {
        Self { ending, ..self }
    }

    /// Whether any call was denied or blocked, or any connection was blocked.
    pub fn has_denied_or_blocked(&self) -> bool {
        self.calls.keys().any(|kind| kind.outcome.is_denied_or_refused())
            || self.traffic.count(EgressStatus::Blocked) > 0
    }

    /// Returns the turn's net changes. Until the turn ends, these are the totals for each file that
    /// its calls changed.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let of_calls = self.changes.values().filter(|_| self.net_change.is_none());
        self.net_change.iter().flatten().chain(of_calls)
    }

    /// Reads the turn's calls and ledger entries back from the log, because a long turn has too
    /// many to keep in memory. `keep` extracts what the caller needs from each call.
    pub fn read_calls_and_egress<Call>(
        &self,
        keep: impl Fn(&CallRecord) -> Call,
    ) -> Result<(Vec<Call>, Vec<LedgerEntry>)> {
        let (mut calls, mut egress) = (Vec::new(), Vec::<LedgerEntry>::new());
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
