//! Messages between weir and its helper processes. Each is a length and a serialized value, and may
//! carry descriptors.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Room for the most descriptors that a message carries.
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(5));

/// A request from weir to the holder. `Plan` is borrowed when sending and owned when receiving.
#[derive(Serialize, Deserialize)]
pub enum HolderRequest<Plan> {
    /// Starts a command. It carries the control socket, the broker's socket if there is a broker,
    /// stdout, stderr and, optionally, stdin.
    Spawn(Plan),
    /// Asks for a new socket in the private network.
    Socket(SocketKind),
}

/// The kind of socket that the holder is to create.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SocketKind {
    Tcp { is_v6: bool },
    Udp,
}

/// The holder's reply: success, or the text of an error.
pub type HolderReply = Result<(), String>;

/// Sends `value` as one message, with `fds` attached.
pub fn send(
    mut socket: &UnixStream,
    value: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let message = [&body.len().to_ne_bytes()[..], &body].concat();
    let sent = rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&message)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&message[sent..])
}

/// Blocks until a message arrives, and returns its value and its descriptors.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; size_of::<usize>()];
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    socket.read_exact(&mut length[received.bytes..])?;
    let fds = control.drain().filter_map(|message| {
        if let RecvAncillaryMessage::ScmRights(fds) = message { Some(fds) } else { None }
    });
    let fds = fds.flatten().collect();
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
}
