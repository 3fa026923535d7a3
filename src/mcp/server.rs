//! One configured server, as the rest of weir sees it.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use secrecy::ExposeSecret;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use super::{Connection, McpContext, McpOffer, Pins, listing::McpListing};
use crate::{
    config::{self, ReviewMode},
    error::{Error, Result},
    policy::McpServerFacts,
    protocol::Event,
    sync::Locked,
    text,
    types::{DefinedBy, Host, NamePattern, Tier},
};

/// Whether a server is connected and, if it is not, why.
#[derive(Clone)]
pub enum ServerState {
    Disabled,
    /// Connecting or reconnecting. During a reconnect, its tools stay on offer.
    Connecting,
    Ready(Arc<Connection>),
    /// Not started or not connected, because of airgap or a deny rule, or because the user
    /// declined.
    Blocked(Error),
    /// It connects as soon as the user has logged in, from any weir process.
    NeedsLogin(Error),
    /// The last attempt to connect failed.
    Down(Error),
}

impl ServerState {
    /// Returns the reason, if the server failed to connect.
    pub fn into_error(self) -> Option<Error> {
        match self {
            Self::Blocked(error) | Self::NeedsLogin(error) | Self::Down(error) => Some(error),
            Self::Disabled | Self::Connecting | Self::Ready(_) => None,
        }
    }
}

/// One configured MCP server.
///
/// A `Server` outlives its connections: while it is enabled, a background task connects and
/// reconnects. It has the current [`ServerState`], and the [`McpOffer`] that says what the model
/// may use. More methods are in `connect`, `lifecycle`, `login` and `review`.
pub struct Server {
    pub name: String,
    /// A digest of its name and its URL or command. Pins, logins and rules are tied to this.
    pub identity: String,
    pub(super) context: Arc<McpContext>,
    config: Mutex<Arc<config::ServerConfig>>,
    /// Starts as the config's `enabled`. The user can change it for this session.
    is_enabled: AtomicBool,
    /// Tiers set for this session, each with a pattern for the server's own names for its tools.
    tiers: Mutex<Vec<(NamePattern, Tier)>>,
    pub(super) state: watch::Sender<ServerState>,
    pub(super) offer: Mutex<Option<Arc<McpOffer>>>,
    /// The [`variables_digest`] of its config when it was last started.
    started_digest: Mutex<String>,
    /// The task that runs [`Self::keep_connected`].
    connection_task: Mutex<Option<JoinHandle<()>>>,
    /// Ends the delay before the next attempt to connect.
    pub(super) reconnect_now: Notify,
    /// The workspace's count of changes when the user last let the server start.
    pub(super) changes_seen: AtomicU64,
}

/// Returns a digest of the current values of the variables and files that `config` refers to.
fn variables_digest(config: &config::ServerConfig) -> String {
    let values =
        config.templates().into_iter().flat_map(|template| config.vars.expand_unmasked(template));
    values.map(|value| text::digest(value.expose_secret())).collect()
}

impl Server {
    /// Creates a server that is not yet connected.
    pub(super) fn new(config: &config::ServerConfig, context: Arc<McpContext>) -> Arc<Self> {
        Arc::new(Self {
            name: config.name.clone(),
            identity: config.identity(),
            changes_seen: context.workspace.change_count().into(),
            context,
            config: Mutex::new(config.clone().into()),
            is_enabled: config.enabled.into(),
            tiers: Mutex::default(),
            state: watch::Sender::new(ServerState::Disabled),
            offer: Mutex::default(),
            started_digest: Mutex::default(),
            connection_task: Mutex::default(),
            reconnect_now: Notify::new(),
        })
    }

    /// Returns its current settings.
    pub fn config(&self) -> Arc<config::ServerConfig> {
        self.config.locked().clone()
    }

    /// Returns its host, or `None` for a stdio server.
    pub fn host(&self) -> Option<Host> {
        self.config().host()
    }

    /// Whether weir sees all of its network traffic.
    pub fn is_tracked(&self) -> bool {
        match (self.state(), &self.config().endpoint) {
            (ServerState::Ready(connection), _) => connection.is_tracked(),
            (_, config::ServerEndpoint::Stdio(launch)) => launch.sandbox.is_some(),
            (_, config::ServerEndpoint::Remote(_)) => true,
        }
    }

    /// Returns what the policy needs to know to decide about a call to this server.
    pub fn policy_facts(&self) -> McpServerFacts {
        let (name, identity) = (self.name.clone(), self.identity.clone());
        McpServerFacts {
            name,
            namespace: self.config().namespace.clone(),
            identity,
            is_tracked: self.is_tracked(),
        }
    }

    /// Returns its current state.
    pub fn state(&self) -> ServerState {
        self.state.borrow().clone()
    }

    /// Returns what the model may use, or `None` if the server is down or has yet to connect.
    pub fn offer(&self) -> Option<Arc<McpOffer>> {
        self.offer.locked().clone()
    }

    /// Waits while the server is connecting or about to reconnect, and returns the resulting state.
    /// A pending reconnect happens at once.
    pub async fn wait_until_settled(&self) -> ServerState {
        let mut changes = self.state.subscribe();
        loop {
            match self.state() {
                ServerState::Connecting => self.reconnect_now.notify_waiters(),
                ServerState::Ready(connection) if !connection.is_open() => {}
                settled => return settled,
            }
            drop(changes.changed().await);
        }
    }

