//! Dropping old tool results from the conversation by rule, before anything is summarised.
//!
//! Every request pays for all that the conversation holds, but any change to it costs the cache from
//! there on. So results are dropped seldom, and many at a time.

use super::Agent;
use crate::{
    error::{Error, Result},
    protocol::Event,
    session::{CallRecord, Record, Session, ShortenedResult},
    text,
    types::Origin,
};

/// This much of the latest results stays whole, besides those that the model has not yet seen.
pub const KEPT_BYTES: usize = 40_000;
/// A batch is at least this large, unless the context window needs the room sooner.
pub const BATCH_BYTES: usize = 160_000;
/// A shorter result is not much longer than the line that it would leave.
const MIN_RESULT_BYTES: usize = 400;
/// The tools whose results are instructions, which hold for the rest of the conversation.
const NEVER_DROPPED: [&str; 2] = ["load_skill", "ask_user"];
/// The tools whose results are better asked for again than read from a copy.
const REPEATABLE: [&str; 3] = ["read_file", "list_files", "search"];

impl Agent<'_> {
    /// Drops the results that the model has seen, except the latest `kept_bytes` of them. Returns
    /// false, and does nothing, if that would gain less than `minimum_gain` bytes.
    pub(super) fn drop_old_results(
        &self,
        session: &Session,
        kept_bytes: usize,
        minimum_gain: usize,
    ) -> Result<bool> {
        let transcript = session.transcript();
        let last_reply = transcript.last_reply_position();
        let (mut old, mut total, mut gain) = (Vec::new(), 0, 0);
        for (position, record) in transcript.with_positions().rev() {
            if let Record::Result(call) = record
                && position < last_reply
                && record.bytes() > MIN_RESULT_BYTES
                && !NEVER_DROPPED.contains(&&*call.tool)
            {
                total += record.bytes();
                if total > kept_bytes {
                    gain += record.bytes();
                    old.push((position, call));
                }
            }
        }
        if gain < minimum_gain {
            return Ok(false);
        }
        let mut results = Vec::new();
        for (position, call) in old {
            results.push(ShortenedResult {
                position,
                content: format!(
                    "[Dropped to save space. {}]",
                    self.how_to_get_again(session, call)?
                ),
            });
        }
        let count = results.len();
        drop(transcript);
        session.append(Record::Shortened { results })?;
        self.ask.emit(Event::DroppedResults(count));
        Ok(true)
    }

    /// Halves the long results that the model has not yet seen. This is the last resort, when a
    /// server rejects a request that holds little else. Returns false if there are none.
    pub(super) fn halve_unseen_results(&self, session: &Session) -> Result<bool> {
        let transcript = session.transcript();
        let last_reply = transcript.last_reply_position();
        let mut results = Vec::new();
        for (position, record) in transcript.with_positions() {
            if let Record::Result(call) = record
                && position > last_reply
                && record.bytes() > 5 * MIN_RESULT_BYTES
            {
                let whole = call.result.content();
                let part = text::head_and_tail(whole, whole.len() / 2);
                let content = format!(
                    "{part}\n[Cut to fit the request. {}]",
                    self.how_to_get_again(session, call)?
                );
                results.push(ShortenedResult { position, content });
            }
        }
        let has_any = !results.is_empty();
        if has_any {
            session.append(Record::Shortened { results })?;
        }
        Ok(has_any)
    }

    /// Tells the model how to get a result again. Any call but a read might do harm or give something
    /// else if it were repeated, so its result is saved in a file.
    fn how_to_get_again(&self, session: &Session, call: &CallRecord) -> Result<String> {
        if REPEATABLE.contains(&&*call.tool) {
            return Ok("Repeat the call if you need it.".into());
        }
        let content = call.result.content();
        let path = if *call.result.origin() == Origin::Command {
            let store = session.output_store(self.tools.context().workspace.storage_budget());
            let saved =
                store.create().and_then(|mut file| file.push(content).and_then(|()| file.finish()));
            saved.map_err(|error| Error::failed("cannot save an old result").because(error))?.0
        } else {
            session.save_long_result(content)?
        };
        Ok(format!("It is in {}", path.display()))
    }
}
