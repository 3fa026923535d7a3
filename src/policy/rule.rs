//! The one rule type. The config, the `--allow-` flags and answers at the gate all make it.

use std::{fmt, path::PathBuf};

use super::{Call, McpTool, Place, Reach, Zone};
use crate::config::{Host, HostPattern, NamePattern, PolicySettings};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub effect: Effect,
    /// Absent for any agent.
    pub agent: Option<String>,
    pub target: Target,
    pub lifetime: Lifetime,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Session,
    Everywhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Config,
    Flag,
    Answer,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// Tools by the names that the model calls them.
    Tool(NamePattern),
    McpTool(McpTool),
    McpServer(String),
    /// Exactly this text.
    Command(String),
    Host(HostPattern),
    Read(PathBuf),
    Write(PathBuf),
}

impl Rule {
    pub fn from_flag(target: Target) -> Self {
        Self {
            effect: Effect::Allow,
            agent: None,
            target,
            lifetime: Lifetime::Session,
            source: Source::Flag,
        }
    }

    pub fn from_answer(agent: &str, target: Target) -> Self {
        Self { agent: Some(agent.into()), source: Source::Answer, ..Self::from_flag(target) }
    }

    pub fn from_config(settings: &PolicySettings) -> impl Iterator<Item = Self> {
        let hosts = [(Effect::Allow, &settings.allow_hosts), (Effect::Deny, &settings.deny_hosts)];
        hosts.into_iter().flat_map(|(effect, patterns)| {
            patterns.iter().map(move |pattern| Self {
                effect,
                agent: None,
                target: Target::Host(pattern.clone()),
                lifetime: Lifetime::Everywhere,
                source: Source::Config,
            })
        })
    }

    pub(super) fn applies(&self, effect: Effect, call: &Call<'_>) -> bool {
        self.effect == effect && self.agent.as_deref().is_none_or(|agent| agent == call.agent)
    }
}

impl Target {
    /// Whether this is about the tool or command itself, wherever it is aimed.
    pub(super) fn covers_action(&self, call: &Call<'_>) -> bool {
        match (self, call.reach) {
            // `mcp_git_*` is about the server `git`, and must not reach one named `git_hub`.
            (Self::Tool(NamePattern::Prefix(prefix)), Reach::Mcp { tool, .. })
                if prefix.len() > "mcp_".len()
                    && !prefix.starts_with(&format!("mcp_{}", tool.server)) =>
            {
                false
            }
            (Self::Tool(pattern), _) => pattern.matches(call.tool),
            (Self::McpTool(named), Reach::Mcp { tool, .. }) => named == tool,
            (Self::McpServer(server), Reach::Mcp { tool, .. }) => *server == tool.server,
            (Self::Command(named), Reach::Command(command)) => named == command,
            _ => false,
        }
    }

    /// Whether this is about where the call is aimed.
    pub(super) fn covers_destination(&self, reach: &Reach) -> bool {
        let holds = |named: &PathBuf, place: &Place| match place.zone {
            Zone::SecretFile => place.path == *named,
            _ => place.path.starts_with(named),
        };
        match (self, reach) {
            (Self::Read(named) | Self::Write(named), Reach::Read(place))
            | (Self::Write(named), Reach::Write(place)) => holds(named, place),
            _ => reach.host().is_some_and(|host| self.covers_host(host)),
        }
    }

    pub(super) fn covers_host(&self, host: &Host) -> bool {
        matches!(self, Self::Host(pattern) if pattern.matches(host))
    }

    pub fn server(&self) -> Option<&str> {
        match self {
            Self::McpTool(McpTool { server, .. }) | Self::McpServer(server) => Some(server),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tool(pattern) => write!(f, "tool {pattern}"),
            Self::McpTool(McpTool { server, name }) => write!(f, "tool {name} of server {server}"),
            Self::McpServer(server) => write!(f, "every tool of server {server}"),
            Self::Command(command) => write!(f, "command `{command}`"),
            Self::Host(pattern) => write!(f, "host {pattern}"),
            Self::Read(path) => write!(f, "reading {}", path.display()),
            Self::Write(path) => write!(f, "writing {}", path.display()),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.effect {
            Effect::Allow => "allow",
            Effect::Deny => "deny",
        };
        write!(f, "{effect} {}", self.target)
    }
}
