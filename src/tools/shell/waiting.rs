//! Decides how long a call waits for a job's output, so that one call is usually enough.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::jobs::BackgroundJob;
use crate::sync::Locked;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a prompt must be the last output before the program counts as waiting at it.
const QUIET_AT_PROMPT: Duration = Duration::from_millis(200);

/// When to stop waiting for a job that has neither ended nor shown a new prompt.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// How long the job may take to write anything.
    for_first_output: Duration,
    /// How long it may then be quiet.
    for_more_output: Duration,
    in_all: Duration,
}

impl Patience {
    /// For a new background job. Most servers start, or say why they cannot, in this time.
    pub const FOR_STARTING: Self = Self::in_seconds(3, 1, 5);
    /// For input to a program that was at a prompt, and will probably show another.
    pub const FOR_NEXT_PROMPT: Self = Self::in_seconds(10, 5, 30);
    /// For input to a program that shows no prompts, so that only silence says that it is done.
    pub const FOR_ANSWER: Self = Self::in_seconds(2, 1, 10);

    const fn in_seconds(for_first_output: u64, for_more_output: u64, in_all: u64) -> Self {
        Self {
            for_first_output: Duration::from_secs(for_first_output),
            for_more_output: Duration::from_secs(for_more_output),
            in_all: Duration::from_secs(in_all),
        }
    }

    /// Waits for `limit`, however quiet the job is.
    pub fn up_to(limit: Duration) -> Self {
        Self { for_first_output: limit, for_more_output: limit, in_all: limit }
    }

    /// For a command on a terminal that the model expects to end or to ask something. It may be
    /// asking with no prompt that weir recognises, so a long silence ends the wait too.
    pub fn for_foreground(timeout: Duration) -> Self {
        Self { in_all: timeout, ..Self::in_seconds(10, 10, 0) }
    }

    /// Waits until the job ends, shows a prompt or exhausts this patience. Only output after the
    /// first `old_bytes` counts.
    pub async fn wait(self, job: &BackgroundJob, old_bytes: u64, cancel: &CancellationToken) {
        let Some(follow_up) = job.follow_up() else { return };
        let watch_output = async {
            let mut waited = Duration::ZERO;
            let mut quiet = Duration::ZERO;
            let mut seen_bytes = old_bytes;
            while waited < self.in_all {
                follow_up.questions.sleep_unless_asking(CHECK_INTERVAL).await;
                waited += CHECK_INTERVAL;
                let output = job.output.locked();
                let has_grown = output.received_bytes() != seen_bytes;
                seen_bytes = output.received_bytes();
                quiet = if has_grown { Duration::ZERO } else { quiet + CHECK_INTERVAL };
                let long_enough = if seen_bytes == old_bytes {
                    self.for_first_output
                } else if output.is_at_prompt() {
                    QUIET_AT_PROMPT
                } else {
                    self.for_more_output
                };
                if quiet >= long_enough {
                    return;
                }
            }
        };
        tokio::select! {
            () = cancel.cancelled() => {}
            () = job.wait() => {}
            () = watch_output => {}
        }
    }
}
