//! The turn loop: build the request, stream the reply, pass each call through the gate, and repeat.

mod answer;
mod budget;
mod check;
mod compact;
mod drop_results;
mod fit;
mod instructions;
mod news;
mod output_schema;
mod prompt;
mod repeats;
mod request_start;
mod side_question;
mod touched_paths;
pub mod window;

use std::sync::{Arc, Mutex};

pub use budget::Budget;
pub use check::TurnCheck;
pub use compact::CompactionTrigger;
pub use instructions::{InstructionSources, LoadedInstructions};
pub use news::{NewsTime, tell_news};
pub use output_schema::OutputSchema;
pub use prompt::PromptFacts;
pub use request_start::{new_request_start, tell_of_changed_sections};

use crate::{
    error::{Error, ErrorKind, Result},
    gate::{Gate, Turn},
    model::{Model, ModelRequest, ReplyDraft},
    protocol::{Answer, Ask, Event, Preview, Question},
    session::{PromptSection, Record, RequestStart, Session, TurnEnding},
    sync::Locked,
    text,
    tools::{ToolRegistry, ToolSnapshot},
    types::{Reply, ToolCall, Usage},
};
use answer::HandedBack;
use repeats::RepeatedCalls;

/// The loop that runs one turn, with the model, the tools and the gate that it uses.
///
/// It borrows everything from a conversation, and is created anew for each turn. The agents that
/// the user configures are a different type, in [`crate::config`].
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub model: &'a Model,
    pub tools: &'a ToolRegistry,
    pub gate: &'a Arc<Gate>,
    pub ask: &'a Ask,
    /// Returns the system prompt's sections as they are now.
    pub prompt_sections: &'a (dyn Fn() -> Vec<PromptSection> + Sync),
    pub budget: &'a Budget,
    /// The command that checks the model's changes when it answers.
    pub check: Option<&'a TurnCheck>,
    pub output_schema: Option<&'a OutputSchema>,
    /// The number of steps after which the user is asked whether to continue.
    pub max_steps: usize,
    /// The messages that the user has sent since the last step.
    pub steering: &'a Mutex<Vec<String>>,
}

