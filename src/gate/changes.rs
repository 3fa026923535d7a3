//! Opening the record of changes before a call runs and closing it afterwards, so that no tool has to.

use std::{io, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{Intent, Output};
use crate::{
    policy::Reach,
    protocol::Ask,
    sync::blocking,
    types::{Access, Change, Tier},
    workspace::{Checkpoints, Tracking},
};

/// A call or a job whose changes are being followed.
#[must_use]
pub struct Following {
    checkpoints: Arc<Checkpoints>,
    tracking: Tracking,
}

/// How a call's changes become known, if it can make any on this machine.
pub(super) fn tracking_for(intent: &Intent) -> Option<Tracking> {
    match &intent.reach {
        Reach::Write(_) => Some(Tracking::Reported),
        Reach::Command(command)
            if command.sandbox.has_broker() && command.access != Access::Host =>
        {
            Some(Tracking::Reported)
        }
        Reach::Mcp { host: Some(host), .. } if !host.is_loopback() => None,
        _ => (intent.tier > Tier::ReadOnly).then_some(Tracking::Compared),
    }
}

impl Following {
    /// What cannot be undone is not done, so an error here ends the call.
    pub(super) async fn begin(
        checkpoints: &Arc<Checkpoints>,
        tracking: Tracking,
        cancel: &CancellationToken,
    ) -> Result<Self, Output> {
        if tracking != Tracking::Reported || !checkpoints.begin_at_once() {
            let (checkpoints, cancel) = (checkpoints.clone(), cancel.clone());
            blocking(move || checkpoints.begin(tracking, &cancel)).await.map_err(|error| {
                match error.kind() {
                    io::ErrorKind::Interrupted => Output::not_started(),
                    _ => Output::failed(format!(
                        "not run, because the workspace cannot be checkpointed: {error}"
                    )),
                }
            })?;
        }
        Ok(Self { checkpoints: checkpoints.clone(), tracking })
    }

    /// The changes have been made by now, so a failure here is only a warning.
    pub async fn end(self, ask: &Ask) -> Vec<Change> {
        let Self { checkpoints, tracking } = self;
        if tracking == Tracking::Reported && checkpoints.end_at_once() {
            return Vec::new();
        }
        blocking(move || checkpoints.end(tracking)).await.unwrap_or_else(|error| {
            ask.warn(format!(
                "the changes could not all be recorded, so look at them yourself: {error}"
            ));
            Vec::new()
        })
    }
}
