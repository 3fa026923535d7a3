//! Publishes the events with which a session and a turn start and end.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Conversation;
use crate::{
    error::{Error, ErrorKind, Result},
    gate::Turn,
    hooks::{ClaudeEvent, Topic},
    session::{Receipt, TurnEnding},
    sync::Locked,
    types::{NamePattern, merged},
};

/// How long the closing hooks of an interrupted turn or session may run.
const CLOSING_HOOKS_TIMEOUT: Duration = Duration::from_secs(2);

impl Conversation {
    /// Publishes `turn.start`, preceded by `session.start` for the session's first turn in this
    /// process. Fails if a hook rejects the prompt.
    pub(super) async fn publish_start(&self, turn: &Turn, prompt: &str) -> Result<()> {
        if !self.open_session().has_started.swap(true, Relaxed) {
            self.warn_of_unmatched_hooks();
            let setup_trigger = self.engine.setup_trigger.locked().take();
            if setup_trigger.is_some() {
                let fields = json!({"trigger": setup_trigger});
                self.gate.run_claude_hooks(turn, ClaudeEvent::Setup, setup_trigger, fields).await;
            }
            self.gate.publish(turn, Topic::SessionStart, || json!({})).await;
            let source = if turn.session.transcript().user_messages.len() > 1 {
                "resume"
            } else {
                "startup"
            };
            self.gate
                .run_claude_hooks(
                    turn,
                    ClaudeEvent::SessionStart,
                    Some(source),
                    json!({"source": source}),
                )
                .await;
        }
        let fields = || json!({"prompt": prompt});
        self.run_hooks_on_message(turn, ClaudeEvent::UserPromptSubmit, None, fields()).await?;
        self.gate.publish(turn, Topic::TurnStart, fields).await;
        Ok(())
    }

    /// Runs the hooks that check the user's message, and fails if one rejects it.
    pub(super) async fn run_hooks_on_message(
        &self,
        turn: &Turn,
        event: ClaudeEvent,
        subject: Option<&str>,
        fields: Value,
    ) -> Result<()> {
        let Some(why) = self.gate.run_claude_hooks(turn, event, subject, fields).await else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Declined, format!("a hook rejected the message: {why}")))
    }

    /// Publishes `turn.end`. Its hooks are part of the turn, and run even after an interruption.
    pub(super) async fn publish_end(
        &self,
        ending: &TurnEnding,
        answer: &str,
        cancel: &CancellationToken,
    ) {
        let fields = || {
            let receipt = self.session().receipt();
            let of_files = receipt.changes().filter(|change| change.is_of_a_file());
            let changed = Vec::from_iter(of_files.map(|change| &change.path));
            merged(json!(ending), json!({"answer": answer, "changed": changed}))
        };
        if let Ok(turn) = self.new_turn(token_for_closing_hooks(cancel)) {
            if let TurnEnding::Failed(why) = ending {
                // weir does not sort failures into Claude Code's kinds.
                let fields = json!({"error": "unknown", "error_details": why});
                self.gate
                    .run_claude_hooks(&turn, ClaudeEvent::StopFailure, Some("unknown"), fields)
                    .await;
            }
            self.gate.publish(&turn, Topic::TurnEnd, fields).await;
        }
    }

    /// Publishes `session.end`, if the session has started.
    pub async fn end_session(&self, cancel: &CancellationToken) {
        let topic = Topic::SessionEnd;
        if self.open_session().has_started.swap(false, Relaxed)
            && (self.engine.automation_queue.has_listener(&topic, &self.agent_name())
                || self.gate.has_claude_hooks(ClaudeEvent::SessionEnd))
        {
            let publish = async |turn: &Turn| {
                self.gate.publish(turn, Topic::SessionEnd, || json!({})).await;
                self.gate
                    .run_claude_hooks(
                        turn,
                        ClaudeEvent::SessionEnd,
                        None,
                        json!({"reason": "other"}),
                    )
                    .await;
            };
            self.run_hooks_between_turns(&topic, &token_for_closing_hooks(cancel), publish).await;
        }
    }

    /// Warns of hooks that match no MCP tool. A misspelt name cannot be detected earlier, because
    /// the server must have listed its tools.
    fn warn_of_unmatched_hooks(&self) {
        let hooks = &self.engine.config().hooks;
        if hooks.is_empty() {
            return;
        }
        let groups = self.tools.server_groups();
        let tools = || groups.iter().flat_map(|group| &group.tools);
        for trigger in hooks.iter().filter_map(|hook| hook.trigger.own()) {
            for group in groups.iter().filter(|group| !group.tools.is_empty()) {
                let is_unmatched = |pattern: &&NamePattern| {
                    pattern.stem().is_in_namespace(&group.server.config().namespace)
                        && !tools().any(|tool| pattern.matches(&tool.name))
                };
                for pattern in trigger.matches.iter().filter(is_unmatched) {
                    let on = &trigger.on;
                    self.warn(format!(
                        "a hook on {on} matches {pattern}, and there is no such tool"
                    ));
                }
            }
        }
    }

    /// Runs hooks that belong to no turn. Undo treats their changes as a turn of their own.
    pub(super) async fn run_hooks_between_turns<T: Default>(
        &self,
        topic: &Topic,
        cancel: &CancellationToken,
        hooks: impl AsyncFnOnce(&Turn) -> T,
    ) -> T {
        let turn =
            self.project.rulebook.reload_saved().and_then(|()| self.new_turn(cancel.child_token()));
        let Some(turn) = self.warn_on_error(turn) else { return T::default() };
        self.label_checkpoint(&format!("hooks on {topic}"));
        let done = hooks(&turn).await;
        self.close_checkpoints(&Receipt::default()).await;
        done
    }
}

/// Returns the token that stops the closing hooks. After an interruption the user cannot interrupt
/// again, so the token then expires after a short time.
fn token_for_closing_hooks(cancel: &CancellationToken) -> CancellationToken {
    if !cancel.is_cancelled() {
        return cancel.child_token();
    }
    let token = CancellationToken::new();
    let cancel_on_drop = token.clone().drop_guard();
    tokio::spawn(async {
        tokio::time::sleep(CLOSING_HOOKS_TIMEOUT).await;
        drop(cancel_on_drop);
    });
    token
}
