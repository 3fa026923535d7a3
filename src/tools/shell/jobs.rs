//! Commands that run in the background.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    follow_up::{CommandEnding, CommandFollowUp},
    input::JobTerminal,
    output::CommandOutput,
    questions::CommandQuestions,
    run::{StartedCommand, describe_access_used},
};
use crate::{
    error::{Error, Result},
    gate::{GateResult, ToolOutput, Turn},
    policy::CommandFacts,
    sandbox::ProcessOutcome,
    sync::Locked,
    text,
    tools::ToolContext,
    types::Outcome,
};

const SUCCEEDED: &str = "ended with exit code 0";
const STOPPED: &str = "stopped";
const MAX_RUNNING: usize = 16;

/// A command that keeps running in the background while the conversation continues.
pub struct BackgroundJob {
    pub id: usize,
    pub command: CommandFacts,
    /// The session whose model started the job.
    pub(super) session_id: String,
    pub(super) output: Arc<Mutex<CommandOutput>>,
    /// It is dropped once the job's end has been read, because it keeps the session open.
    follow_up: Mutex<Option<Arc<JobFollowUp>>>,
    /// Whether the model that started the job has been told of its end.
    is_end_known: AtomicBool,
    /// How the job ended, in words. It is `None` while the job runs.
    outcome: watch::Receiver<Option<String>>,
    stop: CancellationToken,
    /// Whether it goes on after weir has exited.
    is_lasting: bool,
}

/// What is needed to type into a job, and to report on it beyond its output.
pub(super) struct JobFollowUp {
    pub command: CommandFollowUp,
    pub questions: Arc<CommandQuestions>,
    pub terminal: Option<JobTerminal>,
    /// What happened to the job's changes, if they had to be rolled back.
    rollback: Mutex<Option<String>>,
}

impl BackgroundJob {
    /// Returns the job's follow-up, unless its end has already been read.
    pub(super) fn follow_up(&self) -> Option<Arc<JobFollowUp>> {
        self.follow_up.locked().clone()
    }

    /// Returns the job's number and the start of its command, on one line.
    pub(super) fn title(&self) -> String {
        let command = text::printable_line(self.command.text.trim());
        format!("job {} (`{}`)", self.id, text::clip(&command, 80))
    }

    /// Returns the job's state, its output since the last report, and what it was blocked from.
    pub(super) fn take_report(&self, context: &ToolContext, turn: &Turn) -> ToolOutput {
        let state = format!("job {} {}", self.id, self.state());
        let outcome = if self.has_failed() { Outcome::Failed } else { Outcome::Ok };
        let taken = self.output.locked().take(turn.result_limit());
        let follow_up = self.follow_up();
        if !self.is_running() {
            *self.follow_up.locked() = None;
            self.is_end_known.fetch_or(self.session_id == turn.session.id(), Relaxed);
        }
        let Some(follow_up) = follow_up else { return taken.to_result(&state).note(state) };
        let command = follow_up.questions.command();
        let mut output = taken.to_result(&format!("{state}; {}", describe_access_used(&command)));
        if let Some(rollback) = follow_up.rollback.locked().take() {
            output = output.remark(format!("Note that {rollback}."));
        }
        let seen = [&*command.text, &taken.text];
        output = follow_up.command.explain(context, output, outcome, &command, &seen).note(state);
        match follow_up.questions.take_denial() {
            Some(denial) => output.with_denied_change(denial),
            None => output,
        }
    }

    /// Returns a sentence about the job's end, if the model of this session has yet to hear of it.
    pub(super) fn take_end_notice(&self, session_id: &str) -> Option<String> {
        if self.is_running()
            || self.session_id != session_id
            || self.is_end_known.swap(true, Relaxed)
        {
            return None;
        }
        let is_rolled_back =
            self.follow_up().is_some_and(|follow_up| follow_up.rollback.locked().is_some());
        let has_more = is_rolled_back || self.output.locked().received_bytes() > 0;
        let advice = if has_more { "; `job` reads the rest" } else { "" };
        Some(format!("Your {} {}{advice}.", self.title(), self.state()))
    }

    /// Whether the job has yet to end.
    pub fn is_running(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    /// Whether the job exited with an error or could not start. Being stopped is not a failure.
    fn has_failed(&self) -> bool {
        !matches!(self.outcome.borrow().as_deref(), None | Some(SUCCEEDED | STOPPED))
    }

    /// Returns "running", or how the job ended.
    pub fn state(&self) -> String {
        self.outcome.borrow().clone().unwrap_or_else(|| "running".into())
    }

    /// Waits until the job has ended.
    pub async fn wait(&self) {
        drop(self.outcome.clone().wait_for(Option::is_some).await);
    }

    /// Starts stopping the job, without waiting.
    pub fn request_stop(&self) {
        self.stop.cancel();
    }

    /// Stops the job and waits until it has ended.
    pub async fn stop(&self) {
        self.request_stop();
        self.wait().await;
    }
}

/// The background jobs of one project, including those that have ended.
#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<BackgroundJob>>>);

impl Jobs {
    /// Returns every job, oldest first.
    pub fn all(&self) -> Vec<Arc<BackgroundJob>> {
        self.0.locked().clone()
    }

