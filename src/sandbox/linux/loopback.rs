//! The loopback that confined commands have, and who listens on it.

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

use super::{Holder, wire::SocketKind};
use crate::sync::Locked;

/// Listing the host's sockets takes far longer than a connection on loopback does.
const LISTING_STAYS_FRESH: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Loopback {
    /// A socket stays in the network where it was made, so the holder makes them and weir uses them.
    Private(Arc<Holder>),
    Shared,
}

/// The listeners of the host, and which of them are the sandbox's.
#[derive(Default)]
pub struct HostLoopback(Mutex<Listeners>);

#[derive(Default)]
struct Listeners {
    own_inodes: HashSet<u64>,
    all: Vec<Listener>,
    listed_at: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Listener {
    pub port: u16,
    inode: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Sandbox,
    /// Someone else has a listener on the port, whatever the sandbox has there under another address.
    Host,
}

impl Loopback {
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

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.socket_for(address.ip())?;
        socket.bind(address)?;
        socket.listen(1024)
    }
}

impl HostLoopback {
    /// A listener of weir's that commands reach with no question.
    pub fn listen_for_commands(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = Loopback::Shared.listen(address)?;
        self.0.locked().note_own(&listener).map(|()| listener)
    }

    /// Under the lock, or a client that is waiting for this server could find it and take it for the user's.
    pub fn listen_on(&self, socket: impl AsFd, backlog: i32) -> io::Result<()> {
        let mut listeners = self.0.locked();
        rustix::net::listen(&socket, backlog)?;
        listeners.note_own(socket)
    }

    pub fn owner_of(&self, port: u16) -> Owner {
        let mut listeners = self.0.locked();
        if listeners.listed_at.is_none_or(|then| then.elapsed() > LISTING_STAYS_FRESH) {
            listeners.list();
        }
        listeners.owner_of(port)
    }

    /// The same, where a listener that has only just come or gone would matter.
    pub fn present_owner_of(&self, port: u16) -> Owner {
        let mut listeners = self.0.locked();
        listeners.list();
        listeners.owner_of(port)
    }

    pub fn own_ports(&self) -> Vec<u16> {
        let mut listeners = self.0.locked();
        listeners.list();
        let own = listeners.all.iter().filter(|found| listeners.own_inodes.contains(&found.inode));
        BTreeSet::from_iter(own.map(|found| found.port)).into_iter().collect()
    }
}

impl Listeners {
    fn note_own(&mut self, socket: impl AsFd) -> io::Result<()> {
        self.own_inodes.insert(rustix::fs::fstat(socket)?.st_ino);
        self.listed_at = None;
        Ok(())
    }

    fn list(&mut self) {
        self.all = listeners_in_network_of("self");
        self.listed_at = Some(Instant::now());
    }

    fn owner_of(&self, port: u16) -> Owner {
        let mut owner = Owner::Nobody;
        for found in self.all.iter().filter(|found| found.port == port) {
            if !self.own_inodes.contains(&found.inode) {
                return Owner::Host;
            }
            owner = Owner::Sandbox;
        }
        owner
    }
}

/// The TCP sockets that listen in the network of this process.
pub fn listeners_in_network_of(process: &str) -> Vec<Listener> {
    const LISTENING: &str = "0A";
    let parse = |line: String| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] => Some(Listener {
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
