//! Starts background jobs, and implements the tool `job`, which reads or stops one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;

use super::{
    Shell,
    follow_up::{CommandEnding, CommandFollowUp},
    run::{CommandPurpose, StartedCommand, describe_access_used},
};
use crate::{
    gate::{GateResult, Intent, Permit, PreparedCall, ToolOutput, Turn},
    sandbox::BackgroundJob,
    sync::Locked,
    tools::{
        ToolContext,
        builtin::{Builtin, Parameter, optional, required},
    },
    types::{Origin, Outcome, Tier},
};

/// How long to wait for a new job's output. Most servers start, or say why they cannot, by then.
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(600);

/// What there is to report about a job in addition to its output.
pub(super) struct JobFollowUp {
    command: CommandFollowUp,
    /// What happened to the job's changes, if they had to be rolled back.
    rollback: Mutex<Option<String>>,
}

/// Starts the permitted command as a background job, and returns its first output.
pub(super) async fn start(context: &Arc<ToolContext>, permit: &Permit) -> GateResult<ToolOutput> {
    context.shell.jobs.check_capacity().map_err(ToolOutput::failed)?;
    let started =
        StartedCommand::launch(context, &permit.for_background_job(), CommandPurpose::Job).await?;
    let StartedCommand { running, questions, follow_up, .. } = started;
    let tracker = permit.track_job_changes().await?;
    let command = questions.command();
    let of_job = Arc::new(JobFollowUp { command: follow_up, rollback: Mutex::default() });
    let afterwards = {
        let (context, of_job) = (context.clone(), of_job.clone());
        async move {
            questions.finished.cancel();
            let command = questions.command();
            let rollback = of_job.command.clean_up(&context, &command, CommandEnding::Job).await;
            if let Some(rollback) = rollback {
                context.ask.warn(format!("a job has ended, and {rollback}"));
                *of_job.rollback.locked() = Some(rollback);
            }
            if let Some(tracker) = tracker {
                tracker.end(&context.ask).await;
            }
        }
    };
    let job = context.shell.jobs.add(command.clone(), running, afterwards);
    context.shell.job_follow_ups.locked().insert(job.id, of_job);
    wait(&job, FIRST_OUTPUT_WAIT, permit.turn()).await;
    Ok(take_new_output(&job, context).with_command(&command))
}

impl Shell {
    /// Stops each job that has written a mask to a file. This is done at the end of a turn, which
    /// is the last moment at which a job's changes can be rolled back.
    pub async fn stop_jobs_that_wrote_a_mask(&self) {
        for job in self.jobs.running() {
            let of_job = self.job_follow_ups.locked().get(&job.id).cloned();
            if let Some(of_job) = of_job
                && of_job.command.has_written_a_mask().await
            {
                job.stop().await;
            }
        }
    }
}

async fn wait(job: &BackgroundJob, limit: Duration, turn: &Turn) {
    turn.cancel.run_until_cancelled(tokio::time::timeout(limit, job.wait())).await;
}

/// Returns the job's state, and its output since the last call.
fn take_new_output(job: &BackgroundJob, context: &ToolContext) -> ToolOutput {
    let is_running = job.is_running();
    let state = format!("job {} {}", job.id, job.state());
    let outcome = if job.has_failed() { Outcome::Failed } else { Outcome::Ok };
    let text = job.take_output();
    let mut output = ToolOutput::new(Origin::Command, &text)
        .remark(format!("{state}; {}", describe_access_used(&job.command)));
    let mut follow_ups = context.shell.job_follow_ups.locked();
    if let Some(of_job) = follow_ups.get(&job.id) {
        if let Some(rollback) = of_job.rollback.locked().take() {
            output = output.remark(format!("Note that {rollback}."));
        }
        let seen = [&*job.command.text, &text];
        output = of_job.command.explain(context, output, outcome, &job.command, &seen);
    }
    if !is_running {
        follow_ups.remove(&job.id);
    }
    output.note(state)
}

/// The arguments of `job`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobTool {
    action: JobToolAction,
    id: usize,
    wait: Option<u64>,
}

#[derive(Deserialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum JobToolAction {
    Read,
    Stop,
}

impl Builtin for JobTool {
    const NAME: &str = "job";
    const DESCRIPTION: &str = "Read the new output of a background job, or stop it.";
    const TIER: Tier = Tier::ReadOnly;
    const PARAMETERS: &[Parameter] = &[
        required("action", "string", "read or stop"),
        required("id", "integer", "The job's number"),
        optional("wait", "integer", "Seconds to wait for it to end first"),
    ];

    fn is_useful(context: &ToolContext) -> bool {
        !context.shell.jobs.all().is_empty()
    }

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> GateResult<PreparedCall> {
        let job = context.shell.jobs.get(self.id).map_err(ToolOutput::failed)?;
        let verb = if self.action == JobToolAction::Stop { "stop" } else { "read" };
        let intent = Intent::internal(vec![
            (verb.into(), format!("job {}", job.id)),
            ("command".into(), job.command.text.clone()),
        ]);
        Ok(PreparedCall::new(intent, move |permit| async move {
            let limit = Duration::from_secs(self.wait.unwrap_or(0)).min(MAX_WAIT);
            wait(&job, limit, permit.turn()).await;
            if self.action == JobToolAction::Stop {
                job.stop().await;
            }
            Ok(take_new_output(&job, &context))
        }))
    }
}
