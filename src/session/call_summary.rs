//! A summary of a conversation's calls, which a compaction passes on to the model.

use super::CallRecord;
use crate::{
    text::{self, RecentSet},
    types::Outcome,
};

/// How many names each list keeps, which is more than a compaction has room for.
const MAX_NAMES: usize = 500;

/// The files that calls recently changed and read, and other facts that should survive a
/// compaction.
#[derive(Clone, Default)]
pub struct CallSummary {
    pub changed: RecentSet<MAX_NAMES>,
    pub read: RecentSet<MAX_NAMES>,
    /// Where outside content came from.
    pub sources: RecentSet<MAX_NAMES>,
    /// The tool and subject of the calls that were not approved.
    pub denied: RecentSet<MAX_NAMES>,
    /// The steps from the latest call to the `plan` tool.
    pub checklist: Option<String>,
}

impl CallSummary {
    /// Adds one call to the summary.
    pub(super) fn add(&mut self, call: &CallRecord) {
        for change in
            call.changes.iter().take(MAX_NAMES).rev().filter(|change| change.is_of_a_file())
        {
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
