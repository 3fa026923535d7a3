//! The object that `--json` prints.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    egress::Entry,
    error::{Error, Kind, Result},
    event::{Access, Change, Outcome, Tier, Usage},
    session::{CallRecord, Ending, Items, Receipt},
};

#[derive(Default, Serialize)]
struct Object<'a> {
    status: &'static str,
    answer: &'a str,
    /// Why the status is not `answered`.
    error: Option<&'a str>,
    session: Option<&'a str>,
    calls: Vec<Call>,
    changed: Vec<&'a Change>,
    egress: Vec<Entry>,
    usage: Usage,
}

#[derive(Serialize)]
pub struct Call {
    tool: String,
    arguments: Value,
    risk: Option<Tier>,
    outcome: Outcome,
    reason: Option<String>,
    flagged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<Access>,
}

impl From<&CallRecord> for Call {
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

pub fn result(receipt: &Receipt, answer: &str) -> Result<Value> {
    let (status, error) = match &receipt.ending {
        Ending::Answered => ("answered", None),
        Ending::Stopped(why) => ("stopped", Some(why.as_str())),
        Ending::Interrupted => ("interrupted", None),
        Ending::Failed(error) => ("failed", Some(error.as_str())),
    };
    let Items { calls, egress } = receipt.items(|call| Call::from(call))?;
    Ok(json!(Object {
        status,
        answer,
        error,
        session: Some(&receipt.session),
        calls,
        changed: receipt.changes().collect(),
        egress,
        usage: receipt.usage,
    }))
}

/// For a run that ended before its turn began.
pub fn failure(error: &Error) -> Value {
    let status = if error.kind == Kind::Interrupted { "interrupted" } else { "failed" };
    json!(Object { status, error: Some(&error.to_string()), ..Object::default() })
}
