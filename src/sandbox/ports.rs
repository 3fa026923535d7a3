//! Ports between the host and a sandbox that has a private network.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, Weak},
};

use tokio::net::{TcpListener, TcpStream};

use super::Sandbox;
use crate::types::Host;

/// Whether `localhost` stands for this address.
pub fn is_usual_loopback(address: IpAddr) -> bool {
    address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

/// A connection to loopback does not show which of its names the user allowed it by. This finds that among `services`.
pub fn name_of_service(host: Host, services: &[Host]) -> Host {
    let is_same_service = |service: &&Host| {
        host.is_loopback()
            && host.address().is_none()
            && service.port() == host.port()
            && service.address().is_none_or(is_usual_loopback)
    };
    services.iter().find(is_same_service).cloned().unwrap_or(host)
}

impl Sandbox {
    pub fn has_private_loopback(&self) -> bool {
        self.back_end()
            .and_then(|back_end| back_end.private_socket(Ipv4Addr::LOCALHOST.into()))
            .is_some()
    }

    /// Makes a port of the sandbox reachable on the host's loopback, under the same number if that is free.
    pub async fn open_port(
        self: &Arc<Self>,
        port: u16,
        until: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<u16> {
        if !self.listening_ports().contains(&port) {
            return Err(io::Error::other("no confined job listens on it"));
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
            // Dropping the set ends the connections too.
            let mut connections = tokio::task::JoinSet::new();
            let serve = async {
                loop {
                    let visitor = crate::egress::inbound::accept(&listener).await;
                    while connections.try_join_next().is_some() {}
                    connections.spawn(relay(visitor, sandbox.clone(), port));
                }
            };
            tokio::select! { () = serve => {}, () = until => {} }
        });
        Ok(opened)
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "this dials into the sandbox, not out of the machine"
)]
async fn relay(mut visitor: TcpStream, sandbox: Weak<Sandbox>, port: u16) -> io::Result<()> {
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let socket =
            sandbox.upgrade().and_then(|sandbox| sandbox.back_end()?.private_socket(address));
        if let Ok(mut job) =
            socket.ok_or(io::ErrorKind::NotConnected)??.connect((address, port).into()).await
        {
            return tokio::io::copy_bidirectional(&mut visitor, &mut job).await.map(drop);
        }
    }
    Ok(())
}
