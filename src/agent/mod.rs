//! The turn loop: build the request, stream the reply, pass each call through the gate, and repeat.

mod compact;
mod prompt;
mod repeats;
pub mod window;

use std::sync::{Arc, Mutex};

pub use compact::CompactionTrigger;
pub use prompt::system_prompt;

use crate::{
    error::{Error, ErrorKind, Result},
    gate::{Gate, Turn},
    model::{Model, ModelRequest, ReplyDraft},
    protocol::{Answer, Ask, Event, Preview, Question},
    session::{Record, TurnEnding},
    sync::Locked,
    text,
    tools::{ToolRegistry, ToolSnapshot},
    types::Reply,
};
use repeats::RepeatedFailures;

/// The loop that runs one turn, with the model, the tools and the gate that it uses.
///
/// It borrows everything from a conversation, and is created anew for each turn. The agents that
/// the user configures are a different type, in [`crate::config`].
pub struct Agent<'a> {
    pub model: &'a Model,
    pub tools: &'a ToolRegistry,
    pub gate: &'a Arc<Gate>,
    pub ask: &'a Ask,
    /// The number of steps after which the user is asked whether to continue.
    pub max_steps: usize,
    /// The messages that the user has sent since the last step.
    pub steering: &'a Mutex<Vec<String>>,
}

