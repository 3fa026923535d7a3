//! A repository's own config. It is inert until trusted, and even then can only add servers, agents, skills and hooks, and tighten policy.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Agent, Auth, Config, DefinedBy, Endpoint, Hook, Host, HostPattern, NamePattern, QuarantineMode,
    Server, Skill, Threshold, Vars, agent, policy,
    reactions::Known,
    reader::{Field, Findings, Table},
    server, tools,
};
use crate::{
    error::{Error, Result},
    event::{Preview, Question},
    store::{Format, Journal},
    text,
};

const YAML: &str = ".weir/config.yaml";
const JSON: &str = ".mcp.json";
const SKILLS: [&str; 3] = [".weir/skills", ".agents/skills", ".claude/skills"];
const NOT_FOR_A_PROJECT: &str = "ignored, since a project cannot choose a model or loosen policy";
const FORMAT: Format<'static> = Format { format: "weir.trust", version: 1 };

#[derive(Debug, Default)]
pub struct Project {
    /// The names of its files.
    pub files: Vec<&'static str>,
    digest: String,
    servers: Vec<Server>,
    agents: Vec<Arc<Agent>>,
    skills: Vec<Skill>,
    hooks: Vec<Arc<Hook>>,
    auto_approve: Option<Threshold>,
    airgap: bool,
    quarantine: Option<QuarantineMode>,
    deny_hosts: Vec<HostPattern>,
    disabled_tools: Vec<NamePattern>,
    warnings: Vec<String>,
}

/// The last line decides.
#[derive(Serialize, Deserialize)]
struct Trust {
    time: jiff::Timestamp,
    /// Absent when trust was taken back.
    digest: Option<String>,
}

impl Project {
    pub fn exists(root: &Path) -> bool {
        [YAML, JSON].iter().chain(&SKILLS).any(|name| root.join(name).exists())
    }

    pub fn paths(root: &Path) -> [PathBuf; 2] {
        [YAML, JSON].map(|name| root.join(name))
    }

    /// `None` if the workspace at `root` has no config of its own, or if that is the user's.
    pub fn read(root: &Path, user: &Config) -> Result<Option<Self>> {
        let mut project = Self::default();
        for name in SKILLS {
            let skills = user.skills.in_folder(&root.join(name), root, &mut project.warnings);
            project.files.extend((!skills.is_empty()).then_some(name));
            for Skill { name, description, body, is_for_model, emits, .. } in &skills {
                project.digest = text::digest(
                    serde_json::json!([
                        project.digest,
                        name,
                        description,
                        body,
                        is_for_model,
                        emits
                    ])
                    .to_string(),
                );
            }
            project.skills.extend(skills);
        }
        let mut vars = None;
        for name in [YAML, JSON] {
            let path = root.join(name);
            let Ok(real) = path.canonicalize() else { continue };
            if user.source.path.canonicalize().is_ok_and(|own| own == real) {
                continue;
            }
            if !real.starts_with(root) {
                return Err(Error::usage(format!(
                    "{name} is a link that leads out of the workspace"
                )));
            }
            let text = super::read_text(&real)?.unwrap_or_default();
            let vars: &Arc<Vars> = match &vars {
                Some(vars) => vars,
                None => vars.insert(Vars::of_project(root)?.into()),
            };
            project.files.push(name);
            project.digest = text::digest(format!("{} {name} {text}", project.digest));
            let tree = match name {
                JSON => super::tree::parse_json(&text).map_err(|error| {
                    Error::usage(format!("{} is not valid JSON: {error}", path.display()))
                        .hint("JSON allows no comments, and no comma before a closing bracket.")
                })?,
                _ => super::parse(&path, &text)?,
            };
            let findings = Findings::default();
            project.absorb(name, findings.root(&tree).table(), user, vars);
            project.warnings.extend(findings.into_warnings(&path)?);
        }
        Ok((!project.files.is_empty()).then_some(project))
    }

