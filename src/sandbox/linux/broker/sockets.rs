//! Binding a socket can make a file, and connecting one can lead out of the sandbox.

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
    caller::Caller,
    listener::Response,
    request::PathArgument,
    resolve::{Target, Walk, link_to},
};
use crate::sandbox::{
    Operation,
    linux::{loopback::Owner, routing::Route},
};

impl Broker {
    pub(super) fn bind(
        &self,
        caller: &Caller<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<Response> {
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
            // Whatever the command swaps in meanwhile, Landlock lets it make a socket only in its private folders.
            if on_host.is_none() && self.sharing.is_none() {
                return Ok(Response::GoOn);
            }
            let socket = self.socket_of(caller, socket)?.ok_or(Errno::INVAL)?;
            // Servers pass their socket's address on, so where it can be, it is one that they can use too.
            let inside = entry.path()?;
            let address = SocketAddrUnix::new(inside)
                .ok()
                .filter(|_| on_host.is_none_or(|on_host| on_host == inside))
                .map_or_else(
                    || SocketAddrUnix::new(link_to(&entry.folder).join(&entry.name)),
                    Ok,
                )?;
            self.change(&entry, |path| Operation::Create(path), &mut || {
                bind(&socket, &address)?;
                self.note_own_channel(&entry)
            })?;
            Ok(Response::Done)
        })
    }

    fn bind_by_address(
        &self,
        caller: &Caller<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<Response> {
        let Some(sharing) = &self.sharing else { return Ok(Response::GoOn) };
        let socket = self.socket_of(caller, socket)?.ok_or(Errno::INVAL)?;
        if let Some(wanted) = internet_address(address) {
            sharing.spare_sockets.prepare_for_binding(&sharing.family);
            // With `SO_REUSEPORT` it could take connections that are meant for the user's server.
            let is_stream = socket_type(&socket)? == SocketType::STREAM;
            if is_stream
                && wanted.port() != 0
                && self.router.host_loopback.present_owner_of(wanted.port()) == Owner::Host
            {
                return Err(Errno::ADDRINUSE.into());
            }
        }
        call_with_address(libc::bind, &socket, &sharing.private_address(address))?;
        Ok(Response::Done)
    }

    pub(super) fn connect(
        &self,
        caller: &Caller<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<Response> {
        let socket = self.socket_of(caller, socket)?.ok_or(Errno::ISCONN)?;
        let is_unix = socket_domain(&socket)? == AddressFamily::UNIX;
        let connected = match path_in(address).filter(|_| is_unix) {
            Some(path) => self.connect_by_path(caller, &socket, &path),
            None => {
                caller.is_about_to_wait();
                self.connect_by_address(&socket, address)
            }
        };
        if let Some(sharing) = &self.sharing
            && is_under_way(&connected)
            && socket_type(&socket)? != SocketType::DGRAM
        {
            sharing.spare_sockets.release(&socket)?;
        }
        connected.map(|()| Response::Done)
    }

    fn connect_by_path(
        &self,
        caller: &Caller<'_>,
        socket: &OwnedFd,
        path: &PathArgument,
    ) -> io::Result<()> {
        let pinned =
            self.exclusively(caller, || match Walk::new(self, caller).all_the_way(path)? {
                Target::Entry(entry) if entry.kind().ok_or(Errno::NOENT)? == FileType::Socket => {
                    Ok(self.pin_own_channel(&entry)?)
                }
                _ => Err(Errno::CONNREFUSED.into()),
            })?;
        caller.is_about_to_wait();
        Ok(connect(socket, &SocketAddrUnix::new(link_to(&pinned))?)?)
    }

    fn connect_by_address(&self, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
        let is_stream = socket_type(socket)? == SocketType::STREAM;
        let Some(wanted) = internet_address(address).filter(|_| is_stream) else {
            // No datagram gets out, and an abstract name is the sandbox's own.
            let private = self.sharing.as_ref().map(|sharing| sharing.private_address(address));
            return call_with_address(libc::connect, socket, private.as_deref().unwrap_or(address));
        };
        // One that has a peer gets the kernel's own answer. Another thread could disconnect it, so it is not given `wanted`.
        if let Ok(Some(peer)) = getpeername(socket) {
            return Ok(connect(socket, &peer)?);
        }
        let host = match self.router.route_to(wanted) {
            Route::Inside(address) => return Ok(connect(socket, &in_family_of(wanted, address))?),
            Route::Nowhere => return Err(Errno::CONNREFUSED.into()),
            Route::Outside(host) => host,
        };
        let door = self.router.open_door_to(host, wanted.ip().to_canonical().is_ipv6())?;
        let connected = connect(socket, &in_family_of(wanted, door.address)).map_err(Into::into);
        if is_under_way(&connected) {
            let _ = door.client.send(SocketAddr::try_from(getsockname(socket)?)?);
        }
        connected
    }
}

fn is_under_way(connected: &io::Result<()>) -> bool {
    connected.as_ref().err().is_none_or(|error| error.raw_os_error() == Some(libc::EINPROGRESS))
}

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
    match unsafe { call(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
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

/// The path of a Unix socket's address, unless it is abstract or unnamed.
fn path_in(address: &[u8]) -> Option<PathArgument> {
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    let text = address.strip_prefix(&family)?.split(|&byte| byte == 0).next()?.to_vec();
    (!text.is_empty()).then(|| PathArgument::from_working_folder(text))
}
