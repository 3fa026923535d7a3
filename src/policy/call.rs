//! The facts about a call that the decision rests on.

use std::path::PathBuf;

use url::Url;

use crate::{
    config::Tag,
    types::{Access, Flag, Host, Tier, ToolName},
};

#[derive(Debug, Clone)]
pub struct CallFacts<'a> {
    pub role: &'a super::Role,
    pub tool: &'a str,
    pub tier: Tier,
    pub reach: &'a Reach,
    /// What kind of secret its arguments seem to hold.
    pub secret: Option<&'static str>,
    pub actor: Actor,
    /// The config names this very command, at this access.
    pub is_configured: bool,
}

/// Who makes a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Model,
    /// `!command`, a mention or a server's prompt.
    User,
    Hook,
}

/// What a conversation has taken in.
#[derive(Debug, Clone, Default)]
pub struct Intake {
    /// The scanner's hits.
    pub flags: Vec<Flag>,
    /// Any MCP or web result.
    pub has_outside: bool,
    /// Anything read from the workspace, or from a tool that is tagged so.
    pub has_sensitive: bool,
    pub directions: Directions,
}

/// What the user has said in one conversation that bears on what may run there.
#[derive(Debug, Clone, Default)]
pub struct Directions {
    /// Nothing above `read_only` runs, whatever the rules say.
    pub is_planning: bool,
    /// A URL that the user typed is allowed as typed.
    pub typed_urls: Vec<url::Url>,
}

impl Intake {
    /// Whether what the model writes may carry words that are not the user's.
    pub fn is_tainted(&self) -> bool {
        self.has_outside || !self.flags.is_empty()
    }
}

/// What a call touches.
#[derive(Debug, Clone)]
pub enum Reach {
    Read(Place),
    Write(Place),
    Command(Command),
    /// A connection that a confined command with this access wants to make.
    Connect {
        host: Host,
        access: Access,
    },
    /// The old content of this file, which a call is about to destroy and which cannot be kept for undo.
    Loss(PathBuf),
    /// A hook or a config that a git command is about to change.
    Steering(PathBuf),
    /// A variable that a confined command would not get otherwise.
    Variable(String),
    /// Only what weir itself holds: a background job, the list of tools.
    Own,
    Web {
        url: Url,
        host: Host,
    },
    /// `host` is absent for a stdio server.
    Mcp {
        server: McpServer,
        host: Option<Host>,
        tags: Vec<Tag>,
        /// Each other name of the server, with the name that the tool would have under it.
        aliases: Vec<(String, ToolName)>,
    },
}

impl Reach {
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Web { host, .. } | Self::Connect { host, .. } => Some(host),
            Self::Mcp { host, .. } => host.as_ref(),
            Self::Read(_)
            | Self::Write(_)
            | Self::Command(_)
            | Self::Loss(_)
            | Self::Steering(_)
            | Self::Variable(_)
            | Self::Own => None,
        }
    }

    /// Whether it carries data to an MCP server or another host.
    pub fn is_outward(&self) -> bool {
        matches!(self, Self::Web { .. } | Self::Mcp { .. } | Self::Connect { .. })
    }

    pub fn is_tagged(&self, tag: Tag) -> bool {
        matches!(self, Self::Mcp { tags, .. } if tags.contains(&tag))
    }

    pub(super) fn is_local_read(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Variable(_) | Self::Own)
            || matches!(self, Self::Command(command) if command.tier() == Tier::ReadOnly)
    }
}

/// How much of a sandbox there is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strength {
    /// A broker decides and records each thing that a command does.
    Full,
    /// It holds a command that writes too, but by rules that are settled when the command starts.
    #[cfg_attr(
        all(target_os = "linux", not(test)),
        expect(dead_code, reason = "only a Mac has it")
    )]
    Fixed,
    /// Enough to prove `read`, but not to keep a command that writes off the network or out of `.git`.
    Partial,
    Absent,
}

impl Strength {
    pub fn has_broker(self) -> bool {
        self == Self::Full
    }

    pub fn holds_writers(self) -> bool {
        matches!(self, Self::Full | Self::Fixed)
    }
}

#[derive(Debug, Clone)]
pub struct Command {
    pub text: String,
    pub access: Access,
    pub sandbox: Strength,
    pub needs: Vec<Need>,
}

/// Something that a command asks for beside its access.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Need {
    Read(Place),
    Host(Host),
    Variable(String),
}

impl Command {
    /// What each of its needs would touch.
    pub fn reaches_of_needs(&self) -> impl Iterator<Item = Reach> {
        self.needs.iter().map(|need| match need {
            Need::Read(place) => Reach::Read(place.clone()),
            Need::Host(host) => Reach::Connect { host: host.clone(), access: self.access },
            Need::Variable(name) => Reach::Variable(name.clone()),
        })
    }

    /// What its confinement proves, never a guess from its text.
    pub fn tier(&self) -> Tier {
        match (self.sandbox, self.access) {
            (Strength::Full | Strength::Fixed | Strength::Partial, Access::Read) => Tier::ReadOnly,
            (Strength::Full | Strength::Fixed, Access::Write) => Tier::SideEffecting,
            _ => Tier::Destructive,
        }
    }

    /// Whether weir sees everything that it sends.
    pub fn is_tracked(&self) -> bool {
        matches!(
            (self.sandbox, self.access),
            (Strength::Partial, Access::Read)
                | (Strength::Full | Strength::Fixed, Access::Read | Access::Write | Access::Git)
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpServer {
    pub name: String,
    /// What stands for it in the names of its tools.
    pub ns: String,
    /// Changes when the name comes to stand for another program or address.
    pub identity: String,
    /// Whether weir sees everything that it sends.
    pub is_tracked: bool,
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
    /// The `/tmp` that the file tools share with confined commands.
    Temporary,
    /// The system's folders and the user's toolchains, which confined commands read too.
    Readable,
    Outside,
    SecretFile,
    /// With what it is: "weir's own state".
    Protected(&'static str),
}
