//! Matching events to hooks and automations, and queueing the work that results.

mod backlog;
mod file;
mod progress;
mod running;
mod server_events;

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio::sync::{Notify, watch};

pub use backlog::EventSource;
pub use progress::{FinishedStep, ProgressLog, WorkflowProgress};
pub use running::{QueuedWork, WorkEnding};
pub use server_events::ReceivedEvent;

use super::{Automation, ClaudeEvent, Hook, HookEvent, Topic};
use crate::{
    error::{Error, Result},
    protocol::Ask,
    sync::Locked,
    text,
};
use backlog::{AutomationKey, Backlog, BacklogChange, WaitingWork};
use file::QueueFile;

/// How much work may wait, besides that for the events of servers.
const MAX_WAITING: usize = 100;
/// How many automations may start one another in a row.
const MAX_CHAIN: usize = 3;

/// The configured hooks and automations, and the queue of work that events have caused.
///
/// Anything may post an event, and a front end takes the work when it is idle. The queue limits its
/// own length, chains of automations and starts per hour, so that events cannot run away. It is in
/// memory until it is [given a file](Self::keep_in_file).
pub struct AutomationQueue {
    ask: Ask,
    state: Mutex<AutomationQueueState>,
    /// Wakes the front end.
    has_work: Notify,
    /// Wakes the subscriptions that wait for the file or for room.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct AutomationQueueState {
    hooks: Vec<Arc<Hook>>,
    automations: Vec<(AutomationKey, Arc<Automation>)>,
    backlog: Backlog,
    file: Option<QueueFile>,
    /// The automations that led to the running one, followed by that one.
    chain: Vec<AutomationKey>,
    /// Whether the user has interrupted the running work.
    is_dismissed: bool,
    is_exiting: bool,
    /// When the first of the work that is held back for a time becomes due.
    next_due: Option<Timestamp>,
    /// The last warning about a dropped event, which is not repeated, so that a flood of events
    /// gives only one.
    last_warning: String,
    /// The warnings that were given about the events that are now held back.
    rate_warnings: Vec<String>,
}

/// How much of the work that an event called for was queued, and how much was dropped.
#[derive(Debug, Default, Clone, Copy)]
pub struct QueuedCounts {
    pub queued: usize,
    pub dropped: usize,
}

impl AutomationQueue {
    /// Returns an empty queue, which warns the user through `ask`.
    pub fn new(ask: Ask) -> Arc<Self> {
        let changed = watch::Sender::new(());
        Arc::new(Self { ask, state: Mutex::default(), has_work: Notify::new(), changed })
    }

    /// Replaces the hooks and automations.
    pub fn apply_config(&self, hooks: &[Arc<Hook>], automations: &[Arc<Automation>]) {
        let mut state = self.state.locked();
        state.hooks = hooks.to_vec();
        state.automations =
            automations.iter().map(|one| (AutomationKey::of(one), one.clone())).collect();
        self.follow_config(&mut state);
        self.wake();
    }

    /// Hands the work of edited automations to their new versions, and drops that of removed ones.
    fn follow_config(&self, state: &mut AutomationQueueState) {
        let mut dropped = Vec::new();
        for index in 0..state.backlog.work.len() {
            let listeners = state.listeners(&state.backlog.work[index].event);
            let work = &mut state.backlog.work[index];
            if !work.follow_config(listeners) {
                dropped.push(BacklogChange::Finished { id: work.id.clone() });
            }
        }
        if !dropped.is_empty() {
            let events = text::count(dropped.len(), "waiting event");
            self.ask.warn(format!("dropped {events}, whose automation is no longer in the config"));
            self.record(state, dropped);
        }
    }

    /// Whether any hook or automation listens for this event.
    pub fn has_listener(&self, topic: &Topic, subject: &str) -> bool {
        let state = self.state.locked();
        let hooks = state.hooks.iter().filter_map(|hook| hook.trigger.own());
        let automations = state.automations.iter().flat_map(|(_, automation)| &automation.trigger);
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
        let mut state = self.state.locked();
        let mut posted = QueuedCounts::default();
        for work in state.work_for(&event) {
            match state.changes_to_queue(work) {
                Ok(changes) => {
                    posted.queued += 1;
                    state.last_warning.clear();
                    self.record(&mut state, changes);
                    self.wake();
                }
                Err(why) => {
                    posted.dropped += 1;
                    let warning = format!("the event {} is dropped: {why}", event.topic);
                    if std::mem::replace(&mut state.last_warning, warning.clone()) != warning {
                        self.ask.warn(warning);
                    }
                }
            }
        }
        posted
    }

