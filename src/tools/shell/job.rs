//! Starting a background job, and `job`, which reads or stops one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;

use super::{
    Shell,
    aftermath::{Aftermath, CommandEnding},
    run::{Purpose, Started, describe},
};
use crate::{
    gate::{Intent, Output, Permit, Prepared, Turn},
    policy::Reach,
    protocol::Preview,
    sandbox::BackgroundJob,
    sync::Locked,
    tools::{
        ToolContext,
        builtin::{Builtin, Parameter, optional, required},
    },
    types::{Origin, Outcome, Tier},
};

/// Long enough for most servers to come up, or to say why they cannot.
const FIRST_OUTPUT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// What there is to tell of a job beside its output.
pub(super) struct JobAftermath {
    aftermath: Aftermath,
    /// What has become of its changes, if they must not stand.
    rollback: Mutex<Option<String>>,
}

pub(super) async fn start(context: &Arc<ToolContext>, permit: &Permit) -> Result<Output, Output> {
    context.shell.jobs.check_room().map_err(Output::failed)?;
    let Started { running, questions, aftermath, .. } =
        Started::launch(context, &permit.outliving_the_turn(), Purpose::Job).await?;
    let following = permit.follow_further().await?;
    let command = questions.command();
    let aftermath = Arc::new(JobAftermath { aftermath, rollback: Mutex::default() });
    let afterwards = {
        let (context, aftermath) = (context.clone(), aftermath.clone());
        async move {
            questions.is_over.cancel();
            let told = aftermath
                .aftermath
                .settle(&context, &questions.command(), CommandEnding::Job)
                .await;
            if let Some(told) = told {
                context.ask.warn(format!("of a job: {told}"));
                *aftermath.rollback.locked() = Some(told);
            }
            if let Some(following) = following {
                following.end(&context.ask).await;
            }
        }
    };
    let job = context.shell.jobs.add(command.clone(), running, afterwards);
    context.shell.aftermath_of_jobs.locked().insert(job.id, aftermath);
    wait(&job, FIRST_OUTPUT, permit.turn()).await;
    Ok(news(&job, context).of_command(&command))
}

impl Shell {
    /// For the end of a turn, which is the last moment at which a job's changes can be rolled back.
    pub async fn stop_jobs_that_wrote_a_mask(&self) {
        for job in self.jobs.running() {
            let of_job = self.aftermath_of_jobs.locked().get(&job.id).cloned();
            if let Some(of_job) = of_job
                && of_job.aftermath.has_written_a_mask().await
            {
                job.stop().await;
            }
        }
    }
}

async fn wait(job: &BackgroundJob, most: Duration, turn: &Turn) {
    turn.cancel.run_until_cancelled(tokio::time::timeout(most, job.ended())).await;
}

fn news(job: &BackgroundJob, context: &ToolContext) -> Output {
    let (is_running, state) = (job.is_running(), format!("job {} {}", job.id, job.state()));
    let outcome = if job.has_failed() { Outcome::Failed } else { Outcome::Ok };
    let text = job.take_output();
    let mut output =
        Output::new(Origin::Command, &text).remark(format!("{state}; {}", describe(&job.command)));
    let mut aftermaths = context.shell.aftermath_of_jobs.locked();
    if let Some(JobAftermath { aftermath, rollback }) = aftermaths.get(&job.id).map(Arc::as_ref) {
        if let Some(told) = rollback.locked().take() {
            output = output.remark(format!("Note that {told}."));
        }
        output =
            aftermath.explain(context, output, outcome, &job.command, &[&job.command.text, &text]);
    }
    if !is_running {
        aftermaths.remove(&job.id);
    }
    output.note(state)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobTool {
    action: Action,
    id: usize,
    wait: Option<u64>,
}

#[derive(Deserialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum Action {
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

    fn is_of_use(context: &ToolContext) -> bool {
        !context.shell.jobs.all().is_empty()
    }

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> Result<Prepared, Output> {
        let job = context.shell.jobs.get(self.id).map_err(Output::failed)?;
        let verb = if self.action == Action::Stop { "stop" } else { "read" };
        let preview = Preview::Fields(vec![
            (verb.into(), format!("job {}", job.id)),
            ("command".into(), job.command.text.clone()),
        ]);
        Ok(Prepared::new(Intent::new(Self::TIER, Reach::Own, preview), move |permit| async move {
            wait(
                &job,
                Duration::from_secs(self.wait.unwrap_or(0)).min(LONGEST_WAIT),
                permit.turn(),
            )
            .await;
            if self.action == Action::Stop {
                job.stop().await;
            }
            Ok(news(&job, &context))
        }))
    }
}
