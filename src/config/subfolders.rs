//! What is particular to the config of a subfolder, such as one package of a monorepo.

use std::{
    mem::take,
    path::{Path, PathBuf},
};

use super::{
    Config, ProjectConfig, ServerConfig,
    other_agents::project::{ProjectGuidance, RULE_FOLDER},
    project::SKILLS,
};
use crate::{hooks::HookScope, skills::name_from, types::DefinedBy};

/// The folder of a repository from which a [`ProjectConfig`] is read.
#[derive(Debug, Clone, Copy)]
pub struct ProjectPlace<'a> {
    /// The workspace's root, out of which no link may lead.
    pub root: &'a Path,
    /// The path from the root, which is empty for the root itself.
    pub subfolder: &'a Path,
    /// Whether weir has started in it or below it.
    pub is_on_the_way: bool,
}

impl ProjectPlace<'_> {
    /// Returns the folder's whole path.
    pub fn folder(&self) -> PathBuf {
        self.root.join(self.subfolder).components().collect()
    }

    /// Whether it is the workspace's root.
    pub fn is_root(&self) -> bool {
        self.subfolder.as_os_str().is_empty()
    }
}

impl ProjectConfig {
    /// Whether `folder` has anything that applies even when weir does not start there.
    pub fn has_skills_or_rules(folder: &Path) -> bool {
        [".claude/skills", ".agents/skills", RULE_FOLDER]
            .iter()
            .any(|name| folder.join(name).is_dir())
    }

    /// Whether it is the config of the workspace's root.
    pub fn is_of_root(&self) -> bool {
        self.subfolder.as_os_str().is_empty()
    }

    /// Returns the files that it was read from, as paths from the root.
    pub fn shown_files(&self) -> Vec<String> {
        self.files.iter().map(|name| self.subfolder.join(name).display().to_string()).collect()
    }

    /// Ties the skills to their subfolder, whose name goes in front of theirs if an `earlier` config has
    /// taken that, or if weir has started elsewhere. A copy of an earlier skill is left out.
    pub(super) fn place_skills(&mut self, place: ProjectPlace<'_>, earlier: &[&Self]) {
        let prefix = name_from(&place.subfolder.to_string_lossy().replace('/', ":"));
        self.skills.retain_mut(|skill| {
            skill.project = Some(place.folder());
            let mut others = earlier.iter().flat_map(|project| &project.skills);
            let other = others.find(|other| other.name == skill.name);
            if other.is_some() || !place.is_on_the_way {
                skill.name = format!("{prefix}:{}", skill.name);
            }
            other.is_none_or(|other| (&other.body, &other.hooks) != (&skill.body, &skill.hooks))
        });
    }

    /// Keeps only what applies when weir has started elsewhere: the skills, and the rule files for the
    /// subfolder's own files. `config` notes the other hooks, whose code must stay as it was trusted.
    pub fn set_aside(mut self, config: &mut Config) -> Self {
        config.hooks_of_other_folders.append(&mut self.settings.hooks);
        config.hooks_of_other_folders.append(&mut self.guidance.hooks);
        let shown = self.subfolder.display().to_string();
        self.skills.retain(|skill| skill.folder().is_some());
        for skill in &mut self.skills {
            skill.description = format!("For work in {shown}. {}", skill.description);
        }
        let is_kept = |name: &str| self.skills.iter().any(|skill| skill.name == name);
        self.skill_hooks.retain(|hook| hook.skill().is_some_and(is_kept));
        let mut rules = take(&mut self.guidance.rules);
        rules.retain(|rule| rule.file.ancestors().any(|above| above.ends_with(RULE_FOLDER)));
        for rule in rules.iter_mut().filter(|rule| rule.paths.is_empty()) {
            rule.paths.push(globset::escape(&shown));
        }
        self.files.retain(|name| SKILLS.contains(name) || *name == RULE_FOLDER);
        Self {
            subfolder: self.subfolder,
            files: self.files,
            digests: self.digests,
            skills: self.skills,
            skill_hooks: self.skill_hooks,
            skipped_skills: self.skipped_skills,
            guidance: ProjectGuidance { rules, ..ProjectGuidance::default() },
            ..Self::default()
        }
    }

    /// Leaves out, with a warning, each agent and server whose name a folder further up has taken.
    pub(super) fn give_way_to_folders_above(&mut self, config: &Config) {
        let skipped = |what: &str, name: &str| {
            let place = self.subfolder.display();
            format!(
                "the {what} `{name}` of {place} is skipped: a folder above has one of that name"
            )
        };
        let is_taken = |name: &str| config.agents.iter().any(|other| other.name == name);
        let ProjectGuidance { agents, hooks, warnings, .. } = &mut self.guidance;
        for agent in agents.extract_if(.., |agent| is_taken(&agent.name)) {
            warnings.push(skipped("agent", &agent.name));
            let scope = Some(HookScope::Agent(agent.name.clone()));
            hooks.retain(|hook| hook.trigger.claude().is_none_or(|trigger| trigger.scope != scope));
        }
        let above = || config.servers.iter().filter(|other| other.source == DefinedBy::Project);
        let clashes = |server: &mut ServerConfig| above().any(|other| other.clashes_with(server));
        for (servers, warnings) in [
            (&mut self.servers, &mut self.warnings),
            (&mut self.settings.servers, &mut self.settings.warnings),
        ] {
            warnings.extend(
                servers.extract_if(.., clashes).map(|server| skipped("server", &server.name)),
            );
        }
    }
}
