//! `/policy`. A bare verb reports, and a change lasts for the session unless it is saved.

use super::{
    egress,
    mcp::{ToolLookup, look_up_tool, tier_cell, tool_row},
    rules, usage,
};
use crate::{
    config::{self, QuarantineMode, Threshold},
    engine::Conversation,
    error::{Error, Result},
    policy::Strength,
    protocol::Lifetime,
    render::{Report, Tone},
    text,
    types::Tier,
};

const LEDGER_ROWS: usize = 20;

pub fn run(conversation: &Conversation, words: &[&str]) -> Result<Report> {
    // Only at the end, since a rule's command may have a flag of that name.
    let (words, lifetime) = match words {
        [words @ .., "--everywhere"] => (words, Lifetime::Everywhere),
        [words @ .., "--save"] => (words, Lifetime::Project),
        _ => (words, Lifetime::Session),
    };
    let save = lifetime != Lifetime::Session;
    match (words, save) {
        ([], false) => Ok(overview(conversation)),
        (["allow" | "deny", _, ..], _) => rules::add(conversation, rules::parse(words, lifetime)?),
        (["rules"], false) => Ok(rules::list(&conversation.project.rulebook)),
        (["revoke", number], _) => rules::revoke(&conversation.project.rulebook, number),
        (["risk"], false) => Ok(tiers(conversation)),
        (["risk", tool, tier], _) => set_tier(conversation, tool, tier, save),
        (["airgap"], false) => Ok(airgap(conversation)),
        (["airgap", word], _) => {
            let on = switch(word).ok_or_else(|| usage("/policy airgap"))?;
            // The switch comes first, so that a file that cannot be saved does not hold it up.
            conversation.project.set_airgap(on)?;
            save.then(|| config::save_airgap(&conversation.engine.config().source.path, on))
                .transpose()
                .map_err(|error| Error::failed(error).hint("It holds for this session."))?;
            Ok(airgap(conversation).then(how_long(conversation, save)))
        }
        (["open"], false) => Ok(openness(conversation)),
        (["open", word], false) => {
            conversation.engine.set_open(switch(word).ok_or_else(|| usage("/policy open"))?);
            Ok(openness(conversation))
        }
        (["open", ..], true) => Err(Error::usage("an open gate is never saved; leave out --save")),
        (["egress"], false) => {
            Ok(egress::ledger(&conversation.engine.egress.entries()?, LEDGER_ROWS))
        }
        (["egress", count], false) => Ok(egress::ledger(
            &conversation.engine.egress.entries()?,
            count.parse().map_err(|_| usage("/policy egress"))?,
        )),
        _ => Err(usage("/policy")),
    }
}

pub(super) fn switch(word: &str) -> Option<bool> {
    ["off", "on"].iter().position(|known| known.eq_ignore_ascii_case(word)).map(|index| index == 1)
}

pub(super) fn how_long(conversation: &Conversation, saved: bool) -> Report {
    if saved {
        Report::of(
            Tone::Faint,
            format!("Saved to {}.", conversation.engine.config().source.path.display()),
        )
    } else {
        Report::of(Tone::Faint, "For this session; add --save to keep it.")
    }
}

