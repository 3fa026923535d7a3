//! Collecting the deny and ask rules from every file of Claude Code's and Codex's that applies.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    CLAUDE_SETTINGS, PersonalFolders,
    codex_rules::{self, CodexDecision},
    hooks::{IMPORTED_GUARDS_KEY, commands_of_guards, hooks_in},
    installed_plugins::{PluginCatalog, enabled_plugins, plugin_switches},
    permission::{Permission, PermissionContext, find_servers, host_target},
    read_settings,
};
use crate::{
    config::{Config, HOOKS_FILE, MAIN_AGENT},
    error::Result,
    skills::find_files,
    store, text,
    types::DefinedBy,
    yaml::Node,
};

const CLAUDE_MANAGED_FOLDER: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode"
} else {
    "/etc/claude-code"
};
/// The words by which a file that cannot be parsed is suspected of holding a restriction.
const SIGNS_OF_A_RESTRICTION: [&str; 3] = ["deny", "\"ask\"", "PreToolUse"];

/// A deny or ask rule of another agent.
#[derive(Debug, Clone)]
pub struct OtherAgentRule {
    /// The rule in weir's syntax.
    pub text: String,
    /// The file that has it, as the user would write its path.
    pub file: String,
}

/// The restrictions that the user has written for other agents.
#[derive(Debug, Default)]
pub struct OtherAgentRestrictions {
    pub rules: Vec<OtherAgentRule>,
    /// The user's own files among those that were read, which the model may not change.
    pub personal_files: Vec<PathBuf>,
    /// Patterns for the agents and for the skills that the model may not use.
    withheld_agents: Vec<String>,
    withheld_skills: Vec<String>,
    /// The project's servers that the user has switched off.
    disabled_servers: Vec<String>,
    warnings: Vec<String>,
    not_used: Vec<String>,
}

/// The places in a project at which other agents' settings may be.
#[derive(Clone, Copy)]
pub struct ProjectFolders<'a> {
    pub root: &'a Path,
    pub start: &'a Path,
    /// The main worktree, whose untracked settings a linked one does not have.
    pub repository: &'a Path,
}

impl Config {
    /// Takes on the deny and ask rules of Claude Code and Codex. A file that may have one and cannot
    /// be read is an error.
    pub fn add_restrictions_of_other_agents(&mut self, project: ProjectFolders<'_>) -> Result<()> {
        let personal = PersonalFolders::locate();
        let mut reader =
            RestrictionReader { found: Default::default(), project, personal, config: self };
        reader.add_every_file()?;
        let mut found = reader.found;
        let is_in = |patterns: &[String], name: &str| {
            patterns.iter().any(|pattern| text::matches_wildcards(pattern, name))
        };
        self.agents.retain(|agent| {
            agent.name == MAIN_AGENT || !is_in(&found.withheld_agents, agent.name_for_claude())
        });
        for skill in &mut self.skills.all {
            let without_subfolder = skill.project.as_ref().and(skill.name.rsplit(':').next());
            let is_withheld = |name: &str| is_in(&found.withheld_skills, name);
            if is_withheld(&skill.name) || without_subfolder.is_some_and(is_withheld) {
                Arc::make_mut(skill).is_for_model = false;
            }
        }
        for server in &mut self.servers {
            if server.source == DefinedBy::Project && found.disabled_servers.contains(&server.name)
            {
                server.enabled = false;
            }
        }
        self.warnings.append(&mut found.warnings);
        self.not_used.append(&mut found.not_used);
        self.other_agents = found;
        Ok(())
    }
}

/// Collects the restrictions from one file after another.
struct RestrictionReader<'a> {
    found: OtherAgentRestrictions,
    project: ProjectFolders<'a>,
    personal: Option<PersonalFolders>,
    config: &'a Config,
}

