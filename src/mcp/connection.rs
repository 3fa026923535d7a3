//! The handshake, for old and new protocol versions, and the resulting connection.
//!
//! Up to version 2025-11-25, a session starts with `initialize`. From 2026-07-28 the protocol is
//! stateless, and a client sends `server/discover` instead. Over HTTP, weir tries `server/discover`
//! first, because an old server rejects it at once. An old stdio server may instead stay silent or
//! exit, so there weir starts with `initialize`, which a new server answers with an error.

use std::{sync::Arc, time::Duration};

use rmcp::{
    RoleClient,
    model::{ClientNotification, CustomNotification, ProtocolVersion},
    service::{
        ClientCacheConfig, ClientInitializeError, ClientLifecycleMode,
        serve_client_with_lifecycle_and_ct,
    },
    transport::IntoTransport,
};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    client::{McpClient, McpClientService},
    decode, http,
    listing::McpListing,
    process::ServerProcess,
    remote::RemoteServer,
    sse,
    stdio::StdioLaunch,
};
use crate::{
    config::RemoteKind,
    egress::root_cause,
    error::{Error, Result},
    text,
};

/// How long weir waits for an HTTP server to acknowledge the end of the session.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

type NewConnection = (Connection, McpListing);

/// Whether a protocol version is one of the stateless ones, which have no `initialize`.
pub fn is_stateless_version(protocol: &str) -> bool {
    protocol > ProtocolVersion::LATEST_WITH_INITIALIZE.as_str()
}

/// One live connection to a server, from the end of the handshake until it closes.
///
/// It is never reused: a [`Server`](super::Server) makes a new one to reconnect. Dropping it stops
/// the transport. More methods are in `call`, `exchange` and `subscribe`.
pub struct Connection {
    /// rmcp's handle for sending to the server.
    pub(super) peer: rmcp::Peer<RoleClient>,
    pub(super) client: Arc<McpClient>,
    /// The server's process, for a stdio server.
    pub(super) process: Option<ServerProcess>,
    /// The protocol version that was agreed.
    pub protocol: String,
    /// Cancelled to stop the transport.
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    /// Cancelled once the transport has stopped.
    ended: CancellationToken,
    /// Cancelled when the server is gone or has forgotten the session, which HTTP reveals only
    /// through a failed request.
    lost: CancellationToken,
}

/// The request that opens a connection, which depends on the protocol version.
#[derive(Clone, Copy, PartialEq)]
enum Handshake {
    Initialize,
    Discover,
}

/// Why one handshake failed.
enum HandshakeError {
    /// The server is running, and may accept the other handshake.
    Rejected(Error),
    Other(Error),
}

impl HandshakeError {
    fn into_error(self) -> Error {
        let (Self::Rejected(why) | Self::Other(why)) = self;
        why
    }
}

/// The `connect_timeout`, shared by both handshakes and the first listing.
#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    time_limit: Duration,
}

impl Deadline {
    fn after(time_limit: Duration) -> Self {
        Self { at: Instant::now() + time_limit, time_limit }
    }

    /// Runs `work`, and fails if the deadline passes first.
    async fn run<T>(
        self,
        work: impl Future<Output = Result<T, HandshakeError>>,
    ) -> Result<T, HandshakeError> {
        let late = |_| {
            let time_limit = text::seconds(self.time_limit);
            let problem = format!("it did not answer within its connect_timeout of {time_limit}");
            HandshakeError::Other(Error::failed(problem))
        };
        timeout_at(self.at, work).await.map_err(late)?
    }
}

impl Connection {
    /// Starts a stdio server, and connects to it. A second handshake gets a new process.
    pub(super) async fn over_stdio(
        launch: &StdioLaunch,
        client: &Arc<McpClient>,
        time_limit: Duration,
    ) -> Result<NewConnection> {
        let attempt = |handshake, deadline: Deadline| async move {
            let (process, transport) = launch.spawn().map_err(HandshakeError::Other)?;
            match deadline.run(Self::open(transport, client, handshake)).await {
                Ok((opened, listing)) => Ok((Self { process: Some(process), ..opened }, listing)),
                Err(HandshakeError::Other(why)) => {
                    Err(HandshakeError::Other(process.explain_failed_start(why).await))
                }
                Err(rejected) => {
                    process.stop().await;
                    Err(rejected)
                }
            }
        };
        // A server that speaks both kinds of version has events only in the stateless one.
        if client.wanted.needs_events
            && let Ok(opened) = attempt(Handshake::Discover, Deadline::after(time_limit)).await
        {
            return Ok(opened);
        }
        let deadline = Deadline::after(time_limit);
        try_handshakes(Handshake::Initialize, |handshake| attempt(handshake, deadline)).await
    }

    /// Connects to a remote server over Streamable HTTP or SSE.
    pub(super) async fn over_http(
        peer: &RemoteServer,
        kind: RemoteKind,
        client: &Arc<McpClient>,
        time_limit: Duration,
    ) -> Result<NewConnection> {
        let deadline = Deadline::after(time_limit);
        let (connection, listing) = match kind {
            RemoteKind::Http => {
                let open = |handshake| Self::open(http::transport(peer), client, handshake);
                try_handshakes(Handshake::Discover, |handshake| deadline.run(open(handshake)))
                    .await?
            }
            RemoteKind::Sse => {
                let open = |handshake| async move {
                    let transport = sse::transport(peer).await.map_err(Error::wrap);
                    Self::open(transport.map_err(HandshakeError::Other)?, client, handshake).await
                };
                try_handshakes(Handshake::Initialize, |handshake| deadline.run(open(handshake)))
                    .await?
            }
        };
        Ok((Self { lost: peer.watch_for_loss(), ..connection }, listing))
    }

