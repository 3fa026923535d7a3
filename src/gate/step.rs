//! What the gate adds to the call of a workflow's tool step: its time limit, its command's
//! variables, and whether its outcome is known.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use regex::{Captures, Regex};
use serde_json::Value;

use super::{Gate, Intent, Permit, Tool, ToolOutput, Turn, tool::PreparedAction};
use crate::{
    error::Result,
    policy::{CallFacts, CallTarget, CommandFacts, Decision},
    session::{CallRecord, Record},
    text,
    types::{JsonMap, ToolCall},
};

/// Matches `$NAME`, `${NAME}`, and forms such as `${NAME:-default}`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$([A-Za-z0-9_]+)|\$\{([A-Za-z0-9_]+)[^}]*\}").expect("the pattern is valid")
});
/// How much of a variable's value an approval prompt shows.
const MAX_SHOWN_VALUE_BYTES: usize = 300;

/// What a tool step sets for its call, besides the arguments.
#[derive(Clone)]
pub struct StepSettings {
    /// The time for which the call may run once it is approved.
    pub timeout: Option<Duration>,
    /// The environment variables of a command.
    pub variables: Vec<(String, String)>,
}

/// The call of a tool step, which has ended and is recorded.
pub struct StepCall {
    pub record: CallRecord,
    /// The result without the quarantine's markers.
    pub text: String,
    pub structured: Option<Value>,
    /// Whether the tool ran, and reached its server if it has one.
    pub has_started: bool,
    /// Whether a call that failed may still have taken effect.
    pub is_outcome_unknown: bool,
}

impl Gate {
    /// Runs the call of a tool step in `workflow`'s turn. It is decided like a call of the model's.
    pub async fn run_step_call(
        self: &Arc<Self>,
        workflow: &Turn,
        tool: &dyn Tool,
        arguments: JsonMap,
        settings: StepSettings,
    ) -> Result<StepCall> {
        let turn = Arc::new(workflow.for_step(settings));
        let call = ToolCall::made_by("step", &tool.spec().name, arguments);
        let mut ended = self.run_call(&turn, &call, tool).await;
        let parts = &mut ended.output.0;
        let (text, structured) = (parts.text.clone(), parts.structured.take());
        let has_started = parts.has_started && !parts.is_undelivered;
        let is_outcome_unknown = has_started && !parts.is_outcome_known;
        let record = self.report_result(&turn, ended);
        turn.session.record_egress(self.egress.take_finished());
        turn.session.append(Record::Fetched(record.clone()))?;
        Ok(StepCall { record, text, structured, has_started, is_outcome_unknown })
    }

    /// Returns the block that a step's command meets once its variables are filled in, if it does.
    pub(super) fn denial_with_variables(
        &self,
        turn: &Turn,
        call: &CallFacts<'_>,
    ) -> Option<Decision> {
        let (Some(step), CallTarget::Command(command)) = (&turn.step, call.target) else {
            return None;
        };
        let fill = |variable: &Captures<'_>| {
            let name = variable.get(1).or(variable.get(2)).map_or("", |name| name.as_str());
            let Some((_, value)) = step.variables.iter().find(|(own, _)| own == name) else {
                return variable[0].to_owned();
            };
            // These are only text in a variable, but would be syntax in the command.
            let is_separator = |c: char| c.is_whitespace() || "\"'`$\\;&|<>(){}#".contains(c);
            Vec::from_iter(value.split(is_separator).filter(|word| !word.is_empty())).join(" ")
        };
        let text = VARIABLE.replace_all(&command.text, fill).into_owned();
        let filled = CommandFacts { text, ..command.clone() };
        let decision =
            self.decide(turn, &CallFacts { target: &CallTarget::Command(filled), ..*call });
        matches!(decision, Decision::Block(_)).then_some(decision)
    }
}

/// Has an approval prompt for a step's command show the variables, which its text does not.
pub(super) fn show_variables(mut intent: Intent, turn: &Turn) -> Intent {
    let mut shown = Vec::from_iter(intent.caution.take());
    for (name, value) in turn.step.iter().flat_map(|step| &step.variables) {
        let start = text::clip(value, MAX_SHOWN_VALUE_BYTES);
        shown.push(format!("{name} is {start:?} ({})", text::size(value.len() as u64)));
    }
    Intent { caution: (!shown.is_empty()).then(|| shown.join("; ")), ..intent }
}

/// Runs a permitted action, within its step's time limit if it has one.
pub(super) async fn run_action(action: PreparedAction, permit: Permit) -> ToolOutput {
    let output = match permit.turn.step.clone() {
        // A command keeps its own time, which stands still while it waits for an approval.
        Some(step @ StepSettings { timeout: Some(timeout), .. })
            if !matches!(permit.target, CallTarget::Command(_)) =>
        {
            // Only the action is cancelled, so that the hooks after the call still run.
            let turn = Arc::new(permit.turn.for_step(step));
            let mut running = action(Permit { turn: turn.clone(), ..permit });
            if let Ok(output) = tokio::time::timeout(timeout, &mut running).await {
                output
            } else {
                turn.cancel.cancel();
                drop(running.await);
                let limit = text::seconds(timeout);
                Err(ToolOutput::failed(format!("timed out after {limit} (the step's timeout)")))
            }
        }
        _ => action(permit).await,
    };
    output.unwrap_or_else(|stopped| stopped).with(|parts| parts.has_started = true)
}
