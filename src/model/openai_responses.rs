//! OpenAI's Responses API. weir asks it to store nothing, so reasoning comes back encrypted and is
//! sent again with each request.

use serde_json::{Value, json};

use super::{
    Model, ModelError, ModelRequest, Protocol,
    history::{PastCall, PastMessage},
    openai_chat::IMAGES_LABEL,
    stream::{PartialReply, StopReason, count},
};
use crate::types::Usage;

/// The key in `opaque` for a reply's items. Reasoning must be sent back in its original position.
const ITEMS: &str = "response_items";

/// The Responses protocol.
pub struct OpenAiResponses;

impl Protocol for OpenAiResponses {
    fn path(&self) -> &'static [&'static str] {
        &["responses"]
    }

    fn encode(
        &self,
        model: &Model,
        request: &ModelRequest<'_>,
        history: &[PastMessage<'_>],
    ) -> Vec<u8> {
        let name = &model.name.model;
        let mut body = json!({
            "model": name, "stream": true, "store": false, "prompt_cache_key": request.session,
        });
        // A model that does not reason rejects a request for its reasoning.
        if !name.starts_with("gpt-4") && !name.starts_with("gpt-3") {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(effort) = model.effort() {
            body["reasoning"] = json!({"effort": effort});
        }
        if let Some(limit) = model.endpoint.provider.max_output_tokens {
            body["max_output_tokens"] = limit.into();
        }
        if !request.tools.is_empty() {
            // Strict mode would make every optional argument required.
            let tools = request.tools.iter().map(|tool| {
                json!({
                    "type": "function", "name": tool.name, "description": tool.description,
                    "parameters": tool.parameters, "strict": false,
                })
            });
            body["tools"] = tools.collect();
            if !request.may_call {
                body["tool_choice"] = "none".into();
            }
        }
        body["instructions"] = request.system.into();
        let steps = history.chunk_by(|a, b| a.is_result() && b.is_result());
        body["input"] =
            steps.flat_map(|step| step.iter().flat_map(items).chain(images(step))).collect();
        body.to_string().into()
    }

    fn read_event(&self, event: &Value, reply: &mut PartialReply) -> Result<(), ModelError> {
        let (item, response) = (&event["item"], &event["response"]);
        match event["type"].as_str().unwrap_or_default().trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                reply.new_text += event["delta"].as_str().unwrap_or_default()
            }
            "output_item.done" if item["type"] == "function_call" => {
                reply.calls.start(None, &item["call_id"], &item["name"], &item["arguments"]);
                reply.opaque_list(ITEMS).push(json!({"type": "function_call"}));
            }
            "output_item.done" => reply.opaque_list(ITEMS).push(item.clone()),
            "failed" => return Err(ModelError::in_stream(&response["error"])),
            "completed" | "incomplete" => {
                let usage = &response["usage"];
                let details = &usage["input_tokens_details"];
                reply.usage = Usage {
                    input_tokens: count(&usage["input_tokens"]),
                    output_tokens: count(&usage["output_tokens"]),
                    cached_tokens: count(&details["cached_tokens"]),
                    cache_write_tokens: count(&details["cache_write_tokens"]),
                    cost_usd: usage["cost"].as_f64(),
                };
                reply.stop = Some(match response["incomplete_details"]["reason"].as_str() {
                    Some("content_filter") => StopReason::Filtered,
                    None if event["type"] == "response.completed" => StopReason::Finished,
                    _ => StopReason::Length,
                });
                reply.is_done = true;
                // Without reasoning or phases, the items can be rebuilt from the text and calls.
                let items = reply.opaque_list(ITEMS);
                if items.iter().all(|item| item["type"] != "reasoning" && item["phase"].is_null()) {
                    reply.opaque.clear();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn assistant_item(text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text}]);
    json!({"type": "message", "role": "assistant", "content": content})
}

fn call_item(call: &PastCall<'_>) -> Value {
    let arguments = call.arguments_as_text();
    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
}

/// Returns the input items of one message.
fn items(message: &PastMessage<'_>) -> Vec<Value> {
    match message {
        PastMessage::User { text, .. } => vec![json!({"role": "user", "content": text})],
        PastMessage::Result { id, content, .. } => {
            vec![json!({"type": "function_call_output", "call_id": id, "output": content})]
        }
        PastMessage::Assistant { text, calls, opaque } => {
            let mut calls = calls.iter().map(call_item);
            let Some(saved) = opaque.and_then(|opaque| opaque.get(ITEMS)?.as_array()) else {
                let message = (!text.is_empty()).then(|| assistant_item(text));
                return message.into_iter().chain(calls).collect();
            };
            let rebuild = |item: &Value| match item["type"].as_str()? {
                "function_call" => calls.next(),
                // With only an id, the server would look for what it was told not to store.
                "reasoning" => item["encrypted_content"].is_string().then(|| item.clone()),
                "message" => {
                    let pieces = item["content"].as_array()?.iter();
                    let texts = pieces
                        .filter_map(|piece| piece["text"].as_str().or(piece["refusal"].as_str()));
                    let mut message = assistant_item(&texts.collect::<String>());
                    if let Some(phase) = item["phase"].as_str() {
                        message["phase"] = phase.into();
                    }
                    Some(message)
                }
                _ => None,
            };
            saved.iter().filter_map(rebuild).collect()
        }
    }
}

/// Returns a user message that carries the images of `step`, or `None` if there are none.
fn images(step: &[PastMessage<'_>]) -> Option<Value> {
    let mut content = vec![json!({"type": "input_text", "text": IMAGES_LABEL})];
    for image in step.iter().flat_map(PastMessage::images) {
        content.push(json!({"type": "input_image", "image_url": image.url(), "detail": "auto"}));
    }
    (content.len() > 1).then(|| json!({"role": "user", "content": content}))
}
