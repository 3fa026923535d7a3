//! Messages between weir and the holder: a length, a value, and descriptors beside them.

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

const SPACE: usize = rustix::cmsg_space!(ScmRights(5));

#[derive(Serialize, Deserialize)]
pub enum Request<Plan> {
    /// With the control socket, the broker's socket if there is a broker, stdout, stderr and, if there is one, stdin.
    Spawn(Plan),
    /// Answered with a socket in the private network.
    Socket(SocketKind),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SocketKind {
    Tcp { is_v6: bool },
    Udp,
}

pub type Reply = Result<(), String>;

pub fn send(
    mut socket: &UnixStream,
    value: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = postcard::to_stdvec(value).map_err(io::Error::other)?;
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut beside = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        beside.push(SendAncillaryMessage::ScmRights(fds));
    }
    let message = [&body.len().to_ne_bytes()[..], &body].concat();
    let sent = rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&message)], &mut beside, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&message[sent..])
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut space) = ([0; size_of::<usize>()], [MaybeUninit::uninit(); SPACE]);
    let mut beside = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut beside, RecvFlags::CMSG_CLOEXEC)
    })?;
    socket.read_exact(&mut length[received.bytes..])?;
    let fds = beside.drain().filter_map(|message| {
        if let RecvAncillaryMessage::ScmRights(fds) = message { Some(fds) } else { None }
    });
    let fds = fds.flatten().collect();
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
}
