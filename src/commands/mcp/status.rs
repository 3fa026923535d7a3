//! Reports the status of each MCP server, and the tools and prompts that it offers.

use std::sync::Arc;

use futures::future::join_all;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::{
    config::ServerEndpoint,
    engine::Conversation,
    mcp::{ConnectionTest, McpOffer, OfferEntry, Server, ServerState},
    render::{Report, Tone},
    text,
    tools::{McpEntry, ServerToolGroup},
    types::{DefinedBy, Tier},
};

const MAX_SKIPPED_TOOLS_SHOWN: usize = 20;
/// The width that a row of the overview is clipped to, so that it does not wrap.
const OVERVIEW_WIDTH: usize = 76;

/// Renders `/mcp`: a row for each server, and a second one if it needs the user's attention.
pub fn overview(conversation: &Conversation) -> Report {
    conversation.project.hub.reload_pins();
    let shares = conversation.tools.server_groups();
    let name_width = shares.iter().map(|share| share.server.name.len()).max().unwrap_or(0);
    let report = each_server(conversation, &shares, |share| overview_rows(share, name_width));
    if shares.is_empty() {
        return report;
    }
    report.text(Tone::Faint, "/mcp NAME shows one server in full, and /help mcp the other verbs.")
}

fn overview_rows(share: &ServerToolGroup, name_width: usize) -> Report {
    let server = &share.server;
    let (tone, word, mut problem) = status(server);
    let mut facts = Vec::new();
    if let Some(offer) = server.offer() {
        facts.push(text::count(offer.tools.len(), "tool"));
        facts.push(if share.is_deferred {
            "deferred".into()
        } else {
            format!("{} tokens", text::thousands(share.tokens))
        });
        problem = problem.or(reasons_not_offered(server, &offer).into_iter().next());
    }
    facts.push(match server.host() {
        Some(host) => host.to_string(),
        None if server.is_tracked() => "sandboxed".into(),
        None => "unsandboxed".into(),
    });
    let name = format!("{:name_width$}  ", server.name);
    let word = format!("{word:13}");
    let facts = facts.join(" · ");
    let facts = text::clip(&facts, OVERVIEW_WIDTH.saturating_sub(name.len() + word.len()));
    let report = Report::default().line([
        (tone, "● "),
        (Tone::Strong, &name),
        (tone, &word),
        (Tone::Faint, &facts),
    ]);
    match problem {
        Some(problem) => report
            .then(indented(Tone::Warn, &text::clip(&problem.replace('\n', " "), OVERVIEW_WIDTH))),
        None => report,
    }
}

/// Renders `mcp list`: each server's status, without its tools.
pub fn list(conversation: &Conversation) -> Report {
    let shares = conversation.tools.server_groups();
    each_server(conversation, &shares, summary).with_json(shares.iter().map(server_json).collect())
}

/// Renders `mcp tools`: the status of `servers`, with all of their tools and prompts.
pub fn tools(conversation: &Conversation, servers: &[Arc<Server>]) -> Report {
    let mut shares = conversation.tools.server_groups();
    shares.retain(|share| servers.iter().any(|server| Arc::ptr_eq(server, &share.server)));
    let describe =
        |share: &ServerToolGroup| summary(share).then(tools_and_prompts(conversation, share));
    let json = shares.iter().flat_map(|share| &share.tools).map(tool_json).collect();
    each_server(conversation, &shares, describe).with_json(json)
}

/// Makes a test connection to each server. Returns the report, and whether all of them connected.
pub async fn test(servers: &[Arc<Server>]) -> (Report, bool) {
    let trials = join_all(servers.iter().map(|server| server.test_connection())).await;
    let mut report = Report::default();
    let mut results = Vec::new();
    for (server, trial) in servers.iter().zip(&trials) {
        match trial {
            Ok(trial) => {
                report = report.then(test_passed(server, trial));
                results.push(trial_json(server, trial));
            }
            Err(error) => {
                report = report.text(Tone::Bad, format!("✗ {error}"));
                results.push(json!({"name": server.name, "ok": false, "error": error.to_string()}));
            }
        }
    }
    (report.with_json(results.into()), trials.iter().all(Result::is_ok))
}

