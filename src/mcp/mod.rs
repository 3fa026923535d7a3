//! The configured MCP servers: connecting to them, listing their tools and calling them.

mod call;
mod client;
mod confine;
mod connection;
mod content;
mod definition;
mod dial;
mod exchange;
mod form;
mod http;
mod item;
mod lifecycle;
mod listing;
mod login;
mod offer;
mod pins;
mod process;
mod remote;
mod review;
mod schema;
mod server;
mod skills;
mod sse;
mod stdio;
mod subscribe;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use futures::future::join_all;
use tokio::sync::watch;

pub use connection::{Connection, is_new_era};
pub use content::Content;
pub use definition::{Action, Definition};
pub use dial::Trial;
pub use exchange::{CallError, Terms};
pub use offer::{Entry, Offer};
pub use pins::Pins;
pub use review::Proposal;
pub use server::{Server, State};

use crate::{
    auth::Logins,
    config::{self, Config, Endpoint},
    egress::Egress,
    hooks::Agenda,
    policy::Policy,
    protocol::Ask,
    sync::Locked,
    workspace::Workspace,
};

/// The most that one message may be.
pub const LARGEST_MESSAGE: usize = 16 << 20;

/// What every server needs from the rest of weir.
pub struct Surroundings {
    pub agenda: Arc<Agenda>,
    pub egress: Egress,
    pub ask: Ask,
    pub policy: watch::Receiver<Policy>,
    pub workspace: Arc<Workspace>,
    /// weir's state folder.
    pub state: PathBuf,
    /// This project's folder in it.
    pub project: PathBuf,
    /// Whether the user can type a slash command.
    pub has_repl: bool,
    pub logins: Arc<Logins>,
}

impl Surroundings {
    /// What this user would type.
    fn command(&self, verb: &str, server: &str) -> String {
        format!("`{} {verb} {server}`", if self.has_repl { "/mcp" } else { "weir mcp" })
    }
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

    /// Takes in the servers of `config`, and dials none.
    pub fn learn(&self, config: &Config) {
        *self.servers.locked() = config.servers.iter().map(|server| self.apart(server)).collect();
    }

    /// A server that is not one of the hub's.
    pub fn apart(&self, config: &config::Server) -> Arc<Server> {
        Server::new(config, self.surroundings.clone())
    }

    /// Brings the servers in line with `config`. They connect in the background, side by side.
    pub fn apply(&self, config: &Config) -> Changes {
        let mut old = self.servers();
        let mut changes = Changes::default();
        let mut servers = Vec::new();
        for settings in &config.servers {
            let same = old.iter().position(|server| server.identity == settings.identity());
            let server = same.map(|index| old.remove(index));
            let server = server.unwrap_or_else(|| self.apart(settings));
            let was_connected = matches!(server.state(), State::Ready(_));
            match (server.update(settings), server.is_enabled()) {
                (true, true) => changes.started.push(settings.name.clone()),
                (false, true) => changes.kept.push(settings.name.clone()),
                (_, false) => changes.stopped.extend(was_connected.then(|| settings.name.clone())),
            }
            servers.push(server);
        }
        for server in old {
            server.stop();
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
        let is_confined = |server: &Server| matches!(&server.config().endpoint, Endpoint::Stdio(launch) if launch.sandbox.is_some());
        self.servers().iter().filter(|server| !is_confined(server)).for_each(Server::restart);
    }

    pub fn tell_of_new_roots(&self) {
        for server in self.servers() {
            if let State::Ready(connection) = server.state() {
                connection.tell_of_new_roots();
            }
        }
    }

    /// Takes in what has been accepted from another terminal.
    pub fn read_pins(&self) {
        let waits = |server: &&Arc<Server>| {
            server.offer().is_some_and(|offer| offer.waiting().next().is_some())
        };
        for server in self.servers().iter().filter(waits) {
            server.reconsider();
        }
    }

    pub async fn shut_down(&self) {
        let close = |server: Arc<Server>| async move {
            if let State::Ready(connection) = server.stop() {
                connection.close().await;
            }
        };
        join_all(self.servers().into_iter().map(close)).await;
        self.surroundings.logins.settle().await;
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    let name = crate::types::ToolName::of_mcp_tool("s", text, &["s"]);
    assert!(
        name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    );
    if let Ok(value) = text.parse() {
        drop((schema::normalise(&value), form::form("s", &value)));
        crate::schema::Checker::new(&value, true).check(&value).ok();
    }
}
