//! Deciding whether a reply without calls ends the turn, or goes back to the model.

use serde_json::json;

use super::Agent;
use crate::{
    error::{Error, Result},
    gate::Turn,
    hooks::ClaudeEvent,
    session::{Record, TurnEnding},
    types::{Outcome, Reply},
};

const MAX_EMPTY_REPLIES: usize = 2;
/// How often a failed check, or an answer that does not match the schema, goes back to the model.
const MAX_HANDED_BACK: usize = 3;
const MAX_HELD_BACK_BY_HOOKS: usize = 8;

/// How often an answer has gone back to the model in this turn, for each reason.
#[derive(Default)]
pub struct HandedBack {
    /// Counts only replies in a row.
    empty: usize,
    check: usize,
    schema: usize,
    hooks: usize,
    /// Whether the model has made a call since its last answer.
    has_made_calls: bool,
}

impl HandedBack {
    /// Notes that the model has replied with calls.
    pub fn note_calls(&mut self) {
        (self.empty, self.has_made_calls) = (0, true);
    }
}

impl Agent<'_> {
    /// Returns how the turn ends with `reply`, or `None` if the model has been asked to go on.
    pub(super) async fn review_answer(
        &self,
        turn: &Turn,
        reply: &Reply,
        counts: &mut HandedBack,
    ) -> Result<Option<TurnEnding>> {
        let hand_back = |text: String| turn.session.append(Record::Note { text }).map(|()| None);
        if reply.text.trim().is_empty() {
            counts.empty += 1;
            if counts.empty <= MAX_EMPTY_REPLIES {
                return hand_back(
                    "[Your last reply arrived empty. Make your next call, or answer the user.]"
                        .into(),
                );
            }
            if reply.cut_short.is_none() {
                let hint = "Its server may be dropping a malformed tool call. Try again, or rephrase your message.";
                return Err(Error::failed(format!(
                    "the model's reply was empty {} times",
                    counts.empty
                ))
                .hint(hint));
            }
        }
        if let Some(why) = &reply.cut_short {
            return Ok(Some(TurnEnding::Stopped(why.clone())));
        }
        if let Some(check) = self.check
            && let Some(outcome) = check
                .run_if_needed(self.gate, turn, std::mem::take(&mut counts.has_made_calls))
                .await?
        {
            if outcome == Outcome::Interrupted {
                return Ok(Some(TurnEnding::Interrupted));
            }
            if outcome == Outcome::Failed && counts.check < MAX_HANDED_BACK {
                counts.check += 1;
                return Ok(None);
            }
        }
        if self.is_held_back_by_hook(turn, reply, counts.hooks > 0).await {
            counts.hooks += 1;
            if counts.hooks == MAX_HELD_BACK_BY_HOOKS {
                return Ok(Some(TurnEnding::Stopped(format!(
                    "a hook objected to {} answers",
                    counts.hooks
                ))));
            }
            return Ok(None);
        }
        if let Some(schema) = self.output_schema
            && let Err(problem) = schema.parse(&reply.text)
        {
            counts.schema += 1;
            if counts.schema > MAX_HANDED_BACK {
                return Err(
                    Error::failed("the answer does not match --output-schema").because(problem)
                );
            }
            // The first request for it may have been compacted away.
            return hand_back(format!(
                "[That answer does not match: {problem}. {}]",
                schema.request()
            ));
        }
        Ok(Some(TurnEnding::Answered))
    }

    /// Runs the `Stop` or `SubagentStop` hooks, and returns whether one wants the model to go on.
    async fn is_held_back_by_hook(&self, turn: &Turn, reply: &Reply, is_repeated: bool) -> bool {
        let subagent = turn.role.parent.as_ref().map(|_| turn.role.agent.name_for_claude());
        let event = if subagent.is_some() { ClaudeEvent::SubagentStop } else { ClaudeEvent::Stop };
        let fields = json!({"stop_hook_active": is_repeated, "last_assistant_message": reply.text, "agent_type": subagent});
        self.gate.run_claude_hooks(turn, event, subagent, fields).await.is_some()
    }
}
