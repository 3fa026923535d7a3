//! A repository's own config. It has no effect until it is trusted. Even then it can only add
//! servers, agents, skills, hooks and a check, and tighten policy.

use std::{
    mem::take,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    AgentConfig, AutoApprove, Config, InstructionRule, QuarantineMode, ServerConfig, Vars, agent,
    hooks::KnownNames,
    mcp_json,
    other_agents::{
        CLAUDE_SETTINGS, agents::read_agents, hooks::add_hooks, permission::PermissionContext,
        read_settings,
    },
    policy, server, tools,
};
use crate::{
    error::{Error, Result},
    hooks::Hook,
    skills::Skill,
    text,
    types::{DefinedBy, HostPattern, NamePattern},
    yaml::{Diagnostics, Field, Node, Table},
};

const YAML: &str = ".weir/config.yaml";
const JSON: &str = ".mcp.json";
const SKILLS: [&str; 4] = [".weir/skills", ".agents/skills", ".claude/skills", ".claude/commands"];
const AGENTS: [&str; 2] = [".claude/agents", ".codex/agents"];
const RULES: &str = ".claude/rules";
const NOT_FOR_A_PROJECT: &str = "ignored, since a project cannot choose a model or loosen policy";

/// Identifies one version of a project's config and of its skills. The digest of an absent part is
/// empty.
///
/// Each part has a digest of its own, because the model can edit a skill or an agent, and that must
/// not make the config untrusted and so turn off its limits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectDigests {
    config: String,
    skills: String,
    /// The hooks in Claude Code's settings.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    hooks: String,
    /// The agents and the instruction rules that are kept in files of their own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    guidance: String,
}

/// A repository's own config and skills, as they are on the disk and whether or not they are
/// trusted.
#[derive(Debug, Default)]
pub struct ProjectConfig {
    /// The files and folders that it was read from, relative to the workspace.
    pub files: Vec<&'static str>,
    pub digests: ProjectDigests,
    pub servers: Vec<ServerConfig>,
    pub agents: Vec<Arc<AgentConfig>>,
    pub skills: Vec<Skill>,
    pub hooks: Vec<Arc<Hook>>,
    pub check: Option<String>,
    pub auto_approve: Option<AutoApprove>,
    pub airgap: bool,
    pub quarantine: Option<QuarantineMode>,
    pub deny_hosts: Vec<HostPattern>,
    pub disabled_tools: Vec<NamePattern>,
    /// What in its config files is ignored, renamed or left out.
    pub warnings: Vec<String>,
    /// A warning for each skill that could not be read.
    pub skipped_skills: Vec<String>,
    /// The hooks from Claude Code's settings, and a warning for each that weir cannot run.
    pub claude_hooks: (Vec<Arc<Hook>>, Vec<String>),
    pub agents_from_files: Vec<Arc<AgentConfig>>,
    pub instruction_rules: Vec<InstructionRule>,
    /// A warning for each of those agents and rules that could not be read.
    pub skipped_guidance: Vec<String>,
    /// What other agents would use in this project, and weir does not.
    pub not_used: Vec<String>,
}

impl ProjectConfig {
    /// Whether the workspace at `root` has any config file or folder of skills.
    pub fn exists(root: &Path) -> bool {
        [YAML, JSON, RULES]
            .iter()
            .chain(&SKILLS)
            .chain(&AGENTS)
            .chain(&CLAUDE_SETTINGS)
            .any(|name| root.join(name).exists())
    }

    /// Returns the paths at which a project's config files would be.
    pub fn paths(root: &Path) -> [PathBuf; 2] {
        [YAML, JSON].map(|name| root.join(name))
    }

