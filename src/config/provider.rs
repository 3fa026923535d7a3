//! The `model` key and the `providers` section.

use std::{fmt, str::FromStr, time::Duration};

use secrecy::ExposeSecret;
use url::Url;

use super::{Host, PRESETS, Template, Vars, reader::Field};
use crate::text::{self, mask};

/// A local model on a CPU can take minutes over a long prompt, or over one tool call that it sends whole.
const FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(900);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelName {
    pub provider: String,
    pub model: String,
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split_once('/') {
            Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
                Ok(Self { provider: provider.into(), model: model.into() })
            }
            _ => Err(format!(
                "`{text}` names no provider; write provider/model, such as ollama/qwen3"
            )),
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    OpenAiChat,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    pub name: String,
    pub protocol: Protocol,
    pub url: Template,
    pub api_key: Option<Template>,
    pub context_window: Option<u64>,
    pub first_token_timeout: Duration,
    pub idle_timeout: Duration,
}

impl Provider {
    pub(super) fn new(name: &str, url: Template, api_key: Option<Template>) -> Self {
        Self {
            name: name.into(),
            protocol: Protocol::OpenAiChat,
            url,
            api_key,
            context_window: None,
            first_token_timeout: FIRST_TOKEN_TIMEOUT,
            idle_timeout: IDLE_TIMEOUT,
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.url].into_iter().chain(&self.api_key)
    }

    pub fn base_url(&self, vars: &Vars) -> Result<Url, String> {
        http_url(vars.expand("url", &self.url)?.expose_secret())
    }
}

/// The error leaves the text out, since a URL may hold a secret.
pub(super) fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| Host::of(url).is_some());
    let url = url.ok_or("not a URL; write it in full, starting with https:// or http://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL cannot carry a user name or password; use `api_key` or `headers`".into());
    }
    Ok(url)
}

pub(super) fn find(name: &str, configured: &[Provider]) -> Result<Provider, String> {
    let preset = || PRESETS.iter().find(|preset| preset.name == name).map(super::Preset::provider);
    configured.iter().find(|provider| provider.name == name).cloned().or_else(preset).ok_or_else(
        || {
            let configured = configured.iter().map(|provider| provider.name.as_str());
            let known: Vec<&str> =
                configured.chain(PRESETS.iter().map(|preset| preset.name)).collect();
            format!(
                "there is no provider `{name}`; add it under `providers`, or {}",
                text::did_you_mean(name, &known)
            )
        },
    )
}

pub(super) fn read_model(field: &Field<'_>, providers: &[Provider]) -> Option<ModelName> {
    let name: ModelName = field.parse()?;
    find(&name.provider, providers).map_or_else(|problem| field.mistake(problem), |_| Some(name))
}

pub(super) fn read_all(field: Option<Field<'_>>, vars: &Vars) -> Vec<Provider> {
    field.iter().flat_map(Field::entries).map(|(name, field)| read(name, &field, vars)).collect()
}

fn read(name: &str, field: &Field<'_>, vars: &Vars) -> Provider {
    let mut table = field.table();
    let url = table.take("url");
    // A preset's key goes only to the preset's own address.
    let mut provider = match find(name, &[]) {
        Ok(preset) if url.is_none() => preset,
        _ => Provider::new(name, Template::literal(""), None),
    };
    if let Some(field) = url {
        provider.url = field.parse().unwrap_or(provider.url);
        if let Ok(Err(problem)) =
            vars.expand("url", &provider.url).map(|url| http_url(url.expose_secret()))
        {
            field.reject(problem);
        }
    } else if provider.url.as_written().is_empty() {
        field.reject("needs a `url`, such as http://127.0.0.1:8080/v1");
    }
    if let Some(key) = table.read("api_key", Field::parse::<Template>) {
        if key.is_literal() {
            mask::remember("api_key", key.as_written());
        }
        provider.api_key = Some(key);
    }
    provider.protocol = table.read("protocol", protocol).unwrap_or(provider.protocol);
    provider.context_window = table.read("context_window", Field::tokens);
    provider.first_token_timeout =
        table.read("first_token_timeout", Field::timeout).unwrap_or(FIRST_TOKEN_TIMEOUT);
    provider.idle_timeout = table.read("idle_timeout", Field::timeout).unwrap_or(IDLE_TIMEOUT);
    table.finish(&[]);
    provider
}

fn protocol(field: &Field<'_>) -> Option<Protocol> {
    let known = [
        ("openai_chat", Some(Protocol::OpenAiChat)),
        ("openai_responses", None),
        ("anthropic", None),
        ("ollama", None),
    ];
    field.word(&known)?.or_else(|| field.mistake("this version of weir speaks only `openai_chat`"))
}
