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
    AgentConfig, AutoApprove, Config, QuarantineMode, ServerConfig, Vars, agent,
    hooks::KnownNames,
    mcp_json,
    other_agents::{
        PROJECT_SETTINGS,
        installed_plugins::PLUGINS_KEY,
        plugins::Plugins,
        project::{AGENT_FOLDERS, ProjectGuidance, ProjectSettings, RULE_FOLDER, STYLE_FOLDER},
    },
    policy, server,
    subfolders::ProjectPlace,
    tools,
};
use crate::{
    error::{Error, Result},
    hooks::Hook,
    skills::{Skill, files_outside_skills, unused_keys_of, without_repeated_names},
    text,
    types::{DefinedBy, HostPattern, NamePattern},
    yaml::{Diagnostics, Field, Node, Table},
};

const YAML: &str = ".weir/config.yaml";
const JSON: &str = ".mcp.json";
pub(super) const SKILLS: [&str; 7] = [
    ".weir/skills",
    ".agents/skills",
    ".claude/skills",
    ".claude/commands",
    ".claude/workflows",
    ".codex/skills",
    ".codex/prompts",
];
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
    /// The hooks, variables and servers in the settings of other agents.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) settings: String,
    /// The agents and the instruction rules that are kept in files of their own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) guidance: String,
    /// The names of the installed plugins that it enables. Their content is the user's to update.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) plugins: String,
}

/// A repository's own config and skills, as they are on the disk and whether or not they are
/// trusted.
#[derive(Debug, Default)]
pub struct ProjectConfig {
    /// The path from the workspace's root to its folder.
    pub subfolder: PathBuf,
    /// The files and folders that it was read from, relative to its folder.
    pub files: Vec<&'static str>,
    pub digests: ProjectDigests,
    pub servers: Vec<ServerConfig>,
    pub agents: Vec<Arc<AgentConfig>>,
    pub skills: Vec<Skill>,
    /// The hooks in the headers of those skills.
    pub skill_hooks: Vec<Arc<Hook>>,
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
    pub settings: ProjectSettings,
    pub guidance: ProjectGuidance,
    /// The instructions of the built-in output style that it chooses. They are weir's own words.
    pub built_in_style: Option<&'static str>,
    pub plugins: Plugins,
    /// The user's own plugins that it switches off.
    pub plugins_off: Vec<String>,
    /// What other agents would use in this project, and weir does not.
    pub not_used: Vec<String>,
}

impl ProjectConfig {
    /// Whether `folder` has any config file or folder of skills.
    pub fn exists(folder: &Path) -> bool {
        [YAML, JSON, RULE_FOLDER]
            .iter()
            .chain(&SKILLS)
            .chain(&AGENT_FOLDERS)
            .chain(&PROJECT_SETTINGS)
            .any(|name| folder.join(name).exists())
    }

    /// Returns the paths at which a project's config files would be.
    pub fn paths(root: &Path) -> [PathBuf; 2] {
        [YAML, JSON].map(|name| root.join(name))
    }