    /// Returns the jobs that are still running.
    pub fn running(&self) -> Vec<Arc<BackgroundJob>> {
        self.all().into_iter().filter(|job| job.is_running()).collect()
    }

    /// Returns the job with this id, or an error for the user.
    pub fn get(&self, id: usize) -> Result<Arc<BackgroundJob>> {
        let found = self.all().into_iter().find(|job| job.id == id);
        found.ok_or_else(|| Error::usage(format!("there is no job {id}")))
    }

    /// Fails if the maximum number of jobs is already running.
    pub fn check_capacity(&self) -> Result<()> {
        if self.running().len() < MAX_RUNNING {
            return Ok(());
        }
        Err(Error::failed(format!("{MAX_RUNNING} jobs are already running; stop one first")))
    }

    /// Turns a running command into a job, whose changes are tracked until it ends.
    pub(super) async fn adopt(&self, started: StartedCommand) -> GateResult<Arc<BackgroundJob>> {
        let StartedCommand { context, mut running, terminal, questions, follow_up, .. } = started;
        questions.become_job();
        let permit = questions.permit();
        let tracker = permit.track_job_changes().await?;
        let follow_up = Arc::new(JobFollowUp {
            command: follow_up,
            questions: questions.clone(),
            terminal: terminal
                .map(|terminal| JobTerminal::new(terminal, &context, &permit.turn().role)),
            rollback: Mutex::default(),
        });
        let (ended, ending) = watch::channel(None);
        let mut jobs = self.0.locked();
        let job = Arc::new(BackgroundJob {
            id: jobs.len() + 1,
            command: questions.command(),
            session_id: permit.turn().session.id().into(),
            output: running.shared_output(),
            follow_up: Mutex::new(Some(follow_up.clone())),
            is_end_known: false.into(),
            outcome: ending,
            is_lasting: running.is_lasting(),
            stop: CancellationToken::new(),
        });
        let stop = job.stop.clone();
        tokio::spawn(async move {
            let stopped = async {
                stop.cancelled().await;
                ProcessOutcome::Interrupted
            };
            let outcome = match running.finish(stopped).await {
                Ok(ProcessOutcome::Exited(0)) => SUCCEEDED.into(),
                Ok(ProcessOutcome::Exited(code)) => format!("ended with exit code {code}"),
                Ok(ProcessOutcome::Interrupted | ProcessOutcome::TimedOut) => STOPPED.into(),
                Err(error) => format!("did not run: {error}"),
            };
            questions.finished.cancel();
            let command = questions.command();
            let rollback = follow_up.command.clean_up(&context, &command, CommandEnding::Job).await;
            if let Some(rollback) = rollback {
                context.ask.warn(format!("a job has ended, and {rollback}"));
                *follow_up.rollback.locked() = Some(rollback);
            }
            if let Some(tracker) = tracker {
                let changes = tracker.end(&context.ask).await;
                let paths = context.workspace.files_among(&changes);
                context.shell.changed_by_jobs.locked().extend(paths);
            }
            ended.send_replace(Some(outcome));
        });
        jobs.push(job.clone());
        Ok(job)
    }

    /// Forgets the jobs, which have all ended.
    pub(super) fn forget_all(&self) {
        self.0.locked().clear();
    }

    /// Stops every job that is not to outlive weir, and waits for them all.
    pub async fn stop_all(&self) {
        join_all(self.running().iter().filter(|job| !job.is_lasting).map(|job| job.stop())).await;
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{
        policy::SandboxStrength, session::Session, tools::shell::output::OutputSource,
        types::Access,
    };

    #[test]
    fn the_end_of_a_job_is_announced_once_and_only_to_its_own_session() {
        let session = Session::new(Path::new("/unused"), Path::new("/unused"));
        let source = OutputSource::Terminal { text: Box::default(), to_user: None };
        let (ended, outcome) = watch::channel(None);
        let text = "make\ntest".into();
        let job = BackgroundJob {
            id: 1,
            command: CommandFacts {
                text,
                access: Access::Read,
                sandbox: SandboxStrength::Full,
                needs: Vec::new(),
            },
            session_id: "own".into(),
            output: Arc::new(CommandOutput::new(source, session.output_store(0), 0).into()),
            follow_up: Mutex::default(),
            is_end_known: false.into(),
            outcome,
            is_lasting: false,
            stop: CancellationToken::new(),
        };
        assert_eq!(job.take_end_notice("own"), None);
        ended.send_replace(Some("ended with exit code 2".into()));
        let notice = "Your job 1 (`make␊test`) ended with exit code 2.";
        assert_eq!(
            ["other", "own", "own"].map(|session_id| job.take_end_notice(session_id)),
            [None, Some(notice.into()), None]
        );
    }
}
