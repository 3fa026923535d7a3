//! The only network client. Nothing leaves before the ledger has it, and airgap cuts it all.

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

pub use clients::Addresses;
pub use entry::{Cause, Channel, Entry, Status};
#[cfg(any(test, fuzzing))]
pub use head::fuzz;
pub use identity::Identity;
pub use ledger::read_ledger;
#[cfg(target_os = "linux")]
pub use proxy::Pass;
pub use proxy::{Caller, Proxy, Verdict};
pub use response::{Events, Response};
pub use traffic::Traffic;

use crate::{
    error::Error as Failure,
    policy::{Policy, Refusal},
    types::Host,
};
use clients::{Clients, PrivateAddress};
use entry::Account;
use ledger::Ledger;

pub const MOST_REDIRECTS: usize = 5;

#[derive(Debug, Clone)]
pub struct Request {
    pub channel: Channel,
    pub cause: Cause,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub addresses: Addresses,
    /// Where a server on this machine passes it on to. That is then the host that counts.
    pub forwarded_to: Option<Host>,
}

/// No variant holds a URL, since a query string may be secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{host} was blocked: {why}")]
    Blocked { host: Host, why: Refusal },
    #[error(
        "{0} was blocked: it leads to a private address, which only naming the host in allow_hosts or --allow-host allows"
    )]
    PrivateAddress(Host),
    #[error("nothing was sent, because the ledger cannot record it: {0}")]
    Ledger(#[source] Failure),
    #[error("cannot connect to {host}: {source}")]
    Connect { host: Host, source: Failure },
    #[error("the connection to {host} broke: {source}")]
    Broken { host: Host, source: Failure },
    #[error("{host} was silent for {}", crate::text::seconds(*.limit))]
    Silent { host: Host, limit: std::time::Duration },
    #[error("{host} sent more than the limit of {} MiB", .limit >> 20)]
    TooLarge { host: Host, limit: usize },
    #[error("only http and https URLs can be reached")]
    NotHttp,
}

#[derive(Clone)]
pub struct Egress {
    ledger: Arc<Ledger>,
    clients: Arc<Clients>,
    policy: watch::Receiver<Policy>,
    identity: Option<Arc<Identity>>,
    /// Of the conversation that this handle belongs to.
    account: Option<Account>,
}

impl Egress {
    pub fn new(ledger_folder: &Path, policy: watch::Receiver<Policy>) -> Self {
        Self {
            ledger: Arc::new(Ledger::new(ledger_folder)),
            clients: Arc::default(),
            policy,
            identity: None,
            account: None,
        }
    }

    /// The same boundary, with entries that belong to a new conversation.
    pub fn for_new_conversation(&self, session: &str) -> Self {
        let egress = Self { account: Some(Account::default()), ..self.clone() };
        egress.attribute_to(session);
        egress
    }

    /// Makes `cause` this conversation's, for a request that a shared server or proxy will make.
    pub fn own(&self, cause: Cause) -> Cause {
        Cause { account: cause.account.or_else(|| self.account.clone()), ..cause }
    }

    /// The same boundary, for requests over mutual TLS.
    pub fn presenting(&self, identity: Identity) -> Self {
        Self { identity: Some(identity.into()), ..self.clone() }
    }

    /// One request, with no redirect followed.
    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        let Request { channel, cause, method, url, headers, body, addresses, forwarded_to } =
            request;
        let cause = self.own(cause);
        let dialed = Host::of(&url).ok_or(Error::NotHttp)?;
        let host = forwarded_to.unwrap_or_else(|| dialed.clone());
        let is_local_model = channel == Channel::Model && host.is_loopback();
        let boundary = Boundary { policy: self.policy.clone(), host: host.clone(), is_local_model };
        if let Some(why) = boundary.refusal() {
            self.note(channel, Some(&host), cause, Status::Blocked)?;
            return Err(Error::Blocked { host, why });
        }

        let connect_error =
            |error| Error::Connect { host: dialed.clone(), source: failure_of(error) };
        let client = self
            .clients
            .get(&url, &dialed, addresses, self.identity.as_deref())
            .map_err(connect_error)?;
        let status = if is_local_model { Status::Local } else { Status::Sent };
        let bytes_out = url[Position::BeforePath..Position::AfterQuery].len() + body.len();
        let meter = self
            .ledger
            .open(Entry::new(channel, Some(&host), cause, status, bytes_out as u64))
            .map_err(Error::Ledger)?;
        let mut request = reqwest::Request::new(method, url);
        *request.headers_mut() = headers;
        *request.body_mut() = (!body.is_empty()).then(|| body.into());

