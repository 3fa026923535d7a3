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
use crate::sandbox::Operation;

impl Broker {
    pub(super) fn bind(
        &self,
        caller: &Caller<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<Response> {
        // Whatever the command swaps in meanwhile, Landlock lets it make a socket only in scratch space.
        let Some(path) = path_in(address) else { return Ok(Response::GoOn) };
        self.exclusively(caller, || {
            let entry = match self.vacant_entry(caller, &path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(Errno::ADDRINUSE.into());
                }
                entry => entry?,
            };
            let Some(on_host) = self.path_to_change(&entry)? else { return Ok(Response::GoOn) };
            let socket = caller.borrow(socket)?;
            // Servers pass their socket's address on, so where it can be, it is one that they can use too.
            let address = SocketAddrUnix::new(&on_host)
                .ok()
                .filter(|_| entry.path().is_ok_and(|inside| inside == on_host))
                .map_or_else(
                    || SocketAddrUnix::new(link_to(&entry.folder).join(&entry.name)),
                    Ok,
                )?;
            self.supervisor.change(Operation::Create(&on_host), &mut || {
                bind(&socket, &address)?;
                self.note_own_channel(&entry)
            })?;
            Ok(Response::Done)
        })
    }

    pub(super) fn connect(
        &self,
        caller: &Caller<'_>,
        socket: i32,
        address: &[u8],
    ) -> io::Result<Response> {
        let socket = caller.borrow(socket)?;
        let is_unix = socket_domain(&socket)? == AddressFamily::UNIX;
        let Some(path) = path_in(address).filter(|_| is_unix) else {
            caller.is_about_to_wait();
            return self.connect_by_address(&socket, address).map(|()| Response::Done);
        };
        let pinned =
            self.exclusively(caller, || match Walk::new(self, caller).all_the_way(&path)? {
                Target::Entry(entry) if entry.kind().ok_or(Errno::NOENT)? == FileType::Socket => {
                    Ok(self.pin_own_channel(&entry)?)
                }
                _ => Err(Errno::CONNREFUSED.into()),
            })?;
        caller.is_about_to_wait();
        connect(&socket, &SocketAddrUnix::new(link_to(&pinned))?)?;
        Ok(Response::Done)
    }

    fn connect_by_address(&self, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
        // A socket that has a peer, or is on its way to one, gets the kernel's own answer.
        let is_new_stream =
            socket_type(socket)? == SocketType::STREAM && getpeername(socket).is_err();
        let wanted = internet_address(address).filter(|_| is_new_stream);
        let Some((wanted, host)) =
            wanted.and_then(|wanted| Some((wanted, self.router.host_at(wanted)?)))
        else {
            return connect_as_given(socket, address);
        };
        let mut door = self.router.open_door_to(host, wanted.ip().to_canonical().is_ipv6())?;
        if let (SocketAddr::V6(_), SocketAddr::V4(v4)) = (wanted, door.address) {
            door.address.set_ip(v4.ip().to_ipv6_mapped().into());
        }
        let connected = connect(socket, &door.address);
        if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            let _ = door.client_port.send(SocketAddr::try_from(getsockname(socket)?)?.port());
        }
        Ok(connected?)
    }
}

/// The socket belongs to the command's private network, so no address without a path leads out of it.
fn connect_as_given(socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `length` bytes from the address, whatever their alignment.
    match unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) } {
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
