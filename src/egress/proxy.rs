//! The sandbox's only route to the network: an HTTP proxy that decides by host, before any name is
//! resolved.
//!
//! Every sandboxed process of a session can reach the proxy's port, so each gets a password that
//! identifies its connections.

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
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Position;

use super::{
    AllowedAddresses, Egress, EgressCause, EgressChannel,
    head::{ProxyRequest, read_head},
    inbound,
};
use crate::{error::Error, sync::Locked, text, types::Host};

/// How many connections may be open at once. Each takes two of weir's descriptors.
const MAX_CONNECTIONS: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// The addresses at which a host may be reached, or why it is blocked.
pub type HostDecision = Result<AllowedAddresses, Error>;

/// Whom a sandboxed process acts for: how its traffic is recorded, and who decides which hosts it
/// may reach.
pub struct ProxyCaller {
    pub channel: EgressChannel,
    pub cause: EgressCause,
    /// Decides whether a host may be reached. It may wait for an approval prompt.
    pub decide: Box<dyn Fn(Host) -> BoxFuture<'static, HostDecision> + Send + Sync>,
}

impl ProxyCaller {
    /// Returns a caller that may connect nowhere, for a command that tests the sandbox.
    pub fn for_self_test() -> Self {
        let decide = |_| Box::pin(async { Err(Error::failed("this is a self-test")) }) as _;
        let cause = EgressCause::new("trial");
        Self { channel: EgressChannel::Shell, cause, decide: Box::new(decide) }
    }
}

/// A process that is registered with the proxy.
struct ProxiedProcess {
    caller: ProxyCaller,
    password: String,
    /// Cancelled when the process's [`ProxyAccess`] or the proxy is dropped.
    exited: CancellationToken,
}

struct ProxyState {
    egress: Egress,
    /// The registered processes, newest last.
    processes: Mutex<Vec<Arc<ProxiedProcess>>>,
    /// One permit for each connection that may still be opened.
    permits: Arc<Semaphore>,
    closed: CancellationToken,
}

/// The HTTP proxy of one sandbox.
///
/// It asks each process's [`ProxyCaller`] about every host, and records every connection in the
/// ledger. Dropping it closes its listeners and connections.
pub struct Proxy {
    state: Arc<ProxyState>,
    port: u16,
    _close: DropGuard,
}

/// One process's access to the proxy. Dropping it closes that process's connections.
pub struct ProxyAccess {
    state: Arc<ProxyState>,
    process: Arc<ProxiedProcess>,
    port: u16,
}

/// Permission for one connection to a host, from a process that does not use the proxy's port.
pub struct AllowedConnection {
    state: Arc<ProxyState>,
    process: Arc<ProxiedProcess>,
    host: Host,
    addresses: AllowedAddresses,
}

impl Proxy {
    /// Starts serving proxy requests on `listener`, in the background.
    pub fn serve(listener: TcpListener, egress: Egress) -> io::Result<Self> {
        let port = listener.local_addr()?.port();
        let closed = CancellationToken::new();
        let _close = closed.clone().drop_guard();
        let permits = Semaphore::new(MAX_CONNECTIONS).into();
        let state = Arc::new(ProxyState { egress, processes: Mutex::default(), permits, closed });
        let proxy = Self { state, port, _close };
        proxy.accept(listener, None);
        Ok(proxy)
    }

    /// Returns the port that the proxy listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Registers a process, and gives it a password of its own.
    pub fn register(&self, caller: ProxyCaller) -> ProxyAccess {
        let password = text::nonce() + &text::nonce();
        let exited = self.state.closed.child_token();
        let process = Arc::new(ProxiedProcess { caller, password, exited });
        self.state.processes.locked().push(process.clone());
        ProxyAccess { state: self.state.clone(), process, port: self.port }
    }

    /// Forwards every connection on `listener` to `host`. These carry no password, so they count as
    /// the newest process's.
    pub fn forward(&self, listener: TcpListener, host: Host) {
        self.accept(listener, Some(host));
    }

    fn accept(&self, listener: TcpListener, fixed_host: Option<Host>) {
        let state = self.state.clone();
        tokio::spawn(self.state.closed.clone().run_until_cancelled_owned(async move {
            while let Ok(permit) = state.permits.clone().acquire_owned().await {
                let client = inbound::accept(&listener).await;
                let connection = state.clone().handle_connection(client, fixed_host.clone());
                tokio::spawn(async move {
                    let _permit = permit;
                    connection.await
                });
            }
        }));
    }
}

impl ProxyAccess {
    /// Returns the proxy URL for the process's environment, which includes its password.
    pub fn url(&self) -> String {
        format!("http://weir:{}@127.0.0.1:{}", self.process.password, self.port)
    }

    /// Decides on a connection that the process tries to make directly. Returns `None` if it is
    /// blocked.
    pub fn decide(&self, host: Host) -> impl Future<Output = Option<AllowedConnection>> + use<> {
        let state = self.state.clone();
        let process = self.process.clone();
        async move {
            let decision = (process.caller.decide)(host.clone());
            let addresses = process.exited.run_until_cancelled(decision).await?.ok()?;
            Some(AllowedConnection { state, process, host, addresses })
        }
    }
}

