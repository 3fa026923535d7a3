//! Hooks and automations: what weir does by itself when an event happens.
//!
//! A [`Notice`] is one such event. A [`Hook`] answers it with a command, which passes the gate like any other. An [`Automation`]
//! answers it with a turn in a conversation of its own. The [`Agenda`] knows which of them wait for what, and queues the work
//! until a front end is idle.

mod agenda;
mod notice;

use std::{fmt, time::Duration};

pub use agenda::{Agenda, Posted, QueuedWork};
pub use notice::{Notice, Topic};

use crate::types::{Access, DefinedBy, NamePattern};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trigger {
    pub on: Topic,
    /// Empty for every event of the topic.
    pub matches: Vec<NamePattern>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Hook {
    pub trigger: Trigger,
    pub source: DefinedBy,
    pub command: String,
    pub access: Access,
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Automation {
    pub trigger: Trigger,
    pub agent: String,
    pub prompt: String,
    pub max_per_hour: usize,
}

impl Trigger {
    pub fn fits(&self, topic: &Topic, subject: &str) -> bool {
        self.on == *topic
            && (self.matches.is_empty() || self.matches.iter().any(|one| one.matches(subject)))
    }

    /// The resources of `server` that it waits for.
    pub fn resources_of(&self, server: &str) -> Vec<String> {
        let own = |one: &NamePattern| {
            Some(one.to_string().strip_prefix(server)?.strip_prefix(':')?.into())
        };
        self.matches.iter().filter(|_| self.on == Topic::ResourceUpdated).filter_map(own).collect()
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.on.fmt(f)?;
        self.matches.iter().try_for_each(|one| write!(f, " {one}"))
    }
}
