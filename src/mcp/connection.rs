//! The handshake, in either protocol era, and the connection that comes of it.
//!
//! Up to 2025-11-25 a session starts with `initialize`; from 2026-07-28 there is none, and a client
//! asks `server/discover`. Over HTTP weir asks that first, since an old server refuses it at once. An
//! old process may instead stay silent or exit, so there weir starts with `initialize`, which a new
//! server answers with an error.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rmcp::{
    RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{
        ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt,
        RunningService,
    },
    transport::IntoTransport,
};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout, timeout_at},
};

use super::{Definition, http, listing, process::Process, remote::Peer, sse, stdio::Plan};
use crate::{config::RemoteKind, error::root_cause, text};

/// How long an HTTP server has to take note that the session is over.
const FAREWELL: Duration = Duration::from_millis(500);

type Service = RunningService<RoleClient, ClientConfig>;

pub struct Connection {
    pub(super) peer: rmcp::Peer<RoleClient>,
    service: Mutex<Service>,
    pub(super) process: Option<Process>,
    pub protocol: String,
    pub synced: Timestamp,
    pub tools: Vec<Arc<Definition>>,
    /// Tools that cannot be offered, and why.
    pub dropped: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
enum Era {
    Initialize,
    Discover,
}

enum Failure {
    /// The server is there, and may accept the other era.
    Rejected(String),
    Other(String),
}

impl Failure {
    fn into_text(self) -> String {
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
            Failure::Other(format!(
                "it did not answer within its connect_timeout of {}",
                text::seconds(self.allowed)
            ))
        };
        timeout_at(self.at, work).await.map_err(late)?
    }
}

impl Connection {
    pub(super) async fn to_process(plan: &Plan, allowed: Duration) -> Result<Self, String> {
        let deadline = Deadline::after(allowed);
        in_either_era([Era::Initialize, Era::Discover], |era| async move {
            let (process, transport) = plan.spawn().map_err(Failure::Other)?;
            match deadline.bound(Self::open(transport, era)).await {
                Ok(connection) => Ok(Self { process: Some(process), ..connection }),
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
        allowed: Duration,
    ) -> Result<Self, String> {
        let deadline = Deadline::after(allowed);
        match kind {
            RemoteKind::Http => {
                in_either_era([Era::Discover, Era::Initialize], |era| {
                    deadline.bound(Self::open(http::transport(peer), era))
                })
                .await
            }
            RemoteKind::Sse => {
                let open = |era| async move {
                    Self::open(sse::transport(peer).await.map_err(Failure::Other)?, era).await
                };
                in_either_era([Era::Initialize, Era::Discover], |era| deadline.bound(open(era)))
                    .await
            }
        }
    }

    async fn open<E, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        era: Era,
    ) -> Result<Self, Failure>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let mut client = ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("weir", env!("CARGO_PKG_VERSION")),
        );
        let mode = match era {
            Era::Initialize => {
                client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
                ClientLifecycleMode::Initialize
            }
            Era::Discover => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        let service = client.serve_with_lifecycle(transport, mode).await.map_err(failure)?;
        // The cache would answer with stale data when the server fails.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let info = service
            .peer_info()
            .ok_or_else(|| Failure::Other("it did not say what it offers".into()))?;
        let listing = match info.capabilities.tools {
            Some(_) => listing::list(service.peer()).await.map_err(Failure::Other)?,
            None => listing::Listing::default(),
        };
        Ok(Self {
            peer: service.peer().clone(),
            service: Mutex::new(service),
            process: None,
            protocol: info.protocol_version.to_string(),
            synced: Timestamp::now(),
            tools: listing.tools,
            dropped: listing.dropped,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.peer.is_transport_closed()
    }

    /// Whether weir sees everything that the server is sent, and for a process all that it sends on.
    pub fn is_tracked(&self) -> bool {
        self.process.as_ref().is_none_or(|process| process.is_tracked)
    }

    pub(super) async fn close(&self) {
        let _ = timeout(FAREWELL, async { self.service.lock().await.close().await }).await;
        if let Some(process) = &self.process {
            process.end().await;
        }
    }
}

async fn in_either_era<F>(
    [first, second]: [Era; 2],
    attempt: impl Fn(Era) -> F,
) -> Result<Connection, String>
where
    F: Future<Output = Result<Connection, Failure>>,
{
    match attempt(first).await {
        Err(Failure::Rejected(first)) => {
            attempt(second).await.map_err(|second| match second.into_text() {
                second if second == first => second,
                second => format!("{second} (in the other protocol era: {first})"),
            })
        }
        done => done.map_err(Failure::into_text),
    }
}

fn failure(error: ClientInitializeError) -> Failure {
    match error {
        ClientInitializeError::ConnectionClosed(_) => {
            Failure::Other("it closed the connection during the handshake".into())
        }
        ClientInitializeError::TransportError { error, .. } => match http::cause_of(&error) {
            Some(cause) if cause.may_depend_on_era() => Failure::Rejected(cause.to_string()),
            Some(cause) => Failure::Other(cause.to_string()),
            None if root_cause(&error).is::<std::io::Error>() => {
                Failure::Other(root_cause(&error).to_string())
            }
            None => Failure::Rejected(root_cause(&error).to_string()),
        },
        ClientInitializeError::JsonRpcError(error) => Failure::Rejected(format!(
            "it refused the handshake: {}",
            text::clip(&error.message, 300)
        )),
        other => Failure::Rejected(text::clip(&other.to_string(), 300).into_owned()),
    }
}
