//! How each server stands, and what it offers.

use std::sync::Arc;

use futures::future::join_all;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::{
    config::Endpoint,
    engine::Conversation,
    mcp::{Entry, Offer, Server, State, Trial},
    render::{Report, Tone},
    text,
    tools::{McpEntry, Share},
    types::{DefinedBy, Tier},
};

const TOOLS_IN_OVERVIEW: usize = 20;

pub fn overview(conversation: &Conversation) -> Report {
    conversation.project.hub.read_pins();
    let shares = conversation.tools.shares();
    let one = |share: &Share| summary(share).then(offered(conversation, share, TOOLS_IN_OVERVIEW));
    shares.iter().map(one).reduce(Report::then).unwrap_or_else(|| none(conversation))
}

pub fn list(conversation: &Conversation) -> Report {
    let shares = conversation.tools.shares();
    let report =
        shares.iter().map(summary).reduce(Report::then).unwrap_or_else(|| none(conversation));
    report.with_json(shares.iter().map(server_json).collect())
}

pub fn tools(conversation: &Conversation, servers: &[Arc<Server>]) -> Report {
    let mut shares = conversation.tools.shares();
    shares.retain(|share| servers.iter().any(|server| Arc::ptr_eq(server, &share.server)));
    let one = |share: &Share| summary(share).then(offered(conversation, share, usize::MAX));
    let report = shares.iter().map(one).reduce(Report::then).unwrap_or_else(|| none(conversation));
    report.with_json(shares.iter().flat_map(|share| &share.tools).map(tool_json).collect())
}

/// The report, and whether every one connected.
pub async fn test(servers: &[Arc<Server>]) -> (Report, bool) {
    let trials = join_all(servers.iter().map(|server| server.try_out())).await;
    let (mut report, mut results) = (Report::default(), Vec::new());
    for (server, trial) in servers.iter().zip(&trials) {
        let (lines, json) = match trial {
            Ok(trial) => (passed(server, trial), trial_json(server, trial)),
            Err(error) => (
                Report::of(Tone::Bad, format!("✗ {error}")),
                json!({"name": server.name, "ok": false, "error": error.to_string()}),
            ),
        };
        report = report.then(lines);
        results.push(json);
    }
    (report.with_json(results.into()), trials.iter().all(Result::is_ok))
}

pub(super) fn passed(server: &Server, Trial { protocol, offer }: &Trial) -> Report {
    let facts =
        [vec![server.config().transport().into(), format!("MCP {protocol}")], counts(offer)]
            .concat();
    let heading = [
        (Tone::Good, "✓ ".into()),
        (Tone::Strong, server.name.clone()),
        (Tone::Plain, format!(" · {}", facts.join(" · "))),
    ];
    Report::default().line(heading).then(not_offered(server, offer))
}

pub(super) fn trial_json(server: &Server, Trial { protocol, offer }: &Trial) -> Value {
    let tools: Vec<&String> = offer.tools.iter().map(|tool| &tool.name).collect();
    json!({"name": server.name, "ok": true, "protocol": protocol, "tools": tools, "waiting": waiting_json(offer)})
}

fn none(conversation: &Conversation) -> Report {
    let path = conversation.engine.config().source.path.display().to_string();
    Report::of(
        Tone::Plain,
        format!(
            "No MCP servers. Run `weir mcp add` or `weir mcp import`, or edit {path}; in the REPL, then /mcp reload."
        ),
    )
}

fn status(server: &Server) -> (Tone, &'static str, Option<String>) {
    match server.state() {
        State::Disabled if !server.config().is_for_here => {
            (Tone::Faint, "disabled", Some("its `projects` leave this one out".into()))
        }
        State::Disabled => (Tone::Faint, "disabled", None),
        State::Connecting => (Tone::Warn, "connecting", None),
        State::Blocked(why) => (Tone::Warn, "blocked", Some(why.to_string())),
        State::NeedsLogin(why) => (Tone::Warn, "needs login", Some(why.to_string())),
        State::Down(why) => (Tone::Bad, "down", Some(why.to_string())),
        State::Ready(_) => (Tone::Good, "connected", None),
    }
}

fn auth(server: &Server) -> Option<&'static str> {
    let Endpoint::Remote(remote) = &server.config().endpoint else { return None };
    let is_discovered =
        server.login_file().is_some() || matches!(server.state(), State::NeedsLogin(_));
    Some(if is_discovered && remote.oauth().is_some() { "oauth2" } else { remote.auth_kind() })
}

fn counts(offer: &Offer) -> Vec<String> {
    let prompts = (!offer.prompts.is_empty()).then(|| text::count(offer.prompts.len(), "prompt"));
    [text::count(offer.tools.len(), "tool")].into_iter().chain(prompts).collect()
}

