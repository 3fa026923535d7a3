//! The Ollama of this machine: finding or starting it, and pulling a model into it.

use std::{env, time::Duration};

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::{Endpoint, Fault, listing::listed_at, ollama};
use crate::{
    config::{Config, ModelName},
    egress::{self, Egress},
    error::{Error, Result},
    sandbox::{self, Program, Running},
    text,
    types::Host,
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const REGISTRY: &str = "registry.ollama.ai";

pub struct Ollama {
    endpoint: Endpoint,
    /// If weir started it. It ends when this is dropped.
    server: Option<Running>,
}

impl Ollama {
    pub async fn reach(config: &Config, egress: &Egress) -> Result<Self> {
        let endpoint = Endpoint::new(config.provider("ollama")?, &config.vars, egress)?;
        if !endpoint.host.is_loopback() {
            let problem =
                format!("Ollama is set to be at {}, which is not this machine", endpoint.host);
            return Err(Error::usage(problem));
        }
        let mut ollama = Self { endpoint, server: None };
        if listed_at(&ollama.endpoint).await.is_err() {
            ollama.start().await?;
        }
        Ok(ollama)
    }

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
        sandbox::without_secrets(&mut env, &[]);
        env.extend([
            ("OLLAMA_HOST".into(), self.endpoint.host.authority().into()),
            ("OLLAMA_NO_CLOUD".into(), "1".into()),
        ]);
        let mut program =
            Program { command: ollama.into(), args: vec!["serve".into()], env, cwd: "/".into() };
        program.set_variable("PATH", sandbox::SearchPath::of_user().trusted);
        let mut server =
            Running::start(None, 2000, |streams| program.spawn(streams)).map_err(Error::wrap)?;
        let answers = async {
            while listed_at(&self.endpoint).await.is_err() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let is_up = tokio::select! {
            answered = tokio::time::timeout(START_TIMEOUT, answers) => answered.is_ok(),
            _ = server.finish(std::future::pending()) => false,
        };
        if !is_up {
            return Err(Error::failed(format!(
                "Ollama did not start: {}",
                server.output().trim().lines().last().unwrap_or_default()
            )));
        }
        self.server = Some(server);
        Ok(())
    }

    pub async fn first_usable(&self) -> Result<Option<ModelName>> {
        first_usable(&self.endpoint).await
    }

    /// A model that it has, but passes on to a cloud, is an error.
    pub async fn has(&self, model: &str) -> Result<bool> {
        let is_named = |own: &str| own == model || own.strip_suffix(":latest") == Some(model);
        let listed = listed_at(&self.endpoint)
            .await?
            .into_iter()
            .find(|listed| is_named(&listed.name.model));
        if listed.as_ref().is_some_and(|listed| !listed.is_local)
            || ollama::cloud_by_name(model).is_some()
        {
            let problem = format!("{model} is not local: Ollama passes its requests on to a cloud");
            return Err(Error::usage(problem));
        }
        Ok(listed.is_some())
    }

    /// `progress` is told how many bytes there are of how many.
    pub async fn pull(&self, model: &str, progress: impl Fn(u64, u64)) -> Result<()> {
        let request = self.endpoint.request(
            &["api", "pull"],
            json!({"model": model}).to_string().into(),
            &format!("pulling {model}"),
        )?;
        let registry =
            model.split_once('/').map(|(first, _)| first).filter(|first| first.contains('.'));
        let forwarded_to = Host::of_authority(&format!("{}:443", registry.unwrap_or(REGISTRY)));
        let mut lines =
            self.endpoint.send(egress::Request { forwarded_to, ..request }).await?.lines(1 << 20);
        while let Some(line) = lines.try_next().await.map_err(Fault::from)? {
            let news: Value =
                serde_json::from_str(&line.data.unwrap_or_default()).unwrap_or_default();
            if let Some(error) = news["error"].as_str() {
                let problem = format!("Ollama could not pull {model}: {}", text::clip(error, 300));
                return Err(Error::failed(problem));
            }
            if news["status"] == "success" {
                return Ok(());
            }
            if let Some(total) = news["total"].as_u64() {
                progress(news["completed"].as_u64().unwrap_or(0), total);
            }
        }
        Err(Error::failed(format!("Ollama stopped before it had pulled {model}")))
    }
}

/// The first of its models that runs here and can call tools.
pub(super) async fn first_usable(endpoint: &Endpoint) -> Result<Option<ModelName>> {
    for listed in listed_at(endpoint).await?.into_iter().filter(|listed| listed.is_local) {
        let is_usable = match endpoint.protocol().describe(endpoint, &listed.name.model) {
            Some(asking) => {
                asking.await.is_ok_and(|shown| shown.can_call_tools && shown.forwarded_to.is_none())
            }
            None => true,
        };
        if is_usable {
            return Ok(Some(listed.name));
        }
    }
    Ok(None)
}
