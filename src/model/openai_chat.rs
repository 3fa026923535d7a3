//! OpenAI's Chat Completions API, including the variations of the many servers that imitate it.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Model, ModelError, Protocol, RequestToEncode,
    chat_messages::{ChatMessage, MISTRAL_THINKING, REASONING_FIELDS, chat_messages},
    stream::{self, PartialReply, StopReason, count},
};
use crate::{
    config::Effort,
    types::{ToolSpec, Usage},
};

/// The output limit for Groq, whose own is about 2,000 tokens. More would not fit most of its plans.
const GROQ_OUTPUT_LIMIT: u64 = 16_384;

/// The Chat Completions protocol.
pub struct OpenAiChat;

/// A request's body. It borrows the conversation, so that this is serialized without being copied.
#[derive(Serialize)]
struct ChatRequestBody<'a> {
    #[serde(flatten)]
    parameters: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<WireTool<'a>>,
    messages: Vec<ChatMessage<'a>>,
}

/// A tool's definition, in the form that both Chat Completions and Ollama accept.
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct WireTool<'a> {
    pub function: &'a ToolSpec,
}

impl Protocol for OpenAiChat {
    fn path(&self) -> &'static [&'static str] {
        &["chat", "completions"]
    }

    fn framing(&self) -> super::Framing {
        super::Framing::EventsUntilDone
    }

    fn sends_only_text(&self) -> bool {
        true
    }

    fn output_limit(&self, model: &Model) -> Option<u64> {
        let of_model = model.known.as_ref().map_or(u64::MAX, |known| known.output_limit);
        let for_groq =
            model.is_served_by("groq", "api.groq.com").then_some(GROQ_OUTPUT_LIMIT.min(of_model));
        model.endpoint.provider.max_output_tokens.or(for_groq)
    }

    fn is_keep_alive(&self, chunk: &Value) -> bool {
        let choice = &chunk["choices"][0];
        is_empty(&choice["finish_reason"]) && says_nothing(&choice["delta"])
    }

    fn encode(&self, input: &RequestToEncode<'_>) -> Vec<u8> {
        let tools = input.request.tools.iter().map(|&function| WireTool { function }).collect();
        let body = ChatRequestBody {
            parameters: parameters(input),
            tools,
            messages: chat_messages(input),
        };
        serde_json::to_vec(&body).expect("the body has only string keys")
    }

    fn read_event(&self, chunk: &Value, reply: &mut PartialReply) -> Result<(), ModelError> {
        let usage =
            if chunk["usage"].is_null() { &chunk["x_groq"]["usage"] } else { &chunk["usage"] };
        if let Some(input_tokens) = usage["prompt_tokens"].as_u64() {
            let details = &usage["prompt_tokens_details"];
            reply.usage = Usage {
                input_tokens,
                // Gemini counts its thinking only in the total.
                output_tokens: count(&usage["completion_tokens"])
                    .max(count(&usage["total_tokens"]).saturating_sub(input_tokens)),
                cached_tokens: count(&details["cached_tokens"])
                    .max(count(&usage["prompt_cache_hit_tokens"])),
                cache_write_tokens: count(&details["cache_write_tokens"]),
                cost_usd: usage["cost"].as_f64(),
            };
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        reply.new_text += delta["content"].as_str().unwrap_or_default();
        reply.refusal += delta["refusal"].as_str().unwrap_or_default();
        for piece in delta["content"].as_array().into_iter().flatten() {
            reply.new_text += piece["text"].as_str().unwrap_or_default();
            for thought in piece["thinking"].as_array().into_iter().flatten() {
                let so_far = reply.opaque.entry(MISTRAL_THINKING).or_insert(Value::Null);
                stream::append(so_far, thought["text"].as_str().unwrap_or_default());
                reply.new_reasoning += thought["text"].as_str().unwrap_or_default();
            }
        }
        // Some servers send the same text under two names.
        reply.new_reasoning +=
            REASONING_FIELDS.iter().find_map(|field| delta[field].as_str()).unwrap_or_default();
        for field in REASONING_FIELDS {
            let text = delta[field].as_str().unwrap_or_default();
            match (reply.opaque.get_mut(field), &delta[field]) {
                (_, Value::Null) => {}
                (Some(so_far), Value::String(_)) => stream::append(so_far, text),
                (Some(Value::Array(_)) | None, Value::Array(fragments)) => {
                    for fragment in fragments {
                        add_reasoning_detail(reply.opaque_list(field), fragment);
                    }
                }
                (_, first) => drop(reply.opaque.insert(field.into(), first.clone())),
            }
        }
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            reply.calls.add_fragment(call);
        }
        reply.has_field_for_stop |= choice.get("finish_reason").is_some();
        match choice["finish_reason"].as_str() {
            None | Some("") => {}
            Some("error" | "network_error" | "insufficient_system_resource") => {
                return Err(ModelError::temporary("the model's stream ended in an error"));
            }
            Some(reason) => reply.stop = Some(StopReason::named(reason)),
        }
        Ok(())
    }
}

