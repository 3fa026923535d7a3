//! The `model` key and the `providers` section.

use std::{fmt, str::FromStr, time::Duration};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{PRESETS, Template, Vars};
use crate::{
    error::{Error, Result},
    text::{self, mask},
    types::Host,
    yaml::Field,
};

/// A local model on a CPU can take minutes over a long prompt, or over one tool call that it sends whole.
const FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(900);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelName {
    pub provider: String,
    pub model: String,
}

impl FromStr for ModelName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().split_once('/') {
            Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
                Ok(Self { provider: provider.into(), model: model.into() })
            }
            _ => Err(Error::usage(format!(
                "`{text}` names no provider; write provider/model, such as ollama/qwen3"
            ))),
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
    OpenAiResponses,
    Anthropic,
    Ollama,
}

/// How long the model thinks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub const ALL: [Self; 6] =
        [Self::None, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Effort {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let found =
            Self::ALL.into_iter().find(|effort| effort.to_string().eq_ignore_ascii_case(word));
        found.ok_or_else(|| {
            Error::usage(format!("`{word}` is not one of none, low, medium, high, xhigh, max"))
        })
    }
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Price {
    pub input: f64,
    pub cached: f64,
    pub cache_write: f64,
    pub output: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub name: String,
    /// Whether it is a preset that the config gives no `url`, so that what weir knows of its models holds.
    pub is_preset: bool,
    pub protocol: Protocol,
    pub url: Template,
    pub api_key: Option<Template>,
    /// A token that goes in the `Authorization` header, whatever the protocol does with `api_key`.
    pub bearer_token: Option<Template>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub price: Option<Price>,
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
            bearer_token: None,
            context_window: None,
            is_preset: false,
            max_output_tokens: None,
            price: None,
            first_token_timeout: FIRST_TOKEN_TIMEOUT,
            idle_timeout: IDLE_TIMEOUT,
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.url].into_iter().chain(self.credentials())
    }

    /// Returns the key and the token, as far as it has them.
    pub fn credentials(&self) -> impl Iterator<Item = &Template> {
        self.api_key.iter().chain(&self.bearer_token)
    }

    pub fn base_url(&self, vars: &Vars) -> Result<Url> {
        let text = vars.expand("url", &self.url)?;
        http_url(text.expose_secret()).map_err(|problem| match self.url.variables().next() {
            Some(_) => Error::usage(vars.source(&self.url)).because(problem),
            None => problem,
        })
    }
}

/// The error leaves the text out, since a URL may hold a secret.
pub(super) fn http_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| Host::of(url).is_some());
    let problem = "not a URL; write it in full, starting with https:// or http://";
    let url = url.ok_or_else(|| Error::usage(problem))?;
    if !url.username().is_empty() || url.password().is_some() {
        let problem = "a URL cannot carry a user name or password; use `api_key` or `headers`";
        return Err(Error::usage(problem));
    }
    Ok(url)
}

pub(super) fn find(name: &str, configured: &[Provider]) -> Result<Provider> {
    let preset = || PRESETS.iter().find(|preset| preset.name == name).map(super::Preset::provider);
    let found = configured.iter().find(|provider| provider.name == name).cloned();
    found.or_else(preset).ok_or_else(|| {
        let mut known: Vec<&str> = configured.iter().map(|provider| &*provider.name).collect();
        known.extend(Vec::from_iter(
            PRESETS.iter().map(|preset| preset.name).filter(|name| !known.contains(name)),
        ));
        let advice = text::did_you_mean(name, &known);
        Error::usage(format!(
            "there is no provider `{name}`; add it under `providers`, or {advice}"
        ))
    })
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
        // Many servers take OpenAI's name and have only Chat Completions.
        Ok(Provider { protocol, .. }) if protocol != Protocol::OpenAiResponses => {
            Provider { protocol, ..Provider::new(name, Template::literal(""), None) }
        }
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
    provider.max_output_tokens = table.read("max_output_tokens", Field::tokens);
    provider.price = table.read("price", price);
    provider.first_token_timeout =
        table.read("first_token_timeout", Field::timeout).unwrap_or(FIRST_TOKEN_TIMEOUT);
    provider.idle_timeout = table.read("idle_timeout", Field::timeout).unwrap_or(IDLE_TIMEOUT);
    table.finish();
    provider
}

fn protocol(field: &Field<'_>) -> Option<Protocol> {
    field.word(&[
        ("openai_chat", Protocol::OpenAiChat),
        ("openai_responses", Protocol::OpenAiResponses),
        ("anthropic", Protocol::Anthropic),
        ("ollama", Protocol::Ollama),
    ])
}

fn price(field: &Field<'_>) -> Option<Price> {
    let dollars = |field: &Field<'_>| {
        let amount = field
            .text()?
            .trim_start_matches('$')
            .parse()
            .ok()
            .filter(|amount: &f64| (0.0..1e6).contains(amount));
        amount.or_else(|| field.mistake("is dollars for a million tokens; write such as 2.5"))
    };
    let mut table = field.table();
    let [input, cached, cache_write, output] =
        ["input", "cached", "cache_write", "output"].map(|key| table.read(key, dollars));
    table.finish();
    let (input, output) =
        input.zip(output).or_else(|| field.mistake("needs `input` and `output`"))?;
    Some(Price {
        input,
        cached: cached.unwrap_or(input),
        cache_write: cache_write.unwrap_or(input),
        output,
    })
}
