//! The loopback network that sandboxed commands use, and who listens on its ports.

use std::{
    collections::{BTreeSet, HashSet},
    fs::File,
    io::{self, BufRead},
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::net::{TcpListener, TcpSocket};

use super::{NamespaceHolder, wire::SocketKind};
use crate::sync::Locked;

/// How long a list of the host's sockets is reused. Making one takes far longer than a connection
/// on loopback does.
const LISTING_LIFETIME: Duration = Duration::from_millis(100);

/// The loopback interface that a sandbox uses.
#[derive(Clone)]
pub enum Loopback {
    /// The one in the holder's network namespace. A socket stays in the network where it was
    /// created, so the holder creates sockets and weir uses them.
    Private(Arc<NamespaceHolder>),
    /// The host's own.
    Shared,
}

/// Tracks the listening sockets on the host, and which of them belong to the sandbox.
#[derive(Default)]
pub struct HostLoopback(Mutex<ListenerTable>);

#[derive(Default)]
struct ListenerTable {
    own_inodes: HashSet<u64>,
    all: Vec<ListeningSocket>,
    listed_at: Option<Instant>,
}

/// A listening TCP socket, as listed in `/proc`.
#[derive(Clone, Copy)]
pub struct ListeningSocket {
    pub port: u16,
    inode: u64,
}

/// Who listens on a port of the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortOwner {
    Nobody,
    Sandbox,
    /// Something outside the sandbox listens on it, even if the sandbox also does at another
    /// address.
    Host,
}

impl Loopback {
    /// Creates a TCP socket in this network, of the same family as `address`.
    pub fn socket_for(&self, address: IpAddr) -> io::Result<TcpSocket> {
        match self {
            Self::Private(holder) => {
                let socket = holder.socket(SocketKind::Tcp { is_v6: address.is_ipv6() })?;
                Ok(TcpSocket::from_std_stream(socket.into()))
            }
            Self::Shared if address.is_ipv6() => TcpSocket::new_v6(),
            Self::Shared => TcpSocket::new_v4(),
        }
    }

    /// Listens on `address` in this network.
    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.socket_for(address.ip())?;
        socket.bind(address)?;
        socket.listen(1024)
    }
}

impl HostLoopback {
    /// Opens a listener for one of weir's own services, to which commands connect without approval.
    pub fn listen_for_commands(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = Loopback::Shared.listen(address)?;
        self.0.locked().record_own(&listener).map(|()| listener)
    }

    /// Calls `listen` on a command's socket, and records it as the sandbox's. Both happen under one
    /// lock, or a waiting client could find the server and mistake it for the user's.
    pub fn listen_on(&self, socket: impl AsFd, backlog: i32) -> io::Result<()> {
        let mut listeners = self.0.locked();
        rustix::net::listen(&socket, backlog)?;
        listeners.record_own(socket)
    }

    /// Returns who listens on `port`, from a list that may be slightly out of date.
    pub fn cached_owner_of(&self, port: u16) -> PortOwner {
        let mut listeners = self.0.locked();
        if listeners.listed_at.is_none_or(|then| then.elapsed() > LISTING_LIFETIME) {
            listeners.refresh();
        }
        listeners.owner_of(port)
    }

    /// Returns who listens on `port` right now, for when a listener that has just opened or closed
    /// would matter.
    pub fn current_owner_of(&self, port: u16) -> PortOwner {
        let mut listeners = self.0.locked();
        listeners.refresh();
        listeners.owner_of(port)
    }

    /// Returns the ports on which the sandbox listens, in ascending order.
    pub fn own_ports(&self) -> Vec<u16> {
        let mut listeners = self.0.locked();
        listeners.refresh();
        let own = listeners.all.iter().filter(|found| listeners.own_inodes.contains(&found.inode));
        BTreeSet::from_iter(own.map(|found| found.port)).into_iter().collect()
    }
}

impl ListenerTable {
    fn record_own(&mut self, socket: impl AsFd) -> io::Result<()> {
        self.own_inodes.insert(rustix::fs::fstat(socket)?.st_ino);
        self.listed_at = None;
        Ok(())
    }

    fn refresh(&mut self) {
        self.all = listeners_in_network_of("self");
        self.listed_at = Some(Instant::now());
    }

    fn owner_of(&self, port: u16) -> PortOwner {
        let mut owner = PortOwner::Nobody;
        for found in self.all.iter().filter(|found| found.port == port) {
            if !self.own_inodes.contains(&found.inode) {
                return PortOwner::Host;
            }
            owner = PortOwner::Sandbox;
        }
        owner
    }
}

/// Returns the listening TCP sockets in the network namespace of `process`, which is an id or
/// `self`.
pub fn listeners_in_network_of(process: &str) -> Vec<ListeningSocket> {
    const LISTENING: &str = "0A";
    let parse = |line: String| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] => Some(ListeningSocket {
            port: u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?,
            inode: inode.parse().ok()?,
        }),
        _ => None,
    };
    let mut listeners = Vec::new();
    for table in ["tcp", "tcp6"] {
        if let Ok(file) = File::open(format!("/proc/{process}/net/{table}")) {
            // The kernel lists the listeners first, and may have a great many connections.
            let lines = io::BufReader::new(file).lines().map_while(Result::ok);
            listeners.extend(lines.skip(1).map_while(parse));
        }
    }
    listeners
}
