//! The tools that the model is offered.

mod builtin;
mod call_tool;
mod change;
mod delegate;
mod edit;
mod find;
mod html;
mod interactive;
mod listing;
mod mcp;
mod patch;
mod read;
mod registry;
mod repair;
mod seen_files;
mod shell;
mod skill;
mod snapshot;
mod step_arguments;
mod unavailable;
mod web;

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use tokio::sync::watch;

pub use call_tool::CALL_TOOL;
pub use delegate::{SubagentRunner, SubagentTask};
#[cfg(any(test, fuzzing))]
pub use html::fuzz;
pub use mcp::McpEntry;
pub use registry::{ServerToolGroup, ToolRegistry, ToolSettings};
pub use seen_files::{ReadingProgress, is_unchanged};
pub use shell::Shell;
pub use skill::LOAD_SKILL;
pub use snapshot::ToolSnapshot;
pub use step_arguments::check_step_arguments;

use crate::{
    egress::Egress,
    gate::Intent,
    policy::{CallTarget, Policy},
    protocol::{Ask, Preview},
    text,
    types::Tier,
    workspace::{Checkpoints, Workspace},
};

/// Everything that the tools of one conversation need in order to run.
pub struct ToolContext {
    pub workspace: Arc<Workspace>,
    pub checkpoints: Arc<Checkpoints>,
    pub shell: Arc<Shell>,
    pub egress: Egress,
    pub policy: watch::Receiver<Policy>,
    pub ask: Ask,
    pub reading_progress: ReadingProgress,
    pub subagents: Weak<dyn SubagentRunner>,
}

/// Returns the request to destroy a file's content that cannot be saved for undo.
fn content_loss_intent(workspace: &Workspace, path: PathBuf, size: u64, why: String) -> Intent {
    let destroyed = format!("{} ({})", workspace.show(&path), text::size(size));
    let trigger = Some(format!("{destroyed} cannot be saved for undo, since {why}"));
    let preview = Preview::Fields(vec![("destroys".into(), destroyed)]);
    Intent { trigger, ..Intent::new(Tier::Destructive, CallTarget::ContentLoss(path), preview) }
}
