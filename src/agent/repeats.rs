//! Noticing a model that makes the same failing call over and over.

use std::collections::{HashMap, HashSet};

use crate::{
    event::{Outcome, Tier, ToolCall},
    gate::Passed,
    text,
};

const MOST_FAILURES: usize = 3;

#[derive(Default)]
pub struct Repeats {
    /// How often each call has failed since anything last changed.
    failures: HashMap<String, usize>,
    /// Calls that may have changed something. Making one again is no news.
    done: HashSet<String>,
    stuck_on: Option<String>,
}

impl Repeats {
    pub fn note(&mut self, call: &ToolCall, Passed { outcome, tier }: Passed) {
        match outcome {
            // A test that fails again after an edit is work, not a loop.
            Outcome::Ok if tier > Some(Tier::ReadOnly) && self.done.insert(call.fingerprint()) => {
                self.failures.clear()
            }
            Outcome::Ok | Outcome::Interrupted => {}
            Outcome::Failed | Outcome::Denied | Outcome::Refused => {
                let failures = self.failures.entry(call.fingerprint()).or_default();
                *failures += 1;
                if *failures == MOST_FAILURES {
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
