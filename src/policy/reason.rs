//! Why a call is refused, or asks.

use std::fmt;

use super::{Place, Rule, Zone};
use crate::{
    config::Threshold,
    types::{Flag, Host},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Rule(Box<Rule>),
    Protected(&'static str),
    Planning,
    Airgap,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    // Holds, which no rule or tier lifts.
    Airgap,
    Flagged(Flag),
    Secret(&'static str),
    Trifecta,
    Unparsed,
    Unenforced,
    ConnectionFromRead,
    NoUndo,
    Ceiling(Threshold),
    // Targets, which a rule must name.
    Host(Host),
    Place(Place),
    Variable(String),
    Steering(std::path::PathBuf),
    Unconfined,
    NoWorkspace,
    // The ordinary question.
    Tier(Threshold),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => write!(f, "the rule \"{rule}\" forbids it"),
            Self::Protected(what) => write!(f, "the path is protected: it is {what}"),
            Self::Planning => f.write_str("plan mode is on, so only read-only calls run"),
            Self::Airgap => f.write_str("airgap is on"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Airgap => {
                f.write_str("airgap is on, and weir cannot see all that this process does")
            }
            Self::Flagged(flag) => write!(f, "earlier, {flag}"),
            Self::Secret(kind) => write!(f, "it would send what looks like {kind}"),
            Self::Trifecta => f.write_str("it can send data out, and the conversation holds both outside content and sensitive data"),
            Self::Unparsed => {
                f.write_str("it cannot be parsed, so the deny rules cannot be checked")
            }
            Self::Unenforced => f.write_str("it is unconfined, so the managed policy's denials of paths and hosts cannot bind it"),
            Self::ConnectionFromRead => f.write_str("a command that only reads wants a connection"),
            Self::NoUndo => f.write_str("undo could not bring the old content back"),
            Self::Ceiling(ceiling) => write!(f, "the managed policy lets nothing above {ceiling} run unasked"),
            Self::Host(host) => write!(f, "{host} is not an allowed host"),
            Self::Place(Place { path, zone: Zone::SecretFile }) => {
                write!(f, "{} usually holds secrets", path.display())
            }
            Self::Place(Place { path, .. }) => {
                write!(f, "{} is outside the workspace", path.display())
            }
            Self::Variable(name) => write!(f, "the variable {name} may hold a secret"),
            Self::Steering(path) => write!(f, "{} decides what git or an agent runs", path.display()),
            Self::Unconfined => {
                f.write_str("it would run outside the sandbox, with all your rights")
            }
            Self::NoWorkspace => f.write_str("weir was started in a folder that is no workspace"),
            Self::Tier(Threshold::None) => f.write_str("auto_approve is none"),
            Self::Tier(threshold) => write!(f, "its tier is above {threshold}"),
        }
    }
}