    fn absorb(&mut self, file: &str, mut top: Table<'_>, user: &Config, vars: &Arc<Vars>) {
        let ignore = |table: &mut Table<'_>, keys: &[&'static str]| {
            keys.iter()
                .filter_map(|key| table.take(key))
                .for_each(|field| field.warn(NOT_FOR_A_PROJECT))
        };
        let (agents, hooks) = (top.take("agents"), top.take("hooks"));
        let (entries, transport_key) = if file == JSON {
            top.take("$schema");
            (top.take("mcpServers"), "type")
        } else {
            ignore(
                &mut top,
                &[
                    "model",
                    "effort",
                    "notify",
                    "providers",
                    "sandbox",
                    "services",
                    "skills",
                    "automations",
                ],
            );
            let mut section = Table::of(top.take("policy"));
            self.auto_approve = section.read("auto_approve", Field::parse);
            self.airgap = section.read("airgap", Field::flag).unwrap_or(false);
            self.quarantine = section.read("quarantine", policy::quarantine_mode);
            self.deny_hosts = section.list("deny_hosts");
            ignore(&mut section, &["allow_hosts", "allow_trifecta", "approval_timeout"]);
            section.finish();
            self.disabled_tools = tools::read_disabled(top.take("tools"), &user.servers);
            let mut section = Table::of(top.take("mcp"));
            let entries = section.take("servers");
            section.finish();
            (entries, "transport")
        };
        top.finish();
        for (name, field) in entries.iter().flat_map(Field::entries) {
            // `github_x` would answer to the names of tools of the user's `github`, and to rules about them.
            let overlaps = |own: &Server, taken: &Server| {
                let is_within = |a: &str, b: &str| format!("{a}_").starts_with(&format!("{b}_"));
                own.name == taken.name
                    || is_within(&own.ns, &taken.ns)
                    || is_within(&taken.ns, &own.ns)
            };
            match server::read(name, &field, transport_key, user.mcp, &user.services, vars) {
                Some(server)
                    if user.servers.iter().any(|taken| overlaps(&server, taken))
                        || self
                            .servers
                            .iter()
                            .any(|own| own.name == name || own.ns == server.ns) =>
                {
                    field.warn("ignored, since another server has that name")
                }
                Some(mut server) => {
                    if !std::mem::take(&mut server.tools.risk).is_empty() {
                        field.warn("its `risk` is ignored, since only you can declare a tier");
                    }
                    let review = server.review.max(user.mcp.review);
                    self.servers.push(Server { source: DefinedBy::Project, review, ..server });
                }
                None => {}
            }
        }
        let servers = Vec::from_iter(user.servers.iter().chain(&self.servers));
        for (name, field) in agents.iter().flat_map(Field::entries) {
            match user.agents.iter().chain(&self.agents).any(|taken| taken.name == name) {
                true => field.warn("ignored, since another agent has that name"),
                false => self.agents.push(agent::read(name, &field, None, &servers)),
            }
        }
        let known = Known {
            servers,
            agents: user.agents.iter().chain(&self.agents).map(Arc::as_ref).collect(),
            skills: user.skills.all.iter().map(Arc::as_ref).chain(&self.skills).collect(),
        };
        self.hooks.extend(known.hooks(hooks, DefinedBy::Project));
    }

    pub fn question(&self, place: Option<String>, because: &str) -> Question {
        let heading = [self.files.join(" and ")].into_iter().chain(place).collect();
        Question::yes_or_no("trust it?", heading, because, Preview::Fields(self.effects()))
    }

    /// Everything that trusting it would do: each command, and each variable or file with where it goes.
    fn effects(&self) -> Vec<(String, String)> {
        let mut effects = Vec::new();
        for server in self.servers.iter().filter(|server| server.enabled) {
            let mut add = |what: &str, detail: String| {
                effects.push((format!("{} {what}", server.name), detail))
            };
            let destination = match &server.endpoint {
                Endpoint::Stdio(launch) => {
                    add("runs", text::command_line(launch.words()));
                    launch.cwd.iter().for_each(|cwd| add("starts in", cwd.as_written().into()));
                    launch.env.iter().for_each(|(name, value)| {
                        add("sets", format!("{name}={}", value.as_written()))
                    });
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
                    let mut hosts = vec![
                        server.host().map_or_else(|| "that URL".into(), |host| host.to_string()),
                    ];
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
                add("names its tools", format!("mcp_{}_…", server.ns));
            }
            for (pattern, note) in &server.tools.notes {
                add("tells the model", format!("of {pattern}: {note}"));
            }
            for template in server.templates() {
                template.variables().for_each(|name| {
                    add("reads", format!("the variable {name}, which goes to {destination}"))
                });
                template.files().for_each(|file| {
                    add(
                        "reads",
                        format!(
                            "the file {}, which goes to {destination}",
                            server.vars.path(file).display()
                        ),
                    )
                });
            }
        }
        for agent in &self.agents {
            let told = [
                ("is described as", agent.description.clone()),
                ("is told", agent.instruction.clone()),
            ];
            let facts = told.into_iter().chain(agent.grants()).filter(|(_, text)| !text.is_empty());
            effects
                .extend(facts.map(|(what, text)| (format!("agent {} {what}", agent.name), text)));
        }
        for skill in &self.skills {
            effects.push((format!("skill {}", skill.name), skill.description.clone()));
            effects.extend(
                skill
                    .emits
                    .iter()
                    .map(|event| (format!("skill {} emits", skill.name), event.clone())),
            );
        }
        effects.extend(self.hooks.iter().map(|hook| {
            (
                format!("hook on {} runs, with access {}", hook.trigger, hook.access),
                hook.command.clone(),
            )
        }));
        let limits = [
            self.auto_approve.map(|threshold| format!("auto_approve at most {threshold}")),
            self.airgap.then(|| "airgap on".into()),
            self.quarantine.map(|mode| format!("quarantine at least {mode:?}").to_lowercase()),
        ];
        let limits = limits
            .into_iter()
            .flatten()
            .chain(self.deny_hosts.iter().map(|host| format!("deny host {host}")))
            .chain(self.disabled_tools.iter().map(|tool| format!("disable {tool}")));
        effects.extend(limits.map(|limit| ("policy".into(), limit)));
        effects
    }

    /// Whether the user has trusted exactly this content. `folder` is the project's state.
    pub fn is_trusted(&self, folder: &Path) -> bool {
        let lines =
            Journal::read_strictly::<Trust>(&trust_file(folder), FORMAT).unwrap_or_default();
        lines.last().is_some_and(|last| last.digest.as_ref() == Some(&self.digest))
    }

    pub fn set_trust(project: Option<&Self>, folder: &Path) -> Result<()> {
        let line = Trust {
            time: jiff::Timestamp::now(),
            digest: project.map(|project| project.digest.clone()),
        };
        Journal::new(trust_file(folder), FORMAT).append(&line)
    }

    pub fn apply_to(self, config: &mut Config) {
        let policy = &mut config.policy;
        policy.auto_approve =
            self.auto_approve.map_or(policy.auto_approve, |own| own.min(policy.auto_approve));
        policy.quarantine =
            self.quarantine.map_or(policy.quarantine, |own| own.min(policy.quarantine));
        policy.airgap |= self.airgap;
        policy.deny_hosts.extend(self.deny_hosts);
        config.disabled_tools.extend(self.disabled_tools);
        config.servers.extend(self.servers);
        config.agents.extend(self.agents);
        config.skills.extend(self.skills);
        config.hooks.extend(self.hooks);
        config.warnings.extend(self.warnings);
    }
}

fn trust_file(folder: &Path) -> PathBuf {
    folder.join("trust.jsonl")
}
