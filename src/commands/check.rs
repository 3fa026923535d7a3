//! `weir config check`: checks a config that has loaded, without connecting to anything or starting
//! anything.

use crate::{
    config::{ProjectConfig, Template, Vars},
    engine::{Setup, find_trifecta},
    error::{Error, Result},
    hooks::{Hook, HookAction},
    policy::{
        Actor, CallFacts, CallTarget, CommandFacts, ConversationFacts, Decision, Policy, Role,
        SandboxStrength, decide,
    },
    render::{Report, Tone},
    trust,
};

/// Lists the model, policy, servers and hooks of the config, each with whatever would stop it from
/// working.
pub fn check_config(setup: &Setup) -> Result<Report> {
    let config = &setup.config;
    let path = config.source.path.display();
    let verdict = if config.source.path.exists() {
        format!("{path} is valid.")
    } else {
        format!("There is no config at {path}, and none is needed.")
    };
    let row = |kind: &str, what: String, problem: Option<String>| {
        [(Tone::Faint, kind.into()), (Tone::Plain, what), (Tone::Warn, problem.unwrap_or_default())]
    };
    let (model, problem) = match &config.model {
        Some(name) => {
            let problem = match config.provider(&name.provider) {
                Ok(provider) => first_problem(provider.templates(), &config.vars)
                    .or_else(|| provider.base_url(&config.vars).err()),
                Err(problem) => Some(problem),
            };
            (name.to_string(), problem.map(|problem| format!("cannot be used: {problem}")))
        }
        None if !config.providers.is_empty() => {
            ("none".into(), Some("add `model: PROVIDER/MODEL`, or pass --model".into()))
        }
        None => ("chosen by the API key or the local server that weir finds".into(), None),
    };
    let airgap = if config.policy.airgap { "on" } else { "off" };
    let policy = format!("auto_approve {}, airgap {airgap}", config.policy.auto_approve);
    let mut rows = vec![row("model", model, problem), row("policy", policy, None)];
    for server in &config.servers {
        let problem = if server.enabled {
            first_problem(server.templates(), &server.vars)
                .map(|problem| format!("will be skipped: {problem}"))
        } else {
            Some("disabled".into())
        };
        rows.push(row("server", format!("{} ({})", server.name, server.transport()), problem));
    }
    let (_, saved) = setup.saved_policy()?;
    for hook in &config.hooks {
        rows.push(row("hook", hook.trigger.to_string(), hook_problem(hook, &saved)));
    }
    rows.extend(config.not_used.iter().map(|what| row("not used", what.clone(), None)));
    for folder in setup.workspace.subfolders_with_a_config() {
        let shown = setup.workspace.show(&folder);
        let is_waiting = ProjectConfig::has_skills_or_rules(&folder)
            && !config.subfolders_in_use.contains(&folder);
        let problem =
            format!("to use its skills and rules from here, {}", trust::advice_for(&shown));
        let what = format!("{shown} has a config that applies whole when weir starts there");
        rows.push(row("subfolder", what, is_waiting.then_some(problem)));
    }
    let warning =
        |problem| Report::of(Tone::Warn, format!("⚠ A headless run would not start: {problem}"));
    Ok(Report::good(verdict)
        .table(rows)
        .then(find_trifecta(config, &saved).map(warning).unwrap_or_default()))
}

/// Returns why the hook would be blocked or would need approval, assuming a full sandbox.
fn hook_problem(hook: &Hook, policy: &Policy) -> Option<String> {
    let HookAction::Command(text) = &hook.action else { return None };
    let command = CommandFacts {
        text: text.clone(),
        access: hook.access,
        sandbox: SandboxStrength::Full,
        needs: Vec::new(),
    };
    let call = CallFacts {
        role: &Role::default(),
        tool: "run_shell",
        tier: command.tier(),
        target: &CallTarget::Command(command),
        secret: None,
        actor: Actor::Hook,
        is_configured: true,
    };
    match decide(policy, &ConversationFacts::default(), &call) {
        Decision::Run => None,
        Decision::Block(why) => Some(format!("cannot run: {why}")),
        Decision::Ask(reasons) => reasons.first().map(|why| format!("asks each time: {why}")),
    }
}

/// Returns the error of the first template that cannot be filled in from `vars`.
fn first_problem<'a>(
    templates: impl IntoIterator<Item = &'a Template>,
    vars: &Vars,
) -> Option<Error> {
    templates.into_iter().find_map(|template| vars.expand_unmasked(template).err())
}
