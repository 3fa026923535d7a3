//! The part of a conversation that is kept in memory: what the next request needs.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{CallRecord, CallSummary, Compaction, Record, RequestStart, SeenFile, ShortenedResult};
use crate::types::{Message, ToolCall};

/// How many records of a resumed session are shown again.
const REPLAYED_RECORDS: usize = 40;

/// A record's index in its log, starting at 0. A rewind does not free any for reuse.
pub type LogPosition = usize;

/// A snapshot of the conversation as the model sees it: the latest compaction, and the records
/// after it.
///
/// Rewound records are absent. Compacted ones remain only in the log on disk, except for the user's
/// messages, a summary of the calls, and the last few records for display.
#[derive(Clone, Default)]
pub struct Transcript {
    /// `None` until the first request.
    pub request_start: Option<Arc<RequestStart>>,
    /// For each topic that has changed since that start, the position and digest of its last update.
    updates: HashMap<String, (LogPosition, String)>,
    compaction: Option<Arc<Compaction>>,
    /// The records that the model gets in full.
    kept: Vec<(LogPosition, Arc<Record>)>,
    latest: VecDeque<Arc<Record>>,
    last_answer: Option<Arc<Record>>,
    /// The position that the next record will have.
    pub end: LogPosition,
    /// The tokens that the provider last counted, and the bytes that have been added since.
    pub token_count: Option<(u64, usize)>,
    /// Whether the model was last told that plan mode is on.
    pub is_planning: bool,
    pub user_messages: Vec<UserMessage>,
    pub call_summary: CallSummary,
    /// Every skill with hooks that has been loaded, even if compaction has dropped its text.
    pub skills_with_hooks: BTreeSet<String>,
    /// The last version of each file that the model has seen, the most recent last.
    pub seen_files: Vec<SeenFile>,
    /// The files that the latest step has read, which the model is about to see.
    pub read_in_this_step: Vec<SeenFile>,
}

/// A message from the user, which is kept even after a compaction.
#[derive(Clone)]
pub struct UserMessage {
    pub position: LogPosition,
    pub time: Timestamp,
    pub text: String,
    /// False for a message that was sent during a turn.
    pub opens_turn: bool,
}

impl Transcript {
    /// Adds the record at `position`.
    pub(super) fn apply(&mut self, position: LogPosition, record: &Arc<Record>) {
        self.end = position + 1;
        self.update_token_count(record);
        match &**record {
            Record::User { time, text, .. } | Record::Steer { time, text } => {
                let opens_turn = matches!(**record, Record::User { .. });
                self.user_messages.push(UserMessage {
                    position,
                    time: *time,
                    text: text.clone(),
                    opens_turn,
                });
            }
            Record::Assistant(reply) if !reply.text.trim().is_empty() => {
                self.last_answer = Some(record.clone())
            }
            Record::Planning { is_on } => self.is_planning = *is_on,
            Record::SkillHooks { skill } => _ = self.skills_with_hooks.insert(skill.clone()),
            Record::RequestStart(start) => {
                self.request_start = Some(start.clone());
                // The updates to an earlier start would contradict this one.
                self.kept.retain(|(_, record)| !matches!(**record, Record::Update { .. }));
                self.updates.clear();
            }
            Record::Update { topic, digest, .. } => {
                self.updates.insert(topic.clone(), (position, digest.clone()));
            }
            Record::Shortened { results } => {
                let latest = results.iter().map(|result| result.position).max();
                for result in results {
                    self.shorten(result, Some(result.position) == latest);
                }
            }
            Record::Compact(compaction) => {
                self.updates.retain(|_, (position, _)| *position >= compaction.kept_from);
                self.kept.retain(|(position, _)| *position >= compaction.kept_from);
                self.compaction = Some(compaction.clone());
            }
            other => {
                if let Some(call) = other.call() {
                    self.call_summary.add(call);
                }
            }
        }
        self.update_seen_files(record);
        // An empty reply is not sent to the model, but it still counts as answering the user.
        let is_kept = record.message().is_some() || matches!(**record, Record::Assistant(_));
        if is_kept {
            self.kept.push((position, record.clone()));
        }
        if is_kept || record.call().is_some() {
            self.latest.push_back(record.clone());
            self.latest.drain(..self.latest.len().saturating_sub(REPLAYED_RECORDS));
        }
    }

