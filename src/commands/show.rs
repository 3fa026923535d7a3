//! `weir config show`: prints the settings in effect, and the file that each comes from. Values
//! appear as they are written, so the value of an environment variable is never shown.

use crate::{
    config::{Config, ServerConfig, ServerEndpoint},
    engine::Setup,
    error::Result,
    hooks::AutomationAction,
    render::{Report, Tone, turn},
    types::{DefinedBy, NamePattern},
};

type Rows = Vec<(&'static str, String)>;

/// Renders a section for the policy, and for each server, agent, hook and automation.
pub fn show_config(setup: &Setup) -> Result<Report> {
    let config = &setup.config;
    let (rulebook, policy) = setup.saved_policy()?;
    let managed = &config.policy.managed;
    let user_file = config.source.path.display().to_string();
    let source = |source: DefinedBy| match source {
        DefinedBy::User => user_file.clone(),
        DefinedBy::Project => "the project".into(),
        DefinedBy::Flag => "the command line".into(),
    };
    let mut rows: Rows =
        managed.files.iter().map(|file| ("managed by", file.display().to_string())).collect();
    rows.push(("auto_approve", policy.effective_auto_approve().to_string()));
    rows.extend(managed.max_auto_approve.map(|ceiling| ("managed maximum", ceiling.to_string())));
    let airgap = if policy.airgap { "on" } else { "off" };
    rows.push(("airgap", if managed.airgap { "on, by the managed policy" } else { airgap }.into()));
    let closed = config.services.closed_by().map(|file| format!("closed by {}", file.display()));
    rows.push(("egress", closed.unwrap_or_else(|| "open".into())));
    let mut report = section("policy", &user_file, rows).then(super::rules::list(&rulebook));
    for server in &config.servers {
        let title = format!("server {}", server.name);
        report = report.then(section(&title, &source(server.source), server_rows(config, server)));
    }
    for agent in &config.agents {
        let model = agent.model.as_ref().or(config.model.as_ref());
        let mut rows = Vec::from_iter(model.map(|model| ("model", model.to_string())));
        rows.extend(agent.describe_tools());
        report =
            report.then(section(&format!("agent {}", agent.name), &source(agent.source), rows));
    }
    for hook in &config.hooks {
        let rows = vec![("command", hook.command.clone()), ("access", hook.access.to_string())];
        report =
            report.then(section(&format!("hook on {}", hook.trigger), &source(hook.source), rows));
    }
    for automation in &config.automations {
        let action = match &automation.action {
            AutomationAction::Prompt(prompt) => ("prompt", turn::one_line(prompt)),
            steps @ AutomationAction::Steps(_) => ("steps", steps.to_string()),
        };
        let rows = vec![("agent", automation.agent.clone()), action];
        report = report.then(section(&automation.to_string(), &user_file, rows));
    }
    Ok(report)
}

fn section(title: &str, file: &str, rows: Rows) -> Report {
    let heading = [(Tone::Strong, title.into()), (Tone::Faint, format!(" · from {file}"))];
    Report::default().line(heading).fields(rows.into_iter().filter(|(_, value)| !value.is_empty()))
}

fn server_rows(config: &Config, server: &ServerConfig) -> Rows {
    let tools = &server.tools;
    let patterns =
        |all: &[NamePattern]| Vec::from_iter(all.iter().map(ToString::to_string)).join(", ");
    let enabled = if server.is_for_this_project {
        server.enabled.to_string()
    } else {
        "not in this project".into()
    };
    let mut rows = vec![(server.transport(), server.address()), ("enabled", enabled)];
    if let ServerEndpoint::Remote(remote) = &server.endpoint {
        rows.push(("auth", remote.auth_kind().into()));
    }
    for (name, file) in &server.services {
        rows.push(("service", format!("{name}, from {}", file.display())));
    }
    for allowed in tools.allowed_by_services.iter().chain(&tools.allow) {
        rows.push(("allow", if allowed.is_empty() { "nothing".into() } else { patterns(allowed) }));
    }
    rows.push(("exclude", patterns(&tools.exclude)));
    rows.extend(tools.risk.iter().map(|(pattern, tier)| ("risk", format!("{pattern}: {tier}"))));
    rows.extend(tools.tags.iter().map(|(pattern, tag)| ("tag", format!("{pattern}: {tag}"))));
    rows.extend(tools.untag.iter().map(|(pattern, tag)| ("untag", format!("{pattern}: {tag}"))));
    for contract in &server.contracts {
        rows.push(("serves", format!("{}, with {}", contract.kind.name, contract.tool)));
    }
    for limits in &server.limits {
        let owner = &limits.owner;
        rows.extend(limits.rate.map(|rate| ("rate", format!("{rate}, for {owner}"))));
        rows.extend(limits.breaker.map(|breaker| ("breaker", format!("{breaker}, for {owner}"))));
    }
    rows.extend(server.events.iter().map(|one| ("event", format!("{}: {}", one.name, one.emit))));
    rows.push(("review", format!("{:?}", server.review).to_lowercase()));
    rows.push(("agents", config.agents_using(&server.name).join(", ")));
    rows
}
