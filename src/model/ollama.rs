//! Ollama's own API. Unlike the ones that it imitates, it can be told how long the context is.

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{
    Endpoint, Fault, Framing, ListingForm, Model, Protocol, Request,
    history::Said,
    openai_chat::Tool,
    stream::{Parts, Stop, append, count},
};
use crate::{config::Effort, error::Result, types::Host};

/// A longer context takes more memory than many machines have.
const LONGEST_DEFAULT_WINDOW: u64 = 32_768;
const THINKING: &str = "thinking";

pub struct OllamaChat;

impl Protocol for OllamaChat {
    fn path(&self) -> &'static [&'static str] {
        &["api", "chat"]
    }

    fn base_path(&self, as_written: &str) -> String {
        as_written.trim_end_matches("/v1").trim_end_matches("/api").into()
    }

    fn listing(&self) -> ListingForm {
        ListingForm { path: &["api", "tags"], list_key: "models", name_key: "name" }
    }

    fn describe<'a>(
        &self,
        endpoint: &'a Endpoint,
        model: &'a str,
    ) -> Option<BoxFuture<'a, Result<Shown>>> {
        Some(Box::pin(show(endpoint, model)))
    }

    fn framing(&self) -> Framing {
        Framing::JsonLines
    }

    fn sends_only_text(&self) -> bool {
        true
    }

    fn encode(&self, model: &Model, request: &Request<'_>, history: &[Said<'_>]) -> Vec<u8> {
        let mut body = json!({"model": model.name.model, "stream": true, "options": {"num_ctx": model.context_window()}});
        if let Some(most) = model.endpoint.provider.max_output_tokens {
            body["options"]["num_predict"] = most.into();
        }
        match model.effort() {
            None => {}
            Some(Effort::None) => body["think"] = false.into(),
            Some(effort) => body["think"] = json!(effort.min(Effort::High)),
        }
        // It has no way to list tools and forbid them.
        if request.may_call && !request.tools.is_empty() {
            body["tools"] =
                request.tools.iter().map(|&function| json!(Tool { function })).collect();
        }
        let system = json!({"role": "system", "content": request.system});
        body["messages"] = [system].into_iter().chain(history.iter().map(message)).collect();
        body.to_string().into()
    }

    fn absorb(&self, chunk: &Value, parts: &mut Parts) -> Result<(), Fault> {
        let message = &chunk["message"];
        parts.new_text += message["content"].as_str().unwrap_or_default();
        let thought = message[THINKING].as_str().unwrap_or_default();
        if !thought.is_empty() {
            append(parts.opaque.entry(THINKING).or_insert(Value::Null), thought);
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            parts.calls.start(
                None,
                &call["id"],
                &call["function"]["name"],
                &call["function"]["arguments"],
            );
        }
        if chunk["done"] == true {
            parts.usage.input_tokens = count(&chunk["prompt_eval_count"]);
            parts.usage.output_tokens = count(&chunk["eval_count"]);
            parts.stop =
                Some(if chunk["done_reason"] == "length" { Stop::Length } else { Stop::Finished });
            parts.is_done = true;
        }
        Ok(())
    }
}

fn message(said: &Said<'_>) -> Value {
    let mut message = match said {
        Said::User { text, .. } => json!({"role": "user", "content": text}),
        Said::Result { id, tool, content, .. } => {
            json!({"role": "tool", "tool_call_id": id, "tool_name": tool, "content": content})
        }
        Said::Assistant { text, calls, opaque } => {
            let mut message = json!({"role": "assistant", "content": text});
            if let Some(thought) = opaque.and_then(|opaque| opaque.get(THINKING)) {
                message[THINKING] = thought.clone();
            }
            if !calls.is_empty() {
                let calls = calls.iter().map(|call| json!({"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}));
                message["tool_calls"] = calls.collect();
            }
            message
        }
    };
    if !said.images().is_empty() {
        message["images"] = said.images().iter().map(|image| image.data.as_str()).collect();
    }
    message
}

pub struct Shown {
    pub window: u64,
    pub forwarded_to: Option<Host>,
    pub can_call_tools: bool,
}

pub async fn show(endpoint: &Endpoint, model: &str) -> Result<Shown> {
    let shown = endpoint
        .json(&["api", "show"], Some(json!({"model": model})), "asking about the model")
        .await;
    let hint = format!("If Ollama does not have it yet: weir --local --model ollama/{model}");
    let shown = shown.map_err(|error| {
        let is_missing = error.to_string().contains("answered 404");
        if is_missing { error.without_hints().hint(hint) } else { error }
    })?;
    let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
    let chosen = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
    let mut facts = shown["model_info"].as_object().into_iter().flatten();
    let most = facts
        .find(|(key, _)| key.ends_with(".context_length"))
        .and_then(|(_, length)| length.as_u64());
    let forwarded_to = cloud(&shown).or_else(|| cloud_by_name(model));
    let fitting = most
        .filter(|_| forwarded_to.is_some())
        .unwrap_or(most.unwrap_or(u64::MAX).min(LONGEST_DEFAULT_WINDOW));
    let can_call_tools =
        shown["capabilities"].as_array().is_none_or(|all| all.contains(&"tools".into()));
    Ok(Shown { window: chosen.unwrap_or(fitting), forwarded_to, can_call_tools })
}

/// Where Ollama says that it passes a model's requests on to.
pub fn cloud(model: &Value) -> Option<Host> {
    let said = ["remote_host", "remote_model"]
        .iter()
        .any(|key| model[key].as_str().is_some_and(|text| !text.is_empty()));
    let named = model["remote_host"].as_str().and_then(|url| Host::of(&url.parse().ok()?));
    // Another server on this machine may pass them on in its turn.
    named.filter(|host| !host.is_loopback()).or_else(|| cloud_by_name("cloud").filter(|_| said))
}

pub fn cloud_by_name(model: &str) -> Option<Host> {
    let is_cloud =
        model.rsplit([':', '-']).next().is_some_and(|last| last.eq_ignore_ascii_case("cloud"));
    is_cloud.then(|| Host::of_authority("ollama.com:443")).flatten()
}
