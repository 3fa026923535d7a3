//! How far a queued workflow has got, so that it goes on from there after a restart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AutomationQueue, QueuedWork, backlog::BacklogChange};
use crate::{
    hooks::{StepOutput, event::serialize_masked},
    sync::Locked,
    types::InjectionFlag,
};

/// The steps of a workflow that have succeeded, and the state of the next.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WorkflowProgress {
    #[serde(serialize_with = "serialize_masked")]
    pub finished: Vec<FinishedStep>,
    /// Whether the next step has started a call that may change something.
    pub has_unsettled_call: bool,
}

/// A step that has succeeded.
#[derive(Clone, Serialize, Deserialize)]
pub struct FinishedStep {
    /// Its name and action, which show whether the workflow has been edited since.
    pub label: String,
    pub output: StepOutput,
    /// What the workflow had seen by then, which decides whether later calls need approval.
    pub flags: Vec<InjectionFlag>,
    pub has_outside_content: bool,
    pub has_sensitive_data: bool,
}

/// Writes one queued workflow's progress to the queue.
#[derive(Clone)]
pub struct ProgressLog {
    queue: Arc<AutomationQueue>,
    id: String,
}

impl ProgressLog {
    /// Returns the log for `work`, which was taken from `queue`.
    pub fn of(queue: &Arc<AutomationQueue>, work: &QueuedWork) -> Self {
        Self { queue: queue.clone(), id: work.id.clone() }
    }

    /// Returns what has been written so far, by this weir or an earlier one.
    pub fn read(&self) -> WorkflowProgress {
        let state = self.queue.state.locked();
        let work = state.backlog.work.iter().find(|work| work.id == self.id);
        work.map(|work| work.progress.clone()).unwrap_or_default()
    }

    /// Notes that a call which may change something is about to run, or is known to have failed.
    pub fn set_unsettled(&self, is_unsettled: bool) {
        if self.read().has_unsettled_call != is_unsettled {
            self.write(BacklogChange::Call { id: self.id.clone(), is_unsettled });
        }
    }

    /// Notes that a step has succeeded.
    pub fn note_step(&self, step: FinishedStep) {
        self.write(BacklogChange::StepFinished { id: self.id.clone(), step });
    }

    fn write(&self, change: BacklogChange) {
        self.queue.record(&mut self.queue.state.locked(), vec![change]);
    }
}