    /// Reads the config and skills at `place`, after the `earlier` ones. A file that is the user's own
    /// config does not count, and only the root has a `.weir`.
    pub fn read(place: ProjectPlace<'_>, user: &Config, earlier: &[&Self]) -> Result<Self> {
        let (root, folder) = (place.root, &place.folder());
        let is_read_here = |name: &&str| place.is_root() || !name.starts_with(".weir");
        let mut project = Self { subfolder: place.subfolder.into(), ..Self::default() };
        for name in SKILLS.into_iter().filter(is_read_here) {
            let skills =
                user.skills.read_folder(&folder.join(name), root, &mut project.skipped_skills);
            if !skills.is_empty() {
                project.files.push(name);
            }
            let stray = name.ends_with("skills").then(|| files_outside_skills(&folder.join(name)));
            if let Some(stray) = stray.filter(|stray| !stray.is_empty()) {
                let stray = text::short_list(&stray);
                project
                    .not_used
                    .push(format!("{stray} in {name} (a skill is a folder with a SKILL.md)"));
            }
            for skill in &skills {
                let Skill { name, description, body, is_for_model, emits, hooks, .. } = skill;
                let previous = &project.digests.skills;
                let mut content = json!([previous, name, description, body, is_for_model, emits]);
                if *hooks != Node::Null {
                    content = json!([content, hooks.to_json()]);
                }
                if !skill.disallowed_tools.is_empty() {
                    content = json!([content, skill.disallowed_tools]);
                }
                project.digests.skills = text::digest(content.to_string());
            }
            project.note_as_not_used(name, &unused_keys_of(&skills));
            project.skills.extend(skills);
        }
        project.skills =
            without_repeated_names(take(&mut project.skills), &mut project.skipped_skills);
        if !place.is_root() {
            project.place_skills(place, earlier);
        }
        let mut vars = None;
        for name in [YAML, JSON].into_iter().filter(is_read_here) {
            let path = folder.join(name);
            let Ok(real) = path.canonicalize() else { continue };
            if user.source.path.canonicalize().is_ok_and(|users_file| users_file == real) {
                continue;
            }
            if !real.starts_with(root) {
                let problem = format!("{name} is a link that leads out of the workspace");
                return Err(Error::usage(problem));
            }
            let text = crate::store::read_text(&real)?.unwrap_or_default();
            let vars = vars.get_or_insert_with(|| Arc::new(Vars::of_project(folder)));
            project.files.push(name);
            project.digests.config =
                text::digest(format!("{} {name} {text}", project.digests.config));
            if name == JSON {
                let tree = crate::yaml::tree::parse_json(&text).map_err(|error| {
                    Error::usage(format!("{} is not valid JSON", path.display()))
                        .because(error)
                        .hint("JSON allows no comments, and no comma before a closing bracket.")
                })?;
                let warnings = project.add_shared_servers(name, &tree, user, vars)?;
                project.warnings.extend(warnings);
            } else {
                let (tree, findings) = (super::parse(&path, &text)?, Diagnostics::default());
                project.add_file(name, findings.root(&tree).table(), user, vars);
                project.warnings.extend(findings.into_warnings(&path)?);
            }
        }
        project.add_files_of_other_agents(place, user, earlier)?;
        Ok(project)
    }

    /// Reads only the hooks, agents and other files that `place` has for other agents.
    pub fn read_files_of_other_agents(place: ProjectPlace<'_>, user: &Config) -> Result<Self> {
        let mut project = Self { subfolder: place.subfolder.into(), ..Self::default() };
        project.add_files_of_other_agents(place, user, &[])?;
        Ok(project)
    }

    /// Adds the servers of a file that is written for other programs, and returns the warnings.
    pub(super) fn add_shared_servers(
        &mut self,
        file: &str,
        tree: &Node,
        user: &Config,
        vars: &Arc<Vars>,
    ) -> Result<Vec<String>> {
        let (mut tree, renamed) = mcp_json::normalize(tree);
        let left_out = mcp_json::remove_unusable(&mut tree, user, vars);
        let mut warnings = Vec::from_iter(
            renamed.iter().chain(&left_out).map(|warning| format!("{file}: {warning}")),
        );
        let findings = Diagnostics::for_shared_file();
        self.add_file(file, findings.root(&tree).table(), user, vars);
        warnings.extend(findings.into_warnings(file.as_ref())?);
        Ok(warnings)
    }

    /// Adds the settings of one file, and warns about those that a project may not make.
    fn add_file(&mut self, file: &str, mut top: Table<'_>, user: &Config, vars: &Arc<Vars>) {
        let ignore = |table: &mut Table<'_>, keys: &[&'static str]| {
            for field in keys.iter().filter_map(|key| table.take(key)) {
                field.warn(NOT_FOR_A_PROJECT);
            }
        };
        let (agents, hooks) = (top.take("agents"), top.take("hooks"));
        let (entries, transport_key) = if file != YAML {
            top.take("$schema");
            (top.take(mcp_json::SERVERS_KEY), "type")
        } else {
            ignore(
                &mut top,
                &["model", "models", "effort", "notify", "providers", "sandbox", "storage"],
            );
            ignore(&mut top, &["services", "skills", "automations", "keys", "plugins"]);
            self.check = top.read("check", |field| field.text().map(String::from));
            let mut section = Table::of(top.take("policy"));
            self.auto_approve = section.read("auto_approve", Field::parse);
            self.airgap = section.read("airgap", Field::boolean).unwrap_or(false);
            self.quarantine = section.read("quarantine", policy::quarantine_mode);
            self.deny_hosts = section.list("deny_hosts");
            ignore(&mut section, &["allow_hosts", "allow_trifecta", "approval_timeout"]);
            section.finish();
            let mut section = Table::of(top.take("tools"));
            let contracts = [top.take("search"), top.take("knowledge"), section.take("overrides")];
            for field in contracts.iter().flatten() {
                field.warn("ignored, since only you can choose the server behind a built-in tool");
            }
            self.disabled_tools = tools::read_disabled(section, &user.servers);
            let mut section = Table::of(top.take("mcp"));
            let entries = section.take("servers");
            section.finish();
            (entries, "transport")
        };
        top.finish();
        for (name, field) in entries.iter().flat_map(Field::entries) {
            let server = server::read(name, &field, transport_key, user.mcp, &user.services, vars);
            let Some(mut server) = server else { continue };
            if user.servers.iter().any(|own| own.is_for_this_project && own.clashes_with(&server))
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
            if !take(&mut server.events).is_empty() {
                field.warn("its `events` are ignored, since they could start your automations");
            }
            let review = server.review.max(user.mcp.review);
            let (source, known_as) = (DefinedBy::Project, server.name.clone());
            self.servers.push(ServerConfig { source, review, known_as, ..server });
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
        let ProjectDigests { config, skills, settings, guidance, plugins } = &self.digests;
        let subfolder = self.subfolder.to_string_lossy();
        let mut parts = vec![&**config, skills];
        if !settings.is_empty() || !guidance.is_empty() || !plugins.is_empty() {
            parts.extend([&**settings, guidance, plugins]);
        }
        if !self.is_of_root() {
            parts.push(&subfolder);
        }
        text::digest(parts.join(" "))
    }