/// Renders a test connection that succeeded.
pub(super) fn test_passed(
    server: &Server,
    ConnectionTest { protocol, offer }: &ConnectionTest,
) -> Report {
    let facts = format!(" · {} · MCP {protocol} · {}", server.config().transport(), counts(offer));
    let heading = [(Tone::Good, "✓ "), (Tone::Strong, &server.name), (Tone::Plain, &facts)];
    Report::default().line(heading).then(not_offered(server, offer))
}

/// Returns the JSON for a test connection that succeeded.
pub(super) fn trial_json(
    server: &Server,
    ConnectionTest { protocol, offer }: &ConnectionTest,
) -> Value {
    let tools: Vec<&String> = offer.tools.iter().map(|tool| &tool.name).collect();
    let name = &server.name;
    let waiting = waiting_json(offer);
    json!({"name": name, "ok": true, "protocol": protocol, "tools": tools, "waiting": waiting})
}

/// Describes each server, or says how to add one if there are none.
fn each_server(
    conversation: &Conversation,
    shares: &[ServerToolGroup],
    describe: impl Fn(&ServerToolGroup) -> Report,
) -> Report {
    if !shares.is_empty() {
        return shares.iter().map(describe).collect();
    }
    Report::plain(format!(
        "No MCP servers. Run `weir mcp add` or `weir mcp import`, or edit {}. \
         In the REPL, use /mcp add, or /mcp reload after a change.",
        conversation.engine.config().source.path.display()
    ))
}

/// Returns the tone and the word for a server's state, and the reason for that state.
fn status(server: &Server) -> (Tone, &'static str, Option<String>) {
    match server.state() {
        ServerState::Disabled if !server.config().is_for_this_project => {
            (Tone::Faint, "disabled", Some("its `projects` leave this one out".into()))
        }
        ServerState::Disabled => (Tone::Faint, "disabled", None),
        ServerState::Connecting => (Tone::Warn, "connecting", None),
        ServerState::Blocked(why) => (Tone::Warn, "blocked", Some(why.to_string())),
        ServerState::NeedsLogin(why) => (Tone::Warn, "needs login", Some(why.to_string())),
        ServerState::Down(why) => (Tone::Bad, "down", Some(why.to_string())),
        ServerState::Ready(_) => (Tone::Good, "connected", None),
    }
}

/// Returns how weir authenticates to a remote server, or `None` for a stdio server.
fn auth(server: &Server) -> Option<&'static str> {
    let ServerEndpoint::Remote(remote) = &server.config().endpoint else { return None };
    let is_discovered =
        server.login_file().is_some() || matches!(server.state(), ServerState::NeedsLogin(_));
    Some(if is_discovered && remote.oauth().is_some() { "oauth2" } else { remote.auth_kind() })
}

fn counts(offer: &McpOffer) -> String {
    let tools = text::count(offer.tools.len(), "tool");
    match offer.prompts.len() {
        0 => tools,
        prompts => format!("{tools} · {}", text::count(prompts, "prompt")),
    }
}

/// Renders a server's status line, and under it what it offers or why it is not connected.
fn summary(share: &ServerToolGroup) -> Report {
    let server = &share.server;
    let config = server.config();
    let mut facts = vec![config.transport().to_owned()];
    facts.extend(server.host().map(|host| host.to_string()));
    facts.push(match auth(server) {
        Some("none") => "no auth".into(),
        Some("aauth") => "auth by aauth (a draft)".into(),
        Some(kind) => format!("auth by {kind}"),
        None if server.is_tracked() => "sandboxed".into(),
        None => "unsandboxed".into(),
    });
    if config.source == DefinedBy::Project {
        facts.push("from the project".into());
    }
    if let (ServerState::Ready(connection), Some(offer)) = (server.state(), server.offer()) {
        let synced = offer.listing.time.to_zoned_datetime(TimeZone::system());
        facts.push(format!("MCP {} · synced {}", connection.protocol, synced.strftime("%T")));
    }
    let (tone, word, why) = status(server);
    let report = Report::default().line([
        (tone, "● ".into()),
        (Tone::Strong, server.name.clone()),
        (tone, format!(" {word}")),
        (Tone::Faint, format!(" · {}", facts.join(" · "))),
    ]);
    let Some(offer) = server.offer() else {
        return report.then(why.map(|why| indented(Tone::Plain, &why)).unwrap_or_default());
    };
    let mut facts = format!("{} · about {} tokens", counts(&offer), text::thousands(share.tokens));
    facts +=
        if share.is_deferred { ", deferred until find_tools loads them" } else { " per request" };
    if offer.not_reviewed_count() > 0 {
        facts += &format!(" · {} not reviewed", offer.not_reviewed_count());
    }
    report.then(indented(Tone::Plain, &facts)).then(not_offered(server, &offer))
}

