//! The `tools` section, and the names that it and the rules may hold.

use super::Server;
use crate::{
    text,
    types::NamePattern,
    yaml::{Field, Table},
};

pub const BUILTIN_NAMES: [&str; 13] = [
    "read_file",
    "list_files",
    "search",
    "write_file",
    "edit_file",
    "run_shell",
    "web_fetch",
    "job",
    "find_tools",
    "plan",
    "ask_user",
    "delegate",
    "load_skill",
];

/// The most characters that providers accept in a tool's name.
pub const LONGEST_TOOL_NAME: usize = 64;

/// Whether providers accept this character in a tool's name.
pub fn is_tool_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

/// Whether providers accept this as a tool's name.
pub fn is_valid_tool_name(name: &str) -> bool {
    name.len() <= LONGEST_TOOL_NAME && name.chars().all(is_tool_name_character)
}

/// A misspelt name would otherwise show only as a denial, or as a denial that never comes.
pub fn check_tool(pattern: &NamePattern) -> Result<(), String> {
    let (NamePattern::Exact(stem) | NamePattern::Prefix(stem)) = pattern;
    if stem.starts_with("mcp_") && !is_valid_tool_name(stem) {
        return Err(format!(
            "no tool can be named `{pattern}`, since a name that is long or holds other than letters, \
             digits, `_` and `-` is rewritten for the model; use the one that `weir mcp tools` shows"
        ));
    }
    if stem.starts_with("mcp_")
        || BUILTIN_NAMES.iter().chain(&["mcp_"]).any(|name| pattern.matches(name))
    {
        return Ok(());
    }
    let advice = text::did_you_mean(&pattern.to_string(), &BUILTIN_NAMES);
    Err(format!("`{pattern}` names no tool (an MCP tool is mcp_<server>_<tool>); {advice}"))
}

pub(super) fn read_disabled(field: Option<Field<'_>>, servers: &[Server]) -> Vec<NamePattern> {
    let mut table = Table::of(field);
    let pattern = |item: Field<'_>| {
        let pattern: NamePattern = item.parse()?;
        let is_under = |ns: &str| pattern.to_string().starts_with(&format!("mcp_{ns}_"));
        if let Some(renamed) = servers.iter().find(|server| is_under(&server.name))
            && !servers.iter().any(|server| is_under(&server.ns))
        {
            return item.mistake(format!(
                "the tools of {} are named mcp_{}_…, after its `ns`",
                renamed.name, renamed.ns
            ));
        }
        check_tool(&pattern).map_or_else(|problem| item.mistake(problem), |()| Some(pattern))
    };
    let disabled =
        table.take("disabled").iter().flat_map(Field::items).filter_map(pattern).collect();
    table.finish();
    disabled
}
