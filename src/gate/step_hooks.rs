//! Runs the hooks of Claude Code's that follow a step: its reply, its calls and what they changed.

use std::{path::Path, sync::Arc};

use serde_json::{Value, json};

use super::{CallEnding, Gate, Turn};
use crate::{
    hooks::ClaudeEvent,
    sync::Locked,
    types::{Arguments, Reply, ToolCall},
};

impl Gate {
    /// Notes that the model has been given a file of instructions, for the hooks after its reply.
    pub fn note_loaded_instructions(&self, file: &Path, is_users: bool, reason: &'static str) {
        if !self.has_claude_hooks(ClaudeEvent::InstructionsLoaded) {
            return;
        }
        let kind = match file.file_name() {
            _ if is_users => "User",
            Some(name) if name == "CLAUDE.local.md" => "Local",
            _ => "Project",
        };
        let path = file.to_string_lossy();
        let fields = json!({"file_path": path, "memory_type": kind, "load_reason": reason});
        self.loaded_instructions.locked().push(fields);
    }

    /// Runs the `InstructionsLoaded` and `MessageDisplay` hooks.
    pub async fn run_hooks_after_reply(self: &Arc<Self>, turn: &Turn, reply: &Reply) {
        let loaded = std::mem::take(&mut *self.loaded_instructions.locked());
        for fields in loaded {
            let (event, reason) = (ClaudeEvent::InstructionsLoaded, fields["load_reason"].as_str());
            self.run_claude_hooks(turn, event, reason, fields.clone()).await;
        }
        let is_shown = turn.role.parent.is_none() && !reply.text.trim().is_empty();
        if is_shown && self.has_claude_hooks(ClaudeEvent::MessageDisplay) {
            let id = format!("{}-{}", turn.session.id(), turn.session.transcript().end);
            let fields = json!({"message_id": id, "index": 0, "final": true, "delta": reply.text});
            self.run_claude_hooks(turn, ClaudeEvent::MessageDisplay, None, fields).await;
        }
    }

    /// Runs the `FileChanged` and `PostToolBatch` hooks. Returns why the turn must stop, if it must.
    pub async fn run_hooks_after_calls(
        self: &Arc<Self>,
        turn: &Turn,
        calls: &[&ToolCall],
        endings: &[CallEnding],
    ) -> Option<String> {
        if self.has_claude_hooks(ClaudeEvent::FileChanged) {
            for changed in endings.iter().flat_map(|ending| &ending.changed) {
                let path = self.checkpoints.workspace().start().join(changed);
                // A commit or a build is listed as one change to a whole folder.
                if path.is_dir() {
                    continue;
                }
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let kind = if path.exists() { "change" } else { "unlink" };
                let fields = json!({"file_path": path.to_string_lossy(), "event": kind});
                self.run_claude_hooks(turn, ClaudeEvent::FileChanged, Some(&name), fields).await;
            }
        }
        if calls.is_empty() || !self.has_claude_hooks(ClaudeEvent::PostToolBatch) {
            return None;
        }
        let mut described: Vec<Value> = Vec::new();
        for call in calls {
            if let Arguments::Valid(arguments) = &call.arguments {
                let translated = self.claude_call(call.name.clone(), None, (**arguments).clone());
                described.push(translated.fields(&call.id));
            }
        }
        let fields = json!({"tool_calls": described});
        self.run_claude_hooks(turn, ClaudeEvent::PostToolBatch, None, fields).await
    }
}
