//! `policy risk TOOL TIER`: sets the tier of one MCP tool, or of all that a pattern matches.

use std::sync::Arc;

use super::{
    mcp::{ToolLookup, known_tools, look_up_tool, tier_cell},
    policy::saved_or_not,
};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::Server,
    render::{Report, Tone},
    text,
    types::{NamePattern, Tier, ToolName},
};

/// A server, and a pattern for its own names of tools, as the config's `risk` has them.
type RiskEntry = (Arc<Server>, NamePattern);

/// Sets or resets a tier. `typed` is a name or a `prefix*` of the names that the model calls.
pub fn set_tier(
    conversation: &Conversation,
    typed: &str,
    word: &str,
    save: bool,
) -> Result<Report> {
    let tier = if word.eq_ignore_ascii_case("reset") { None } else { Some(word.parse::<Tier>()?) };
    let pattern: NamePattern = typed.parse()?;
    if !pattern.matches(ToolName::MCP_PREFIX)
        && let Some((name, _)) =
            conversation.tools.builtins().find(|(name, _)| pattern.matches(name))
    {
        let problem = format!("{name} is built in, so its tier is fixed by what it can do");
        return Err(Error::usage(problem).hint("Only an MCP tool's tier can be set."));
    }
    let entries = match &pattern {
        NamePattern::Exact(name) => match look_up_tool(conversation, &name.into())? {
            ToolLookup::Found(tool) => vec![(tool.server, NamePattern::Exact(tool.own_name))],
            ToolLookup::Absent(reason) | ToolLookup::Unverified(reason) => return Err(reason),
        },
        NamePattern::Prefix(prefix) => entries_for_prefix(conversation, prefix)?,
    };
    if save {
        conversation.project.save_tiers(&entries, tier)?;
    }
    for (server, own_pattern) in &entries {
        server.set_session_tier(own_pattern, tier.filter(|_| !save));
    }
    Ok(tiers_in_effect(conversation, &entries, tier)?.then(saved_or_not(conversation, save)))
}

/// Translates a prefix of the model's names into patterns for the servers' own names.
fn entries_for_prefix(conversation: &Conversation, prefix: &str) -> Result<Vec<RiskEntry>> {
    let prefix_of = |server: &Server| ToolName::prefix_of(&server.config().namespace);
    let servers = conversation.project.hub.servers();
    // `mcp_git_*` is about the server `git`, even if there is also a `git_hub`.
    let owners = servers.iter().filter(|server| prefix.starts_with(&prefix_of(server)));
    let mut entries = Vec::new();
    if let Some(server) = owners.max_by_key(|server| prefix_of(server).len()) {
        let own_pattern = NamePattern::Prefix(prefix[prefix_of(server).len()..].into());
        let mut is_used = own_pattern == NamePattern::ALL
            || server.config().tools.risk.iter().any(|(declared, _)| *declared == own_pattern);
        for tool in known_tools(conversation, server)? {
            if own_pattern.matches(&tool.own_name) {
                is_used = true;
            } else if tool.wire_name.starts_with(prefix) {
                // The model knows `db.drop` by a name that starts with `db_`.
                entries.push((server.clone(), NamePattern::Exact(tool.own_name)));
            }
        }
        entries.extend(is_used.then(|| (server.clone(), own_pattern)));
    }
    if entries.is_empty() {
        let covered = servers.iter().filter(|server| prefix_of(server).starts_with(prefix));
        entries.extend(covered.map(|server| (server.clone(), NamePattern::ALL)));
    }
    if entries.is_empty() {
        let problem = format!("`{}*` matches no MCP tool that weir knows", text::clip(prefix, 64));
        return Err(Error::usage(problem).hint("`weir mcp tools` lists the tools."));
    }
    Ok(entries)
}

/// Says which tier each matching tool has now, and why if that is not the one `wanted`.
fn tiers_in_effect(
    conversation: &Conversation,
    entries: &[RiskEntry],
    wanted: Option<Tier>,
) -> Result<Report> {
    let mut tools = Vec::new();
    for (server, pattern) in entries {
        for tool in known_tools(conversation, server)? {
            if pattern.matches(&tool.own_name) {
                tools.push((tool.wire_name.to_string(), server.tier(&tool.own_name)));
            }
        }
    }
    if tools.is_empty() {
        return Ok(Report::plain("No tool that weir knows matches it yet."));
    }
    let mut report = Report::default();
    for tier in Tier::ALL {
        let names = Vec::from_iter(
            tools.iter().filter(|(_, own)| *own == tier).map(|(name, _)| name.clone()),
        );
        if names.is_empty() {
            continue;
        }
        let verb = if names.len() == 1 { "is" } else { "are" };
        let mut line =
            vec![(Tone::Plain, format!("{} {verb} ", text::short_list(&names))), tier_cell(tier)];
        if wanted.is_some_and(|wanted| wanted != tier) {
            line.push((Tone::Warn, ", because a more specific entry wins".into()));
        }
        report = report.line(line);
    }
    Ok(report)
}
