//! The user's own agents, rule files and hooks, which are kept next to the config as they were
//! written for other agents.

use std::{path::Path, sync::Arc};

use super::{agents::read_agents, hooks::HookReader, permission::PermissionContext, read_settings};
use crate::{
    config::{AgentConfig, HOOKS_FILE, InstructionRule, ServerConfig},
    error::Result,
    hooks::Hook,
    types::DefinedBy,
    yaml::Node,
};

/// What the files next to the config add to it.
pub struct PersonalSetup {
    pub agents: Vec<Arc<AgentConfig>>,
    pub rules: Vec<InstructionRule>,
    pub hooks: Vec<Arc<Hook>>,
    /// What those files have that weir ignores.
    pub not_used: Vec<String>,
}

impl PersonalSetup {
    /// Reads the files in `folder`. A file of hooks that cannot be read is an error, since it may
    /// hold a guard.
    pub fn read(
        folder: &Path,
        workspace: &Path,
        servers: &[ServerConfig],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (anywhere, source) = (Path::new("/"), DefinedBy::User);
        let (agents, ignored_keys) =
            read_agents(&folder.join("agents"), anywhere, source, servers, warnings);
        let mut not_used = Vec::new();
        if !ignored_keys.is_empty() {
            not_used.push(format!("{} in your own agents", ignored_keys.join(", ")));
        }
        let rules = InstructionRule::read_all(&folder.join("rules"), anywhere, source, warnings);
        let file = read_settings(&folder.join(HOOKS_FILE))?.unwrap_or(Node::Null);
        let context = PermissionContext { project: workspace, settings_folder: folder, servers };
        let mut hooks = Vec::new();
        for is_for_codex in [false, true] {
            let reader = HookReader::new(source, is_for_codex, &context);
            let notes = reader
                .add_hooks(&mut hooks, file.get(&[reader.personal_key()]).unwrap_or(&Node::Null));
            warnings.extend(notes.warnings.iter().map(|note| format!("{HOOKS_FILE}: {note}")));
            not_used.extend(notes.not_used.iter().map(|what| format!("{what} in {HOOKS_FILE}")));
        }
        Ok(Self { agents, rules, hooks, not_used })
    }
}