    /// Applies each part only if its current content is trusted. Returns what is left untrusted.
    pub fn apply_if_trusted(
        mut self,
        config: &mut Config,
        trusted: &[ProjectDigests],
    ) -> Option<Self> {
        if self.is_of_root() {
            config.not_used.extend_from_slice(&self.not_used);
        } else {
            let subfolder = self.subfolder.display();
            config.not_used.extend(self.not_used.iter().map(|what| format!("{subfolder}: {what}")));
            self.give_way_to_folders_above(config);
        }
        config.built_in_style = self.built_in_style.or(config.built_in_style);
        let own = self.digests.clone();
        // A part with nothing in it has only the warnings about what was skipped.
        let is_trusted = |part: fn(&ProjectDigests) -> &String| {
            part(&own).is_empty() || trusted.iter().any(|version| part(version) == part(&own))
        };
        if is_trusted(|digests| &digests.skills) {
            self.files.retain(|name| !SKILLS.contains(name));
            for skill in &self.skills {
                let Some(own) = config.skills.find_exactly(&skill.name) else { continue };
                self.skill_hooks.retain(|hook| hook.skill() != Some(&skill.name));
                if own.body != skill.body || own.hooks != skill.hooks {
                    let name = &skill.name;
                    config
                        .not_used
                        .push(format!("the project's skill {name}, since you have your own"));
                }
            }
            config.skills.extend(take(&mut self.skills));
            config.hooks.append(&mut self.skill_hooks);
            config.warnings.append(&mut self.skipped_skills);
        }
        if is_trusted(|digests| &digests.config) {
            self.files.retain(|name| ![YAML, JSON].contains(name));
            self.apply_config(config);
        }
        if is_trusted(|digests| &digests.settings) {
            self.files.retain(|name| !PROJECT_SETTINGS.contains(name));
            let ProjectSettings { hooks, variables, servers, warnings } = take(&mut self.settings);
            config.hooks.extend(hooks);
            config.project_variables.extend(variables);
            config.add_servers_of_project(servers);
            config.warnings.extend(warnings);
        }
        if is_trusted(|digests| &digests.guidance) {
            self.files.retain(|name| {
                !AGENT_FOLDERS.contains(name) && ![RULE_FOLDER, STYLE_FOLDER].contains(name)
            });
            let ProjectGuidance { agents, hooks, rules, warnings } = take(&mut self.guidance);
            config.hooks.extend(hooks);
            config.agents.extend(agents);
            config.instruction_rules.extend(rules);
            config.warnings.extend(warnings);
        }
        if is_trusted(|digests| &digests.plugins) {
            self.files.retain(|name| *name != PLUGINS_KEY);
            take(&mut self.plugins).apply(config);
            for (id, is_on) in &mut config.plugins {
                *is_on &= !self.plugins_off.contains(id);
            }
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
        config.add_servers_of_project(take(&mut self.servers));
        config.agents.append(&mut self.agents);
        config.hooks.append(&mut self.hooks);
        config.check = self.check.take().or(config.check.take());
        config.warnings.append(&mut self.warnings);
    }
}
