//! Making a command's sockets in the host's own network, so that none can reach anything without the broker.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    fs::{FileType, fstat},
    io::Errno,
    net::{Shutdown, shutdown},
};

use super::{
    Broker,
    caller::{CAN_BORROW_DESCRIPTORS, Caller},
    listener::Response,
    sharing::Sharing,
};
use crate::text;

const FLAGS_IN_A_TYPE: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
const LONGEST_ABSTRACT_NAME: usize = 107;

impl Broker {
    pub(super) fn make_socket(
        &self,
        caller: &Caller<'_>,
        family: i32,
        kind: i32,
        protocol: i32,
    ) -> io::Result<Response> {
        let sharing = self.sharing.as_ref().ok_or(Errno::NOSYS)?;
        let is_internet = family == libc::AF_INET || family == libc::AF_INET6;
        let is_allowed = match (kind & !FLAGS_IN_A_TYPE, protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
            | (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP)
                if is_internet =>
            {
                true
            }
            _ => {
                family == libc::AF_UNIX
                    || family == libc::AF_NETLINK && protocol == libc::NETLINK_ROUTE
            }
        };
        if !is_allowed {
            return Err(Errno::PROTONOSUPPORT.into());
        }
        // SAFETY: this touches no memory, and a new descriptor has no other owner.
        let socket = match unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol) } {
            ..0 => return Err(io::Error::last_os_error()),
            descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) },
        };
        if is_internet {
            keep_to_loopback(&socket)?;
        }
        // Java and others make such a socket only to ask about interfaces, so it is there, but can never send.
        if is_internet && kind & !FLAGS_IN_A_TYPE == libc::SOCK_DGRAM {
            match shutdown(&socket, Shutdown::Write) {
                Ok(()) | Err(Errno::NOTCONN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let descriptor = caller.give(&socket, kind & libc::SOCK_CLOEXEC != 0)?;
        if !*CAN_BORROW_DESCRIPTORS {
            sharing.spare_sockets.add(socket, &sharing.family)?;
        }
        Ok(Response::Number(descriptor))
    }

    pub(super) fn listen(
        &self,
        caller: &Caller<'_>,
        socket: i32,
        backlog: i32,
    ) -> io::Result<Response> {
        let sharing = self.sharing.as_ref().ok_or(Errno::NOSYS)?;
        if let Some(socket) = self.socket_of(caller, socket)? {
            self.router.host_loopback.listen_on(&socket, backlog)?;
            sharing.spare_sockets.release(&socket)?;
        }
        Ok(Response::Done)
    }

    /// The caller's socket. There is none if it cannot be reached any more, since it is connected or listens already.
    pub(super) fn socket_of(
        &self,
        caller: &Caller<'_>,
        socket: i32,
    ) -> io::Result<Option<Arc<OwnedFd>>> {
        let borrowed = caller.borrow(socket)?;
        let Some(sharing) = self.sharing.as_ref().filter(|_| !*CAN_BORROW_DESCRIPTORS) else {
            return Ok(Some(borrowed.into()));
        };
        let found = fstat(&borrowed)?;
        if FileType::from_raw_mode(found.st_mode) != FileType::Socket {
            return Err(Errno::NOTSOCK.into());
        }
        Ok(sharing.spare_sockets.get(found.st_ino))
    }
}

impl Sharing {
    /// The address that stands for a Unix socket's abstract one. Any other address stays as it is.
    pub(super) fn private_address(&self, address: &[u8]) -> Vec<u8> {
        let start = [&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes()[..], &[0]].concat();
        let prefix = self.neighbours.socket_prefix.as_bytes();
        match address.strip_prefix(&start[..]) {
            Some(name) if name.starts_with(prefix) => address.into(),
            Some(name) if prefix.len() + name.len() <= LONGEST_ABSTRACT_NAME => {
                [&start, prefix, name].concat()
            }
            Some(name) => [&start, prefix, text::digest(name).as_bytes()].concat(),
            None => address.into(),
        }
    }
}

/// Only a privileged process can take this back, so a server that binds every address still hears no other machine.
fn keep_to_loopback(socket: &OwnedFd) -> io::Result<()> {
    let device = c"lo".to_bytes_with_nul();
    let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
    // SAFETY: the kernel reads as many bytes as the name has.
    match unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            option,
            device.as_ptr().cast(),
            device.len() as _,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
