//! The tools that the model is offered.

mod absent;
mod builtin;
mod converse;
mod delegate;
mod edit;
mod find;
mod html;
mod mcp;
mod read;
mod registry;
mod shell;
mod skill;
mod snapshot;
mod web;

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use tokio::sync::watch;

pub use delegate::{Assignment, SubagentRunner};
#[cfg(any(test, fuzzing))]
pub use html::fuzz;
pub use mcp::McpEntry;
pub use registry::{Registry, Share, ToolSettings};
pub use shell::Shell;
pub use skill::LOAD_SKILL;
pub use snapshot::Snapshot;

use crate::{
    egress::Egress,
    gate::Intent,
    policy::{Policy, Reach},
    protocol::{Ask, Preview},
    text,
    types::Tier,
    workspace::{Checkpoints, Workspace},
};

/// What the built-in tools of one conversation work with.
pub struct ToolContext {
    pub workspace: Arc<Workspace>,
    pub checkpoints: Arc<Checkpoints>,
    pub shell: Arc<Shell>,
    pub egress: Egress,
    pub policy: watch::Receiver<Policy>,
    pub ask: Ask,
    pub subagents: Weak<dyn SubagentRunner>,
}

/// The question before a call destroys what cannot be kept for undo.
fn loss_intent(workspace: &Workspace, path: PathBuf, size: u64, why: String) -> Intent {
    let destroyed = format!("{} ({})", workspace.show(&path), text::size(size));
    let occasion = Some(format!("{destroyed} cannot be kept, since {why}"));
    let preview = Preview::Fields(vec![("destroys".into(), destroyed)]);
    Intent { occasion, ..Intent::new(Tier::Destructive, Reach::Loss(path), preview) }
}