impl AllowedConnection {
    /// Relays the one connection to `listener` that comes from the expected address, and drops any
    /// other.
    pub async fn serve_one(self, listener: TcpListener, expected: oneshot::Receiver<SocketAddr>) {
        let Self { state, process, host, addresses } = self;
        let serve = async {
            let expected = expected.await.map_err(io::Error::other)?;
            let expected = (expected.ip().to_canonical(), expected.port());
            let mut client = loop {
                let client = inbound::accept(&listener).await;
                if client.peer_addr().is_ok_and(|peer| (peer.ip(), peer.port()) == expected) {
                    break client;
                }
            };
            drop(listener);
            let _permit = state.permits.acquire().await;
            client.set_nodelay(true)?;
            // The user's own proxy may allow tunnels only for TLS.
            let needs_plain_http =
                host.port() == 80 && state.egress.clients.proxy_for("http", &host).is_some();
            let request = if needs_plain_http {
                let head = timeout(HEAD_TIMEOUT, read_head(&mut client)).await??;
                ProxyRequest::parse_for(&host, &head).ok_or(io::ErrorKind::InvalidData)?
            } else {
                ProxyRequest::Forward(host)
            };
            state.connect_and_relay(&mut client, &process.caller, request, Ok(addresses)).await
        };
        process.exited.run_until_cancelled(serve).await;
    }
}

impl Drop for ProxyAccess {
    fn drop(&mut self) {
        self.state.processes.locked().retain(|other| !Arc::ptr_eq(other, &self.process));
        self.process.exited.cancel();
    }
}

impl ProxyState {
    /// Serves one client. With `fixed_host` it is forwarded there; otherwise its request names the
    /// host.
    async fn handle_connection(
        self: Arc<Self>,
        mut client: TcpStream,
        fixed_host: Option<Host>,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (process, request) = match fixed_host {
            Some(host) => (self.processes.locked().last().cloned(), ProxyRequest::Forward(host)),
            None => {
                let head = timeout(HEAD_TIMEOUT, read_head(&mut client)).await??;
                let Some((password, request)) = ProxyRequest::parse(&head) else {
                    let reason = "weir's proxy accepts only CONNECT and requests for http:// URLs";
                    return send_error(&mut client, "400 Bad Request", reason).await;
                };
                let processes = self.processes.locked();
                let found = processes.iter().find(|one| Some(&one.password) == password.as_ref());
                (found.cloned(), request)
            }
        };
        let Some(process) = process else {
            let challenge =
                "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"weir\"";
            let reason = "use the user name and password in $HTTPS_PROXY";
            return send_error(&mut client, challenge, reason).await;
        };
        let serve = async {
            let decision = (process.caller.decide)(request.host().clone()).await;
            self.connect_and_relay(&mut client, &process.caller, request, decision).await
        };
        process.exited.run_until_cancelled(serve).await.unwrap_or(Ok(()))
    }

    /// Connects to the requested host and relays the traffic, or tells the client why it cannot.
    async fn connect_and_relay(
        &self,
        client: &mut TcpStream,
        caller: &ProxyCaller,
        request: ProxyRequest,
        decision: HostDecision,
    ) -> io::Result<()> {
        let tunnel = match decision {
            Ok(addresses) => {
                let tunnel = self.egress.open_tunnel(caller, &request, addresses).await;
                tunnel.map_err(|error| ("502 Bad Gateway", error.to_string()))
            }
            Err(why) => Err(("403 Forbidden", format!("{} was blocked: {why}", request.host()))),
        };
        match (tunnel, request) {
            (Err(_), ProxyRequest::Forward(_)) => Ok(()),
            (Err((status, reason)), _) => send_error(client, status, &reason).await,
            (Ok(tunnel), ProxyRequest::Forward(_)) => tunnel.relay(client).await,
            (Ok(tunnel), ProxyRequest::Connect(_)) => {
                client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
                tunnel.relay(client).await
            }
            (Ok(tunnel), ProxyRequest::Plain { method, url, headers, .. }) => {
                if headers.is_chunked && tunnel.upstream.is_some() {
                    let reason = "a body that goes through your own proxy needs a Content-Length";
                    return send_error(client, "411 Length Required", reason).await;
                }
                let (target, login) = match &tunnel.upstream {
                    Some(login) => (&url[..Position::AfterQuery], login.as_str()),
                    None => (&url[Position::BeforePath..Position::AfterQuery], ""),
                };
                let host = &url[Position::BeforeHost..Position::AfterPort];
                let start = format!(
                    "{method} {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{login}"
                );
                let head = [start.as_bytes(), &headers.lines, b"\r\n"].concat();
                // The user's proxy would treat anything after the body as further requests, to any
                // host.
                let length = tunnel.upstream.as_ref().map(|_| headers.body_length);
                tunnel.relay_request(client, &head, length).await
            }
        }
    }
}

async fn send_error(client: &mut TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("weir: {reason}\n");
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    client.write_all((head + &body).as_bytes()).await
}
