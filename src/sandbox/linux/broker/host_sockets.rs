//! Creates a command's sockets in the host's network, in such a way that none can reach anything
//! without the broker.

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
    caller::{CAN_BORROW_DESCRIPTORS, CallingThread},
    listener::SyscallReply,
    os_result,
    sharing::HostSharing,
};
use crate::text;

const FLAGS_IN_A_TYPE: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
const LONGEST_ABSTRACT_NAME: usize = 107;

impl Broker {
    /// Handles `socket`. Only TCP, UDP, Unix and routing sockets are allowed.
    pub(super) fn make_socket(
        &self,
        caller: &CallingThread<'_>,
        family: i32,
        kind: i32,
        protocol: i32,
    ) -> io::Result<SyscallReply> {
        let sharing = self.sharing.as_ref().ok_or(Errno::NOSYS)?;
        let is_internet = family == libc::AF_INET || family == libc::AF_INET6;
        let is_allowed = match (kind & !FLAGS_IN_A_TYPE, protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) if is_internet => true,
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) if is_internet => true,
            (_, libc::NETLINK_ROUTE) if family == libc::AF_NETLINK => true,
            _ => family == libc::AF_UNIX,
        };
        if !is_allowed {
            return Err(Errno::PROTONOSUPPORT.into());
        }
        // SAFETY: this touches no memory.
        let made = os_result(unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol) })?;
        // SAFETY: a new descriptor has no other owner.
        let socket = unsafe { OwnedFd::from_raw_fd(made) };
        if is_internet {
            bind_to_loopback(&socket)?;
        }
        // Java and others create a UDP socket just to ask about interfaces, so they get one that
        // can never send.
        if is_internet && kind & !FLAGS_IN_A_TYPE == libc::SOCK_DGRAM {
            match shutdown(&socket, Shutdown::Write) {
                Ok(()) | Err(Errno::NOTCONN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let descriptor = caller.add_descriptor(&socket, kind & libc::SOCK_CLOEXEC != 0)?;
        if !*CAN_BORROW_DESCRIPTORS {
            sharing.spare_sockets.add(socket, &sharing.processes)?;
        }
        Ok(SyscallReply::Number(descriptor))
    }

    /// Handles `listen`, and records the listener as the sandbox's.
    pub(super) fn listen(
        &self,
        caller: &CallingThread<'_>,
        socket: i32,
        backlog: i32,
    ) -> io::Result<SyscallReply> {
        let sharing = self.sharing.as_ref().ok_or(Errno::NOSYS)?;
        if let Some(socket) = self.socket_of(caller, socket)? {
            self.router.host_loopback.listen_on(&socket, backlog)?;
            sharing.spare_sockets.release(&socket)?;
        }
        Ok(SyscallReply::Done)
    }

    /// Returns weir's descriptor for one of the caller's sockets. Where descriptors cannot be
    /// borrowed, there is none once the socket is connected or listening.
    pub(super) fn socket_of(
        &self,
        caller: &CallingThread<'_>,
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

impl HostSharing {
    /// Maps the address of an abstract Unix socket to one that is private to the sandbox. Any other
    /// address is returned unchanged.
    pub(super) fn private_address(&self, address: &[u8]) -> Vec<u8> {
        let start = [&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes()[..], &[0]].concat();
        let prefix = self.resources.socket_prefix.as_bytes();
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

/// Binds the socket to the loopback device. Only a privileged process can undo that, so other
/// machines cannot reach even a server that binds every address.
fn bind_to_loopback(socket: &OwnedFd) -> io::Result<()> {
    let device = c"lo".to_bytes_with_nul();
    let name = device.as_ptr().cast();
    let length = device.len() as _;
    // SAFETY: the kernel reads as many bytes as the name has.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, length)
    };
    os_result(result).map(drop)
}
