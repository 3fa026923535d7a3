//! Which hooks and automations an event concerns, and the work that waits because of it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{Automation, Hook, Notice, Topic};
use crate::{
    error::{Error, Result},
    protocol::Ask,
    sync::Locked,
};

const MOST_WAITING: usize = 100;
/// How many automations may have started one another.
const LONGEST_CHAIN: usize = 3;
const HOUR: Duration = Duration::from_secs(3600);

pub struct Agenda {
    ask: Ask,
    state: Mutex<State>,
    has_work: Notify,
}

#[derive(Default)]
struct State {
    hooks: Vec<Arc<Hook>>,
    automations: Vec<Arc<Automation>>,
    waiting: VecDeque<QueuedWork>,
    starts: VecDeque<(Instant, Arc<Automation>)>,
    /// The automation that is running, after those that led to it.
    chain: Vec<Arc<Automation>>,
    /// So that a flood of events makes no flood of warnings.
    last_warning: String,
}

#[derive(PartialEq)]
pub struct QueuedWork {
    pub notice: Arc<Notice>,
    /// Absent for the hooks of an event that came from no turn.
    pub automation: Option<Arc<Automation>>,
    chain: Vec<Arc<Automation>>,
}

/// What became of the work that an event called for.
#[derive(Debug, Default, Clone, Copy)]
pub struct Posted {
    pub queued: usize,
    pub dropped: usize,
}

/// While it lives, what weir itself publishes counts as that work's doing.
pub struct Running<'a>(&'a Agenda);

impl Agenda {
    pub fn new(ask: Ask) -> Arc<Self> {
        Arc::new(Self { ask, state: Mutex::default(), has_work: Notify::new() })
    }

    /// Takes over the hooks and automations of a config, and drops the queued work of those that are gone.
    pub fn follow(&self, hooks: &[Arc<Hook>], automations: &[Arc<Automation>]) {
        let mut state = self.state.locked();
        state.hooks = hooks.to_vec();
        state.automations = automations.to_vec();
        state
            .waiting
            .retain(|due| due.automation.as_ref().is_none_or(|own| automations.contains(own)));
    }

    pub fn is_awaited(&self, topic: &Topic, subject: &str) -> bool {
        let state = self.state.locked();
        let hooks = state.hooks.iter().map(|hook| &hook.trigger);
        hooks
            .chain(state.automations.iter().map(|one| &one.trigger))
            .any(|trigger| trigger.fits(topic, subject))
    }

    pub fn hooks_for(&self, Notice { topic, subject, .. }: &Notice) -> Vec<Arc<Hook>> {
        let state = self.state.locked();
        state.hooks.iter().filter(|hook| hook.trigger.fits(topic, subject)).cloned().collect()
    }

    /// Queues the automations that wait for it, and its hooks if there is no turn to run them.
    pub fn post(&self, notice: Arc<Notice>) -> Posted {
        let is_from_outside = notice.topic.is_from_outside();
        let hooks = (is_from_outside && !self.hooks_for(&notice).is_empty()).then_some(None);
        let mut state = self.state.locked();
        let chain = if is_from_outside { Vec::new() } else { state.chain.clone() };
        let automations = state
            .automations
            .iter()
            .filter(|one| one.trigger.fits(&notice.topic, &notice.subject) && !chain.contains(one));
        let mut posted = Posted::default();
        for automation in Vec::from_iter(hooks.into_iter().chain(automations.cloned().map(Some))) {
            let Err(why) = state.queue(QueuedWork {
                notice: notice.clone(),
                automation,
                chain: chain.clone(),
            }) else {
                posted.queued += 1;
                self.has_work.notify_one();
                continue;
            };
            posted.dropped += 1;
            let warning = format!("the event {} is dropped: {why}", notice.topic);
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

    pub fn take(&self) -> Option<QueuedWork> {
        self.state.locked().waiting.pop_front()
    }

    pub fn waiting(&self) -> usize {
        self.state.locked().waiting.len()
    }

    pub fn start(&self, due: &QueuedWork) -> Running<'_> {
        self.state.locked().chain = due.chain.iter().chain(&due.automation).cloned().collect();
        Running(self)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.state.locked().chain.clear();
    }
}

impl State {
    fn queue(&mut self, due: QueuedWork) -> Result<()> {
        // An update says only that there is news, so one stands for several.
        if due.notice.topic == Topic::ResourceUpdated && self.waiting.contains(&due) {
            return Ok(());
        }
        if self.waiting.len() == MOST_WAITING {
            return Err(Error::failed(format!("{MOST_WAITING} are waiting already")));
        }
        if let Some(automation) = &due.automation {
            self.starts.retain(|(at, _)| at.elapsed() < HOUR);
            if due.chain.len() == LONGEST_CHAIN {
                let problem = format!("{LONGEST_CHAIN} automations have started one another");
                return Err(Error::failed(problem));
            }
            let most = automation.max_per_hour;
            if self.starts.iter().filter(|(_, one)| one == automation).count() >= most {
                let problem = format!("its automation has reached `max_per_hour` ({most})");
                return Err(Error::failed(problem));
            }
            self.starts.push_back((Instant::now(), automation.clone()));
        }
        self.last_warning.clear();
        self.waiting.push_back(due);
        Ok(())
    }
}
