//! `weir policy`: the verbs of `/policy` with no session, so every change is saved.

use super::{Report, Tone, policy::switch, policy::tier_or_reset, rules};
use crate::{
    config,
    error::{Error, Result},
    event::Lifetime,
    runtime::Setup,
};

const USAGE: &str = "usage: weir policy [rules]
       weir policy allow|deny RULE [--everywhere]
       weir policy revoke N
       weir policy risk [TOOL TIER|reset]
       weir policy airgap [on|off]";

pub fn saved_policy(setup: &Setup, words: &[&str]) -> Result<Report> {
    let config = &setup.config;
    let (rulebook, _) = setup.saved_policy()?;
    let airgap =
        |on: bool| Report::of(Tone::Plain, format!("Airgap is {}.", if on { "on" } else { "off" }));
    match words {
        [] => {
            Ok(Report::of(Tone::Plain, format!("auto_approve is {}.", config.policy.auto_approve))
                .then(airgap(config.policy.airgap))
                .then(rules::list(&rulebook)))
        }
        ["rules"] => Ok(rules::list(&rulebook)),
        [rule @ .., "--everywhere"] if matches!(rule, ["allow" | "deny", ..]) => {
            rules::add(&rulebook, rule, Lifetime::Everywhere)
        }
        ["allow" | "deny", ..] => rules::add(&rulebook, words, Lifetime::Project),
        ["revoke", number] => rules::revoke(&rulebook, number),
        ["airgap"] => Ok(airgap(config.policy.airgap)),
        ["airgap", word] => {
            let on = switch(word).ok_or_else(|| Error::usage(USAGE))?;
            config.policy.managed.check_airgap(on)?;
            config::save_airgap(&config.source.path, on).map(|()| airgap(on))
        }
        ["risk"] => {
            let declared = config.servers.iter().flat_map(|server| {
                server.tools.risk.iter().map(move |(pattern, tier)| (server, pattern, tier))
            });
            let rows = declared.map(|(server, pattern, tier)| {
                [
                    (Tone::Plain, format!("mcp_{}_{pattern}", server.ns)),
                    (Tone::Plain, tier.to_string()),
                ]
            });
            Ok(Report::default()
                .table(rows)
                .text(Tone::Faint, "Every other MCP tool is destructive."))
        }
        ["risk", name, word] => {
            let tier = tier_or_reset(word)?;
            let own =
                config.servers.iter().filter(|server| server.source == config::DefinedBy::User);
            let owners = own.filter_map(|server| {
                Some((&server.name, name.strip_prefix(&format!("mcp_{}_", server.ns))?))
            });
            let (server, tool) = owners.min_by_key(|(_, tool)| tool.len()).ok_or_else(|| {
                Error::usage(format!("{name} is no tool of a server in your config"))
            })?;
            tool.parse::<config::NamePattern>().map_err(Error::usage)?;
            config::save_risk(&config.source.path, server, tool, tier)?;
            Ok(Report::of(Tone::Plain, format!("Saved to {}.", config.source.path.display())))
        }
        ["open", ..] => Err(Error::usage("an open gate is never saved; use --yolo for one run")),
        _ => Err(Error::usage(USAGE)),
    }
}
