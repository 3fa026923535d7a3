//! Connections that a command makes by itself, with no thought of the proxy.
//!
//! A command can reach only loopback. Its name server gives each name a made-up address, and the broker leads a
//! connection to that, to any other machine or to a service of the host through the same gate and ledger as the proxy's.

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
    Holder,
    loopback::{HostLoopback, Loopback, Owner},
    wire::SocketKind,
};
use crate::{
    egress::{Pass, inbound},
    sandbox::ports::is_usual_loopback,
    sync::Locked,
    types::Host,
};

const NAME_SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
/// 198.18.0.0/15 is set aside for benchmarks, so no real host is there.
const FIRST_MADE_UP_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MOST_NAMES: usize = 100_000;

/// What the commands of one sandbox know of the world outside it.
pub struct Directory {
    names: Arc<Mutex<Names>>,
    /// Where the name server takes TCP connections, in a sandbox that has no UDP.
    stream_address: Option<SocketAddr>,
    name_server: JoinHandle<()>,
}

#[derive(Default)]
struct Names {
    in_order: Vec<String>,
    positions: HashMap<String, u32>,
}

/// Leads the connections of one command.
pub struct Router {
    pub(super) loopback: Loopback,
    pub(super) host_loopback: Arc<HostLoopback>,
    pub(super) directory: Arc<Directory>,
    pub(super) pass: std::sync::Weak<Pass>,
    pub(super) runtime: Handle,
}

/// A port on the command's loopback that leads one connection to its host.
pub struct Door {
    pub address: SocketAddr,
    /// Takes the address that the connection comes from, so that no other process can use the door.
    pub client: oneshot::Sender<SocketAddr>,
}

/// Where a TCP connection is to go.
pub enum Route {
    /// To something of the sandbox's own, at this address.
    Inside(SocketAddr),
    Outside(Host),
    Nowhere,
}

impl Directory {
    pub(super) fn serve_datagrams(holder: &Holder) -> io::Result<Self> {
        let socket = holder.socket(SocketKind::Udp)?;
        rustix::net::bind(&socket, &NAME_SERVER)?;
        let socket = UdpSocket::from_std(socket.into())?;
        let names = Arc::new(Mutex::new(Names::default()));
        let for_server = names.clone();
        let name_server = tokio::spawn(async move {
            let mut query = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut query).await {
                let reply = for_server.locked().answer(&query[..length]);
                if let Some(reply) = reply {
                    drop(socket.send_to(&reply, client).await);
                }
            }
        });
        Ok(Self { names, stream_address: None, name_server })
    }

    pub(super) fn serve_streams(listener: TcpListener) -> io::Result<Self> {
        let (names, stream_address) =
            (Arc::<Mutex<Names>>::default(), Some(listener.local_addr()?));
        let for_server = names.clone();
        let name_server = tokio::spawn(async move {
            loop {
                tokio::spawn(answer_on_stream(
                    inbound::accept(&listener).await,
                    for_server.clone(),
                ));
            }
        });
        Ok(Self { names, stream_address, name_server })
    }

    pub(super) fn stream_port(&self) -> Option<u16> {
        self.stream_address.map(|address| address.port())
    }
}

/// Each query and each reply has its length before it.
async fn answer_on_stream(mut client: TcpStream, names: Arc<Mutex<Names>>) -> io::Result<()> {
    client.set_nodelay(true)?;
    loop {
        let mut query = vec![0; client.read_u16().await?.into()];
        client.read_exact(&mut query).await?;
        let reply = names.locked().answer(&query).ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.name_server.abort();
    }
}

impl Names {
    /// Nothing is looked up, so a name carries nothing out of the machine until its host is allowed.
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
        if !self.positions.contains_key(&name) && self.in_order.len() < MOST_NAMES {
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

impl Router {
    /// What a command reads in place of `/etc/resolv.conf`.
    pub fn resolver_settings(&self) -> String {
        let options = if self.directory.stream_address.is_some() { "options use-vc\n" } else { "" };
        format!("nameserver {}\n{options}", NAME_SERVER.ip())
    }

    pub fn route_to(&self, address: SocketAddr) -> Route {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let outside = |authority: String| {
            Host::of_authority(&authority).map_or(Route::Nowhere, Route::Outside)
        };
        if !ip.is_loopback() && !ip.is_unspecified() {
            let name = self.directory.names.locked().name_at(ip);
            return outside(name.map_or_else(
                || SocketAddr::new(ip, port).to_string(),
                |name| format!("{name}:{port}"),
            ));
        }
        if let Some(name_server) =
            self.directory.stream_address.filter(|_| SocketAddr::new(ip, port) == NAME_SERVER)
        {
            return Route::Inside(name_server);
        }
        let owner = match (&self.loopback, self.host_loopback.owner_of(port)) {
            (Loopback::Private(holder), Owner::Host)
                if !holder.listening_ports().contains(&port) =>
            {
                Owner::Host
            }
            (Loopback::Private(_), _) => Owner::Sandbox,
            (Loopback::Shared, Owner::Sandbox) => Owner::Sandbox,
            (Loopback::Shared, _) => self.host_loopback.present_owner_of(port),
        };
        match owner {
            Owner::Sandbox => Route::Inside(address),
            Owner::Host if is_usual_loopback(ip) => outside(format!("localhost:{port}")),
            Owner::Host => outside(format!("{ip}:{port}")),
            // The user's service could come up between this look and the connection.
            Owner::Nobody => Route::Nowhere,
        }
    }

    /// Blocks while the gate decides. `is_v6` says which kind of address the door must have.
    pub fn open_door_to(&self, host: Host, is_v6: bool) -> io::Result<Door> {
        let refused = || io::Error::from(rustix::io::Errno::ACCESS);
        let pass = self.pass.upgrade().ok_or_else(refused)?;
        let decided = pass.decide(host);
        drop(pass);
        let (answer, answered) = mpsc::channel();
        self.runtime.spawn(async move { answer.send(decided.await) });
        let way = answered.recv().ok().flatten().ok_or_else(refused)?;

        let _in_runtime = self.runtime.enter();
        let loopback: IpAddr =
            if is_v6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
        let listener = self.loopback.listen((loopback, 0).into())?;
        let (client, expected) = oneshot::channel();
        let door = Door { address: listener.local_addr()?, client };
        self.runtime.spawn(way.serve_one(listener, expected));
        Ok(door)
    }
}
