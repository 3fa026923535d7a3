//! Ollama on this machine: finding or starting it, and pulling a model into it.

use std::{env, time::Duration};

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::{ModelError, ProviderEndpoint, listing::list_at, ollama};
use crate::{
    config::{Config, ModelName},
    egress::{self, Egress},
    error::{Error, Result},
    sandbox::{self, Program, RunningProcess},
    text,
    types::Host,
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const REGISTRY: &str = "registry.ollama.ai";

/// An Ollama server that is running on this machine.
pub struct LocalOllama {
    endpoint: ProviderEndpoint,
    /// The process, if weir started it. Dropping this stops it.
    server: Option<RunningProcess>,
}

impl LocalOllama {
    /// Finds the local Ollama, and starts it if it is not running.
    pub async fn find_or_start(config: &Config, egress: &Egress) -> Result<Self> {
        let endpoint = ProviderEndpoint::new(config.provider("ollama")?, &config.vars, egress)?;
        if !endpoint.host.is_loopback() {
            let problem =
                format!("Ollama is configured at {}, which is not this machine", endpoint.host);
            return Err(Error::usage(problem));
        }
        let mut ollama = Self { endpoint, server: None };
        if list_at(&ollama.endpoint).await.is_err() {
            ollama.start().await?;
        }
        Ok(ollama)
    }

    /// Whether weir started this Ollama.
    pub fn was_started(&self) -> bool {
        self.server.is_some()
    }

    async fn start(&mut self) -> Result<()> {
        let Ok(ollama) = sandbox::find_program("ollama") else {
            let problem =
                format!("Ollama is not running at {}, and is not installed", self.endpoint.host);
            return Err(Error::usage(problem)
                .hint("Install it from https://ollama.com/download, and run this again."));
        };
        let mut env = env::vars_os().filter(|(name, _)| name != "OLLAMA_HOST").collect();
        sandbox::remove_secrets(&mut env, &[]);
        env.extend([
            ("OLLAMA_HOST".into(), self.endpoint.host.authority().into()),
            ("OLLAMA_NO_CLOUD".into(), "1".into()),
        ]);
        let mut program =
            Program { command: ollama.into(), args: vec!["serve".into()], env, cwd: "/".into() };
        program.set_variable("PATH", sandbox::SearchPath::of_user().trusted);
        let mut server = RunningProcess::start(None, 2000, |streams| program.spawn(streams))
            .map_err(Error::wrap)?;
        let answers = async {
            while list_at(&self.endpoint).await.is_err() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let is_up = tokio::select! {
            answered = tokio::time::timeout(START_TIMEOUT, answers) => answered.is_ok(),
            _ = server.finish(std::future::pending()) => false,
        };
        if !is_up {
            let output = server.output();
            let last_line = output.trim().lines().last().unwrap_or_default();
            return Err(Error::failed(format!("Ollama did not start: {last_line}")));
        }
        self.server = Some(server);
        Ok(())
    }

    /// Returns its first model that runs locally and can call tools.
    pub async fn first_usable(&self) -> Result<Option<ModelName>> {
        first_usable(&self.endpoint).await
    }

    /// Whether Ollama has `model`. A model that it forwards to a cloud is an error.
    pub async fn has_model(&self, model: &str) -> Result<bool> {
        let is_named = |own: &str| own == model || own.strip_suffix(":latest") == Some(model);
        let models = list_at(&self.endpoint).await?;
        let listed = models.iter().find(|listed| is_named(&listed.name.model));
        let is_remote = listed.is_some_and(|listed| !listed.is_local);
        if is_remote || ollama::cloud_by_name(model).is_some() {
            let problem = format!("{model} is not local: Ollama forwards its requests to a cloud");
            return Err(Error::usage(problem));
        }
        Ok(listed.is_some())
    }

    /// Downloads `model`, calling `progress` with the completed and the total number of bytes.
    pub async fn pull(&self, model: &str, progress: impl Fn(u64, u64)) -> Result<()> {
        let body = json!({"model": model}).to_string().into();
        let request = self.endpoint.request(&["api", "pull"], body, &format!("pulling {model}"))?;
        let registry =
            model.split_once('/').map(|(first, _)| first).filter(|first| first.contains('.'));
        let forwarded_to = Host::of_authority(&format!("{}:443", registry.unwrap_or(REGISTRY)));
        let mut lines = self
            .endpoint
            .send(egress::EgressRequest { forwarded_to, ..request })
            .await?
            .lines(1 << 20);
        while let Some(line) = lines.try_next().await.map_err(ModelError::from)? {
            let update: Value =
                serde_json::from_str(&line.data.unwrap_or_default()).unwrap_or_default();
            if let Some(error) = update["error"].as_str() {
                let problem = format!("Ollama could not pull {model}: {}", text::clip(error, 300));
                return Err(Error::failed(problem));
            }
            if update["status"] == "success" {
                return Ok(());
            }
            if let Some(total) = update["total"].as_u64() {
                progress(update["completed"].as_u64().unwrap_or(0), total);
            }
        }
        Err(Error::failed(format!("Ollama stopped before it had pulled {model}")))
    }
}

/// Returns the first model at `endpoint` that runs on this machine and can call tools.
pub(super) async fn first_usable(endpoint: &ProviderEndpoint) -> Result<Option<ModelName>> {
    let is_suitable =
        |model: ollama::ModelDetails| model.can_call_tools && model.forwarded_to.is_none();
    for listed in list_at(endpoint).await?.into_iter().filter(|listed| listed.is_local) {
        let is_usable = match endpoint.protocol().describe(endpoint, &listed.name.model) {
            Some(request) => request.await.is_ok_and(is_suitable),
            None => true,
        };
        if is_usable {
            return Ok(Some(listed.name));
        }
    }
    Ok(None)
}
