//! The instruction files, such as `AGENTS.md`, that the model is given in one session.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use crate::{
    policy::Policy,
    protocol::Ask,
    session::{PromptSection, Transcript},
    text::mask,
    workspace::{Instructions, Workspace},
};

/// How many of the latest files are looked at for new folders. A step seldom touches more.
const LATEST_FILES: usize = 64;

/// The instructions that have been read. Each folder is read once, when it first matters.
#[derive(Default)]
pub struct LoadedInstructions {
    /// The first is for the whole workspace, and each further one for a subfolder.
    sections: Vec<PromptSection>,
    visited_folders: HashSet<PathBuf>,
}

impl LoadedInstructions {
    /// Returns the instructions for the workspace, and for each subfolder in which the model has
    /// read or written a file.
    pub fn sections(
        &mut self,
        workspace: &Workspace,
        transcript: &Transcript,
        policy: &Policy,
        ask: &Ask,
    ) -> Vec<PromptSection> {
        if self.sections.is_empty() {
            let text = to_text(workspace.instructions(&policy.denied_reads()), ask);
            self.sections.push(PromptSection::new("the project's instructions", text));
        }
        let latest = transcript.seen_files.iter().rev().take(LATEST_FILES);
        for file in latest.chain(&transcript.read_in_this_step) {
            let is_new = |folder: &&Path| {
                !self.visited_folders.contains(*folder) && workspace.contains(folder)
            };
            let new_folders =
                Vec::from_iter(Path::new(&file.path).ancestors().skip(1).take_while(is_new));
            for folder in new_folders.into_iter().rev() {
                self.visited_folders.insert(folder.into());
                let text = to_text(workspace.instructions_in(folder, &policy.denied_reads()), ask);
                if !text.is_empty() {
                    self.sections.push(PromptSection::new(
                        format!("the files under {}", workspace.show(folder)),
                        text,
                    ));
                }
            }
        }
        self.sections.clone()
    }
}

/// Joins the files, and warns of those that could not be used.
fn to_text(instructions: Instructions, ask: &Ask) -> String {
    for warning in instructions.warnings {
        ask.warn(warning);
    }
    let mut all = String::new();
    for (name, text) in instructions.files {
        all += &format!("\n# Instructions from {name}\n\n{}\n", mask::apply(text.trim()));
    }
    all
}
