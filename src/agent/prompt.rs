//! The system prompt. It stays the same throughout a conversation, so that providers can cache it.

use std::env::consts::OS;

use crate::{policy::Policy, protocol::Ask, text::mask, workspace::Workspace};

const BASE: &str = include_str!("../../assets/system-prompt.md");

/// Builds the system prompt from the base text, the environment and the instruction files.
pub fn system_prompt(workspace: &Workspace, policy: &Policy, ask: &Ask) -> String {
    let today = jiff::Timestamp::now().strftime("%F");
    let folder = workspace.start().display();
    let mut prompt = format!("{BASE}\nWorking folder: {folder}\nSystem: {OS}\nDate: {today}\n");
    for added in workspace.roots().iter().filter(|root| *root != workspace.root()) {
        prompt += &format!("Also in the workspace: {}\n", added.display());
    }
    let instructions = workspace.instructions(&policy.denied_reads());
    for (name, text) in instructions.files {
        prompt += &format!("\n# Instructions from {name}\n\n{}\n", mask::apply(text.trim()));
    }
    for warning in instructions.warnings {
        ask.warn(warning);
    }
    prompt
}
