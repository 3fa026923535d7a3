//! `weir policy`: the verbs of `/policy` with no session, so every change is saved.

use super::{
    mcp::connect_to_find_tool,
    policy::{set_tier, switch},
    rules,
};
use crate::{
    config,
    engine::Conversation,
    error::{Error, Result},
    protocol::Lifetime,
    render::{Report, Tone},
    types::{NamePattern, ToolName},
};

const USAGE: &str = "usage: weir policy [rules]
       weir policy allow|deny RULE [--everywhere]
       weir policy revoke N
       weir policy risk [TOOL TIER|reset]
       weir policy airgap [on|off]";

/// Runs one verb of `weir policy`. A server is started only to look for a tool that is not known yet.
pub async fn saved_policy(conversation: &Conversation, words: &[&str]) -> Result<Report> {
    let config = conversation.engine.config();
    let rulebook = &conversation.project.rulebook;
    let airgap =
        |on: bool| Report::of(Tone::Plain, format!("Airgap is {}.", if on { "on" } else { "off" }));
    match words {
        [] => {
            Ok(Report::of(Tone::Plain, format!("auto_approve is {}.", config.policy.auto_approve))
                .then(airgap(config.policy.airgap))
                .then(rules::list(rulebook)))
        }
        ["rules"] => Ok(rules::list(rulebook)),
        [rule @ .., "--everywhere"] if matches!(rule, ["allow" | "deny", ..]) => {
            add_rule(conversation, rule, Lifetime::Everywhere).await
        }
        ["allow" | "deny", ..] => add_rule(conversation, words, Lifetime::Project).await,
        ["revoke", number] => rules::revoke(rulebook, number),
        ["airgap"] => Ok(airgap(config.policy.airgap)),
        ["airgap", word] => {
            let on = switch(word).ok_or_else(|| Error::usage(USAGE))?;
            config.policy.managed.check_airgap(on)?;
            config::save_airgap(&config.source.path, on).map(|()| airgap(on))
        }
        ["risk"] => Ok(declared_tiers(conversation)),
        ["risk", name, tier] => {
            connect_to_find_tool(conversation, &(*name).into()).await?;
            set_tier(conversation, name, tier, true)
        }
        ["open", ..] => Err(Error::usage("an open gate is never saved; use --yolo for one run")),
        _ => Err(Error::usage(USAGE)),
    }
}

async fn add_rule(
    conversation: &Conversation,
    words: &[&str],
    lifetime: Lifetime,
) -> Result<Report> {
    let rule = rules::parse(words, lifetime)?;
    if let Some(name) = rules::mcp_tool_of(&rule) {
        connect_to_find_tool(conversation, &name).await?;
    }
    rules::add(conversation, rule)
}

/// Lists the tiers that the config declares, each tool under the name that `risk` takes.
fn declared_tiers(conversation: &Conversation) -> Report {
    let mut rows = Vec::new();
    for server in conversation.project.hub.servers() {
        let config = server.config();
        for (pattern, tier) in &config.tools.risk {
            let name = match pattern {
                NamePattern::Exact(tool) => conversation.tools.wire_name(&server, tool).to_string(),
                NamePattern::Prefix(_) => format!("{}{pattern}", ToolName::prefix_of(&config.ns)),
            };
            rows.push([(Tone::Plain, name), (Tone::Plain, tier.to_string())]);
        }
    }
    Report::default().table(rows).text(Tone::Faint, "Every other MCP tool is destructive.")
}
