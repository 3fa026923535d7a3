//! The tools that the model is offered.

mod builtin;
mod edit;
mod html;
mod mcp;
mod read;
mod registry;
mod shell;
mod web;

use std::sync::Arc;

use tokio::sync::watch;

pub use mcp::{McpEntry, mcp_entries};
pub use registry::{Registry, Snapshot};

use crate::{egress::Egress, policy::Policy, sandbox::Shell, workspace::Workspace};

/// What the built-in tools work with.
pub struct Kit {
    pub workspace: Arc<Workspace>,
    pub shell: Shell,
    pub egress: Egress,
    pub policy: watch::Receiver<Policy>,
}
