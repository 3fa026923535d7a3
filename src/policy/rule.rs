//! The one rule type. The config, the `--allow-` flags, `/policy` and answers at the gate all make it.

use std::path::PathBuf;

use super::{CallFacts, Place, Reach, Role, Zone};
use crate::{
    config::{Agent, PolicySettings},
    protocol::Lifetime,
    types::{Access, Host, HostPattern, NamePattern},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub effect: Effect,
    /// Absent for any agent.
    pub agent: Option<String>,
    pub target: Target,
    /// The identity of the MCP server that this was allowed for. Another under its name gets nothing.
    pub server: Option<String>,
    pub lifetime: Lifetime,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Managed,
    Config,
    Flag,
    /// Typed after `/policy` or `weir policy`.
    Typed,
    Answer,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// Tools by the names that the model calls them.
    Tool(NamePattern),
    Server(String),
    /// Commands that start with these words. It allows them up to `access`, and denies them at any.
    Command {
        words: Vec<String>,
        access: Access,
    },
    Host(HostPattern),
    Read(PathBuf),
    Write(PathBuf),
    Variable(String),
}

impl Target {
    fn names(&self, server: &str, tool: &str) -> bool {
        matches!(self, Self::Server(name) if name == server)
            || matches!(self, Self::Tool(pattern) if pattern.matches(tool))
    }
}

impl Rule {
    /// For any agent, and for this session.
    pub fn allow(target: Target, source: Source) -> Self {
        Self {
            effect: Effect::Allow,
            agent: None,
            target,
            server: None,
            lifetime: Lifetime::Session,
            source,
        }
    }

    /// Whether a file states it, so that only an edit there changes it.
    pub fn is_configured(&self) -> bool {
        matches!(self.source, Source::Managed | Source::Config)
    }

    pub fn from_config(settings: &PolicySettings) -> impl Iterator<Item = Self> {
        let hosts = [(Effect::Allow, &settings.allow_hosts), (Effect::Deny, &settings.deny_hosts)];
        hosts.into_iter().flat_map(|(effect, patterns)| {
            patterns.iter().map(move |pattern| Self {
                effect,
                lifetime: Lifetime::Everywhere,
                ..Self::allow(Target::Host(pattern.clone()), Source::Config)
            })
        })
    }

    /// A subagent is denied what its parent is, and allowed no more.
    pub(super) fn binds(&self, effect: Effect, role: &Role) -> bool {
        let is_about = |agent: &Agent| self.agent.as_ref().is_none_or(|own| *own == agent.name);
        self.effect == effect
            && match effect {
                Effect::Allow => role.agents().all(is_about),
                Effect::Deny => role.agents().any(is_about),
            }
    }

    /// Whether this is about the tool itself, wherever it is aimed.
    pub(super) fn covers_tool(&self, call: &CallFacts<'_>) -> bool {
        match (&self.target, call.reach) {
            (_, Reach::Mcp { server, .. })
                if self.server.as_ref().is_some_and(|identity| *identity != server.identity) =>
            {
                false
            }
            // `mcp_git_*` allows the server `git`, and must not reach one named `git_hub`.
            (Target::Tool(pattern @ NamePattern::Prefix(_)), Reach::Mcp { server, .. })
                if self.effect == Effect::Allow
                    && pattern.stem().names_a_server()
                    && !pattern.is_within_namespace(&server.ns) =>
            {
                false
            }
            (target, Reach::Mcp { aliases, .. })
                if self.effect == Effect::Deny
                    && aliases.iter().any(|(server, tool)| target.names(server, tool)) =>
            {
                true
            }
            (Target::Tool(pattern), _) => pattern.matches(call.tool),
            (Target::Server(name), Reach::Mcp { server, .. }) => *name == server.name,
            _ => false,
        }
    }

    /// Whether this is about where the call is aimed. Whoever may write may read what is no secret, and
    /// whoever may not read may not write.
    pub(super) fn covers_destination(&self, reach: &Reach) -> bool {
        let allows = self.effect == Effect::Allow;
        let holds = |named: &PathBuf, place: &Place| match place.zone {
            Zone::SecretFile if allows => place.path == *named,
            _ => place.path.starts_with(named),
        };
        match (&self.target, reach) {
            (Target::Read(named), Reach::Read(place))
            | (Target::Write(named), Reach::Write(place)) => holds(named, place),
            (Target::Write(named), Reach::Read(place)) => {
                allows && place.zone != Zone::SecretFile && holds(named, place)
            }
            (Target::Read(named), Reach::Write(place)) => !allows && holds(named, place),
            (Target::Variable(named), Reach::Variable(name)) => named == name,
            (Target::Write(named), Reach::Steering(path)) => named == path,
            _ => reach.host().is_some_and(|host| self.covers_host(host)),
        }
    }

    pub(super) fn covers_host(&self, host: &Host) -> bool {
        matches!(&self.target, Target::Host(pattern) if pattern.matches(host))
    }
}
