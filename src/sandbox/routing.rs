//! Connections that a command makes by itself, with no thought of the proxy.
//!
//! The private network has only loopback. Its name server gives each name a made-up address, and the broker leads a
//! connection to that, to any other machine or to a service of the host through the same gate and ledger as the proxy's.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};
use tokio::{net::UdpSocket, runtime::Handle, sync::oneshot, task::JoinHandle};

use super::{Holder, ports, system};
use crate::{config::Host, egress::Pass, sync::Locked};

pub const RESOLVER_SETTINGS: &str = "nameserver 127.0.0.1\n";
/// 198.18.0.0/15 is set aside for benchmarks, so no real host is there.
const FIRST_MADE_UP_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MOST_NAMES: usize = 100_000;
/// Listing the host's sockets takes far longer than a connection on loopback does.
const HOST_PORTS_STAY_FRESH: Duration = Duration::from_millis(100);

/// What the commands of one sandbox know of the world outside it.
pub struct Directory {
    names: Arc<Mutex<Names>>,
    host_ports: Mutex<Option<(Instant, BTreeSet<u16>)>>,
    name_server: JoinHandle<()>,
}

#[derive(Default)]
struct Names {
    in_order: Vec<String>,
    positions: HashMap<String, u32>,
}

/// Leads the connections of one command.
pub struct Router {
    pub(super) holder: Arc<Holder>,
    pub(super) directory: Arc<Directory>,
    pub(super) pass: std::sync::Weak<Pass>,
    pub(super) runtime: Handle,
}

/// A port in the private network that leads one connection to its host.
pub struct Door {
    pub address: SocketAddr,
    /// Takes the port that the connection comes from, so that no other process can use the door.
    pub client_port: oneshot::Sender<u16>,
}

impl Directory {
    pub(super) fn serve(holder: &Holder) -> io::Result<Self> {
        let socket = holder.socket(ports::SocketKind::Udp)?;
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 53)))?;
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
        Ok(Self { names, host_ports: Mutex::default(), name_server })
    }

    fn host_listens_on(&self, port: u16) -> bool {
        let mut known = self.host_ports.locked();
        known.take_if(|(listed, _)| listed.elapsed() > HOST_PORTS_STAY_FRESH);
        known
            .get_or_insert_with(|| (Instant::now(), system::listening_ports("self")))
            .1
            .contains(&port)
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

/// Whether `localhost` stands for this address.
pub fn is_usual_loopback(address: IpAddr) -> bool {
    address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

impl Router {
    /// The host outside the sandbox that a TCP connection to `address` is meant for, if there is one.
    pub fn host_at(&self, address: SocketAddr) -> Option<Host> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        if ip.is_loopback() || ip.is_unspecified() {
            let is_the_users = self.directory.host_listens_on(port)
                && !self.holder.listening_ports().contains(&port);
            let name = if is_usual_loopback(ip) { "localhost".into() } else { ip.to_string() };
            return Host::of_authority(&format!("{name}:{port}")).filter(|_| is_the_users);
        }
        match self.directory.names.locked().name_at(ip) {
            Some(name) => Host::of_authority(&format!("{name}:{port}")),
            None => Host::of_authority(&SocketAddr::new(ip, port).to_string()),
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
        let listener = ports::listen(&self.holder, (loopback, 0).into())?;
        let (client_port, expected_port) = oneshot::channel();
        let door = Door { address: listener.local_addr()?, client_port };
        self.runtime.spawn(way.serve_one(listener, expected_port));
        Ok(door)
    }
}
