//! Matching events to hooks and automations, and queueing the work that results.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{Automation, ClaudeEvent, Hook, HookEvent, Topic};
use crate::{
    error::{Error, Result},
    protocol::Ask,
    sync::Locked,
};

const MAX_WAITING: usize = 100;
/// How many automations may start one another in a row.
const MAX_CHAIN: usize = 3;
const HOUR: Duration = Duration::from_secs(3600);

/// The configured hooks and automations, and the queue of work that events have caused.
///
/// Anything may post an event, and a front end takes the work when it is idle. The queue limits its
/// own length, chains of automations and starts per hour, so that events cannot run away.
pub struct AutomationQueue {
    ask: Ask,
    state: Mutex<AutomationQueueState>,
    has_work: Notify,
}

#[derive(Default)]
struct AutomationQueueState {
    hooks: Vec<Arc<Hook>>,
    automations: Vec<Arc<Automation>>,
    waiting: VecDeque<QueuedWork>,
    /// When each automation was queued in the last hour, for `max_per_hour`.
    starts: VecDeque<(Instant, Arc<Automation>)>,
    /// The automations that led to the running one, followed by that one.
    chain: Vec<Arc<Automation>>,
    /// The last warning, which is not repeated, so that a flood of events gives only one.
    last_warning: String,
}

/// An event that waits to be handled, by one automation or by its hooks.
#[derive(PartialEq)]
pub struct QueuedWork {
    pub event: Arc<HookEvent>,
    /// The automation to start. `None` means the hooks of an event that came from outside a turn.
    pub automation: Option<Arc<Automation>>,
    chain: Vec<Arc<Automation>>,
}

/// How much of the work that an event called for was queued, and how much was dropped.
#[derive(Debug, Default, Clone, Copy)]
pub struct QueuedCounts {
    pub queued: usize,
    pub dropped: usize,
}

/// Marks queued work as running. Until it is dropped, weir's own events count as caused by that
/// work.
pub struct RunningWork<'a>(&'a AutomationQueue);

impl AutomationQueue {
    /// Returns an empty queue, which warns the user through `ask`.
    pub fn new(ask: Ask) -> Arc<Self> {
        Arc::new(Self { ask, state: Mutex::default(), has_work: Notify::new() })
    }

    /// Replaces the hooks and automations, and drops the queued work of automations that are gone.
    pub fn apply_config(&self, hooks: &[Arc<Hook>], automations: &[Arc<Automation>]) {
        let mut state = self.state.locked();
        state.hooks = hooks.to_vec();
        state.automations = automations.to_vec();
        state.waiting.retain(|work| work.automation.iter().all(|one| automations.contains(one)));
    }

    /// Whether any hook or automation listens for this event.
    pub fn has_listener(&self, topic: &Topic, subject: &str) -> bool {
        let state = self.state.locked();
        let hooks = state.hooks.iter().filter_map(|hook| hook.trigger.own());
        let automations = state.automations.iter().flat_map(|automation| &automation.trigger);
        hooks.chain(automations).any(|trigger| trigger.applies_to(topic, subject))
    }

    /// Returns the hooks that listen for this event.
    pub fn hooks_for(&self, event: &HookEvent) -> Vec<Arc<Hook>> {
        let state = self.state.locked();
        let listens =
            |hook: &&Arc<Hook>| hook.trigger.own().is_some_and(|own| own.listens_for(event));
        state.hooks.iter().filter(listens).cloned().collect()
    }

    /// Returns the hooks that are written for this event of Claude Code's, whatever their matchers.
    pub fn claude_hooks(&self, event: ClaudeEvent) -> Vec<Arc<Hook>> {
        let listens =
            |hook: &&Arc<Hook>| hook.trigger.claude().is_some_and(|own| own.event == event);
        self.state.locked().hooks.iter().filter(listens).cloned().collect()
    }

    /// Queues the automations that listen for `event`, and also its hooks if there is no turn to
    /// run them.
    pub fn post(&self, event: Arc<HookEvent>) -> QueuedCounts {
        let is_from_outside = event.topic.is_from_outside();
        // `None` stands for running the event's hooks.
        let mut listeners = Vec::new();
        if is_from_outside && !self.hooks_for(&event).is_empty() {
            listeners.push(None);
        }
        let mut state = self.state.locked();
        let chain = if is_from_outside { Vec::new() } else { state.chain.clone() };
        for automation in &state.automations {
            let listens = automation.trigger.as_ref().is_some_and(|trigger| trigger.listens_for(&event));
            if listens && !chain.contains(automation) {
                listeners.push(Some(automation.clone()));
            }
        }
        let mut posted = QueuedCounts::default();
        for automation in listeners {
            let work = QueuedWork { event: event.clone(), automation, chain: chain.clone() };
            let Err(why) = state.queue(work) else {
                posted.queued += 1;
                self.has_work.notify_one();
                continue;
            };
            posted.dropped += 1;
            let warning = format!("the event {} is dropped: {why}", event.topic);
            if std::mem::replace(&mut state.last_warning, warning.clone()) != warning {
                self.ask.warn(warning);
            }
        }
        posted
    }

    /// Returns once there may be something to [`Self::take`].
    pub async fn wait_for_work(&self) {
        self.has_work.notified().await;
    }

    /// Removes and returns the oldest queued work.
    pub fn take(&self) -> Option<QueuedWork> {
        self.state.locked().waiting.pop_front()
    }

    /// Marks an automation that the user has run by name as running, until the result is dropped.
    pub fn start_by_name(&self, automation: &Arc<Automation>) -> RunningWork<'_> {
        self.state.locked().chain = vec![automation.clone()];
        RunningWork(self)
    }

    /// Returns how much work is queued.
    pub fn waiting(&self) -> usize {
        self.state.locked().waiting.len()
    }

    /// Marks `work` as running, until the result is dropped.
    pub fn start(&self, work: &QueuedWork) -> RunningWork<'_> {
        self.state.locked().chain = work.chain.iter().chain(&work.automation).cloned().collect();
        RunningWork(self)
    }
}

impl Drop for RunningWork<'_> {
    fn drop(&mut self) {
        self.0.state.locked().chain.clear();
    }
}

impl AutomationQueueState {
    /// Adds `work` to the queue, or says which limit prevents that.
    fn queue(&mut self, work: QueuedWork) -> Result<()> {
        // An update says only that the resource has changed, so one can stand for several.
        if work.event.topic == Topic::ResourceUpdated && self.waiting.contains(&work) {
            return Ok(());
        }
        if self.waiting.len() == MAX_WAITING {
            return Err(Error::failed(format!("{MAX_WAITING} events are waiting already")));
        }
        if let Some(automation) = &work.automation {
            self.starts.retain(|(at, _)| at.elapsed() < HOUR);
            if work.chain.len() == MAX_CHAIN {
                let problem = format!("{MAX_CHAIN} automations have started one another");
                return Err(Error::failed(problem));
            }
            let limit = automation.max_per_hour;
            if self.starts.iter().filter(|(_, one)| one == automation).count() >= limit {
                let problem = format!("its automation has reached `max_per_hour` ({limit})");
                return Err(Error::failed(problem));
            }
            self.starts.push_back((Instant::now(), automation.clone()));
        }
        self.last_warning.clear();
        self.waiting.push_back(work);
        Ok(())
    }
}
