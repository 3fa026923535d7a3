//! Reading the skills, commands, agents, hooks and servers of Claude Code's plugins.
//!
//! A plugin is somebody else's code, so its parts have the rights of a project's, whoever enables it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    agents::read_agents,
    header_hooks::HeaderHookReader,
    hooks::HookReader,
    installed_plugins::{InstalledPlugin, PluginCatalog},
    permission::PermissionContext,
};
use crate::{
    config::{
        AgentConfig, Config, Instruction, ProjectConfig, ServerConfig, Vars, mcp_json,
        valid_server_name,
    },
    error::Result,
    hooks::Hook,
    skills::{Skill, unused_keys_of, without_repeated_names},
    types::DefinedBy,
    yaml::Node,
};

/// The variable by which a plugin's parts name its folder.
pub const PLUGIN_VARIABLE: &str = "CLAUDE_PLUGIN_ROOT";
/// The parts that weir has no use for: the key in a manifest, any usual path, and what they are.
const UNUSED_PARTS: [(&str, &str, &str); 8] = [
    ("lspServers", ".lsp.json", "language servers"),
    ("outputStyles", "output-styles", "output styles"),
    ("monitors", "monitors", "monitors"),
    ("workflows", "workflows", "workflows"),
    ("settings", "settings.json", "settings"),
    ("userConfig", "", "options"),
    ("dependencies", "", "the plugins that it depends on"),
    ("bin", "bin", "programs for the PATH"),
];

/// What some plugins add to the config.
#[derive(Debug, Default)]
pub struct Plugins {
    /// The name and the folder of each one that is installed.
    pub installed: Vec<(String, PathBuf)>,
    pub skills: Vec<Skill>,
    pub agents: Vec<Arc<AgentConfig>>,
    pub hooks: Vec<Arc<Hook>>,
    pub servers: Vec<ServerConfig>,
    pub warnings: Vec<String>,
    pub not_used: Vec<String>,
    /// A phrase for each one that is not installed.
    pub missing: Vec<String>,
}

impl Plugins {
    /// Reads the plugins with these `ids` for the workspace at `root`. One that cannot be read costs
    /// only itself.
    pub fn read(ids: &[String], root: &Path, user: &Config) -> Self {
        let mut plugins = Self::default();
        let mut catalog = PluginCatalog::new(root);
        for id in ids {
            let added = match catalog.find(id) {
                Ok(Some(plugin)) => plugins.add(id, plugin, root, user),
                Ok(None) => {
                    plugins
                        .missing
                        .push(format!("the plugin {id}, which Claude Code has not installed here"));
                    continue;
                }
                Err(error) => Err(error),
            };
            if let Err(error) = added {
                plugins.warnings.push(format!("the plugin {id} is not fully loaded: {error}"));
            }
        }
        plugins
    }

    fn add(&mut self, id: &str, plugin: InstalledPlugin, root: &Path, user: &Config) -> Result<()> {
        self.installed.push((id.into(), plugin.folder.clone()));
        let unused = UNUSED_PARTS.iter().filter(|(key, path, _)| plugin.has(key, path));
        let mut unused = Vec::from_iter(unused.map(|(_, _, what)| (*what).to_owned()));
        unused.extend(plugin.has_inline_commands().then(|| "the commands in its manifest".into()));
        // A server that cannot be read must not cost the plugin its guards.
        let added_servers = self.add_servers(&plugin, root, user);
        let servers = [&user.servers[..], &self.servers].concat();
        unused.extend(self.add_skills(&plugin, root, user, &servers).into_iter().map(String::from));
        unused.extend(self.add_agents(&plugin, &servers).into_iter().map(String::from));
        unused.extend(self.add_hooks(&plugin, root, &servers)?);
        if !unused.is_empty() {
            self.not_used.push(format!("{} in the plugin {id}", unused.join(", ")));
        }
        added_servers
    }

    /// Adds its servers under Claude Code's names for them, which rules and matchers use.
    fn add_servers(&mut self, plugin: &InstalledPlugin, root: &Path, user: &Config) -> Result<()> {
        let variables = &plugin.variables;
        let escape = |path: &Path| path.to_string_lossy().replace("${", "$${");
        let mut entries = Vec::new();
        for settings in plugin.settings_of(mcp_json::SERVERS_KEY, ".mcp.json")? {
            let servers = settings.get(&[mcp_json::SERVERS_KEY]).unwrap_or(&settings);
            for (name, entry) in servers.entries() {
                if entry.to_json().to_string().contains("${user_config.") {
                    let plugin = &plugin.name;
                    self.warnings.push(format!(
                        "the server `{name}` of the plugin {plugin} is left out, since weir does not \
                         read that plugin's options; add it with `weir mcp add`"
                    ));
                    continue;
                }
                let is_program = entry.get(&["command"]).is_some();
                let mut entry = entry.map_text(&mut |text| with_folders(text, variables, escape));
                for (variable, folder) in variables.iter().filter(|_| is_program) {
                    entry.set(&["env", variable], escape(folder).into());
                }
                entries.push((format!("plugin_{}_{name}", plugin.name), entry));
            }
        }
        if entries.is_empty() {
            return Ok(());
        }
        let (tree, vars) =
            (Node::map([(mcp_json::SERVERS_KEY, Node::map(entries))]), Vars::of_project(root));
        let mut alone = ProjectConfig::default();
        let place = format!("the plugin {}", plugin.name);
        self.warnings.extend(alone.add_shared_servers(&place, &tree, user, &vars.into())?);
        self.servers.extend(alone.servers);
        Ok(())
    }

