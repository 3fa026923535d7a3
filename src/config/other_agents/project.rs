//! What a project has for Claude Code and Codex that needs trust: hooks, variables, Codex's servers,
//! agents and rule files.

use std::{borrow::Borrow, path::Path, sync::Arc};

use serde_json::json;

use super::{
    CLAUDE_SETTINGS, CODEX_SETTINGS,
    agents::read_agents,
    header_hooks::HeaderHookReader,
    hooks::{HookReader, are_hooks_off, hooks_in},
    installed_plugins::{PLUGINS_KEY, enabled_plugins, plugin_switches},
    other_keys,
    output_styles::{STYLE_KEY, built_in_style, chosen_style, find_style},
    permission::{PermissionContext, find_servers},
    plugins::Plugins,
    read_settings, servers,
};
use crate::{
    config::{
        AgentConfig, Config, InstructionRule, ProjectConfig, ProjectPlace, ServerConfig, Vars,
        mcp_json,
    },
    error::Result,
    hooks::Hook,
    text,
    types::DefinedBy,
    yaml::Node,
};

/// The folders of a project that hold agents.
pub const AGENT_FOLDERS: [&str; 2] = [".claude/agents", ".codex/agents"];
/// The folder of a project that holds rule files.
pub const RULE_FOLDER: &str = ".claude/rules";

/// The folder of a project that holds output styles.
pub const STYLE_FOLDER: &str = ".claude/output-styles";

/// The keys that weir reads, or whose work its own trust does.
const CLAUDE_KEYS: [&str; 11] = [
    PLUGINS_KEY,
    STYLE_KEY,
    "$schema",
    "permissions",
    "sandbox",
    "hooks",
    "disableAllHooks",
    "env",
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "disabledMcpjsonServers",
];
const CODEX_KEYS: [&str; 6] =
    ["hooks", "features", "mcp_servers", "permissions", "default_permissions", "projects"];
/// How the names start of variables that set up Claude Code itself, or that choose the code that
/// starts a command.
const IGNORED_VARIABLES: [&str; 5] = ["ANTHROPIC_", "CLAUDE_CODE_", "BASH_ENV", "DYLD_", "LD_"];

/// What a project's settings for other agents add.
#[derive(Debug, Default)]
pub struct ProjectSettings {
    pub hooks: Vec<Arc<Hook>>,
    /// The environment variables for its sandboxed commands.
    pub variables: Vec<(String, String)>,
    /// Codex's servers.
    pub servers: Vec<ServerConfig>,
    pub warnings: Vec<String>,
}

/// The agents and the instruction rules that a project keeps in files of their own.
#[derive(Debug, Default)]
pub struct ProjectGuidance {
    pub agents: Vec<Arc<AgentConfig>>,
    /// The hooks in the headers of those agents.
    pub hooks: Vec<Arc<Hook>>,
    pub rules: Vec<InstructionRule>,
    pub warnings: Vec<String>,
}

impl ProjectConfig {
    /// Adds what `place` has for other agents. `earlier` has the configs of the folders above it.
    pub(in crate::config) fn add_files_of_other_agents(
        &mut self,
        place: ProjectPlace<'_>,
        user: &Config,
        earlier: &[&Self],
    ) -> Result<()> {
        let folder = &place.folder();
        // A file that cannot be read is reported where its rules are read.
        let read = |name: &'static str| Some((name, read_settings(&folder.join(name)).ok()??));
        let of_claude = Vec::from_iter(CLAUDE_SETTINGS.into_iter().filter_map(read));
        let of_codex = Vec::from_iter(CODEX_SETTINGS.into_iter().filter_map(read));
        for (name, settings) in &of_claude {
            self.add_variables(name, settings);
            let permissions = settings.get(&["permissions"]).unwrap_or(&Node::Null);
            let keys =
                [other_keys(settings, &CLAUDE_KEYS), other_keys(permissions, &["deny", "ask"])];
            self.note_as_not_used(name, &keys.concat());
        }
        for (name, settings) in &of_codex {
            self.add_codex_servers(name, settings, folder, user)?;
            self.note_as_not_used(name, &other_keys(settings, &CODEX_KEYS));
        }
        let claude_settings = || of_claude.iter().map(|(_, settings)| settings);
        self.add_plugins(&plugin_switches(claude_settings()), folder, user, earlier);
        let servers =
            [&user.servers[..], &self.servers, &self.settings.servers, &self.plugins.servers]
                .concat();
        self.add_guidance(place, user, &servers, chosen_style(claude_settings()));
        let are_off = of_claude.iter().rev().find_map(|(_, settings)| are_hooks_off(settings));
        for (files, is_for_codex) in [(of_claude, false), (of_codex, true)] {
            let context =
                PermissionContext { project: folder, settings_folder: folder, servers: &servers };
            let reader = HookReader::new(DefinedBy::Project, is_for_codex, &context);
            if files.iter().rev().find_map(|(_, settings)| are_hooks_off(settings)) == Some(true) {
                continue;
            }
            for (name, settings) in &files {
                let Some(section) = hooks_in(settings) else { continue };
                let notes = reader.add_hooks(&mut self.settings.hooks, section);
                let warnings = notes.warnings.iter().map(|note| format!("{name}: {note}"));
                self.settings.warnings.extend(warnings);
                self.note_as_not_used(name, &notes.not_used);
                self.require_trust_for(name, section);
            }
        }
        if are_off == Some(true) {
            self.plugins.hooks.clear();
        } else {
            self.add_header_hooks(folder, &servers);
        }
        Ok(())
    }

