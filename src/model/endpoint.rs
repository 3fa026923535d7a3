//! Sending requests to a provider's URL, with its credential.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, header};
use serde_json::Value;
use url::Url;

use super::{ModelError, credentials, protocol, vertex};
use crate::{
    auth::Authenticator,
    config::{Platform, Provider, Vars},
    egress::{AllowedAddresses, Egress, EgressCause, EgressChannel, EgressRequest, EgressResponse},
    error::{Error, Result},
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
    pub(super) vars: Arc<Vars>,
    /// Carries out the provider's `auth`, if it has one.
    pub(super) authenticator: Option<Arc<Authenticator>>,
    pub(super) egress: Egress,
}

impl ProviderEndpoint {
    /// Resolves the provider's URL, and checks that its key and headers are usable. It sends nothing.
    pub fn new(provider: Provider, vars: &Arc<Vars>, egress: &Egress) -> Result<Self> {
        let unusable = |problem| provider.unusable(problem);
        let mut base = provider.base_url(vars).map_err(unusable)?;
        // Vertex has paths of its own, whatever the protocol.
        if provider.platform != Some(Platform::Vertex) {
            let path = protocol(provider.protocol).base_path(base.path().trim_end_matches('/'));
            base.set_path(&path);
        }
        let host = Host::of(&base).ok_or_else(|| unusable(Error::usage("its url has no host")))?;
        let authenticator = credentials::authenticator(&provider, &base, vars, egress)
            .map_err(|problem| provider.unusable(problem))?;
        let endpoint = Self {
            provider,
            host,
            base,
            vars: vars.clone(),
            authenticator,
            egress: egress.clone(),
        };
        let checked = endpoint.add_configured_headers(&mut HeaderMap::new(), None);
        checked.map_err(|problem| endpoint.provider.unusable(problem))?;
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
        if self.provider.platform == Some(Platform::Vertex) && !body.is_empty() {
            let (resource, body) = vertex::adapt_request(&body)?;
            return self.request_as_given(&[&resource], body, cause);
        }
        self.request_as_given(path, body, cause)
    }

    fn request_as_given(
        &self,
        path: &[&str],
        body: bytes::Bytes,
        cause: &str,
    ) -> Result<EgressRequest> {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in self.protocol().headers(None) {
            headers.insert(name, HeaderValue::try_from(value).map_err(Error::wrap)?);
        }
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
            cause: self.egress.attribute(EgressCause::new(cause)),
            method: if body.is_empty() { Method::GET } else { Method::POST },
            url,
            headers,
            body,
            addresses: AllowedAddresses::Any,
            forwarded_to: None,
        })
    }

    /// Sends a request, with the provider's credential and the user's headers. Any status other
    /// than a success is a failure.
    pub async fn send(&self, request: EgressRequest) -> Result<EgressResponse, ModelError> {
        let response = self.send_with_credential(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let key_source = self.describe_credential();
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
}
