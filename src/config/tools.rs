//! The `tools` section, and the names that it and the rules may hold.

use super::Server;
use crate::{
    error::{Error, Result},
    text,
    types::{NamePattern, ToolName},
    yaml::{Field, Table},
};

/// A misspelt name would otherwise show only as a denial, or as a denial that never comes.
pub fn check_tool(pattern: &NamePattern) -> Result<()> {
    let stem = pattern.stem();
    if stem.is_mcp() && !stem.is_valid() {
        return Err(Error::usage(format!(
            "no tool can be named `{pattern}`, since a name that is long or holds other than letters, \
             digits, `_` and `-` is rewritten for the model; use the one that `weir mcp tools` shows"
        )));
    }
    if stem.is_mcp()
        || pattern.matches(ToolName::MCP_PREFIX)
        || ToolName::BUILT_IN.iter().any(|name| pattern.matches(name))
    {
        return Ok(());
    }
    let advice = text::did_you_mean(&pattern.to_string(), &ToolName::BUILT_IN);
    Err(Error::usage(format!(
        "`{pattern}` names no tool (an MCP tool is mcp_<server>_<tool>); {advice}"
    )))
}

pub(super) fn read_disabled(field: Option<Field<'_>>, servers: &[Server]) -> Vec<NamePattern> {
    let mut table = Table::of(field);
    let pattern = |item: Field<'_>| {
        let pattern: NamePattern = item.parse()?;
        let is_under = |ns: &str| pattern.stem().is_in_namespace(ns);
        if let Some(renamed) = servers.iter().find(|server| is_under(&server.name))
            && !servers.iter().any(|server| is_under(&server.ns))
        {
            return item.mistake(format!(
                "the tools of {} are named {}…, after its `ns`",
                renamed.name,
                ToolName::prefix_of(&renamed.ns)
            ));
        }
        check_tool(&pattern).map_or_else(|problem| item.mistake(problem), |()| Some(pattern))
    };
    let disabled =
        table.take("disabled").iter().flat_map(Field::items).filter_map(pattern).collect();
    table.finish();
    disabled
}