        let sent = tokio::select! {
            biased;
            error = boundary.closed() => {
                meter.cut_off();
                return Err(error);
            }
            sent = client.execute(request) => sent,
        };
        match sent {
            Ok(response) => Ok(Response::new(response, meter, boundary)),
            Err(error) if root_cause(&error).is::<PrivateAddress>() => {
                meter.never_left(Status::Blocked);
                Err(Error::PrivateAddress(host))
            }
            Err(error) if error.is_connect() => {
                meter.never_left(status);
                Err(connect_error(error))
            }
            Err(error) => Err(Error::Broken { host, source: failure_of(error) }),
        }
    }

    /// Records something that weir did not send itself: a blocked call, or a process it cannot see into.
    pub fn note(
        &self,
        channel: Channel,
        host: Option<&Host>,
        cause: Cause,
        status: Status,
    ) -> Result<(), Error> {
        self.ledger
            .note(Entry::new(channel, host, self.own(cause), status, 0))
            .map_err(Error::Ledger)
    }

    /// Where the name of a host that has been allowed may lead.
    pub fn addresses_for(&self, host: &Host, is_typed_by_user: bool) -> Addresses {
        // Whoever allowed a plainly private host could see what it was.
        let is_known = is_typed_by_user || host.is_plainly_private() || self.is_vouched_for(host);
        if is_known { Addresses::Any } else { Addresses::Public }
    }

    /// Whether the user has written its very name as a host to allow.
    pub fn is_vouched_for(&self, host: &Host) -> bool {
        self.policy.borrow().vouches_for(host)
    }

    /// This conversation's entries belong to `session` from now on, and so do those of no conversation.
    pub fn attribute_to(&self, session: &str) {
        if let Some(account) = &self.account {
            account.set_session(Some(session));
        }
        self.ledger.attribute_to(session);
    }

    /// What its jobs send from now on counts as sent by no conversation, so that another's receipt shows it.
    pub fn end_conversation(&self) {
        if let Some(account) = &self.account {
            account.set_session(None);
        }
    }

    /// What has crossed the boundary for this conversation, or for none, since this was last called.
    pub fn take_unreported(&self) -> Vec<Entry> {
        self.ledger.take_unreported(self.account.as_ref())
    }

    /// The same, less the connections that are still open.
    pub fn take_finished(&self) -> Vec<Entry> {
        self.ledger.take_finished(self.account.as_ref())
    }

    /// This run's entries, oldest first.
    pub fn entries(&self) -> crate::error::Result<Vec<Entry>> {
        self.ledger.entries()
    }
}

/// The innermost cause, which is the one that says "connection refused". It stops at an [`Error`],
/// which says that too and also names the host.
pub fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    error.source().filter(|_| !error.is::<Error>()).map_or(error, root_cause)
}

/// Reads as its innermost cause, and does not hold the URL.
fn failure_of(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    Failure::failed(root_cause(&error).to_string()).restating(error)
}

/// For a configured peer. It follows a redirect only within its origin, so that credentials never reach another.
pub async fn within_origin<E, Sending: Future<Output = Result<Response, E>>>(
    mut request: Request,
    send: impl Fn(Request) -> Sending,
) -> Result<Response, E> {
    for _ in 0..MOST_REDIRECTS {
        let response = send(request.clone()).await?;
        match response.redirect_within_origin() {
            Some(next) => request.url = next,
            None => return Ok(response),
        }
    }
    send(request).await
}

/// The policy as it bears on one connection, for as long as that is open.
struct Boundary {
    policy: watch::Receiver<Policy>,
    host: Host,
    is_local_model: bool,
}

impl Boundary {
    fn refusal(&self) -> Option<Refusal> {
        self.policy
            .borrow()
            .refuses_host(&self.host)
            .filter(|refusal| !(self.is_local_model && *refusal == Refusal::Airgap))
    }

    async fn closed(&self) -> Error {
        let mut changes = self.policy.clone();
        loop {
            changes.mark_unchanged();
            if let Some(why) = self.refusal() {
                return Error::Blocked { host: self.host.clone(), why };
            }
            if changes.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
