//! Noticing a model that makes the same failing call over and over.

use std::collections::VecDeque;

use crate::{
    gate::Passed,
    text::{self, Recent},
    types::{Outcome, Tier, ToolCall},
};

const MOST_FAILURES: usize = 3;
/// A loop that is longer than this is not noticed.
const REMEMBERED: usize = 200;

#[derive(Default)]
pub struct Repeats {
    /// The calls that have failed since anything last changed.
    failures: VecDeque<String>,
    /// Calls that may have changed something. Making one again is no news.
    done: Recent<REMEMBERED>,
    stuck_on: Option<String>,
}

impl Repeats {
    pub fn note(&mut self, call: &ToolCall, Passed { outcome, tier }: Passed) {
        match outcome {
            // A test that fails again after an edit is work, not a loop.
            Outcome::Ok if tier > Some(Tier::ReadOnly) && self.done.insert(&call.fingerprint()) => {
                self.failures.clear()
            }
            Outcome::Ok | Outcome::Interrupted => {}
            Outcome::Failed | Outcome::Denied | Outcome::Refused => {
                let own = call.fingerprint();
                let earlier = self.failures.iter().filter(|other| **other == own).count();
                self.failures.truncate(REMEMBERED);
                self.failures.push_front(own);
                if earlier + 1 == MOST_FAILURES {
                    self.stuck_on = Some(text::clip(&call.name, 64).into_owned());
                }
            }
        }
    }

    pub fn stuck(&self) -> Option<String> {
        self.stuck_on
            .as_ref()
            .map(|tool| format!("the same {tool} call failed {MOST_FAILURES} times"))
    }
}
