//! `weir config show`: what is in effect, and from which file. Values stand as written, so no variable is shown.

use crate::{
    config::{Config, Endpoint, Server},
    engine::Setup,
    error::Result,
    render::{Report, Tone},
    types::{DefinedBy, NamePattern},
};

type Rows = Vec<(&'static str, String)>;

pub fn show(setup: &Setup) -> Result<Report> {
    let (config, (rulebook, policy)) = (&setup.config, setup.saved_policy()?);
    let (managed, own) = (&config.policy.managed, config.source.path.display().to_string());
    let source = |source: DefinedBy| match source {
        DefinedBy::User => own.clone(),
        DefinedBy::Project => "the project".into(),
        DefinedBy::Flag => "the command line".into(),
    };
    let mut rows: Rows =
        managed.files.iter().map(|file| ("managed by", file.display().to_string())).collect();
    rows.push(("auto_approve", policy.effective_threshold().to_string()));
    rows.extend(managed.ceiling.map(|ceiling| ("ceiling", ceiling.to_string())));
    rows.push((
        "airgap",
        if managed.airgap {
            "on, by the managed policy"
        } else if policy.airgap {
            "on"
        } else {
            "off"
        }
        .into(),
    ));
    rows.push((
        "egress",
        config
            .services
            .closed_by()
            .map_or("open".into(), |file| format!("closed by {}", file.display())),
    ));
    let mut report = section("policy", &own, rows).then(super::rules::list(&rulebook));
    for server in &config.servers {
        report = report.then(section(
            &format!("server {}", server.name),
            &source(server.source),
            server_rows(config, server),
        ));
    }
    for agent in &config.agents {
        let model = agent
            .model
            .as_ref()
            .or(config.model.as_ref())
            .map(|model| ("model", model.to_string()));
        report = report.then(section(
            &format!("agent {}", agent.name),
            &source(agent.source),
            model.into_iter().chain(agent.grants()).collect(),
        ));
    }
    for hook in &config.hooks {
        let rows = vec![("command", hook.command.clone()), ("access", hook.access.to_string())];
        report =
            report.then(section(&format!("hook on {}", hook.trigger), &source(hook.source), rows));
    }
    for automation in &config.automations {
        let rows = vec![
            ("agent", automation.agent.clone()),
            ("prompt", crate::render::turn::subject(&automation.prompt)),
        ];
        report = report.then(section(&format!("automation on {}", automation.trigger), &own, rows));
    }
    Ok(report)
}

fn section(title: &str, file: &str, rows: Rows) -> Report {
    let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
    let title = Report::default()
        .line([(Tone::Strong, title.into()), (Tone::Faint, format!(" · from {file}"))]);
    title.table(rows.map(|(key, value)| [(Tone::Faint, format!("  {key}")), (Tone::Plain, value)]))
}

fn server_rows(config: &Config, server: &Server) -> Rows {
    let tools = &server.tools;
    let patterns =
        |all: &[NamePattern]| Vec::from_iter(all.iter().map(ToString::to_string)).join(", ");
    let mut rows = vec![
        (server.transport(), server.address()),
        (
            "enabled",
            if server.is_for_here {
                server.enabled.to_string()
            } else {
                "not in this project".into()
            },
        ),
    ];
    if let Endpoint::Remote(remote) = &server.endpoint {
        rows.push(("auth", remote.auth_kind().into()));
    }
    rows.extend(
        server
            .services
            .iter()
            .map(|(name, file)| ("service", format!("{name}, from {}", file.display()))),
    );
    rows.extend(
        tools
            .widest
            .iter()
            .chain(&tools.allow)
            .map(|all| ("allow", if all.is_empty() { "nothing".into() } else { patterns(all) })),
    );
    rows.push(("exclude", patterns(&tools.exclude)));
    rows.extend(tools.risk.iter().map(|(pattern, tier)| ("risk", format!("{pattern}: {tier}"))));
    rows.extend(tools.tags.iter().map(|(pattern, tag)| ("tag", format!("{pattern}: {tag}"))));
    rows.push(("review", format!("{:?}", server.review).to_lowercase()));
    rows.push(("agents", config.holders(&server.name).join(", ")));
    rows
}
