//! Detects a model that makes the same failing call over and over.

use std::collections::VecDeque;

use crate::{
    gate::OutcomeAndTier,
    text::{self, RecentSet},
    types::{Outcome, Tier, ToolCall},
};

const MAX_FAILURES: usize = 3;
/// How many calls are remembered. A longer loop is not detected.
const REMEMBERED_CALLS: usize = 200;

/// A counter of the identical calls that have failed in one turn.
#[derive(Default)]
pub struct RepeatedFailures {
    /// The calls that have failed since anything last changed.
    failures: VecDeque<String>,
    /// The successful calls that may have changed something. Repeating one is not progress.
    changing_calls: RecentSet<REMEMBERED_CALLS>,
    /// The tool whose call has failed too often.
    stuck_on: Option<String>,
}

impl RepeatedFailures {
    /// Records how a call ended.
    pub fn record(&mut self, call: &ToolCall, OutcomeAndTier { outcome, tier }: OutcomeAndTier) {
        let may_change = tier > Some(Tier::ReadOnly);
        match outcome {
            // A test that fails again after an edit is work, not a loop.
            Outcome::Ok if may_change && self.changing_calls.insert(&call.fingerprint()) => {
                self.failures.clear()
            }
            Outcome::Ok | Outcome::Interrupted => {}
            Outcome::Failed | Outcome::Denied | Outcome::Refused => {
                let fingerprint = call.fingerprint();
                let earlier = self.failures.iter().filter(|other| **other == fingerprint).count();
                self.failures.truncate(REMEMBERED_CALLS);
                self.failures.push_front(fingerprint);
                if earlier + 1 == MAX_FAILURES {
                    self.stuck_on = Some(text::clip(&call.name, 64).into_owned());
                }
            }
        }
    }

    /// Returns why the turn should stop, if the same call has failed too often.
    pub fn reason_to_stop(&self) -> Option<String> {
        let tool = self.stuck_on.as_ref()?;
        Some(format!("the same {tool} call failed {MAX_FAILURES} times"))
    }
}
