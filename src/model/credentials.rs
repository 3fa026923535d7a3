//! Getting a request admitted by its provider: the key, the user's headers, and the `auth` section.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::AUTHORIZATION};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{ModelError, ProviderEndpoint};
use crate::{
    auth::{AuthContext, AuthError, Authenticator, CredentialCommand, LoginStore},
    config::{Platform, Provider, Vars},
    egress::{self, Egress, EgressRequest, EgressResponse},
    error::{Error, ErrorKind, Result},
    store::Dirs,
};

/// A list of features. weir's requests depend on those that it names, so the user's are added.
const ANTHROPIC_BETA: &str = "anthropic-beta";

/// Returns what carries out the provider's `auth` section, if it has one.
pub fn authenticator(
    provider: &Provider,
    base: &Url,
    vars: &Arc<Vars>,
    egress: &Egress,
) -> Result<Option<Arc<Authenticator>>, AuthError> {
    if provider.auth.is_none() {
        return Ok(None);
    }
    let context = AuthContext::for_provider(provider, base, vars, egress)?;
    let logins = LoginStore::new(&Dirs::locate()?.state);
    Ok(Some(Authenticator::new(context, &logins)?.into()))
}

impl ProviderEndpoint {
    /// Sends `request` with the credential. If a key from a command is refused, it runs the command
    /// again, and tries once more if that prints another key.
    pub(super) async fn send_with_credential(
        &self,
        request: EgressRequest,
    ) -> Result<EgressResponse, ModelError> {
        // No command is run and no token is renewed for a request that `egress` will only refuse.
        if self.egress.would_block(&request) {
            return Ok(self.egress.send(request).await?);
        }
        let Some(command) = &self.provider.api_key_command else {
            return self.send_once(request, None).await;
        };
        let command =
            CredentialCommand { command, folder: self.vars.folder(), egress: &self.egress };
        let failed = |problem| self.credential_error(problem);
        let key = command.key(None).await.map_err(failed)?;
        let response = self.send_once(request.clone(), Some(&key)).await?;
        // AWS and many gateways answer an expired token with a 403.
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let newer = command.key(Some(&key)).await.map_err(failed)?;
            if newer.expose_secret() != key.expose_secret() {
                return self.send_once(request, Some(&newer)).await;
            }
        }
        Ok(response)
    }

    async fn send_once(
        &self,
        mut request: EgressRequest,
        printed_key: Option<&SecretString>,
    ) -> Result<EgressResponse, ModelError> {
        self.add_configured_headers(&mut request.headers, printed_key)
            .map_err(|problem| self.credential_error(problem))?;
        let Some(authenticator) = &self.authenticator else {
            let send = |request| self.egress.send(request);
            return Ok(egress::send_within_origin(request, send).await?);
        };
        authenticator.send_if_logged_in(request).await.map_err(|error| match error {
            AuthError::Egress(error) => error.into(),
            AuthError::Other(problem) => self.credential_error(problem).into(),
            AuthError::NeedsLogin(problem) => {
                let hint = format!("Run `weir login {}`.", self.provider.name);
                self.credential_error(problem).hint(hint).into()
            }
        })
    }

    fn credential_error(&self, problem: Error) -> Error {
        self.provider.unusable(problem).with_kind(ErrorKind::Failed)
    }

    /// Adds the key, the token and the user's headers. This is done for each request, because a
    /// `${file:…}` may have changed. `printed_key` is what the `api_key_command` printed.
    pub(super) fn add_configured_headers(
        &self,
        headers: &mut HeaderMap,
        printed_key: Option<&SecretString>,
    ) -> Result<()> {
        if let Some(key) = printed_key {
            for (name, value) in self.key_headers(key.expose_secret()) {
                headers.insert(name, secret_value(&value, || "the command's key".into())?);
            }
        }
        if let Some(template) = &self.provider.api_key {
            let key = self.vars.expand("api_key", template)?;
            for (name, value) in self.key_headers(key.expose_secret().trim()) {
                headers.insert(name, secret_value(&value, || self.vars.describe_source(template))?);
            }
        }
        if let Some(template) = &self.provider.bearer_token {
            let token = self.vars.expand("token", template)?;
            let (name, value) = bearer(token.expose_secret().trim());
            headers.insert(name, secret_value(&value, || self.vars.describe_source(template))?);
        }
        for (name, value) in self.provider.expand_headers(&self.vars)? {
            let mut value = value.expose_secret().trim().to_owned();
            if name == ANTHROPIC_BETA {
                let own = headers.get(&name).and_then(|own| own.to_str().ok());
                value = join_lists(own.unwrap_or_default(), &value);
            }
            // This lets `${NAME:-}` stand for a header that only some machines send.
            if !value.is_empty() {
                let value = secret_value(&value, || format!("the value of its header {name}"))?;
                headers.insert(name, value);
            }
        }
        Ok(())
    }

    /// Returns the headers that carry `key`.
    fn key_headers(&self, key: &str) -> Vec<(HeaderName, String)> {
        // A command usually prints a token from the company's sign-on, which is not an API key.
        let may_be_token = self.provider.api_key_command.is_some();
        match self.provider.platform {
            Some(Platform::Azure) if !may_be_token => {
                vec![(HeaderName::from_static("api-key"), key.into())]
            }
            Some(_) => vec![bearer(key)],
            None => {
                let without_key = self.protocol().headers(None);
                let mut headers = self.protocol().headers(Some(key));
                headers.retain(|header| !without_key.contains(header));
                if may_be_token && !self.is_at("api.anthropic.com") {
                    headers.push(bearer(key));
                }
                headers
            }
        }
    }

    /// Says where the credential comes from, for the error after a provider has refused it.
    pub(super) fn describe_credential(&self) -> Option<String> {
        let provider = &self.provider;
        let keys = provider.api_key.iter().chain(&provider.bearer_token);
        let mut sources = Vec::from_iter(keys.map(|key| self.vars.describe_source(key)));
        if let Some(command) = &provider.api_key_command {
            sources.push(format!("`{command}`"));
        }
        if provider.has_login() {
            sources.push(format!("`weir login {}`", provider.name));
        } else if let Some(auth) = &provider.auth {
            sources.push(format!("`auth` of the kind {}", auth.kind()));
        }
        if sources.is_empty() && provider.credentials().next().is_some() {
            sources.push("the provider's `headers`".into());
        }
        (!sources.is_empty()).then(|| sources.join(" and "))
    }
}

fn bearer(token: &str) -> (HeaderName, String) {
    (AUTHORIZATION, format!("Bearer {token}"))
}

/// Makes a header value that is kept out of logs. An error names the value's `source`.
fn secret_value(text: &str, source: impl Fn() -> String) -> Result<HeaderValue> {
    let Ok(mut value) = HeaderValue::from_str(text) else {
        let problem = format!(
            "{} contains a line break or another character that is not printable ASCII",
            source()
        );
        return Err(Error::usage(problem));
    };
    value.set_sensitive(true);
    Ok(value)
}

/// Joins two comma-separated lists, with each item once.
fn join_lists(first: &str, second: &str) -> String {
    let mut items = Vec::new();
    for item in first.split(',').chain(second.split(',')).map(str::trim) {
        if !item.is_empty() && !items.contains(&item) {
            items.push(item);
        }
    }
    items.join(",")
}
