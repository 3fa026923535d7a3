//! HTTP clients, each built on first use: loading the system's roots takes longer than a whole local turn.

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

use super::{Identity, identity};
use crate::{
    sync::Locked,
    types::{Host, is_public},
};

const MOST_CLIENTS: usize = 32;
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Which addresses a host's name may lead to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Addresses {
    Any,
    Public,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    Direct {
        tls: bool,
        addresses: Addresses,
    },
    /// The user's proxy resolves the name, so its address cannot be checked here.
    Proxy,
}

#[derive(Default)]
pub struct Clients {
    proxies: OnceLock<Matcher>,
    /// By route, and by the digest of the identity that they present.
    built: Mutex<HashMap<(Route, Option<String>), Client>>,
}

impl Clients {
    pub fn get(
        &self,
        url: &Url,
        host: &Host,
        addresses: Addresses,
        identity: Option<&Identity>,
    ) -> reqwest::Result<Client> {
        let route = if self.proxy_for(url.scheme(), host).is_some() {
            Route::Proxy
        } else {
            Route::Direct { tls: url.scheme() == "https", addresses }
        };
        let (mut built, key) =
            (self.built.locked(), (route, identity.map(|identity| identity.digest.clone())));
        if let Some(client) = built.get(&key) {
            return Ok(client.clone());
        }
        let client = build(route, identity)?;
        // A certificate that is rotated leaves a client behind each time.
        let is_crowded = built.len() >= MOST_CLIENTS;
        built.retain(|(_, identity), _| identity.is_none() || !is_crowded);
        built.insert(key, client.clone());
        Ok(client)
    }

    /// The user's own proxy for this host. Through one, traffic for this machine would leave it.
    pub fn proxy_for(&self, scheme: &str, host: &Host) -> Option<Intercept> {
        let origin = format!("{scheme}://{}", host.authority())
            .parse()
            .ok()
            .filter(|_| !host.is_loopback())?;
        self.proxies.get_or_init(Matcher::from_env).intercept(&origin)
    }
}

#[expect(clippy::disallowed_methods, reason = "this is the boundary")]
fn build(route: Route, identity: Option<&Identity>) -> reqwest::Result<Client> {
    let _ = identity::provider().install_default();
    let loopback =
        [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), SocketAddr::from((Ipv6Addr::LOCALHOST, 0))];
    let mut builder = Client::builder()
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // Each of these would be a request that the ledger does not know.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .resolve_to_addrs("localhost", &loopback)
        .resolve_to_addrs("localhost.", &loopback);
    if let Route::Direct { tls, addresses } = route {
        builder = builder.no_proxy();
        if !tls {
            builder = builder.tls_certs_only([]);
        }
        if addresses == Addresses::Public {
            builder = builder.dns_resolver(PublicOnly);
        }
    }
    if let Some(identity) = identity {
        builder = builder.tls_backend_preconfigured(identity.tls.clone());
    }
    builder.build()
}

#[derive(Debug, thiserror::Error)]
#[error("the name leads to a private address")]
pub struct PrivateAddress;

/// Checks addresses inside the client, so that the one checked is the one dialed.
struct PublicOnly;

impl Resolve for PublicOnly {
    #[expect(clippy::disallowed_methods, reason = "this is the boundary")]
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
        let error = PublicOnly.resolve("localhost".parse().unwrap()).await.err().unwrap();
        assert!(error.is::<PrivateAddress>(), "{error}");
    }
}
