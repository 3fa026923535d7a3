//! Writes a session in the Agent Trajectory Interchange Format (ATIF), for `weir sessions export --atif`.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    model,
    session::{CallRecord, Record, StoredSession},
    types::{Arguments, JsonMap, Message, Reply, ToolCall, ToolName, Usage},
};

const SCHEMA_VERSION: &str = "ATIF-v1.8";

/// One session as ATIF. Field names here and in the types below are the format's own.
#[derive(Serialize)]
pub struct Trajectory {
    schema_version: &'static str,
    session_id: String,
    trajectory_id: String,
    agent: Value,
    steps: Vec<Step>,
    final_metrics: Value,
    extra: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subagent_trajectories: Vec<Trajectory>,
}

/// One message, or one reply with its calls and their results.
#[derive(Default, Serialize)]
struct Step {
    step_id: usize,
    source: Source,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model_name: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<StepCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<Observation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<Value>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    #[default]
    System,
    User,
    Agent,
}

#[derive(Serialize)]
struct StepCall {
    tool_call_id: String,
    function_name: ToolName,
    arguments: JsonMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra: Option<Value>,
}

#[derive(Default, Serialize)]
struct Observation {
    results: Vec<Value>,
}

impl Trajectory {
    /// Reads a session and those of its subagents. The error beside the trajectory says that some
    /// lines could not be read. It fails if there is no message, since ATIF needs one.
    pub fn read(stored: &StoredSession) -> Result<(Self, Option<Error>)> {
        let mut damage = None;
        let trajectory = Self::read_with_subagents(stored, &stored.id, &mut damage);
        if trajectory.steps.is_empty() {
            let problem = format!("the session {} has no message to export", stored.id);
            return Err(damage.unwrap_or_else(|| Error::usage(problem)));
        }
        Ok((trajectory, damage))
    }

    fn read_with_subagents(
        stored: &StoredSession,
        session_id: &str,
        first_damage: &mut Option<Error>,
    ) -> Self {
        let (records, damage) = stored.records();
        *first_damage = first_damage.take().or(damage);
        let mut subagent_trajectories = Vec::new();
        for subagent in stored.subagents() {
            let trajectory = Self::read_with_subagents(&subagent, session_id, first_damage);
            if !trajectory.steps.is_empty() {
                subagent_trajectories.push(trajectory);
            }
        }
        let steps = steps_of(&records);
        let ending = records.iter().rev().find_map(|record| match record {
            Record::End { ending, .. } => Some(Some(ending)),
            Record::User { .. } => Some(None),
            _ => None,
        });
        Self {
            schema_version: SCHEMA_VERSION,
            session_id: session_id.into(),
            trajectory_id: stored.id.clone(),
            agent: describe_agent(&records),
            final_metrics: final_metrics(&records, steps.len()),
            extra: json!({"ending": ending.flatten()}),
            steps,
            subagent_trajectories,
        }
    }
}

/// Describes weir, with the model and the tools of the first request.
fn describe_agent(records: &[Record]) -> Value {
    let mut agent = json!({"name": "weir", "version": env!("CARGO_PKG_VERSION")});
    for record in records {
        if let Record::RequestStart(start) = record {
            let tools =
                start.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
            agent["model_name"] = start.model.as_str().into();
            agent["tool_definitions"] = tools.collect();
            break;
        }
    }
    agent
}

fn final_metrics(records: &[Record], total_steps: usize) -> Value {
    let mut total = Usage::default();
    for record in records {
        total += record.usage();
    }
    json!({
        "total_prompt_tokens": total.input_tokens,
        "total_completion_tokens": total.output_tokens,
        "total_cached_tokens": total.cached_tokens,
        "total_cost_usd": total.cost_usd,
        "total_steps": total_steps,
    })
}

fn steps_of(records: &[Record]) -> Vec<Step> {
    let mut steps = Vec::new();
    for record in records {
        match record {
            Record::RequestStart(start) => {
                let prompt = Step { message: start.system_prompt(), ..Step::default() };
                // The first one is stored after the user's message, but is sent before it.
                let has_replied = steps.iter().any(|step: &Step| step.metrics.is_some());
                steps.insert(if has_replied { steps.len() } else { 0 }, prompt);
            }
            Record::Assistant(reply) => steps.push(Step::of_reply(reply)),
            Record::Result(call) => add_result(&mut steps, call),
            Record::Compact(compaction) => steps.extend(Step::of_message(compaction.message())),
            Record::User { time, .. } | Record::Steer { time, .. } => {
                let step = record.message().and_then(Step::of_message);
                let timestamp = Some(*time);
                steps.extend(step.map(|step| Step { source: Source::User, timestamp, ..step }));
            }
            _ => steps.extend(record.message().and_then(Step::of_message)),
        }
    }
    for (index, step) in steps.iter_mut().enumerate() {
        step.step_id = index + 1;
    }
    steps
}

/// Adds a result to the step that made the call. If damage has lost that step, the result becomes
/// a step of its own.
fn add_result(steps: &mut Vec<Step>, call: &CallRecord) {
    let content = call.result.content();
    let has_the_call =
        |step: &&mut Step| step.tool_calls.iter().any(|made| made.tool_call_id == call.id);
    let Some(step) = steps.iter_mut().rev().find(has_the_call) else {
        return steps.push(Step { message: content.into(), ..Step::default() });
    };
    let mut extra = json!({"outcome": call.outcome});
    if let images @ 1.. = call.result.images().len() {
        extra["images_left_out"] = images.into();
    }
    let result = json!({"source_call_id": call.id, "content": content, "extra": extra});
    step.observation.get_or_insert_default().results.push(result);
}

impl Step {
    /// Returns a system step, if this is a message to the model.
    fn of_message(message: Message<'_>) -> Option<Self> {
        let Message::User { text, attachment, images } = message else { return None };
        let parts = [text].into_iter().chain(attachment).filter(|part| !part.is_empty());
        Some(Self {
            message: Vec::from_iter(parts).join("\n\n"),
            extra: (!images.is_empty()).then(|| json!({"images_left_out": images.len()})),
            ..Self::default()
        })
    }

    fn of_reply(reply: &Reply) -> Self {
        Self {
            source: Source::Agent,
            message: reply.text.clone(),
            model_name: Some(reply.model.clone()),
            reasoning_content: model::reasoning_in(&reply.opaque),
            tool_calls: reply.calls.iter().map(StepCall::of).collect(),
            metrics: Some(json!({
                "prompt_tokens": reply.usage.input_tokens,
                "completion_tokens": reply.usage.output_tokens,
                "cached_tokens": reply.usage.cached_tokens,
                "cost_usd": reply.usage.cost_usd,
                "extra": {"cache_write_tokens": reply.usage.cache_write_tokens},
            })),
            ..Self::default()
        }
    }
}

impl StepCall {
    fn of(call: &ToolCall) -> Self {
        let (arguments, extra) = match &call.arguments {
            Arguments::Valid(arguments) => (JsonMap::clone(arguments), None),
            // ATIF takes only an object.
            Arguments::Broken { text, .. } => {
                (JsonMap::new(), Some(json!({"invalid_arguments": text})))
            }
        };
        Self { tool_call_id: call.id.clone(), function_name: call.name.clone(), arguments, extra }
    }
}
