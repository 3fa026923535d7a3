//! The turn: build the request, stream the reply, pass each call through the gate, repeat.

mod compact;
mod prompt;
mod repeats;
pub mod window;

use std::sync::{Arc, Mutex};

pub use compact::Occasion;
pub use prompt::system_prompt;

use crate::{
    error::{Error, Kind, Result},
    gate::{Gate, Turn},
    model::{Draft, Model, Request},
    protocol::{Answer, Ask, Event, Preview, Question},
    session::{Record, TurnEnding},
    sync::Locked,
    text,
    tools::{Registry, Snapshot},
    types::Reply,
};
use repeats::Repeats;

/// The loop of one turn, with all that it works with.
pub struct Agent<'a> {
    pub model: &'a Model,
    pub tools: &'a Registry,
    pub gate: &'a Arc<Gate>,
    pub ask: &'a Ask,
    pub max_steps: usize,
    /// What the user has said since the last step.
    pub steering: &'a Mutex<Vec<String>>,
}

impl Agent<'_> {
    /// Carries on from the user's message, which is the last thing in the turn's session.
    pub async fn run(&self, turn: &Arc<Turn>, system: &str) -> Result<TurnEnding> {
        let mut repeats = Repeats::default();
        let mut steps = 0;
        loop {
            let tools = self.tools.snapshot(&turn.session, &turn.role);
            let reply = self.reply_in_window(turn, system, &tools).await?;
            let (calls, cut_short) = (reply.calls.clone(), reply.cut_short.clone());
            let written = turn.session.append(Record::Assistant(reply));
            // What cannot be recorded does not run, and every call still gets a result.
            if written.is_err() {
                turn.cancel.cancel();
            }
            let with_tools = Vec::from_iter(calls.iter().map(|call| (call, tools.get(&call.name))));
            let endings = self.gate.make_models_calls(turn, &with_tools).await;
            for (call, passed) in calls.iter().zip(written.and(endings)?) {
                repeats.note(call, passed);
            }
            steps += 1;
            if calls.is_empty() {
                return Ok(cut_short.map_or(TurnEnding::Answered, TurnEnding::Stopped));
            }
            self.take_steering(turn)?;
            if let Some(stuck) = repeats.stuck() {
                return self.wrap_up(turn, system, stuck).await;
            }
            if steps % self.max_steps == 0 && !self.may_go_on(turn, steps).await {
                return self
                    .wrap_up(
                        turn,
                        system,
                        format!(
                            "it reached the limit of {} (--max-steps)",
                            text::count(steps, "step")
                        ),
                    )
                    .await;
            }
        }
    }

    fn take_steering(&self, turn: &Turn) -> Result<()> {
        while !turn.cancel.is_cancelled() && !self.steering.locked().is_empty() {
            let text = self.steering.locked().remove(0);
            self.ask.emit(Event::Said(text.clone()));
            turn.session.append(Record::Steer { time: jiff::Timestamp::now(), text })?;
        }
        Ok(())
    }

    /// Compacts a conversation that is about to outgrow the window, or that the provider says has.
    async fn reply_in_window(&self, turn: &Turn, system: &str, tools: &Snapshot) -> Result<Reply> {
        let fixed_bytes = window::fixed_bytes(system, tools);
        let used = || window::tokens_used(fixed_bytes, &turn.session.transcript());
        let compact = async |occasion| {
            turn.cancel
                .run_until_cancelled(self.compact(&turn.session, occasion))
                .await
                .unwrap_or(Ok(false))
        };
        let mut tokens = used();
        if tokens > window::ALWAYS_FITS {
            turn.cancel.run_until_cancelled(self.model.learn_window()).await;
        }
        let unanswered = text::tokens(turn.session.transcript().unanswered_bytes());
        // The instructions and the tools are in every request. If they alone are too much, the message is not to blame.
        let fixed = text::tokens(fixed_bytes);
        let room =
            self.model.context_window().map(|window| window.checked_sub(fixed).unwrap_or(window));
        if let Some(room) = room.filter(|&room| unanswered > room) {
            let (own, room) = (text::thousands(unanswered), text::thousands(room));
            return Err(Error::new(
                Kind::TooLong,
                format!(
                    "the message has about {own} tokens, and the model's window has room for {room}"
                ),
            ));
        }
        if self.model.context_window().is_some_and(|window| tokens > window::compacts_at(window))
            && compact(Occasion::Filling).await?
        {
            tokens = used();
        }
        self.ask.emit(Event::Context(tokens));
        let reply = match self.reply(turn, system, tools, true).await {
            Err(error) if error.kind == Kind::TooLong => {
                self.model.window_is_below(tokens.max(window::ALWAYS_FITS));
                if compact(Occasion::Overflow).await? {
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

    /// Text that was shown before an interruption or a failure stays in the conversation.
    async fn reply(
        &self,
        turn: &Turn,
        system: &str,
        tools: &Snapshot,
        may_call: bool,
    ) -> Result<Reply> {
        let transcript = turn.session.transcript();
        let system = &format!("{system}{}", tools.instructions());
        let (messages, session) = (&transcript.messages(), turn.session.id());
        let request = Request { system, messages, tools: &tools.specs(), may_call, session };
        let mut draft = Draft::new(self.ask, Some(&turn.session));
        let reply = turn.cancel.run_until_cancelled(self.model.reply(&request, &mut draft)).await;
        let reply = reply.unwrap_or_else(|| Err(Error::interrupted()));
        if reply.is_err() && !draft.text.is_empty() {
            let (model, cut_short) = (self.model.name().to_string(), Some("interrupted".into()));
            turn.session.append(Record::Assistant(Reply {
                model,
                text: draft.text,
                cut_short,
                ..Reply::default()
            }))?;
        }
        reply
    }

    async fn may_go_on(&self, turn: &Turn, steps: usize) -> bool {
        let heading =
            vec![format!("{} so far", text::count(steps, "step")), format!("agent {}", turn.role)];
        let preview = Preview::Fields(vec![(
            "allows".into(),
            format!("another {}", text::count(self.max_steps, "step")),
        )]);
        let question =
            Question::yes_or_no("go on?", heading, "it has reached --max-steps", preview);
        turn.cancel.run_until_cancelled(self.ask.ask(question)).await == Some(Answer::Once)
    }

    /// Asks the model where things stand. The ending says that the turn was stopped, whatever it answers.
    async fn wrap_up(&self, turn: &Turn, system: &str, why: String) -> Result<TurnEnding> {
        if turn.cancel.is_cancelled() {
            return Ok(TurnEnding::Interrupted);
        }
        let text = format!(
            "[weir has stopped this turn: {why}. Call no more tools. Tell the user what is done and what is not.]"
        );
        turn.session.append(Record::Note { text })?;
        match self.reply(turn, system, &self.tools.snapshot(&turn.session, &turn.role), false).await
        {
            Ok(reply) => {
                turn.session.append(Record::Assistant(Reply { calls: Vec::new(), ..reply }))?
            }
            Err(error) if error.kind == Kind::Interrupted => return Err(error),
            Err(error) => self.ask.warn(error.to_string()),
        }
        Ok(TurnEnding::Stopped(why))
    }
}