fn summary(share: &Share) -> Report {
    let (server, config) = (&share.server, share.server.config());
    let mut facts = vec![config.transport().to_owned()];
    facts.extend(server.host().map(|host| host.to_string()));
    facts.push(match auth(server) {
        Some("none") => "no auth".into(),
        Some("aauth") => "auth by aauth (a draft)".into(),
        Some(kind) => format!("auth by {kind}"),
        None if server.is_tracked() => "confined".into(),
        None => "unconfined".into(),
    });
    facts.extend((config.source == DefinedBy::Project).then(|| "from the project".into()));
    if let (State::Ready(connection), Some(offer)) = (server.state(), server.offer()) {
        let synced = offer.listing.time.to_zoned_datetime(TimeZone::system());
        facts.extend([
            format!("MCP {}", connection.protocol),
            synced.strftime("synced %T").to_string(),
        ]);
    }
    let (tone, word, why) = status(server);
    let report = Report::default().line([
        (tone, "● ".into()),
        (Tone::Strong, server.name.clone()),
        (tone, format!(" {word}")),
        (Tone::Faint, format!(" · {}", facts.join(" · "))),
    ]);
    let Some(offer) = server.offer() else {
        return why.iter().fold(report, |report, why| report.then(indented(Tone::Plain, why)));
    };
    let mut facts = counts(&offer);
    let cost = format!("about {} tokens", text::thousands(share.tokens));
    facts.push(if share.is_deferred {
        format!("{cost}, deferred behind find_tools")
    } else {
        format!("{cost} a request")
    });
    facts.extend((offer.unread() > 0).then(|| format!("{} unread", offer.unread())));
    report.then(indented(Tone::Plain, &facts.join(" · "))).then(not_offered(server, &offer))
}

fn not_offered(server: &Server, offer: &Offer) -> Report {
    let waiting: Vec<String> = offer.waiting().map(|entry| entry.to_string()).collect();
    let waiting = (!waiting.is_empty())
        .then(|| format!("waiting for {}: {}", server.review_command(), text::some_of(&waiting)));
    let dropped = offer
        .dropped
        .iter()
        .take(TOOLS_IN_OVERVIEW)
        .map(|(tool, why)| format!("{tool} is left out: {why}"));
    waiting
        .into_iter()
        .chain(dropped)
        .map(|line| indented(Tone::Warn, &line))
        .fold(Report::default(), Report::then)
}

fn offered(conversation: &Conversation, share: &Share, most: usize) -> Report {
    let config = conversation.engine.config();
    let holders = (config.agents.len() > 1).then(|| config.holders(&share.server.name).join(", "));
    let holders = holders.map(|all| {
        indented(Tone::Faint, &format!("agents: {}", if all.is_empty() { "none" } else { &all }))
    });
    let prompts = conversation.server_prompts(&share.server);
    let prompt_rows =
        prompts.iter().take(most).map(|prompt| [(Tone::Plain, format!("  {}", prompt.usage))]);
    let report = holders
        .unwrap_or_default()
        .table(share.tools.iter().take(most).map(tool_row))
        .table(prompt_rows);
    match share.tools.len().saturating_sub(most) + prompts.len().saturating_sub(most) {
        0 => report,
        more => report
            .text(Tone::Faint, format!("  … /mcp tools {} lists {more} more", share.server.name)),
    }
}

fn indented(tone: Tone, text: &str) -> Report {
    Report::of(tone, format!("  {}", text.replace('\n', "\n  ")))
}

pub fn tool_row(tool: &McpEntry) -> [(Tone, String); 3] {
    let (hints, tags) = (tool.definition.hints(), tool.tags());
    let tags = tags.iter().map(ToString::to_string).collect::<Vec<_>>();
    let lists = [("tags", tags.join(", ")), ("hints", hints.join(", "))];
    let remarks =
        lists.iter().filter(|(_, all)| !all.is_empty()).map(|(what, all)| format!("{what}: {all}"));
    let tier =
        if tool.is_enabled { tier_cell(tool.tier()) } else { (Tone::Faint, "disabled".into()) };
    [
        (Tone::Plain, format!("  {}", tool.name)),
        tier,
        (Tone::Faint, remarks.collect::<Vec<_>>().join(" · ")),
    ]
}

pub fn tier_cell(tier: Tier) -> (Tone, String) {
    let tone = match tier {
        Tier::ReadOnly => Tone::Good,
        Tier::SideEffecting => Tone::Warn,
        Tier::Destructive => Tone::Bad,
    };
    (tone, tier.to_string())
}

fn waiting_json(offer: &Offer) -> Value {
    let one = |entry: &Entry| json!({"kind": entry.listed.kind, "name": entry.listed.name, "why": entry.standing.to_string()});
    offer.waiting().map(one).collect()
}

fn server_json(share: &Share) -> Value {
    let (server, offer) = (&share.server, share.server.offer());
    let (_, status, error) = status(server);
    let protocol = if let State::Ready(connection) = server.state() {
        Some(connection.protocol.clone())
    } else {
        None
    };
    json!({
        "name": server.name,
        "transport": server.config().transport(),
        "address": server.config().address(),
        "auth": auth(server),
        "status": status,
        "error": error,
        "protocol": protocol,
        "tools": share.tools.len(),
        "tokens": share.tokens,
        "deferred": share.is_deferred,
        "unread": offer.as_ref().map_or(0, |offer| offer.unread()),
        "waiting": offer.map_or(json!([]), |offer| waiting_json(&offer)),
    })
}

fn tool_json(tool: &McpEntry) -> Value {
    json!({
        "name": tool.name,
        "server": tool.server.name,
        "tool": tool.definition.name,
        "risk": tool.tier(),
        "tags": tool.tags(),
        "hints": tool.definition.hints(),
        "enabled": tool.is_enabled,
        "changed": tool.has_changed(),
        "description": tool.description(),
        "input_schema": tool.definition.schema,
    })
}
