//! Commands that run in the background.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{ProcessOutcome, RunningProcess};
use crate::{
    error::{Error, Result},
    policy::CommandFacts,
    sync::Locked,
    text::HeadAndTail,
};

const SUCCEEDED: &str = "ended with exit code 0";
const STOPPED: &str = "stopped";
const MAX_RUNNING: usize = 16;

/// A command that keeps running in the background while the conversation continues.
pub struct BackgroundJob {
    pub id: usize,
    pub command: CommandFacts,
    output: Arc<Mutex<HeadAndTail>>,
    /// How the job ended, in words. It is `None` while the job runs.
    outcome: watch::Receiver<Option<String>>,
    stop: CancellationToken,
}

impl BackgroundJob {
    /// Returns what the job has written since the last call.
    pub fn take_output(&self) -> String {
        self.output.locked().take()
    }

    /// Whether the job has yet to end.
    pub fn is_running(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    /// Whether the job exited with an error or could not start. Being stopped is not a failure.
    pub fn has_failed(&self) -> bool {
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

    /// Turns a running command into a job. `afterwards` runs once the command is gone, and before
    /// the job counts as ended.
    pub fn add(
        &self,
        command: CommandFacts,
        mut running: RunningProcess,
        afterwards: impl Future<Output = ()> + Send + 'static,
    ) -> Arc<BackgroundJob> {
        let (ended, ending) = watch::channel(None);
        let mut jobs = self.0.locked();
        let job = Arc::new(BackgroundJob {
            id: jobs.len() + 1,
            command,
            output: running.shared_output(),
            outcome: ending,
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
            afterwards.await;
            ended.send_replace(Some(outcome));
        });
        jobs.push(job.clone());
        job
    }

    /// Stops every job and waits for them all.
    pub async fn stop_all(&self) {
        join_all(self.running().iter().map(|job| job.stop())).await;
    }
}