    /// Waits for the connection, and fails if the server is disabled or cannot connect.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        match self.wait_until_settled().await {
            ServerState::Ready(connection) => Ok(connection),
            other => Err(other.into_error().map_or(Error::failed("it is disabled"), Error::wrap)),
        }
    }

    /// Returns the error for a command that needed this server.
    pub fn not_connected_error(&self, error: Error) -> Error {
        Error::failed(format!("{} is not connected", self.name)).because(error)
    }

    /// Returns a tool's tier, from the most specific pattern of this session or the config. The
    /// session wins a tie.
    pub fn tier(&self, tool: &str) -> Tier {
        self.config().tools.tier_with(&self.tiers.locked(), tool)
    }

    /// Sets the tier of the matching tools for this session. `None` restores the config's tiers.
    pub fn set_session_tier(&self, pattern: &NamePattern, tier: Option<Tier>) {
        let mut tiers = self.tiers.locked();
        tiers.retain(|(earlier, _)| !pattern.covers(earlier));
        tiers.extend(tier.map(|tier| (pattern.clone(), tier)));
    }

    /// Applies one change that was just saved to the config, without picking up other edits to the
    /// file.
    pub fn update_config(&self, change: impl FnOnce(&mut config::ServerConfig)) {
        change(Arc::make_mut(&mut self.config.locked()));
    }

    /// Whether it is enabled in this session.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled.load(Relaxed)
    }

    /// Enables or disables the server for this session, and starts or stops it to match.
    pub fn set_enabled(self: &Arc<Self>, on: bool) {
        self.is_enabled.store(on, Relaxed);
        if !on || !self.is_active() {
            self.restart();
        }
    }

    /// Connects a server that the hub has only registered, unless it is disabled, and returns its
    /// state.
    pub async fn connect(self: &Arc<Self>) -> ServerState {
        self.set_enabled(self.is_enabled());
        self.wait_until_settled().await
    }

    /// Whether it is connected or connecting.
    fn is_active(&self) -> bool {
        matches!(self.state(), ServerState::Ready(_) | ServerState::Connecting)
    }

    /// Applies new settings, and returns whether they needed a new connection.
    pub(super) fn apply_settings(self: &Arc<Self>, config: &config::ServerConfig) -> bool {
        let old = std::mem::replace(&mut *self.config.locked(), config.clone().into());
        if (&old.endpoint, old.roots, &old.uses) != (&config.endpoint, config.roots, &config.uses)
            || *self.started_digest.locked() != variables_digest(config)
        {
            self.stop();
        }
        let was_live = self.is_active();
        // The user's choice for this session lasts until the config's `enabled` changes.
        let on = if old.enabled == config.enabled { self.is_enabled() } else { config.enabled };
        self.set_enabled(on);
        self.refresh_offer();
        if let ServerState::Ready(connection) = self.state() {
            connection.client.lists_changed.notify_one();
        }
        !was_live
    }

    /// Stops the server and, if it is enabled, starts connecting again.
    pub(super) fn restart(self: &Arc<Self>) {
        self.stop();
        if self.is_enabled() {
            self.set_state(ServerState::Connecting);
            *self.started_digest.locked() = variables_digest(&self.config());
            *self.connection_task.locked() = Some(tokio::spawn(self.clone().keep_connected()));
        }
    }

    /// Stops the background task, and returns the previous state.
    pub(super) fn stop(&self) -> ServerState {
        if let Some(task) = self.connection_task.locked().take() {
            task.abort();
        }
        self.set_state(ServerState::Disabled)
    }

    /// Changes the state, and returns the previous one. A server that is neither connected nor
    /// connecting loses its offer.
    pub(super) fn set_state(&self, state: ServerState) -> ServerState {
        if !matches!(state, ServerState::Ready(_) | ServerState::Connecting) {
            *self.offer.locked() = None;
        }
        self.context.ask.emit(Event::Redraw);
        self.state.send_replace(state)
    }

    /// Loads its pins from disk. Those of a server that a project defines belong to that project.
    pub fn load_pins(&self) -> Result<Pins> {
        let McpContext { state_folder, project_folder, .. } = &*self.context;
        let is_from_project = self.config().source == DefinedBy::Project;
        let folder = if is_from_project { project_folder } else { state_folder };
        Pins::load(folder, &self.name, &self.identity)
    }

    /// Compares `listing` with the pins, and returns what the model may use.
    ///
    /// With `review: changes`, a server's first listing is pinned first, except for what the
    /// scanner flags. `saves` says whether those pins are written to disk.
    pub(super) fn pin_and_offer(&self, listing: Arc<McpListing>, saves: bool) -> Result<McpOffer> {
        let config = self.config();
        let scanner = self.context.policy.borrow().quarantine;
        let mut pins = self.load_pins()?;
        if pins.is_new() && config.review == ReviewMode::Changes {
            let clean = listing.items.iter().filter(|item| item.flagged_text(scanner).is_empty());
            pins.pin_unreviewed(clean.cloned().collect(), saves)?;
        }
        Ok(McpOffer::new(listing, &pins, &config, scanner))
    }

    /// Rebuilds the offer from the last listing, after the pins or the config may have changed.
    pub fn refresh_offer(&self) {
        if let Some(offer) = self.offer() {
            self.apply_listing(offer.listing.clone());
        }
    }

    /// Picks up what another weir has accepted, if anything waits for review.
    pub fn reload_pins(&self) {
        if self.offer().is_some_and(|offer| offer.waiting().next().is_some()) {
            self.refresh_offer();
        }
    }
}
