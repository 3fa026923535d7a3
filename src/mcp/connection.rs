//! The handshake, in either protocol era, and the connection that comes of it.
//!
//! Up to 2025-11-25 a session starts with `initialize`; from 2026-07-28 there is none, and a client
//! asks `server/discover`. Over HTTP weir asks that first, since an old server refuses it at once. An
//! old process may instead stay silent or exit, so there weir starts with `initialize`, which a new
//! server answers with an error.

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
    client::{Client, Handler},
    http,
    listing::Listing,
    process::Process,
    remote::Peer,
    sse,
    stdio::Plan,
};
use crate::{
    config::RemoteKind,
    egress::root_cause,
    error::{Error, Result},
    text,
};

/// How long an HTTP server has to take note that the session is over.
const FAREWELL: Duration = Duration::from_millis(500);

type Opened = (Connection, Listing);

pub struct Connection {
    pub(super) peer: rmcp::Peer<RoleClient>,
    pub(super) client: Arc<Client>,
    pub(super) process: Option<Process>,
    pub protocol: String,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    ended: CancellationToken,
    /// The server has gone or forgotten the session, which HTTP shows only as a failed request.
    lost: CancellationToken,
}

#[derive(Clone, Copy)]
enum Era {
    Initialize,
    Discover,
}

enum Failure {
    /// The server is there, and may accept the other era.
    Rejected(Error),
    Other(Error),
}

impl Failure {
    fn into_error(self) -> Error {
        let (Self::Rejected(why) | Self::Other(why)) = self;
        why
    }
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    allowed: Duration,
}

impl Deadline {
    fn after(allowed: Duration) -> Self {
        Self { at: Instant::now() + allowed, allowed }
    }

    async fn bound<T>(self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let late = |_| {
            let allowed = text::seconds(self.allowed);
            let problem = format!("it did not answer within its connect_timeout of {allowed}");
            Failure::Other(Error::failed(problem))
        };
        timeout_at(self.at, work).await.map_err(late)?
    }
}

pub fn is_new_era(protocol: &str) -> bool {
    protocol > ProtocolVersion::LATEST_WITH_INITIALIZE.as_str()
}

impl Connection {
    pub(super) async fn to_process(
        plan: &Plan,
        client: &Arc<Client>,
        allowed: Duration,
    ) -> Result<Opened> {
        let deadline = Deadline::after(allowed);
        in_either_era([Era::Initialize, Era::Discover], |era| async move {
            let (process, transport) = plan.spawn().map_err(Failure::Other)?;
            match deadline.bound(Self::open(transport, client, era)).await {
                Ok((connection, listing)) => {
                    Ok((Self { process: Some(process), ..connection }, listing))
                }
                Err(Failure::Other(why)) => {
                    Err(Failure::Other(process.explain_failed_start(why).await))
                }
                Err(rejected) => {
                    process.end().await;
                    Err(rejected)
                }
            }
        })
        .await
    }

    pub(super) async fn to_peer(
        peer: &Peer,
        kind: RemoteKind,
        client: &Arc<Client>,
        allowed: Duration,
    ) -> Result<Opened> {
        let deadline = Deadline::after(allowed);
        let (connection, listing) = match kind {
            RemoteKind::Http => {
                in_either_era([Era::Discover, Era::Initialize], |era| {
                    deadline.bound(Self::open(http::transport(peer), client, era))
                })
                .await?
            }
            RemoteKind::Sse => {
                let open = |era| async move {
                    let transport = sse::transport(peer).await.map_err(Error::wrap);
                    Self::open(transport.map_err(Failure::Other)?, client, era).await
                };
                in_either_era([Era::Initialize, Era::Discover], |era| deadline.bound(open(era)))
                    .await?
            }
        };
        Ok((Self { lost: peer.watch_for_loss(), ..connection }, listing))
    }

