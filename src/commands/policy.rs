//! `/policy` and `weir policy`.

use super::{
    egress,
    mcp::{ToolLookup, connect_to_find_tool, look_up_tool, tier_cell, tool_row},
    rules,
    table::{GivenIn, OnOrOff, PolicyVerb, ReplPolicyVerb},
};
use crate::{
    config::{self, QuarantineMode, Threshold},
    engine::Conversation,
    error::{Error, Result},
    policy::Strength,
    render::{Report, Tone},
    text,
    types::{NamePattern, Tier, ToolName},
};

/// Carries out `/policy`, whose changes last for the session unless they are saved.
pub(super) fn run_in_repl(
    conversation: &Conversation,
    verb: Option<ReplPolicyVerb>,
) -> Result<Report> {
    match verb {
        None => Ok(overview(conversation)),
        Some(ReplPolicyVerb::Shared(verb)) => run(conversation, &verb, GivenIn::Repl),
        Some(ReplPolicyVerb::Open { saving, .. }) if saving.save => {
            Err(Error::usage("an open gate is never saved; leave out --save"))
        }
        Some(ReplPolicyVerb::Open { state, .. }) => {
            if let Some(state) = state {
                conversation.engine.set_open(state == OnOrOff::On);
            }
            Ok(openness(conversation))
        }
        Some(ReplPolicyVerb::Egress { count }) => {
            Ok(egress::ledger(&conversation.engine.egress.entries()?, count))
        }
    }
}

/// Carries out `weir policy`. It starts a server only to look for a tool that is not known yet.
pub async fn run_on_command_line(
    conversation: &Conversation,
    verb: Option<&PolicyVerb>,
) -> Result<Report> {
    let Some(verb) = verb else {
        let threshold = conversation.engine.config().policy.auto_approve;
        let report = Report::of(Tone::Plain, format!("auto_approve is {threshold}."));
        return Ok(report
            .then(airgap(conversation))
            .then(rules::list(&conversation.project.rulebook)));
    };
    let tool = match verb {
        PolicyVerb::Allow(words) | PolicyVerb::Deny(words) => {
            rules::mcp_tool_of(&rules::parse("allow", &words.rule, GivenIn::CommandLine)?)
        }
        PolicyVerb::Risk { tool, .. } => tool.as_ref().map(ToolName::from),
        _ => None,
    };
    if let Some(tool) = tool {
        connect_to_find_tool(conversation, &tool).await?;
    }
    run(conversation, verb, GivenIn::CommandLine)
}

fn run(conversation: &Conversation, verb: &PolicyVerb, given_in: GivenIn) -> Result<Report> {
    let always_saves = given_in == GivenIn::CommandLine;
    match verb {
        PolicyVerb::Allow(words) => {
            rules::add(conversation, rules::parse("allow", &words.rule, given_in)?)
        }
        PolicyVerb::Deny(words) => {
            rules::add(conversation, rules::parse("deny", &words.rule, given_in)?)
        }
        PolicyVerb::Rules => Ok(rules::list(&conversation.project.rulebook)),
        PolicyVerb::Revoke { number, .. } => rules::revoke(&conversation.project.rulebook, number),
        PolicyVerb::Risk { tool: Some(tool), tier: Some(tier), saving } => {
            set_tier(conversation, tool, tier, saving.save || always_saves)
        }
        // With no session, no server is connected.
        PolicyVerb::Risk { .. } if given_in == GivenIn::CommandLine => {
            Ok(declared_tiers(conversation))
        }
        PolicyVerb::Risk { .. } => Ok(tiers(conversation)),
        PolicyVerb::Airgap { state: None, .. } => Ok(airgap(conversation)),
        PolicyVerb::Airgap { state: Some(state), saving } => {
            let on = *state == OnOrOff::On;
            let save = saving.save || always_saves;
            // The switch comes first, so that a file that cannot be saved does not hold it up.
            conversation.project.set_airgap(on)?;
            if save
                && let Err(error) =
                    config::save_airgap(&conversation.engine.config().source.path, on)
            {
                let hint = "The change lasts for this session.";
                return Err(if always_saves { error } else { error.hint(hint) });
            }
            Ok(airgap(conversation).then(how_long(conversation, save)))
        }
    }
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

/// Sets the tier of the MCP tool that the model calls `name`.
fn set_tier(conversation: &Conversation, name: &str, word: &str, save: bool) -> Result<Report> {
    let tier = tier_or_reset(word)?;
    if conversation.tools.builtins().any(|(builtin, _)| builtin == name) {
        let problem = format!("{name} is built in, and its tier is what it can really do");
        return Err(Error::usage(problem).hint("Only an MCP tool's tier can be set."));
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
    (!word.eq_ignore_ascii_case("reset")).then(|| word.parse()).transpose()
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