    fn update_seen_files(&mut self, record: &Record) {
        let newly_seen = match record {
            // The model sees what it has read only with its next request.
            Record::Result(call) if call.changes.is_empty() => {
                return self.read_in_this_step.extend_from_slice(&call.seen);
            }
            Record::Result(call) | Record::Fetched(call) => {
                self.read_in_this_step
                    .retain(|read| call.seen.iter().all(|newer| newer.path != read.path));
                call.seen.clone()
            }
            Record::Assistant(_) | Record::User { .. } => {
                std::mem::take(&mut self.read_in_this_step)
            }
            _ => return,
        };
        for file in newly_seen {
            self.seen_files.retain(|earlier| earlier.path != file.path);
            self.seen_files.push(file);
        }
    }

    fn shorten(
        &mut self,
        ShortenedResult { position, content }: &ShortenedResult,
        ends_dropped_batch: bool,
    ) {
        if let Ok(index) = self.kept.binary_search_by_key(position, |(position, _)| *position)
            && let Record::Result(call) = &*self.kept[index].1
        {
            let result = call.result.shortened_to(content);
            self.kept[index].1 =
                Arc::new(Record::Result(CallRecord { result, ends_dropped_batch, ..call.clone() }));
        }
    }

    /// Returns the digest of the last update on `topic` that the model can still see.
    pub fn last_update(&self, topic: &str) -> Option<&str> {
        self.updates.get(topic).map(|(_, digest)| &**digest)
    }

    /// Returns the position of the model's last reply. It has not yet seen the results after that.
    pub fn last_reply_position(&self) -> LogPosition {
        let last =
            self.with_positions().rfind(|(_, record)| matches!(record, Record::Assistant(_)));
        last.map_or(0, |(position, _)| position)
    }

    fn update_token_count(&mut self, record: &Record) {
        self.token_count = match record {
            Record::Compact(_) | Record::Model { .. } | Record::Shortened { .. } => None,
            Record::Assistant(reply) if reply.usage.input_tokens > 0 => {
                Some((reply.usage.input_tokens.saturating_add(reply.usage.output_tokens), 0))
            }
            other => self.token_count.map(|(tokens, since)| (tokens, since + other.bytes())),
        };
    }

    /// Returns the records that the model gets in full.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.with_positions().map(|(_, record)| record)
    }

    /// Returns the same records as [`Self::records`], each with its position.
    pub fn with_positions(&self) -> impl DoubleEndedIterator<Item = (LogPosition, &Record)> {
        self.kept.iter().map(|(position, record)| (*position, &**record))
    }

    /// Returns those of [`Self::records`] that are at `start` or after it.
    pub fn records_from(&self, start: LogPosition) -> impl DoubleEndedIterator<Item = &Record> {
        let first = self.kept.partition_point(|(position, _)| *position < start);
        self.kept[first..].iter().map(|(_, record)| &**record)
    }

    /// Returns the last few messages and calls, even if compacted, to show when the session is
    /// resumed.
    pub fn latest(&self) -> impl Iterator<Item = &Record> {
        self.latest.iter().map(Arc::as_ref)
    }

    /// Returns the position of the user's last message, if the model has not replied to it.
    pub fn unanswered(&self) -> Option<LogPosition> {
        let (position, last) = self
            .with_positions()
            .rfind(|(_, record)| matches!(record, Record::User { .. } | Record::Assistant(_)))?;
        matches!(last, Record::User { .. }).then_some(position)
    }

    /// Returns the calls of the model's last reply that have no result.
    pub fn unanswered_calls(&self) -> Vec<&ToolCall> {
        let mut unanswered = Vec::new();
        for record in self.records() {
            match record {
                Record::Assistant(reply) => unanswered = reply.calls.iter().collect(),
                Record::Result(result) => unanswered.retain(|call| call.id != result.id),
                _ => {}
            }
        }
        unanswered
    }

    /// Returns the size of the unanswered message, including the files and resources that it
    /// mentions.
    pub fn unanswered_bytes(&self) -> usize {
        let start = self.unanswered().unwrap_or(self.end);
        self.records_from(start).map(Record::bytes).sum()
    }

    /// Returns the latest compaction.
    pub fn compaction(&self) -> Option<&Compaction> {
        self.compaction.as_deref()
    }

    /// Returns the messages for the next request.
    pub fn messages(&self) -> Vec<Message<'_>> {
        let kept = self.records().filter_map(Record::message);
        self.compaction().map(Compaction::message).into_iter().chain(kept).collect()
    }

    /// Returns the text of the model's latest reply that had any.
    pub fn last_answer(&self) -> Option<&str> {
        match self.last_answer.as_deref()? {
            Record::Assistant(reply) => Some(&reply.text),
            _ => None,
        }
    }
}