    /// Has whatever waits for the queue look at it again.
    pub fn wake(&self) {
        self.has_work.notify_one();
        self.changed.send_replace(());
    }

    /// Returns how much work is not finished.
    pub fn waiting(&self) -> usize {
        self.state.locked().backlog.work.len()
    }

    /// Makes `changes`, with a warning if they cannot be saved.
    fn record(&self, state: &mut AutomationQueueState, changes: Vec<BacklogChange>) {
        if let Err(error) = state.save(&changes) {
            self.ask.warn(format!("a restart may now lose or repeat an event: {error}"));
        }
        state.apply(changes);
    }
}

impl AutomationQueueState {
    fn automation(&self, key: &AutomationKey) -> Option<&Arc<Automation>> {
        self.automations.iter().find(|(own, _)| own == key).map(|(_, automation)| automation)
    }

    /// Returns the automations that listen for `event`.
    fn listeners(&self, event: &HookEvent) -> Vec<AutomationKey> {
        let all = self.automations.iter();
        let listening = all.filter(|(_, automation)| {
            automation.trigger.as_ref().is_some_and(|own| own.listens_for(event))
        });
        listening.map(|(key, _)| key.clone()).collect()
    }

    /// Returns the work that `event` calls for.
    fn work_for(&self, event: &Arc<HookEvent>) -> Vec<WaitingWork> {
        let is_from_outside = event.topic.is_from_outside();
        let chain = if is_from_outside { Vec::new() } else { self.chain.clone() };
        let listeners = self.listeners(event);
        let mut triggers = self.hooks.iter().filter_map(|hook| hook.trigger.own());
        let mut handlers = Vec::new();
        if is_from_outside && triggers.any(|own| own.listens_for(event)) {
            handlers.push(None);
        }
        handlers.extend(listeners.iter().filter(|key| !chain.contains(key)).cloned().map(Some));
        let work = |automation| WaitingWork {
            id: text::nonce(),
            event: event.clone(),
            bytes: event.payload.to_string().len(),
            automation,
            listeners: listeners.clone(),
            chain: chain.clone(),
            source: None,
            progress: WorkflowProgress::default(),
            failures: 0,
            retry_at: None,
            is_taken: false,
        };
        handlers.into_iter().map(work).collect()
    }

    /// Returns the changes that add `work` to the queue, or says which limit prevents that.
    fn changes_to_queue(&self, work: WaitingWork) -> Result<Vec<BacklogChange>> {
        let waiting = self.backlog.work.iter().filter(|one| !one.is_taken && one.source.is_none());
        let is_same =
            |other: &WaitingWork| other.event == work.event && other.automation == work.automation;
        // An update says only that the resource has changed, so one can stand for several.
        if work.event.topic == Topic::ResourceUpdated && waiting.clone().any(is_same) {
            return Ok(Vec::new());
        }
        if waiting.count() >= MAX_WAITING {
            return Err(Error::failed(format!("{MAX_WAITING} events are waiting already")));
        }
        let mut changes = Vec::new();
        if let Some(key) = &work.automation
            && let Some(automation) = self.automation(key)
        {
            if work.chain.len() == MAX_CHAIN {
                let problem = format!("{MAX_CHAIN} automations have started one another");
                return Err(Error::failed(problem));
            }
            let limit = automation.max_per_hour;
            if self.backlog.rate_limited_until(key, limit).is_some() {
                let problem = format!("its automation has reached `max_per_hour` ({limit})");
                return Err(Error::failed(problem));
            }
            changes.push(BacklogChange::Started { automation: key.clone(), at: Timestamp::now() });
        }
        changes.push(BacklogChange::Queued(work));
        Ok(changes)
    }

    /// Writes `changes` to the file, if there is one.
    fn save(&mut self, changes: &[BacklogChange]) -> Result<()> {
        match &mut self.file {
            Some(file) if !changes.is_empty() => file.append(changes),
            _ => Ok(()),
        }
    }

    /// Makes `changes` in memory, and clears the file of finished work when that is worthwhile.
    fn apply(&mut self, changes: Vec<BacklogChange>) {
        let had_work = !self.backlog.work.is_empty();
        for change in changes {
            self.backlog.apply(change);
        }
        if let Some(file) = &mut self.file
            && (had_work && self.backlog.work.is_empty() || file.is_overgrown())
            && let Err(error) = file.rewrite(&self.backlog)
        {
            // The file is still correct, and only longer than it need be.
            tracing::warn!(%error, "queue.rewrite");
        }
    }
}
