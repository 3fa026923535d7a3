//! Connects ports between the machine and a sandbox that has a private network.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, Weak},
};

use tokio::net::{TcpListener, TcpStream};

use super::Sandbox;
use crate::types::Host;

/// Whether `address` is one that `localhost` stands for.
pub fn is_usual_loopback(address: IpAddr) -> bool {
    address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

/// Returns the entry of `allowed` for the same local port as `host`, or else `host`. A connection
/// to loopback does not show which of its names the user allowed.
pub fn allowed_loopback_name(host: Host, allowed: &[Host]) -> Host {
    let is_same_port = |other: &&Host| {
        host.is_loopback()
            && host.address().is_none()
            && other.port() == host.port()
            && other.address().is_none_or(is_usual_loopback)
    };
    allowed.iter().find(is_same_port).cloned().unwrap_or(host)
}

impl Sandbox {
    /// Whether the sandbox has its own loopback interface instead of the machine's.
    pub fn has_private_loopback(&self) -> bool {
        let address = Ipv4Addr::LOCALHOST.into();
        self.back_end().is_some_and(|back_end| back_end.private_socket(address).is_some())
    }

    /// Makes a port of the sandbox reachable on the machine's loopback until `until` completes.
    /// Returns the port to connect to, which is the same number if that is free.
    pub async fn open_port(
        self: &Arc<Self>,
        port: u16,
        until: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<u16> {
        if !self.listening_ports().contains(&port) {
            return Err(io::Error::other("no sandboxed job is listening on that port"));
        }
        if !self.has_private_loopback() {
            return Ok(port);
        }
        let sandbox = Arc::downgrade(self);
        let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => listener,
            Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
        };
        let opened = listener.local_addr()?.port();
        tokio::spawn(async move {
            // Dropping the set closes the connections too.
            let mut connections = tokio::task::JoinSet::new();
            let serve = async {
                loop {
                    let client = crate::egress::inbound::accept(&listener).await;
                    while connections.try_join_next().is_some() {}
                    connections.spawn(relay(client, sandbox.clone(), port));
                }
            };
            tokio::select! { () = serve => {}, () = until => {} }
        });
        Ok(opened)
    }
}

#[expect(clippy::disallowed_methods, reason = "this connects only into the sandbox")]
async fn relay(mut client: TcpStream, sandbox: Weak<Sandbox>, port: u16) -> io::Result<()> {
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let socket =
            sandbox.upgrade().and_then(|sandbox| sandbox.back_end()?.private_socket(address));
        let socket = socket.ok_or(io::ErrorKind::NotConnected)??;
        if let Ok(mut job) = socket.connect((address, port).into()).await {
            return tokio::io::copy_bidirectional(&mut client, &mut job).await.map(drop);
        }
    }
    Ok(())
}
