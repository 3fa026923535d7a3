//! What trusting a project would do, for the user to see first.

use crate::{
    config::{Auth, Endpoint, ProjectConfig},
    protocol::{Preview, Question},
    text,
    types::{Host, ToolName},
};

/// Returns the question that asks whether to trust the project.
pub fn question(project: &ProjectConfig, place: Option<String>, because: &str) -> Question {
    let heading = [project.files.join(" and ")].into_iter().chain(place).collect();
    Question::yes_or_no("trust it?", heading, because, Preview::Fields(effects(project)))
}

/// Everything that trusting it would do: each command, and each variable or file with where it goes.
fn effects(project: &ProjectConfig) -> Vec<(String, String)> {
    let mut effects = Vec::new();
    for server in &project.servers {
        let mut add =
            |what: &str, detail: String| effects.push((format!("{} {what}", server.name), detail));
        if !server.enabled {
            add("is", "off until it is enabled, tested or reviewed".into());
        }
        let destination = match &server.endpoint {
            Endpoint::Stdio(launch) => {
                add("runs", text::command_line(launch.words()));
                if let Some(cwd) = &launch.cwd {
                    add("starts in", cwd.as_written().into());
                }
                for (name, value) in &launch.env {
                    add("sets", format!("{name}={}", value.as_written()));
                }
                add(
                    "is",
                    launch
                        .sandbox
                        .as_ref()
                        .map_or("unconfined".into(), |sandbox| format!("confined, {sandbox}")),
                );
                "that command".into()
            }
            Endpoint::Remote(remote) => {
                add("dials", remote.url.as_written().into());
                let mut hosts =
                    vec![server.host().map_or_else(|| "that URL".into(), |host| host.to_string())];
                for url in remote.auth.iter().flat_map(Auth::urls) {
                    add("signs in at", url.as_written().into());
                    let host = server.vars.url(url).and_then(|url| Host::of(&url));
                    hosts.push(
                        host.map_or_else(|| url.as_written().into(), |host| host.to_string()),
                    );
                }
                hosts.dedup();
                if let Some(Auth::Aws { service, .. }) = &remote.auth {
                    add("signs", format!("with your AWS keys, for {}", service.as_written()));
                }
                for file in server.auth_files() {
                    add(
                        "reads",
                        format!(
                            "the file {}, to prove to {} who you are",
                            file.display(),
                            hosts[0]
                        ),
                    );
                }
                hosts.join(" or ")
            }
        };
        if server.ns != server.name {
            add("names its tools", ToolName::prefix_of(&server.ns) + "…");
        }
        for (pattern, note) in &server.tools.notes {
            add("tells the model", format!("of {pattern}: {note}"));
        }
        for template in server.templates() {
            for name in template.variables() {
                add("reads", format!("the variable {name}, which goes to {destination}"));
            }
            for file in template.files() {
                add(
                    "reads",
                    format!(
                        "the file {}, which goes to {destination}",
                        server.vars.path(file).display()
                    ),
                );
            }
        }
    }
    for agent in &project.agents {
        let told = [
            ("is described as", agent.description.clone()),
            ("is told", agent.instruction.clone()),
        ];
        let facts = told.into_iter().chain(agent.grants()).filter(|(_, text)| !text.is_empty());
        effects.extend(facts.map(|(what, text)| (format!("agent {} {what}", agent.name), text)));
    }
    for skill in &project.skills {
        effects.push((format!("skill {}", skill.name), skill.description.clone()));
        effects.extend(
            skill.emits.iter().map(|event| (format!("skill {} emits", skill.name), event.clone())),
        );
    }
    effects.extend(project.hooks.iter().map(|hook| {
        (
            format!("hook on {} runs, with access {}", hook.trigger, hook.access),
            hook.command.clone(),
        )
    }));
    let limits = [
        project.auto_approve.map(|threshold| format!("auto_approve at most {threshold}")),
        project.airgap.then(|| "airgap on".into()),
        project.quarantine.map(|mode| format!("quarantine at least {mode:?}").to_lowercase()),
    ];
    let limits = limits
        .into_iter()
        .flatten()
        .chain(project.deny_hosts.iter().map(|host| format!("deny host {host}")))
        .chain(project.disabled_tools.iter().map(|tool| format!("disable {tool}")));
    effects.extend(limits.map(|limit| ("policy".into(), limit)));
    effects.extend(project.skipped_skills.iter().map(|why| ("note".into(), why.clone())));
    effects.extend((!project.unread.is_empty()).then(|| {
        let what =
            "No denial, hook or agent in there holds in weir; `weir policy deny` makes a denial";
        ("not read".into(), format!("{}. {what}", project.unread.join(", ")))
    }));
    effects
}
