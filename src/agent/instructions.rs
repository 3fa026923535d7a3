//! The instruction files, such as `AGENTS.md`, that the model is given in one session.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::touched_paths::paths_touched_by;
use crate::{
    config::{Config, ProjectConfig},
    gate::Gate,
    policy::PathRules,
    protocol::Ask,
    session::{LogPosition, PromptSection, Record, Session},
    text::mask,
    trust,
    workspace::{Instructions, Workspace},
};

/// How many of the files that a resumed session has seen get their instructions again.
const LATEST_FILES: usize = 64;

/// Where instructions are read from, and who is told of them.
pub struct InstructionSources<'a> {
    pub workspace: &'a Workspace,
    pub config: &'a Config,
    pub path_rules: PathRules,
    pub ask: &'a Ask,
    pub gate: &'a Gate,
}

/// The instructions that have been read. Each file is read once, when it first matters.
#[derive(Default)]
pub struct LoadedInstructions {
    /// The first is for the whole workspace, and each further one for some of its files.
    sections: Vec<PromptSection>,
    /// The paths that the model has touched with the folders above them.
    visited: HashSet<PathBuf>,
    /// For the session and each subagent's, where the calls start that have not been looked at.
    unread_from: HashMap<String, LogPosition>,
    /// The name of each file that has been read.
    pub names: Vec<String>,
    /// The name of each file that another has taken the place of.
    pub passed_over: Vec<String>,
}

impl LoadedInstructions {
    /// Returns the instructions for the workspace, and those for each path that the model has touched.
    /// `changed_by_jobs` has the files that no call of `session` accounts for.
    pub fn sections(
        &mut self,
        sources: &InstructionSources<'_>,
        session: &Session,
        changed_by_jobs: Vec<PathBuf>,
    ) -> Vec<PromptSection> {
        let InstructionSources { workspace, config, path_rules, .. } = sources;
        if self.sections.is_empty() {
            let general = Vec::from_iter(
                config.instruction_rules.iter().filter(|rule| rule.paths.is_empty()),
            );
            let mut text = String::new();
            for found in [
                workspace.instructions(path_rules),
                workspace.instructions_of(&general, path_rules),
            ] {
                text += &self.join(found, "session_start", sources);
            }
            if let Some(style) = config.built_in_style {
                text += &format!("\n# The output style\n\n{style}\n");
                self.names.push("the output style".into());
            }
            self.sections.push(PromptSection::new("the project's instructions", text));
        }
        for path in self.newly_touched_paths(workspace, session).into_iter().chain(changed_by_jobs)
        {
            self.visit(&path, sources);
        }
        self.sections.clone()
    }

    fn newly_touched_paths(&mut self, workspace: &Workspace, session: &Session) -> Vec<PathBuf> {
        let transcript = session.transcript();
        let unread_from = self.unread_from.insert(session.id().into(), transcript.end);
        let mut paths = Vec::new();
        if unread_from.is_none() {
            // Compaction may have dropped the calls that read these.
            let seen = transcript.seen_files.iter().rev().take(LATEST_FILES);
            paths.extend(seen.map(|file| PathBuf::from(&file.path)));
        }
        let records = transcript.records_from(unread_from.unwrap_or(0));
        for call in records.rev().filter_map(Record::call) {
            paths.extend(paths_touched_by(call, workspace));
        }
        paths
    }

    /// Adds the instructions for a file or a folder, and for the folders above it.
    fn visit(&mut self, path: &Path, sources: &InstructionSources<'_>) {
        let InstructionSources { workspace, config, path_rules, .. } = sources;
        let is_new = |path: &&Path| !self.visited.contains(*path) && workspace.contains(path);
        let new_paths = Vec::from_iter(path.ancestors().take_while(is_new));
        self.visited.extend(new_paths.iter().map(PathBuf::from));
        for folder in new_paths.iter().rev().filter(|new| **new != path || path.is_dir()) {
            let topic = format!("the files under {}", workspace.show(folder));
            let found = workspace.instructions_in(folder, path_rules);
            self.add_section(topic, found, "nested_traversal", sources);
            if ProjectConfig::has_skills_or_rules(folder)
                && !config.subfolders_in_use.iter().any(|in_use| in_use == folder)
                && workspace.is_own_folder_off_the_way(folder)
            {
                let shown = workspace.show(folder);
                let advice = trust::advice_for(&shown);
                sources
                    .ask
                    .warn(format!("{shown} has skills or rules that are not trusted; {advice}"));
            }
        }
        let Some(inner) = new_paths.first().and_then(|new| new.strip_prefix(workspace.root()).ok())
        else {
            return;
        };
        for rule in &config.instruction_rules {
            let topic = format!("the rule {}", workspace.show_briefly(&rule.file));
            if self.sections.iter().all(|section| section.topic != topic) && rule.is_about(inner) {
                let found = workspace.instructions_of(&[rule], path_rules);
                self.add_section(topic, found, "path_glob_match", sources);
            }
        }
    }

    fn add_section(
        &mut self,
        topic: String,
        instructions: Instructions,
        reason: &'static str,
        sources: &InstructionSources<'_>,
    ) {
        let text = self.join(instructions, reason, sources);
        if !text.is_empty() {
            self.sections.push(PromptSection::new(topic, text));
        }
    }

    /// Joins the files, notes their names, and warns of those that could not be used. `reason` is
    /// what a hook is told of why they were loaded.
    fn join(
        &mut self,
        instructions: Instructions,
        reason: &'static str,
        sources: &InstructionSources<'_>,
    ) -> String {
        for warning in instructions.warnings {
            sources.ask.warn(warning);
        }
        self.passed_over.extend(instructions.passed_over);
        let mut all = String::new();
        for file in instructions.files {
            let (name, text) = (file.name, mask::apply(file.text.trim()));
            all += &format!("\n# Instructions from {name}\n\n{text}\n");
            self.names.push(name);
            sources.gate.note_loaded_instructions(&file.path, file.is_users, reason);
        }
        all
    }
}
