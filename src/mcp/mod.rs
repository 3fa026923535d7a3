//! The configured MCP servers: connecting to them, listing their tools and calling them.

mod agent_instructions;
mod call;
mod client;
mod connect;
mod connection;
mod content;
mod decode;
mod definition;
mod events;
mod exchange;
mod form;
mod http;
mod inbox;
mod item;
mod lifecycle;
mod limits;
mod lines;
mod listing;
mod login;
mod odd_result;
mod offer;
mod outline;
mod pins;
mod pipes;
mod process;
mod remote;
mod review;
mod schema;
mod schema_dialect;
mod server;
mod server_sandbox;
mod skill_events;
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

pub use client::FormHooks;
pub use connect::ConnectionTest;
pub use connection::{Connection, is_stateless_version};
pub use content::McpContent;
pub use definition::{McpAction, McpDefinition};
pub use events::EventType;
pub use exchange::{CallError, McpCallOptions};
pub use limits::CallHistories;
pub use offer::{McpOffer, OfferEntry};
pub use pins::Pins;
pub use review::PendingReview;
pub use server::{Server, ServerState};

use crate::{
    auth::LoginStore,
    config::{self, Config, ServerEndpoint},
    egress::Egress,
    hooks::AutomationQueue,
    policy::Policy,
    protocol::Ask,
    sync::Locked,
    workspace::Workspace,
};

/// The size limit for one MCP message.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// What every server needs from the rest of weir.
pub struct McpContext {
    pub automation_queue: Arc<AutomationQueue>,
    pub egress: Egress,
    pub ask: Ask,
    pub policy: watch::Receiver<Policy>,
    pub workspace: Arc<Workspace>,
    /// weir's state folder.
    pub state_folder: PathBuf,
    /// This project's folder inside the state folder.
    pub project_folder: PathBuf,
    /// Whether the user can type a slash command.
    pub has_repl: bool,
    pub logins: Arc<LoginStore>,
    pub call_histories: CallHistories,
}

impl McpContext {
    /// Returns the command that this user would type, such as `/mcp login NAME`, in backticks.
    fn user_command(&self, verb: &str, server: &str) -> String {
        format!("`{} {verb} {server}`", if self.has_repl { "/mcp" } else { "weir mcp" })
    }
}

/// All the MCP servers of one project.
///
/// The hub starts and stops servers as the config changes. Each [`Server`] then keeps itself
/// connected in the background.
pub struct McpHub {
    context: Arc<McpContext>,
    servers: Mutex<Vec<Arc<Server>>>,
}

/// The names of the servers that a new config started, left running and stopped.
#[derive(Debug, Default)]
pub struct ServerChanges {
    pub started: Vec<String>,
    pub kept: Vec<String>,
    pub stopped: Vec<String>,
}

impl McpHub {
    /// Creates a hub with no servers.
    pub fn new(context: McpContext) -> Self {
        Self { context: Arc::new(context), servers: Mutex::default() }
    }

    /// Returns the servers, in the config's order.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.servers.locked().clone()
    }

    /// Replaces the servers with those of `config`, without connecting to any.
    pub fn register_servers(&self, config: &Config) {
        *self.servers.locked() =
            config.servers.iter().map(|server| self.standalone(server)).collect();
    }

    /// Creates a server without adding it to the hub.
    pub fn standalone(&self, config: &config::ServerConfig) -> Arc<Server> {
        Server::new(config, self.context.clone())
    }

    /// Starts and stops servers to match `config`. They connect in the background, in parallel.
    pub fn apply_config(&self, config: &Config) -> ServerChanges {
        let mut old = self.servers();
        let mut changes = ServerChanges::default();
        let mut servers = Vec::new();
        for settings in &config.servers {
            let same = old.iter().position(|server| server.identity == settings.identity());
            let server = same.map(|index| old.remove(index));
            let server = server.unwrap_or_else(|| self.standalone(settings));
            let was_connected = matches!(server.state(), ServerState::Ready(_));
            match (server.apply_settings(settings), server.is_enabled()) {
                (true, true) => changes.started.push(settings.name.clone()),
                (false, true) => changes.kept.push(settings.name.clone()),
                (_, false) if was_connected => changes.stopped.push(settings.name.clone()),
                (_, false) => {}
            }
            servers.push(server);
        }
        for server in old {
            server.stop();
            if !changes.started.contains(&server.name) {
                changes.stopped.push(server.name.clone());
            }
        }
        *self.servers.locked() = servers;
        changes
    }

    /// Restarts the servers that were started before airgap was turned on or off.
    pub fn restart_for_airgap(&self) {
        for server in self.servers() {
            match &server.config().endpoint {
                // A sandboxed server's connections are blocked one by one, so it can keep running.
                ServerEndpoint::Stdio(launch) if launch.sandbox.is_some() => {}
                _ => server.restart(),
            }
        }
    }

    /// Notifies the connected servers that the workspace's folders have changed.
    pub fn notify_roots_changed(&self) {
        for server in self.servers() {
            if let ServerState::Ready(connection) = server.state() {
                connection.notify_roots_changed();
            }
        }
    }

    /// Reloads the pins of servers with something waiting for review, since the user may have
    /// accepted it in another terminal.
    pub fn reload_pins(&self) {
        for server in self.servers() {
            server.reload_pins();
        }
    }

    /// Closes every connection, and waits for any token refresh so that the new token is not lost.
    pub async fn shut_down(&self) {
        let close = |server: Arc<Server>| async move {
            if let ServerState::Ready(connection) = server.stop() {
                connection.close().await;
            }
        };
        join_all(self.servers().into_iter().map(close)).await;
        self.context.logins.wait_for_refreshes().await;
    }
}

/// Runs `text` through the code that handles a server's tool names, schemas and forms.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    let name = crate::types::ToolName::of_mcp_tool("s", text, &["s"]);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    assert!(name.len() <= 64 && name.chars().all(is_allowed));
    drop(decode::messages(text));
    if let Ok(value) = text.parse() {
        crate::schema::fit(&value, &mut value.clone());
        drop((schema::normalise(&value), form::from_request("s", &value)));
        crate::schema::SchemaChecker::new(&value, true).check(&value).ok();
    }
}
