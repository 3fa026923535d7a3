//! Sockets with a path: binding one makes a file, and connecting to one could reach a process of the host.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    fs::FileType,
    io::Errno,
    net::{AddressFamily, SocketAddrUnix, bind, connect, sockopt::socket_domain},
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
            return connect_as_given(&socket, address).map(|()| Response::Done);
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

/// The path of a Unix socket's address, unless it is abstract or unnamed.
fn path_in(address: &[u8]) -> Option<PathArgument> {
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    let text = address.strip_prefix(&family)?.split(|&byte| byte == 0).next()?.to_vec();
    (!text.is_empty()).then_some(PathArgument {
        start: libc::AT_FDCWD,
        text,
        follows_last_link: true,
        creates_a_file: false,
    })
}