impl Agent<'_> {
    /// Runs steps until the model answers without a call, or the turn is stopped. The user's
    /// message must already be the last record in the turn's session.
    pub async fn run(&self, turn: &Arc<Turn>) -> Result<TurnEnding> {
        let mut repeats = RepeatedCalls::default();
        let mut handed_back = HandedBack::default();
        let mut steps = 0;
        loop {
            let tools = self.tools.snapshot(&turn.session, &turn.role).for_model(self.model);
            let reply = self.fit_and_reply(turn, &tools).await?;
            let written = turn.session.append(Record::Assistant(reply.clone()));
            // Calls that cannot be recorded do not run, but each still gets a result.
            if written.is_err() {
                turn.cancel.cancel();
            }
            self.gate.run_hooks_after_reply(turn, &reply).await;
            let ran = self.run_calls(turn, &reply.calls, &tools, &mut repeats).await;
            if let Some(objection) = written.and(ran)? {
                return Ok(TurnEnding::Stopped(format!("a hook stopped it: {objection}")));
            }
            if !reply.calls.is_empty() {
                handed_back.note_calls();
            } else if let Some(ending) = self.review_answer(turn, &reply, &mut handed_back).await? {
                return Ok(ending);
            }
            steps += 1;
            self.append_steering(turn)?;
            if let Some(why) = repeats.reason_to_stop() {
                return self.wrap_up(turn, why).await;
            }
            let own_limit = turn.role.parent.as_ref().and(turn.role.agent.max_steps);
            if own_limit.is_some_and(|limit| steps == limit.get()) {
                let why = format!("it reached its agent's limit of {}", text::count(steps, "step"));
                return self.wrap_up(turn, why).await;
            }
            if steps % self.max_steps == 0 && !self.ask_to_continue(turn, steps).await {
                let limit = text::count(steps, "step");
                let why = format!("it reached the limit of {limit} (--max-steps)");
                return self.wrap_up(turn, why).await;
            }
        }
    }

    /// Passes one reply's calls through the gate, and adds what else the model should know. Returns
    /// a hook's objection to going on.
    async fn run_calls(
        &self,
        turn: &Arc<Turn>,
        calls: &[ToolCall],
        tools: &ToolSnapshot,
        repeats: &mut RepeatedCalls,
    ) -> Result<Option<String>> {
        turn.set_result_limit(window::result_limit_in_step(
            self.model.working_window(),
            calls.len(),
        ));
        let calls = Vec::from_iter(calls.iter().map(|call| tools.resolve(call)));
        let endings = self.gate.run_model_calls(turn, &calls).await?;
        for ((call, _), ending) in calls.iter().zip(&endings) {
            if let Some(text) = repeats.record(call, ending) {
                turn.session.append(Record::Note { text })?;
            }
        }
        let changed =
            Vec::from_iter(endings.iter().flat_map(|ending| &ending.changed).map(String::as_str));
        if !calls.is_empty() {
            tell_news(
                self.tools.context(),
                &turn.session,
                NewsTime::AfterStep { changed: &changed },
            );
        }
        let calls = Vec::from_iter(calls.iter().map(|(call, _)| call));
        Ok(self.gate.run_hooks_after_calls(turn, &calls, &endings).await)
    }

    fn append_steering(&self, turn: &Turn) -> Result<()> {
        while !turn.cancel.is_cancelled() && !self.steering.locked().is_empty() {
            let text = self.steering.locked().remove(0);
            self.ask.emit(Event::UserMessage(text.clone()));
            turn.session.append(Record::Steer { time: jiff::Timestamp::now(), text })?;
        }
        Ok(())
    }

    /// Streams one reply. Text that was shown before an interruption or a failure stays in the
    /// conversation.
    async fn reply(&self, turn: &Turn, start: &RequestStart, may_call: bool) -> Result<Reply> {
        let transcript = turn.session.transcript();
        let (system, tools) = (&start.system_prompt(), &Vec::from_iter(&start.tools));
        let messages = &transcript.messages();
        let request =
            ModelRequest { system, messages, tools, may_call, session: turn.session.id() };
        let mut draft = ReplyDraft::new(self.ask, Some(&turn.session));
        let reply = turn
            .cancel
            .run_until_cancelled(self.request_reply(&turn.session, &request, &mut draft))
            .await;
        let reply = reply.unwrap_or_else(|| Err(Error::interrupted()));
        if reply.as_ref().is_err_and(|error| error.kind != ErrorKind::Declined)
            && !draft.text.is_empty()
        {
            let model = self.model.name().to_string();
            let cut_short = Some("interrupted".into());
            let partial = Reply { model, text: draft.text, cut_short, ..Reply::default() };
            turn.session.append(Record::Assistant(partial))?;
        }
        reply
    }

    /// Asks the model for a reply, within the budget. What is discarded is still paid for, so its
    /// usage is recorded here.
    async fn request_reply(
        &self,
        session: &Session,
        request: &ModelRequest<'_>,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<Reply> {
        if let Some(why) = self.budget.reason_to_stop() {
            return Err(Error::new(ErrorKind::OverBudget, why));
        }
        let reply = self.model.reply(request, draft).await;
        if draft.discarded_usage != Usage::default() {
            self.budget.add(&draft.discarded_usage);
            session.append_later(Record::Spent(draft.discarded_usage));
        }
        let reply = reply?;
        self.budget.add(&reply.usage);
        if reply.is_declined {
            session.append(Record::Spent(reply.usage))?;
            return Err(Error::new(ErrorKind::Declined, reply.cut_short.unwrap_or_default()));
        }
        Ok(reply)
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
    async fn wrap_up(&self, turn: &Turn, why: String) -> Result<TurnEnding> {
        if turn.cancel.is_cancelled() {
            return Ok(TurnEnding::Interrupted);
        }
        if self.budget.reason_to_stop().is_some() {
            return Ok(TurnEnding::Stopped(why));
        }
        let text = format!(
            "[weir has stopped this turn: {why}. Call no more tools. Tell the user what is done and what is not.]"
        );
        turn.session.append(Record::Note { text })?;
        let tools = self.tools.snapshot(&turn.session, &turn.role).for_model(self.model);
        match self.reply(turn, &*self.request_start(turn, &tools)?, false).await {
            Ok(reply) => {
                turn.session.append(Record::Assistant(Reply { calls: Vec::new(), ..reply }))?
            }
            Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
            Err(error) => self.ask.warn(error.to_string()),
        }
        Ok(TurnEnding::Stopped(why))
    }
}
