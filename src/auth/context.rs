//! A remote server's expanded settings, and the requests that weir makes to authenticate to it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::{AuthError, AuthResult, Error, oauth::CHATGPT_IDENTITY};
use crate::{
    config::{self, Platform, Provider, RemoteEndpoint, RemoteKind, Template, Vars},
    egress::{self, AllowedAddresses, Egress, EgressCause, EgressChannel, EgressRequest},
    store,
    text::{self, mask},
    types::Host,
};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// One remote MCP server or provider of models, as authentication sees it.
///
/// It expands the server's `${…}` settings when they are needed, and builds and sends the requests
/// to issuers and other providers of credentials.
pub struct AuthContext {
    pub name: String,
    pub url: Url,
    pub host: Host,
    /// The name under which its login is stored.
    pub(super) identity: String,
    /// What the ledger records as the cause of a request for a credential.
    cause: EgressCause,
    pub(super) remote: RemoteEndpoint,
    pub(super) vars: Arc<Vars>,
    pub(super) egress: Egress,
}

/// The complete response to a request that was made for authentication.
pub(super) struct AuthResponse {
    pub host: Host,
    pub status: StatusCode,
    pub redirect: Option<Url>,
    pub body: String,
    /// The body as JSON, or `Null` if it is not JSON.
    pub json: Value,
}

impl AuthContext {
    /// Expands and checks the URL of `server`.
    pub fn new(
        server: &config::ServerConfig,
        remote: &RemoteEndpoint,
        egress: &Egress,
    ) -> AuthResult<Self> {
        let url = config::server_url(server.vars.expand("url", &remote.url)?.expose_secret())
            .map_err(|problem| Error::usage("its url").because(problem))?;
        Ok(Self {
            name: server.name.clone(),
            host: Host::of(&url).ok_or("its url has no host")?,
            url,
            identity: server.identity(),
            cause: EgressCause::of_server(&server.name),
            remote: remote.clone(),
            vars: server.vars.clone(),
            egress: egress.clone(),
        })
    }

    /// Creates the context for the `auth` of a provider whose API is at `url`. The provider's own
    /// headers are left to the caller.
    pub fn for_provider(
        provider: &Provider,
        url: &Url,
        vars: &Arc<Vars>,
        egress: &Egress,
    ) -> AuthResult<Self> {
        let url = config::server_url(url.as_str())
            .map_err(|problem| Error::usage("its url").because(problem))?;
        let host = Host::of(&url).ok_or("its url has no host")?;
        let cause = format!("provider {}", provider.name);
        let identity = match provider.platform {
            Some(Platform::ChatGpt) => CHATGPT_IDENTITY.into(),
            _ => text::digest(format!("{cause} {}", host.authority())),
        };
        let remote = RemoteEndpoint {
            kind: RemoteKind::Http,
            url: provider.url.clone(),
            headers: Vec::new(),
            auth: provider.auth.clone(),
            shared_identity: None,
        };
        Ok(Self {
            name: provider.name.clone(),
            url,
            host,
            identity,
            cause: EgressCause::new(cause),
            remote,
            vars: vars.clone(),
            egress: egress.clone(),
        })
    }

    /// Returns the configured headers. They are built for each request, since a `${file:…}` may
    /// have changed.
    pub(super) fn headers(&self) -> AuthResult<HeaderMap> {
        let header = |(name, template): &(HeaderName, Template)| {
            let value = self.vars.expand(name.as_str(), template)?;
            Ok((name.clone(), header_value(name, value.expose_secret())?))
        };
        self.remote.headers.iter().map(header).collect()
    }

    /// Expands the secret value of `key`, and masks it from now on.
    pub(super) fn secret(&self, key: &str, template: &Template) -> AuthResult<SecretString> {
        Ok(self.vars.expand(key, template)?.expose_secret().trim().into())
    }

    /// Expands a value that is not secret.
    pub(super) fn text(&self, template: &Template) -> AuthResult<String> {
        Ok(self.vars.expand_unmasked(template)?.expose_secret().trim().into())
    }

    /// Expands an optional value that is not secret.
    pub(super) fn optional(&self, template: &Option<Template>) -> AuthResult<Option<String>> {
        template.as_ref().map(|template| self.text(template)).transpose()
    }

    /// Expands a path.
    pub(super) fn path(&self, template: &Template) -> AuthResult<PathBuf> {
        Ok(self.vars.path(&self.text(template)?))
    }

    /// Reads the file at a configured path.
    pub(super) fn read(&self, template: &Template) -> AuthResult<String> {
        let path = self.path(template)?;
        Ok(store::read_text(&path)?
            .ok_or_else(|| format!("the file {} does not exist", path.display()))?)
    }

    /// Builds a GET request for a URL that the user has configured.
    pub(super) fn configured_request(&self, url: &str) -> AuthResult<EgressRequest> {
        let refused = |problem| {
            let shown = text::clip(url.split('?').next().unwrap_or(url), 100);
            Error::failed(format!("{shown} is refused")).because(problem)
        };
        let accept = (header::ACCEPT, HeaderValue::from_static("application/json"));
        Ok(EgressRequest {
            channel: EgressChannel::Auth,
            cause: self.cause.clone(),
            method: Method::GET,
            url: config::server_url(url).map_err(refused)?,
            headers: HeaderMap::from_iter([accept]),
            body: Default::default(),
            addresses: AllowedAddresses::Any,
            forwarded_to: None,
        })
    }

