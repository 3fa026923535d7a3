//! The object that `--json` prints.

use serde::Serialize;
use serde_json::Value;

use crate::{
    egress::Entry,
    error::{Error, Kind},
    session::{CallRecord, Receipt, TurnEnding},
    types::{Access, Change, Outcome, Tier, ToolName, Usage},
};

#[derive(Default, Serialize)]
pub struct Object<'a> {
    status: &'static str,
    answer: &'a str,
    /// Why the status is not `answered`.
    error: Option<String>,
    session: Option<&'a str>,
    calls: Vec<CallJson>,
    changed: Vec<&'a Change>,
    egress: Vec<Entry>,
    usage: Usage,
}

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
        let CallRecord { tool, arguments, risk, outcome, reason, result, .. } = call;
        Self {
            tool: tool.clone(),
            arguments: arguments.clone(),
            risk: *risk,
            outcome: *outcome,
            reason: reason.clone(),
            flagged: !result.flags().is_empty(),
            access: call.access,
        }
    }
}

/// Lists that cannot be read back make it a failure, so that no script takes them for empty.
pub fn result<'a>(receipt: &'a Receipt, answer: &'a str) -> Object<'a> {
    let items = receipt.items(|call| CallJson::from(call));
    let (status, error) = match (&items, &receipt.ending) {
        (Err(error), _) => ("failed", Some(format!("`calls` and `egress` are missing: {error}"))),
        (_, TurnEnding::Answered) => ("answered", None),
        (_, TurnEnding::Stopped(why)) => ("stopped", Some(why.clone())),
        (_, TurnEnding::Interrupted) => ("interrupted", None),
        (_, TurnEnding::Failed(error)) => ("failed", Some(error.clone())),
    };
    let (calls, egress) = items.unwrap_or_default();
    let (session, changed) = (Some(&*receipt.session), receipt.changes().collect());
    Object { status, answer, error, session, calls, changed, egress, usage: receipt.usage }
}

/// For a run that ended before its turn began.
pub fn failure(error: &Error) -> Object<'static> {
    let status = if error.kind == Kind::Interrupted { "interrupted" } else { "failed" };
    Object { status, error: Some(error.to_string()), ..Object::default() }
}

impl Object<'_> {
    pub fn failure(&self) -> Option<TurnEnding> {
        self.error.clone().filter(|_| self.status == "failed").map(TurnEnding::Failed)
    }
}
