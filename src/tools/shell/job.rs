//! The tool `job`, which reads a job's output, types into it or stops it.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{input, waiting::Patience};
use crate::{
    gate::{GateResult, Intent, PreparedCall, ToolOutput, Turn},
    tools::{
        ToolContext,
        builtin::{Builtin, Parameter, optional, required, text_argument},
    },
    types::{JsonMap, Tier},
};

const MAX_WAIT: Duration = Duration::from_secs(600);

/// The arguments of `job`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobTool {
    action: JobToolAction,
    id: usize,
    input: Option<String>,
    wait: Option<u64>,
}

#[derive(Deserialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum JobToolAction {
    Read,
    Write,
    Stop,
}

impl Builtin for JobTool {
    const NAME: &str = "job";
    const DESCRIPTION: &str =
        "Get a job's new output, optionally after typing into it, or stop it.";
    const TIER: Tier = Tier::Destructive;
    const PARAMETERS: &[Parameter] = &[
        required("action", "string", "read, write or stop"),
        required("id", "integer", "The job's number"),
        optional("input", "string", "Lines to type, or ^C or ^D"),
        optional("wait", "integer", "Seconds to wait for its end or next prompt"),
    ];

    fn subject(arguments: &JsonMap) -> String {
        let action = text_argument(arguments, "action").unwrap_or_default();
        let id = arguments.get("id").map(ToString::to_string).unwrap_or_default();
        match text_argument(arguments, "input") {
            Some(input) => format!("{action} {id}: {}", input.trim_end()),
            None => format!("{action} {id}"),
        }
    }

    async fn prepare(self, context: Arc<ToolContext>, turn: &Turn) -> GateResult<PreparedCall> {
        let job = context.shell.jobs.get(self.id).map_err(ToolOutput::failed)?;
        let wait = self.wait.filter(|&seconds| seconds > 0);
        let wait = wait.map(|seconds| Duration::from_secs(seconds).min(MAX_WAIT));
        let verb = match (self.action, self.input) {
            (JobToolAction::Write, Some(input)) => {
                return input::prepare(context, turn, job, &input, wait);
            }
            (JobToolAction::Write, None) => return Err(ToolOutput::failed("write needs input")),
            (_, Some(input)) if !input.is_empty() => {
                return Err(ToolOutput::failed("input needs the action write"));
            }
            (JobToolAction::Read, _) => "read",
            (JobToolAction::Stop, _) => "stop",
        };
        let intent = Intent::internal(vec![
            (verb.into(), format!("job {}", job.id)),
            ("command".into(), job.command.text.clone()),
        ]);
        Ok(PreparedCall::new(intent, move |permit| async move {
            if let Some(limit) = wait {
                Patience::up_to(limit).wait(&job, 0, &permit.turn().cancel).await;
            }
            if self.action == JobToolAction::Stop {
                job.stop().await;
            }
            Ok(job.take_report(&context, permit.turn()))
        }))
    }
}
