//! Routes the connections that a command makes directly, ignoring the proxy.
//!
//! A command can connect only to loopback. Its name server gives each name a made-up address. When
//! the command connects to such an address, to another machine or to a service on the host, the
//! broker sends the connection through the same gate and ledger as the proxy's.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, mpsc},
};

use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    runtime::Handle,
    sync::oneshot,
    task::JoinHandle,
};

use super::{
    NamespaceHolder,
    loopback::{HostLoopback, Loopback, PortOwner},
    wire::SocketKind,
};
use crate::{
    egress::{ProxyAccess, inbound},
    sandbox::ports::is_usual_loopback,
    sync::Locked,
    types::Host,
};

const NAME_SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
/// 198.18.0.0/15 is set aside for benchmarks, so no real host is there.
const FIRST_MADE_UP_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: usize = 100_000;

/// A sandbox's DNS server. It answers with made-up addresses, and remembers the name behind each.
pub struct NameServer {
    names: Arc<Mutex<NameTable>>,
    /// Where the name server takes TCP connections, in a sandbox that has no UDP.
    tcp_address: Option<SocketAddr>,
    task: JoinHandle<()>,
}

/// The names that commands have looked up. A name's position determines its address.
#[derive(Default)]
struct NameTable {
    in_order: Vec<String>,
    positions: HashMap<String, u32>,
}

/// Decides where one command's TCP connections go, and relays those that leave the sandbox.
pub struct ConnectionRouter {
    pub(super) loopback: Loopback,
    pub(super) host_loopback: Arc<HostLoopback>,
    pub(super) name_server: Arc<NameServer>,
    pub(super) pass: std::sync::Weak<ProxyAccess>,
    pub(super) runtime: Handle,
}

/// A port on the command's loopback that relays one approved connection to its destination.
pub struct RelayPort {
    pub address: SocketAddr,
    /// Takes the address that the connection comes from, so that no other process can use the port.
    pub client: oneshot::Sender<SocketAddr>,
}

/// Where a TCP connection is to go.
pub enum ConnectionRoute {
    /// To a listener of the sandbox, at this address.
    Inside(SocketAddr),
    /// Out of the sandbox, if the gate allows it.
    Outside(Host),
    /// The connection is refused.
    Nowhere,
}

impl NameServer {
    /// Starts a name server on UDP port 53 of the holder's private network.
    pub(super) fn serve_udp(holder: &NamespaceHolder) -> io::Result<Self> {
        let socket = holder.socket(SocketKind::Udp)?;
        rustix::net::bind(&socket, &NAME_SERVER)?;
        let socket = UdpSocket::from_std(socket.into())?;
        let names = Arc::new(Mutex::new(NameTable::default()));
        let for_server = names.clone();
        let task = tokio::spawn(async move {
            let mut query = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut query).await {
                let reply = for_server.locked().answer(&query[..length]);
                if let Some(reply) = reply {
                    drop(socket.send_to(&reply, client).await);
                }
            }
        });
        Ok(Self { names, tcp_address: None, task })
    }

    /// Starts a name server that answers over TCP on `listener`.
    pub(super) fn serve_tcp(listener: TcpListener) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let names = Arc::new(Mutex::new(NameTable::default()));
        let for_server = names.clone();
        let task = tokio::spawn(async move {
            loop {
                let client = inbound::accept(&listener).await;
                tokio::spawn(answer_on_stream(client, for_server.clone()));
            }
        });
        Ok(Self { names, tcp_address: Some(address), task })
    }

    /// The name server's TCP port, if it has one.
    pub(super) fn tcp_port(&self) -> Option<u16> {
        self.tcp_address.map(|address| address.port())
    }
}

