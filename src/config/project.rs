//! A repository's own config. It is inert until trusted, and even then can only add servers, agents, skills and hooks, and tighten policy.

use std::{
    mem::take,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Agent, Config, QuarantineMode, Server, Threshold, Vars, agent, hooks::Known, policy, server,
    tools,
};
use crate::{
    error::{Error, Result},
    hooks::Hook,
    skills::Skill,
    text,
    types::{DefinedBy, HostPattern, NamePattern},
    yaml::{Field, Findings, Table},
};

const YAML: &str = ".weir/config.yaml";
const JSON: &str = ".mcp.json";
const SKILLS: [&str; 4] = [".weir/skills", ".agents/skills", ".claude/skills", ".claude/commands"];
const UNREAD: [&str; 3] =
    [".claude/settings.json", ".claude/settings.local.json", ".claude/agents"];
const NOT_FOR_A_PROJECT: &str = "ignored, since a project cannot choose a model or loosen policy";

/// Identifies one version of a project's config and of its skills. Each digest is empty for a part that is not there.
///
/// There are two, since the model can edit a skill, and must not void the config's limits by that.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectDigests {
    config: String,
    skills: String,
}

/// A repository's own config and skills, as they are on the disk and whether or not they are trusted.
#[derive(Debug, Default)]
pub struct ProjectConfig {
    /// The names of its files.
    pub files: Vec<&'static str>,
    pub digests: ProjectDigests,
    pub servers: Vec<Server>,
    pub agents: Vec<Arc<Agent>>,
    pub skills: Vec<Skill>,
    pub hooks: Vec<Arc<Hook>>,
    pub auto_approve: Option<Threshold>,
    pub airgap: bool,
    pub quarantine: Option<QuarantineMode>,
    pub deny_hosts: Vec<HostPattern>,
    pub disabled_tools: Vec<NamePattern>,
    warnings: Vec<String>,
    pub skipped_skills: Vec<String>,
    /// Another agent's files, which one who trusts its skills might take for read.
    pub unread: Vec<&'static str>,
}

impl ProjectConfig {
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
            let skills = user.skills.in_folder(&root.join(name), root, &mut project.skipped_skills);
            project.files.extend((!skills.is_empty()).then_some(name));
            for Skill { name, description, body, is_for_model, emits, .. } in &skills {
                project.digests.skills = text::digest(
                    serde_json::json!([
                        project.digests.skills,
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
                let problem = format!("{name} is a link that leads out of the workspace");
                return Err(Error::usage(problem));
            }
            let text = crate::store::read_text(&real)?.unwrap_or_default();
            let vars: &Arc<Vars> = match &vars {
                Some(vars) => vars,
                None => vars.insert(Vars::of_project(root).into()),
            };
            project.files.push(name);
            project.digests.config =
                text::digest(format!("{} {name} {text}", project.digests.config));
            let tree = match name {
                JSON => crate::yaml::tree::parse_json(&text).map_err(|error| {
                    Error::usage(format!("{} is not valid JSON", path.display()))
                        .because(error)
                        .hint("JSON allows no comments, and no comma before a closing bracket.")
                })?,
                _ => super::parse(&path, &text)?,
            };
            let findings = Findings::default();
            project.absorb(name, findings.root(&tree).table(), user, vars);
            project.warnings.extend(findings.into_warnings(&path)?);
        }
        if project.files.is_empty() {
            return Ok(None);
        }
        project.unread.extend(UNREAD.into_iter().filter(|name| root.join(name).exists()));
        Ok(Some(project))
    }

    fn absorb(&mut self, file: &str, mut top: Table<'_>, user: &Config, vars: &Arc<Vars>) {
        let ignore = |table: &mut Table<'_>, keys: &[&'static str]| {
            for field in keys.iter().filter_map(|key| table.take(key)) {
                field.warn(NOT_FOR_A_PROJECT);
            }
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
                    "storage",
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
            if user.agents.iter().chain(&self.agents).any(|taken| taken.name == name) {
                field.warn("ignored, since another agent has that name")
            } else {
                self.agents.push(agent::read(name, &field, None, &servers))
            }
        }
        let known = Known {
            servers,
            agents: user.agents.iter().chain(&self.agents).map(Arc::as_ref).collect(),
            // Not its own, or removing one would void the whole file.
            skills: user.skills.all.iter().map(Arc::as_ref).collect(),
        };
        self.hooks.extend(known.hooks(hooks, DefinedBy::Project));
    }

    /// Returns one digest of the config and the skills together, which changes when either does.
    pub fn digest(&self) -> String {
        text::digest(format!("{} {}", self.digests.config, self.digests.skills))
    }

    /// Applies each part that is trusted exactly as it stands, and returns the rest.
    pub fn apply_if_trusted(
        mut self,
        config: &mut Config,
        trusted: &[ProjectDigests],
    ) -> Option<Self> {
        if trusted.iter().any(|version| version.skills == self.digests.skills) {
            self.files.retain(|name| !SKILLS.contains(name));
            config.skills.extend(take(&mut self.skills));
            config.warnings.append(&mut self.skipped_skills);
        }
        if trusted.iter().any(|version| version.config == self.digests.config) {
            self.files.retain(|name| SKILLS.contains(name));
            self.apply_config(config);
        }
        (!self.files.is_empty()).then_some(self)
    }

    fn apply_config(&mut self, config: &mut Config) {
        let policy = &mut config.policy;
        policy.auto_approve =
            policy.auto_approve.min(self.auto_approve.take().unwrap_or(Threshold::OPEN));
        policy.quarantine =
            policy.quarantine.min(self.quarantine.take().unwrap_or(QuarantineMode::Off));
        policy.airgap |= take(&mut self.airgap);
        policy.deny_hosts.append(&mut self.deny_hosts);
        config.disabled_tools.append(&mut self.disabled_tools);
        config.servers.append(&mut self.servers);
        config.agents.append(&mut self.agents);
        config.hooks.append(&mut self.hooks);
        config.warnings.append(&mut self.warnings);
    }
}
