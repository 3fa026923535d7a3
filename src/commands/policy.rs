//! `/policy` and `weir policy`: shows and changes rules, tiers, airgap and `auto_approve`.

use super::{
    egress,
    mcp::{connect_to_find_tool, tier_cell, tool_row},
    rules,
    table::{GivenIn, OnOrOff, PolicyVerb, ReplPolicyVerb},
    tiers::set_tier,
};
use crate::{
    config::{self, AutoApprove, QuarantineMode},
    engine::Conversation,
    error::{Error, Result},
    policy::SandboxStrength,
    render::{Report, Tone},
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
            Err(Error::usage("/policy open is never saved; leave out --save"))
        }
        Some(ReplPolicyVerb::Open { state, .. }) => {
            if let Some(state) = state {
                conversation.engine.set_approves_every_tier(state == OnOrOff::On);
            }
            Ok(policy_open_status(conversation))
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
        let report =
            Report::plain(format!("auto_approve is {threshold}.")).then(airgap(conversation));
        return Ok(report.then(rules::list(&conversation.project.rulebook)));
    };
    let tool = match verb {
        PolicyVerb::Allow(words) | PolicyVerb::Deny(words) => {
            // Every target is valid after `deny`, and only the target matters here.
            rules::mcp_tool_of(&rules::parse("deny", &words.rule, GivenIn::CommandLine)?)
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
            // Switch first, so that airgap takes effect even if the config cannot be saved.
            conversation.project.set_airgap(on)?;
            let path = &conversation.engine.config().source.path;
            if save && let Err(error) = config::save_airgap(path, on) {
                let hint = "The change lasts for this session.";
                return Err(if always_saves { error } else { error.hint(hint) });
            }
            Ok(airgap(conversation).then(saved_or_not(conversation, save)))
        }
    }
}

/// Says where a change was saved, or that it lasts only for this session.
pub(super) fn saved_or_not(conversation: &Conversation, saved: bool) -> Report {
    if saved {
        Report::faint(format!("Saved to {}.", conversation.engine.config().source.path.display()))
    } else {
        Report::faint("For this session; add --save to keep it.")
    }
}

/// Renders `/policy`: what runs without asking, where data can be sent, and what else protects the
/// user.
fn overview(conversation: &Conversation) -> Report {
    let policy = conversation.engine.policy();
    let auto_approved = match policy.effective_auto_approve() {
        _ if conversation.is_planning() => {
            (Tone::Plain, "plan mode is on, which blocks every call above read_only".into())
        }
        AutoApprove::None => (Tone::Plain, "nothing".into()),
        AutoApprove::OPEN => (Tone::Bad, "every tier, destructive included".into()),
        tier => (Tone::Plain, format!("up to {tier}, inside the workspace")),
    };
    let mut hosts =
        Vec::from_iter(conversation.model().map(|model| format!("{} (the model)", model.host())));
    for server in conversation.project.hub.servers().iter().filter(|server| server.is_enabled()) {
        if let Some(host) = server.host() {
            hosts.push(format!("{host} (server {})", server.name));
        } else if !server.is_tracked() {
            hosts.push(format!("any host, untracked (server {})", server.name));
        }
    }
    let destinations = if policy.airgap {
        (Tone::Good, "no other machine: airgap is on".into())
    } else {
        (Tone::Plain, format!("{}; other hosts need a rule or your approval", hosts.join(", ")))
    };
    let quarantine = match policy.quarantine {
        QuarantineMode::Gate => "gate: after a flagged result, risky calls need approval",
        QuarantineMode::Warn => "warn: a flagged result is reported and marked as untrusted",
        QuarantineMode::Off => "off: outside content is marked as untrusted, but not scanned",
    };
    let roots = conversation.project.workspace.roots();
    let roots = Vec::from_iter(roots.iter().map(|root| root.display().to_string())).join(", ");
    let rows = [
        ("runs without asking", auto_approved),
        ("sends data to", destinations),
        ("workspace", (Tone::Plain, if roots.is_empty() { "none".into() } else { roots })),
        ("sandbox", sandbox_cell(conversation)),
        ("quarantine", (Tone::Plain, quarantine.into())),
        ("rules", (Tone::Plain, format!("{}; /policy rules lists them", policy.rules.len()))),
    ];
    Report::default().table(rows.map(|(name, value)| [(Tone::Strong, name.to_owned()), value]))
}