/// Answers one client's DNS queries over TCP, where each message is preceded by its length.
async fn answer_on_stream(mut client: TcpStream, names: Arc<Mutex<NameTable>>) -> io::Result<()> {
    client.set_nodelay(true)?;
    loop {
        let mut query = vec![0; client.read_u16().await?.into()];
        client.read_exact(&mut query).await?;
        let reply = names.locked().answer(&query).ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl NameTable {
    /// Returns the reply to a DNS query. No real lookup is made, so a name cannot carry data off
    /// the machine until its host is allowed.
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let name = question.qname.to_string().to_lowercase();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if name.ends_with(".invalid") || name.ends_with(".arpa") {
            *reply.rcode_mut() = RCODE::NameError;
        } else if question.qtype == QTYPE::TYPE(TYPE::A) {
            let address = RData::A(self.address_for(name)?.into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, address));
        }
        reply.questions.push(question);
        reply.build_bytes_vec().ok()
    }

    fn address_for(&mut self, name: String) -> Option<Ipv4Addr> {
        if name.ends_with(".localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        if !self.positions.contains_key(&name) && self.in_order.len() < MAX_NAMES {
            self.positions.insert(name.clone(), self.in_order.len() as u32);
            self.in_order.push(name.clone());
        }
        Some(Ipv4Addr::from_bits(FIRST_MADE_UP_ADDRESS + self.positions.get(&name)?))
    }

    fn name_at(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        self.in_order.get(address.to_bits().checked_sub(FIRST_MADE_UP_ADDRESS)? as usize).cloned()
    }
}

impl ConnectionRouter {
    /// Returns the text that a command reads in place of `/etc/resolv.conf`.
    pub fn resolver_settings(&self) -> String {
        let options = if self.name_server.tcp_address.is_some() { "options use-vc\n" } else { "" };
        format!("nameserver {}\n{options}", NAME_SERVER.ip())
    }

    /// Decides where a connection to `address` goes.
    pub fn route_to(&self, address: SocketAddr) -> ConnectionRoute {
        let ip = address.ip().to_canonical();
        let port = address.port();
        let outside = |authority: String| {
            Host::of_authority(&authority)
                .map_or(ConnectionRoute::Nowhere, ConnectionRoute::Outside)
        };
        if !ip.is_loopback() && !ip.is_unspecified() {
            let name = self.name_server.names.locked().name_at(ip);
            return outside(match name {
                Some(name) => format!("{name}:{port}"),
                None => SocketAddr::new(ip, port).to_string(),
            });
        }
        if let Some(name_server) = self.name_server.tcp_address
            && SocketAddr::new(ip, port) == NAME_SERVER
        {
            return ConnectionRoute::Inside(name_server);
        }
        let owner = match (&self.loopback, self.host_loopback.cached_owner_of(port)) {
            (Loopback::Private(holder), PortOwner::Host)
                if !holder.listening_ports().contains(&port) =>
            {
                PortOwner::Host
            }
            (Loopback::Private(_), _) | (Loopback::Shared, PortOwner::Sandbox) => {
                PortOwner::Sandbox
            }
            (Loopback::Shared, _) => self.host_loopback.current_owner_of(port),
        };
        match owner {
            PortOwner::Sandbox => ConnectionRoute::Inside(address),
            PortOwner::Host if is_usual_loopback(ip) => outside(format!("localhost:{port}")),
            PortOwner::Host => outside(format!("{ip}:{port}")),
            // Otherwise a service of the user's could start between this check and the connection.
            PortOwner::Nobody => ConnectionRoute::Nowhere,
        }
    }

    /// Asks the gate about `host`, blocking until it decides, and opens a relay port if it agrees.
    /// `is_v6` selects the port's address family.
    pub fn open_relay_to(&self, host: Host, is_v6: bool) -> io::Result<RelayPort> {
        let refused = || io::Error::from(rustix::io::Errno::ACCESS);
        let pass = self.pass.upgrade().ok_or_else(refused)?;
        let decided = pass.decide(host);
        drop(pass);
        let (answer, answered) = mpsc::channel();
        self.runtime.spawn(async move { answer.send(decided.await) });
        let connection = answered.recv().ok().flatten().ok_or_else(refused)?;

        let _in_runtime = self.runtime.enter();
        let loopback: IpAddr =
            if is_v6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
        let listener = self.loopback.listen((loopback, 0).into())?;
        let (client, expected) = oneshot::channel();
        let relay = RelayPort { address: listener.local_addr()?, client };
        self.runtime.spawn(connection.serve_one(listener, expected));
        Ok(relay)
    }
}
