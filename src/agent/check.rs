//! Keeps track of whether a turn's files have passed the user's `check` command.

use std::sync::{Arc, Mutex};

use crate::{
    error::{Error, Result},
    gate::{Gate, Turn},
    session::CheckResult,
    sync::{Locked, blocking},
    types::Outcome,
    workspace::Checkpoints,
};

/// The user's `check` command, in one turn.
pub struct TurnCheck {
    pub command: String,
    checkpoints: Arc<Checkpoints>,
    /// The count of file changes after its last run, and how that ended. Before the first run, it is
    /// the count at the start of the turn.
    last: Mutex<(u64, Option<Outcome>)>,
}

impl TurnCheck {
    /// Starts watching for changes, at the start of a turn.
    pub async fn begin(command: String, checkpoints: Arc<Checkpoints>) -> Result<Self> {
        let last = Mutex::new((count_changes(&checkpoints).await?, None));
        Ok(Self { command, checkpoints, last })
    }

    /// Runs the command if files have changed since its last run. After a failure, any call is reason
    /// enough, since the cause may have been outside the workspace.
    pub(super) async fn run_if_needed(
        &self,
        gate: &Arc<Gate>,
        turn: &Turn,
        has_made_calls: bool,
    ) -> Result<Option<Outcome>> {
        let (count, outcome) = *self.last.locked();
        let may_be_fixed = outcome == Some(Outcome::Failed) && has_made_calls;
        if !may_be_fixed && count_changes(&self.checkpoints).await? == count {
            return Ok(None);
        }
        let outcome = gate.run_check(turn, &self.command).await?;
        let count = count_changes(&self.checkpoints).await?;
        *self.last.locked() = (count, Some(outcome));
        Ok(Some(outcome))
    }

    /// Returns how the files stand now, or `None` if the turn has changed none. A failure stands
    /// until the command passes.
    pub async fn result(&self) -> Option<CheckResult> {
        let (count, outcome) = *self.last.locked();
        let is_unchanged = count_changes(&self.checkpoints).await.is_ok_and(|now| now == count);
        match outcome {
            None if is_unchanged => None,
            Some(Outcome::Ok) if is_unchanged => Some(CheckResult::Passed),
            Some(Outcome::Failed) => Some(CheckResult::Failed),
            _ => Some(CheckResult::NotRun),
        }
    }
}

async fn count_changes(checkpoints: &Arc<Checkpoints>) -> Result<u64> {
    let checkpoints = checkpoints.clone();
    let counted = blocking(move || checkpoints.count_file_changes()).await;
    counted
        .map_err(|error| Error::failed("cannot tell whether the check has to run").because(error))
}
