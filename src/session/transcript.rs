//! The conversation at one instant. It holds what the next request needs, and the log on disk the rest.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use super::{CallSummary, Compaction, Record};
use crate::types::Message;

/// How many records of a resumed session are shown again.
const REPLAYED: usize = 40;

/// A record's number in its log. The first is 0, and a rewind frees none.
pub type Position = usize;

#[derive(Clone, Default)]
pub struct Transcript {
    compaction: Option<Arc<Compaction>>,
    /// What the model gets whole.
    kept: Vec<(Position, Arc<Record>)>,
    latest: VecDeque<Arc<Record>>,
    last_answer: Option<Arc<Record>>,
    /// That of the next record.
    pub end: Position,
    /// The tokens that the provider last counted, and the bytes of what has been added since.
    pub last_count: Option<(u64, usize)>,
    /// What the model was last told.
    pub is_planning: bool,
    pub said: Vec<Said>,
    pub call_summary: CallSummary,
}

/// The user's own words, which outlast a compaction.
#[derive(Clone)]
pub struct Said {
    pub position: Position,
    pub time: Timestamp,
    pub text: String,
    pub opens_turn: bool,
}

impl Transcript {
    pub(super) fn take_in(&mut self, position: Position, record: &Arc<Record>) {
        self.end = position + 1;
        self.count(record);
        match &**record {
            Record::User { time, text, .. } | Record::Steer { time, text } => {
                let opens_turn = matches!(**record, Record::User { .. });
                self.said.push(Said { position, time: *time, text: text.clone(), opens_turn });
            }
            Record::Assistant(reply) if !reply.text.trim().is_empty() => {
                self.last_answer = Some(record.clone())
            }
            Record::Planning { is_on } => self.is_planning = *is_on,
            Record::Compact(compaction) => {
                self.kept.retain(|(position, _)| *position >= compaction.kept_from);
                self.compaction = Some(compaction.clone());
            }
            other => {
                if let Some(call) = other.call() {
                    self.call_summary.note(call);
                }
            }
        }
        // A reply with nothing in it is no message, but still answers one.
        let is_kept = record.message().is_some() || matches!(**record, Record::Assistant(_));
        self.kept.extend(is_kept.then(|| (position, record.clone())));
        if is_kept || record.call().is_some() {
            self.latest.push_back(record.clone());
            self.latest.drain(..self.latest.len().saturating_sub(REPLAYED));
        }
    }

    fn count(&mut self, record: &Record) {
        self.last_count = match record {
            Record::Compact(_) | Record::Model { .. } => None,
            Record::Assistant(reply) if reply.usage.input_tokens > 0 => {
                Some((reply.usage.input_tokens.saturating_add(reply.usage.output_tokens), 0))
            }
            other => self.last_count.map(|(tokens, since)| (tokens, since + other.bytes())),
        };
    }

    /// Those that the model gets whole.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.placed().map(|(_, record)| record)
    }

    pub fn placed(&self) -> impl DoubleEndedIterator<Item = (Position, &Record)> {
        self.kept.iter().map(|(position, record)| (*position, &**record))
    }

    /// The last few that a person would have seen, whatever has been compacted.
    pub fn latest(&self) -> impl Iterator<Item = &Record> {
        self.latest.iter().map(Arc::as_ref)
    }

    /// Where the user's last message is, while the model has not replied to it.
    pub fn unanswered(&self) -> Option<Position> {
        let (position, last) = self
            .placed()
            .rfind(|(_, record)| matches!(record, Record::User { .. } | Record::Assistant(_)))?;
        matches!(last, Record::User { .. }).then_some(position)
    }

    /// The size of that message with what it names.
    pub fn unanswered_bytes(&self) -> usize {
        let start = self.unanswered().unwrap_or(self.end);
        let own = self.placed().rev().take_while(|(position, _)| *position >= start);
        own.map(|(_, record)| record.bytes()).sum()
    }

    pub fn compaction(&self) -> Option<&Compaction> {
        self.compaction.as_deref()
    }

    pub fn messages(&self) -> Vec<Message<'_>> {
        let kept = self.records().filter_map(Record::message);
        self.compaction().map(Compaction::message).into_iter().chain(kept).collect()
    }

    pub fn last_answer(&self) -> Option<&str> {
        match self.last_answer.as_deref()? {
            Record::Assistant(reply) => Some(&reply.text),
            _ => None,
        }
    }
}
