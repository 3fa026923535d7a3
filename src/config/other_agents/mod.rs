//! Reading the settings of Claude Code and Codex, as those programs keep them.
//!
//! Their deny and ask rules can only tighten weir's policy, so they need no trust. Their hooks,
//! agents and rule files are part of a [`super::ProjectConfig`], or are imported.

pub mod agents;
pub mod codex_rules;
pub mod hooks;
pub mod instruction_rules;
pub mod permission;

use std::{
    env,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Config, MAIN_AGENT, ServerConfig};
use crate::{
    error::{Error, Result},
    skills::find_files,
    store, text,
    yaml::{Node, tree},
};
use codex_rules::CodexDecision;
use permission::{Permission, PermissionContext};

/// The files of a project that hold Claude Code's rules and hooks.
pub const CLAUDE_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
/// Every path of a project from which rules or hooks are read. The model may not change them.
pub const PROJECT_SETTINGS: [&str; 4] =
    [CLAUDE_SETTINGS[0], CLAUDE_SETTINGS[1], ".codex/config.toml", ".codex/rules"];
const CLAUDE_MANAGED_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-settings.json"
} else {
    "/etc/claude-code/managed-settings.json"
};
/// The limit is high because Claude Code keeps its history in the same file as its servers.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The folders in which the other agents keep the user's own settings.
#[derive(Debug, Clone)]
pub struct PersonalFolders {
    pub home: PathBuf,
    pub claude: PathBuf,
    /// Claude Code's file of servers and projects.
    pub claude_json: PathBuf,
    pub codex: PathBuf,
}

impl PersonalFolders {
    /// Finds the folders as those programs do, if the user has a home folder.
    pub fn locate() -> Option<Self> {
        let home = directories::BaseDirs::new()?.home_dir().to_owned();
        let from = |name| env::var_os(name).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let claude = from("CLAUDE_CONFIG_DIR");
        Some(Self {
            claude_json: claude.as_ref().unwrap_or(&home).join(".claude.json"),
            claude: claude.unwrap_or_else(|| home.join(".claude")),
            codex: from("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            home,
        })
    }
}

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
    warnings: Vec<String>,
}

/// The places in a project at which other agents' settings may be.
#[derive(Clone, Copy)]
pub struct ProjectFolders<'a> {
    pub root: &'a Path,
    pub start: &'a Path,
    /// The main worktree, whose untracked settings a linked one does not have.
    pub repository: &'a Path,
}

/// Reads a file of another program: TOML by its name, or else JSON that may have comments. Returns
/// `None` if there is no such file.
pub fn read_settings(path: &Path) -> Result<Option<Node>> {
    let shown = path.display();
    if !path.parent().is_some_and(Path::is_dir) {
        return Ok(None);
    }
    let Some(text) = store::read_text_up_to(path, MAX_FILE_BYTES)? else { return Ok(None) };
    let parsed: Option<Value> = if is_toml(path) {
        // Its own error quotes the line, which may contain a secret, so it is not kept as the
        // source.
        toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            Error::usage(format!("{shown} is not valid TOML: {} on line {line}", error.message()))
        })?
    } else {
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| Error::usage(format!("{shown} is not valid JSON")).because(error))?
    };
    Ok(Some(tree::from_json(parsed.unwrap_or_default())))
}

/// Whether the file's name says that it is TOML.
pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

impl Config {
    /// Takes on the deny and ask rules of Claude Code and Codex. A file that may have one and cannot
    /// be read is an error.
    pub fn add_restrictions_of_other_agents(&mut self, project: ProjectFolders<'_>) -> Result<()> {
        let personal = PersonalFolders::locate();
        let mut reader = RestrictionReader {
            found: Default::default(),
            project,
            personal: personal.as_ref(),
            servers: &self.servers,
        };
        reader.add_claude_settings(CLAUDE_MANAGED_SETTINGS.as_ref(), project.root)?;
        if let Some(personal) = &personal {
            reader.add_claude_settings(&personal.claude.join("settings.json"), &personal.claude)?;
            reader.add_codex_folder(&personal.codex)?;
        }
        let mut folders = vec![project.root, project.start];
        folders.dedup();
        for folder in folders {
            for name in CLAUDE_SETTINGS {
                reader.add_claude_settings(&folder.join(name), folder)?;
            }
            reader.add_codex_folder(&folder.join(".codex"))?;
        }
        if project.repository != project.root {
            reader
                .add_claude_settings(&project.repository.join(CLAUDE_SETTINGS[1]), project.root)?;
        }
        let mut found = reader.found;
        let is_in = |patterns: &[String], name: &str| {
            patterns.iter().any(|pattern| text::matches_wildcards(pattern, name))
        };
        self.agents.retain(|agent| {
            agent.name == MAIN_AGENT || !is_in(&found.withheld_agents, &agent.name)
        });
        for skill in
            self.skills.all.iter_mut().filter(|skill| is_in(&found.withheld_skills, &skill.name))
        {
            std::sync::Arc::make_mut(skill).is_for_model = false;
        }
        self.warnings.append(&mut found.warnings);
        self.other_agents = found;
        Ok(())
    }
}

/// Collects the restrictions from one file after another.
struct RestrictionReader<'a> {
    found: OtherAgentRestrictions,
    project: ProjectFolders<'a>,
    personal: Option<&'a PersonalFolders>,
    servers: &'a [ServerConfig],
}