    /// Builds a GET request for a URL that a server has named. It may go to a private address only
    /// if a configured host is at least as private, or if the user has allowed that host by its
    /// exact name.
    pub(super) fn discovered_request(&self, url: &str) -> AuthResult<EgressRequest> {
        let request = self.configured_request(url)?;
        let host = Host::of(&request.url).ok_or(egress::EgressError::NotHttp)?;
        let others = self.remote.auth.iter().flat_map(config::Auth::urls);
        let others = others.filter_map(|url| Host::of(&self.vars.url(url)?));
        let configured: Vec<Host> = others.chain([self.host.clone()]).collect();
        let may_be_private = configured.iter().any(|known| may_name_private_host(known, &host))
            || self.egress.is_allowed_by_name(&host);
        if !may_be_private && host.is_private_by_name() {
            return Err(egress::EgressError::PrivateAddress(host).into());
        }
        let addresses =
            if may_be_private { AllowedAddresses::Any } else { AllowedAddresses::Public };
        Ok(EgressRequest { addresses, ..request })
    }

    /// Sends `request`, and reads the whole response. It does not follow redirects.
    pub(super) async fn fetch(&self, request: EgressRequest) -> AuthResult<AuthResponse> {
        let host = Host::of(&request.url).ok_or(egress::EgressError::NotHttp)?;
        let timed_out = egress::EgressError::Silent { host: host.clone(), limit: REQUEST_TIMEOUT };
        let answer = async {
            let response = self.egress.send(request).await?;
            let (status, redirect) = (response.status(), response.redirect());
            let body = text::decode(&response.bytes(MAX_RESPONSE_BYTES).await?).into_owned();
            let json = serde_json::from_str(&body).unwrap_or_default();
            Ok(AuthResponse { host, status, redirect, body, json })
        };
        tokio::time::timeout(REQUEST_TIMEOUT, answer).await.map_err(|_| timed_out)?
    }
}

/// Whether the configured host `from` may send weir to `to`, even if that is a private address.
///
/// This machine may name any host, and a private network any but this machine. Neither may name a
/// link-local host other than itself.
fn may_name_private_host(from: &Host, to: &Host) -> bool {
    let is_inside = from.is_loopback() || from.is_private_by_name() && !to.is_loopback();
    from == to || is_inside && !to.is_link_local()
}

impl AuthResponse {
    /// Returns a string field of the JSON body, unless it is empty.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.json[field].as_str().filter(|text| !text.is_empty())
    }

    /// Returns the code of the error that it reports. OpenAI nests that in an object.
    pub fn error_code(&self) -> Option<&str> {
        self.text("error").or(self.json["error"]["code"].as_str())
    }

    /// Whether the status says that the same request may succeed later.
    pub fn is_temporary_failure(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    }

    /// Returns a field that is a number of seconds. Some servers write the number as a string.
    pub fn seconds(&self, field: &str) -> Option<Duration> {
        let seconds = self.json[field].as_f64().or_else(|| self.text(field)?.parse().ok())?;
        Duration::try_from_secs_f64(seconds.min(1e9)).ok()
    }

    /// Returns the error for a response that lacks what was `wanted`. It quotes only the fields
    /// that explain, since the rest may contain a token.
    pub fn missing_error(&self, wanted: &str) -> AuthError {
        let mut message = format!("{} gave no {wanted} ({})", self.host, self.status);
        let description = self.text("error_description").or(self.json["error"]["message"].as_str());
        let description = description.or(self.text("message"));
        for detail in [self.error_code(), description, self.text("detail")].into_iter().flatten() {
            message += &format!(": {}", text::clip(&mask::apply(detail), 200));
        }
        message.into()
    }
}

/// Returns `value` as a header value that is marked as sensitive.
pub(super) fn header_value(name: &HeaderName, value: &str) -> AuthResult<HeaderValue> {
    let invalid =
        |_| format!("the value of its header {name} contains a line break or a control character");
    let mut value = HeaderValue::from_str(value.trim()).map_err(invalid)?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_or_private_server_may_name_a_private_host() {
        let leads = |from, to| {
            may_name_private_host(
                &Host::of_authority(from).unwrap(),
                &Host::of_authority(to).unwrap(),
            )
        };
        for to in [
            "127.0.0.1:80",
            "localhost:443",
            "10.0.0.1:443",
            "[::ffff:10.0.0.1]:443",
            "sso.corp:443",
            "a.example:8443",
        ] {
            assert!(!leads("a.example:443", to), "{to}");
            assert!(leads("127.0.0.1:9", to), "{to}");
        }
        assert!(leads("10.0.0.2:443", "10.0.0.1:443") && !leads("10.0.0.2:443", "localhost:443"));
        assert!(
            !leads("127.0.0.1:9", "169.254.1.1:443") && !leads("10.0.0.2:443", "[fe80::1]:443")
        );
    }
}
