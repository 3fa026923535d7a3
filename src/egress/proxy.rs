//! The only way out of the sandbox: an HTTP proxy that decides by host, before any name is resolved.
//!
//! Every confined process of a session can reach its port, so each gets a password that says whose
//! a connection is.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Position;

use super::{
    Addresses, Cause, Channel, Egress, Failure,
    head::{ProxyRequest, read_head},
    inbound,
    tunnel::PayloadKind,
};
use crate::{sync::Locked, text, types::Host};

/// Each takes two of weir's descriptors.
const MOST_CONNECTIONS: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether a host may be reached, or why not. It may take as long as a question does.
pub type Verdict = Result<Addresses, Failure>;

pub struct Caller {
    pub channel: Channel,
    pub cause: Cause,
    pub decide: Box<dyn Fn(Host) -> BoxFuture<'static, Verdict> + Send + Sync>,
}

impl Caller {
    /// For a command with which weir tries the sandbox. It may connect nowhere.
    pub fn of_a_trial() -> Self {
        let decide = |_| Box::pin(async { Err(Failure::failed("this is a trial")) }) as _;
        Self { channel: Channel::Shell, cause: Cause::new("trial"), decide: Box::new(decide) }
    }
}

struct Admitted {
    caller: Caller,
    password: String,
    gone: CancellationToken,
}

struct Shared {
    egress: Egress,
    /// The newest last.
    callers: Mutex<Vec<Arc<Admitted>>>,
    room: Arc<Semaphore>,
    closed: CancellationToken,
}

pub struct Proxy {
    shared: Arc<Shared>,
    port: u16,
    _close: DropGuard,
}

/// One process's use of the proxy. Dropping it ends that process's connections.
pub struct Pass {
    shared: Arc<Shared>,
    admitted: Arc<Admitted>,
    port: u16,
}

/// Leave for one connection to a host.
pub struct Way {
    shared: Arc<Shared>,
    admitted: Arc<Admitted>,
    host: Host,
    addresses: Addresses,
}

impl Proxy {
    pub fn serve(listener: TcpListener, egress: Egress) -> io::Result<Self> {
        let closed = CancellationToken::new();
        let shared = Arc::new(Shared {
            egress,
            callers: Mutex::default(),
            room: Semaphore::new(MOST_CONNECTIONS).into(),
            closed: closed.clone(),
        });
        let proxy =
            Self { shared, port: listener.local_addr()?.port(), _close: closed.drop_guard() };
        proxy.accept(listener, None);
        Ok(proxy)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn admit(&self, caller: Caller) -> Pass {
        let admitted = Arc::new(Admitted {
            caller,
            password: text::nonce() + &text::nonce(),
            gone: self.shared.closed.child_token(),
        });
        self.shared.callers.locked().push(admitted.clone());
        Pass { shared: self.shared.clone(), admitted, port: self.port }
    }

    /// Leads every connection on `listener` to `host`. These carry no password, and count as the newest process's.
    pub fn forward(&self, listener: TcpListener, host: Host) {
        self.accept(listener, Some(host));
    }

    fn accept(&self, listener: TcpListener, fixed: Option<Host>) {
        let shared = self.shared.clone();
        tokio::spawn(self.shared.closed.clone().run_until_cancelled_owned(async move {
            while let Ok(room) = shared.room.clone().acquire_owned().await {
                let (client, shared, fixed) =
                    (inbound::accept(&listener).await, shared.clone(), fixed.clone());
                tokio::spawn(async move { (shared.converse(client, fixed).await, room).0 });
            }
        }));
    }
}

impl Pass {
    pub fn url(&self) -> String {
        format!("http://weir:{}@127.0.0.1:{}", self.admitted.password, self.port)
    }

