//! What the HTTP and SSE transports share: every request goes through the boundary, with the user's headers.

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use rmcp::model::{ClientJsonRpcMessage, GetExtensions};
use secrecy::ExposeSecret;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    config::{self, Host, Remote, Template, Vars},
    egress::{self, Addresses, Cause, Channel, Egress, Request, Response},
    text,
};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Egress(#[from] egress::Error),
    #[error("{0}")]
    Setting(String),
    #[error("it answered {status}{}{body}{}", if .body.is_empty() { "" } else { ": " }, advice(*.status))]
    Status { status: StatusCode, body: String },
    #[error("its answer is not MCP: {0}")]
    NotMcp(String),
    #[error("it no longer knows the session")]
    Forgotten,
}

impl Error {
    pub async fn of_status(response: Response) -> Self {
        let status = response.status();
        let body = if response.media_type() == "text/html" {
            String::new()
        } else {
            response.excerpt().await
        };
        Self::Status { status, body: text::clip(&body, 300).into_owned() }
    }

    /// Old servers turn down an unknown first request in every way there is.
    pub fn may_depend_on_era(&self) -> bool {
        match self {
            Self::Status { status, .. } => *status != StatusCode::UNAUTHORIZED,
            Self::NotMcp(_) | Self::Forgotten | Self::Egress(egress::Error::Broken { .. }) => true,
            Self::Egress(_) | Self::Setting(_) => false,
        }
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "; check the credential in its `headers`"
        }
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            "; check its `url` and `transport` (http or sse)"
        }
        _ if status.is_redirection() => {
            "; weir does not follow a server elsewhere, so correct its `url`"
        }
        _ => "",
    }
}

#[derive(Clone)]
pub struct Peer(Arc<Inner>);

struct Inner {
    name: String,
    url: Url,
    host: Host,
    headers: Vec<(HeaderName, Template)>,
    vars: Arc<Vars>,
    egress: Egress,
    /// Set once the handshake is over, in which a failed request is no news.
    lost: OnceLock<CancellationToken>,
}

impl Peer {
    pub fn new(
        name: &str,
        remote: &Remote,
        vars: &Arc<Vars>,
        egress: &Egress,
    ) -> Result<Self, String> {
        let url = config::server_url(vars.expand("url", &remote.url)?.expose_secret())
            .map_err(|problem| format!("its url: {problem}"))?;
        let host = Host::of(&url).ok_or("its url has no host")?;
        let peer = Self(Arc::new(Inner {
            name: name.into(),
            url,
            host,
            headers: remote.headers.clone(),
            vars: vars.clone(),
            egress: egress.clone(),
            lost: OnceLock::new(),
        }));
        peer.own_headers()?;
        Ok(peer)
    }

    pub fn url(&self) -> &Url {
        &self.0.url
    }

    pub fn host(&self) -> &Host {
        &self.0.host
    }

    pub fn watch_for_loss(&self) -> CancellationToken {
        self.0.lost.get_or_init(CancellationToken::new).clone()
    }

    /// `error` says that the server is gone, or no longer knows this client.
    pub fn lost(&self, error: Error) -> Error {
        self.0.lost.get().inspect(|lost| lost.cancel());
        error
    }

    pub async fn post(
        &self,
        url: &Url,
        message: &ClientJsonRpcMessage,
        mut headers: HeaderMap,
    ) -> Result<Response, Error> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let body =
            serde_json::to_vec(message).map_err(|error| Error::Setting(error.to_string()))?;
        let cause = match message {
            ClientJsonRpcMessage::Request(request) => {
                request.request.extensions().get::<Cause>().cloned()
            }
            _ => None,
        };
        self.send(Method::POST, url, headers, body, cause).await
    }

    /// A request with no body, to the server's own URL.
    pub async fn fetch(&self, method: Method, headers: HeaderMap) -> Result<Response, Error> {
        self.send(method, self.url(), headers, Vec::new(), None).await
    }

    async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Vec<u8>,
        cause: Option<Cause>,
    ) -> Result<Response, Error> {
        headers.extend(self.own_headers().map_err(Error::Setting)?);
        let cause = cause.unwrap_or_else(|| Cause::new(format!("server {}", self.0.name)));
        let request = Request {
            channel: Channel::Mcp,
            cause,
            method,
            url: url.clone(),
            headers,
            body: body.into(),
            addresses: Addresses::Any,
            forwarded_to: None,
        };
        self.0.egress.send_within_origin(request).await.map_err(|error| match error {
            egress::Error::Connect { .. } => self.lost(error.into()),
            other => other.into(),
        })
    }

    /// Built for each request, since `${file:…}` may have changed.
    fn own_headers(&self) -> Result<HeaderMap, String> {
        let header = |(name, template): &(HeaderName, Template)| {
            let value = self.0.vars.expand(name.as_str(), template)?;
            let invalid = |_| {
                format!("the value of its header {name} holds a line break or a control character")
            };
            let mut value = HeaderValue::from_str(value.expose_secret().trim()).map_err(invalid)?;
            value.set_sensitive(true);
            Ok((name.clone(), value))
        };
        self.0.headers.iter().map(header).collect()
    }
}
