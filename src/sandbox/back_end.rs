//! The interface that every way of confining a process has.

use std::{io, net::IpAddr, path::PathBuf, sync::Arc};

use tokio::net::TcpSocket;

use super::{Child, Confined, Program, Streams, Surface, TemporaryFiles, layer::Layer};
use crate::{
    egress::{Caller, Egress},
    error::Error,
    types::Host,
};

/// What a back end is started with.
#[derive(Clone)]
pub struct Site {
    pub surface: Arc<Surface>,
    /// What processes write to their home and their caches goes under this folder.
    pub layers: PathBuf,
    /// Where the user's git identity is looked up, and whose build output is to stay fresh.
    pub repository: PathBuf,
    pub egress: Egress,
}

pub(super) trait BackEnd: Send + Sync {
    fn spawn(
        &self,
        program: Program,
        confined: &Confined,
        caller: Caller,
        streams: Streams,
    ) -> io::Result<Child>;

    /// What its processes have in `/tmp`, if the file tools can share that.
    fn temporary_files(&self) -> Option<TemporaryFiles> {
        None
    }

    fn has_died(&self) -> bool {
        false
    }

    /// Removes what its processes have left in folders that the user shares with them.
    fn clear_away(&self) {}

    /// Makes these ports of the host reachable under the same numbers, where no broker leads connections out.
    fn bring_in(&self, _services: Vec<Host>) {}

    /// The ports that its processes listen on, as far as it knows.
    fn listening_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    /// A new socket on its loopback, if that is a private one.
    fn private_socket(&self, _address: IpAddr) -> Option<io::Result<TcpSocket>> {
        None
    }
}

impl Site {
    /// It blocks.
    pub(super) fn claim_layer(&self, has_broker: bool) -> io::Result<Layer> {
        let claim = || {
            let mut layer = Layer::claim(&self.layers)?;
            if !has_broker {
                layer.furnish(&self.surface, &self.repository)?;
            }
            io::Result::Ok(layer)
        };
        claim().map_err(|error| {
            io::Error::other(Error::failed("its private folder cannot be made").because(error))
        })
    }
}
