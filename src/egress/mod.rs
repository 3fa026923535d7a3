//! weir's only network client. Nothing is sent before the ledger has recorded it, and the airgap
//! blocks everything except a local model.

mod clients;
mod entry;
mod head;
mod identity;
pub mod inbound;
mod ledger;
mod proxy;
mod response;
mod traffic;
mod tunnel;

use std::{error::Error as StdError, path::Path, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Method};
use tokio::sync::watch;
use url::{Position, Url};

pub use clients::AllowedAddresses;
pub use entry::{EgressCause, EgressChannel, EgressStatus, LedgerEntry};
#[cfg(any(test, fuzzing))]
pub use head::fuzz;
pub use identity::TlsIdentity;
pub use ledger::read_ledger;
#[cfg(target_os = "linux")]
pub use proxy::ProxyAccess;
pub use proxy::{HostDecision, Proxy, ProxyCaller};
pub use response::{EgressResponse, ResponseEvents};
pub use traffic::TrafficSummary;

use crate::{
    error,
    policy::{BlockReason, Policy},
    types::Host,
};
use clients::{HttpClients, PrivateAddress};
use entry::SessionHandle;
use ledger::Ledger;

/// How many redirects one request may follow.
pub const MAX_REDIRECTS: usize = 5;

/// An HTTP request, with what the policy and the ledger need to know about it.
#[derive(Debug, Clone)]
pub struct EgressRequest {
    pub channel: EgressChannel,
    pub cause: EgressCause,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub addresses: AllowedAddresses,
    /// The host to which a server on this machine passes the request on. The policy and the ledger
    /// then use that host instead of the URL's.
    pub forwarded_to: Option<Host>,
}

/// Why a request or a connection failed. No variant contains a URL, since a query string may be
/// secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum EgressError {
    #[error("{host} was blocked: {why}")]
    Blocked { host: Host, why: BlockReason },
    #[error(
        "{0} was blocked: it resolves to a private address. To allow that, name the host in allow_hosts or --allow-host"
    )]
    PrivateAddress(Host),
    #[error("nothing was sent, because the ledger cannot record it: {0}")]
    Ledger(#[source] error::Error),
    #[error("cannot connect to {host}: {source}")]
    Connect { host: Host, source: error::Error },
    #[error("the connection to {host} broke: {source}")]
    Broken { host: Host, source: error::Error },
    #[error("{host} was silent for {}", crate::text::seconds(*.limit))]
    Silent { host: Host, limit: std::time::Duration },
    #[error("{host} sent more than the limit of {} MiB", .limit >> 20)]
    TooLarge { host: Host, limit: usize },
    #[error("only http and https URLs can be reached")]
    NotHttp,
}

/// A handle for making network requests, which checks each one against the policy and records it in
/// the ledger.
///
/// Clones share the ledger and the HTTP clients. Each conversation has its own handle, so that its
/// receipt shows its own traffic.
#[derive(Clone)]
pub struct Egress {
    ledger: Arc<Ledger>,
    clients: Arc<HttpClients>,
    policy: watch::Receiver<Policy>,
    identity: Option<Arc<TlsIdentity>>,
    /// The conversation that this handle belongs to.
    conversation: Option<SessionHandle>,
}

impl Egress {
    /// Returns a handle that belongs to no conversation, with a new ledger file in `ledger_folder`.
    pub fn new(ledger_folder: &Path, policy: watch::Receiver<Policy>) -> Self {
        let ledger = Arc::new(Ledger::new(ledger_folder));
        Self { ledger, clients: Arc::default(), policy, identity: None, conversation: None }
    }

    /// Returns a handle whose ledger entries belong to a new conversation.
    pub fn for_new_conversation(&self, session: &str) -> Self {
        let egress = Self { conversation: Some(SessionHandle::default()), ..self.clone() };
        egress.set_session(session);
        egress
    }

    /// Assigns `cause` to this conversation, unless it already has one. Use it for a request that a
    /// shared server or proxy will make.
    pub fn attribute(&self, cause: EgressCause) -> EgressCause {
        let conversation = cause.conversation.or_else(|| self.conversation.clone());
        EgressCause { conversation, ..cause }
    }

    /// Returns a handle whose requests use mutual TLS with `identity`.
    pub fn with_identity(&self, identity: TlsIdentity) -> Self {
        Self { identity: Some(identity.into()), ..self.clone() }
    }

    /// Sends one request, without following redirects.
    pub async fn send(&self, request: EgressRequest) -> Result<EgressResponse, EgressError> {
        let policy = self.connection_policy(&request)?;
        let (host, is_local_model) = (policy.host.clone(), policy.is_local_model);
        let EgressRequest { channel, cause, method, url, headers, body, addresses, .. } = request;
        let cause = self.attribute(cause);
        let url_host = Host::of(&url).ok_or(EgressError::NotHttp)?;
        if let Some(why) = policy.refusal() {
            self.record(channel, Some(&host), cause, EgressStatus::Blocked)?;
            return Err(EgressError::Blocked { host, why });
        }

        let connect_error = |error| EgressError::Connect {
            host: url_host.clone(),
            source: error_without_url(error),
        };
        let client = self.clients.get(&url, &url_host, addresses, self.identity.as_deref());
        let client = client.map_err(connect_error)?;
        let status = if is_local_model { EgressStatus::Local } else { EgressStatus::Sent };
        let bytes_out = url[Position::BeforePath..Position::AfterQuery].len() + body.len();
        let entry = LedgerEntry::new(channel, Some(&host), cause, status, bytes_out as u64);
        let meter = self.ledger.open(entry).map_err(EgressError::Ledger)?;
        let mut request = reqwest::Request::new(method, url);
        *request.headers_mut() = headers;
        *request.body_mut() = (!body.is_empty()).then(|| body.into());

        let sent = tokio::select! {
            biased;
            error = policy.until_blocked() => {
                meter.record_cut_off();
                return Err(error);
            }
            sent = client.execute(request) => sent,
        };
        match sent {
            Ok(response) => Ok(EgressResponse::new(response, meter, policy)),
            Err(error) if root_cause(&error).is::<PrivateAddress>() => {
                meter.finish_unsent(EgressStatus::Blocked);
                Err(EgressError::PrivateAddress(host))
            }
            Err(error) if error.is_connect() => {
                meter.finish_unsent(status);
                Err(connect_error(error))
            }
            Err(error) => Err(EgressError::Broken { host, source: error_without_url(error) }),
        }
    }

