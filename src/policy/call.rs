//! The facts about a call and its conversation that the policy decides on.

use std::path::PathBuf;

use url::Url;

use crate::{
    config::Tag,
    types::{Access, Host, InjectionFlag, Tier, ToolName},
};

/// Everything that the policy knows about one call.
#[derive(Debug, Clone)]
pub struct CallFacts<'a> {
    pub role: &'a super::Role,
    pub tool: &'a str,
    pub tier: Tier,
    pub target: &'a CallTarget,
    /// The kind of secret that the arguments seem to contain, if any.
    pub secret: Option<&'static str>,
    pub actor: Actor,
    /// Whether the config names this exact command at this access level, as it does for a hook.
    pub is_configured: bool,
}

/// Who makes a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Model,
    /// The user, through `!command`, an `@` mention or an MCP server's prompt.
    User,
    Hook,
}

/// What a conversation has seen so far, as far as it affects which calls may run.
#[derive(Debug, Clone, Default)]
pub struct ConversationFacts {
    /// The possible prompt injections that the scanner has found.
    pub flags: Vec<InjectionFlag>,
    /// Whether the conversation contains any MCP or web result.
    pub has_outside_content: bool,
    /// Whether it contains anything from the workspace, or from a tool tagged `sensitive`.
    pub has_sensitive_data: bool,
    pub user_choices: UserChoices,
}

/// What the user has chosen in one conversation that affects which calls may run in it.
#[derive(Debug, Clone, Default)]
pub struct UserChoices {
    /// Whether plan mode is on, which blocks every call above `read_only` despite any rule.
    pub is_planning: bool,
    /// The URLs that the user typed. Exactly these can be fetched without asking.
    pub typed_urls: Vec<Url>,
}

impl ConversationFacts {
    /// Whether text from someone other than the user may have influenced what the model writes.
    pub fn has_untrusted_content(&self) -> bool {
        self.has_outside_content || !self.flags.is_empty()
    }
}

/// What a call acts on: a path, a command, a host or an MCP server.
#[derive(Debug, Clone)]
pub enum CallTarget {
    Read(ClassifiedPath),
    Write(ClassifiedPath),
    /// The files that one patch changes, and the other tools that it would take to do the same.
    /// Rules about those tools apply to the patch.
    Patch {
        places: Vec<ClassifiedPath>,
        equivalent_tools: Vec<&'static str>,
    },
    Command(CommandFacts),
    /// A connection that a sandboxed command with this access level wants to make.
    Connect {
        host: Host,
        access: Access,
    },
    /// A file whose content a call is about to destroy, and that cannot be saved for undo.
    ContentLoss(PathBuf),
    /// A hook, a config file or a folder of a guard's packages that a command is about to change.
    HookOrConfig(PathBuf),
    /// An environment variable that a sandboxed command would not get otherwise.
    Variable(String),
    /// Only weir's own state, such as a background job or the list of tools.
    Internal,
    Web {
        url: Url,
        host: Host,
    },
    /// An MCP tool. `host` is `None` for a stdio server.
    Mcp {
        server: McpServerFacts,
        host: Option<Host>,
        tags: Vec<Tag>,
        /// The server's other names, each with the name that the tool would have under it.
        aliases: Vec<(String, ToolName)>,
        contract: ContractFacts,
    },
}

/// What a call to an MCP tool has to do with the contracts, such as `web_search`, that it serves.
#[derive(Debug, Clone, Default)]
pub struct ContractFacts {
    /// The contract through which it is called. Every rule about that name applies.
    pub called_as: Option<&'static str>,
    /// The contracts that it serves, if it is called by its own name. Only deny and ask rules about
    /// those apply, since the call is not held to their arguments.
    pub serves: Vec<&'static str>,
    /// The pages that it is asked to fetch, if it serves `web_fetch`.
    pub pages: Vec<Url>,
}

