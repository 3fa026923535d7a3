//! The events that hooks and automations wait for.

use std::fmt;

use serde_json::{Value, json};

use crate::types::Origin;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topic {
    SessionStart,
    SessionEnd,
    TurnStart,
    TurnEnd,
    CallBefore,
    CallAfter,
    ApprovalWaiting,
    ResourceUpdated,
    /// The skill of this name was fired.
    Fired(String),
    /// One of those that a fired skill `emits`.
    Emitted(String),
}

impl Topic {
    pub const BUILT_IN: [Self; 8] = [
        Self::SessionStart,
        Self::SessionEnd,
        Self::TurnStart,
        Self::TurnEnd,
        Self::CallBefore,
        Self::CallAfter,
        Self::ApprovalWaiting,
        Self::ResourceUpdated,
    ];

    /// Whether it comes from beyond weir, and so from no turn.
    pub fn is_from_outside(&self) -> bool {
        matches!(self, Self::ResourceUpdated | Self::Fired(_) | Self::Emitted(_))
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SessionStart => "session.start",
            Self::SessionEnd => "session.end",
            Self::TurnStart => "turn.start",
            Self::TurnEnd => "turn.end",
            Self::CallBefore => "call.before",
            Self::CallAfter => "call.after",
            Self::ApprovalWaiting => "approval.waiting",
            Self::ResourceUpdated => "resource.updated",
            Self::Fired(skill) => return write!(f, "skill:{skill}"),
            Self::Emitted(name) => name,
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub topic: Topic,
    /// What `match` is held against: a tool, an agent, or `SERVER:URI`.
    pub subject: String,
    /// An object, whose first field names the event.
    pub payload: Value,
}

impl Notice {
    pub fn new(topic: Topic, subject: &str, fields: Value) -> Self {
        let payload = crate::types::merged(json!({"event": topic.to_string()}), fields);
        Self { topic, subject: subject.into(), payload }
    }

    /// Of its payload, once that is part of a conversation.
    pub fn origin(&self) -> Origin {
        if self.topic.is_from_outside() {
            Origin::Event(self.topic.to_string())
        } else {
            Origin::OwnEvent(self.topic.to_string())
        }
    }
}
