//! The lines of a session log. Changing how one is stored changes the format's version.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Position;
use crate::{
    config::Effort,
    egress::Entry,
    quarantine::Admitted,
    types::{Access, Change, Message, Outcome, Reply, Tier, ToolName, Usage},
};

const PLANNING: &str = "[Plan mode is on: only read-only calls run. Look into the task, then answer with a plan for the user to approve.]";
const NOT_PLANNING: &str = "[Plan mode is off.]";

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    Start {
        time: Timestamp,
        workspace: String,
        /// An automation or another program started it, and not the user.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_automation: bool,
    },
    /// Opens a turn.
    User {
        time: Timestamp,
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        attachment: Option<Admitted>,
    },
    /// What the user said while a turn ran.
    Steer {
        time: Timestamp,
        text: String,
    },
    /// Something that weir itself tells the model.
    Note {
        text: String,
    },
    /// The model is told at each turn of plan mode, and once when that is over.
    Planning {
        is_on: bool,
    },
    Assistant(Reply),
    Result(CallRecord),
    /// A call that the user made: a resource that they mentioned, a server's prompt, `weir mcp call`.
    Fetched(CallRecord),
    /// A subagent's call. It is no part of the conversation, but counts for the gate and the receipt.
    Delegated {
        agent: String,
        call: CallRecord,
    },
    /// A hook's run. It counts only for the receipt.
    Hook(CallRecord),
    /// What a subagent's request cost.
    Spent(Usage),
    /// The agent that is in use from here on.
    Agent {
        name: String,
    },
    /// The user's choice, which a resumed session keeps.
    Model {
        name: String,
        effort: Option<Effort>,
    },
    Compact(Arc<Compaction>),
    /// The conversation goes on with only the records before this one.
    Rewind {
        to: Position,
    },
    /// What has crossed the boundary since the last of these.
    Egress {
        entries: Vec<Entry>,
    },
    /// Closes a turn.
    End {
        time: Timestamp,
        ending: TurnEnding,
        /// The net change, with what jobs did. Where it is absent, that is the sum of the calls' changes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed: Option<Vec<Change>>,
    },
}

/// Stands for the records before `kept_from`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compaction {
    /// What weir took from the record.
    pub facts: String,
    /// What the model wrote, as it gets that back.
    pub notes: Admitted,
    /// The same with no fence, for the next compaction.
    pub plain_notes: String,
    pub kept_from: Position,
    pub usage: Usage,
}

impl Compaction {
    pub fn message(&self) -> Message<'_> {
        Message::User { text: &self.facts, attachment: Some(self.notes.content()), images: &[] }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CallRecord {
    pub id: String,
    pub tool: ToolName,
    pub arguments: Value,
    /// The path, command or URL, for a person to read.
    pub subject: String,
    /// Absent for a tool that does not exist.
    pub risk: Option<Tier>,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// How a command was confined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The config tags its tool so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
    /// Deferred tools that are offered from now on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<ToolName>,
    #[serde(flatten)]
    pub result: Admitted,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", content = "reason", rename_all = "snake_case")]
pub enum TurnEnding {
    Answered,
    /// At a limit: steps, repeats or the length of a reply.
    Stopped(String),
    #[default]
    Interrupted,
    Failed(String),
}

impl Record {
    pub fn message(&self) -> Option<Message<'_>> {
        match self {
            Self::User { text, attachment, .. } => Some(Message::User {
                text,
                attachment: attachment.as_ref().map(Admitted::content),
                images: &[],
            }),
            Self::Note { text } | Self::Steer { text, .. } => {
                Some(Message::User { text, attachment: None, images: &[] })
            }
            Self::Planning { is_on } => {
                let text = if *is_on { PLANNING } else { NOT_PLANNING };
                Some(Message::User { text, attachment: None, images: &[] })
            }
            Self::Fetched(CallRecord { result, .. }) => Some(Message::User {
                text: result.content(),
                attachment: None,
                images: result.images(),
            }),
            // Providers reject an assistant message with nothing in it.
            Self::Assistant(reply) if reply.text.trim().is_empty() && reply.calls.is_empty() => {
                None
            }
            Self::Assistant(reply) => Some(Message::Assistant(reply)),
            Self::Result(call) => Some(Message::Result {
                call_id: &call.id,
                content: call.result.content(),
                images: call.result.images(),
            }),
            Self::Start { .. }
            | Self::End { .. }
            | Self::Model { .. }
            | Self::Agent { .. }
            | Self::Delegated { .. }
            | Self::Hook(_)
            | Self::Spent(_)
            | Self::Compact(_)
            | Self::Egress { .. }
            | Self::Rewind { .. } => None,
        }
    }

    /// How much it adds to a request.
    pub fn bytes(&self) -> usize {
        self.message().map_or(0, |message| message.bytes())
    }

    pub fn call(&self) -> Option<&CallRecord> {
        match self {
            Self::Result(call) | Self::Fetched(call) | Self::Delegated { call, .. } => Some(call),
            _ => None,
        }
    }

    pub fn call_or_hook(&self) -> Option<&CallRecord> {
        if let Self::Hook(call) = self { Some(call) } else { self.call() }
    }

    pub fn users_words(&self) -> Option<&str> {
        match self {
            Self::User { text, .. } | Self::Steer { text, .. } => Some(text),
            _ => None,
        }
    }

    pub(super) fn usage(&self) -> Usage {
        match self {
            Self::Assistant(reply) => reply.usage,
            Self::Compact(compaction) => compaction.usage,
            Self::Spent(usage) => *usage,
            _ => Usage::default(),
        }
    }

    pub(super) fn admitted(&self) -> Option<&Admitted> {
        match self {
            Self::User { attachment, .. } => attachment.as_ref(),
            Self::Compact(compaction) => Some(&compaction.notes),
            _ => self.call().map(|call| &call.result),
        }
    }
}
