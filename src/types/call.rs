//! The words that describe a tool call and what came of it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    text,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    ReadOnly,
    SideEffecting,
    Destructive,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::SideEffecting, Self::Destructive];

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read_only",
            Self::SideEffecting => "side_effecting",
            Self::Destructive => "destructive",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|tier| tier.name().eq_ignore_ascii_case(word));
        found.ok_or_else(|| {
            let advice = text::did_you_mean(word, &Self::ALL.map(Self::name));
            Error::usage(format!("`{word}` is not a tier; {advice}"))
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Failed,
    /// The gate asked, and the answer was no or nobody was there.
    Denied,
    /// Airgap, a deny rule or a protected path: no answer could allow it.
    Refused,
    Interrupted,
}

impl Outcome {
    pub fn is_held_back(self) -> bool {
        matches!(self, Self::Denied | Self::Refused)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Denied => "denied",
            Self::Refused => "refused",
            Self::Interrupted => "interrupted",
        })
    }
}

/// What a command may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Nothing that lasts.
    Read,
    /// The workspace, but not `.git` or a protected path.
    Write,
    /// `.git` too, but not its hooks or config.
    Git,
    /// Anything: it is unconfined.
    Host,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Access {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let found = [Self::Read, Self::Write, Self::Git, Self::Host]
            .into_iter()
            .find(|access| access.to_string().eq_ignore_ascii_case(word));
        found.ok_or_else(|| Error::usage(format!("`{word}` is not one of read, write, git, host")))
    }
}

/// One file that a call or a turn changed, or a line that sums up several.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub added: usize,
    pub removed: usize,
    /// Absent for a single file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<ChangeKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// A commit, a branch's move, a push or the like.
    Git,
    /// A folder that a tool can make again.
    Generated,
    /// The sandbox's private home and caches.
    Private,
    /// What a job changed before this turn began. Undo takes it back with the turn before.
    BetweenTurns,
}

impl Change {
    pub fn of_file(path: String) -> Self {
        Self { path, added: 0, removed: 0, kind: None, note: None }
    }

    pub fn is_of_a_file(&self) -> bool {
        self.kind.is_none()
    }
}

/// Who wrote a result's text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
pub enum Origin {
    /// weir itself, or the user through it: a denial, a timeout.
    Weir,
    File(String),
    Command,
    Stdin,
    Mcp(String),
    Web(String),
    /// The rest of an MCP or web result that was too long to show at once.
    Spill,
    /// What the model wrote of a conversation that had taken in outside content.
    Notes,
    /// The report of a subagent that had done so.
    Agent(String),
    /// The payload that started an automation.
    Event(String),
    /// The same for an event of weir's own, which may hold the user's data too.
    OwnEvent(String),
}

impl Origin {
    pub fn is_outside(&self) -> bool {
        !matches!(self, Self::Weir | Self::File(_) | Self::Command | Self::Stdin)
    }

    /// Whether it is the user's own data.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::File(_) | Self::Command | Self::Stdin | Self::OwnEvent(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Weir => f.write_str("weir"),
            Self::File(path) => write!(f, "file {path}"),
            Self::Command => f.write_str("command output"),
            Self::Stdin => f.write_str("piped input"),
            Self::Mcp(server) => write!(f, "MCP server {server}"),
            Self::Web(host) => write!(f, "web host {host}"),
            Self::Notes => f.write_str("your notes, which draw on outside content"),
            Self::Agent(name) => write!(f, "agent {name}, who has read outside content"),
            Self::Event(name) | Self::OwnEvent(name) => write!(f, "the event {name}"),
            Self::Spill => f.write_str("a saved MCP or web result"),
        }
    }
}

/// Text in a result that seems to be aimed at the agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub origin: Origin,
    /// The matched text, with its disguises undone.
    pub matched: String,
    /// Identifies the match together with the text around it.
    pub digest: String,
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} holds text aimed at the agent: \"{}\"", self.origin, self.matched)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DiffLine {
    Context(usize, String),
    Removed(usize, String),
    Added(usize, String),
    Gap,
}

#[derive(Debug, Clone)]
pub struct Diff {
    pub path: String,
    pub created: bool,
    pub lines: Vec<DiffLine>,
}

impl Diff {
    pub fn added(&self) -> usize {
        self.lines.iter().filter(|line| matches!(line, DiffLine::Added(..))).count()
    }

    pub fn removed(&self) -> usize {
        self.lines.iter().filter(|line| matches!(line, DiffLine::Removed(..))).count()
    }
}