    /// Adds its skills and commands as `PLUGIN:NAME`, and returns their keys that have no effect.
    fn add_skills(
        &mut self,
        plugin: &InstalledPlugin,
        root: &Path,
        user: &Config,
        servers: &[ServerConfig],
    ) -> Vec<&'static str> {
        let (mut skills, warnings) = (Vec::new(), &mut self.warnings);
        for folder in plugin.paths_of("skills") {
            skills.extend(user.skills.read_one_or_more(&folder, &plugin.folder, warnings));
        }
        for path in plugin.paths_of("commands") {
            skills.extend(user.skills.read_commands(&path, &plugin.folder, warnings));
        }
        let unused_keys = unused_keys_of(&skills);
        let reader = HeaderHookReader { source: DefinedBy::Project, project: root, servers };
        let prefix = format!("{}:", plugin.name);
        for mut skill in without_repeated_names(skills, warnings) {
            skill.name = format!("{prefix}{}", skill.name.trim_start_matches(&prefix));
            skill.plugin_folders.clone_from(&plugin.variables);
            self.hooks.extend(reader.of_skill(&skill, warnings));
            self.skills.push(skill);
        }
        unused_keys
    }

    /// Adds its agents as `PLUGIN-NAME`, and returns their keys that have no effect. As in Claude
    /// Code, they can have no hooks.
    fn add_agents(
        &mut self,
        plugin: &InstalledPlugin,
        servers: &[ServerConfig],
    ) -> Vec<&'static str> {
        let mut unused_keys = Vec::new();
        for path in plugin.paths_of("agents") {
            let (agents, ignored) =
                read_agents(&path, &plugin.folder, DefinedBy::Project, servers, &mut self.warnings);
            unused_keys.extend(ignored);
            for agent in agents {
                let instruction =
                    with_folders(&agent.instruction.to_string(), &plugin.variables, |path| {
                        path.display().to_string()
                    });
                self.agents.push(Arc::new(AgentConfig {
                    name: agent_name(&plugin.name, &agent.name),
                    name_in_plugin: Some(format!("{}:{}", plugin.name, agent.name)),
                    instruction: Instruction::Text(instruction),
                    hooks: Node::Null,
                    ..Arc::unwrap_or_clone(agent)
                }));
            }
        }
        unused_keys.sort_unstable();
        unused_keys.dedup();
        unused_keys
    }

    /// Adds its hooks, and returns what of them has no effect.
    fn add_hooks(
        &mut self,
        plugin: &InstalledPlugin,
        root: &Path,
        servers: &[ServerConfig],
    ) -> Result<Vec<String>> {
        let context = PermissionContext { project: root, settings_folder: root, servers };
        let folders = &plugin.variables;
        let reader = HookReader { folders, ..HookReader::new(DefinedBy::Project, false, &context) };
        let mut not_used = Vec::new();
        for settings in plugin.settings_of("hooks", "hooks/hooks.json")? {
            let section = settings.get(&["hooks"]).unwrap_or(&settings);
            let notes = reader.add_hooks(&mut self.hooks, section);
            let name = &plugin.name;
            self.warnings
                .extend(notes.warnings.iter().map(|note| format!("the plugin {name}: {note}")));
            not_used.extend(notes.not_used);
        }
        Ok(not_used)
    }

    /// Adds everything to `config`, except an agent or a server whose name is taken.
    pub fn apply(self, config: &mut Config) {
        let mut taken = Vec::new();
        for agent in self.agents {
            if config.agents.iter().any(|other| other.name == agent.name) {
                taken.push(format!("agent `{}`", agent.name));
            } else {
                config.agents.push(agent);
            }
        }
        for server in self.servers {
            if config.servers.iter().any(|other| other.clashes_with(&server)) {
                taken.push(format!("server `{}`", server.name));
            } else {
                config.servers.push(server);
            }
        }
        let skipped = |what| format!("a plugin's {what} is skipped: another has that name");
        config.warnings.extend(self.warnings.into_iter().chain(taken.into_iter().map(skipped)));
        config.warnings.extend(self.missing.iter().map(|what| format!("weir goes without {what}")));
        config.not_used.extend(self.not_used);
        config.skills.extend(self.skills);
        config.hooks.extend(self.hooks);
        config.plugin_folders.extend(self.installed.into_iter().map(|(_, folder)| folder));
    }
}

/// Returns the name by which weir knows a plugin's agent. Where both names do not fit, the agent's
/// own is the one that tells it from the others.
fn agent_name(plugin: &str, own: &str) -> String {
    let joined = valid_server_name(&format!("{plugin}-{own}"));
    if joined.ends_with(own) { joined } else { own.into() }
}

/// Returns `text` with each of the `variables` replaced by its folder, as `write` gives that.
fn with_folders(
    text: &str,
    variables: &[(&str, PathBuf)],
    write: impl Fn(&Path) -> String,
) -> String {
    let mut text = text.to_owned();
    for (name, folder) in variables {
        text = text.replace(&format!("${{{name}}}"), &write(folder));
    }
    text
}
