//! Presets: the built-in providers, which need no entry in the config.

use std::env;

use super::{ModelName, Platform, Provider, ProviderProtocol, Template, Vars};
use crate::error::Result;

const OLLAMA_PORT: u16 = 11434;

/// A built-in provider of models.
#[derive(Debug)]
pub struct ProviderPreset {
    pub name: &'static str,
    /// Empty for a cloud platform, whose address depends on the user's account.
    url: &'static str,
    /// Absent for a server on this machine.
    pub hosted: Option<HostedPreset>,
}

/// What weir knows about a built-in provider that runs on its vendor's servers.
#[derive(Debug)]
pub struct HostedPreset {
    pub default_model: &'static str,
    access: PresetAccess,
}

/// What it takes to use a hosted preset.
#[derive(Debug)]
enum PresetAccess {
    ApiKey(KeyVariables),
    Platform(Platform),
}

/// The variables that the SDKs of a vendor with a plain API key read.
#[derive(Debug)]
struct KeyVariables {
    key: &'static str,
    /// Points the SDKs at a gateway.
    url: Option<&'static str>,
    /// Contains a bearer token, which goes with the key or instead of it.
    token: Option<&'static str>,
    /// Contains further headers, one `Name: value` on each line.
    headers: Option<&'static str>,
}

/// The preset that uses a ChatGPT plan.
pub const CHATGPT: ProviderPreset =
    on_platform("chatgpt", "https://api.openai.com/v1", Platform::ChatGpt, "gpt-6.2-sol");

/// The built-in providers, in the order that weir tries them when no model is named. ChatGPT is
/// first because a login is made for weir alone, while a key may be set for another program.
pub const PRESETS: &[ProviderPreset] = &[
    CHATGPT,
    ProviderPreset {
        name: "anthropic",
        url: "https://api.anthropic.com/v1",
        hosted: Some(HostedPreset {
            default_model: "claude-sonnet-5-6",
            access: PresetAccess::ApiKey(KeyVariables {
                key: "ANTHROPIC_API_KEY",
                url: Some("ANTHROPIC_BASE_URL"),
                token: Some("ANTHROPIC_AUTH_TOKEN"),
                headers: Some("ANTHROPIC_CUSTOM_HEADERS"),
            }),
        }),
    },
    ProviderPreset {
        name: "openai",
        url: "https://api.openai.com/v1",
        hosted: Some(HostedPreset {
            default_model: "gpt-6.2-sol",
            access: PresetAccess::ApiKey(KeyVariables {
                key: "OPENAI_API_KEY",
                url: Some("OPENAI_BASE_URL"),
                token: None,
                headers: Some("OPENAI_CUSTOM_HEADERS"),
            }),
        }),
    },
    hosted(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-3.8-flash",
    ),
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter/auto"),
    hosted("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek-v4-pro"),
    hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"),
    hosted("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral-large-latest"),
    on_platform("azure", "", Platform::Azure, "gpt-6.2-sol"),
    on_platform("bedrock", "", Platform::Bedrock, "anthropic.claude-sonnet-5-5"),
    on_platform("vertex", "", Platform::Vertex, "claude-sonnet-5-5"),
    ProviderPreset { name: "ollama", url: "http://127.0.0.1:11434", hosted: None },
    ProviderPreset { name: "llamacpp", url: "http://127.0.0.1:8080/v1", hosted: None },
    ProviderPreset { name: "lmstudio", url: "http://127.0.0.1:1234/v1", hosted: None },
];

const fn hosted(
    name: &'static str,
    url: &'static str,
    key: &'static str,
    default_model: &'static str,
) -> ProviderPreset {
    let access = PresetAccess::ApiKey(KeyVariables { key, url: None, token: None, headers: None });
    ProviderPreset { name, url, hosted: Some(HostedPreset { default_model, access }) }
}

const fn on_platform(
    name: &'static str,
    url: &'static str,
    platform: Platform,
    default_model: &'static str,
) -> ProviderPreset {
    let access = PresetAccess::Platform(platform);
    ProviderPreset { name, url, hosted: Some(HostedPreset { default_model, access }) }
}

impl HostedPreset {
    /// Returns the variables that say where requests go, and under whose account.
    pub(super) fn address_variables(&self) -> Vec<&'static str> {
        match &self.access {
            PresetAccess::ApiKey(names) => {
                [names.url, names.token, names.headers].into_iter().flatten().collect()
            }
            PresetAccess::Platform(platform) => platform.address_variables(),
        }
    }

    /// Gives the provider the address, the credential and the headers that its vendor's variables
    /// ask for.
    pub(super) fn apply_variables(&self, provider: &mut Provider, vars: &Vars) -> Result<()> {
        match &self.access {
            PresetAccess::ApiKey(names) => names.apply(provider, vars),
            PresetAccess::Platform(platform) => platform.apply_variables(provider, vars)?,
        }
        Ok(())
    }
}

