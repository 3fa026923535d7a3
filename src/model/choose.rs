//! A model that this machine already has a way to, for a user who has named none.

use std::time::Duration;

use super::{Endpoint, local};
use crate::{
    config::{Config, ModelName, PRESETS, Preset},
    egress::Egress,
    error::{Error, Result},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Found {
    pub name: ModelName,
    /// "by OPENAI_API_KEY"
    pub how: String,
}

pub async fn find(config: &Config, airgap: bool, egress: &Egress) -> Result<Option<Found>> {
    // Guessing could send to a hosted model what was meant for the user's own.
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
            return Ok(Some(Found { name, how: format!("by {variable}") }));
        }
    }
    for preset in Preset::local() {
        let endpoint = Endpoint::new(preset.provider(), &config.vars, egress)?;
        if let Ok(Ok(Some(name))) =
            tokio::time::timeout(PROBE_TIMEOUT, local::first_usable(&endpoint)).await
        {
            return Ok(Some(Found { name, how: format!("at {}", endpoint.host) }));
        }
    }
    Ok(None)
}

pub fn has_key(preset: &Preset, config: &Config) -> bool {
    preset.hosted.as_ref().is_some_and(|hosted| hosted.credential_variable(&config.vars).is_some())
}

pub fn none_found(config: &Config, airgap: bool) -> Error {
    let keys: Vec<&str> =
        PRESETS.iter().filter_map(|preset| Some(preset.hosted.as_ref()?.key_variable)).collect();
    let tried: Vec<String> =
        Preset::local().map(|preset| preset.provider().url.as_written().into()).collect();
    let (why, key_step) = if airgap {
        ("airgap rules out hosted models", String::new())
    } else {
        ("no API key is set", format!("\n  - set one of {}", keys.join(", ")))
    };
    Error::usage(format!("no model to use: {why}, and no model is served at {}", tried.join(", "))).hint(format!(
        "Do one of these:{key_step}\n  - run weir --local, which starts Ollama and offers a model\
         \n  - start llama.cpp or LM Studio, with a model that can call tools\
         \n  - set `model` and `providers` in {}\
         \n  - run scripts/try from weir's source folder, which sets up a small local model",
        config.source.path.display(),
    ))
}
