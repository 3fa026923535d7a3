//! Binding and connecting sockets for a command. Binding can create a file, and connecting can lead
//! out of the sandbox.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    fs::FileType,
    io::Errno,
    net::{
        AddressFamily, SocketAddrUnix, SocketType, bind, connect, getpeername, getsockname,
        sockopt::{socket_domain, socket_type},
    },
};

use super::{
    Broker,
    caller::CallingThread,
    listener::SyscallReply,
    os_result,
    request::PathArgument,
    resolve::{PathWalk, ResolvedPath, link_to},
};
use crate::sandbox::{
    FileOperation,
    linux::{loopback::PortOwner, routing::ConnectionRoute},
};

impl Broker {
    /// Handles `bind`. An address that is a path is checked like any other new file.
    pub(super) fn bind(
        &self,
        caller: &CallingThread<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<SyscallReply> {
        let Some(path) = path_in(address) else {
            return self.bind_by_address(caller, socket, address);
        };
        self.exclusively(caller, || {
            let entry = match self.vacant_entry(caller, &path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(Errno::ADDRINUSE.into());
                }
                entry => entry?,
            };
            let on_host = self.path_to_change(&entry)?;
            // Whatever the command swaps in meanwhile, Landlock lets it make a socket only in its
            // private folders.
            if on_host.is_none() && self.sharing.is_none() {
                return Ok(SyscallReply::Continue);
            }
            let socket = self.socket_of(caller, socket)?.ok_or(Errno::INVAL)?;
            // Servers pass their socket's address on, so if possible it is a path that works in the
            // sandbox too.
            let inside = entry.path()?;
            let address = match SocketAddrUnix::new(inside) {
                Ok(address) if on_host.is_none_or(|on_host| on_host == inside) => address,
                _ => SocketAddrUnix::new(link_to(&entry.folder).join(&entry.name))?,
            };
            self.change(&entry, |path| FileOperation::Create(path), &mut || {
                bind(&socket, &address)?;
                self.record_own_channel(&entry)
            })?;
            Ok(SyscallReply::Done)
        })
    }

    fn bind_by_address(
        &self,
        caller: &CallingThread<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<SyscallReply> {
        let Some(sharing) = &self.sharing else { return Ok(SyscallReply::Continue) };
        let socket = self.socket_of(caller, socket)?.ok_or(Errno::INVAL)?;
        if let Some(wanted) = internet_address(address) {
            sharing.spare_sockets.prepare_for_binding(&sharing.processes);
            // With `SO_REUSEPORT` it could take connections that are meant for the user's server.
            let is_stream = socket_type(&socket)? == SocketType::STREAM;
            if is_stream
                && wanted.port() != 0
                && self.router.host_loopback.current_owner_of(wanted.port()) == PortOwner::Host
            {
                return Err(Errno::ADDRINUSE.into());
            }
        }
        call_with_address(libc::bind, &socket, &sharing.private_address(address))?;
        Ok(SyscallReply::Done)
    }

    /// Handles `connect`. A Unix socket must be the sandbox's own, and a TCP connection that leaves
    /// the sandbox goes through the gate.
    pub(super) fn connect(
        &self,
        caller: &CallingThread<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<SyscallReply> {
        let socket = self.socket_of(caller, socket)?.ok_or(Errno::ISCONN)?;
        let is_unix = socket_domain(&socket)? == AddressFamily::UNIX;
        let connected = match path_in(address).filter(|_| is_unix) {
            Some(path) => self.connect_by_path(caller, &socket, &path),
            None => {
                caller.prepare_to_wait();
                self.connect_by_address(&socket, address)
            }
        };
        if let Some(sharing) = &self.sharing
            && is_under_way(&connected)
            && socket_type(&socket)? != SocketType::DGRAM
        {
            sharing.spare_sockets.release(&socket)?;
        }
        connected.map(|()| SyscallReply::Done)
    }

    fn connect_by_path(
        &self,
        caller: &CallingThread<'_>,
        socket: &OwnedFd,
        path: &PathArgument,
    ) -> io::Result<()> {
        let pinned =
            self.exclusively(caller, || match PathWalk::new(self, caller).resolve(path)? {
                ResolvedPath::Entry(entry)
                    if entry.kind().ok_or(Errno::NOENT)? == FileType::Socket =>
                {
                    Ok(self.pin_own_channel(&entry)?)
                }
                _ => Err(Errno::CONNREFUSED.into()),
            })?;
        caller.prepare_to_wait();
        Ok(connect(socket, &SocketAddrUnix::new(link_to(&pinned))?)?)
    }

    fn connect_by_address(&self, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
        let is_stream = socket_type(socket)? == SocketType::STREAM;
        let Some(wanted) = internet_address(address).filter(|_| is_stream) else {
            // No datagram gets out, and an abstract name is the sandbox's own.
            let private = self.sharing.as_ref().map(|sharing| sharing.private_address(address));
            return call_with_address(libc::connect, socket, private.as_deref().unwrap_or(address));
        };
        // A connected socket gets the kernel's own answer. Another thread could disconnect it
        // meanwhile, so it is not given `wanted`.
        if let Ok(Some(peer)) = getpeername(socket) {
            return Ok(connect(socket, &peer)?);
        }
        let host = match self.router.route_to(wanted) {
            ConnectionRoute::Inside(address) => {
                return Ok(connect(socket, &in_family_of(wanted, address))?);
            }
            ConnectionRoute::Nowhere => return Err(Errno::CONNREFUSED.into()),
            ConnectionRoute::Outside(host) => host,
        };
        let relay = self.router.open_relay_to(host, wanted.ip().to_canonical().is_ipv6())?;
        let connected = connect(socket, &in_family_of(wanted, relay.address)).map_err(Into::into);
        if is_under_way(&connected) {
            let _ = relay.client.send(SocketAddr::try_from(getsockname(socket)?)?);
        }
        connected
    }
}

/// Whether a `connect` has succeeded or is still in progress.
fn is_under_way(connected: &io::Result<()>) -> bool {
    connected.as_ref().err().is_none_or(|error| error.raw_os_error() == Some(libc::EINPROGRESS))
}

/// Returns `address` in a form that a socket of the same family as `wanted` can connect to.
fn in_family_of(wanted: SocketAddr, mut address: SocketAddr) -> SocketAddr {
    if let (SocketAddr::V6(_), SocketAddr::V4(v4)) = (wanted, address) {
        address.set_ip(v4.ip().to_ipv6_mapped().into());
    }
    address
}

type CallWithAddress =
    unsafe extern "C" fn(libc::c_int, *const libc::sockaddr, libc::socklen_t) -> libc::c_int;

fn call_with_address(call: CallWithAddress, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
    // SAFETY: the kernel copies as many bytes as the address has, whatever their alignment.
    let result = unsafe { call(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) };
    os_result(result).map(drop)
}

fn internet_address(address: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = address.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match libc::sa_family_t::from_ne_bytes(*family).into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

/// Returns the path in a Unix socket's address, unless that is abstract or unnamed.
fn path_in(address: &[u8]) -> Option<PathArgument> {
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    let text = address.strip_prefix(&family)?.split(|&byte| byte == 0).next()?.to_vec();
    (!text.is_empty()).then(|| PathArgument::from_working_folder(text))
}