impl RestrictionReader<'_> {
    /// Adds the rules of a `settings.json`, in which a path that starts with one slash is in `folder`.
    fn add_claude_settings(&mut self, path: &Path, folder: &Path) -> Result<()> {
        let Some(settings) = self.read(path, &["deny", "\"ask\"", "PreToolUse"])? else {
            return Ok(());
        };
        let project = if folder == self.project.start { folder } else { self.project.root };
        let context = PermissionContext { project, settings_folder: folder, servers: self.servers };
        let texts = |keys: &[&str]| settings.get(keys).map(Node::texts).unwrap_or_default();
        for effect in ["deny", "ask"] {
            for written in texts(&["permissions", effect]) {
                match context.translate(written) {
                    Permission::Targets(targets) => self.add_rules(path, effect, targets),
                    Permission::Agent(name) => self.found.withheld_agents.push(name),
                    Permission::Skill(name) => self.found.withheld_skills.push(name),
                    Permission::Unknown => {
                        self.warn(path, &format!("weir cannot apply the rule `{written}`"))
                    }
                }
            }
        }
        let listed = |list: &str, key: &str| {
            let entries = settings
                .get(&["sandbox", "credentials", list])
                .map(Node::items)
                .unwrap_or_default();
            Vec::from_iter(entries.iter().filter_map(|entry| entry.get(&[key])?.text()))
        };
        let unreadable =
            [texts(&["sandbox", "filesystem", "denyRead"]), listed("files", "path")].concat();
        for (kind, paths) in
            [("read", unreadable), ("write", texts(&["sandbox", "filesystem", "denyWrite"]))]
        {
            self.add_rules(
                path,
                "deny",
                paths.into_iter().map(|written| format!("{kind} {}", joined(folder, written))),
            );
        }
        let hosts = texts(&["sandbox", "network", "deniedDomains"]);
        self.add_rules(path, "deny", hosts.into_iter().filter_map(permission::host_target));
        self.add_rules(
            path,
            "deny",
            listed("envVars", "name").into_iter().map(|name| format!("env {name}")),
        );
        Ok(())
    }

    /// Adds the rules in a `.codex` folder's `rules`, and the paths that its permission profile denies.
    fn add_codex_folder(&mut self, folder: &Path) -> Result<()> {
        if !folder.is_dir() {
            return Ok(());
        }
        for file in
            find_files(&folder.join("rules"), &["rules"], "/".as_ref(), &mut self.found.warnings)
        {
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
                self.warn(&file, &format!("weir cannot apply the rule on line {line}; write it with plain strings and lists"));
            }
        }
        let path = folder.join("config.toml");
        let Some(config) = self.read(&path, &["deny"])? else { return Ok(()) };
        let profile = config.get(&["default_permissions"]).and_then(Node::text).unwrap_or_default();
        let entries = |keys: &[&str]| {
            config
                .get(&[&["permissions", profile], keys].concat())
                .map(Node::entries)
                .unwrap_or_default()
        };
        let denied = |keys: &[&str]| {
            let is_denied =
                |(_, access): &&(String, Node)| matches!(access.text(), Some("deny" | "none"));
            Vec::from_iter(
                entries(keys)
                    .iter()
                    .filter(is_denied)
                    .map(|(key, _)| key.as_str())
                    .filter(|key| !key.starts_with(':')),
            )
        };
        let paths = [
            denied(&["filesystem"]),
            denied(&["filesystem", ":workspace_roots"]),
            denied(&["filesystem", ":project_roots"]),
        ];
        let root = self.project.root;
        self.add_rules(
            &path,
            "deny",
            paths.concat().into_iter().map(|written| format!("read {}", joined(root, written))),
        );
        self.add_rules(
            &path,
            "deny",
            denied(&["network", "domains"]).into_iter().filter_map(permission::host_target),
        );
        Ok(())
    }

    /// Reads a file of settings. An invalid one is only a warning if it has none of `signs` of a rule.
    fn read(&mut self, path: &Path, signs: &[&str]) -> Result<Option<Node>> {
        match read_settings(path) {
            Ok(None) => Ok(None),
            Ok(settings) => {
                self.note_if_personal(path);
                Ok(settings)
            }
            Err(error) if store::read_text(path).ok().flatten().is_some_and(|text| !signs.iter().any(|sign| text.contains(sign))) => {
                self.found.warnings.push(error.to_string());
                Ok(None)
            }
            Err(error) => Err(error.hint("It may hold deny rules or guards, so weir does not go on without it. Fix it, or move it away.")),
        }
    }

    fn note_if_personal(&mut self, path: &Path) {
        if !path.starts_with(self.project.root) {
            self.found.personal_files.push(path.into());
        }
    }

    fn add_rules(&mut self, path: &Path, effect: &str, targets: impl IntoIterator<Item = String>) {
        let file = self.show(path);
        let rule = |target: String| OtherAgentRule {
            text: format!("{effect} {}", target.replace(char::is_control, " ")),
            file: file.clone(),
        };
        self.found.rules.extend(targets.into_iter().map(rule));
    }

    fn warn(&mut self, path: &Path, problem: &str) {
        self.found.warnings.push(format!("{}: {problem}", self.show(path)));
    }

    fn show(&self, path: &Path) -> String {
        let in_home = self.personal.and_then(|personal| path.strip_prefix(&personal.home).ok());
        match (path.strip_prefix(self.project.root), in_home) {
            (Ok(inner), _) => inner.display().to_string(),
            (_, Some(inner)) => format!("~/{}", inner.display()),
            _ => path.display().to_string(),
        }
    }
}

/// Returns a path that may be relative to `folder`, in the form that a rule takes.
fn joined(folder: &Path, written: &str) -> String {
    if written.starts_with('~') {
        written.into()
    } else {
        folder.join(written).display().to_string()
    }
}
