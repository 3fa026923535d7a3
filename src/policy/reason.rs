//! Why a call is blocked or needs approval, and the words that the user reads for each reason.

use std::fmt;

use super::{ClassifiedPath, PathZone, Rule, RuleSource};
use crate::{
    config::AutoApprove,
    types::{Host, InjectionFlag, Tier},
};

/// Why a call is blocked without asking.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BlockReason {
    /// This deny rule matches the call.
    Rule(Box<Rule>),
    /// The path is protected. The text says what it is.
    Protected(&'static str),
    /// The agent can run only these commands.
    AgentCommands {
        agent: String,
        commands: Vec<String>,
    },
    /// The header of the skill with this name disallows it.
    Skill(String),
    Planning,
    Airgap,
}

/// Why a call needs approval.
///
/// Each reason displays as a clause that follows "asks because: " in an approval prompt. The same
/// clause explains a denial in a headless run, so it must make sense without the prompt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AskReason {
    // These apply whatever `auto_approve` says.
    /// This ask rule matches the call.
    Rule(Box<Rule>),
    /// A hook wants the user to decide, for this reason.
    Hook(String),
    /// Airgap is on, and the call is an untracked command or goes to a stdio server.
    Airgap,
    /// The call could act on this possible prompt injection.
    Flagged(InjectionFlag),
    /// The call would send what looks like this kind of secret.
    Secret(&'static str),
    /// The tool is tagged `egress`, and the conversation has outside content and sensitive data.
    Trifecta,
    /// There is a deny rule for commands, and this command cannot be parsed.
    Unparsed,
    /// The managed policy denies a path or a host, and the command is untracked.
    UnenforceableManagedRule,
    /// A command with `read` access wants a connection.
    ConnectionFromRead,
    /// The call would destroy content that cannot be saved for undo.
    NoUndo,
    /// The call's tier is above this maximum of the managed policy.
    ManagedMaximum(AutoApprove),
    // These apply unless an allow rule matches the particular host, path, variable or command.
    Host(Host),
    /// The path is a secret file, or is outside the workspace.
    Path(ClassifiedPath),
    Variable(String),
    /// A command is about to change this hook, config file or folder of a guard's packages.
    HookOrConfig(std::path::PathBuf),
    Unsandboxed,
    /// A rule denies a path or a host, and the sandbox cannot enforce that for this command.
    UnenforceableRule,
    NoWorkspace,
    // This is the usual reason.
    /// The call's tier is above this value of `auto_approve`.
    Tier(AutoApprove),
}

impl AskReason {
    /// Whether only a rule that names the command removes this reason. A rule for the tool does not.
    pub fn needs_command_rule(&self) -> bool {
        matches!(self, Self::Unsandboxed | Self::UnenforceableRule)
    }
}

impl fmt::Display for BlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => write!(f, "{} forbids it", describe_rule(rule)),
            Self::Protected(what) => write!(f, "the path is protected: it is {what}"),
            Self::AgentCommands { agent, commands } => write!(
                f,
                "the agent {agent} can run only `{}`, with no variables, substitutions or redirects to files",
                commands.join("`, `")
            ),
            Self::Skill(name) => write!(f, "the skill {name} disallows it in this turn"),
            Self::Planning => f.write_str("plan mode is on, so only read-only calls run"),
            Self::Airgap => f.write_str("airgap is on"),
        }
    }
}

impl fmt::Display for AskReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clause: &str = match self {
            Self::Rule(rule) => &format!("{} says to ask", describe_rule(rule)),
            Self::Hook(reason) if reason.is_empty() => "a hook wants you to decide",
            Self::Hook(reason) => &format!("a hook wants you to decide: {reason}"),
            Self::Airgap => "airgap is on, and this process might still use the network",
            Self::Flagged(flag) => &format!("{flag}, and the model may be obeying it"),
            Self::Secret(kind) => &format!("it would send what looks like {kind}"),
            Self::Trifecta => {
                "it can send data out, and the model has seen untrusted text and sensitive data"
            }
            Self::Unparsed => "weir cannot parse the command to check it against your deny rules",
            Self::UnenforceableManagedRule => {
                "weir cannot keep it from the paths or hosts that your administrator denies"
            }
            Self::ConnectionFromRead => "a command that may only read wants a connection",
            Self::NoUndo => "it would destroy content that undo cannot restore",
            Self::ManagedMaximum(AutoApprove::None) => {
                "your administrator's managed policy requires approval for every call"
            }
            Self::ManagedMaximum(tier) => {
                &format!("your administrator's managed policy requires approval above {tier}")
            }
            Self::Host(host) => &format!("{host} is not an allowed host"),
            Self::Path(ClassifiedPath { path, zone: PathZone::SecretFile }) => {
                &format!("{} may contain secrets", path.display())
            }
            Self::Path(place) => &format!("{} is outside the workspace", place.path.display()),
            Self::Variable(name) => &format!("the environment variable {name} may be a secret"),
            Self::HookOrConfig(path) => {
                &format!("{} controls what git, a hook or an agent runs", path.display())
            }
            Self::Unsandboxed => "it would run outside the sandbox, with all your permissions",
            Self::UnenforceableRule => {
                "weir cannot keep it from the paths or hosts that your rules deny"
            }
            Self::NoWorkspace => "weir was started in or above your home folder, not in a project",
            Self::Tier(AutoApprove::None) => "auto_approve is none, so every call needs approval",
            Self::Tier(AutoApprove::UpTo(Tier::ReadOnly)) => {
                "it may make changes, and those need approval"
            }
            Self::Tier(_) => "it counts as destructive, and such calls need approval",
        };
        f.write_str(clause)
    }
}

fn describe_rule(rule: &Rule) -> String {
    match &rule.file {
        Some(file) => format!("the rule \"{rule}\" from {file}"),
        None if rule.source == RuleSource::Managed => {
            format!("the rule \"{rule}\" of your administrator's managed policy")
        }
        None => format!("the rule \"{rule}\""),
    }
}