impl KeyVariables {
    fn apply(&self, provider: &mut Provider, vars: &Vars) {
        // Even an empty or unreadable value counts. It then fails as a URL, where ignoring it
        // would send the gateway's key to the vendor.
        if let Some(name) = self.url
            && vars.is_set(name)
        {
            provider.url = Template::variable(name);
        }
        let config_names_another_key = provider.api_key != Some(Template::variable(self.key));
        if let Some(name) = self.token
            && vars.has_value(name)
            && !config_names_another_key
        {
            provider.bearer_token = Some(Template::variable(name));
            if !vars.has_value(self.key) {
                provider.api_key = None;
            }
        }
        provider.header_lines =
            self.headers.filter(|name| vars.is_set(name)).map(Template::variable);
    }
}

impl ProviderPreset {
    /// Returns the provider's settings.
    pub fn provider(&self) -> Provider {
        let url = Template::literal(self.url_from_environment().as_deref().unwrap_or(self.url));
        let key = self.key_variable().map(Template::variable);
        let protocol = match self.name {
            "anthropic" | "bedrock" | "vertex" => ProviderProtocol::Anthropic,
            "openai" | "azure" | "chatgpt" => ProviderProtocol::OpenAiResponses,
            "ollama" => ProviderProtocol::Ollama,
            _ => ProviderProtocol::OpenAiChat,
        };
        let platform = self.platform();
        let auth = platform.and_then(Platform::login);
        Provider { protocol, platform, auth, is_preset: true, ..Provider::new(self.name, url, key) }
    }

    /// Returns the preset with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name == name)
    }

    /// Returns the full name of its default model, if it is hosted.
    pub fn default_model(&self) -> Option<ModelName> {
        let model = self.hosted.as_ref()?.default_model.into();
        Some(ModelName { provider: self.name.into(), model })
    }

    /// Returns its platform, if an API key is not all that it needs.
    pub fn platform(&self) -> Option<Platform> {
        match self.hosted.as_ref()?.access {
            PresetAccess::Platform(platform) => Some(platform),
            PresetAccess::ApiKey(_) => None,
        }
    }

    /// Returns the variable for its API key, if that is all that it needs.
    pub fn key_variable(&self) -> Option<&'static str> {
        Some(self.key_variables()?.key)
    }

    /// Returns the variable that contains its API key or a token, if one does. It is never that of
    /// a cloud platform, since those credentials are usually set for other work.
    pub fn credential_variable(&self, vars: &Vars) -> Option<&'static str> {
        let names = self.key_variables()?;
        [names.key].into_iter().chain(names.token).find(|name| vars.has_value(name))
    }

    fn key_variables(&self) -> Option<&KeyVariables> {
        match &self.hosted.as_ref()?.access {
            PresetAccess::ApiKey(names) => Some(names),
            PresetAccess::Platform(_) => None,
        }
    }

    /// Returns the servers to look for on this machine. If the user has said where theirs is, weir
    /// does not probe other ports.
    pub fn local() -> impl Iterator<Item = &'static Self> {
        let has_address = PRESETS.iter().any(|preset| preset.url_from_environment().is_some());
        PRESETS.iter().filter(move |preset| {
            preset.hosted.is_none() && (!has_address || preset.url_from_environment().is_some())
        })
    }

    /// Returns the provider that issued `key`, if its prefix is unique to one.
    pub fn of_key(key: &str) -> Option<&'static Self> {
        const STARTS: [(&str, &str); 6] = [
            ("sk-ant-", "anthropic"),
            ("sk-proj-", "openai"),
            ("AIza", "gemini"),
            ("AQ.", "gemini"),
            ("sk-or-", "openrouter"),
            ("gsk_", "groq"),
        ];
        let (_, name) = STARTS.iter().find(|(start, _)| key.starts_with(start))?;
        Self::named(name)
    }

    /// Returns the address that the server's own environment variable gives, if the user set one.
    fn url_from_environment(&self) -> Option<String> {
        let host = env::var("OLLAMA_HOST").ok()?;
        (self.name == "ollama" && !host.trim().is_empty()).then(|| ollama_url(host.trim()))
    }
}

/// Converts `OLLAMA_HOST` to a URL. It may be `host`, `host:port` or a URL, and is often the
/// wildcard address on which Ollama listens.
fn ollama_url(host: &str) -> String {
    let host = host.trim_end_matches('/').replace("//0.0.0.0", "//127.0.0.1");
    if host.contains("://") {
        return host;
    }
    let split = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let (name, port) = split.unwrap_or((&host, OLLAMA_PORT));
    let name = if matches!(name, "" | "0.0.0.0" | "[::]") { "127.0.0.1" } else { name };
    format!("http://{name}:{port}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ollama_host_is_read_as_ollama_reads_it() {
        assert_eq!(ollama_url("0.0.0.0"), "http://127.0.0.1:11434");
        assert_eq!(ollama_url(":9000"), "http://127.0.0.1:9000");
        assert_eq!(ollama_url("box:9000"), "http://box:9000");
        assert_eq!(ollama_url("https://box.example/"), "https://box.example");
    }
}
