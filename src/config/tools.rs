//! The `tools` section, and the check of tool names in the config and in rules.

use super::ServerConfig;
use crate::{
    error::{Error, Result},
    text,
    types::{NamePattern, ToolName},
    yaml::{Field, Table},
};

/// Fails if no tool could match `pattern`. A misspelt name would otherwise give an allow rule or a
/// deny rule that silently does nothing.
pub fn check_tool(pattern: &NamePattern) -> Result<()> {
    let stem = pattern.stem();
    if stem.is_mcp() && !stem.is_valid() {
        return Err(Error::usage(format!(
            "no tool can be named `{pattern}`, since weir rewrites a name that is too long or has \
             characters other than letters, digits, `_` and `-`; use the name that \
             `weir mcp tools` shows"
        )));
    }
    if stem.is_mcp()
        || pattern.matches(ToolName::MCP_PREFIX)
        || ToolName::BUILT_IN.iter().any(|name| pattern.matches(name))
    {
        return Ok(());
    }
    let advice = text::did_you_mean(&pattern.to_string(), &ToolName::BUILT_IN);
    let problem = format!("`{pattern}` names no tool (an MCP tool is mcp_<server>_<tool>)");
    Err(Error::usage(format!("{problem}; {advice}")))
}

/// Reads the rest of the `tools` section, and returns its `disabled` list.
pub(super) fn read_disabled(mut table: Table<'_>, servers: &[ServerConfig]) -> Vec<NamePattern> {
    let pattern = |item: &Field<'_>| {
        let pattern: NamePattern = item.parse()?;
        let is_under = |ns: &str| pattern.stem().is_in_namespace(ns);
        if let Some(renamed) = servers.iter().find(|server| is_under(&server.name))
            && !servers.iter().any(|server| is_under(&server.namespace))
        {
            let (name, prefix) = (&renamed.name, ToolName::prefix_of(&renamed.namespace));
            return item.fail(format!("the tools of {name} are named {prefix}…, after its `ns`"));
        }
        item.check(check_tool(&pattern).map(|()| pattern))
    };
    let disabled = table.read_each("disabled", pattern);
    table.finish();
    disabled
}
