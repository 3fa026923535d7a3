//! The object that `--json` prints.

use serde::Serialize;
use serde_json::Value;

use crate::{
    egress::LedgerEntry,
    error::{Error, ErrorKind},
    session::{CallRecord, CheckResult, Receipt, StepReceipt, TurnEnding},
    types::{Access, Change, Outcome, Tier, ToolName, Usage},
};

/// The result of a headless run, as `--json` prints it.
#[derive(Default, Serialize)]
pub struct ResultJson<'a> {
    status: &'static str,
    answer: &'a str,
    /// Why the status is not `answered`.
    error: Option<String>,
    session: Option<&'a str>,
    calls: Vec<CallJson>,
    changed: Vec<&'a Change>,
    egress: Vec<LedgerEntry>,
    usage: Usage,
    /// The answer as a value, with `--output-schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<CheckResult>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    steps: &'a [StepReceipt],
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    attempts: &'a [Value],
}

/// One tool call in the JSON output.
#[derive(Serialize)]
pub struct CallJson {
    tool: ToolName,
    arguments: Value,
    risk: Option<Tier>,
    outcome: Outcome,
    reason: Option<String>,
    flagged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<Access>,
}

impl From<&CallRecord> for CallJson {
    fn from(call: &CallRecord) -> Self {
        Self {
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            risk: call.risk,
            outcome: call.outcome,
            reason: call.reason.clone(),
            flagged: !call.result.flags().is_empty(),
            access: call.access,
        }
    }
}

/// Builds the result of a turn. If its calls and traffic cannot be read back from disk, the status
/// is `failed`, so that no script mistakes the lists for empty.
pub fn result<'a>(receipt: &'a Receipt, answer: &'a str) -> ResultJson<'a> {
    let items = receipt.read_calls_and_egress(|call| CallJson::from(call));
    let (status, error) = match (&items, &receipt.ending) {
        (Err(error), _) => ("failed", Some(format!("`calls` and `egress` are missing: {error}"))),
        (_, TurnEnding::Answered) => ("answered", None),
        (_, TurnEnding::Stopped(why)) => ("stopped", Some(why.clone())),
        (_, TurnEnding::Interrupted) => ("interrupted", None),
        (_, TurnEnding::Failed(error)) => ("failed", Some(error.clone())),
    };
    let (calls, egress) = items.unwrap_or_default();
    let session = Some(&*receipt.session);
    let changed = receipt.changes().collect();
    let (output, check) =
        (receipt.output.as_ref(), receipt.check.as_ref().map(|(_, result)| *result));
    ResultJson {
        status,
        answer,
        error,
        session,
        calls,
        changed,
        egress,
        usage: receipt.usage,
        output,
        check,
        steps: &receipt.steps,
        task: receipt.task.as_deref(),
        attempts: &receipt.attempts,
    }
}

/// Builds the result of a run that ended before its turn began.
pub fn failure(error: &Error) -> ResultJson<'static> {
    let status = if error.kind == ErrorKind::Interrupted { "interrupted" } else { "failed" };
    ResultJson { status, error: Some(error.to_string()), ..ResultJson::default() }
}

impl ResultJson<'_> {
    /// Returns the failure as a turn's ending, if the status is `failed`.
    pub fn failure(&self) -> Option<TurnEnding> {
        self.error.clone().filter(|_| self.status == "failed").map(TurnEnding::Failed)
    }
}