/// Lists what the model does not get: text that is waiting for review, and invalid tools.
fn not_offered(server: &Server, offer: &McpOffer) -> Report {
    reasons_not_offered(server, offer).iter().map(|line| indented(Tone::Warn, line)).collect()
}

fn reasons_not_offered(server: &Server, offer: &McpOffer) -> Vec<String> {
    let mut lines = Vec::new();
    let waiting: Vec<String> = offer.waiting().map(|entry| entry.to_string()).collect();
    if !waiting.is_empty() {
        let command = server.review_command();
        lines.push(format!("waiting for review (run {command}): {}", text::short_list(&waiting)));
    }
    for (tool, why) in offer.dropped.iter().take(MAX_SKIPPED_TOOLS_SHOWN) {
        lines.push(format!("{tool} is skipped: {why}"));
    }
    if offer.dropped.len() > MAX_SKIPPED_TOOLS_SHOWN {
        lines.push(format!(
            "and {} more are skipped",
            offer.dropped.len() - MAX_SKIPPED_TOOLS_SHOWN
        ));
    }
    lines
}

/// Lists the agents that can use a server, and its tools and prompts.
fn tools_and_prompts(conversation: &Conversation, share: &ServerToolGroup) -> Report {
    let config = conversation.engine.config();
    let name = &share.server.name;
    let mut report = Report::default();
    if config.agents.len() > 1 {
        let agents = config.agents_using(name).join(", ");
        let agents = if agents.is_empty() { "none" } else { &agents };
        report = indented(Tone::Faint, &format!("agents: {agents}"));
    }
    let prompts = conversation.server_prompts(&share.server);
    let prompt_rows = prompts.iter().map(|prompt| [(Tone::Plain, format!("  {}", prompt.usage))]);
    report.table(share.tools.iter().map(tool_row)).table(prompt_rows)
}

fn indented(tone: Tone, text: &str) -> Report {
    Report::of(tone, format!("  {}", text.replace('\n', "\n  ")))
}

/// Returns the table row for an MCP tool: its name, its tier, and its tags and hints.
pub fn tool_row(tool: &McpEntry) -> [(Tone, String); 3] {
    let tags = Vec::from_iter(tool.tags().iter().map(ToString::to_string));
    let lists = [("tags", tags.join(", ")), ("hints", tool.definition.hints().join(", "))];
    let remarks =
        lists.iter().filter(|(_, all)| !all.is_empty()).map(|(what, all)| format!("{what}: {all}"));
    let tier =
        if tool.is_enabled { tier_cell(tool.tier()) } else { (Tone::Faint, "disabled".into()) };
    let remarks = Vec::from_iter(remarks).join(" · ");
    [(Tone::Plain, format!("  {}", tool.name)), tier, (Tone::Faint, remarks)]
}

/// Returns a tier's name, in a tone that shows how risky the tier is.
pub fn tier_cell(tier: Tier) -> (Tone, String) {
    let tone = match tier {
        Tier::ReadOnly => Tone::Good,
        Tier::SideEffecting => Tone::Warn,
        Tier::Destructive => Tone::Bad,
    };
    (tone, tier.to_string())
}

fn waiting_json(offer: &McpOffer) -> Value {
    let json = |entry: &OfferEntry| {
        let why = entry.status.to_string();
        json!({"kind": entry.listed.kind, "name": entry.listed.name, "why": why})
    };
    offer.waiting().map(json).collect()
}

fn server_json(share: &ServerToolGroup) -> Value {
    let server = &share.server;
    let offer = server.offer();
    let (_, status, error) = status(server);
    let protocol = match server.state() {
        ServerState::Ready(connection) => Some(connection.protocol.clone()),
        _ => None,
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
        "unread": offer.as_ref().map_or(0, |offer| offer.not_reviewed_count()),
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
