//! Reading the hooks in the header of an agent or a skill, which run only while that is in use.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{hooks::HookReader, permission::PermissionContext};
use crate::{
    config::{AgentConfig, ServerConfig},
    hooks::{Hook, HookScope},
    skills::Skill,
    types::DefinedBy,
    yaml::Node,
};

/// Reads the hooks in the headers of one author's files.
pub struct HeaderHookReader<'a> {
    pub source: DefinedBy,
    pub project: &'a Path,
    pub servers: &'a [ServerConfig],
}

impl HeaderHookReader<'_> {
    /// Returns the hooks of `agent`. Its `Stop` hooks also run when it ends as a subagent.
    pub fn of_agent(&self, agent: &AgentConfig, warnings: &mut Vec<String>) -> Vec<Arc<Hook>> {
        let scope = HookScope::Agent(agent.name.clone());
        let mut hooks = self.read(&agent.hooks, &scope, &[], warnings);
        if let Some(at_stop) = agent.hooks.get(&["Stop"]) {
            let section = Node::map([("SubagentStop", at_stop.clone())]);
            hooks.extend(self.read(&section, &scope, &[], &mut Vec::new()));
        }
        hooks
    }

    /// Returns the hooks of `skill`.
    pub fn of_skill(&self, skill: &Skill, warnings: &mut Vec<String>) -> Vec<Arc<Hook>> {
        if skill.hooks == Node::Null {
            return Vec::new();
        }
        let own = skill.file().and_then(|file| Some(("CLAUDE_SKILL_DIR", file.parent()?.into())));
        let folders = Vec::from_iter(own.into_iter().chain(skill.plugin_folders.clone()));
        self.read(&skill.hooks, &HookScope::Skill(skill.name.clone()), &folders, warnings)
    }

    fn read(
        &self,
        section: &Node,
        scope: &HookScope,
        folders: &[(&'static str, PathBuf)],
        warnings: &mut Vec<String>,
    ) -> Vec<Arc<Hook>> {
        let Self { source, project, servers } = *self;
        let context = PermissionContext { project, settings_folder: project, servers };
        let reader = HookReader {
            source,
            is_for_codex: false,
            scope: Some(scope),
            folders,
            context: &context,
        };
        let mut hooks = Vec::new();
        let notes = reader.add_hooks(&mut hooks, section);
        warnings.extend(notes.warnings.iter().map(|note| format!("{scope}: {note}")));
        hooks
    }
}
