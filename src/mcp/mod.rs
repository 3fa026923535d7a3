//! The configured MCP servers: connecting to them, listing their tools and calling them.

mod call;
mod connection;
mod http;
mod listing;
mod names;
mod process;
mod remote;
mod schema;
mod server;
mod sse;
mod stdio;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use futures::future::join_all;
use tokio::sync::watch;

pub use call::{CallError, ToolResult};
pub use connection::Connection;
pub use listing::Definition;
pub use names::wire_name;
pub use server::{Server, State};

use crate::{
    config::{Config, Endpoint},
    egress::Egress,
    event::Ask,
    policy::Policy,
    sync::Locked,
    workspace::Workspace,
};

/// The most that one message from a server may be.
const LARGEST_MESSAGE: usize = 16 << 20;

/// What every server needs from the rest of weir.
pub struct Surroundings {
    pub egress: Egress,
    pub ask: Ask,
    pub policy: watch::Receiver<Policy>,
    pub workspace: Arc<Workspace>,
    /// weir's state folder.
    pub state: PathBuf,
}

pub struct Hub {
    surroundings: Arc<Surroundings>,
    servers: Mutex<Vec<Arc<Server>>>,
}

/// What a new config did to the servers, by name.
#[derive(Debug, Default)]
pub struct Changes {
    pub started: Vec<String>,
    pub kept: Vec<String>,
    pub stopped: Vec<String>,
}

impl Hub {
    pub fn new(surroundings: Surroundings) -> Self {
        Self { surroundings: Arc::new(surroundings), servers: Mutex::default() }
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.servers.locked().clone()
    }

    /// Brings the servers in line with `config`. They connect in the background, side by side.
    pub fn apply(&self, config: &Config) -> Changes {
        let mut old = self.servers();
        let mut changes = Changes::default();
        let mut servers = Vec::new();
        for settings in &config.servers {
            let same = old.iter().position(|server| server.identity == settings.identity());
            let server = same.map(|index| old.remove(index));
            let server = server.unwrap_or_else(|| Server::new(settings, self.surroundings.clone()));
            let was_connected = matches!(server.state(), State::Ready(_));
            match (server.update(settings), settings.enabled) {
                (true, true) => changes.started.push(settings.name.clone()),
                (false, true) => changes.kept.push(settings.name.clone()),
                (_, false) => changes.stopped.extend(was_connected.then(|| settings.name.clone())),
            }
            servers.push(server);
        }
        for server in old {
            server.disable();
            changes
                .stopped
                .extend((!changes.started.contains(&server.name)).then(|| server.name.clone()));
        }
        *self.servers.locked() = servers;
        changes
    }

    /// After airgap has changed: what is running was started under the other rule.
    pub fn follow_airgap(&self) {
        // A confined server's connections are refused one by one, so it can stay.
        let is_confined = |server: &Server| matches!(server.config().endpoint, Endpoint::Stdio(launch) if launch.sandbox.is_some());
        self.servers().iter().filter(|server| !is_confined(server)).for_each(Server::restart);
    }

    pub async fn shut_down(&self) {
        join_all(self.servers().iter().map(|server| server.shut_down())).await;
    }
}
