//! Making a conversation fit the model's context window, before a request and after a rejection.

use super::{
    Agent, CompactionTrigger,
    drop_results::{BATCH_BYTES, KEPT_BYTES},
    window,
};
use crate::{
    error::{Error, ErrorKind, Result},
    gate::Turn,
    protocol::Event,
    session::{Record, RequestStart},
    text,
    tools::ToolSnapshot,
    types::Reply,
};

/// How often the results that the model has not yet seen may be halved for one request.
const MAX_HALVINGS: usize = 3;

impl Agent<'_> {
    /// Gets the model's next reply. It shrinks a conversation that is about to outgrow the context
    /// window, or that the provider rejects as too long.
    pub(super) async fn fit_and_reply(&self, turn: &Turn, tools: &ToolSnapshot) -> Result<Reply> {
        let start = self.request_start(turn, tools)?;
        let fixed_bytes = start.bytes();
        let used = || window::tokens_used(fixed_bytes, &turn.session.transcript());
        self.drop_old_results(&turn.session, KEPT_BYTES, BATCH_BYTES)?;
        let mut tokens = used();
        if tokens > window::ALWAYS_FITS {
            turn.cancel.run_until_cancelled(self.model.fetch_context_window()).await;
        }
        self.check_that_the_message_fits(turn, fixed_bytes)?;
        let threshold = self.model.working_window().map_or(u64::MAX, window::compaction_threshold);
        if tokens > threshold {
            let room = self.room_in_bytes();
            self.drop_old_results(&turn.session, KEPT_BYTES.min(room / 5), room / 8)?;
            // With only a little room gained, the cache would be lost again within a few steps.
            if used() > threshold / 4 * 3 {
                self.compact_in_turn(turn, tools, CompactionTrigger::NearlyFull).await?;
            }
            tokens = used();
        }
        self.ask.emit(Event::Context(tokens));
        match self.reply(turn, &start, true).await {
            Err(error) if self.may_be_an_overflow(turn, &error, tokens) => {
                self.shrink_and_reply(turn, tools, &start, error, tokens).await
            }
            reply => reply,
        }
    }

    /// Fails if the user's message alone is too long, because no compaction can help with that.
    fn check_that_the_message_fits(&self, turn: &Turn, fixed_bytes: usize) -> Result<()> {
        let unanswered = text::estimate_tokens(turn.session.transcript().unanswered_bytes());
        // The instructions and the tools are in every request. If they alone are too large, the
        // message is not to blame.
        let fixed = text::estimate_tokens(fixed_bytes);
        let room =
            self.model.context_window().map(|window| window.checked_sub(fixed).unwrap_or(window));
        let Some(room) = room.filter(|&room| unanswered > room) else { return Ok(()) };
        let (size, room) = (text::thousands(unanswered), text::thousands(room));
        let problem = format!(
            "the message has about {size} tokens, and the model's context window has room for {room}"
        );
        Err(Error::new(ErrorKind::TooLong, problem))
    }

    /// Whether a smaller request might succeed. Servers word an overflow in many ways, so any
    /// rejection counts if the conversation worked until it grew to a size that may not fit.
    fn may_be_an_overflow(&self, turn: &Turn, error: &Error, tokens: u64) -> bool {
        match error.kind {
            ErrorKind::TooLong | ErrorKind::TooManyBytes => true,
            ErrorKind::Rejected => {
                let name = self.model.name().to_string();
                let is_own_reply = |record: &Record| matches!(record, Record::Assistant(reply) if reply.model == name);
                tokens
                    > self.model.context_window().map_or(window::ALWAYS_FITS, |window| window / 2)
                    && turn.session.transcript().records().any(is_own_reply)
            }
            _ => false,
        }
    }

    /// Shrinks the conversation step by step until the server accepts it. If it never does, the
    /// conversation is put back as it was.
    async fn shrink_and_reply(
        &self,
        turn: &Turn,
        tools: &ToolSnapshot,
        start: &RequestStart,
        mut rejection: Error,
        tokens: u64,
    ) -> Result<Reply> {
        let session = &turn.session;
        // A guess must not cost the conversation, so first see whether the server was only unlucky.
        if rejection.kind == ErrorKind::Rejected {
            match self.reply(turn, start, true).await {
                Err(error) if error.kind == ErrorKind::Rejected => {}
                reply => return reply,
            }
        }
        let before = session.transcript().end;
        let window = tokens.max(window::ALWAYS_FITS);
        // The requests for a summary must fit too.
        let smaller = self.model.with_context_window(window);
        let agent = Agent { model: &smaller, ..*self };
        for step in 0..2 + MAX_HALVINGS {
            let has_shrunk = match step {
                0 => self.drop_old_results(session, 0, agent.room_in_bytes() / 8)?,
                1 => agent
                    .compact_in_turn(turn, tools, CompactionTrigger::Overflow)
                    .await
                    .unwrap_or(false),
                _ => self.halve_unseen_results(session)?,
            };
            if !has_shrunk {
                continue;
            }
            match self.reply(turn, start, true).await {
                Ok(reply) => {
                    if rejection.kind != ErrorKind::TooManyBytes {
                        self.model.lower_context_window(window);
                    }
                    return Ok(reply);
                }
                Err(error) if error.kind == rejection.kind => {}
                Err(error) => {
                    rejection = error;
                    break;
                }
            }
        }
        if session.transcript().end > before {
            session.rewind(before)?;
        }
        Err(rejection)
    }

    /// Compacts the conversation, and repeats the updates that were lost with its older part. If the
    /// model declines, the conversation goes on whole.
    async fn compact_in_turn(
        &self,
        turn: &Turn,
        tools: &ToolSnapshot,
        trigger: CompactionTrigger<'_>,
    ) -> Result<bool> {
        match turn.cancel.run_until_cancelled(self.compact(turn, trigger)).await {
            Some(Ok(true)) => self.request_start(turn, tools).map(|_| true),
            Some(Err(error)) if error.kind == ErrorKind::Declined => {
                self.ask.warn(error.to_string());
                Ok(false)
            }
            other => other.unwrap_or(Ok(false)),
        }
    }
}
