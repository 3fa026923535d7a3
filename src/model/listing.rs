//! Listing the models that a provider has.

use serde_json::Value;

use super::{ModelListFormat, ProviderEndpoint, ollama};
use crate::{
    config::{Config, ModelName, Platform, Provider, ProviderPreset},
    egress::Egress,
    error::Result,
};

/// The names that Anthropic, OpenRouter, Groq, Mistral and vLLM use for the context window.
const WINDOW_FIELDS: [&str; 5] =
    ["max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len"];
/// Words in the names of models that cannot hold a conversation.
const NOT_FOR_CHAT: [&str; 8] =
    ["embed", "whisper", "tts", "dall-e", "moderation", "transcribe", "realtime", "gpt-image"];

/// With a ChatGPT plan, the same path gives a list of another shape.
const CHATGPT_LISTING: ModelListFormat =
    ModelListFormat { path: &["models"], list_key: "models", name_key: "slug" };

/// One model in a provider's list.
#[derive(Debug, Clone)]
pub struct ListedModel {
    pub name: ModelName,
    /// Whether it runs on this machine.
    pub is_local: bool,
    window: Option<u64>,
}

/// Fetches the chat models of `provider`.
pub async fn list(
    provider: Provider,
    config: &Config,
    egress: &Egress,
) -> Result<Vec<ListedModel>> {
    list_at(&ProviderEndpoint::new(provider, &config.vars, egress)?).await
}

/// Fetches the chat models at `endpoint`.
pub(super) async fn list_at(endpoint: &ProviderEndpoint) -> Result<Vec<ListedModel>> {
    let ModelListFormat { path, list_key, name_key } = match endpoint.provider.platform {
        None => endpoint.protocol().listing(),
        Some(Platform::ChatGpt) => CHATGPT_LISTING,
        // These APIs have no list of the models that an account can call.
        Some(Platform::Azure | Platform::Bedrock | Platform::Vertex) => {
            let preset = ProviderPreset::named(&endpoint.provider.name);
            let default = preset.and_then(ProviderPreset::default_model);
            let listed = default.map(|name| ListedModel { name, is_local: false, window: None });
            return Ok(Vec::from_iter(listed));
        }
    };
    let is_chatgpt = endpoint.provider.platform == Some(Platform::ChatGpt);
    let answer = endpoint.json(path, None, "listing models").await?;
    let listed = |model: &Value| {
        let id = model[name_key].as_str()?.trim_start_matches("models/");
        let is_hidden = is_chatgpt && model["visibility"] != "list";
        let is_for_chat = NOT_FOR_CHAT.iter().all(|word| !id.contains(word));
        (is_for_chat && !is_hidden).then(|| ListedModel {
            name: ModelName { provider: endpoint.provider.name.clone(), model: id.into() },
            is_local: endpoint.host.is_loopback()
                && ollama::cloud_host(model).or_else(|| ollama::cloud_by_name(id)).is_none(),
            window: WINDOW_FIELDS.iter().find_map(|field| model[field].as_u64()),
        })
    };
    Ok(answer[list_key].as_array().into_iter().flatten().filter_map(listed).collect())
}

/// Asks the provider for the context window of `model`.
pub(super) async fn window(endpoint: &ProviderEndpoint, model: &str) -> Option<u64> {
    let listed = list_at(endpoint).await.unwrap_or_default();
    match listed.iter().find(|listed| listed.name.model == model).and_then(|listed| listed.window) {
        // llama.cpp reports it at `/props`, outside its API path.
        None if endpoint.host.is_private_by_name() => {
            let properties =
                endpoint.json(&["..", "props"], None, "asking about the model").await.ok()?;
            properties["default_generation_settings"]["n_ctx"].as_u64()
        }
        window => window,
    }
}
