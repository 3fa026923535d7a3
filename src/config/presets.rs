//! Presets: the built-in providers, which need no entry in the config.

use std::env;

use secrecy::ExposeSecret;

use super::{Provider, ProviderProtocol, Template, Vars};

const OLLAMA_PORT: u16 = 11434;

/// A built-in provider of models.
#[derive(Debug)]
pub struct ProviderPreset {
    pub name: &'static str,
    url: &'static str,
    /// Absent for a server on this machine.
    pub hosted: Option<HostedPreset>,
}

/// What weir knows about a built-in provider that runs on its vendor's servers.
#[derive(Debug)]
pub struct HostedPreset {
    pub key_variable: &'static str,
    pub default_model: &'static str,
    /// The variable by which the vendor's SDKs are pointed at a gateway.
    url_variable: Option<&'static str>,
    /// The variable from which the vendor's SDKs take a bearer token, with the key or instead of
    /// it.
    token_variable: Option<&'static str>,
}

/// The built-in providers, in the order that weir tries them when no model is named.
pub const PRESETS: &[ProviderPreset] = &[
    ProviderPreset {
        name: "anthropic",
        url: "https://api.anthropic.com/v1",
        hosted: Some(HostedPreset {
            key_variable: "ANTHROPIC_API_KEY",
            default_model: "claude-sonnet-5-6",
            url_variable: Some("ANTHROPIC_BASE_URL"),
            token_variable: Some("ANTHROPIC_AUTH_TOKEN"),
        }),
    },
    ProviderPreset {
        name: "openai",
        url: "https://api.openai.com/v1",
        hosted: Some(HostedPreset {
            key_variable: "OPENAI_API_KEY",
            default_model: "gpt-5.4",
            url_variable: Some("OPENAI_BASE_URL"),
            token_variable: None,
        }),
    },
    hosted(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-3.5-flash",
    ),
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter/auto"),
    hosted("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek-v4-pro"),
    hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"),
    hosted("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "devstral-latest"),
    ProviderPreset { name: "ollama", url: "http://127.0.0.1:11434", hosted: None },
    ProviderPreset { name: "llamacpp", url: "http://127.0.0.1:8080/v1", hosted: None },
    ProviderPreset { name: "lmstudio", url: "http://127.0.0.1:1234/v1", hosted: None },
];

const fn hosted(
    name: &'static str,
    url: &'static str,
    key_variable: &'static str,
    default_model: &'static str,
) -> ProviderPreset {
    let hosted =
        HostedPreset { key_variable, default_model, url_variable: None, token_variable: None };
    ProviderPreset { name, url, hosted: Some(hosted) }
}

impl HostedPreset {
    /// Returns the variable that contains a key or a token for this provider, if one does.
    pub fn credential_variable(&self, vars: &Vars) -> Option<&'static str> {
        let mut names = [self.key_variable].into_iter().chain(self.token_variable);
        names.find(|name| has_value(name, vars))
    }

    /// Returns the variables that say where a gateway is and how to authenticate to it.
    pub(super) fn gateway_variables(&self) -> impl Iterator<Item = &'static str> {
        self.url_variable.into_iter().chain(self.token_variable)
    }

    /// Gives the provider the address and the token in the gateway variables, if they are set.
    pub(super) fn apply_gateway_variables(&self, provider: &mut Provider, vars: &Vars) {
        // Even an empty or unreadable value counts. It then fails as a URL, where ignoring it
        // would send the gateway's key to the vendor.
        if let Some(name) = self.url_variable
            && vars.is_set(name)
        {
            provider.url = Template::variable(name);
        }
        let config_names_another_key =
            provider.api_key != Some(Template::variable(self.key_variable));
        if let Some(name) = self.token_variable
            && has_value(name, vars)
            && !config_names_another_key
        {
            provider.bearer_token = Some(Template::variable(name));
            if !has_value(self.key_variable, vars) {
                provider.api_key = None;
            }
        }
    }
}

fn has_value(name: &str, vars: &Vars) -> bool {
    vars.get(name).is_some_and(|value| !value.expose_secret().trim().is_empty())
}

impl ProviderPreset {
    /// Returns the provider's settings.
    pub fn provider(&self) -> Provider {
        let url = Template::literal(self.url_from_environment().as_deref().unwrap_or(self.url));
        let key = self.hosted.as_ref().map(|hosted| Template::variable(hosted.key_variable));
        let protocol = match self.name {
            "anthropic" => ProviderProtocol::Anthropic,
            "openai" => ProviderProtocol::OpenAiResponses,
            "ollama" => ProviderProtocol::Ollama,
            _ => ProviderProtocol::OpenAiChat,
        };
        Provider { protocol, is_preset: true, ..Provider::new(self.name, url, key) }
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
        const STARTS: [(&str, &str); 5] = [
            ("sk-ant-", "anthropic"),
            ("sk-proj-", "openai"),
            ("AIza", "gemini"),
            ("sk-or-", "openrouter"),
            ("gsk_", "groq"),
        ];
        let (_, name) = STARTS.iter().find(|(start, _)| key.starts_with(start))?;
        PRESETS.iter().find(|preset| preset.name == *name)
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
