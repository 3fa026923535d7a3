//! Patterns for tool names: an exact name, `*`, or `prefix*`.

use std::{fmt, str::FromStr};

use super::ToolName;
use crate::error::{Error, Result};

/// A pattern for names, such as those of tools, agents or skills.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NamePattern {
    Exact(String),
    Prefix(String),
}

impl NamePattern {
    /// The pattern `*`.
    pub const ALL: Self = Self::Prefix(String::new());

    /// Whether it matches `name`.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Prefix(prefix) => name.starts_with(prefix),
        }
    }

    /// Returns the pattern without its `*`, for a pattern that is about tools.
    pub fn stem(&self) -> ToolName {
        let (Self::Exact(stem) | Self::Prefix(stem)) = self;
        stem.into()
    }

    /// Whether it spells out this namespace of MCP tools, as both `mcp_git_*` and `mcp_git*` do.
    pub fn is_within_namespace(&self, namespace: &str) -> bool {
        ToolName::from(format!("{}_", self.stem())).is_in_namespace(namespace)
    }

    /// Whether it matches every name that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.matches(&other.stem()) && (matches!(self, Self::Prefix(_)) || self == other)
    }

    /// Returns a rank by which the more specific of two matching patterns is the greater.
    pub fn specificity(&self) -> usize {
        match self {
            Self::Exact(_) => usize::MAX,
            Self::Prefix(prefix) => prefix.len(),
        }
    }
}

impl FromStr for NamePattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let stem = text.strip_suffix('*').unwrap_or(text);
        if text.is_empty() || stem.contains('*') {
            let problem = format!("`{text}` is not a pattern; write a name, `prefix*` or `*`");
            return Err(Error::usage(problem));
        }
        Ok(if stem == text { Self::Exact(stem.into()) } else { Self::Prefix(stem.into()) })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
        }
    }
}
