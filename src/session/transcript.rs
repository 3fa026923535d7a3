//! The conversation at one instant.

use std::sync::Arc;

use super::{Compaction, Record};
use crate::event::Message;

pub struct Transcript(pub(super) Arc<Vec<Arc<Record>>>);

impl Transcript {
    /// With those that a compaction stands for, which in an open session are [thinned](Record::thinned).
    pub fn records(&self) -> &[Arc<Record>] {
        &self.0
    }

    /// The size of the user's last message with what it names, while the model has not replied to it.
    pub fn unanswered_bytes(&self) -> usize {
        let records = self.unanswered().map_or(&[][..], |index| &self.0[index..]);
        records
            .iter()
            .filter(|record| !matches!(***record, Record::Compact(_)))
            .filter_map(|record| record.message())
            .map(|message| message.bytes())
            .sum()
    }

    /// The index of that message.
    pub fn unanswered(&self) -> Option<usize> {
        let index = self
            .0
            .iter()
            .rposition(|record| matches!(**record, Record::User { .. } | Record::Assistant(_)))?;
        matches!(*self.0[index], Record::User { .. }).then_some(index)
    }

    pub fn compaction(&self) -> Option<&Compaction> {
        self.0.iter().rev().find_map(|record| {
            if let Record::Compact(compaction) = &**record { Some(&**compaction) } else { None }
        })
    }

    /// The index of the first record that the model still gets whole.
    pub fn kept_from(&self) -> usize {
        self.compaction().map_or(0, |compaction| compaction.kept_from.min(self.0.len()))
    }

    pub fn messages(&self) -> Vec<Message<'_>> {
        let kept = self.0[self.kept_from()..].iter().filter_map(|record| record.message());
        self.compaction().map(Compaction::message).into_iter().chain(kept).collect()
    }

    /// The tokens that the provider last counted, and the bytes of what has been added since.
    pub fn last_count(&self) -> Option<(u64, usize)> {
        let mut since = 0;
        for record in self.0.iter().rev() {
            match &**record {
                Record::Compact(_) | Record::Model { .. } => break,
                Record::Assistant(reply) if reply.usage.input_tokens > 0 => {
                    return Some((
                        reply.usage.input_tokens.saturating_add(reply.usage.output_tokens),
                        since,
                    ));
                }
                other => since += other.message().map_or(0, |message| message.bytes()),
            }
        }
        None
    }

    pub fn last_answer(&self) -> Option<&str> {
        self.0.iter().rev().find_map(|record| match &**record {
            Record::Assistant(reply) if !reply.text.trim().is_empty() => Some(reply.text.as_str()),
            _ => None,
        })
    }
}
