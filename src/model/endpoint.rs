//! A provider's address and key.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, header};
use secrecy::ExposeSecret;
use serde_json::Value;
use url::Url;

use super::{Fault, protocol};
use crate::{
    config::{Provider, Template, Vars},
    egress::{self, Addresses, Cause, Channel, Egress, Request, Response},
    error::{Error, Kind, Result},
    types::Host,
};

/// For a request that is not the model's reply.
const ASIDE_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ASIDE: usize = 16 << 20;

#[derive(Clone)]
pub struct Endpoint {
    pub provider: Provider,
    pub host: Host,
    base: Url,
    vars: Arc<Vars>,
    pub(super) egress: Egress,
}

impl Endpoint {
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

    pub(super) fn protocol(&self) -> &'static dyn super::Protocol {
        protocol(self.provider.protocol)
    }

    pub fn is_at(&self, domain: &str) -> bool {
        self.base.domain() == Some(domain)
    }

    /// A GET if there is no body. A step of `..` leads above the base.
    pub fn request(&self, path: &[&str], body: bytes::Bytes, cause: &str) -> Result<Request> {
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
        Ok(Request {
            channel: Channel::Model,
            cause: Cause::new(cause),
            method: if body.is_empty() { Method::GET } else { Method::POST },
            url,
            headers: self.headers().map_err(|error| error.with_kind(Kind::Failed))?,
            body,
            addresses: Addresses::Any,
            forwarded_to: None,
        })
    }

    /// Any answer but a success is a fault.
    pub async fn send(&self, request: Request) -> Result<Response, Fault> {
        let response = egress::within_origin(request, |request| self.egress.send(request)).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let sources = Vec::from_iter(self.provider.credentials().map(|key| self.vars.source(key)));
        let key_source = if sources.is_empty() { None } else { Some(sources.join(" and ")) };
        let patience = self.provider.idle_timeout;
        Err(Fault::of_status(response.with_patience(patience, patience), key_source).await)
    }

    pub async fn json(&self, path: &[&str], body: Option<Value>, cause: &str) -> Result<Value> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = self.request(path, body.into(), cause)?;
        let read = async { Ok::<_, Fault>(self.send(request).await?.bytes(LARGEST_ASIDE).await?) };
        let late = |_| Error::failed(format!("{} did not answer", self.host));
        let bytes = tokio::time::timeout(ASIDE_TIMEOUT, read).await.map_err(late)??;
        serde_json::from_slice(&bytes)
            .map_err(|_| Error::failed(format!("{} did not answer with JSON", self.host)))
    }

    /// Built for each request, since `${file:…}` may have changed.
    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        let template = self.provider.api_key.as_ref();
        let key = template.map(|template| self.vars.expand("api_key", template)).transpose()?;
        for (name, value) in
            self.protocol().headers(key.as_ref().map(|key| key.expose_secret().trim()))
        {
            headers.insert(name, self.secret_header(value, template)?);
        }
        if let Some(template) = &self.provider.bearer_token {
            let token = self.vars.expand("token", template)?;
            let value = format!("Bearer {}", token.expose_secret().trim());
            headers.insert(header::AUTHORIZATION, self.secret_header(value, Some(template))?);
        }
        Ok(headers)
    }

    /// Makes a header's value that is kept out of logs. An error names where `origin` comes from.
    fn secret_header(&self, text: String, origin: Option<&Template>) -> Result<HeaderValue> {
        let Ok(mut value) = HeaderValue::try_from(text) else {
            let source = origin.map(|template| self.vars.source(template)).unwrap_or_default();
            let problem = format!("{source} holds a line break or a control character");
            return Err(Error::usage(problem));
        };
        value.set_sensitive(true);
        Ok(value)
    }
}
