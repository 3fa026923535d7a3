//! The facts about a call that the decision rests on.

use std::path::PathBuf;

use url::Url;

use crate::{config::Host, event::Tier};

#[derive(Debug, Clone)]
pub struct Call<'a> {
    pub agent: &'a str,
    pub tool: &'a str,
    pub tier: Tier,
    pub reach: &'a Reach,
    /// What kind of secret its arguments seem to hold.
    pub secret: Option<&'static str>,
}

/// What a call touches.
#[derive(Debug, Clone)]
pub enum Reach {
    Read(Place),
    Write(Place),
    /// An unconfined command.
    Command(String),
    Web {
        url: Url,
        host: Host,
    },
    /// `host` is absent for a stdio server.
    Mcp {
        tool: McpTool,
        host: Option<Host>,
    },
}

impl Reach {
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Web { host, .. } => Some(host),
            Self::Mcp { host, .. } => host.as_ref(),
            Self::Read(_) | Self::Write(_) | Self::Command(_) => None,
        }
    }

    /// Whether its arguments go to an MCP server or the web.
    pub fn is_outward(&self) -> bool {
        matches!(self, Self::Web { .. } | Self::Mcp { .. })
    }
}

/// A tool under the name its server gave it, which no other tool shares.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct McpTool {
    pub server: String,
    pub name: String,
}

/// A path with every link resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub path: PathBuf,
    pub zone: Zone,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    Workspace,
    Outside,
    SecretFile,
    /// With what it is: "weir's own state".
    Protected(&'static str),
}
