//! What trusting a project would do, for the user to see first.

use crate::{
    config::{Auth, ProjectConfig, ServerEndpoint},
    hooks::HookAction,
    protocol::{Preview, Question},
    text,
    types::{Host, ToolName},
};

/// Returns the question that asks whether to trust the project.
pub fn question(project: &ProjectConfig, place: Option<String>, because: &str) -> Question {
    let heading = [project.shown_files().join(", ")].into_iter().chain(place).collect();
    Question::yes_or_no("trust it?", heading, because, Preview::Fields(effects(project)))
}

/// Says how to trust the config of a subfolder, whose path is `shown` as the user would type it.
pub fn advice_for(shown: &str) -> String {
    let start = if shown.starts_with('-') { "./" } else { "" };
    format!("run `weir -C {start}{} trust`", text::shell_quoted(shown))
}

/// Lists everything that trusting the project would do: each command, and each variable or file
/// with where it would be sent.
fn effects(project: &ProjectConfig) -> Vec<(String, String)> {
    let mut effects = Vec::new();
    for id in &project.plugins_off {
        effects.push((
            format!("plugin {id}"),
            "is switched off here, with any guards that it has".into(),
        ));
    }
    let plugins = &project.plugins;
    for (id, folder) in &plugins.installed {
        effects.push((format!("plugin {id}"), format!("is read from {}", folder.display())));
    }
    for server in project.servers.iter().chain(&project.settings.servers).chain(&plugins.servers) {
        let mut add =
            |what: &str, detail: String| effects.push((format!("{} {what}", server.name), detail));
        if !server.enabled {
            add("is", "off until it is enabled, tested or reviewed".into());
        }
        let destination = match &server.endpoint {
            ServerEndpoint::Stdio(launch) => {
                add("runs", text::command_line(launch.words()));
                if let Some(cwd) = &launch.cwd {
                    add("starts in", cwd.as_written().into());
                }
                for (name, value) in &launch.env {
                    add("sets", format!("{name}={}", value.as_written()));
                }
                match &launch.sandbox {
                    Some(sandbox) => add("is", format!("sandboxed, {sandbox}")),
                    None => add("is", "unsandboxed".into()),
                }
                "that command".into()
            }
            ServerEndpoint::Remote(remote) => {
                add("connects to", remote.url.as_written().into());
                let mut hosts =
                    vec![server.host().map_or("that URL".into(), |host| host.to_string())];
                for url in remote.auth.iter().flat_map(Auth::urls) {
                    add("authenticates at", url.as_written().into());
                    let host = server.vars.url(url).and_then(|url| Host::of(&url));
                    hosts.push(host.map_or(url.as_written().into(), |host| host.to_string()));
                }
                hosts.dedup();
                if let Some(Auth::Aws { service, .. }) = &remote.auth {
                    add("signs", format!("with your AWS keys, for {}", service.as_written()));
                }
                for file in server.auth_files() {
                    let (file, host) = (file.display(), &hosts[0]);
                    add("reads", format!("the file {file}, to prove to {host} who you are"));
                }
                hosts.join(" or ")
            }
        };
        if server.namespace != server.name {
            add("names its tools", ToolName::prefix_of(&server.namespace) + "…");
        }
        for (pattern, note) in &server.tools.notes {
            add("tells the model", format!("about {pattern}: {note}"));
        }
        for template in server.templates() {
            for name in template.variables() {
                add("reads", format!("the variable {name}, which goes to {destination}"));
            }
            for file in template.files() {
                let file = server.vars.path(file);
                add("reads", format!("the file {}, which goes to {destination}", file.display()));
            }
        }
    }
    for agent in &project.agents {
        let description = ("is described as", agent.description.clone());
        let facts = [description, ("is told", agent.instruction.to_string())];
        let facts =
            facts.into_iter().chain(agent.describe_tools()).filter(|(_, text)| !text.is_empty());
        effects.extend(facts.map(|(what, text)| (format!("agent {} {what}", agent.name), text)));
    }
    for agent in project.guidance.agents.iter().chain(&plugins.agents) {
        effects.push((format!("agent {}", agent.name), agent.description.replace('\n', " ")));
    }
    for rule in &project.guidance.rules {
        let files = if rule.paths.is_empty() { "every file".into() } else { rule.paths.join(", ") };
        let name = rule.file.file_stem().unwrap_or_default().to_string_lossy();
        effects.push((format!("rule {name}"), format!("instructions for {files}")));
    }
    for skill in project.skills.iter().chain(&plugins.skills) {
        effects.push((format!("skill {}", skill.name), skill.description.clone()));
        for event in &skill.emits {
            effects.push((format!("skill {} emits", skill.name), event.clone()));
        }
    }
    let hooks = [
        &project.hooks,
        &project.settings.hooks,
        &project.guidance.hooks,
        &project.skill_hooks,
        &plugins.hooks,
    ];
    for hook in hooks.into_iter().flatten() {
        let what = match &hook.action {
            HookAction::Command(command) => {
                format!("runs `{command}`, with {} access", hook.access)
            }
            HookAction::Prompt(hook) => format!("asks the model: {}", hook.prompt),
        };
        effects.push((format!("hook on {}", hook.trigger), what));
    }
    for (name, value) in &project.settings.variables {
        effects.push(("commands get".into(), format!("{name}={value}")));
    }
    if let Some(command) = &project.check {
        effects.push(("check".into(), format!("runs `{command}`, with write access")));
    }
    let settings = [
        project.auto_approve.map(|tier| format!("auto_approve at most {tier}")),
        project.airgap.then(|| "airgap on".into()),
        project.quarantine.map(|mode| format!("quarantine at least {mode:?}").to_lowercase()),
    ];
    let hosts = project.deny_hosts.iter().map(|host| format!("deny host {host}"));
    let tools = project.disabled_tools.iter().map(|tool| format!("disable {tool}"));
    let limits = settings.into_iter().flatten().chain(hosts).chain(tools);
    effects.extend(limits.map(|limit| ("policy".into(), limit)));
    let notes = project
        .warnings
        .iter()
        .chain(&project.skipped_skills)
        .chain(&project.settings.warnings)
        .chain(&project.guidance.warnings)
        .chain(&plugins.warnings);
    effects.extend(notes.map(|why| ("note".into(), why.clone())));
    effects.extend(project.not_used.iter().map(|what| ("not used".into(), what.clone())));
    effects
}
