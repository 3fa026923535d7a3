//! Reading the settings of Claude Code and Codex, as those programs keep them.
//!
//! Their deny and ask rules can only tighten weir's policy, so they need no trust. Their hooks,
//! agents and rule files are part of a [`super::ProjectConfig`], or are imported.

pub mod agents;
pub mod codex_rules;
pub(super) mod header_hooks;
pub mod hooks;
pub mod installed_plugins;
pub mod instruction_rules;
pub mod output_styles;
pub mod permission;
pub(super) mod personal;
pub mod plugins;
pub mod project;
mod restrictions;
pub mod servers;

use std::{
    env,
    path::{Path, PathBuf},
};

use serde_json::Value;

pub use restrictions::{OtherAgentRestrictions, OtherAgentRule, ProjectFolders};

use crate::{
    error::{Error, Result},
    store,
    yaml::{Node, tree},
};

/// The files of a project that hold Claude Code's rules and hooks.
pub const CLAUDE_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
/// The files of a project that hold Codex's hooks. The first also has its servers and denied paths.
pub const CODEX_SETTINGS: [&str; 2] = [".codex/config.toml", ".codex/hooks.json"];
/// Every path of a project from which rules or hooks are read. The model may not change them.
pub const PROJECT_SETTINGS: [&str; 5] =
    [CLAUDE_SETTINGS[0], CLAUDE_SETTINGS[1], CODEX_SETTINGS[0], CODEX_SETTINGS[1], ".codex/rules"];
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

    /// Returns the folders that hold the user's skills.
    pub fn skill_folders(&self) -> [PathBuf; 3] {
        [self.claude.join("skills"), self.codex.join("skills"), self.home.join(".agents/skills")]
    }

    /// Returns a path as the user would write it.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(inner) => format!("~/{}", inner.display()),
            Err(_) => path.display().to_string(),
        }
    }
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

/// Returns the keys of `settings` that are not `known`.
pub fn other_keys<'a>(settings: &'a Node, known: &[&str]) -> Vec<&'a str> {
    settings
        .entries()
        .iter()
        .map(|(key, _)| key.as_str())
        .filter(|key| !known.contains(key))
        .collect()
}
