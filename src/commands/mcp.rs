//! `/mcp`.

use jiff::tz::TimeZone;

use super::{Report, Tone};
use crate::{
    config::Endpoint,
    error::{Error, Result},
    event::Tier,
    mcp::{Server, State},
    runtime::Runtime,
    text::{self, secret::is_credential_name},
    tools::{McpEntry, mcp_entries},
};

pub fn status(runtime: &Runtime) -> Report {
    let servers = runtime.hub().servers();
    if servers.is_empty() {
        let path = runtime.config().source.path.display().to_string();
        return Report::of(
            Tone::Plain,
            format!("No MCP servers. Add one under `mcp.servers` in {path}, then /mcp reload."),
        );
    }
    let entries = mcp_entries(&servers);
    servers.iter().fold(Report::default(), |report, server| {
        let own: Vec<&McpEntry> =
            entries.iter().filter(|entry| entry.server.name == server.name).collect();
        report.then(server_status(server, &own))
    })
}

fn server_status(server: &Server, tools: &[&McpEntry]) -> Report {
    let config = server.config();
    let mut facts = vec![config.transport().to_owned()];
    if let Endpoint::Remote(remote) = &config.endpoint {
        let has_credential =
            remote.headers.iter().any(|(name, _)| is_credential_name(name.as_str()));
        facts.extend(server.host().map(|host| host.to_string()));
        facts.push(if has_credential { "auth by header" } else { "no auth" }.into());
    }
    if matches!(config.endpoint, Endpoint::Stdio(_)) && matches!(server.state(), State::Ready(_)) {
        facts.push(if server.is_tracked() { "confined" } else { "unconfined" }.into());
    }
    facts.extend(config.is_from_project.then(|| "from the project".into()));
    let (tone, word, details) = match server.state() {
        State::Disabled => (Tone::Faint, "disabled", Report::default()),
        State::Connecting => (Tone::Warn, "connecting", Report::default()),
        State::Blocked(why) => (Tone::Warn, "blocked", indented(&why)),
        State::Down(why) => (Tone::Bad, "down", indented(&why)),
        State::Ready(connection) => {
            let synced = connection
                .synced
                .to_zoned_datetime(TimeZone::system())
                .strftime("synced %T")
                .to_string();
            facts.extend([
                text::count(tools.len(), "tool"),
                format!("MCP {}", connection.protocol),
                synced,
            ]);
            let dropped = connection
                .dropped
                .iter()
                .map(|(tool, why)| indented(&format!("{tool} is left out: {why}")));
            let details = dropped.fold(
                Report::default().table(tools.iter().map(|tool| tool_row(tool))),
                Report::then,
            );
            if connection.is_open() {
                (Tone::Good, "connected", details)
            } else {
                (Tone::Warn, "closed until its next call", details)
            }
        }
    };
    let heading = [
        (tone, "● ".into()),
        (Tone::Strong, server.name.clone()),
        (tone, format!(" {word}")),
        (Tone::Faint, format!(" · {}", facts.join(" · "))),
    ];
    Report::default().line(heading).then(details)
}

fn indented(text: &str) -> Report {
    Report::of(Tone::Plain, format!("  {}", text.replace('\n', "\n  ")))
}

pub(super) fn tool_row(tool: &McpEntry) -> [(Tone, String); 3] {
    let hints = &tool.definition.hints;
    let hints =
        if hints.is_empty() { String::new() } else { format!("hints: {}", hints.join(", ")) };
    [(Tone::Plain, format!("  {}", tool.name)), tier_cell(tool.tier()), (Tone::Faint, hints)]
}

pub(super) fn tier_cell(tier: Tier) -> (Tone, String) {
    let tone = match tier {
        Tier::ReadOnly => Tone::Good,
        Tier::SideEffecting => Tone::Warn,
        Tier::Destructive => Tone::Bad,
    };
    (tone, tier.to_string())
}

pub fn reload(runtime: &Runtime) -> Result<Report> {
    let changes =
        runtime.reload().map_err(|error| Error::usage(error).hint("Nothing was changed."))?;
    let groups = [
        ("connecting", changes.started),
        ("unchanged", changes.kept),
        ("stopped", changes.stopped),
    ];
    let listed = groups.iter().filter(|(_, names)| !names.is_empty());
    let rows = listed
        .map(|(what, names)| [(Tone::Faint, format!("  {what}")), (Tone::Plain, names.join(", "))]);
    Ok(Report::of(Tone::Good, "Reloaded the config.").table(rows))
}