    async fn open<E, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        client: &Arc<Client>,
        era: Era,
    ) -> Result<Opened, Failure>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let (version, mode) = match era {
            Era::Initialize => {
                (ProtocolVersion::LATEST_WITH_INITIALIZE, ClientLifecycleMode::Initialize)
            }
            Era::Discover => {
                let version = ProtocolVersion::V_2026_07_28;
                (
                    version.clone(),
                    ClientLifecycleMode::Discover { preferred_versions: vec![version] },
                )
            }
        };
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        let handler = Handler { client: client.clone(), version };
        let service = serve_client_with_lifecycle_and_ct(handler, transport, mode, stop.clone())
            .await
            .map_err(failure)?;
        // The cache would answer with stale data when the server fails.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let connection = Self {
            peer: service.peer().clone(),
            client: client.clone(),
            process: None,
            protocol: service
                .peer_info()
                .map(|info| info.protocol_version.to_string())
                .unwrap_or_default(),
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            ended: ended.clone(),
            lost: CancellationToken::new(),
        };
        tokio::spawn(async move {
            drop(service.waiting().await);
            ended.cancel();
        });
        let listing = connection.list().await.map_err(Failure::Other)?;
        Ok((connection, listing))
    }

    pub(super) async fn list(&self) -> Result<Listing> {
        Listing::fetch(&self.peer, &self.client.wanted.skills).await
    }

    pub fn is_open(&self) -> bool {
        !self.peer.is_transport_closed() && !self.lost.is_cancelled()
    }

    pub(super) async fn closed(&self) {
        self.lost.run_until_cancelled(self.ended.cancelled()).await;
    }

    pub(super) fn is_new_era(&self) -> bool {
        is_new_era(&self.protocol)
    }

    /// A server of the newer era asks for them when it needs them.
    pub(super) fn tell_of_new_roots(&self) {
        if self.client.has_roots() && !self.is_new_era() {
            let notice = CustomNotification::new("notifications/roots/list_changed", None);
            let peer = self.peer.clone();
            tokio::spawn(async move {
                peer.send_notification(ClientNotification::CustomNotification(notice)).await
            });
        }
    }

    /// Whether weir sees everything that the server is sent, and for a process all that it sends on.
    pub fn is_tracked(&self) -> bool {
        self.process.as_ref().is_none_or(|process| process.is_tracked)
    }

    pub(super) async fn close(&self) {
        self.stop.cancel();
        let _ = timeout(FAREWELL, self.ended.cancelled()).await;
        if let Some(process) = &self.process {
            process.end().await;
        }
    }
}

async fn in_either_era<F>([first, second]: [Era; 2], attempt: impl Fn(Era) -> F) -> Result<Opened>
where
    F: Future<Output = Result<Opened, Failure>>,
{
    let first = match attempt(first).await {
        Err(Failure::Rejected(first)) => first,
        done => return done.map_err(Failure::into_error),
    };
    attempt(second).await.map_err(|failure| match failure.into_error() {
        second if second.to_string() == first.to_string() => second,
        second => Error::failed(format!("{second} (in the other protocol era: {first})"))
            .restating(second),
    })
}

fn failure(error: ClientInitializeError) -> Failure {
    let (is_rejection, message) = match &error {
        ClientInitializeError::ConnectionClosed(_) => {
            (false, "it closed the connection during the handshake".into())
        }
        ClientInitializeError::TransportError { error, .. } => match http::cause_of(error) {
            Some(cause) => (cause.may_depend_on_era(), cause.to_string()),
            None => (!root_cause(error).is::<std::io::Error>(), root_cause(error).to_string()),
        },
        ClientInitializeError::JsonRpcError(error) => {
            (true, format!("it refused the handshake: {}", text::clip(&error.message, 300)))
        }
        other => (true, text::clip(&other.to_string(), 300).into_owned()),
    };
    let error = Error::failed(message).restating(error);
    if is_rejection { Failure::Rejected(error) } else { Failure::Other(error) }
}