impl RestrictionReader<'_> {
    fn add_every_file(&mut self) -> Result<()> {
        let ProjectFolders { root, start, repository } = self.project;
        let managed = Path::new(CLAUDE_MANAGED_FOLDER);
        self.add_claude_settings(&managed.join("managed-settings.json"), root)?;
        for file in self.files_in(&managed.join("managed-settings.d"), "json") {
            self.add_claude_settings(&file, root)?;
        }
        if let Some(personal) = self.personal.clone() {
            self.add_claude_settings(&personal.claude.join("settings.json"), &personal.claude)?;
            self.add_codex_folder(&personal.codex)?;
        }
        let folders =
            Vec::from_iter(start.ancestors().take_while(|folder| folder.starts_with(root)));
        for folder in folders.into_iter().rev() {
            for name in CLAUDE_SETTINGS {
                self.add_claude_settings(&folder.join(name), folder)?;
            }
            self.add_codex_folder(&folder.join(".codex"))?;
        }
        if repository != root {
            self.add_claude_settings(&repository.join(CLAUDE_SETTINGS[1]), root)?;
        }
        Ok(())
    }

    /// Adds the rules of a `settings.json`, in which a path that starts with one slash is in `folder`.
    fn add_claude_settings(&mut self, path: &Path, folder: &Path) -> Result<()> {
        let Some(settings) = self.read(path)? else { return Ok(()) };
        let ProjectFolders { root, start, .. } = self.project;
        let project =
            if start.starts_with(folder) && folder.starts_with(root) { folder } else { root };
        let servers = &self.config.servers;
        let context = PermissionContext { project, settings_folder: folder, servers };
        let texts = |keys: &[&str]| settings.get(keys).map(Node::texts).unwrap_or_default();
        for effect in ["deny", "ask"] {
            for written in texts(&["permissions", effect]) {
                match context.translate(written) {
                    Permission::Targets(targets) => {
                        self.add_rules(path, effect, targets);
                        self.add_rules(path, effect, context.further_path_targets(written, start));
                    }
                    Permission::Agent(name) => self.found.withheld_agents.push(name),
                    Permission::Skill(name) => self.found.withheld_skills.push(name),
                    Permission::Unknown => {
                        self.warn(path, &format!("weir cannot apply the rule `{written}`"))
                    }
                }
            }
        }
        for name in texts(&["disabledMcpjsonServers"]) {
            let named = find_servers(servers, name).into_iter().map(|server| server.name.clone());
            self.found.disabled_servers.extend(named);
        }

        let credentials = |list: &str, key: &str| {
            let entries = settings
                .get(&["sandbox", "credentials", list])
                .map(Node::items)
                .unwrap_or_default();
            Vec::from_iter(entries.iter().filter_map(|entry| entry.get(&[key])?.text()))
        };
        self.deny_paths(path, "read", folder, texts(&["sandbox", "filesystem", "denyRead"]));
        self.deny_paths(path, "read", folder, credentials("files", "path"));
        self.deny_paths(path, "write", folder, texts(&["sandbox", "filesystem", "denyWrite"]));
        self.deny_hosts(path, texts(&["sandbox", "network", "deniedDomains"]));
        let variables =
            credentials("envVars", "name").into_iter().map(|name| format!("env {name}"));
        self.add_rules(path, "deny", variables);
        Ok(())
    }

    /// Adds the rules in a `.codex` folder's `rules`, and what its permission profile denies.
    fn add_codex_folder(&mut self, folder: &Path) -> Result<()> {
        if !folder.is_dir() {
            return Ok(());
        }
        for file in self.files_in(&folder.join("rules"), "rules") {
            self.note_if_personal(&file);
            let (rules, unreadable) =
                codex_rules::read(&store::read_text(&file)?.unwrap_or_default());
            for rule in rules {
                match rule.decision {
                    CodexDecision::Forbidden => self.add_rules(&file, "deny", rule.targets()),
                    CodexDecision::Prompt => self.add_rules(&file, "ask", rule.targets()),
                    CodexDecision::Allow => {}
                }
            }
            for line in unreadable {
                let advice = "write it with plain strings and lists";
                self.warn(&file, &format!("weir cannot apply the rule on line {line}; {advice}"));
            }
        }
        self.read(&folder.join("hooks.json"))?;
        let path = folder.join("config.toml");
        let Some(config) = self.read(&path)? else { return Ok(()) };
        let name = config.get(&["default_permissions"]).and_then(Node::text).unwrap_or_default();
        let Some(profile) = config.get(&["permissions", name]) else { return Ok(()) };
        for keys in [
            &["filesystem"][..],
            &["filesystem", ":workspace_roots"],
            &["filesystem", ":project_roots"],
        ] {
            self.deny_paths(&path, "read", self.project.root, denied_keys(profile.get(keys)));
        }
        self.deny_hosts(&path, denied_keys(profile.get(&["network", "domains"])));
        Ok(())
    }

    fn files_in(&mut self, folder: &Path, extension: &str) -> Vec<PathBuf> {
        find_files(folder, &[extension], "/".as_ref(), &mut self.found.warnings)
    }

    /// Reads a file of settings. An invalid one is only a warning if it has no sign of a restriction.
    fn read(&mut self, path: &Path) -> Result<Option<Node>> {
        let is_harmless =
            |text: String| !SIGNS_OF_A_RESTRICTION.iter().any(|sign| text.contains(sign));
        match read_settings(path) {
            Ok(None) => Ok(None),
            Ok(Some(settings)) => {
                self.note_if_personal(path);
                self.name_guards_that_do_not_run(path, &settings);
                self.name_plugins_that_are_not_imported(path, &settings);
                Ok(Some(settings))
            }
            Err(error) if store::read_text(path).ok().flatten().is_some_and(is_harmless) => {
                self.found.warnings.push(error.to_string());
                Ok(None)
            }
            Err(error) => Err(error.hint(
                "It may hold deny rules or guards, so weir does not go on without it. Fix it, or move it away.",
            )),
        }
    }

    /// Only the workspace's hooks are read in place, so a guard anywhere else would be lost.
    fn name_guards_that_do_not_run(&mut self, path: &Path, settings: &Node) {
        let folder = path.parent().unwrap_or(path);
        let guards = hooks_in(settings).map(commands_of_guards).unwrap_or_default();
        let runs =
            |command: &str| self.config.hooks.iter().any(|hook| hook.action.text() == command);
        let ProjectFolders { root, start, .. } = self.project;
        let is_on_the_way = |above: &Path| above.starts_with(root) && start.starts_with(above);
        if folder.parent().is_some_and(is_on_the_way) || guards.iter().all(|command| runs(command))
        {
            return;
        }
        let is_personal =
            self.personal.as_ref().is_some_and(|own| folder == own.claude || folder == own.codex);
        if !is_personal {
            self.warn(
                path,
                "its PreToolUse hooks do not run, since the file is outside the workspace",
            );
        } else if self.has_declined(guards.iter().filter(|command| !runs(command))) {
            self.found.not_used.push(format!("some PreToolUse hooks in {}", self.show(path)));
        } else {
            self.warn(
                path,
                "its new PreToolUse hooks do not run until `weir import` brings them over",
            );
        }
    }

    fn name_plugins_that_are_not_imported(&mut self, path: &Path, settings: &Node) {
        if self.personal.as_ref().is_none_or(|own| path.parent() != Some(&own.claude)) {
            return;
        }
        let mut ids = enabled_plugins(&plugin_switches([settings]));
        ids.retain(|id| self.config.plugins.iter().all(|(known, _)| known != id));
        let mut catalog = PluginCatalog::new(self.project.root);
        for id in ids {
            let Ok(Some(folder)) = catalog.folder_of(&id) else { continue };
            if self.config.plugin_folders.contains(&folder) {
                continue;
            }
            let hooks = store::read_text(&folder.join("hooks/hooks.json")).ok().flatten();
            if hooks.is_some_and(|text| text.contains("PreToolUse")) {
                let advice = format!("run `weir import`, or add `{id}: false` under `plugins`");
                self.warn(path, &format!("the guards of its plugin {id} do not run; {advice}"));
            } else {
                self.found.not_used.push(format!("the plugin {id}, until `weir import` adds it"));
            }
        }
    }

    /// Whether the user has left these guards out of their file of hooks on purpose: they wrote that
    /// file themselves, or removed the guards after an import.
    fn has_declined<'a>(&self, mut guards: impl Iterator<Item = &'a String>) -> bool {
        let Ok(Some(own)) = read_settings(&self.config.personal_folder.join(HOOKS_FILE)) else {
            return false;
        };
        own.get(&[IMPORTED_GUARDS_KEY])
            .is_none_or(|imported| guards.all(|command| imported.texts().contains(&&**command)))
    }

    fn note_if_personal(&mut self, path: &Path) {
        if !path.starts_with(self.project.root) {
            self.found.personal_files.push(path.into());
        }
    }

    /// Denies `paths`, of which a relative one starts at `folder`.
    fn deny_paths(&mut self, file: &Path, kind: &str, folder: &Path, paths: Vec<&str>) {
        for written in paths {
            let path = if written.starts_with('~') { written.into() } else { folder.join(written) };
            self.add_rules(file, "deny", [format!("{kind} {}", path.display())]);
        }
    }

    fn deny_hosts(&mut self, file: &Path, domains: Vec<&str>) {
        for domain in domains {
            match host_target(domain) {
                Some(target) => self.add_rules(file, "deny", [target]),
                None => self.warn(
                    file,
                    &format!("weir cannot deny `{domain}`, which is not a host's name"),
                ),
            }
        }
    }

    fn add_rules(&mut self, path: &Path, effect: &str, targets: impl IntoIterator<Item = String>) {
        for target in targets {
            let text = format!("{effect} {}", target.replace(char::is_control, " "));
            self.found.rules.push(OtherAgentRule { text, file: self.show(path) });
        }
    }

    fn warn(&mut self, path: &Path, problem: &str) {
        self.found.warnings.push(format!("{}: {problem}", self.show(path)));
    }

    fn show(&self, path: &Path) -> String {
        match (path.strip_prefix(self.project.root), &self.personal) {
            (Ok(inner), _) => inner.display().to_string(),
            (_, Some(personal)) => personal.show(path),
            _ => path.display().to_string(),
        }
    }
}

/// Returns the keys that a table of Codex's denies, apart from its special ones such as `:root`.
fn denied_keys(table: Option<&Node>) -> Vec<&str> {
    let mut keys = Vec::new();
    for (key, access) in table.map(Node::entries).unwrap_or_default() {
        if matches!(access.text(), Some("deny" | "none")) && !key.starts_with(':') {
            keys.push(key.as_str());
        }
    }
    keys
}