/// Returns everything in a request but its tools and messages.
fn parameters(input: &RequestToEncode<'_>) -> Value {
    let RequestToEncode { model, request, .. } = *input;
    let mut body = json!({"model": model.name.model, "stream": true});
    // Mistral and Groq do not define this, and report the usage unasked.
    if !model.is_served_by("mistral", "api.mistral.ai")
        && !model.is_served_by("groq", "api.groq.com")
    {
        input.set(&mut body, "stream_options", json!({"include_usage": true}));
    }
    if model.is_served_by("mistral", "api.mistral.ai") || model.endpoint.is_at("api.openai.com") {
        input.set(&mut body, "prompt_cache_key", request.session);
    }
    match model.effort_to_send() {
        Some(Effort::None) if model.is_served_by("deepseek", "api.deepseek.com") => {
            input.set(&mut body, "thinking", json!({"type": "disabled"}))
        }
        Some(effort) => input.set(&mut body, "reasoning_effort", effort),
        None => {}
    }
    if let Some(limit) = input.output_limit {
        let name = if input.adaptations.accepts("max_tokens") {
            "max_tokens"
        } else {
            "max_completion_tokens"
        };
        input.set(&mut body, name, limit);
    }
    // Claude caches only when asked. OpenRouter's routers and presets may lead to it too.
    let name = &model.name.model;
    let may_be_claude = name.contains("claude")
        || ["anthropic/", "openrouter/", "@preset/"].iter().any(|start| name.contains(start));
    if model.is_served_by("openrouter", "openrouter.ai") && may_be_claude {
        input.set(&mut body, "cache_control", json!({"type": "ephemeral"}));
    }
    if !request.may_call && !request.tools.is_empty() {
        input.set(&mut body, "tool_choice", "none");
    }
    body
}

/// Whether a streamed piece of a message has nothing in it but its role or type.
pub(super) fn says_nothing(delta: &Value) -> bool {
    delta
        .as_object()
        .into_iter()
        .flatten()
        .all(|(name, value)| name == "role" || name == "type" || is_empty(value))
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Adds a fragment of OpenRouter's `reasoning_details`. The text of one block comes in many, and
/// Claude accepts the block's signature only with the whole text.
fn add_reasoning_detail(details: &mut Vec<Value>, fragment: &Value) {
    let continues = |last: &&mut Value| {
        matches!(fragment["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
            && last["type"] == fragment["type"]
            && last["index"] == fragment["index"]
            && is_empty(&last["signature"])
    };
    let Some(last) = details.last_mut().filter(continues) else {
        return details.push(fragment.clone());
    };
    for (name, value) in fragment.as_object().into_iter().flatten() {
        match (name.as_str(), value) {
            ("text" | "summary", Value::String(more)) => stream::append(&mut last[name], more),
            _ if is_empty(&last[name]) => last[name] = value.clone(),
            _ => {}
        }
    }
}
