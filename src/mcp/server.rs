//! One configured server, as the rest of weir sees it.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use secrecy::ExposeSecret;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use super::{Connection, Offer, Pins, Surroundings, listing::Listing};
use crate::{
    config::{self, ReviewMode},
    error::{Error, Result},
    policy::McpServer,
    protocol::Event,
    sync::Locked,
    text,
    types::{DefinedBy, Host, Tier},
};

#[derive(Clone)]
pub enum State {
    Disabled,
    /// Also between one connection and the next, and then its tools stay on offer.
    Connecting,
    Ready(Arc<Connection>),
    /// Not started or not dialed, because of airgap, a deny rule or the user's no.
    Blocked(Error),
    /// It joins once any weir has logged in.
    NeedsLogin(Error),
    Down(Error),
}

impl State {
    /// For one that has failed to connect.
    pub fn why_not(self) -> Option<Error> {
        match self {
            Self::Blocked(why) | Self::NeedsLogin(why) | Self::Down(why) => Some(why),
            Self::Disabled | Self::Connecting | Self::Ready(_) => None,
        }
    }
}

pub struct Server {
    pub name: String,
    pub identity: String,
    pub(super) surroundings: Arc<Surroundings>,
    config: Mutex<Arc<config::Server>>,
    /// The config's word, until the user says otherwise in this session.
    is_enabled: AtomicBool,
    /// Tiers declared for this session, by the server's own names for its tools.
    tiers: Mutex<HashMap<String, Tier>>,
    pub(super) state: watch::Sender<State>,
    pub(super) offer: Mutex<Option<Arc<Offer>>>,
    /// Its [`values`] when it was last started.
    started_with: Mutex<String>,
    keeper: Mutex<Option<JoinHandle<()>>>,
    /// Cuts short the wait before the next dial.
    pub(super) is_needed: Notify,
    /// The workspace's count of changes when the user last let it start.
    pub(super) changes_seen: AtomicU64,
}

/// Stands for what its variables and files hold right now.
fn values(config: &config::Server) -> String {
    let value =
        |template| config.vars.peek(template).map(|value| text::digest(value.expose_secret()));
    config.templates().into_iter().flat_map(value).collect()
}

impl Server {
    pub(super) fn new(config: &config::Server, surroundings: Arc<Surroundings>) -> Arc<Self> {
        Arc::new(Self {
            name: config.name.clone(),
            identity: config.identity(),
            changes_seen: surroundings.workspace.changes().into(),
            surroundings,
            config: Mutex::new(config.clone().into()),
            is_enabled: config.enabled.into(),
            tiers: Mutex::default(),
            state: watch::Sender::new(State::Disabled),
            offer: Mutex::default(),
            started_with: Mutex::default(),
            keeper: Mutex::default(),
            is_needed: Notify::new(),
        })
    }

    pub fn config(&self) -> Arc<config::Server> {
        self.config.locked().clone()
    }

    /// Absent for a stdio server.
    pub fn host(&self) -> Option<Host> {
        self.config().host()
    }

    /// Whether weir sees everything that it sends.
    pub fn is_tracked(&self) -> bool {
        match (self.state(), &self.config().endpoint) {
            (State::Ready(connection), _) => connection.is_tracked(),
            (_, config::Endpoint::Stdio(launch)) => launch.sandbox.is_some(),
            (_, config::Endpoint::Remote(_)) => true,
        }
    }

