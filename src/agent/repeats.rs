//! Detects a model that makes the same call over and over.

use std::collections::{HashMap, VecDeque};

use crate::{
    gate::CallEnding,
    text::{self, RecentSet},
    types::{Outcome, Tier, ToolCall},
};

const MAX_FAILURES: usize = 3;
/// The repeats of a successful call at which the model is told of them. It is not stopped, because
/// it may be waiting for something.
const REPEATS_TO_MENTION: [usize; 4] = [3, 10, 30, 100];
/// How many calls are remembered. A longer loop is not detected.
const REMEMBERED_CALLS: usize = 200;

/// A counter of the identical calls in one turn.
#[derive(Default)]
pub struct RepeatedCalls {
    /// The calls that have failed since anything last changed.
    failures: VecDeque<String>,
    /// The successful calls that may have changed something. Repeating one is not progress.
    changing_calls: RecentSet<REMEMBERED_CALLS>,
    /// How often each call has succeeded with the same result since a file last changed.
    successes: HashMap<String, usize>,
    /// The tool whose call has failed too often.
    stuck_on: Option<String>,
}

impl RepeatedCalls {
    /// Records how a call ended. Returns a note for the model if it keeps getting the same result.
    pub fn record(&mut self, call: &ToolCall, ending: &CallEnding) -> Option<String> {
        self.record_failure(call, ending);
        if !ending.changed.is_empty() || self.successes.len() > REMEMBERED_CALLS {
            self.successes.clear();
        }
        if ending.outcome != Outcome::Ok {
            return None;
        }
        let count = self.successes.entry(call.fingerprint() + &ending.result_digest).or_default();
        *count += 1;
        REPEATS_TO_MENTION.contains(count).then(|| {
            format!("[You have made the same {} call {count} times, with the same result. Unless you are waiting for something, try another way or stop.]", call.name)
        })
    }

    fn record_failure(&mut self, call: &ToolCall, &CallEnding { outcome, tier, .. }: &CallEnding) {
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
