//! The models that a provider says it has.

use serde_json::Value;

use super::{Endpoint, ListingForm, ollama};
use crate::{
    config::{Config, ModelName, Provider},
    egress::Egress,
    error::Result,
};

/// As Anthropic, OpenRouter, Groq, Mistral and vLLM name it.
const WINDOW_FIELDS: [&str; 5] =
    ["max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len"];
const NOT_FOR_CHAT: [&str; 8] =
    ["embed", "whisper", "tts", "dall-e", "moderation", "transcribe", "realtime", "gpt-image"];

#[derive(Debug, Clone)]
pub struct Listed {
    pub name: ModelName,
    /// Whether it runs on this machine.
    pub is_local: bool,
    window: Option<u64>,
}

pub async fn list(provider: Provider, config: &Config, egress: &Egress) -> Result<Vec<Listed>> {
    listed_at(&Endpoint::new(provider, &config.vars, egress)?).await
}

pub(super) async fn listed_at(endpoint: &Endpoint) -> Result<Vec<Listed>> {
    let ListingForm { path, list_key, name_key } = endpoint.protocol().listing();
    let answer = endpoint.json(path, None, "listing models").await?;
    let listed = |model: &Value| {
        let id = model[name_key].as_str()?.trim_start_matches("models/");
        NOT_FOR_CHAT.iter().all(|word| !id.contains(word)).then(|| Listed {
            name: ModelName { provider: endpoint.provider.name.clone(), model: id.into() },
            is_local: endpoint.host.is_loopback()
                && ollama::cloud(model).or_else(|| ollama::cloud_by_name(id)).is_none(),
            window: WINDOW_FIELDS.iter().find_map(|field| model[field].as_u64()),
        })
    };
    Ok(answer[list_key].as_array().into_iter().flatten().filter_map(listed).collect())
}

pub(super) async fn window(endpoint: &Endpoint, model: &str) -> Option<u64> {
    let listed = listed_at(endpoint).await.unwrap_or_default();
    match listed.iter().find(|listed| listed.name.model == model).and_then(|listed| listed.window) {
        // llama.cpp says it beside its API.
        None if endpoint.host.is_plainly_private() => {
            let properties =
                endpoint.json(&["..", "props"], None, "asking about the model").await.ok()?;
            properties["default_generation_settings"]["n_ctx"].as_u64()
        }
        window => window,
    }
}
