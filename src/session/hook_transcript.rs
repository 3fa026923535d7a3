//! A copy of the conversation in the format of Claude Code's transcripts, which its hooks read.
//!
//! It leaves out the content of results, which may be outside content or a secret file.

use std::{
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use serde_json::{Value, json};

use super::{Record, Session};
use crate::{hooks::ClaudeTool, store, sync::Locked, text, types::Outcome};

const FILE: &str = "hooks/transcript.jsonl";

impl Session {
    /// Returns the resolved path of the copy, if it has been written.
    pub fn hook_transcript(&self) -> io::Result<PathBuf> {
        self.results_folder.join(FILE).canonicalize()
    }

    /// Brings the copy up to date, and returns its resolved path.
    pub fn update_hook_transcript(&self) -> io::Result<PathBuf> {
        let mut file = store::append_private(&self.results_folder.join(FILE))?;
        let transcript = self.transcript();
        let written_up_to = self.hook_transcript_end.locked().replace(transcript.end);
        if written_up_to.is_none() {
            file.set_len(0)?;
            // Its folder is private. A private file would count as secret, even to a hook.
            file.set_permissions(PermissionsExt::from_mode(0o644))?;
        }
        let mut lines = String::new();
        for message in transcript.records_from(written_up_to.unwrap_or(0)).filter_map(message_for) {
            let entry =
                json!({"type": message["role"], "message": message, "sessionId": self.id()});
            lines += &text::json_line(&entry);
        }
        file.write_all(lines.as_bytes())?;
        self.hook_transcript()
    }
}

fn message_for(record: &Record) -> Option<Value> {
    match record {
        Record::Assistant(reply) => {
            let mut content = Vec::new();
            if !reply.text.is_empty() {
                content.push(json!({"type": "text", "text": reply.text}));
            }
            for call in &reply.calls {
                let known = ClaudeTool::of_own(&call.name);
                let arguments = call.arguments.to_value();
                let (name, input) = match known.zip(arguments.as_object()) {
                    Some((tool, own)) => (
                        tool.names[0],
                        tool.input_for(own, |path| path.display().to_string()).into(),
                    ),
                    None => (&*call.name, arguments),
                };
                content
                    .push(json!({"type": "tool_use", "id": call.id, "name": name, "input": input}));
            }
            let (input, output) = (reply.usage.input_tokens, reply.usage.output_tokens);
            let usage = json!({"input_tokens": input, "output_tokens": output});
            Some(
                json!({"role": "assistant", "model": reply.model, "content": content, "usage": usage}),
            )
        }
        Record::Result(call) => {
            let is_error = call.outcome != Outcome::Ok;
            let result = json!({"type": "tool_result", "tool_use_id": call.id, "content": "", "is_error": is_error});
            Some(json!({"role": "user", "content": [result]}))
        }
        _ => Some(json!({"role": "user", "content": record.user_text()?})),
    }
}
