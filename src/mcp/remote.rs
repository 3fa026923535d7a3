//! What the HTTP and SSE transports share: every request goes through the boundary, with the server's credential.

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use rmcp::model::{ClientJsonRpcMessage, GetExtensions};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::Surroundings;
use crate::{
    auth::{self, Authenticator, Opening, Site},
    config::{self, Remote, RemoteKind},
    egress::{self, Addresses, Cause, Channel, Request, Response},
    error::{Error as Failure, Result},
    text,
    types::Host,
};

/// Some servers let the handshake through, and ask for a token only here.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Egress(#[from] egress::Error),
    #[error(transparent)]
    Setting(Failure),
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
            "; check the credential in its `auth` or `headers`"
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
    auth: Authenticator,
    login_command: String,
    /// What it said when it first turned a request away for want of a login.
    wanted_login: OnceLock<Failure>,
    /// Set once the handshake is over, in which a failed request is no news.
    lost: OnceLock<CancellationToken>,
}

impl Peer {
    pub fn new(server: &config::Server, remote: &Remote, around: &Surroundings) -> Result<Self> {
        let auth = Site::new(server, remote, &around.egress)
            .and_then(|site| Authenticator::new(site, &around.logins));
        Ok(Self(Arc::new(Inner {
            auth: auth.map_err(Failure::wrap)?,
            login_command: around.command("login", &server.name),
            wanted_login: OnceLock::new(),
            lost: OnceLock::new(),
        })))
    }

    pub fn url(&self) -> &Url {
        &self.0.auth.site().url
    }

    pub fn host(&self) -> &Host {
        &self.0.auth.site().host
    }

    pub fn wanted_login(&self) -> Option<Failure> {
        self.0.wanted_login.get().cloned()
    }

    pub async fn log_in(&self, kind: RemoteKind, opening: Opening<'_>) -> Result<(), auth::Error> {
        let header = |name, value| (name, HeaderValue::from_static(value));
        let accept = header(header::ACCEPT, "application/json, text/event-stream");
        let probe = match kind {
            RemoteKind::Sse => self.request(
                Method::GET,
                self.url(),
                HeaderMap::from_iter([accept]),
                Vec::new(),
                None,
            ),
            RemoteKind::Http => {
                let headers = HeaderMap::from_iter([
                    accept,
                    header(header::CONTENT_TYPE, "application/json"),
                ]);
                self.request(Method::POST, self.url(), headers, PROBE.into(), None)
            }
        };
        self.0.auth.log_in(probe, opening).await
    }

    pub async fn log_out(&self) -> Result<auth::Logout, auth::Error> {
        self.0.auth.log_out().await
    }

    pub fn watch_for_loss(&self) -> CancellationToken {
        self.0.lost.get_or_init(CancellationToken::new).clone()
    }

    /// `error` says that the server is gone, or no longer knows this client.
    pub fn lost(&self, error: Error) -> Error {
        if let Some(lost) = self.0.lost.get() {
            lost.cancel();
        }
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
            serde_json::to_vec(message).map_err(|error| Error::Setting(Failure::wrap(error)))?;
        let cause = match message {
            ClientJsonRpcMessage::Request(request) => {
                request.request.extensions().get::<Cause>().cloned()
            }
            _ => None,
        };
        self.send(self.request(Method::POST, url, headers, body, cause)).await
    }

    /// A request with no body, to the server's own URL.
    pub async fn fetch(&self, method: Method, headers: HeaderMap) -> Result<Response, Error> {
        self.send(self.request(method, self.url(), headers, Vec::new(), None)).await
    }

    fn request(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Vec<u8>,
        cause: Option<Cause>,
    ) -> Request {
        Request {
            channel: Channel::Mcp,
            cause: cause.unwrap_or_else(|| Cause::of_server(&self.0.auth.site().name)),
            method,
            url: url.clone(),
            headers,
            body: body.into(),
            addresses: Addresses::Any,
            forwarded_to: None,
        }
    }

    async fn send(&self, request: Request) -> Result<Response, Error> {
        let is_message = request.method == Method::POST;
        self.0.auth.send(request).await.map_err(|error| match error {
            auth::Error::Egress(error @ egress::Error::Connect { .. }) => self.lost(error.into()),
            auth::Error::Egress(error) => error.into(),
            auth::Error::Other(problem) => Error::Setting(problem),
            auth::Error::Login(what) => {
                let why = Failure::failed(format!("{what}; run {}", self.0.login_command))
                    .restating(what);
                self.0.wanted_login.get_or_init(|| why.clone());
                // The next dial finds out whether anything works without it.
                if is_message { self.lost(Error::Setting(why)) } else { Error::Setting(why) }
            }
        })
    }
}
