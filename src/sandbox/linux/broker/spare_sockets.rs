//! Access to a command's sockets where descriptors cannot be borrowed, as under Docker's default
//! profile.

use std::{
    collections::HashMap,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use rustix::fs::fstat;

use super::processes::ProcessTree;
use crate::sync::Locked;

const NEW_SOCKETS_BETWEEN_SWEEPS: usize = 64;

/// The broker's own descriptors for the sockets that it has created for one command.
///
/// Such a spare would keep the socket open after the command has closed it, so it is dropped as
/// soon as the socket is connected or listening.
#[derive(Default)]
pub struct SpareSockets(Mutex<SpareSocketTable>);

#[derive(Default)]
struct SpareSocketTable {
    by_inode: HashMap<u64, Arc<OwnedFd>>,
    added_since_sweep: usize,
    has_bound_ones: bool,
}

impl SpareSockets {
    /// Keeps a spare of `socket`. Call it only once the command has the socket.
    pub fn add(&self, socket: OwnedFd, processes: &ProcessTree) -> io::Result<()> {
        let mut spares = self.0.locked();
        spares.added_since_sweep += 1;
        if spares.added_since_sweep > NEW_SOCKETS_BETWEEN_SWEEPS
            && spares.by_inode.len() > NEW_SOCKETS_BETWEEN_SWEEPS
        {
            spares.sweep(processes);
        }
        spares.by_inode.insert(fstat(&socket)?.st_ino, socket.into());
        Ok(())
    }

    /// Returns the spare of the socket with this inode.
    pub fn get(&self, inode: u64) -> Option<Arc<OwnedFd>> {
        self.0.locked().by_inode.get(&inode).cloned()
    }

    /// Drops the spare of `socket`.
    pub fn release(&self, socket: &OwnedFd) -> io::Result<()> {
        self.0.locked().by_inode.remove(&fstat(socket)?.st_ino);
        Ok(())
    }

    /// Drops the spares of closed sockets before a `bind`. Programs find a free port by binding a
    /// socket and closing it, so that socket must be gone before the next one binds.
    pub fn prepare_for_binding(&self, processes: &ProcessTree) {
        let mut spares = self.0.locked();
        if spares.has_bound_ones && spares.by_inode.len() > 1 {
            spares.sweep(processes);
        }
        spares.has_bound_ones = true;
    }
}

impl SpareSocketTable {
    /// Drops the spares of sockets that the command no longer has open.
    fn sweep(&mut self, processes: &ProcessTree) {
        let open = processes.open_sockets();
        self.by_inode.retain(|inode, _| open.contains(inode));
        self.added_since_sweep = 0;
    }
}
