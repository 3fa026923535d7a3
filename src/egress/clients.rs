//! HTTP clients, each built on first use, because loading the system's root certificates takes
//! longer than a whole turn with a local model.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Mutex, OnceLock},
    time::Duration,
};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{
    Client,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::Url;

use super::{TlsIdentity, identity};
use crate::{
    sync::Locked,
    types::{Host, is_public},
};

const MAX_CLIENTS: usize = 32;
/// How long connecting to a host may take.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Which IP addresses a host's name may resolve to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum AllowedAddresses {
    Any,
    Public,
}

/// How a client reaches its hosts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ClientRoute {
    Direct {
        tls: bool,
        addresses: AllowedAddresses,
    },
    /// The user's proxy resolves the name, so its address cannot be checked here.
    Proxy,
}

/// A cache of HTTP clients, with one for each route and TLS identity.
#[derive(Default)]
pub struct HttpClients {
    proxies: OnceLock<Matcher>,
    /// The clients, by route and by the digest of the identity that they present.
    built: Mutex<HashMap<(ClientRoute, Option<String>), Client>>,
}

impl HttpClients {
    /// Returns the client for a request to `url`, building it if needed.
    pub fn get(
        &self,
        url: &Url,
        host: &Host,
        addresses: AllowedAddresses,
        identity: Option<&TlsIdentity>,
    ) -> reqwest::Result<Client> {
        let route = if self.proxy_for(url.scheme(), host).is_some() {
            ClientRoute::Proxy
        } else {
            ClientRoute::Direct { tls: url.scheme() == "https", addresses }
        };
        let key = (route, identity.map(|identity| identity.digest.clone()));
        let mut built = self.built.locked();
        if let Some(client) = built.get(&key) {
            return Ok(client.clone());
        }
        let client = build(route, identity)?;
        // Each rotation of a certificate leaves an unused client behind.
        if built.len() >= MAX_CLIENTS {
            built.retain(|(_, identity), _| identity.is_none());
        }
        built.insert(key, client.clone());
        Ok(client)
    }

    /// Returns the user's own proxy for this host, if there is one. Loopback never uses it, since
    /// the traffic would then leave the machine.
    pub fn proxy_for(&self, scheme: &str, host: &Host) -> Option<Intercept> {
        let origin = format!("{scheme}://{}", host.authority());
        let origin = origin.parse().ok().filter(|_| !host.is_loopback())?;
        self.proxies.get_or_init(Matcher::from_env).intercept(&origin)
    }
}

#[expect(clippy::disallowed_methods, reason = "this module owns network access")]
fn build(route: ClientRoute, identity: Option<&TlsIdentity>) -> reqwest::Result<Client> {
    let _ = identity::provider().install_default();
    let loopback =
        [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), SocketAddr::from((Ipv6Addr::LOCALHOST, 0))];
    let mut builder = Client::builder()
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect or a retry would be a request that the ledger has not recorded.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .resolve_to_addrs("localhost", &loopback)
        .resolve_to_addrs("localhost.", &loopback);
    if let ClientRoute::Direct { tls, addresses } = route {
        builder = builder.no_proxy();
        if !tls {
            builder = builder.tls_certs_only([]);
        }
        if addresses == AllowedAddresses::Public {
            builder = builder.dns_resolver(PublicOnlyResolver);
        }
    }
    if let Some(identity) = identity {
        builder = builder.tls_backend_preconfigured(identity.tls.clone());
    }
    builder.build()
}

/// The error for a name that had to be public, but resolves only to private addresses.
#[derive(Debug, thiserror::Error)]
#[error("the name resolves to a private address")]
pub struct PrivateAddress;

/// A DNS resolver that drops private addresses. It runs inside the client, so that the address
/// checked is the one connected to.
struct PublicOnlyResolver;

impl Resolve for PublicOnlyResolver {
    #[expect(clippy::disallowed_methods, reason = "this module owns network access")]
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                return Err(PrivateAddress.into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_leads_to_this_machine_yields_no_address() {
        let error = PublicOnlyResolver.resolve("localhost".parse().unwrap()).await.err().unwrap();
        assert!(error.is::<PrivateAddress>(), "{error}");
    }
}
