//! Sending requests to a provider's URL, with its API key.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, header};
use secrecy::ExposeSecret;
use serde_json::Value;
use url::Url;

use super::{ModelError, protocol};
use crate::{
    config::{Provider, Template, Vars},
    egress::{
        self, AllowedAddresses, Egress, EgressCause, EgressChannel, EgressRequest, EgressResponse,
    },
    error::{Error, ErrorKind, Result},
    types::Host,
};

/// The time limit for a request that is not for a reply, such as a list of models.
const METADATA_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_METADATA_BYTES: usize = 16 << 20;

/// A provider with its URL resolved, ready to be sent requests.
#[derive(Clone)]
pub struct ProviderEndpoint {
    pub provider: Provider,
    pub host: Host,
    base: Url,
    vars: Arc<Vars>,
    pub(super) egress: Egress,
}

impl ProviderEndpoint {
    /// Resolves the provider's URL, and checks that its API key is usable. It sends nothing.
    pub fn new(provider: Provider, vars: &Arc<Vars>, egress: &Egress) -> Result<Self> {
        let name = provider.name.clone();
        let unusable = |problem| {
            Error::usage(format!("the provider `{name}` cannot be used")).because(problem)
        };
        let mut base = provider.base_url(vars).map_err(unusable)?;
        base.set_path(&protocol(provider.protocol).base_path(base.path().trim_end_matches('/')));
        let host = Host::of(&base).ok_or_else(|| unusable(Error::usage("its url has no host")))?;
        let endpoint = Self { provider, host, base, vars: vars.clone(), egress: egress.clone() };
        endpoint.headers().map_err(unusable)?;
        Ok(endpoint)
    }

    /// Returns the protocol that the provider uses.
    pub(super) fn protocol(&self) -> &'static dyn super::Protocol {
        protocol(self.provider.protocol)
    }

    /// Whether the provider's URL has exactly this domain.
    pub fn is_at(&self, domain: &str) -> bool {
        self.base.domain() == Some(domain)
    }

    /// Builds a request to `path` under the provider's URL, in which `..` goes up one level. It is
    /// a GET if `body` is empty. The ledger records `cause`.
    pub fn request(&self, path: &[&str], body: bytes::Bytes, cause: &str) -> Result<EgressRequest> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty();
            for step in path {
                if *step == ".." {
                    segments.pop();
                } else {
                    segments.push(step);
                }
            }
        }
        Ok(EgressRequest {
            channel: EgressChannel::Model,
            cause: EgressCause::new(cause),
            method: if body.is_empty() { Method::GET } else { Method::POST },
            url,
            headers: self.headers().map_err(|error| error.with_kind(ErrorKind::Failed))?,
            body,
            addresses: AllowedAddresses::Any,
            forwarded_to: None,
        })
    }

    /// Sends a request. Any status other than a success is a failure.
    pub async fn send(&self, request: EgressRequest) -> Result<EgressResponse, ModelError> {
        let response =
            egress::send_within_origin(request, |request| self.egress.send(request)).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let sources =
            Vec::from_iter(self.provider.credentials().map(|key| self.vars.describe_source(key)));
        let key_source = if sources.is_empty() { None } else { Some(sources.join(" and ")) };
        let limit = self.provider.idle_timeout;
        Err(ModelError::from_response(response.with_timeouts(limit, limit), key_source).await)
    }

    /// Sends a short request, and parses its answer as JSON.
    pub async fn json(&self, path: &[&str], body: Option<Value>, cause: &str) -> Result<Value> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = self.request(path, body.into(), cause)?;
        let read = async {
            Ok::<_, ModelError>(self.send(request).await?.bytes(MAX_METADATA_BYTES).await?)
        };
        let late = |_| Error::failed(format!("{} did not answer", self.host));
        let bytes = tokio::time::timeout(METADATA_TIMEOUT, read).await.map_err(late)??;
        serde_json::from_slice(&bytes)
            .map_err(|_| Error::failed(format!("{} did not answer with JSON", self.host)))
    }

    /// Builds the headers. This is done for each request, because a `${file:…}` may have changed.
    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let template = self.provider.api_key.as_ref();
        let key = template.map(|template| self.vars.expand("api_key", template)).transpose()?;
        let key = key.as_ref().map(|key| key.expose_secret().trim());
        for (name, value) in self.protocol().headers(key) {
            headers.insert(name, self.secret_header(value, template)?);
        }
        if let Some(template) = &self.provider.bearer_token {
            let token = self.vars.expand("token", template)?;
            let value = format!("Bearer {}", token.expose_secret().trim());
            headers.insert(header::AUTHORIZATION, self.secret_header(value, Some(template))?);
        }
        Ok(headers)
    }

    /// Makes a header value that is kept out of logs. An error says where `origin` comes from.
    fn secret_header(&self, text: String, origin: Option<&Template>) -> Result<HeaderValue> {
        let Ok(mut value) = HeaderValue::try_from(text) else {
            let source =
                origin.map(|template| self.vars.describe_source(template)).unwrap_or_default();
            let problem = format!("{source} contains a line break or a control character");
            return Err(Error::usage(problem));
        };
        value.set_sensitive(true);
        Ok(value)
    }
}
