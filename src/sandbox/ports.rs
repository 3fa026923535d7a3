//! Ports between the host and the sandbox's private network. A socket stays in the network where it
//! was made, so the holder makes them and weir uses them.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{Enclosure, Holder, Means, Sandbox};
use crate::{config::Host, sync::Locked};

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum SocketKind {
    Tcp { is_v6: bool },
    Udp,
}

fn socket_for(holder: &Holder, address: IpAddr) -> io::Result<TcpSocket> {
    Ok(TcpSocket::from_std_stream(
        holder.socket(SocketKind::Tcp { is_v6: address.is_ipv6() })?.into(),
    ))
}

pub(super) fn listen(holder: &Holder, address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(holder, address.ip())?;
    socket.bind(address)?;
    socket.listen(1024)
}

impl Sandbox {
    /// Makes these ports of the host reachable under the same numbers inside, where no broker leads connections out.
    pub fn bring_in(&self, services: Vec<Host>) {
        let Means::Namespaces(enclosure @ Enclosure { brokers: None, .. }) = &self.means else {
            return;
        };
        for host in services {
            // A port that a job is using stays the job's, and is tried again for the next command.
            if !enclosure.brought_in.locked().contains(&host.port())
                && let Ok(listener) =
                    listen(&enclosure.holder, (Ipv4Addr::LOCALHOST, host.port()).into())
            {
                enclosure.brought_in.locked().insert(host.port());
                enclosure.proxy.forward(listener, host);
            }
        }
    }

    /// The ports that confined processes listen on.
    pub fn listening_ports(&self) -> Vec<u16> {
        let Means::Namespaces(enclosure) = &self.means else { return Vec::new() };
        let is_weirs = |port: &u16| {
            *port == enclosure.proxy.port() || enclosure.brought_in.locked().contains(port)
        };
        enclosure.holder.listening_ports().into_iter().filter(|port| !is_weirs(port)).collect()
    }

    /// Makes a port of the sandbox reachable on the host's loopback, under the same number if that is free.
    pub async fn open_port(
        &self,
        port: u16,
        until: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<u16> {
        let holder = match &self.means {
            Means::Namespaces(enclosure) if self.listening_ports().contains(&port) => {
                enclosure.holder.clone()
            }
            _ => return Err(io::Error::other("no confined job listens on it")),
        };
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
                    connections.spawn(relay(visitor, holder.clone(), port));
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
async fn relay(mut visitor: TcpStream, holder: Arc<Holder>, port: u16) -> io::Result<()> {
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        if let Ok(mut job) = socket_for(&holder, address)?.connect((address, port).into()).await {
            return tokio::io::copy_bidirectional(&mut visitor, &mut job).await.map(drop);
        }
    }
    Ok(())
}