    fn add_plugins(
        &mut self,
        switches: &[(String, bool)],
        folder: &Path,
        user: &Config,
        earlier: &[&Self],
    ) {
        let (mut ids, users) = (enabled_plugins(switches), enabled_plugins(&user.plugins));
        let of_earlier = || earlier.iter().flat_map(|project| &project.plugins.installed);
        ids.retain(|id| !users.contains(id) && of_earlier().all(|(other, _)| other != id));
        self.plugins = Plugins::read(&ids, folder, user);
        self.not_used.append(&mut self.plugins.not_used);
        self.not_used.append(&mut self.plugins.missing);
        let is_off = |id: &String| switches.contains(&(id.clone(), false));
        self.plugins_off = users.into_iter().filter(is_off).collect();
        let installed = Vec::from_iter(self.plugins.installed.iter().map(|(id, _)| id));
        if !installed.is_empty() || !self.plugins_off.is_empty() {
            self.digests.plugins = text::digest(json!([installed, self.plugins_off]).to_string());
            self.files.push(PLUGINS_KEY);
        }
    }

    fn add_header_hooks(&mut self, project: &Path, servers: &[ServerConfig]) {
        let reader = HeaderHookReader { source: DefinedBy::Project, project, servers };
        let ProjectGuidance { agents, hooks, warnings, .. } = &mut self.guidance;
        for agent in agents {
            hooks.extend(reader.of_agent(agent, warnings));
        }
        for skill in &self.skills {
            self.skill_hooks.extend(reader.of_skill(skill, &mut self.skipped_skills));
        }
    }

    /// Puts one section of a file in the digest. The rest of the file is left out, since its own
    /// program rewrites it whenever the user allows something.
    fn require_trust_for(&mut self, file: &'static str, section: &Node) {
        if !self.files.contains(&file) {
            self.files.push(file);
        }
        let content = json!([self.digests.settings, file, section.to_json()]);
        self.digests.settings = text::digest(content.to_string());
    }

    pub(in crate::config) fn note_as_not_used(&mut self, place: &str, keys: &[impl Borrow<str>]) {
        if !keys.is_empty() {
            self.not_used.push(format!("{} in {place}", keys.join(", ")));
        }
    }

    fn add_variables(&mut self, file: &'static str, settings: &Node) {
        let (mut used, mut ignored) = (Vec::new(), Vec::new());
        for (name, value) in settings.get(&["env"]).map(Node::entries).unwrap_or_default() {
            let is_usable = !["", "PATH", "HOME"].contains(&name.as_str())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !IGNORED_VARIABLES.iter().any(|start| name.starts_with(start));
            match value.text().filter(|text| is_usable && !text.contains('\0')) {
                Some(text) => {
                    self.settings.variables.push((name.clone(), text.into()));
                    used.push((name, value.clone()));
                }
                None => ignored.push(name.as_str()),
            }
        }
        self.note_as_not_used(&format!("the env of {file}"), &ignored);
        if !used.is_empty() {
            self.require_trust_for(file, &Node::map(used));
        }
    }

