//! Finding a model that is already available on this machine, for a user who has not chosen one.

use std::time::Duration;

use super::{ProviderEndpoint, local};
use crate::{
    auth::LoginStore,
    config::{Config, ModelName, PRESETS, Platform, ProviderPreset},
    egress::Egress,
    error::{Error, Result},
    store::Dirs,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A model that weir chose automatically.
pub struct FoundModel {
    pub name: ModelName,
    /// How it was found, such as "by OPENAI_API_KEY" or "at localhost:11434".
    pub how: String,
}

/// Looks for a hosted provider with a login or an API key, unless airgap is on, and then for a local
/// server with a usable model.
pub async fn find(config: &Config, airgap: bool, egress: &Egress) -> Result<Option<FoundModel>> {
    // A guess could send a hosted model what was meant for the user's own provider.
    if !config.providers.is_empty() {
        let problem = format!("{} has `providers` but no `model`", config.source.path.display());
        return Err(Error::usage(problem).hint("Add `model: PROVIDER/MODEL`, or pass --model."));
    }
    for preset in PRESETS {
        if !airgap
            && let Some(credential) = found_credential(preset, config)
            && let Some(name) = preset.default_model()
        {
            return Ok(Some(FoundModel { name, how: format!("by {credential}") }));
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

/// Names the credential that shows that the user means to use this preset, if there is one.
pub fn found_credential(preset: &ProviderPreset, config: &Config) -> Option<&'static str> {
    if preset.platform() == Some(Platform::ChatGpt) {
        let logins = LoginStore::new(&Dirs::locate().ok()?.state);
        return logins.has_chatgpt_login().then_some("your login");
    }
    preset.credential_variable(&config.vars)
}

/// Returns the error that tells the user how to get a model.
pub fn no_model_error(config: &Config, airgap: bool) -> Error {
    let keys: Vec<&str> = PRESETS.iter().filter_map(ProviderPreset::key_variable).collect();
    let tried: Vec<String> =
        ProviderPreset::local().map(|preset| preset.provider().url.as_written().into()).collect();
    let (why, key_step) = if airgap {
        ("airgap rules out hosted models", String::new())
    } else {
        let steps = format!(
            "\n  - set one of {}\
             \n  - run weir login chatgpt, to use a ChatGPT Plus or Pro plan\
             \n  - pass --model with azure/DEPLOYMENT, bedrock/MODEL or vertex/MODEL",
            keys.join(", ")
        );
        ("no API key is set", steps)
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
