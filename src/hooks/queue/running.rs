//! Handing queued work to a front end, and recording how it ended.
//!
//! Work stays in the backlog until it has ended, so that a restart finds what was cut short.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::{
    AutomationQueue, AutomationQueueState,
    backlog::{AutomationKey, BacklogChange, WaitingWork},
};
use crate::{
    hooks::{Automation, HookEvent},
    sync::Locked,
    text,
};

/// How many minutes a server's event waits after each failure that did nothing.
const RETRY_MINUTES: [i64; 4] = [1, 5, 30, 180];

/// An event that is due to be handled, by one automation or by its hooks.
pub struct QueuedWork {
    pub event: Arc<HookEvent>,
    /// The automation to start. `None` means the hooks of an event that came from outside a turn.
    pub automation: Option<Arc<Automation>>,
    pub(super) id: String,
    chain: Vec<AutomationKey>,
}

/// How far queued work got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkEnding {
    /// It ran, whether or not it succeeded.
    Handled,
    /// It failed in a way that lets it run again, or go on, without repeating anything.
    FailedWithoutEffect,
    Interrupted,
}

/// Marks work as running. Until it is dropped, weir's own events count as caused by that work.
pub struct RunningWork<'a>(&'a AutomationQueue);

impl AutomationQueue {
    /// Returns once there may be something to [`Self::take`].
    pub async fn wait_for_work(&self) {
        let Some(due) = self.state.locked().next_due else {
            return self.has_work.notified().await;
        };
        let time_left = Timestamp::now().duration_until(due).try_into().unwrap_or_default();
        tokio::select! {
            () = self.has_work.notified() => {}
            () = sleep(time_left) => self.state.locked().next_due = None,
        }
    }

    /// Returns the oldest work that is due. A server's event is passed over unless `is_permitted`
    /// is true of the server's name.
    pub fn take(&self, is_permitted: impl Fn(&str) -> bool) -> Option<QueuedWork> {
        let mut state = self.state.locked();
        state.next_due = None;
        for index in 0..state.backlog.work.len() {
            let work = &state.backlog.work[index];
            if work.is_taken || work.source.is_some() && state.is_exiting {
                continue;
            }
            if let Some(due) = work.retry_at.filter(|due| *due > Timestamp::now()) {
                state.note_due(due);
            } else if let Some(due) = state.rate_limited_until(work) {
                let warning = format!(
                    "the event {} is held back, since its automation has reached `max_per_hour`",
                    work.event.topic
                );
                state.note_due(due);
                if !state.rate_warnings.contains(&warning) {
                    self.ask.warn(&warning);
                    state.rate_warnings.push(warning);
                }
            } else if work.source.as_ref().is_none_or(|source| is_permitted(&source.server)) {
                return Some(self.hand_over(&mut state, index));
            }
        }
        if state.next_due.is_none() {
            state.rate_warnings.clear();
        }
        None
    }

    fn hand_over(&self, state: &mut AutomationQueueState, index: usize) -> QueuedWork {
        state.backlog.work[index].is_taken = true;
        let WaitingWork { id, event, automation: key, mut chain, source, .. } =
            state.backlog.work[index].clone();
        let automation = key.as_ref().and_then(|key| state.automation(key)).cloned();
        chain.extend(key.clone());
        // Any other event was counted when it was queued.
        if let (Some(automation), Some(_)) = (key, source) {
            self.record(state, vec![BacklogChange::Started { automation, at: Timestamp::now() }]);
        }
        QueuedWork { event, automation, id, chain }
    }

    /// Marks `work` as running, until the result is dropped.
    pub fn start(&self, work: &QueuedWork) -> RunningWork<'_> {
        let mut state = self.state.locked();
        state.chain.clone_from(&work.chain);
        state.is_dismissed = false;
        RunningWork(self)
    }

    /// Marks an automation that the user has run by name as running, until the result is dropped.
    pub fn start_by_name(&self, automation: &Automation) -> RunningWork<'_> {
        self.state.locked().chain = vec![AutomationKey::of(automation)];
        RunningWork(self)
    }

    /// Notes that the user has interrupted the running work and wants no more of it. Work that is
    /// interrupted because weir exits runs again at the next start.
    pub fn dismiss_running_work(&self) {
        self.state.locked().is_dismissed = true;
    }

    /// Records how `work` ended.
    pub fn finish(&self, work: &QueuedWork, ending: WorkEnding) {
        let mut state = self.state.locked();
        if ending == WorkEnding::Interrupted && !state.is_dismissed && state.file.is_some() {
            return;
        }
        let id = work.id.clone();
        let Some(waiting) = state.backlog.work.iter_mut().find(|one| one.id == id) else { return };
        if ending == WorkEnding::FailedWithoutEffect && waiting.source.is_some() {
            let topic = &work.event.topic;
            if let Some(&minutes) = RETRY_MINUTES.get(waiting.failures as usize) {
                waiting.is_taken = false;
                waiting.retry_at = Some(Timestamp::now() + SignedDuration::from_mins(minutes));
                let wait = text::count(minutes as usize, "minute");
                self.ask.warn(format!("the event {topic} is kept, and tried again in {wait}"));
                return self.record(&mut state, vec![BacklogChange::Failed { id }]);
            }
            let times = waiting.failures + 1;
            self.ask.warn(format!("the event {topic} is dropped: it has failed {times} times"));
        }
        self.record(&mut state, vec![BacklogChange::Finished { id }]);
        self.changed.send_replace(());
    }
}

impl Drop for RunningWork<'_> {
    fn drop(&mut self) {
        self.0.state.locked().chain.clear();
    }
}

impl AutomationQueueState {
    /// Returns until when `max_per_hour` holds back `work`, if it does.
    fn rate_limited_until(&self, work: &WaitingWork) -> Option<Timestamp> {
        let key = work.automation.as_ref().filter(|_| work.source.is_some())?;
        self.backlog.rate_limited_until(key, self.automation(key)?.max_per_hour)
    }

    fn note_due(&mut self, due: Timestamp) {
        self.next_due = Some(self.next_due.map_or(due, |earlier| earlier.min(due)));
    }
}
