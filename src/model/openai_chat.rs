//! OpenAI's Chat Completions API, including the variations of the many servers that imitate it.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Model, ModelError, ModelRequest, Protocol,
    history::{PastCall, PastMessage},
    stream::{self, PartialReply, StopReason, count},
};
use crate::{
    config::Effort,
    types::{Image, JsonMap, ToolSpec, Usage},
};

/// Fields of a reply that some servers need to have sent back unchanged.
const REASONING_FIELDS: [&str; 4] =
    ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];
/// The text of the user message that carries the images from tool results.
pub(super) const IMAGES_LABEL: &str = "[The images that are named above.]";

/// The Chat Completions protocol.
pub struct OpenAiChat;

/// A request's body. It borrows the conversation, so that this is serialized without being copied.
#[derive(Serialize)]
struct ChatRequestBody<'a> {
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
    tools: Vec<WireTool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    messages: Vec<WireMessage<'a>>,
}

/// A tool's definition, in the form that both Chat Completions and Ollama accept.
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct WireTool<'a> {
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
    function: WireFunction<'a>,
    #[serde(flatten)]
    opaque: Option<&'a JsonMap>,
}

#[derive(Serialize)]
struct WireFunction<'a> {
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

    fn encode(
        &self,
        model: &Model,
        request: &ModelRequest<'_>,
        history: &[PastMessage<'_>],
    ) -> Vec<u8> {
        // Mistral rejects unknown fields, and a user message directly after a tool message.
        let is_mistral = model.endpoint.is_at("api.mistral.ai");
        let mut messages = vec![WireMessage::System { content: request.system }];
        // Only a user message can contain images, and none may come between a step's results.
        for step in history.chunk_by(|a, b| a.is_result() && b.is_result()) {
            let images = images(step.iter().flat_map(PastMessage::images));
            for message in step.iter().map(wire_message).chain(images) {
                let is_user =
                    matches!(message, WireMessage::User { .. } | WireMessage::Images { .. });
                let follows_tool = matches!(messages.last(), Some(WireMessage::Tool { .. }));
                if is_mistral && is_user && follows_tool {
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
        let body = ChatRequestBody {
            model: &model.name.model,
            stream: true,
            stream_options: (!is_mistral).then(|| json!({"include_usage": true})),
            reasoning_effort: model.effort(),
            max_tokens: model.endpoint.provider.max_output_tokens,
            cache_control: asks_for_cache.then(|| json!({"type": "ephemeral"})),
            tools: request.tools.iter().map(|&function| WireTool { function }).collect(),
            tool_choice: (!request.may_call && !request.tools.is_empty()).then_some("none"),
            messages,
        };
        serde_json::to_vec(&body).expect("the body has only string keys")
    }

    fn read_event(&self, chunk: &Value, reply: &mut PartialReply) -> Result<(), ModelError> {
        let usage = &chunk["usage"];
        if let Some(input_tokens) = usage["prompt_tokens"].as_u64() {
            let details = &usage["prompt_tokens_details"];
            reply.usage = Usage {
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
        reply.new_text += delta["content"].as_str().unwrap_or_default();
        reply.new_text += delta["refusal"].as_str().unwrap_or_default();
        let pieces = delta["content"].as_array().into_iter().flatten();
        reply.new_text.extend(pieces.filter_map(|piece| piece["text"].as_str()));
        for field in REASONING_FIELDS {
            let text = delta[field].as_str().unwrap_or_default();
            match (reply.opaque.get_mut(field), &delta[field]) {
                (_, Value::Null) => {}
                (Some(so_far), Value::String(_)) => stream::append(so_far, text),
                (Some(Value::Array(so_far)), Value::Array(more)) => so_far.extend_from_slice(more),
                (_, first) => drop(reply.opaque.insert(field.into(), first.clone())),
            }
        }
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            reply.calls.add_fragment(call);
        }
        reply.stop = match choice["finish_reason"].as_str() {
            None | Some("") => reply.stop,
            Some("error") => {
                return Err(ModelError::temporary("the model's stream ended in an error"));
            }
            Some("length" | "model_length") => Some(StopReason::Length),
            Some("content_filter") => Some(StopReason::Filtered),
            Some(_) => Some(StopReason::Finished),
        };
        Ok(())
    }
}

/// Returns a user message that carries `images`, or `None` if there are none.
fn images<'a, 'b>(images: impl Iterator<Item = &'a Image>) -> Option<WireMessage<'b>> {
    let label = json!({"type": "text", "text": IMAGES_LABEL});
    let images =
        images.map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}}));
    let content: Vec<Value> = [label].into_iter().chain(images).collect();
    (content.len() > 1).then_some(WireMessage::Images { content })
}

fn wire_message<'a>(message: &'a PastMessage<'a>) -> WireMessage<'a> {
    match message {
        PastMessage::User { text, .. } => WireMessage::User { content: text },
        PastMessage::Assistant { text, calls, opaque } => WireMessage::Assistant {
            content: (!text.is_empty()).then_some(text),
            tool_calls: calls.iter().map(wire_call).collect(),
            // The provider may have been configured with another protocol at the time.
            opaque: opaque
                .filter(|opaque| opaque.keys().all(|key| REASONING_FIELDS.contains(&key.as_str()))),
        },
        PastMessage::Result { id, content, .. } => WireMessage::Tool { tool_call_id: id, content },
    }
}

fn wire_call<'a>(call: &'a PastCall<'a>) -> WireCall<'a> {
    let function = WireFunction { name: &call.name, arguments: call.arguments_as_text() };
    WireCall { id: &call.id, function, opaque: call.opaque }
}
