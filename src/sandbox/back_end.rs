//! The interface that every sandbox back end implements.

use std::{io, net::IpAddr, path::PathBuf, sync::Arc};

use tokio::net::TcpSocket;

use super::{
    Child, ChildStreams, MachineLayout, Program, SandboxOptions, TemporaryFiles,
    layer::PrivateLayer,
};
use crate::{
    egress::{Egress, ProxyCaller},
    error::Error,
    types::Host,
};

/// What a back end needs in order to start: the machine's layout, a place for private layers, the
/// repository and the network.
#[derive(Clone)]
pub struct BackEndSetup {
    pub layout: Arc<MachineLayout>,
    /// The folder for private layers, which receive what processes write to their home and caches.
    pub layers_folder: PathBuf,
    /// The repository in which the user's git identity is looked up, and whose build output must
    /// stay up to date.
    pub repository: PathBuf,
    pub egress: Egress,
}

/// One way to sandbox a process, such as Linux namespaces or macOS Seatbelt.
///
/// Only `spawn` is required. The defaults suit a back end with no helper process and no private
/// network.
pub(super) trait BackEnd: Send + Sync {
    /// Starts `program` in the sandbox. `caller` decides which hosts it may connect to.
    fn spawn(
        &self,
        program: Program,
        options: &SandboxOptions,
        caller: ProxyCaller,
        streams: ChildStreams,
    ) -> io::Result<Child>;

    /// Returns the sandbox's `/tmp`, if the file tools can share it.
    fn temporary_files(&self) -> Option<TemporaryFiles> {
        None
    }

    /// Whether the back end's helper process has been killed.
    fn has_died(&self) -> bool {
        false
    }

    /// Removes what sandboxed processes left in folders that they share with the user.
    fn clean_up(&self) {}

    /// Makes these ports of the machine reachable inside the sandbox under the same numbers. It is
    /// needed only where no file broker routes connections.
    fn forward_local_ports(&self, _hosts: Vec<Host>) {}

    /// Returns the ports that sandboxed processes are known to listen on.
    fn listening_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    /// Returns a new socket on the sandbox's loopback interface, or `None` if it shares the
    /// machine's.
    fn private_socket(&self, _address: IpAddr) -> Option<io::Result<TcpSocket>> {
        None
    }
}

impl BackEndSetup {
    /// Locks a free private layer and prepares it for use. It blocks.
    pub(super) fn claim_layer(&self, has_broker: bool) -> io::Result<PrivateLayer> {
        let claim = || {
            let mut layer = PrivateLayer::claim(&self.layers_folder)?;
            if !has_broker {
                layer.populate_home(&self.layout, &self.repository)?;
            }
            io::Result::Ok(layer)
        };
        claim().map_err(|error| {
            io::Error::other(Error::failed("cannot create the private layer").because(error))
        })
    }
}
