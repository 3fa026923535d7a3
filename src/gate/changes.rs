//! Tracks a call's file changes for undo. The gate starts and ends the tracking, so that no tool
//! has to.

use std::{io, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{GateResult, Intent, ToolOutput};
use crate::{
    policy::CallTarget,
    protocol::Ask,
    sync::blocking,
    types::{Access, Change, Tier},
    workspace::{Checkpoints, Tracking},
};

/// Tracks the file changes of one running call or background job.
#[must_use]
pub struct ChangeTracker {
    checkpoints: Arc<Checkpoints>,
    tracking: Tracking,
}

/// Returns how to detect a call's changes, or `None` if it can make none on this machine.
pub(super) fn tracking_for(intent: &Intent) -> Option<Tracking> {
    match &intent.target {
        CallTarget::Write(_) | CallTarget::Patch { .. } => Some(Tracking::Reported),
        CallTarget::Command(command)
            if command.sandbox.has_broker() && command.access != Access::Host =>
        {
            Some(Tracking::Reported)
        }
        CallTarget::Mcp { host: Some(host), .. } if !host.is_loopback() => None,
        _ => (intent.tier > Tier::ReadOnly).then_some(Tracking::Compared),
    }
}

impl ChangeTracker {
    /// Starts tracking. An error stops the call, because what cannot be undone must not be done.
    pub(super) async fn begin(
        checkpoints: &Arc<Checkpoints>,
        tracking: Tracking,
        cancel: &CancellationToken,
    ) -> GateResult<Self> {
        if tracking != Tracking::Reported || !checkpoints.try_begin_tracking() {
            let (checkpoints, cancel) = (checkpoints.clone(), cancel.clone());
            let begun = blocking(move || checkpoints.begin_tracking(tracking, &cancel)).await;
            begun.map_err(|error| match error.kind() {
                io::ErrorKind::Interrupted => ToolOutput::not_started(),
                _ => ToolOutput::failed(format!("not run, because undo cannot record it: {error}")),
            })?;
        }
        Ok(Self { checkpoints: checkpoints.clone(), tracking })
    }

    /// Stops tracking and returns the changes. They have already been made, so a failure here is
    /// only a warning.
    pub async fn end(self, ask: &Ask) -> Vec<Change> {
        let Self { checkpoints, tracking } = self;
        if tracking == Tracking::Reported && checkpoints.try_end_tracking() {
            return Vec::new();
        }
        blocking(move || checkpoints.end_tracking(tracking)).await.unwrap_or_else(|error| {
            ask.warn(format!(
                "the changes could not all be recorded, so check them yourself: {error}"
            ));
            Vec::new()
        })
    }
}