    fn add_codex_servers(
        &mut self,
        file: &'static str,
        settings: &Node,
        folder: &Path,
        user: &Config,
    ) -> Result<()> {
        let mut entries = Vec::new();
        for (name, foreign) in settings.get(&["mcp_servers"]).map(Node::entries).unwrap_or_default()
        {
            // A project that is set up for both programs has each server twice.
            if find_servers(&self.servers, name).is_empty() {
                let (entry, left_out) = servers::translate(foreign, true);
                self.settings
                    .warnings
                    .extend(left_out.map(|note| format!("{file}: {name}: {note}")));
                entries.push((name, entry));
            }
        }
        if entries.is_empty() {
            return Ok(());
        }
        let tree = Node::map([(mcp_json::SERVERS_KEY, Node::map(entries))]);
        let count = self.servers.len();
        let warnings =
            self.add_shared_servers(file, &tree, user, &Vars::of_project(folder).into())?;
        self.settings.warnings.extend(warnings);
        self.settings.servers.extend(self.servers.split_off(count));
        self.require_trust_for(file, &tree);
        Ok(())
    }

    fn add_guidance(
        &mut self,
        place: ProjectPlace<'_>,
        user: &Config,
        servers: &[ServerConfig],
        style: Option<&str>,
    ) {
        let (root, folder) = (place.root, place.folder());
        let mut content = Vec::new();
        for name in AGENT_FOLDERS {
            let warnings = &mut self.guidance.warnings;
            let (mut agents, ignored) =
                read_agents(&folder.join(name), root, DefinedBy::Project, servers, warnings);
            // A project that is set up for both programs has each agent twice.
            agents
                .retain(|agent| self.guidance.agents.iter().all(|other| other.name != agent.name));
            if !agents.is_empty() {
                self.files.push(name);
                self.note_as_not_used(name, &ignored);
            }
            for agent in agents {
                let [(_, tools), _] = agent.describe_tools();
                let has_every_server = agent.servers.is_none();
                content.push(json!([
                    agent.name,
                    agent.description,
                    agent.instruction.to_string(),
                    tools,
                    has_every_server,
                    agent.max_steps
                ]));
                if agent.hooks != Node::Null {
                    content.push(agent.hooks.to_json());
                }
                let mut others =
                    user.agents.iter().chain(&self.agents).chain(&self.guidance.agents);
                if others.any(|other| other.name == agent.name) {
                    let warning = format!(
                        "the agent `{}` in {name} is skipped: another has that name",
                        agent.name
                    );
                    self.guidance.warnings.push(warning);
                } else {
                    self.guidance.agents.push(agent);
                }
            }
        }
        let warnings = &mut self.guidance.warnings;
        self.guidance.rules = InstructionRule::read_all(
            &folder.join(RULE_FOLDER),
            root,
            DefinedBy::Project,
            warnings,
        );
        if !self.guidance.rules.is_empty() {
            self.files.push(RULE_FOLDER);
        }
        if !place.is_root() {
            let start = globset::escape(&place.subfolder.to_string_lossy());
            for glob in self.guidance.rules.iter_mut().flat_map(|rule| &mut rule.paths) {
                *glob =
                    format!("{start}/{}", glob.trim_start_matches("./").trim_start_matches('/'));
            }
        }
        if let Some(name) = style {
            self.add_output_style(name, place);
        }
        content.extend(self.guidance.rules.iter().map(|rule| json!(rule.digest)));
        if !content.is_empty() {
            self.digests.guidance = text::digest(json!(content).to_string());
        }
    }

    /// Adds the chosen style as one more file of instructions.
    fn add_output_style(&mut self, name: &str, place: ProjectPlace<'_>) {
        let root = place.root;
        let Some(file) = find_style(name, &place.folder().join(STYLE_FOLDER), root) else {
            self.built_in_style = built_in_style(name);
            if self.built_in_style.is_none() {
                self.not_used
                    .push(format!("the output style {name}, which is not in {STYLE_FOLDER}"));
            }
            return;
        };
        let ProjectGuidance { rules, warnings, .. } = &mut self.guidance;
        rules.extend(InstructionRule::read_all(&file, root, DefinedBy::Project, warnings));
        self.files.push(STYLE_FOLDER);
    }
}