    /// Decides a connection that the process wants to make without the proxy.
    pub fn decide(&self, host: Host) -> impl Future<Output = Option<Way>> + use<> {
        let (shared, admitted) = (self.shared.clone(), self.admitted.clone());
        async move {
            let verdict = (admitted.caller.decide)(host.clone());
            let addresses = admitted.gone.run_until_cancelled(verdict).await?.ok()?;
            Some(Way { shared, admitted, host, addresses })
        }
    }
}

impl Way {
    /// Carries the one connection to `listener` that comes from the expected address.
    pub async fn serve_one(self, listener: TcpListener, expected: oneshot::Receiver<SocketAddr>) {
        let Self { shared, admitted, host, addresses } = self;
        let serve = async {
            let expected = expected.await.map_err(io::Error::other)?;
            let mut client = loop {
                let client = inbound::accept(&listener).await;
                if client.peer_addr().is_ok_and(|peer| {
                    (peer.ip(), peer.port()) == (expected.ip().to_canonical(), expected.port())
                }) {
                    break client;
                }
            };
            drop(listener);
            let _room = shared.room.acquire().await;
            client.set_nodelay(true)?;
            // The user's own proxy may allow tunnels only for TLS.
            let proxy_request =
                if host.port() == 80 && shared.egress.clients.proxy_for("http", &host).is_some() {
                    let head = tokio::time::timeout(HEAD_TIMEOUT, read_head(&mut client)).await??;
                    ProxyRequest::parse_for(&host, &head).ok_or(io::ErrorKind::InvalidData)?
                } else {
                    ProxyRequest::Forward(host)
                };
            shared.carry(&mut client, &admitted.caller, proxy_request, Ok(addresses)).await
        };
        admitted.gone.run_until_cancelled(serve).await;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.shared.callers.locked().retain(|other| !Arc::ptr_eq(other, &self.admitted));
        self.admitted.gone.cancel();
    }
}

impl Shared {
    async fn converse(&self, mut client: TcpStream, fixed: Option<Host>) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (admitted, proxy_request) = match fixed {
            Some(host) => (self.callers.locked().last().cloned(), ProxyRequest::Forward(host)),
            None => {
                let head = tokio::time::timeout(HEAD_TIMEOUT, read_head(&mut client)).await??;
                let Some((password, proxy_request)) = ProxyRequest::parse(&head) else {
                    return refuse(
                        &mut client,
                        "400 Bad Request",
                        "weir's proxy takes CONNECT, and requests for http:// URLs",
                    )
                    .await;
                };
                (
                    self.callers
                        .locked()
                        .iter()
                        .find(|admitted| Some(&admitted.password) == password.as_ref())
                        .cloned(),
                    proxy_request,
                )
            }
        };
        let Some(admitted) = admitted else {
            let challenge =
                "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"weir\"";
            return refuse(
                &mut client,
                challenge,
                "use the user name and password in $HTTPS_PROXY",
            )
            .await;
        };
        admitted
            .gone
            .run_until_cancelled(self.connect(&mut client, &admitted.caller, proxy_request))
            .await
            .unwrap_or(Ok(()))
    }

    async fn connect(
        &self,
        client: &mut TcpStream,
        caller: &Caller,
        proxy_request: ProxyRequest,
    ) -> io::Result<()> {
        let verdict = (caller.decide)(proxy_request.host().clone()).await;
        self.carry(client, caller, proxy_request, verdict).await
    }

    async fn carry(
        &self,
        client: &mut TcpStream,
        caller: &Caller,
        proxy_request: ProxyRequest,
        verdict: Verdict,
    ) -> io::Result<()> {
        let host = proxy_request.host();
        let payload_kind = if matches!(proxy_request, ProxyRequest::Plain { .. }) {
            PayloadKind::PlainHttp
        } else {
            PayloadKind::Opaque
        };
        let dialed = match verdict {
            Ok(addresses) => self
                .egress
                .dial(caller.channel, caller.cause.clone(), host, addresses, payload_kind)
                .await
                .map_err(|error| ("502 Bad Gateway", error.to_string())),
            Err(why) => Err(("403 Forbidden", format!("{host} was blocked: {why}"))),
        };
        match (dialed, proxy_request) {
            (Err(_), ProxyRequest::Forward(_)) => Ok(()),
            (Err((status, why)), _) => refuse(client, status, &why).await,
            (Ok(tunnel), ProxyRequest::Forward(_)) => tunnel.relay(client).await,
            (Ok(tunnel), ProxyRequest::Connect(_)) => {
                client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
                tunnel.relay(client).await
            }
            (Ok(tunnel), ProxyRequest::Plain { headers, .. })
                if headers.is_chunked && tunnel.upstream.is_some() =>
            {
                refuse(
                    client,
                    "411 Length Required",
                    "through your own proxy, a body needs a Content-Length",
                )
                .await
            }
            (Ok(tunnel), ProxyRequest::Plain { method, url, headers, .. }) => {
                let (target, login) = match &tunnel.upstream {
                    Some(login) => (
                        &url[..Position::AfterQuery],
                        login.as_ref().and_then(|login| login.to_str().ok()),
                    ),
                    None => (&url[Position::BeforePath..Position::AfterQuery], None),
                };
                let login = login
                    .map(|login| format!("Proxy-Authorization: {login}\r\n"))
                    .unwrap_or_default();
                let host = &url[Position::BeforeHost..Position::AfterPort];
                let start = format!(
                    "{method} {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{login}"
                );
                // The user's proxy would take whatever follows as further requests, to any host.
                let length = tunnel.upstream.as_ref().map(|_| headers.body_length);
                tunnel
                    .relay_request(
                        client,
                        &[start.as_bytes(), &headers.lines, b"\r\n"].concat(),
                        length,
                    )
                    .await
            }
        }
    }
}

async fn refuse(client: &mut TcpStream, status: &str, why: &str) -> io::Result<()> {
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\nweir: {why}\n",
        why.len() + "weir: \n".len()
    );
    client.write_all(response.as_bytes()).await
}