fn sandbox_cell(conversation: &Conversation) -> (Tone, String) {
    let Some(sandbox) = conversation.tool_context.shell.started_sandbox() else {
        return (Tone::Plain, "starting".into());
    };
    let full =
        "commands see the workspace, the system and your toolchains, and connect only through weir";
    let limit = match sandbox.strength() {
        SandboxStrength::Full | SandboxStrength::FixedRules => return (Tone::Good, full.into()),
        SandboxStrength::Partial => {
            "only for commands that read; the others are destructive and untracked"
        }
        SandboxStrength::Absent => "none, so every command is destructive and untracked",
    };
    (Tone::Warn, format!("{limit} ({})", sandbox.fallback_reason().unwrap_or_default()))
}

fn airgap(conversation: &Conversation) -> Report {
    if !conversation.engine.policy().airgap {
        return Report::plain("Airgap is off.");
    }
    let report =
        Report::good("Airgap is on: the network is blocked, and untracked calls need approval.");
    match conversation.model().map(|model| model.host()).filter(|host| !host.is_loopback()) {
        Some(host) => report.text(Tone::Warn, format!("The model at {host} is blocked too.")),
        None => report,
    }
}

/// Says whether `/policy open` is on, which means that `auto_approve` is `destructive`.
fn policy_open_status(conversation: &Conversation) -> Report {
    match conversation.engine.policy().effective_auto_approve() {
        AutoApprove::OPEN => {
            let warning =
                "AUTO-APPROVE is destructive: edits, commands and MCP tools run without asking.";
            let exceptions = "weir still asks after a flagged result, and about hosts and outside \
                              paths that no rule allows.";
            Report::of(Tone::Bad, warning).text(Tone::Faint, exceptions)
        }
        threshold => Report::plain(format!("/policy open is off: auto_approve is {threshold}.")),
    }
}

/// Lists every tool with its tier.
fn tiers(conversation: &Conversation) -> Report {
    let builtin = |(name, tier): (&str, Tier)| {
        let (tier, note) = if name == "run_shell" {
            ((Tone::Plain, "by access level".into()), "read, write, git or host")
        } else if name == "job" {
            (tier_cell(Tier::ReadOnly), "input has the job's tier")
        } else {
            (tier_cell(tier), "built in")
        };
        [(Tone::Plain, format!("  {name}")), tier, (Tone::Faint, note.into())]
    };
    let mcp = conversation.tools.mcp_tools();
    Report::default()
        .table(conversation.tools.builtins().map(builtin).chain(mcp.iter().map(tool_row)))
}

/// Lists the tiers that the config declares, each tool under the name that `risk` takes.
fn declared_tiers(conversation: &Conversation) -> Report {
    let mut rows = Vec::new();
    for server in conversation.project.hub.servers() {
        let config = server.config();
        for (pattern, tier) in &config.tools.risk {
            let name = match pattern {
                NamePattern::Exact(tool) => {
                    conversation.tools.name_for_model(&server, tool).to_string()
                }
                NamePattern::Prefix(_) => {
                    format!("{}{pattern}", ToolName::prefix_of(&config.namespace))
                }
            };
            rows.push([(Tone::Plain, name), (Tone::Plain, tier.to_string())]);
        }
    }
    let others = "An MCP tool that you have not given a tier counts as destructive.";
    Report::default().table(rows).text(Tone::Faint, others)
}
