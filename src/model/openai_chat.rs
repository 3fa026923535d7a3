//! OpenAI's Chat Completions, as the many servers that imitate it really speak it.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Fault, Model, Protocol, Request,
    history::{PastCall, Said},
    stream::{self, Parts, Stop, count},
};
use crate::{
    config::Effort,
    types::{Image, JsonMap, ToolSpec, Usage},
};

/// Fields that some servers need sent back as they came.
const REASONING_FIELDS: [&str; 4] =
    ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];
pub(super) const IMAGES_LABEL: &str = "[The images that are named above.]";

pub struct OpenAiChat;

/// It borrows the conversation, which is written out once and never copied.
#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    messages: Vec<WireMessage<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct Tool<'a> {
    pub function: &'a ToolSpec,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum WireMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    #[serde(rename = "user")]
    Images {
        content: Vec<Value>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<WireCall<'a>>,
        #[serde(flatten)]
        opaque: Option<&'a JsonMap>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(flatten)]
    opaque: Option<&'a JsonMap>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: String,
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

    fn encode(&self, model: &Model, request: &Request<'_>, history: &[Said<'_>]) -> Vec<u8> {
        // Mistral refuses fields that it does not know, and a user's message straight after a tool's.
        let is_mistral = model.endpoint.is_at("api.mistral.ai");
        let mut messages = vec![WireMessage::System { content: request.system }];
        // Only a user's message can hold images, and none may stand between the results of one step.
        for step in history.chunk_by(|a, b| a.is_result() && b.is_result()) {
            for message in
                step.iter().map(wire_message).chain(images(step.iter().flat_map(Said::images)))
            {
                let is_users =
                    matches!(message, WireMessage::User { .. } | WireMessage::Images { .. });
                if is_mistral
                    && is_users
                    && matches!(messages.last(), Some(WireMessage::Tool { .. }))
                {
                    messages.push(WireMessage::Assistant {
                        content: Some("…"),
                        tool_calls: Vec::new(),
                        opaque: None,
                    });
                }
                messages.push(message);
            }
        }
        let asks_for_cache =
            model.endpoint.is_at("openrouter.ai") && model.name.model.starts_with("anthropic/");
        let body = Body {
            model: &model.name.model,
            stream: true,
            stream_options: (!is_mistral).then(|| json!({"include_usage": true})),
            reasoning_effort: model.effort(),
            max_tokens: model.endpoint.provider.max_output_tokens,
            cache_control: asks_for_cache.then(|| json!({"type": "ephemeral"})),
            tools: request.tools.iter().map(|&function| Tool { function }).collect(),
            tool_choice: (!request.may_call && !request.tools.is_empty()).then_some("none"),
            messages,
        };
        serde_json::to_vec(&body).expect("the body has only string keys")
    }

    fn absorb(&self, chunk: &Value, parts: &mut Parts) -> Result<(), Fault> {
        let usage = &chunk["usage"];
        if let Some(input_tokens) = usage["prompt_tokens"].as_u64() {
            let details = &usage["prompt_tokens_details"];
            parts.usage = Usage {
                input_tokens,
                output_tokens: count(&usage["completion_tokens"]),
                cached_tokens: count(&details["cached_tokens"])
                    .max(count(&usage["prompt_cache_hit_tokens"])),
                cache_write_tokens: count(&details["cache_write_tokens"]),
                cost_usd: usage["cost"].as_f64(),
            };
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        parts
            .new_text
            .extend(["content", "refusal"].into_iter().filter_map(|field| delta[field].as_str()));
        let pieces = delta["content"].as_array().into_iter().flatten();
        parts.new_text.extend(pieces.filter_map(|piece| piece["text"].as_str()));
        for field in REASONING_FIELDS {
            let text = delta[field].as_str().unwrap_or_default();
            match (parts.opaque.get_mut(field), &delta[field]) {
                (_, Value::Null) => {}
                (Some(so_far), Value::String(_)) => stream::append(so_far, text),
                (Some(Value::Array(so_far)), Value::Array(more)) => so_far.extend_from_slice(more),
                (_, first) => drop(parts.opaque.insert(field.into(), first.clone())),
            }
        }
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            parts.calls.absorb(call);
        }
        parts.stop = match choice["finish_reason"].as_str() {
            None | Some("") => parts.stop,
            Some("error") => return Err(Fault::passing("the model's stream ended in an error")),
            Some("length" | "model_length") => Some(Stop::Length),
            Some("content_filter") => Some(Stop::Filtered),
            Some(_) => Some(Stop::Finished),
        };
        Ok(())
    }
}

fn images<'a, 'b>(images: impl Iterator<Item = &'a Image>) -> Option<WireMessage<'b>> {
    let parts = images.map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}}));
    let parts: Vec<Value> = parts.collect();
    let with_label =
        || [json!({"type": "text", "text": IMAGES_LABEL})].into_iter().chain(parts.iter().cloned());
    (!parts.is_empty()).then(|| WireMessage::Images { content: with_label().collect() })
}

fn wire_message<'a>(said: &'a Said<'a>) -> WireMessage<'a> {
    match said {
        Said::User { text, .. } => WireMessage::User { content: text },
        Said::Assistant { text, calls, opaque } => WireMessage::Assistant {
            content: (!text.is_empty()).then_some(text),
            tool_calls: calls.iter().map(wire_call).collect(),
            // The provider may have had another protocol when this was said.
            opaque: opaque
                .filter(|opaque| opaque.keys().all(|key| REASONING_FIELDS.contains(&key.as_str()))),
        },
        Said::Result { id, content, .. } => WireMessage::Tool { tool_call_id: id, content },
    }
}

fn wire_call<'a>(call: &'a PastCall<'a>) -> WireCall<'a> {
    let function = Function { name: &call.name, arguments: call.arguments_as_text() };
    WireCall { id: &call.id, function, opaque: call.opaque }
}
