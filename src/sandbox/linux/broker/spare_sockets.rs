//! Reaching a command's sockets where the kernel will not lend them, as under Docker's default profile.
//!
//! The broker has made each socket, and keeps a second descriptor of it. That would hold the socket open after the
//! command has closed it, so it is dropped as soon as the socket is connected or listens.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use rustix::fs::fstat;

use super::processes::Family;
use crate::sync::Locked;

const NEW_SOCKETS_BETWEEN_SWEEPS: usize = 64;

#[derive(Default)]
pub struct SpareSockets(Mutex<Spares>);

#[derive(Default)]
struct Spares {
    by_inode: HashMap<u64, Arc<OwnedFd>>,
    added_since_sweep: usize,
    has_bound_ones: bool,
}

impl SpareSockets {
    /// To be called once the command has the socket.
    pub fn add(&self, socket: OwnedFd, family: &Family) -> io::Result<()> {
        let mut spares = self.0.locked();
        spares.added_since_sweep += 1;
        if spares.added_since_sweep > NEW_SOCKETS_BETWEEN_SWEEPS
            && spares.by_inode.len() > NEW_SOCKETS_BETWEEN_SWEEPS
        {
            spares.sweep(family);
        }
        spares.by_inode.insert(fstat(&socket)?.st_ino, socket.into());
        Ok(())
    }

    pub fn get(&self, inode: u64) -> Option<Arc<OwnedFd>> {
        self.0.locked().by_inode.get(&inode).cloned()
    }

    pub fn release(&self, socket: &OwnedFd) -> io::Result<()> {
        self.0.locked().by_inode.remove(&fstat(socket)?.st_ino);
        Ok(())
    }

    /// Programs find a free port by binding a socket and closing it, so that one must be gone before the next binds.
    pub fn prepare_for_binding(&self, family: &Family) {
        let mut spares = self.0.locked();
        if spares.has_bound_ones && spares.by_inode.len() > 1 {
            spares.sweep(family);
        }
        spares.has_bound_ones = true;
    }
}

impl Spares {
    fn sweep(&mut self, family: &Family) {
        let open = family.open_sockets();
        self.by_inode.retain(|inode, _| open.contains(inode));
        self.added_since_sweep = 0;
    }
}