    pub fn facts(&self) -> McpServer {
        let (name, identity) = (self.name.clone(), self.identity.clone());
        McpServer { name, ns: self.config().ns.clone(), identity, is_tracked: self.is_tracked() }
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub fn offer(&self) -> Option<Arc<Offer>> {
        self.offer.locked().clone()
    }

    /// Waits while it is connecting, or about to.
    pub async fn settled(&self) -> State {
        let mut changes = self.state.subscribe();
        loop {
            match self.state() {
                State::Connecting => self.is_needed.notify_waiters(),
                State::Ready(connection) if !connection.is_open() => {}
                settled => return settled,
            }
            drop(changes.changed().await);
        }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>> {
        match self.settled().await {
            State::Ready(connection) => Ok(connection),
            other => Err(other.why_not().map_or(Error::failed("it is disabled"), Error::wrap)),
        }
    }

    /// The error for a command that needed this server.
    pub fn not_connected(&self, why: Error) -> Error {
        Error::failed(format!("{} is not connected", self.name)).because(why)
    }

    pub fn tier(&self, tool: &str) -> Tier {
        self.tiers.locked().get(tool).copied().unwrap_or_else(|| self.config().tools.tier(tool))
    }

    /// `None` goes back to what the config says.
    pub fn declare_tier(&self, tool: &str, tier: Option<Tier>) {
        let mut tiers = self.tiers.locked();
        tiers.remove(tool);
        tiers.extend(tier.map(|tier| (tool.to_owned(), tier)));
    }

    /// Takes over what was just saved to the config, and nothing else that may have changed in it.
    pub fn adopt(&self, change: impl FnOnce(&mut config::Server)) {
        change(Arc::make_mut(&mut self.config.locked()));
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled.load(Relaxed)
    }

    pub fn set_enabled(self: &Arc<Self>, on: bool) {
        self.is_enabled.store(on, Relaxed);
        if !on || !self.is_live() {
            self.restart();
        }
    }

    /// For one that the hub has only learned of. It stays off if it is disabled.
    pub async fn connect(self: &Arc<Self>) -> State {
        self.set_enabled(self.is_enabled());
        self.settled().await
    }

    fn is_live(&self) -> bool {
        matches!(self.state(), State::Ready(_) | State::Connecting)
    }

    /// Takes new settings, and returns whether that needed a new connection.
    pub(super) fn update(self: &Arc<Self>, config: &config::Server) -> bool {
        let old = std::mem::replace(&mut *self.config.locked(), config.clone().into());
        if (&old.endpoint, old.roots, &old.wanted)
            != (&config.endpoint, config.roots, &config.wanted)
            || *self.started_with.locked() != values(config)
        {
            self.stop();
        }
        let was_live = self.is_live();
        self.set_enabled(if old.enabled == config.enabled {
            self.is_enabled()
        } else {
            config.enabled
        });
        self.reconsider();
        if let State::Ready(connection) = self.state() {
            connection.client.lists_changed.notify_one();
        }
        !was_live
    }

    pub(super) fn restart(self: &Arc<Self>) {
        self.stop();
        if self.is_enabled() {
            self.enter(State::Connecting);
            *self.started_with.locked() = values(&self.config());
            *self.keeper.locked() = Some(tokio::spawn(self.clone().keep_connected()));
        }
    }

    /// Returns the state that was left.
    pub(super) fn stop(&self) -> State {
        if let Some(keeper) = self.keeper.locked().take() {
            keeper.abort();
        }
        self.enter(State::Disabled)
    }

    pub(super) fn enter(&self, state: State) -> State {
        self.offer.locked().take_if(|_| !matches!(state, State::Ready(_) | State::Connecting));
        self.surroundings.ask.emit(Event::Redraw);
        self.state.send_replace(state)
    }

    pub fn pins(&self) -> Result<Pins> {
        let around = &self.surroundings;
        let state = if self.config().source == DefinedBy::Project {
            &around.project
        } else {
            &around.state
        };
        Pins::load(state, &self.name, &self.identity)
    }

    /// Holds `listing` against the pins. A server's first is pinned as it stands, less what the scanner flags.
    pub(super) fn consider(&self, listing: Arc<Listing>, saves: bool) -> Result<Offer> {
        let (config, scanner) = (self.config(), self.surroundings.policy.borrow().quarantine);
        let mut pins = self.pins()?;
        if pins.is_new() && config.review == ReviewMode::Changes {
            let clean = listing.items.iter().filter(|item| item.flagged(scanner).is_empty());
            pins.pin_unread(clean.cloned().collect(), saves)?;
        }
        Ok(Offer::new(listing, &pins, &config, scanner))
    }

    /// After the pins or the config may have changed.
    pub fn reconsider(&self) {
        if let Some(offer) = self.offer() {
            self.take_listing(offer.listing.clone());
        }
    }
}
