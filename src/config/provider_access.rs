//! The keys of a provider's entry that get a request admitted: its credential and its headers.

use http::{HeaderName, header::AUTHORIZATION};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Auth, Platform, Provider, ProviderProtocol, Template, Vars, auth, endpoint::read_header,
};
use crate::{
    error::{Error, Result},
    text::{mask, secret::is_credential_name},
    yaml::{Field, Table},
};

/// The headers that describe the request itself, so that weir has to set them.
const OWN_HEADERS: [&str; 5] =
    ["connection", "content-length", "content-type", "host", "transfer-encoding"];

impl Provider {
    /// Whether it has any way to authenticate, apart from its `headers`.
    pub fn has_credential(&self) -> bool {
        self.api_key.is_some()
            || self.bearer_token.is_some()
            || self.api_key_command.is_some()
            || self.auth.is_some()
    }

    /// Whether a person has to log in to it.
    pub fn has_login(&self) -> bool {
        matches!(self.auth, Some(Auth::Oauth2(_)))
    }

    /// Returns each of its values that is a credential, or may contain one.
    pub fn credentials(&self) -> impl Iterator<Item = &Template> {
        let headers = self.headers.iter().filter(|(name, _)| is_credential_name(name.as_str()));
        let of_auth = self.auth.as_ref().and_then(Auth::secret);
        let keys = self.api_key.iter().chain(&self.bearer_token).chain(of_auth);
        keys.chain(headers.map(|(_, value)| value)).chain(&self.header_lines)
    }

    /// Expands the user's own headers, and masks the secrets in them. Those of the config come
    /// last, so that they replace those of the environment.
    pub fn expand_headers(&self, vars: &Vars) -> Result<Vec<(HeaderName, SecretString)>> {
        let mut headers = Vec::new();
        if let Some(template) = &self.header_lines {
            let lines = vars.expand_unmasked(template)?;
            headers = parse_header_lines(lines.expose_secret())
                .map_err(|problem| Error::usage(vars.describe_source(template)).because(problem))?;
        }
        for (name, template) in &self.headers {
            headers.push((name.clone(), vars.expand(name.as_str(), template)?));
        }
        for (name, value) in &headers {
            mask_header(name, value.expose_secret());
        }
        Ok(headers)
    }
}

/// Parses one `Name: value` from each line. An error leaves the line out, since it may be secret.
fn parse_header_lines(text: &str) -> Result<Vec<(HeaderName, SecretString)>> {
    let mut headers = Vec::new();
    for (index, line) in text.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        let header = line.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse::<HeaderName>().ok()?, SecretString::from(value)))
        });
        let problem = match header {
            Some((name, _)) if OWN_HEADERS.contains(&name.as_str()) => {
                format!("{name} is set by weir itself; remove it")
            }
            Some(header) => {
                headers.push(header);
                continue;
            }
            None => format!("line {} is not of the form `Name: value`", index + 1),
        };
        return Err(Error::usage(problem));
    }
    Ok(headers)
}

/// Masks a header's value from now on, if it is a secret. A scheme such as `Bearer` is left out, so
/// that the token is also masked where it stands alone.
fn mask_header(name: &HeaderName, value: &str) {
    mask::remember_variable(name.as_str(), value.split_whitespace().last().unwrap_or_default());
}

/// Reads `api_key`, `api_key_command`, `auth` and `headers` into `provider`.
pub(super) fn read(entry: &Field<'_>, table: &mut Table<'_>, provider: &mut Provider, vars: &Vars) {
    let [key, command, auth, headers] =
        ["api_key", "api_key_command", "auth", "headers"].map(|key| table.take(key));
    if key.is_some() && command.is_some() {
        entry.reject("has both `api_key` and `api_key_command`; keep one");
    }
    if let Some(field) = [&key, &command, &auth].into_iter().flatten().next() {
        if provider.platform == Some(Platform::ChatGpt) {
            field.reject("this provider uses `weir login chatgpt`; a key belongs to `openai`");
        }
        // Any of these takes the place of a preset's usual key.
        provider.api_key = key.as_ref().and_then(read_key);
        provider.api_key_command = command.as_ref().and_then(read_command);
        provider.auth = auth.as_ref().and_then(|field| auth::read(field, vars));
    }
    for (name, field) in headers.iter().flat_map(Field::entries) {
        let Some((name, value)) = read_header(name, &field) else { continue };
        if OWN_HEADERS.contains(&name.as_str()) {
            field.reject("is set by weir itself; remove it");
        } else if provider.headers.iter().any(|(earlier, _)| *earlier == name) {
            field.reject("is given twice; remove one");
        } else if value.is_literal() {
            mask_header(&name, value.as_written());
        }
        provider.headers.push((name, value));
    }
    if let Some(header) = provider.auth.as_ref().and_then(Auth::header) {
        let has_key = provider.api_key.is_some() || provider.api_key_command.is_some();
        let is_key_a_bearer = provider.protocol != ProviderProtocol::Anthropic;
        if provider.headers.iter().any(|(name, _)| *name == header) {
            entry.reject(format!("both `auth` and `headers` set {header}; keep one"));
        } else if has_key && is_key_a_bearer && header == AUTHORIZATION {
            entry.reject(format!("both `auth` and the API key set {header}; keep one"));
        }
    }
}

fn read_key(field: &Field<'_>) -> Option<Template> {
    let key: Template = field.parse()?;
    if key.is_literal() {
        mask::remember("api_key", key.as_written());
    }
    Some(key)
}

fn read_command(field: &Field<'_>) -> Option<String> {
    match field.as_scalar().map(str::trim) {
        Some(command) if !command.is_empty() => Some(command.into()),
        _ => field.fail("must be a shell command that prints the key, such as `pass show openai`"),
    }
}
