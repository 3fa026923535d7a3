//! Anthropic's Messages API.

use http::HeaderName;
use serde_json::{Value, json};

use super::{
    Model, ModelError, Protocol, RequestToEncode,
    history::{PastCall, PastMessage, cache_marks},
    stream::{PartialReply, StopReason, append, count, uncached_tokens},
};
use crate::{
    config::Effort,
    types::{Image, ToolSpec, Usage},
};

/// The key in `opaque` for a reply's blocks. Thinking must be sent back in its original position.
const BLOCKS: &str = "anthropic_blocks";
/// The output limit of a model that weir does not know.
const DEFAULT_OUTPUT_LIMIT: u64 = 32_000;
/// The tools whose arguments can be long. Unless asked to stream them, Anthropic is silent until
/// they are complete.
const WRITING_TOOLS: [&str; 2] = ["write_file", "edit_file"];
const MAX_NOTE_BYTES: usize = 500;
const MIN_THINKING_TOKENS: u64 = 1024;

/// The `anthropic` protocol.
pub struct Anthropic;

impl Protocol for Anthropic {
    fn path(&self) -> &'static [&'static str] {
        &["messages"]
    }

    fn base_path(&self, as_written: &str) -> String {
        format!("{}/v1", as_written.strip_suffix("/v1").unwrap_or(as_written))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(HeaderName, String)> {
        let all = [("anthropic-version", "2023-06-01")]
            .into_iter()
            .chain(key.map(|key| ("x-api-key", key)));
        all.map(|(name, value)| (HeaderName::from_static(name), value.into())).collect()
    }

    fn beta_header(&self, model: &Model) -> Option<(&'static str, String)> {
        thinks_adaptively(model)
            .then(|| ("anthropic-beta", "thinking-binding-controls-2026-08-01".into()))
    }

    fn output_limit(&self, model: &Model) -> Option<u64> {
        let (limit, share_of_window) = match &model.known {
            Some(known) => (known.output_limit, 3),
            None => (DEFAULT_OUTPUT_LIMIT, 5),
        };
        let fitting =
            model.context_window().map_or(limit, |window| limit.min(window / share_of_window));
        Some(model.endpoint.provider.max_output_tokens.unwrap_or(fitting))
    }

    fn sends_progress_notes(&self, model: &Model) -> bool {
        always_thinks(model)
    }

    fn is_keep_alive(&self, event: &Value) -> bool {
        event["type"] == "ping"
            || event["type"] == "content_block_delta"
                && super::openai_chat::says_nothing(&event["delta"])
    }

    fn encode(&self, input: &RequestToEncode<'_>) -> Vec<u8> {
        let RequestToEncode { model, request, history, output_limit, .. } = *input;
        let mut body =
            json!({"model": model.name.model, "stream": true, "max_tokens": output_limit});
        // The top-level cache mark moves with the end of the conversation. The one on the system
        // prompt stays valid when the conversation changes.
        let cache = json!({"type": "ephemeral"});
        input.set(&mut body, "cache_control", &cache);
        self.set_thinking(input, &mut body);
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(|tool| wire_tool(input, tool)).collect();
            if !request.may_call {
                input.set(&mut body, "tool_choice", json!({"type": "none"}));
            }
        }
        body["system"] = json!([{"type": "text", "text": request.system}]);
        input.set(&mut body["system"][0], "cache_control", &cache);
        let marked = cache_marks(history);
        let blocks = |message| {
            let mut blocks = blocks(message);
            if marked.iter().any(|marked| std::ptr::eq(*marked, message)) {
                input.set(&mut blocks[0], "cache_control", &cache);
            }
            blocks
        };
        let is_assistant =
            |message: &PastMessage<'_>| matches!(message, PastMessage::Assistant { .. });
        let turns = history.chunk_by(|a, b| is_assistant(a) == is_assistant(b)).map(|turn| {
            let role = if is_assistant(&turn[0]) { "assistant" } else { "user" };
            let mut message = json!({"role": role});
            message["content"] = turn.iter().flat_map(blocks).collect();
            message
        });
        body["messages"] = turns.collect();
        body.to_string().into()
    }

    fn read_event(&self, event: &Value, reply: &mut PartialReply) -> Result<(), ModelError> {
        let (block, delta) = (&event["content_block"], &event["delta"]);
        let index = event["index"].as_u64();
        match (event["type"].as_str().unwrap_or_default(), delta["type"].as_str()) {
            ("message_start", _) => {
                merge_usage(&event["message"]["usage"], &mut reply.usage);
                reply.is_working_silently = true;
            }
            ("content_block_start", _) if block["type"] == "tool_use" => {
                // A note on the model's progress is the thinking block just before its call. Only
                // its length tells it from reasoning.
                let before =
                    reply.opaque_list(BLOCKS).last().and_then(|block| block["thinking"].as_str());
                let note = before
                    .filter(|note| (1..=MAX_NOTE_BYTES).contains(&note.trim().len()))
                    .map(String::from);
                reply.new_notes.extend(note);
                reply.calls.start(index, &block["id"], &block["name"], &block["input"]);
                reply.opaque_list(BLOCKS).push(json!({"type": "tool_use"}));
            }
            ("content_block_start", _) => {
                reply.is_working_silently = is_thinking(block);
                reply.new_reasoning += if is_thinking(block) { "\n\n" } else { "" };
                reply.new_text += block["text"].as_str().unwrap_or_default();
                reply.opaque_list(BLOCKS).push(block.clone());
            }
            ("content_block_delta", Some("input_json_delta")) => {
                reply.calls.extend(index, delta["partial_json"].as_str().unwrap_or_default())
            }
            ("content_block_delta", Some(kind)) => {
                let field = kind.trim_end_matches("_delta");
                let more = delta[field].as_str().unwrap_or_default();
                reply.new_text += if field == "text" { more } else { "" };
                reply.new_reasoning += if field == "thinking" { more } else { "" };
                let last = reply.opaque_list(BLOCKS).last_mut();
                if let Some(block) = last.filter(|block| block.is_object() && !more.is_empty()) {
                    append(&mut block[field], more);
                }
            }
            ("message_delta", _) => {
                merge_usage(&event["usage"], &mut reply.usage);
                reply.stop = delta["stop_reason"].as_str().map(StopReason::named);
                if let Some(StopReason::Declined(why)) = &mut reply.stop {
                    *why += delta["stop_details"]["explanation"].as_str().unwrap_or_default();
                }
            }
            ("message_stop", _) => {
                reply.is_done = true;
                // Without thinking, the blocks can be rebuilt from the text and the calls.
                if !reply.opaque_list(BLOCKS).iter().any(is_thinking) {
                    reply.opaque.clear();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Anthropic {
    /// Adds the parameters that say whether and how long the model thinks.
    fn set_thinking(&self, input: &RequestToEncode<'_>, body: &mut Value) {
        let (model, max_tokens) = (input.model, input.output_limit.unwrap_or_default());
        let effort = match model.effort_to_send() {
            Some(Effort::None) if always_thinks(model) => Some(Effort::Low),
            effort => effort,
        };
        match effort {
            Some(Effort::None) => input.set(body, "thinking", json!({"type": "disabled"})),
            _ if thinks_adaptively(model) => {
                let mut thinking = json!({"type": "adaptive"});
                if !input.adaptations.rejects_beta_header {
                    // Thinking is bound to the messages before it, which change when old results
                    // are dropped or compacted.
                    input.set(
                        &mut thinking,
                        "block_binding",
                        json!({"prefix_mismatch_behavior": "drop_block"}),
                    );
                }
                input.set(&mut thinking, "display", "summarized");
                input.set(body, "thinking", thinking);
                if let Some(effort) = effort {
                    input.set(body, "output_config", json!({"effort": effort}));
                }
            }
            Some(effort) if max_tokens > MIN_THINKING_TOKENS => {
                let budget = (max_tokens * effort as u64 / 6).max(MIN_THINKING_TOKENS);
                input.set(body, "thinking", json!({"type": "enabled", "budget_tokens": budget}));
            }
            _ => {}
        }
    }
}

/// Returns the version in the name of a Claude model. An alias without one is the latest.
fn claude_version(name: &str) -> Option<(u32, u32)> {
    let numbers = name.split(['-', '.']).filter_map(|part| part.parse::<u32>().ok());
    let mut numbers = numbers.filter(|&number| number < 100);
    name.contains("claude")
        .then(|| (numbers.next().unwrap_or(u32::MAX), numbers.next().unwrap_or(0)))
}

/// Whether the model is Claude 4.6 or later. Older models, and other servers, need a thinking
/// budget in tokens.
fn thinks_adaptively(model: &Model) -> bool {
    claude_version(&model.vendors_name()) >= Some((4, 6))
}

/// Whether the model rejects a request to turn its thinking off. The same models write their notes
/// between calls as thinking.
fn always_thinks(model: &Model) -> bool {
    match model.known.as_ref().and_then(|known| known.efforts.as_ref()) {
        Some(efforts) => thinks_adaptively(model) && !efforts.contains(&Effort::None),
        None => claude_version(&model.vendors_name()) >= Some((5, 5)),
    }
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}

/// Merges an event's token counts into `usage`. Anthropic's `input_tokens` excludes cached tokens,
/// and a later event may repeat only some counts.
fn merge_usage(reported: &Value, usage: &mut Usage) {
    let uncached = reported["input_tokens"].as_u64().filter(|&tokens| tokens > 0);
    let uncached = uncached.unwrap_or(uncached_tokens(usage));
    let read = usage.cached_tokens.max(count(&reported["cache_read_input_tokens"]));
    let written = usage.cache_write_tokens.max(count(&reported["cache_creation_input_tokens"]));
    usage.cached_tokens = read;
    usage.cache_write_tokens = written;
    usage.input_tokens = uncached.saturating_add(read).saturating_add(written);
    usage.output_tokens = usage.output_tokens.max(count(&reported["output_tokens"]));
}

fn wire_tool(input: &RequestToEncode<'_>, tool: &ToolSpec) -> Value {
    let mut wire = json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters});
    if WRITING_TOOLS.contains(&&*tool.name) && thinks_adaptively(input.model) {
        input.set(&mut wire, "eager_input_streaming", true);
    }
    wire
}

fn image_block(Image { media_type, data }: &Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
}

fn call_block(call: &PastCall<'_>) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
}

/// Returns the content blocks of one message.
fn blocks(message: &PastMessage<'_>) -> Vec<Value> {
    // Anthropic rejects a block that is only white space.
    let text_block =
        |text: &str| (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    let images = message.images().iter().map(image_block);
    match message {
        PastMessage::User { text, .. } => text_block(text).into_iter().chain(images).collect(),
        PastMessage::Result { id, content, .. } => {
            let content: Value = match message.images() {
                [] => (*content).into(),
                _ => text_block(content).into_iter().chain(images).collect(),
            };
            vec![json!({"type": "tool_result", "tool_use_id": id, "content": content})]
        }
        PastMessage::Assistant { text, calls, opaque } => {
            let mut calls = calls.iter().map(call_block);
            let Some(saved) = opaque.and_then(|opaque| opaque.get(BLOCKS)?.as_array()) else {
                return text_block(text).into_iter().chain(calls).collect();
            };
            let rebuild = |block: &Value| match block["type"].as_str()? {
                "tool_use" => calls.next(),
                "text" => text_block(block["text"].as_str()?),
                _ => is_thinking(block).then(|| block.clone()),
            };
            saved.iter().filter_map(rebuild).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_from_a_claude_models_name() {
        let names = [
            "claude-opus-4-6",
            "claude-sonnet-5",
            "claude-haiku-4-5-20251001",
            "claude-opus-4-20250514",
            "claude-3-7-sonnet",
            "qwen5",
        ];
        let versions = [Some((4, 6)), Some((5, 0)), Some((4, 5)), Some((4, 0)), Some((3, 7)), None];
        assert_eq!(names.map(claude_version), versions);
    }
}