    /// Performs one handshake over `transport`, and fetches the first listing.
    async fn open<E, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        client: &Arc<McpClient>,
        handshake: Handshake,
    ) -> Result<NewConnection, HandshakeError>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let version = match handshake {
            Handshake::Initialize => ProtocolVersion::LATEST_WITH_INITIALIZE,
            Handshake::Discover => ProtocolVersion::V_2026_07_28,
        };
        let preferred_versions = vec![version.clone()];
        let mode = match handshake {
            Handshake::Initialize => ClientLifecycleMode::Initialize,
            Handshake::Discover => ClientLifecycleMode::Discover { preferred_versions },
        };
        let stop = CancellationToken::new();
        let ended = CancellationToken::new();
        let handler = McpClientService { client: client.clone(), version };
        let service = serve_client_with_lifecycle_and_ct(handler, transport, mode, stop.clone())
            .await
            .map_err(handshake_error)?;
        // The cache would answer with stale data when the server fails.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let protocol = service.peer_info().map(|info| info.protocol_version.to_string());
        let connection = Self {
            peer: service.peer().clone(),
            client: client.clone(),
            process: None,
            protocol: protocol.unwrap_or_default(),
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            ended: ended.clone(),
            lost: CancellationToken::new(),
        };
        tokio::spawn(async move {
            drop(service.waiting().await);
            ended.cancel();
        });
        let listing = connection.list().await.map_err(HandshakeError::Other)?;
        Ok((connection, listing))
    }

    /// Fetches the server's lists.
    pub(super) async fn list(&self) -> Result<McpListing> {
        let mut listing = McpListing::fetch(&self.peer, &self.client.wanted.skills).await?;
        listing.add_agent_instructions(&self.peer, &self.client.wanted.instructions).await;
        Ok(listing)
    }

    /// Whether the connection is still usable, as far as weir knows.
    pub fn is_open(&self) -> bool {
        !self.peer.is_transport_closed() && !self.lost.is_cancelled()
    }

    /// Waits until the connection has ended or been lost.
    pub(super) async fn closed(&self) {
        self.lost.run_until_cancelled(self.ended.cancelled()).await;
    }

    /// Whether the connection uses a stateless protocol version.
    pub(super) fn is_stateless(&self) -> bool {
        is_stateless_version(&self.protocol)
    }

    /// Notifies the server that the roots have changed. A stateless server needs no notification,
    /// because it asks for them each time.
    pub(super) fn notify_roots_changed(&self) {
        if self.client.has_roots() && !self.is_stateless() {
            let notice = CustomNotification::new("notifications/roots/list_changed", None);
            let notice = ClientNotification::CustomNotification(notice);
            let peer = self.peer.clone();
            tokio::spawn(async move { peer.send_notification(notice).await });
        }
    }

    /// Whether weir sees all traffic to the server and, for a stdio server, all of its connections.
    pub fn is_tracked(&self) -> bool {
        self.process.as_ref().is_none_or(|process| process.is_tracked)
    }

    /// Ends the session, and stops the server's process if it has one.
    pub(super) async fn close(&self) {
        self.stop.cancel();
        let _ = timeout(CLOSE_TIMEOUT, self.ended.cancelled()).await;
        if let Some(process) = &self.process {
            process.stop().await;
        }
    }
}

/// Tries the `first` handshake and, if the server rejects it, the other one.
async fn try_handshakes<F>(
    first: Handshake,
    attempt: impl Fn(Handshake) -> F,
) -> Result<NewConnection>
where
    F: Future<Output = Result<NewConnection, HandshakeError>>,
{
    let rejection = match attempt(first).await {
        Err(HandshakeError::Rejected(why)) => why.to_string(),
        done => return done.map_err(HandshakeError::into_error),
    };
    let second =
        if first == Handshake::Discover { Handshake::Initialize } else { Handshake::Discover };
    attempt(second).await.map_err(|failure| match failure.into_error() {
        why if why.to_string() == rejection => why,
        why => {
            Error::failed(format!("{why} (with the other handshake: {rejection})")).restating(why)
        }
    })
}

/// Describes a failed handshake, and decides whether the other one is worth trying.
fn handshake_error(error: ClientInitializeError) -> HandshakeError {
    let (is_rejection, message) = match &error {
        ClientInitializeError::ConnectionClosed(_) => {
            (false, "it closed the connection during the handshake".into())
        }
        ClientInitializeError::TransportError { error, .. } => match http::cause_of(error) {
            Some(cause) => (cause.may_depend_on_handshake(), cause.to_string()),
            None => (!root_cause(error).is::<std::io::Error>(), root_cause(error).to_string()),
        },
        ClientInitializeError::JsonRpcError(error) if error.code == decode::UNREADABLE => {
            (true, error.message.to_string())
        }
        ClientInitializeError::JsonRpcError(error) => {
            (true, format!("it rejected the handshake: {}", text::clip(&error.message, 300)))
        }
        other => (true, text::clip(&other.to_string(), 300).into_owned()),
    };
    let error = Error::failed(message).restating(error);
    if is_rejection { HandshakeError::Rejected(error) } else { HandshakeError::Other(error) }
}
