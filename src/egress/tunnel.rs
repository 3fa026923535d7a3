//! A TCP connection made for a confined process: recorded before it is dialed, and counted as it runs.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use http::HeaderValue;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    Addresses, Boundary, Cause, Channel, Egress, Entry, Error, Failure, Status,
    clients::{CONNECT_TIMEOUT, PrivateAddress},
    head::read_head,
    ledger::Meter,
};
use crate::types::{Host, is_public};

/// What the connection will carry, which decides how the user's own proxy is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PayloadKind {
    Opaque,
    PlainHttp,
}

pub struct Tunnel {
    stream: TcpStream,
    meter: Meter,
    boundary: Boundary,
    /// Set when this leads to the user's proxy, which takes plain HTTP requests whole; with its credentials.
    pub upstream: Option<Option<HeaderValue>>,
}

impl Egress {
    pub(super) async fn dial(
        &self,
        channel: Channel,
        cause: Cause,
        host: &Host,
        addresses: Addresses,
        payload_kind: PayloadKind,
    ) -> Result<Tunnel, Error> {
        let boundary =
            Boundary { policy: self.policy.clone(), host: host.clone(), is_local_model: false };
        if let Some(why) = boundary.refusal() {
            self.note(channel, Some(host), cause, Status::Blocked)?;
            return Err(Error::Blocked { host: host.clone(), why });
        }
        let meter = self
            .ledger
            .open(Entry::new(channel, Some(host), cause, Status::Sent, 0))
            .map_err(Error::Ledger)?;
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, self.connect(host, addresses, payload_kind))
                .await;
        match connected.unwrap_or_else(|late| Err(late.into())) {
            Ok((stream, upstream)) => Ok(Tunnel { stream, meter, boundary, upstream }),
            Err(error) if error.get_ref().is_some_and(|inner| inner.is::<PrivateAddress>()) => {
                meter.never_left(Status::Blocked);
                Err(Error::PrivateAddress(host.clone()))
            }
            Err(error) => Err(Error::Connect { host: host.clone(), source: Failure::wrap(error) }),
        }
    }

    async fn connect(
        &self,
        host: &Host,
        addresses: Addresses,
        payload_kind: PayloadKind,
    ) -> io::Result<(TcpStream, Option<Option<HeaderValue>>)> {
        let scheme = if payload_kind == PayloadKind::PlainHttp { "http" } else { "https" };
        let Some(proxy) = self.clients.proxy_for(scheme, host) else {
            return Ok((connect(host, addresses).await?, None));
        };
        let address = proxy.uri().host().filter(|_| proxy.uri().scheme_str() == Some("http"));
        let address = address.and_then(|name| {
            Host::of_authority(&format!("{name}:{}", proxy.uri().port_u16().unwrap_or(80)))
        });
        let address = address
            .ok_or_else(|| io::Error::other("confined commands can use only an http:// proxy"))?;
        let mut stream = connect(&address, Addresses::Any).await?;
        if payload_kind == PayloadKind::PlainHttp {
            return Ok((stream, Some(proxy.basic_auth().cloned())));
        }
        let login = proxy
            .basic_auth()
            .and_then(|login| login.to_str().ok())
            .map(|login| format!("Proxy-Authorization: {login}\r\n"));
        let request = format!(
            "CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{1}\r\n",
            host.authority(),
            login.unwrap_or_default()
        );
        stream.write_all(request.as_bytes()).await?;
        let head = read_head(&mut stream).await?;
        match String::from_utf8_lossy(&head).split_whitespace().nth(1) {
            Some("200") => Ok((stream, None)),
            status => Err(io::Error::other(format!(
                "your proxy answered {}",
                status.unwrap_or("nothing")
            ))),
        }
    }
}

/// Dials only addresses that have been checked.
#[expect(clippy::disallowed_methods, reason = "this is the boundary")]
async fn connect(host: &Host, addresses: Addresses) -> io::Result<TcpStream> {
    let at = |address: IpAddr| SocketAddr::new(address, host.port());
    let mut found: Vec<SocketAddr> = match host.address() {
        Some(address) => vec![at(address)],
        None if host.is_loopback() => {
            vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())]
        }
        None => tokio::net::lookup_host(host.authority()).await?.collect(),
    };
    found.retain(|address| addresses == Addresses::Any || is_public(address.ip()));
    if found.is_empty() {
        return Err(io::Error::other(PrivateAddress));
    }
    // A broken IPv6 route would otherwise use up the whole time.
    found.sort_by_key(SocketAddr::is_ipv6);
    let stream = TcpStream::connect(&found[..]).await?;
    stream.set_nodelay(true).map(|()| stream)
}

impl Tunnel {
    /// Carries both directions until they end or the policy closes the boundary.
    pub(super) async fn relay(self, client: &mut TcpStream) -> io::Result<()> {
        self.relay_request(client, &[], None).await
    }

    /// The same after sending `head`, and taking from the client no more than a body of `length`.
    pub(super) async fn relay_request(
        mut self,
        client: &mut TcpStream,
        head: &[u8],
        length: Option<u64>,
    ) -> io::Result<()> {
        let ((from_client, mut to_client), (from_host, mut to_host)) =
            (client.split(), self.stream.split());
        let outward = async {
            pump(head.chain(from_client.take(length.unwrap_or(u64::MAX))), &mut to_host, |bytes| {
                self.meter.sent(bytes)
            })
            .await?;
            // A proxy takes a closed side for a client that has gone.
            if length.is_none() { to_host.shutdown().await } else { Ok(()) }
        };
        let inward = async {
            pump(from_host, &mut to_client, |bytes| self.meter.received(bytes)).await?;
            to_client.shutdown().await
        };
        tokio::select! {
            biased;
            _ = self.boundary.closed() => {
                self.meter.cut_off();
                Ok(())
            }
            done = futures::future::try_join(outward, inward) => done.map(drop),
        }
    }
}

/// Counts before it writes, so that the ledger is never behind.
async fn pump(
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
