//! The events with which a session and a turn open and close.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Conversation;
use crate::{
    gate::Turn,
    hooks::Topic,
    session::{Receipt, TurnEnding},
    types::{NamePattern, merged},
};

const LAST_CHANCE: Duration = Duration::from_secs(2);

impl Conversation {
    /// A session starts with its first turn in this process.
    pub(super) async fn publish_start(&self, turn: &Turn, prompt: &str) {
        if !self.open_session().has_started.swap(true, Relaxed) {
            self.warn_of_idle_hooks();
            self.gate.publish(turn, Topic::SessionStart, || json!({})).await;
        }
        self.gate.publish(turn, Topic::TurnStart, || json!({"prompt": prompt})).await;
    }

    /// Its hooks run after an interruption too, and are part of the turn.
    pub(super) async fn publish_end(&self, ending: &TurnEnding, cancel: &CancellationToken) {
        let fields = || {
            let receipt = self.session().receipt();
            let changed = Vec::from_iter(
                receipt.changes().filter(|change| change.is_of_a_file()).map(|change| &change.path),
            );
            merged(json!(ending), json!({"answer": receipt.answer, "changed": changed}))
        };
        if let Ok(turn) = self.new_turn(for_closing_hooks(cancel)) {
            self.gate.publish(&turn, Topic::TurnEnd, fields).await;
        }
    }

    /// Publishes `session.end`, if the session has started.
    pub async fn end_session(&self, cancel: &CancellationToken) {
        let topic = Topic::SessionEnd;
        if self.open_session().has_started.swap(false, Relaxed)
            && self.engine.agenda.is_awaited(&topic, &self.agent_name())
        {
            let publish =
                async |turn: &Turn| self.gate.publish(turn, Topic::SessionEnd, || json!({})).await;
            self.between_turns(&topic, &for_closing_hooks(cancel), publish).await;
        }
    }

    /// A misspelt MCP tool shows only once its server has listed its tools.
    fn warn_of_idle_hooks(&self) {
        let hooks = &self.engine.config().hooks;
        if hooks.is_empty() {
            return;
        }
        let shares = self.tools.shares();
        let tools = || shares.iter().flat_map(|share| &share.tools);
        for hook in hooks {
            for share in shares.iter().filter(|share| !share.tools.is_empty()) {
                let is_idle = |pattern: &&NamePattern| {
                    pattern.stem().is_in_namespace(&share.server.config().ns)
                        && !tools().any(|tool| pattern.matches(&tool.name))
                };
                for pattern in hook.trigger.matches.iter().filter(is_idle) {
                    self.tool_context.ask.warn(format!(
                        "a hook on {} matches {pattern}, and there is no such tool",
                        hook.trigger.on
                    ));
                }
            }
        }
    }

    /// For hooks that belong to no turn. What they change is undone as a turn of its own.
    pub(super) async fn between_turns<T: Default>(
        &self,
        topic: &Topic,
        cancel: &CancellationToken,
        hooks: impl AsyncFnOnce(&Turn) -> T,
    ) -> T {
        let turn =
            self.project.rulebook.read_saved().and_then(|()| self.new_turn(cancel.child_token()));
        let Ok(turn) = turn.inspect_err(|error| self.tool_context.ask.warn(error.to_string()))
        else {
            return T::default();
        };
        self.name_turn(&format!("hooks on {topic}"));
        let done = hooks(&turn).await;
        self.close_checkpoints(&Receipt::default()).await;
        done
    }
}

/// What has been interrupted cannot be interrupted again, so its closing hooks then have little time.
fn for_closing_hooks(cancel: &CancellationToken) -> CancellationToken {
    if !cancel.is_cancelled() {
        return cancel.child_token();
    }
    let own = CancellationToken::new();
    let cancel_on_drop = own.clone().drop_guard();
    tokio::spawn(async {
        tokio::time::sleep(LAST_CHANCE).await;
        drop(cancel_on_drop);
    });
    own
}