    /// Whether the policy would now block `request`. Nothing is recorded.
    pub fn would_block(&self, request: &EgressRequest) -> bool {
        self.connection_policy(request).is_ok_and(|policy| policy.refusal().is_some())
    }

    /// Whether airgap is on.
    pub fn is_airgap_on(&self) -> bool {
        self.policy.borrow().airgap
    }

    fn connection_policy(&self, request: &EgressRequest) -> Result<ConnectionPolicy, EgressError> {
        let host = request.forwarded_to.clone().or_else(|| Host::of(&request.url));
        let host = host.ok_or(EgressError::NotHttp)?;
        let is_local_model = request.channel == EgressChannel::Model && host.is_loopback();
        Ok(ConnectionPolicy { policy: self.policy.clone(), host, is_local_model })
    }

    /// Records something that weir did not send itself: a blocked call, or an untracked process.
    pub fn record(
        &self,
        channel: EgressChannel,
        host: Option<&Host>,
        cause: EgressCause,
        status: EgressStatus,
    ) -> Result<(), EgressError> {
        let entry = LedgerEntry::new(channel, host, self.attribute(cause), status, 0);
        self.ledger.record(entry).map_err(EgressError::Ledger)
    }

    /// Returns which addresses the name of an allowed host may resolve to.
    pub fn addresses_for(&self, host: &Host, is_typed_by_user: bool) -> AllowedAddresses {
        // A user who allowed an obviously private host, such as `localhost`, knew that it was
        // private.
        let is_known =
            is_typed_by_user || host.is_private_by_name() || self.is_allowed_by_name(host);
        if is_known { AllowedAddresses::Any } else { AllowedAddresses::Public }
    }

    /// Whether the user has allowed this host by its exact name.
    pub fn is_allowed_by_name(&self, host: &Host) -> bool {
        self.policy.borrow().explicitly_allows_host(host)
    }

    /// Records this conversation's entries, and those of no conversation, under `session` from now
    /// on.
    pub fn set_session(&self, session: &str) {
        if let Some(conversation) = &self.conversation {
            conversation.set_session(Some(session));
        }
        self.ledger.set_default_session(session);
    }

    /// Ends this handle's conversation. What its jobs send afterwards belongs to no conversation,
    /// so that another one's receipt shows it.
    pub fn end_conversation(&self) {
        if let Some(conversation) = &self.conversation {
            conversation.set_session(None);
        }
    }

    /// Returns the traffic of this conversation, and of no conversation, since the last call.
    pub fn take_unreported(&self) -> Vec<LedgerEntry> {
        self.ledger.take_unreported(self.conversation.as_ref())
    }

    /// Like [`Self::take_unreported`], but without the connections that are still open.
    pub fn take_finished(&self) -> Vec<LedgerEntry> {
        self.ledger.take_finished(self.conversation.as_ref())
    }

    /// Returns this run's entries, oldest first.
    pub fn entries(&self) -> error::Result<Vec<LedgerEntry>> {
        self.ledger.entries()
    }
}

/// Returns the innermost cause of `error`, which is the one that says "connection refused". It
/// stops at an [`EgressError`], which says that too and also names the host.
pub fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    error.source().filter(|_| !error.is::<EgressError>()).map_or(error, root_cause)
}

/// Converts `error` to one that reads as its innermost cause and does not contain the URL.
fn error_without_url(error: reqwest::Error) -> error::Error {
    let error = error.without_url();
    error::Error::failed(root_cause(&error).to_string()).restating(error)
}

/// Sends a request to a configured server, following redirects only within its origin, so that
/// credentials never reach another.
pub async fn send_within_origin<E, Sending: Future<Output = Result<EgressResponse, E>>>(
    mut request: EgressRequest,
    send: impl Fn(EgressRequest) -> Sending,
) -> Result<EgressResponse, E> {
    for _ in 0..MAX_REDIRECTS {
        let response = send(request.clone()).await?;
        match response.redirect_within_origin() {
            Some(next) => request.url = next,
            None => return Ok(response),
        }
    }
    send(request).await
}

/// The policy as it applies to one connection, for as long as that is open.
struct ConnectionPolicy {
    policy: watch::Receiver<Policy>,
    host: Host,
    is_local_model: bool,
}

impl ConnectionPolicy {
    /// Returns why the policy now blocks the connection, if it does.
    fn refusal(&self) -> Option<BlockReason> {
        let refusal = self.policy.borrow().reason_to_block_host(&self.host);
        refusal.filter(|refusal| !(self.is_local_model && *refusal == BlockReason::Airgap))
    }

    /// Waits until the policy blocks the connection, and returns the error to fail it with.
    async fn until_blocked(&self) -> EgressError {
        let mut changes = self.policy.clone();
        loop {
            changes.mark_unchanged();
            if let Some(why) = self.refusal() {
                return EgressError::Blocked { host: self.host.clone(), why };
            }
            if changes.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
