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

use std::{io, path::PathBuf, sync::Arc};

use tokio::sync::watch;

pub use delegate::{Assignment, DELEGATE};
#[cfg(any(test, fuzzing))]
pub use html::fuzz;
pub use mcp::McpEntry;
pub use registry::{Registry, Share};
pub use shell::Shell;
pub use skill::LOAD_SKILL;
pub use snapshot::Snapshot;

use crate::{
    egress::Egress,
    event::Ask,
    gate::{Output, Permit},
    policy::Policy,
    sync::blocking,
    workspace::{Aftermath, Checkpoints, Maker, Workspace},
};

/// What the built-in tools work with.
pub struct Kit {
    pub workspace: Arc<Workspace>,
    pub checkpoints: Arc<Checkpoints>,
    pub shell: Shell,
    pub egress: Egress,
    pub policy: watch::Receiver<Policy>,
    pub ask: Ask,
}

impl Kit {
    /// `file` is the one that a file tool is about to write.
    async fn open_checkpoint(&self, permit: &Permit, file: Option<PathBuf>) -> Result<(), Output> {
        let (checkpoints, cancel) = (self.checkpoints.clone(), permit.turn().cancel.clone());
        let begun = blocking(move || match file {
            Some(file) => checkpoints.begin_at(file, &cancel),
            None => checkpoints.begin(&cancel),
        });
        self.report_reverted(begun.await.map_err(builtin::without_checkpoint)?);
        Ok(())
    }

    /// The change has been made by now, so a failure here is only a warning.
    async fn close_checkpoint(&self, maker: Maker) -> Aftermath {
        let checkpoints = self.checkpoints.clone();
        blocking(move || checkpoints.end(maker))
            .await
            .inspect_err(|error| self.warn_of(error))
            .unwrap_or_default()
    }

    pub fn report_settled(&self, settled: io::Result<Vec<String>>) {
        settled
            .map_or_else(|error| self.warn_of(&error), |reverted| self.report_reverted(reverted));
    }

    fn report_reverted(&self, reverted: Vec<String>) {
        reverted.into_iter().for_each(|reverted| {
            self.ask.warn(format!("a command made a path that it may not: {reverted}"))
        });
    }

    fn warn_of(&self, error: &io::Error) {
        self.ask.warn(format!(
            "the workspace could not be checked after a change, so look at it yourself: {error}"
        ));
    }
}
