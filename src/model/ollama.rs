//! Ollama's own API. Unlike the APIs that Ollama imitates, it lets weir set the context window.

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{
    Framing, ModelError, ModelListFormat, Protocol, ProviderEndpoint, RequestToEncode,
    history::{PastCall, PastMessage},
    openai_chat::WireTool,
    stream::{PartialReply, StopReason, append, count},
};
use crate::{config::Effort, error::Result, types::Host};

/// The largest context window that weir picks for a local model. A larger one needs more memory
/// than many machines have.
const MAX_DEFAULT_WINDOW: u64 = 32_768;
const THINKING: &str = "thinking";

/// The `ollama` protocol.
pub struct OllamaChat;

impl Protocol for OllamaChat {
    fn path(&self) -> &'static [&'static str] {
        &["api", "chat"]
    }

    fn base_path(&self, as_written: &str) -> String {
        as_written.trim_end_matches("/v1").trim_end_matches("/api").into()
    }

    fn listing(&self) -> ModelListFormat {
        ModelListFormat { path: &["api", "tags"], list_key: "models", name_key: "name" }
    }

    fn describe<'a>(
        &self,
        endpoint: &'a ProviderEndpoint,
        model: &'a str,
    ) -> Option<BoxFuture<'a, Result<ModelDetails>>> {
        Some(Box::pin(show(endpoint, model)))
    }

    fn framing(&self) -> Framing {
        Framing::JsonLines
    }

    fn sends_only_text(&self) -> bool {
        true
    }

    fn is_keep_alive(&self, chunk: &Value) -> bool {
        chunk["done"] != true && super::openai_chat::says_nothing(&chunk["message"])
    }

    fn encode(&self, input: &RequestToEncode<'_>) -> Vec<u8> {
        let RequestToEncode { model, request, history, .. } = *input;
        let options = json!({"num_ctx": model.context_window()});
        let mut body = json!({"model": model.name.model, "stream": true, "options": options});
        if let Some(limit) = input.output_limit {
            body["options"]["num_predict"] = limit.into();
        }
        match model.effort_to_send() {
            None => {}
            Some(Effort::None) => input.set(&mut body, "think", false),
            Some(effort) => input.set(&mut body, "think", effort.min(Effort::High)),
        }
        // Ollama has no way to list tools while forbidding calls to them.
        if request.may_call && !request.tools.is_empty() {
            body["tools"] =
                request.tools.iter().map(|&function| json!(WireTool { function })).collect();
        }
        let system = json!({"role": "system", "content": request.system});
        body["messages"] = [system].into_iter().chain(history.iter().map(message)).collect();
        body.to_string().into()
    }

    fn read_event(&self, chunk: &Value, reply: &mut PartialReply) -> Result<(), ModelError> {
        let message = &chunk["message"];
        reply.new_text += message["content"].as_str().unwrap_or_default();
        let thought = message[THINKING].as_str().unwrap_or_default();
        if !thought.is_empty() {
            reply.new_reasoning += thought;
            append(reply.opaque.entry(THINKING).or_insert(Value::Null), thought);
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let function = &call["function"];
            reply.calls.start(None, &call["id"], &function["name"], &function["arguments"]);
        }
        if chunk["done"] == true {
            reply.usage.input_tokens = count(&chunk["prompt_eval_count"]);
            reply.usage.output_tokens = count(&chunk["eval_count"]);
            reply.stop =
                Some(chunk["done_reason"].as_str().map_or(StopReason::Finished, StopReason::named));
            reply.is_done = true;
        }
        Ok(())
    }
}

fn message(source: &PastMessage<'_>) -> Value {
    let mut message = match source {
        PastMessage::User { text, .. } => json!({"role": "user", "content": text}),
        PastMessage::Result { id, tool, content, .. } => {
            json!({"role": "tool", "tool_call_id": id, "tool_name": tool, "content": content})
        }
        PastMessage::Assistant { text, calls, opaque } => {
            let mut message = json!({"role": "assistant", "content": text});
            if let Some(thought) = opaque.and_then(|opaque| opaque.get(THINKING)) {
                message[THINKING] = thought.clone();
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.iter().map(wire_call).collect();
            }
            message
        }
    };
    if !source.images().is_empty() {
        message["images"] = source.images().iter().map(|image| image.data.as_str()).collect();
    }
    message
}

fn wire_call(call: &PastCall<'_>) -> Value {
    json!({"id": call.id, "function": {"name": call.name, "arguments": call.arguments}})
}

/// What Ollama reports about one model.
pub struct ModelDetails {
    /// The context window that weir should use, in tokens.
    pub window: u64,
    /// The host that runs the model, if that is not this Ollama.
    pub forwarded_to: Option<Host>,
    pub can_call_tools: bool,
}

/// Fetches a model's details from `/api/show`.
pub async fn show(endpoint: &ProviderEndpoint, model: &str) -> Result<ModelDetails> {
    let body = json!({"model": model});
    let details = endpoint.json(&["api", "show"], Some(body), "asking about the model").await;
    let hint = format!("If Ollama does not have it yet: weir --local --model ollama/{model}");
    let details = details.map_err(|error| {
        let is_missing = error.to_string().contains("answered 404");
        if is_missing { error.without_hints().hint(hint) } else { error }
    })?;
    let mut parameters = details["parameters"].as_str().unwrap_or_default().lines();
    let configured = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
    let mut facts = details["model_info"].as_object().into_iter().flatten();
    let length = facts.find(|(key, _)| key.ends_with(".context_length"));
    let forwarded_to = cloud_host(&details).or_else(|| cloud_by_name(model));
    let default = match length.and_then(|(_, length)| length.as_u64()) {
        Some(length) if forwarded_to.is_some() => length,
        length => length.unwrap_or(u64::MAX).min(MAX_DEFAULT_WINDOW),
    };
    let can_call_tools =
        details["capabilities"].as_array().is_none_or(|all| all.contains(&"tools".into()));
    Ok(ModelDetails { window: configured.unwrap_or(default), forwarded_to, can_call_tools })
}

/// Returns the host to which Ollama says that it forwards a model's requests, if any.
pub fn cloud_host(model: &Value) -> Option<Host> {
    let is_set = |key: &str| model[key].as_str().is_some_and(|text| !text.is_empty());
    let is_remote = is_set("remote_host") || is_set("remote_model");
    let named = model["remote_host"].as_str().and_then(|url| Host::of(&url.parse().ok()?));
    // Another server on this machine may forward them further, so assume the cloud.
    let named = named.filter(|host| !host.is_loopback());
    named.or_else(|| cloud_by_name("cloud").filter(|_| is_remote))
}

/// Returns Ollama's cloud host if the model's name marks it as a cloud model.
pub fn cloud_by_name(model: &str) -> Option<Host> {
    let is_cloud =
        model.rsplit([':', '-']).next().is_some_and(|last| last.eq_ignore_ascii_case("cloud"));
    is_cloud.then(|| Host::of_authority("ollama.com:443")).flatten()
}
