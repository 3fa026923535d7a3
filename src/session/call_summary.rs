//! What a conversation's calls have come to, for a compaction to hand on.

use super::CallRecord;
use crate::{
    text::{self, Recent},
    types::Outcome,
};

/// More than a compaction has room to name.
const MOST: usize = 500;

#[derive(Clone, Default)]
pub struct CallSummary {
    pub changed: Recent<MOST>,
    pub read: Recent<MOST>,
    /// Where outside content came from.
    pub sources: Recent<MOST>,
    pub denied: Recent<MOST>,
    pub checklist: Option<String>,
}

impl CallSummary {
    pub(super) fn note(&mut self, call: &CallRecord) {
        for change in call.changes.iter().take(MOST).rev().filter(|change| change.is_of_a_file()) {
            self.changed.insert(&change.path);
        }
        let origin = call.result.origin();
        match (call.outcome, &*call.tool) {
            (Outcome::Ok, "read_file") => _ = self.read.insert(&call.subject),
            (Outcome::Ok, "plan") => {
                self.checklist = call.arguments["steps"].as_str().map(String::from)
            }
            (Outcome::Denied, tool) => {
                self.denied.insert(&format!("{tool} {}", text::clip(&call.subject, 80)));
            }
            _ => {}
        }
        if call.outcome == Outcome::Ok && origin.is_outside() {
            self.sources.insert(&origin.to_string());
        }
    }
}
