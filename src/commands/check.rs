//! `weir config check`, for a config that has loaded. It dials nothing and starts nothing.

use crate::{
    config::{Template, Vars},
    engine::{Setup, trifecta},
    error::{Error, Result},
    hooks::Hook,
    policy::{Actor, CallFacts, Command, Decision, Intake, Policy, Reach, Role, Strength, decide},
    render::{Report, Tone},
};

pub fn check(setup: &Setup) -> Result<Report> {
    let config = &setup.config;
    let path = config.source.path.display();
    let verdict = if config.source.path.exists() {
        format!("{path} is valid.")
    } else {
        format!("There is no config at {path}, and none is needed.")
    };
    let model = match &config.model {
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
        None => ("by the API key or the local server that weir finds".into(), None),
    };
    let policy = format!(
        "auto_approve {}, airgap {}",
        config.policy.auto_approve,
        if config.policy.airgap { "on" } else { "off" }
    );
    let servers = config.servers.iter().map(|server| {
        let problem = if server.enabled {
            first_problem(server.templates(), &server.vars)
                .map(|problem| format!("will be skipped: {problem}"))
        } else {
            Some("disabled".into())
        };
        ("server", (format!("{} ({})", server.name, server.transport()), problem))
    });
    let (_, saved) = setup.saved_policy()?;
    let hooks = config
        .hooks
        .iter()
        .map(|hook| ("hook", (hook.trigger.to_string(), obstacle(hook, &saved))));
    let rows =
        [("model", model), ("policy", (policy, None))].into_iter().chain(servers).chain(hooks);
    let cells = |(kind, (what, problem)): (&str, (String, Option<String>))| {
        [
            (Tone::Faint, kind.to_owned()),
            (Tone::Plain, what),
            (Tone::Warn, problem.unwrap_or_default()),
        ]
    };
    let warning =
        |problem| Report::of(Tone::Warn, format!("⚠ A headless run would not start: {problem}"));
    Ok(Report::of(Tone::Good, verdict)
        .table(rows.map(cells))
        .then(trifecta(config, &saved).map(warning).unwrap_or_default()))
}

/// What would keep it from running unasked, where the sandbox works.
fn obstacle(hook: &Hook, policy: &Policy) -> Option<String> {
    let command = Command {
        text: hook.command.clone(),
        access: hook.access,
        sandbox: Strength::Full,
        needs: Vec::new(),
    };
    let (tier, reach, role) = (command.tier(), &Reach::Command(command), &Role::default());
    let call = CallFacts {
        role,
        tool: "run_shell",
        tier,
        reach,
        secret: None,
        actor: Actor::Hook,
        is_configured: true,
    };
    match decide(policy, &Intake::default(), &call) {
        Decision::Run => None,
        Decision::Refuse(why) => Some(format!("cannot run: {why}")),
        Decision::Ask(reasons) => reasons.first().map(|why| format!("asks each time: {why}")),
    }
}

fn first_problem<'a>(
    templates: impl IntoIterator<Item = &'a Template>,
    vars: &Vars,
) -> Option<Error> {
    templates.into_iter().find_map(|template| vars.peek(template).err())
}
