//! TCP connections for sandboxed processes. Each is recorded before it is made, and its bytes are
//! counted as they pass.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{
    AllowedAddresses, ConnectionPolicy, Egress, EgressError, EgressStatus, LedgerEntry,
    ProxyCaller,
    clients::{CONNECT_TIMEOUT, PrivateAddress},
    head::{ProxyRequest, read_head},
    ledger::TrafficMeter,
};
use crate::{
    error,
    types::{Host, is_public},
};

/// An open connection to a host, or to the user's own proxy, on behalf of a sandboxed process.
pub struct Tunnel {
    stream: TcpStream,
    meter: TrafficMeter,
    policy: ConnectionPolicy,
    /// Set if the connection goes to the user's proxy and carries a plain HTTP request. It is the
    /// `Proxy-Authorization` line to send, or empty if none is needed.
    pub upstream: Option<String>,
}

impl Egress {
    /// Checks the policy, records the connection in the ledger, and connects to the requested host.
    pub(super) async fn open_tunnel(
        &self,
        caller: &ProxyCaller,
        request: &ProxyRequest,
        addresses: AllowedAddresses,
    ) -> Result<Tunnel, EgressError> {
        let host = request.host().clone();
        let ProxyCaller { channel, cause, .. } = caller;
        let policy = self.policy.clone();
        let policy = ConnectionPolicy { policy, host: host.clone(), is_local_model: false };
        if let Some(why) = policy.refusal() {
            self.record(*channel, Some(&host), cause.clone(), EgressStatus::Blocked)?;
            return Err(EgressError::Blocked { host, why });
        }
        let entry = LedgerEntry::new(*channel, Some(&host), cause.clone(), EgressStatus::Sent, 0);
        let meter = self.ledger.open(entry).map_err(EgressError::Ledger)?;
        let connected = timeout(CONNECT_TIMEOUT, self.connect(request, addresses)).await;
        match connected.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((stream, upstream)) => Ok(Tunnel { stream, meter, policy, upstream }),
            Err(error) if error.get_ref().is_some_and(|inner| inner.is::<PrivateAddress>()) => {
                meter.finish_unsent(EgressStatus::Blocked);
                Err(EgressError::PrivateAddress(host))
            }
            Err(error) => Err(EgressError::Connect { host, source: error::Error::wrap(error) }),
        }
    }

    /// Connects directly or through the user's proxy. Returns the stream and the value for
    /// [`Tunnel::upstream`].
    async fn connect(
        &self,
        request: &ProxyRequest,
        addresses: AllowedAddresses,
    ) -> io::Result<(TcpStream, Option<String>)> {
        let host = request.host();
        let is_plain_http = matches!(request, ProxyRequest::Plain { .. });
        let scheme = if is_plain_http { "http" } else { "https" };
        let Some(proxy) = self.clients.proxy_for(scheme, host) else {
            return Ok((connect_directly(host, addresses).await?, None));
        };
        let name = proxy.uri().host().filter(|_| proxy.uri().scheme_str() == Some("http"));
        let port = proxy.uri().port_u16().unwrap_or(80);
        let Some(address) = name.and_then(|name| Host::of_authority(&format!("{name}:{port}")))
        else {
            return Err(io::Error::other("sandboxed commands can use only an http:// proxy"));
        };
        let mut stream = connect_directly(&address, AllowedAddresses::Any).await?;
        let login = match proxy.basic_auth().map(|login| login.to_str()) {
            Some(Ok(login)) => format!("Proxy-Authorization: {login}\r\n"),
            _ => String::new(),
        };
        if is_plain_http {
            return Ok((stream, Some(login)));
        }
        let request = format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{login}\r\n", host.authority());
        stream.write_all(request.as_bytes()).await?;
        let head = read_head(&mut stream).await?;
        match String::from_utf8_lossy(&head).split_whitespace().nth(1).unwrap_or("nothing") {
            "200" => Ok((stream, None)),
            status => Err(io::Error::other(format!("your proxy answered {status}"))),
        }
    }
}

/// Resolves `host`, and connects only to those of its addresses that are allowed.
#[expect(clippy::disallowed_methods, reason = "this module owns network access")]
async fn connect_directly(host: &Host, addresses: AllowedAddresses) -> io::Result<TcpStream> {
    let at = |address: IpAddr| SocketAddr::new(address, host.port());
    let mut found: Vec<SocketAddr> = match host.address() {
        Some(address) => vec![at(address)],
        None if host.is_loopback() => {
            vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())]
        }
        None => tokio::net::lookup_host(host.authority()).await?.collect(),
    };
    found.retain(|address| addresses == AllowedAddresses::Any || is_public(address.ip()));
    if found.is_empty() {
        return Err(io::Error::other(PrivateAddress));
    }
    // A broken IPv6 route would otherwise use up the whole timeout.
    found.sort_by_key(SocketAddr::is_ipv6);
    let stream = TcpStream::connect(&found[..]).await?;
    stream.set_nodelay(true).map(|()| stream)
}

impl Tunnel {
    /// Relays both directions until they end or the policy blocks the host.
    pub(super) async fn relay(self, client: &mut TcpStream) -> io::Result<()> {
        self.relay_request(client, &[], None).await
    }

    /// Like [`Self::relay`], but sends `head` first, and takes at most `length` bytes from the
    /// client.
    pub(super) async fn relay_request(
        mut self,
        client: &mut TcpStream,
        head: &[u8],
        length: Option<u64>,
    ) -> io::Result<()> {
        let (from_client, mut to_client) = client.split();
        let (from_host, mut to_host) = self.stream.split();
        let outward = async {
            let request = head.chain(from_client.take(length.unwrap_or(u64::MAX)));
            copy_counting(request, &mut to_host, |bytes| self.meter.add_sent(bytes)).await?;
            // The user's proxy would treat a half-closed connection as a client that has
            // disconnected.
            if length.is_none() { to_host.shutdown().await } else { Ok(()) }
        };
        let inward = async {
            copy_counting(from_host, &mut to_client, |bytes| self.meter.add_received(bytes))
                .await?;
            to_client.shutdown().await
        };
        tokio::select! {
            biased;
            _ = self.policy.until_blocked() => {
                self.meter.record_cut_off();
                Ok(())
            }
            done = futures::future::try_join(outward, inward) => done.map(drop),
        }
    }
}

/// Copies a stream. It counts bytes before writing them, so that the ledger is never behind.
async fn copy_counting(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: impl Fn(usize),
) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    while let length @ 1.. = from.read(&mut buffer).await? {
        count(length);
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