    /// Reads the config and skills of the workspace at `root`. Returns `None` if it has none, apart
    /// from a file that is the user's own config.
    pub fn read(root: &Path, user: &Config) -> Result<Option<Self>> {
        let mut project = Self::default();
        for name in SKILLS {
            let skills =
                user.skills.read_folder(&root.join(name), root, &mut project.skipped_skills);
            if !skills.is_empty() {
                project.files.push(name);
            }
            for Skill { name, description, body, is_for_model, emits, .. } in &skills {
                let previous = &project.digests.skills;
                let content = json!([previous, name, description, body, is_for_model, emits]);
                project.digests.skills = text::digest(content.to_string());
            }
            project.skills.extend(skills);
        }
        let mut vars = None;
        for name in [YAML, JSON] {
            let path = root.join(name);
            let Ok(real) = path.canonicalize() else { continue };
            if user.source.path.canonicalize().is_ok_and(|users_file| users_file == real) {
                continue;
            }
            if !real.starts_with(root) {
                let problem = format!("{name} is a link that leads out of the workspace");
                return Err(Error::usage(problem));
            }
            let text = crate::store::read_text(&real)?.unwrap_or_default();
            let vars = vars.get_or_insert_with(|| Arc::new(Vars::of_project(root)));
            project.files.push(name);
            project.digests.config =
                text::digest(format!("{} {name} {text}", project.digests.config));
            let mut tree = match name {
                JSON => crate::yaml::tree::parse_json(&text).map_err(|error| {
                    Error::usage(format!("{} is not valid JSON", path.display()))
                        .because(error)
                        .hint("JSON allows no comments, and no comma before a closing bracket.")
                })?,
                _ => super::parse(&path, &text)?,
            };
            let mut findings = Diagnostics::default();
            if name == JSON {
                let renamed;
                (tree, renamed) = mcp_json::normalize(&tree);
                let left_out = mcp_json::remove_unusable(&mut tree, user, vars);
                project.warnings.extend(
                    renamed.iter().chain(&left_out).map(|warning| format!("{name}: {warning}")),
                );
                findings = Diagnostics::for_shared_file();
            }
            project.add_file(name, findings.root(&tree).table(), user, vars);
            project.warnings.extend(findings.into_warnings(&path)?);
        }
        let servers = [&user.servers[..], &project.servers].concat();
        project.add_claude_hooks(root, &servers);
        project.add_guidance(root, user, &servers);
        if root.join(".codex/hooks.json").exists() {
            project.not_used.push("the hooks in .codex/hooks.json".into());
        }
        Ok((!project.files.is_empty()).then_some(project))
    }

    /// Adds the hooks in Claude Code's settings. Their digest leaves out the rest of those files,
    /// which that program rewrites whenever the user allows something.
    fn add_claude_hooks(&mut self, root: &Path, servers: &[ServerConfig]) {
        let mut files = Vec::new();
        for name in CLAUDE_SETTINGS {
            // A file that cannot be read is reported where its rules are read.
            files.extend(
                read_settings(&root.join(name)).ok().flatten().map(|settings| (name, settings)),
            );
        }
        let switch =
            files.iter().rev().find_map(|(_, settings)| settings.get(&["disableAllHooks"]));
        let are_off = switch.and_then(Node::text) == Some("true");
        let context = PermissionContext { project: root, settings_folder: root, servers };
        for (name, settings) in &files {
            if settings.get(&["env"]).is_some_and(|env| !env.entries().is_empty()) {
                self.not_used.push(format!("`env` in {name}"));
            }
            let section =
                settings.get(&["hooks"]).filter(|hooks| !are_off && !hooks.entries().is_empty());
            let Some(section) = section else { continue };
            let (hooks, warnings) = &mut self.claude_hooks;
            let notes = add_hooks(hooks, section, DefinedBy::Project, &context);
            warnings.extend(notes.iter().map(|note| format!("{name}: {note}")));
            self.files.push(name);
            self.digests.hooks =
                text::digest(json!([self.digests.hooks, section.to_json()]).to_string());
        }
    }

    /// Adds the agents and the instruction rules that are kept in files of their own.
    fn add_guidance(&mut self, root: &Path, user: &Config, servers: &[ServerConfig]) {
        let warnings = &mut self.skipped_guidance;
        let mut content = Vec::new();
        for name in AGENTS {
            let (mut agents, ignored) =
                read_agents(&root.join(name), root, DefinedBy::Project, servers, warnings);
            // A project that is set up for both programs has each agent twice.
            agents.retain(|agent| {
                self.agents_from_files.iter().all(|other| other.name != agent.name)
            });
            if !agents.is_empty() {
                self.files.push(name);
                self.not_used.extend(ignored.iter().map(|key| format!("`{key}` in {name}")));
            }
            for agent in agents {
                let [tools, _] = agent.describe_tools();
                content.push(json!([
                    agent.name,
                    agent.description,
                    agent.instruction,
                    tools.1,
                    agent.servers.is_none()
                ]));
                if user
                    .agents
                    .iter()
                    .chain(&self.agents)
                    .chain(&self.agents_from_files)
                    .any(|taken| taken.name == agent.name)
                {
                    warnings.push(format!(
                        "the agent `{}` in {name} is skipped: another has that name",
                        agent.name
                    ));
                } else {
                    self.agents_from_files.push(agent);
                }
            }
        }
        self.instruction_rules =
            InstructionRule::read_all(&root.join(RULES), root, DefinedBy::Project, warnings);
        content.extend(self.instruction_rules.iter().map(|rule| json!(rule.digest)));
        if !self.instruction_rules.is_empty() {
            self.files.push(RULES);
        }
        if !content.is_empty() {
            self.digests.guidance = text::digest(json!(content).to_string());
        }
    }

