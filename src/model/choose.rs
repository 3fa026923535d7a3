//! Finding a model that is already available on this machine, for a user who has not chosen one.

use std::time::Duration;

use super::{ProviderEndpoint, local};
use crate::{
    config::{Config, ModelName, PRESETS, ProviderPreset},
    egress::Egress,
    error::{Error, Result},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A model that weir chose automatically.
pub struct FoundModel {
    pub name: ModelName,
    /// How it was found, such as "by OPENAI_API_KEY" or "at localhost:11434".
    pub how: String,
}

/// Looks for a hosted provider whose API key is set, unless airgap is on, and then for a local
/// server with a usable model.
pub async fn find(config: &Config, airgap: bool, egress: &Egress) -> Result<Option<FoundModel>> {
    // A guess could send a hosted model what was meant for the user's own provider.
    if !config.providers.is_empty() {
        let problem = format!("{} has `providers` but no `model`", config.source.path.display());
        return Err(Error::usage(problem).hint("Add `model: PROVIDER/MODEL`, or pass --model."));
    }
    for preset in PRESETS {
        if !airgap
            && let Some(hosted) = &preset.hosted
            && let Some(variable) = hosted.credential_variable(&config.vars)
        {
            let name =
                ModelName { provider: preset.name.into(), model: hosted.default_model.into() };
            return Ok(Some(FoundModel { name, how: format!("by {variable}") }));
        }
    }
    for preset in ProviderPreset::local() {
        let endpoint = ProviderEndpoint::new(preset.provider(), &config.vars, egress)?;
        let probe = tokio::time::timeout(PROBE_TIMEOUT, local::first_usable(&endpoint));
        if let Ok(Ok(Some(name))) = probe.await {
            return Ok(Some(FoundModel { name, how: format!("at {}", endpoint.host) }));
        }
    }
    Ok(None)
}

/// Whether a built-in provider is hosted and its API key is set.
pub fn has_key(preset: &ProviderPreset, config: &Config) -> bool {
    preset.hosted.as_ref().is_some_and(|hosted| hosted.credential_variable(&config.vars).is_some())
}

/// Returns the error that tells the user how to get a model.
pub fn no_model_error(config: &Config, airgap: bool) -> Error {
    let keys: Vec<&str> =
        PRESETS.iter().filter_map(|preset| Some(preset.hosted.as_ref()?.key_variable)).collect();
    let tried: Vec<String> =
        ProviderPreset::local().map(|preset| preset.provider().url.as_written().into()).collect();
    let (why, key_step) = if airgap {
        ("airgap rules out hosted models", String::new())
    } else {
        ("no API key is set", format!("\n  - set one of {}", keys.join(", ")))
    };
    let problem = format!("no model to use: {why}, and no model is served at {}", tried.join(", "));
    Error::usage(problem).hint(format!(
        "Do one of these:{key_step}\n  - run weir --local, which starts Ollama and offers a model\
         \n  - start llama.cpp or LM Studio, with a model that can call tools\
         \n  - set `model` and `providers` in {}\
         \n  - run scripts/try from weir's source folder, which sets up a small local model",
        config.source.path.display(),
    ))
}
