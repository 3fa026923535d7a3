//! Anthropic's Messages API.

use http::HeaderName;
use serde_json::{Value, json};

use super::{
    Model, ModelError, ModelRequest, Protocol,
    history::{PastCall, PastMessage},
    stream::{PartialReply, StopReason, append, count, uncached_tokens},
};
use crate::{
    config::Effort,
    types::{Image, ToolSpec, Usage},
};

/// The key in `opaque` for a reply's blocks. Thinking must be sent back in its original position.
const BLOCKS: &str = "anthropic_blocks";
const MAX_TOKENS: u64 = 32_000;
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
        let fixed = [
            ("anthropic-version", "2023-06-01"),
            ("anthropic-beta", "thinking-binding-controls-2026-08-01"),
        ];
        let all = fixed.into_iter().chain(key.map(|key| ("x-api-key", key)));
        all.map(|(name, value)| (HeaderName::from_static(name), value.into())).collect()
    }

    fn encode(
        &self,
        model: &Model,
        request: &ModelRequest<'_>,
        history: &[PastMessage<'_>],
    ) -> Vec<u8> {
        let by_window =
            || model.context_window().map_or(MAX_TOKENS, |window| MAX_TOKENS.min(window / 5));
        let max_tokens = model.endpoint.provider.max_output_tokens.unwrap_or_else(by_window);
        let cache = json!({"type": "ephemeral"});
        // The top-level cache mark moves with the end of the conversation. The one on the system
        // prompt stays valid when the conversation changes.
        let mut body = json!({
            "model": model.name.model, "stream": true, "max_tokens": max_tokens,
            "cache_control": cache,
        });
        match model.effort() {
            Some(Effort::None) => body["thinking"] = json!({"type": "disabled"}),
            effort if thinks_adaptively(&model.name.model) => {
                // Thinking is bound to the tools and messages before it, which a new tool or a
                // compaction changes.
                let binding = json!({"prefix_mismatch_behavior": "drop_block"});
                body["thinking"] = json!({"type": "adaptive", "block_binding": binding});
                if let Some(effort) = effort {
                    body["output_config"] = json!({"effort": effort});
                }
            }
            Some(effort) if max_tokens > MIN_THINKING_TOKENS => {
                let budget = (max_tokens * effort as u64 / 6).max(MIN_THINKING_TOKENS);
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
            _ => {}
        }
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(|tool| wire_tool(tool)).collect();
            if !request.may_call {
                body["tool_choice"] = json!({"type": "none"});
            }
        }
        body["system"] = json!([{"type": "text", "text": request.system, "cache_control": cache}]);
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
            ("message_start", _) => merge_usage(&event["message"]["usage"], &mut reply.usage),
            ("content_block_start", _) if block["type"] == "tool_use" => {
                reply.calls.start(index, &block["id"], &block["name"], &block["input"]);
                reply.opaque_list(BLOCKS).push(json!({"type": "tool_use"}));
            }
            ("content_block_start", _) => {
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
                let last = reply.opaque_list(BLOCKS).last_mut();
                if let Some(block) = last.filter(|block| block.is_object() && !more.is_empty()) {
                    append(&mut block[field], more);
                }
            }
            ("message_delta", _) => {
                merge_usage(&event["usage"], &mut reply.usage);
                reply.stop = delta["stop_reason"].as_str().map(|reason| match reason {
                    "max_tokens" | "model_context_window_exceeded" => StopReason::Length,
                    "refusal" | "schema_enforcement_failed" => StopReason::Filtered,
                    _ => StopReason::Finished,
                });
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

/// Whether the model is Claude 4.6 or later. Older models, and other servers, need a thinking
/// budget in tokens.
fn thinks_adaptively(model: &str) -> bool {
    let numbers = model.split(['-', '.']).filter_map(|part| part.parse::<u32>().ok());
    let mut numbers = numbers.filter(|&number| number < 100);
    let version = (numbers.next().unwrap_or(u32::MAX), numbers.next().unwrap_or(0));
    model.contains("claude") && version >= (4, 6)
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

fn wire_tool(tool: &ToolSpec) -> Value {
    json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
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
    fn the_version_in_a_name_says_how_it_thinks() {
        let names = [
            "claude-opus-4-6",
            "claude-sonnet-5",
            "claude-haiku-4-5-20251001",
            "claude-opus-4-20250514",
            "claude-3-7-sonnet",
            "qwen5",
        ];
        assert_eq!(names.map(thinks_adaptively), [true, true, false, false, false, false]);
    }
}
