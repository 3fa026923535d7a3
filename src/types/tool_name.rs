//! The names under which the model knows tools.

use std::{fmt, ops::Deref};

use serde::{Deserialize, Serialize};

use crate::text;

/// The most characters that providers accept in a tool's name.
const MAX_LENGTH: usize = 64;
const HASH_DIGITS: usize = 8;

/// The name by which the model calls a tool, and by which rules and hooks refer to it: `read_file`,
/// or `mcp_<namespace>_<tool>`.
///
/// A server's namespace is its `ns` in the config. An MCP tool's name may be cut short and end in a
/// hash, so it is never taken apart to find the server's own name for the tool. A model may also
/// send a name that no tool has.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ToolName(String);

impl ToolName {
    /// What the name of every MCP tool starts with.
    pub const MCP_PREFIX: &str = "mcp_";

    /// The names of the tools that weir itself defines. `web_search` and the `knowledge_` tools
    /// exist only where the config names a server for them.
    pub const BUILT_IN: [&str; 18] = [
        "read_file",
        "list_files",
        "search",
        "write_file",
        "edit_file",
        "apply_patch",
        "run_shell",
        "web_fetch",
        "web_search",
        "knowledge_search",
        "knowledge_get",
        "knowledge_list",
        "job",
        "find_tools",
        "plan",
        "ask_user",
        "delegate",
        "load_skill",
    ];

    /// Returns the tools whose work the tool `name` can do too. What restricts or watches those
    /// applies to it as well.
    pub fn stood_in_for_by(name: &str) -> &'static [&'static str] {
        if name == "apply_patch" { &["write_file", "edit_file"] } else { &[] }
    }

    /// Names one tool of the server with this `namespace`.
    ///
    /// The name ends in a hash if it would otherwise be invalid, or could be taken for a tool of
    /// one of `all_namespaces`. So it depends on which servers are configured, and never on which
    /// are connected.
    pub fn of_mcp_tool(namespace: &str, tool: &str, all_namespaces: &[impl AsRef<str>]) -> Self {
        let plain = Self(Self::prefix_of(namespace) + tool);
        let reads_as_another = all_namespaces
            .iter()
            .map(AsRef::as_ref)
            .any(|other| other.len() > namespace.len() && plain.is_in_namespace(other));
        if plain.is_valid() && !reads_as_another {
            return plain;
        }
        let mut stem = Self::without_hash(namespace, tool).0;
        stem.truncate(MAX_LENGTH - HASH_DIGITS - 1);
        Self(format!("{stem}_{}", &text::digest(format!("{namespace}\0{tool}"))[..HASH_DIGITS]))
    }

    /// Names a tool as other agents do, with `_` for each character that providers reject. Two tools
    /// may get the same name.
    pub fn without_hash(namespace: &str, tool: &str) -> Self {
        Self((Self::prefix_of(namespace) + tool).replace(|character| !is_allowed(character), "_"))
    }

    /// Returns what the name of every tool in a namespace starts with.
    pub fn prefix_of(namespace: &str) -> String {
        format!("{}{namespace}_", Self::MCP_PREFIX)
    }

    /// Whether it starts as the name of an MCP tool does.
    pub fn is_mcp(&self) -> bool {
        self.starts_with(Self::MCP_PREFIX)
    }

    /// Whether it has anything after the `mcp_` prefix.
    pub fn names_a_server(&self) -> bool {
        self.is_mcp() && self.len() > Self::MCP_PREFIX.len()
    }

    /// Whether it starts as the names in this namespace do. Several may fit, such as `git` and
    /// `git_hub`, and the longest is the owner.
    pub fn is_in_namespace(&self, namespace: &str) -> bool {
        self.starts_with(&Self::prefix_of(namespace))
    }

    /// Whether model providers accept it.
    pub fn is_valid(&self) -> bool {
        self.len() <= MAX_LENGTH && self.chars().all(is_allowed)
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

impl<T: Into<String>> From<T> for ToolName {
    fn from(name: T) -> Self {
        Self(name.into())
    }
}

impl Deref for ToolName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for ToolName {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

impl fmt::Display for ToolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_valid_and_distinct() {
        let (long_a, long_b) = ("x".repeat(80) + "a", "x".repeat(80) + "b");
        let tools = [
            ("a", "b.c"),
            ("a", "b/c"),
            ("a", "b_c"),
            ("a_b", "c"),
            ("a", "日本"),
            ("a", &long_a),
            ("a", &long_b),
        ];
        let names: HashSet<ToolName> = tools
            .iter()
            .map(|(server, tool)| ToolName::of_mcp_tool(server, tool, &["a", "a_b"]))
            .collect();
        assert_eq!(names.len(), tools.len());
        assert!(
            names.iter().all(|name| name.len() <= 64
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        );
        assert_eq!(ToolName::of_mcp_tool("a_b", "c", &["a", "a_b"]), "mcp_a_b_c");
    }
}
