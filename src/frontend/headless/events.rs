//! The JSON lines that `--events` prints.

use std::cell::RefCell;

use serde::Serialize;
use serde_json::json;

use crate::{protocol::Event, text, types::merged};

/// Converts events to JSON lines.
#[derive(Default)]
pub struct EventEncoder {
    /// The model's reply so far. It is printed only when complete, since a credential that is split
    /// between two pieces would not be masked.
    reply: RefCell<String>,
}

impl EventEncoder {
    /// Records `event`, and returns the line to print for it, if there is one.
    pub fn encode(&self, event: &Event) -> Option<String> {
        let fields = match event {
            Event::Requested => {
                self.reply.take();
                json!({"type": "model.request"})
            }
            Event::Text(text) => {
                self.reply.borrow_mut().push_str(text);
                return None;
            }
            Event::Replied(usage) => {
                json!({"type": "model.reply", "text": self.reply.take(), "usage": usage})
            }
            Event::Retrying { cause, wait } => {
                json!({"type": "model.retry", "cause": cause, "seconds": wait.as_secs_f64()})
            }
            Event::CallStarted { id, tool, subject } => {
                json!({"type": "call.start", "id": id, "tool": tool, "subject": subject})
            }
            Event::Progress { id, text } => {
                json!({"type": "call.progress", "id": id, "text": text})
            }
            Event::CallEnded(call) => json!({
                "type": "call.end", "id": call.id, "tool": call.tool,
                "outcome": call.outcome, "note": call.note, "subagent": call.subagent,
            }),
            Event::Flagged(flag) => {
                let origin = flag.origin.to_string();
                json!({"type": "flagged", "origin": origin, "matched": flag.matched})
            }
            Event::Warning(text) => json!({"type": "warning", "text": text}),
            Event::Server { server, step } => {
                merged(json!({"type": null, "server": server}), json!(step))
            }
            Event::Step { name, action } => {
                json!({"type": "step.start", "name": name, "action": action})
            }
            Event::Automation { on, agent, .. } => {
                json!({"type": "automation.start", "on": on, "agent": agent})
            }
            Event::ProgressNote(text) => json!({"type": "model.note", "text": text}),
            Event::DroppedResults(count) => json!({"type": "results.dropped", "count": count}),
            Event::Compacted => json!({"type": "compacted"}),
            _ => return None,
        };
        let common = json!({"type": null, "time": jiff::Timestamp::now()});
        Some(text::json_line(&merged(common, fields)))
    }
}

/// Returns the last line, which contains the object that `--json` would print.
pub fn result(object: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct ResultLine<T> {
        r#type: &'static str,
        time: jiff::Timestamp,
        #[serde(flatten)]
        object: T,
    }
    text::json_line(&ResultLine { r#type: "result", time: jiff::Timestamp::now(), object })
}