impl CallTarget {
    /// Returns the network host that the call would contact, if any.
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Web { host, .. } | Self::Connect { host, .. } => Some(host),
            Self::Mcp { host, .. } => host.as_ref(),
            Self::Read(_)
            | Self::Write(_)
            | Self::Patch { .. }
            | Self::Command(_)
            | Self::ContentLoss(_)
            | Self::HookOrConfig(_)
            | Self::Variable(_)
            | Self::Internal => None,
        }
    }

    /// Returns the targets that are each decided like a call of their own: a command's needs, a
    /// patch's files, or the pages that a server fetches.
    pub(super) fn parts(&self) -> Vec<Self> {
        match self {
            Self::Command(command) => command.targets_of_needs().collect(),
            Self::Patch { places, .. } => places.iter().cloned().map(Self::Write).collect(),
            Self::Mcp { contract, .. } => {
                let page = |url: &Url| Some(Self::Web { url: url.clone(), host: Host::of(url)? });
                contract.pages.iter().filter_map(page).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the call sends data to an MCP server or to another host.
    pub fn sends_data_out(&self) -> bool {
        matches!(self, Self::Web { .. } | Self::Mcp { .. } | Self::Connect { .. })
    }

    /// Whether this is an MCP tool with the given tag.
    pub fn is_tagged(&self, tag: Tag) -> bool {
        matches!(self, Self::Mcp { tags, .. } if tags.contains(&tag))
    }

    /// Whether the call only reads, and only on this machine.
    pub(super) fn is_local_read(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Variable(_) | Self::Internal)
            || matches!(self, Self::Command(command) if command.tier() == Tier::ReadOnly)
    }
}

/// How much the sandbox can enforce on this system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SandboxStrength {
    /// The file broker checks and records each thing that a command does.
    Full,
    /// Commands that write are restricted too, but by rules that are fixed when they start.
    #[cfg_attr(
        all(target_os = "linux", not(test)),
        expect(dead_code, reason = "only a Mac has it")
    )]
    FixedRules,
    /// Enforces `read` access, but cannot keep a command that writes off the network or out of
    /// `.git`.
    Partial,
    /// There is no sandbox.
    Absent,
}

impl SandboxStrength {
    /// Whether commands run under the file broker.
    pub fn has_broker(self) -> bool {
        self == Self::Full
    }

    /// Whether the sandbox can enforce the `write` and `git` access levels.
    pub fn can_restrict_writers(self) -> bool {
        matches!(self, Self::Full | Self::FixedRules)
    }
}

/// A shell command, with the access level and the sandbox that it would run in.
#[derive(Debug, Clone)]
pub struct CommandFacts {
    pub text: String,
    pub access: Access,
    pub sandbox: SandboxStrength,
    pub needs: Vec<CommandNeed>,
}

/// A path, host or variable that a command requests in addition to its access level.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CommandNeed {
    Read(ClassifiedPath),
    Host(Host),
    Variable(String),
}

impl CommandFacts {
    /// Returns the target of each need, so that each can be decided like a call of its own.
    pub fn targets_of_needs(&self) -> impl Iterator<Item = CallTarget> {
        self.needs.iter().map(|need| match need {
            CommandNeed::Read(place) => CallTarget::Read(place.clone()),
            CommandNeed::Host(host) => {
                CallTarget::Connect { host: host.clone(), access: self.access }
            }
            CommandNeed::Variable(name) => CallTarget::Variable(name.clone()),
        })
    }

    /// Returns the tier that the sandbox guarantees. It is never guessed from the command's text.
    pub fn tier(&self) -> Tier {
        match self.access {
            Access::Read if self.is_tracked() => Tier::ReadOnly,
            Access::Write if self.is_tracked() => Tier::SideEffecting,
            _ => Tier::Destructive,
        }
    }

    /// Whether weir sees everything that the command sends.
    pub fn is_tracked(&self) -> bool {
        match self.access {
            Access::Read => {
                self.sandbox == SandboxStrength::Partial || self.sandbox.can_restrict_writers()
            }
            Access::Write | Access::Git => self.sandbox.can_restrict_writers(),
            Access::Host => false,
        }
    }
}

/// What the policy knows about the MCP server that a call goes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpServerFacts {
    pub name: String,
    /// The server's part of the names of its tools.
    pub namespace: String,
    /// A value that changes when the name is configured with another program or address.
    pub identity: String,
    /// Whether weir sees everything that the server sends.
    pub is_tracked: bool,
}

/// A path with every symlink resolved, and the zone that it is in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClassifiedPath {
    pub path: PathBuf,
    pub zone: PathZone,
}

/// The class of a path, which determines whether using it needs approval.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathZone {
    Workspace,
    /// The `/tmp` that the file tools share with sandboxed commands.
    Temporary,
    /// System folders and the user's toolchains, which sandboxed commands can read too.
    Readable,
    Outside,
    SecretFile,
    /// A protected path, with a description for messages, such as "weir's own state".
    Protected(&'static str),
}