    /// Adds the settings of one file, and warns about those that a project may not make.
    fn add_file(&mut self, file: &str, mut top: Table<'_>, user: &Config, vars: &Arc<Vars>) {
        let ignore = |table: &mut Table<'_>, keys: &[&'static str]| {
            for field in keys.iter().filter_map(|key| table.take(key)) {
                field.warn(NOT_FOR_A_PROJECT);
            }
        };
        let (agents, hooks) = (top.take("agents"), top.take("hooks"));
        let (entries, transport_key) = if file == JSON {
            top.take("$schema");
            (top.take(mcp_json::SERVERS_KEY), "type")
        } else {
            ignore(&mut top, &["model", "effort", "notify", "providers", "sandbox", "storage"]);
            ignore(&mut top, &["services", "skills", "automations", "keys"]);
            self.check = top.read("check", |field| field.text().map(String::from));
            let mut section = Table::of(top.take("policy"));
            self.auto_approve = section.read("auto_approve", Field::parse);
            self.airgap = section.read("airgap", Field::boolean).unwrap_or(false);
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
            let server = server::read(name, &field, transport_key, user.mcp, &user.services, vars);
            let Some(mut server) = server else { continue };
            // A server `github_x` could take over the names of tools of the user's `github`, and
            // the rules about them.
            let is_within = |a: &str, b: &str| format!("{a}_").starts_with(&format!("{b}_"));
            let overlaps =
                |ns: &str| is_within(&server.namespace, ns) || is_within(ns, &server.namespace);
            if user.servers.iter().any(|other| other.name == name || overlaps(&other.namespace))
                || self
                    .servers
                    .iter()
                    .any(|other| other.name == name || other.namespace == server.namespace)
            {
                field.warn("ignored, since another server has that name");
                continue;
            }
            if !take(&mut server.tools.risk).is_empty() {
                field.warn("its `risk` is ignored, since only you can declare a tier");
            }
            let review = server.review.max(user.mcp.review);
            self.servers.push(ServerConfig { source: DefinedBy::Project, review, ..server });
        }
        let servers = Vec::from_iter(user.servers.iter().chain(&self.servers));
        for (name, field) in agents.iter().flat_map(Field::entries) {
            if user.agents.iter().chain(&self.agents).any(|taken| taken.name == name) {
                field.warn("ignored, since another agent has that name")
            } else {
                self.agents.push(agent::read(name, &field, None, &servers))
            }
        }
        let known = KnownNames {
            servers,
            agents: user.agents.iter().chain(&self.agents).map(Arc::as_ref).collect(),
            // The project's own skills are left out, or removing one would make the whole file
            // invalid.
            skills: user.skills.all.iter().map(Arc::as_ref).collect(),
        };
        self.hooks.extend(known.hooks(hooks, DefinedBy::Project));
    }

    /// Returns one digest of all the parts together, which changes when any of them does.
    pub fn digest(&self) -> String {
        let ProjectDigests { config, skills, hooks, guidance } = &self.digests;
        let further = if hooks.is_empty() && guidance.is_empty() {
            String::new()
        } else {
            format!(" {hooks} {guidance}")
        };
        text::digest(format!("{config} {skills}{further}"))
    }

    /// Applies each part only if its current content is trusted. Returns what
    /// is left untrusted.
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
            self.files.retain(|name| ![YAML, JSON].contains(name));
            self.apply_config(config);
        }
        if trusted.iter().any(|version| version.hooks == self.digests.hooks) {
            self.files.retain(|name| !CLAUDE_SETTINGS.contains(name));
            config.hooks.append(&mut self.claude_hooks.0);
            config.warnings.append(&mut self.claude_hooks.1);
        }
        if trusted.iter().any(|version| version.guidance == self.digests.guidance) {
            self.files.retain(|name| !AGENTS.contains(name) && *name != RULES);
            config.agents.append(&mut self.agents_from_files);
            config.instruction_rules.append(&mut self.instruction_rules);
            config.warnings.append(&mut self.skipped_guidance);
        }
        (!self.files.is_empty()).then_some(self)
    }

    fn apply_config(&mut self, config: &mut Config) {
        let policy = &mut config.policy;
        policy.auto_approve =
            policy.auto_approve.min(self.auto_approve.take().unwrap_or(AutoApprove::OPEN));
        policy.quarantine =
            policy.quarantine.min(self.quarantine.take().unwrap_or(QuarantineMode::Off));
        policy.airgap |= take(&mut self.airgap);
        policy.deny_hosts.append(&mut self.deny_hosts);
        config.disabled_tools.append(&mut self.disabled_tools);
        config.servers.append(&mut self.servers);
        config.agents.append(&mut self.agents);
        config.hooks.append(&mut self.hooks);
        config.check = self.check.take().or(config.check.take());
        config.warnings.append(&mut self.warnings);
    }
}
