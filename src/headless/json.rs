//! The object that `--json` prints.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    egress::Entry,
    error::{Error, Kind},
    event::{Access, Change, Outcome, Tier, Usage},
    session::{CallRecord, Ending, Receipt},
};

#[derive(Default, Serialize)]
struct Object<'a> {
    status: &'static str,
    answer: &'a str,
    /// Why the status is not `answered`.
    error: Option<&'a str>,
    session: Option<&'a str>,
    calls: Vec<Call<'a>>,
    changed: Vec<Change>,
    egress: &'a [Entry],
    usage: Usage,
}

#[derive(Serialize)]
pub struct Call<'a> {
    tool: &'a str,
    arguments: &'a Value,
    risk: Option<Tier>,
    outcome: Outcome,
    reason: Option<&'a str>,
    flagged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<Access>,
}

impl<'a> From<&'a CallRecord> for Call<'a> {
    fn from(call: &'a CallRecord) -> Self {
        let CallRecord { tool, arguments, risk, outcome, reason, result, .. } = call;
        Self {
            tool,
            arguments,
            risk: *risk,
            outcome: *outcome,
            reason: reason.as_deref(),
            flagged: !result.flags().is_empty(),
            access: call.access,
        }
    }
}

pub fn result(receipt: &Receipt, answer: &str) -> Value {
    let (status, error) = match &receipt.ending {
        Ending::Answered => ("answered", None),
        Ending::Stopped(why) => ("stopped", Some(why.as_str())),
        Ending::Interrupted => ("interrupted", None),
        Ending::Failed(error) => ("failed", Some(error.as_str())),
    };
    json!(Object {
        status,
        answer,
        error,
        session: Some(&receipt.session),
        calls: receipt.calls.iter().map(Call::from).collect(),
        changed: receipt.changes(),
        egress: &receipt.egress,
        usage: receipt.usage,
    })
}

/// For a run that ended before its turn began.
pub fn failure(error: &Error) -> Value {
    let status = if error.kind == Kind::Interrupted { "interrupted" } else { "failed" };
    json!(Object { status, error: Some(&error.to_string()), ..Object::default() })
}
