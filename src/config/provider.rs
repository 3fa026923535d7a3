//! The `model` key and the `providers` section.

use std::{fmt, str::FromStr, time::Duration};

use http::HeaderName;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Auth, PRESETS, Platform, ProviderPreset, Template, Vars, provider_access};
use crate::{
    error::{Error, Result},
    text,
    types::Host,
    yaml::Field,
};

/// A local model on a CPU can take minutes over a long prompt, or over one tool call that it sends
/// whole.
const FIRST_TOKEN_TIMEOUT: Duration = Duration::from_secs(900);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A model's full name, written `provider/model`.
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

/// The API that a provider speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProviderProtocol {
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
        let problem = format!("`{word}` is not one of none, low, medium, high, xhigh, max");
        let is_named = |effort: &Self| effort.to_string().eq_ignore_ascii_case(word);
        Self::ALL.into_iter().find(is_named).ok_or(Error::usage(problem))
    }
}

/// A model's prices, in US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Price {
    pub input: f64,
    pub cached: f64,
    pub cache_write: f64,
    pub output: f64,
}

/// A server that runs models, either from the `providers` section or from a preset.
#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub name: String,
    /// Whether it is a preset that the config gives no `url`, so that what weir knows of its models
    /// applies.
    pub is_preset: bool,
    /// The platform of its preset, unless the config gives it a `url`.
    pub platform: Option<Platform>,
    pub protocol: ProviderProtocol,
    pub url: Template,
    pub api_key: Option<Template>,
    /// A token that goes in the `Authorization` header, whatever the protocol does with `api_key`.
    pub bearer_token: Option<Template>,
    /// A shell command that prints the API key, in place of `api_key`.
    pub api_key_command: Option<String>,
    pub auth: Option<Auth>,
    pub headers: Vec<(HeaderName, Template)>,
    /// Further headers, as the vendor's variable gives them: one `Name: value` on each line.
    pub(super) header_lines: Option<Template>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub price: Option<Price>,
    pub first_token_timeout: Duration,
    pub idle_timeout: Duration,
}

impl Provider {
    /// Returns a provider that speaks Chat Completions, with default settings.
    pub(super) fn new(name: &str, url: Template, api_key: Option<Template>) -> Self {
        Self {
            name: name.into(),
            protocol: ProviderProtocol::OpenAiChat,
            url,
            api_key,
            bearer_token: None,
            api_key_command: None,
            auth: None,
            headers: Vec::new(),
            header_lines: None,
            platform: None,
            context_window: None,
            is_preset: false,
            max_output_tokens: None,
            price: None,
            first_token_timeout: FIRST_TOKEN_TIMEOUT,
            idle_timeout: IDLE_TIMEOUT,
        }
    }

    /// Returns all of its values that may contain `${…}`.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let keys = self.api_key.iter().chain(&self.bearer_token);
        let headers = self.headers.iter().map(|(_, value)| value).chain(&self.header_lines);
        let auth = self.auth.iter().flat_map(Auth::templates);
        [&self.url].into_iter().chain(keys).chain(headers).chain(auth)
    }

    /// Returns an error that says that the provider cannot be used, and why.
    pub fn unusable(&self, why: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::usage(format!("the provider `{}` cannot be used", self.name)).because(why)
    }

    /// Expands and checks its `url`.
    pub fn base_url(&self, vars: &Vars) -> Result<Url> {
        let text = vars.expand("url", &self.url)?;
        http_url(text.expose_secret()).map_err(|problem| match self.url.variables().next() {
            Some(_) => Error::usage(vars.describe_source(&self.url)).because(problem),
            None => problem,
        })
    }
}

/// Parses an HTTP or HTTPS URL. The error leaves the text out, since a URL may contain a secret.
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

/// Returns the configured provider with this name, or else the preset.
pub(super) fn find(name: &str, configured: &[Provider]) -> Result<Provider> {
    let preset = || ProviderPreset::named(name).map(ProviderPreset::provider);
    let found = configured.iter().find(|provider| provider.name == name).cloned();
    found.or_else(preset).ok_or_else(|| {
        let mut known: Vec<&str> = configured.iter().map(|provider| &*provider.name).collect();
        for preset in PRESETS {
            if !known.contains(&preset.name) {
                known.push(preset.name);
            }
        }
        let advice = text::did_you_mean(name, &known);
        let fix = format!("add it under `providers`, or {advice}");
        Error::usage(format!("there is no provider `{name}`; {fix}"))
    })
}

/// Reads the `providers` section.
pub(super) fn read_all(field: Option<Field<'_>>, vars: &Vars) -> Vec<Provider> {
    field.iter().flat_map(Field::entries).map(|(name, field)| read(name, &field, vars)).collect()
}

fn read(name: &str, field: &Field<'_>, vars: &Vars) -> Provider {
    let mut table = field.table();
    let url = table.take("url");
    let blank = Provider::new(name, Template::literal(""), None);
    // A preset's key goes only to the preset's own address.
    let mut provider = match find(name, &[]) {
        Ok(preset) if url.is_none() => preset,
        // A server that is named after a platform is usually a gateway in front of it.
        Ok(Provider { platform: Some(_), .. }) => blank,
        // Many servers take OpenAI's name and have only Chat Completions.
        Ok(Provider { protocol: ProviderProtocol::OpenAiResponses, .. }) | Err(_) => blank,
        Ok(Provider { protocol, .. }) => Provider { protocol, ..blank },
    };
    if let Some(field) = url {
        provider.url = field.parse().unwrap_or(provider.url);
        if let Ok(url) = vars.expand("url", &provider.url) {
            field.check(http_url(url.expose_secret()));
        }
    } else if !provider.is_preset {
        field.reject("needs a `url`, such as http://127.0.0.1:8080/v1");
    }
    provider.protocol = table.read("protocol", protocol).unwrap_or(provider.protocol);
    provider_access::read(field, &mut table, &mut provider, vars);
    provider.context_window = table.read("context_window", Field::tokens);
    provider.max_output_tokens = table.read("max_output_tokens", Field::tokens);
    provider.price = table.read("price", price);
    provider.first_token_timeout =
        table.read("first_token_timeout", Field::timeout).unwrap_or(FIRST_TOKEN_TIMEOUT);
    provider.idle_timeout = table.read("idle_timeout", Field::timeout).unwrap_or(IDLE_TIMEOUT);
    table.finish();
    provider
}

fn protocol(field: &Field<'_>) -> Option<ProviderProtocol> {
    field.one_of(&[
        ("openai_chat", ProviderProtocol::OpenAiChat),
        ("openai_responses", ProviderProtocol::OpenAiResponses),
        ("anthropic", ProviderProtocol::Anthropic),
        ("ollama", ProviderProtocol::Ollama),
    ])
}

fn price(field: &Field<'_>) -> Option<Price> {
    let dollars = |field: &Field<'_>| match field.text()?.trim_start_matches('$').parse::<f64>() {
        Ok(amount @ 0.0..1e6) => Some(amount),
        _ => field.fail("must be the price in dollars of a million tokens, such as 2.5"),
    };
    let mut table = field.table();
    let [input, cached, cache_write, output] =
        ["input", "cached", "cache_write", "output"].map(|key| table.read(key, dollars));
    table.finish();
    let (input, output) = field.check(input.zip(output).ok_or("needs `input` and `output`"))?;
    let [cached, cache_write] = [cached, cache_write].map(|price| price.unwrap_or(input));
    Some(Price { input, cached, cache_write, output })
}
