//! Anthropic's Messages API.

use http::HeaderName;
use serde_json::{Value, json};

use super::{
    Fault, Model, Protocol, Request,
    history::{PastCall, Said},
    stream::{Parts, Stop, append, count},
};
use crate::{config::Effort, types::Image};

/// The reply's blocks in their order, which thinking must keep.
const BLOCKS: &str = "anthropic_blocks";
const MAX_TOKENS: u64 = 32_000;
const LEAST_THINKING: u64 = 1024;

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

    fn encode(&self, model: &Model, request: &Request<'_>, history: &[Said<'_>]) -> Vec<u8> {
        let by_window =
            || model.context_window().map_or(MAX_TOKENS, |window| MAX_TOKENS.min(window / 5));
        let max_tokens = model.endpoint.provider.max_output_tokens.unwrap_or_else(by_window);
        let cache = json!({"type": "ephemeral"});
        // The mark at the top moves with the conversation's end, and the one on the system prompt outlasts it.
        let mut body = json!({"model": model.name.model, "stream": true, "max_tokens": max_tokens, "cache_control": cache});
        match model.effort() {
            Some(Effort::None) => body["thinking"] = json!({"type": "disabled"}),
            effort if thinks_adaptively(&model.name.model) => {
                // Thinking is bound to the tools and messages before it, which a new tool or a compaction changes.
                body["thinking"] = json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}});
                if let Some(effort) = effort {
                    body["output_config"] = json!({"effort": effort});
                }
            }
            Some(effort) if max_tokens > LEAST_THINKING => {
                let budget = (max_tokens * effort as u64 / 6).max(LEAST_THINKING);
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
            _ => {}
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}));
            body["tools"] = tools.collect();
            if !request.may_call {
                body["tool_choice"] = json!({"type": "none"});
            }
        }
        body["system"] = json!([{"type": "text", "text": request.system, "cache_control": cache}]);
        let is_assistant = |said: &Said<'_>| matches!(said, Said::Assistant { .. });
        let turns = history.chunk_by(|a, b| is_assistant(a) == is_assistant(b)).map(|turn| {
            let mut message =
                json!({"role": if is_assistant(&turn[0]) { "assistant" } else { "user" }});
            message["content"] = turn.iter().flat_map(blocks).collect();
            message
        });
        body["messages"] = turns.collect();
        body.to_string().into()
    }

    fn absorb(&self, event: &Value, parts: &mut Parts) -> Result<(), Fault> {
        let (block, delta) = (&event["content_block"], &event["delta"]);
        match (event["type"].as_str().unwrap_or_default(), delta["type"].as_str()) {
            ("message_start", _) => take_usage(&event["message"]["usage"], parts),
            ("content_block_start", _) if block["type"] == "tool_use" => {
                parts.calls.start(
                    event["index"].as_u64(),
                    &block["id"],
                    &block["name"],
                    &block["input"],
                );
                parts.list(BLOCKS).push(json!({"type": "tool_use"}));
            }
            ("content_block_start", _) => {
                parts.new_text += block["text"].as_str().unwrap_or_default();
                parts.list(BLOCKS).push(block.clone());
            }
            ("content_block_delta", Some("input_json_delta")) => parts.calls.extend(
                event["index"].as_u64(),
                delta["partial_json"].as_str().unwrap_or_default(),
            ),
            ("content_block_delta", Some(kind)) => {
                let field = kind.trim_end_matches("_delta");
                let more = delta[field].as_str().unwrap_or_default();
                parts.new_text += if field == "text" { more } else { "" };
                let last = parts
                    .list(BLOCKS)
                    .last_mut()
                    .filter(|block| block.is_object() && !more.is_empty());
                if let Some(block) = last {
                    append(&mut block[field], more);
                }
            }
            ("message_delta", _) => {
                take_usage(&event["usage"], parts);
                parts.stop = delta["stop_reason"].as_str().map(|reason| match reason {
                    "max_tokens" | "model_context_window_exceeded" => Stop::Length,
                    "refusal" | "schema_enforcement_failed" => Stop::Filtered,
                    _ => Stop::Finished,
                });
            }
            ("message_stop", _) => {
                parts.is_done = true;
                // Without thinking, the text and the calls say it all.
                if !parts.list(BLOCKS).iter().any(is_thinking) {
                    parts.opaque.clear();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// From Claude 4.6 on. Older models, and other servers, take a budget of tokens.
fn thinks_adaptively(model: &str) -> bool {
    let mut numbers = model
        .split(['-', '.'])
        .filter_map(|part| part.parse::<u32>().ok().filter(|&number| number < 100));
    model.contains("claude")
        && (numbers.next().unwrap_or(u32::MAX), numbers.next().unwrap_or(0)) >= (4, 6)
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}

/// Its `input_tokens` leaves out what the cache had a part in, and a later event may repeat only some counts.
fn take_usage(usage: &Value, parts: &mut Parts) {
    let own = &mut parts.usage;
    let fresh =
        own.input_tokens.saturating_sub(own.cached_tokens.saturating_add(own.cache_write_tokens));
    own.cached_tokens = own.cached_tokens.max(count(&usage["cache_read_input_tokens"]));
    own.cache_write_tokens =
        own.cache_write_tokens.max(count(&usage["cache_creation_input_tokens"]));
    own.output_tokens = own.output_tokens.max(count(&usage["output_tokens"]));
    let fresh = usage["input_tokens"].as_u64().filter(|&tokens| tokens > 0).unwrap_or(fresh);
    own.input_tokens =
        fresh.saturating_add(own.cached_tokens).saturating_add(own.cache_write_tokens);
}

fn blocks(said: &Said<'_>) -> Vec<Value> {
    // A block of white space is refused.
    let text =
        |text: &str| (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    let image = |image: &Image| json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}});
    let call = |call: &PastCall<'_>| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments});
    match said {
        Said::User { text: own, images } => {
            text(own).into_iter().chain(images.iter().map(image)).collect()
        }
        Said::Result { id, content, images: [], .. } => {
            vec![json!({"type": "tool_result", "tool_use_id": id, "content": content})]
        }
        Said::Result { id, content, images, .. } => {
            let content: Value =
                text(content).into_iter().chain(images.iter().map(image)).collect();
            vec![json!({"type": "tool_result", "tool_use_id": id, "content": content})]
        }
        Said::Assistant { text: own, calls, opaque } => {
            let mut calls = calls.iter().map(call);
            let Some(kept) = opaque.and_then(|opaque| opaque.get(BLOCKS)?.as_array()) else {
                return text(own).into_iter().chain(calls).collect();
            };
            let again = |block: &Value| match block["type"].as_str()? {
                "tool_use" => calls.next(),
                "text" => text(block["text"].as_str()?),
                _ => is_thinking(block).then(|| block.clone()),
            };
            kept.iter().filter_map(again).collect()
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