fn overview(conversation: &Conversation) -> Report {
    let policy = conversation.engine.policy();
    let unasked = match policy.effective_threshold() {
        _ if conversation.is_planning() => {
            (Tone::Plain, "plan mode is on, and nothing above read_only runs at all".into())
        }
        Threshold::None => (Tone::Plain, "nothing".into()),
        Threshold::OPEN => (Tone::Bad, "every tier, destructive included".into()),
        tier => (Tone::Plain, format!("up to {tier}, inside the workspace")),
    };
    let servers =
        conversation.project.hub.servers().into_iter().filter(|server| server.is_enabled());
    let servers = servers.filter_map(|server| match server.host() {
        Some(host) => Some(format!("{host} (server {})", server.name)),
        None => {
            (!server.is_tracked()).then(|| format!("anywhere, unseen (server {})", server.name))
        }
    });
    let peers: Vec<String> = conversation
        .model()
        .map(|model| model.host())
        .map(|host| format!("{host} (the model)"))
        .into_iter()
        .chain(servers)
        .collect();
    let leaves = if policy.airgap {
        (Tone::Good, "nothing: airgap is on".into())
    } else {
        (Tone::Plain, format!("to {}; other hosts need a rule or a yes", peers.join(", ")))
    };
    let quarantine = match policy.quarantine {
        QuarantineMode::Gate => "gate: a flagged result holds the calls after it",
        QuarantineMode::Warn => "warn: a flagged result is shown and fenced",
        QuarantineMode::Off => "off: outside content is fenced, and nothing is scanned",
    };
    let started = conversation.tool_context.shell.started_sandbox();
    let sandbox = match started.as_ref().map(|sandbox| (sandbox.strength(), sandbox.shortfall().unwrap_or_default())) {
        None => (Tone::Plain, "starting".into()),
        Some((Strength::Full | Strength::Fixed, _)) => (Tone::Good, "commands see the workspace, the system and your toolchains, and connect only through weir".into()),
        Some((Strength::Partial, why)) => (Tone::Warn, format!("only for commands that read; the others are destructive and untracked ({why})")),
        Some((Strength::Absent, why)) => (Tone::Warn, format!("none, so every command is destructive and untracked ({why})")),
    };
    let roots: Vec<String> = conversation
        .project
        .workspace
        .roots()
        .iter()
        .map(|root| root.display().to_string())
        .collect();
    let rows = [
        ("runs unasked", unasked),
        ("can leave", leaves),
        (
            "workspace",
            (Tone::Plain, if roots.is_empty() { "none".into() } else { roots.join(", ") }),
        ),
        ("sandbox", sandbox),
        ("quarantine", (Tone::Plain, quarantine.into())),
        ("rules", (Tone::Plain, format!("{}; /policy rules lists them", policy.rules.len()))),
    ];
    Report::default().table(rows.map(|(name, value)| [(Tone::Strong, name.to_owned()), value]))
}

fn airgap(conversation: &Conversation) -> Report {
    if !conversation.engine.policy().airgap {
        return Report::of(Tone::Plain, "Airgap is off.");
    }
    let report = Report::of(
        Tone::Good,
        "Airgap is on: nothing leaves, and what weir cannot see into asks first.",
    );
    match conversation.model().map(|model| model.host()).filter(|host| !host.is_loopback()) {
        Some(host) => report.text(Tone::Warn, format!("The model at {host} is out of reach too.")),
        None => report,
    }
}

fn openness(conversation: &Conversation) -> Report {
    match conversation.engine.policy().effective_threshold() {
        Threshold::OPEN => Report::of(
            Tone::Bad,
            "THE GATE IS OPEN: edits, commands and MCP tools run without asking.",
        )
        .text(
            Tone::Faint,
            "Held calls still ask, and so do hosts and outside paths that no rule names.",
        ),
        threshold => {
            Report::of(Tone::Plain, format!("The gate is closed: auto_approve is {threshold}."))
        }
    }
}

fn tiers(conversation: &Conversation) -> Report {
    let builtin = |(name, tier): (&str, Tier)| {
        let (tier, note) = if name == "run_shell" {
            ((Tone::Plain, "by access".into()), "read, write, or git and host")
        } else {
            (tier_cell(tier), "built in")
        };
        [(Tone::Plain, format!("  {name}")), tier, (Tone::Faint, note.into())]
    };
    let mcp = conversation.tools.mcp_tools();
    Report::default()
        .table(conversation.tools.builtins().map(builtin).chain(mcp.iter().map(tool_row)))
}

/// Sets the tier of the MCP tool that the model calls `name`, for `/policy risk` and `weir policy risk`.
pub(super) fn set_tier(
    conversation: &Conversation,
    name: &str,
    word: &str,
    save: bool,
) -> Result<Report> {
    let tier = tier_or_reset(word)?;
    if conversation.tools.builtins().any(|(builtin, _)| builtin == name) {
        return Err(Error::usage(format!(
            "{name} is built in, and its tier is what it can really do"
        ))
        .hint("Only an MCP tool's tier can be set."));
    }
    let tool = match look_up_tool(conversation, &name.into())? {
        ToolLookup::Found(tool) => tool,
        ToolLookup::Absent(reason) | ToolLookup::Unverified(reason) => return Err(reason),
    };
    if save {
        conversation.project.save_tier(&tool.server, &tool.own_name, tier)?;
    }
    tool.server.declare_tier(&tool.own_name, tier.filter(|_| !save));
    let in_effect = tool.server.tier(&tool.own_name);
    Ok(Report::default()
        .line([(Tone::Plain, format!("{} is ", text::clip(name, 64))), tier_cell(in_effect)])
        .then(how_long(conversation, save)))
}

fn tier_or_reset(word: &str) -> Result<Option<Tier>> {
    (!word.eq_ignore_ascii_case("reset")).then(|| word.parse()).transpose().map_err(Error::usage)
}
