//! Which model to use: the one named, or else one that this machine already has a way to.

use std::time::Duration;

use http::{HeaderMap, Method};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{Model, below};
use crate::{
    config::{Config, ModelName, PRESETS, Preset, Provider},
    egress::{Addresses, Cause, Channel, Egress, Request},
    error::{Error, Result},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_MODEL_LIST: usize = 4 << 20;

pub async fn choose(
    flag: Option<&ModelName>,
    config: &Config,
    airgap: bool,
    egress: &Egress,
) -> Result<Model> {
    let name = match flag.or(config.model.as_ref()) {
        Some(name) => name.clone(),
        // Guessing could send to a hosted model what was meant for the user's own.
        None if !config.providers.is_empty() => {
            let problem =
                format!("{} has `providers` but no `model`", config.source.path.display());
            return Err(Error::usage(problem).hint("Add `model: PROVIDER/MODEL`, or pass --model."));
        }
        None => match by_key(config).filter(|_| !airgap) {
            Some(name) => name,
            None => on_this_machine(config, egress)
                .await
                .map_err(|tried| none_found(config, &tried, airgap))?,
        },
    };
    let provider = config.provider(&name.provider).map_err(Error::usage)?;
    Model::new(name, provider, config.vars.clone(), egress.clone())
}

fn by_key(config: &Config) -> Option<ModelName> {
    PRESETS.iter().find_map(|preset| {
        let hosted = preset.hosted.as_ref()?;
        config
            .vars
            .get(hosted.key_variable)
            .filter(|key| !key.expose_secret().trim().is_empty())?;
        Some(ModelName { provider: preset.name.into(), model: hosted.default_model.into() })
    })
}

/// The first model of the first local server that has one, or else the places that were tried.
async fn on_this_machine(config: &Config, egress: &Egress) -> Result<ModelName, Vec<String>> {
    // A user who has said where their server is does not want other ports knocked on.
    let is_told = PRESETS.iter().any(|preset| preset.moved_to().is_some());
    let local = PRESETS
        .iter()
        .filter(|preset| preset.hosted.is_none() && (!is_told || preset.moved_to().is_some()));
    let mut tried = Vec::new();
    for provider in local.map(Preset::provider) {
        if let Ok(Some(model)) =
            tokio::time::timeout(PROBE_TIMEOUT, first_model(&provider, config, egress)).await
        {
            return Ok(ModelName { provider: provider.name, model });
        }
        tried.push(provider.url.as_written().to_owned());
    }
    Err(tried)
}

async fn first_model(provider: &Provider, config: &Config, egress: &Egress) -> Option<String> {
    let request = Request {
        channel: Channel::Model,
        cause: Cause::new("looking for a model"),
        method: Method::GET,
        url: below(provider.base_url(&config.vars).ok()?, &["models"]),
        headers: HeaderMap::new(),
        body: bytes::Bytes::new(),
        addresses: Addresses::Any,
    };
    let list: Value = serde_json::from_slice(
        &egress.send(request).await.ok()?.bytes(LONGEST_MODEL_LIST).await.ok()?,
    )
    .ok()?;
    let mut names = list["data"].as_array()?.iter().filter_map(|model| model["id"].as_str());
    // Ollama lists models that it forwards to its cloud beside its own.
    names.find(|name| !name.contains("embed") && !name.ends_with("cloud")).map(String::from)
}

fn none_found(config: &Config, tried: &[String], airgap: bool) -> Error {
    let keys: Vec<&str> =
        PRESETS.iter().filter_map(|preset| Some(preset.hosted.as_ref()?.key_variable)).collect();
    let (why, key_step) = match airgap {
        true => ("airgap rules out hosted models", String::new()),
        false => ("no API key is set", format!("\n  - set one of {}", keys.join(", "))),
    };
    Error::usage(format!("no model to use: {why}, and no model is served at {}", tried.join(", "))).hint(format!(
        "Do one of these:{key_step}\n  - start Ollama, llama.cpp or LM Studio, with a model that can call tools\
         \n  - set `model` and `providers` in {}\
         \n  - run scripts/try from weir's source folder, which sets up a small local model",
        config.source.path.display(),
    ))
}
