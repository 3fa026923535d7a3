//! OpenAI's Responses API. Nothing is stored there, so reasoning comes back encrypted and is sent again.

use serde_json::{Value, json};

use super::{
    Fault, Model, Protocol, Request,
    history::{PastCall, Said},
    openai_chat::IMAGES_LABEL,
    stream::{Parts, Stop, count},
};
use crate::types::Usage;

/// The reply's items in their order, which reasoning must keep.
const ITEMS: &str = "response_items";

pub struct OpenAiResponses;

impl Protocol for OpenAiResponses {
    fn path(&self) -> &'static [&'static str] {
        &["responses"]
    }

    fn encode(&self, model: &Model, request: &Request<'_>, history: &[Said<'_>]) -> Vec<u8> {
        let name = &model.name.model;
        let mut body = json!({"model": name, "stream": true, "store": false, "prompt_cache_key": request.session});
        // A model that does not reason refuses to be asked for its reasoning.
        if !name.starts_with("gpt-4") && !name.starts_with("gpt-3") {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(effort) = model.effort() {
            body["reasoning"] = json!({"effort": effort});
        }
        if let Some(most) = model.endpoint.provider.max_output_tokens {
            body["max_output_tokens"] = most.into();
        }
        if !request.tools.is_empty() {
            // Strict mode would make every optional argument required.
            let tools = request.tools.iter().map(|tool| {
                json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false})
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

    fn absorb(&self, event: &Value, parts: &mut Parts) -> Result<(), Fault> {
        let (item, response) = (&event["item"], &event["response"]);
        match event["type"].as_str().unwrap_or_default().trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                parts.new_text += event["delta"].as_str().unwrap_or_default()
            }
            "output_item.done" => {
                let kept = match item["type"].as_str() {
                    Some("function_call") => {
                        parts.calls.start(
                            None,
                            &item["call_id"],
                            &item["name"],
                            &item["arguments"],
                        );
                        json!({"type": "function_call"})
                    }
                    _ => item.clone(),
                };
                parts.list(ITEMS).push(kept);
            }
            "failed" => return Err(Fault::in_stream(&response["error"])),
            "completed" | "incomplete" => {
                let (usage, details) =
                    (&response["usage"], &response["usage"]["input_tokens_details"]);
                parts.usage = Usage {
                    input_tokens: count(&usage["input_tokens"]),
                    output_tokens: count(&usage["output_tokens"]),
                    cached_tokens: count(&details["cached_tokens"]),
                    cache_write_tokens: count(&details["cache_write_tokens"]),
                    cost_usd: usage["cost"].as_f64(),
                };
                parts.stop = Some(match response["incomplete_details"]["reason"].as_str() {
                    Some("content_filter") => Stop::Filtered,
                    None if event["type"] == "response.completed" => Stop::Finished,
                    _ => Stop::Length,
                });
                parts.is_done = true;
                if parts
                    .list(ITEMS)
                    .iter()
                    .all(|item| item["type"] != "reasoning" && item["phase"].is_null())
                {
                    parts.opaque.clear();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn items(said: &Said<'_>) -> Vec<Value> {
    let message = |text: &str| json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]});
    let call = |call: &PastCall<'_>| json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_as_text()});
    match said {
        Said::User { text, .. } => vec![json!({"role": "user", "content": text})],
        Said::Result { id, content, .. } => {
            vec![json!({"type": "function_call_output", "call_id": id, "output": content})]
        }
        Said::Assistant { text, calls, opaque } => {
            let mut calls = calls.iter().map(call);
            let Some(kept) = opaque.and_then(|opaque| opaque.get(ITEMS)?.as_array()) else {
                return (!text.is_empty())
                    .then(|| message(text))
                    .into_iter()
                    .chain(calls)
                    .collect();
            };
            let again = |item: &Value| match item["type"].as_str()? {
                "function_call" => calls.next(),
                // Its id alone would send the server looking for what it was told not to store.
                "reasoning" => item["encrypted_content"].is_string().then(|| item.clone()),
                "message" => {
                    let pieces = item["content"]
                        .as_array()?
                        .iter()
                        .filter_map(|piece| piece["text"].as_str().or(piece["refusal"].as_str()));
                    let mut message = message(&pieces.collect::<String>());
                    if let Some(phase) = item["phase"].as_str() {
                        message["phase"] = phase.into();
                    }
                    Some(message)
                }
                _ => None,
            };
            kept.iter().filter_map(again).collect()
        }
    }
}

fn images(step: &[Said<'_>]) -> Option<Value> {
    let images = step
        .iter()
        .flat_map(Said::images)
        .map(|image| json!({"type": "input_image", "image_url": image.url(), "detail": "auto"}));
    let content: Vec<Value> =
        [json!({"type": "input_text", "text": IMAGES_LABEL})].into_iter().chain(images).collect();
    (content.len() > 1).then(|| json!({"role": "user", "content": content}))
}