impl Agent<'_> {
    /// Runs steps until the model answers without a call, or the turn is stopped. The user's
    /// message must already be the last record in the turn's session.
    pub async fn run(&self, turn: &Arc<Turn>, system: &str) -> Result<TurnEnding> {
        let mut repeats = RepeatedFailures::default();
        let mut steps = 0;
        loop {
            let tools = self.tools.snapshot(&turn.session, &turn.role);
            let reply = self.compact_and_reply(turn, system, &tools).await?;
            let (calls, cut_short) = (reply.calls.clone(), reply.cut_short.clone());
            let written = turn.session.append(Record::Assistant(reply));
            // Calls that cannot be recorded do not run, but each still gets a result.
            if written.is_err() {
                turn.cancel.cancel();
            }
            let with_tools = Vec::from_iter(calls.iter().map(|call| (call, tools.get(&call.name))));
            let outcomes = self.gate.run_model_calls(turn, &with_tools).await;
            for (call, outcome) in calls.iter().zip(written.and(outcomes)?) {
                repeats.record(call, outcome);
            }
            steps += 1;
            if calls.is_empty() {
                return Ok(cut_short.map_or(TurnEnding::Answered, TurnEnding::Stopped));
            }
            self.append_steering(turn)?;
            if let Some(why) = repeats.reason_to_stop() {
                return self.wrap_up(turn, system, why).await;
            }
            if steps % self.max_steps == 0 && !self.ask_to_continue(turn, steps).await {
                let limit = text::count(steps, "step");
                let why = format!("it reached the limit of {limit} (--max-steps)");
                return self.wrap_up(turn, system, why).await;
            }
        }
    }

    fn append_steering(&self, turn: &Turn) -> Result<()> {
        while !turn.cancel.is_cancelled() && !self.steering.locked().is_empty() {
            let text = self.steering.locked().remove(0);
            self.ask.emit(Event::UserMessage(text.clone()));
            turn.session.append(Record::Steer { time: jiff::Timestamp::now(), text })?;
        }
        Ok(())
    }

    /// Gets the model's next reply. It compacts a conversation that is about to outgrow the context
    /// window, or that the provider rejects as too long.
    async fn compact_and_reply(
        &self,
        turn: &Turn,
        system: &str,
        tools: &ToolSnapshot,
    ) -> Result<Reply> {
        let fixed_bytes = window::fixed_bytes(system, tools);
        let used = || window::tokens_used(fixed_bytes, &turn.session.transcript());
        let compact = async |trigger| {
            let compacting = self.compact(&turn.session, trigger);
            turn.cancel.run_until_cancelled(compacting).await.unwrap_or(Ok(false))
        };
        let mut tokens = used();
        if tokens > window::ALWAYS_FITS {
            turn.cancel.run_until_cancelled(self.model.fetch_context_window()).await;
        }
        let unanswered = text::estimate_tokens(turn.session.transcript().unanswered_bytes());
        // The instructions and the tools are in every request. If they alone are too large, the
        // message is not to blame.
        let fixed = text::estimate_tokens(fixed_bytes);
        let room =
            self.model.context_window().map(|window| window.checked_sub(fixed).unwrap_or(window));
        if let Some(room) = room.filter(|&room| unanswered > room) {
            let (size, room) = (text::thousands(unanswered), text::thousands(room));
            let problem = format!(
                "the message has about {size} tokens, and the model's context window has room for {room}"
            );
            return Err(Error::new(ErrorKind::TooLong, problem));
        }
        if self
            .model
            .context_window()
            .is_some_and(|window| tokens > window::compaction_threshold(window))
            && compact(CompactionTrigger::NearlyFull).await?
        {
            tokens = used();
        }
        self.ask.emit(Event::Context(tokens));
        let reply = match self.reply(turn, system, tools, true).await {
            Err(error) if error.kind == ErrorKind::TooLong => {
                self.model.lower_context_window(tokens.max(window::ALWAYS_FITS));
                if compact(CompactionTrigger::Overflow).await? {
                    self.reply(turn, system, tools, true).await
                } else {
                    Err(error)
                }
            }
            reply => reply,
        };
        turn.set_result_limit(window::result_limit(self.model.context_window()));
        reply
    }

    /// Streams one reply. Text that was shown before an interruption or a failure stays in the
    /// conversation.
    async fn reply(
        &self,
        turn: &Turn,
        system: &str,
        tools: &ToolSnapshot,
        may_call: bool,
    ) -> Result<Reply> {
        let transcript = turn.session.transcript();
        let system = &format!("{system}{}", tools.instructions());
        let messages = &transcript.messages();
        let session = turn.session.id();
        let request = ModelRequest { system, messages, tools: &tools.specs(), may_call, session };
        let mut draft = ReplyDraft::new(self.ask, Some(&turn.session));
        let reply = turn.cancel.run_until_cancelled(self.model.reply(&request, &mut draft)).await;
        let reply = reply.unwrap_or_else(|| Err(Error::interrupted()));
        if reply.is_err() && !draft.text.is_empty() {
            let model = self.model.name().to_string();
            let cut_short = Some("interrupted".into());
            let partial = Reply { model, text: draft.text, cut_short, ..Reply::default() };
            turn.session.append(Record::Assistant(partial))?;
        }
        reply
    }

    async fn ask_to_continue(&self, turn: &Turn, steps: usize) -> bool {
        let heading =
            vec![format!("{} so far", text::count(steps, "step")), format!("agent {}", turn.role)];
        let more = format!("another {}", text::count(self.max_steps, "step"));
        let preview = Preview::Fields(vec![("allows".into(), more)]);
        let because = "the turn has reached its limit of steps (--max-steps)";
        let question = Question::yes_or_no("go on?", heading, because, preview);
        turn.cancel.run_until_cancelled(self.ask.ask(question)).await == Some(Answer::Once)
    }

    /// Stops the turn, and asks the model to say what is done and what is not. The turn counts as
    /// stopped whatever the model answers.
    async fn wrap_up(&self, turn: &Turn, system: &str, why: String) -> Result<TurnEnding> {
        if turn.cancel.is_cancelled() {
            return Ok(TurnEnding::Interrupted);
        }
        let text = format!(
            "[weir has stopped this turn: {why}. Call no more tools. Tell the user what is done and what is not.]"
        );
        turn.session.append(Record::Note { text })?;
        let tools = self.tools.snapshot(&turn.session, &turn.role);
        match self.reply(turn, system, &tools, false).await {
            Ok(reply) => {
                turn.session.append(Record::Assistant(Reply { calls: Vec::new(), ..reply }))?
            }
            Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
            Err(error) => self.ask.warn(error.to_string()),
        }
        Ok(TurnEnding::Stopped(why))
    }
}
