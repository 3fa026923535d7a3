//! Commands that run in the background.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{End, Running};
use crate::{
    error::{Error, Result},
    policy::Command,
    sync::Locked,
    text::HeadAndTail,
};

const ENDED_WELL: &str = "ended with exit code 0";
const STOPPED: &str = "stopped";
const MOST_RUNNING: usize = 16;

pub struct BackgroundJob {
    pub id: usize,
    pub command: Command,
    output: Arc<Mutex<HeadAndTail>>,
    /// How it ended, once it has.
    ending: watch::Receiver<Option<String>>,
    stop: CancellationToken,
}

impl BackgroundJob {
    /// What it has written since this was last called.
    pub fn take_output(&self) -> String {
        self.output.locked().take()
    }

    pub fn is_running(&self) -> bool {
        self.ending.borrow().is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.ending.borrow().as_deref().is_some_and(|how| ![ENDED_WELL, STOPPED].contains(&how))
    }

    pub fn state(&self) -> String {
        self.ending.borrow().clone().unwrap_or_else(|| "running".into())
    }

    pub async fn ended(&self) {
        drop(self.ending.clone().wait_for(Option::is_some).await);
    }

    pub fn ask_to_stop(&self) {
        self.stop.cancel();
    }

    pub async fn stop(&self) {
        self.ask_to_stop();
        self.ended().await;
    }
}

#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<BackgroundJob>>>);

impl Jobs {
    pub fn all(&self) -> Vec<Arc<BackgroundJob>> {
        self.0.locked().clone()
    }

    pub fn running(&self) -> Vec<Arc<BackgroundJob>> {
        self.all().into_iter().filter(|job| job.is_running()).collect()
    }

    pub fn get(&self, id: usize) -> Result<Arc<BackgroundJob>> {
        let found = self.all().into_iter().find(|job| job.id == id);
        found.ok_or_else(|| Error::usage(format!("there is no job {id}")))
    }

    pub fn check_room(&self) -> Result<()> {
        if self.running().len() < MOST_RUNNING {
            return Ok(());
        }
        Err(Error::failed(format!("{MOST_RUNNING} jobs are running already; stop one first")))
    }

    /// `afterwards` runs when the command is gone, and before the job counts as ended.
    pub fn add(
        &self,
        command: Command,
        mut running: Running,
        afterwards: impl Future<Output = ()> + Send + 'static,
    ) -> Arc<BackgroundJob> {
        let (ended, ending) = watch::channel(None);
        let mut jobs = self.0.locked();
        let job = Arc::new(BackgroundJob {
            id: jobs.len() + 1,
            command,
            output: running.shared_output(),
            ending,
            stop: CancellationToken::new(),
        });
        let stop = job.stop.clone();
        tokio::spawn(async move {
            let stopped = async {
                stop.cancelled().await;
                End::Interrupted
            };
            let how = match running.finish(stopped).await {
                Ok(End::Exited(0)) => ENDED_WELL.into(),
                Ok(End::Exited(code)) => format!("ended with exit code {code}"),
                Ok(End::Interrupted | End::TimedOut) => STOPPED.into(),
                Err(error) => format!("did not run: {error}"),
            };
            afterwards.await;
            ended.send_replace(Some(how));
        });
        jobs.push(job.clone());
        job
    }

    pub async fn stop_all(&self) {
        join_all(self.running().iter().map(|job| job.stop())).await;
    }
}
