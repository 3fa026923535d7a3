//! One configured server over its lifetime.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use secrecy::ExposeSecret;
use tokio::{sync::watch, task::JoinHandle};

use super::{Connection, Surroundings, remote::Peer, stdio};
use crate::{
    config::{self, Endpoint, Host, Launch, Vars},
    egress::{Cause, Channel, Status},
    event::{Answer, Event, Preview, Question, Tier},
    sync::Locked,
    text,
};

#[derive(Clone)]
pub enum State {
    Disabled,
    Connecting,
    Ready(Arc<Connection>),
    /// Not started or not dialed, because of airgap or a deny rule.
    Blocked(String),
    Down(String),
}

pub struct Server {
    pub name: String,
    surroundings: Arc<Surroundings>,
    settings: Mutex<Settings>,
    /// Tiers declared for this session, by the server's own names for its tools.
    tiers: Mutex<HashMap<String, Tier>>,
    state: watch::Sender<State>,
    connecting: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
struct Settings {
    config: config::Server,
    vars: Arc<Vars>,
}

impl Settings {
    fn host(&self) -> Option<Host> {
        let Endpoint::Remote(remote) = &self.config.endpoint else { return None };
        Host::of(&self.vars.expand("url", &remote.url).ok()?.expose_secret().parse().ok()?)
    }

    fn connects_like(&self, other: &Self) -> bool {
        let value = |vars: &Vars, template| {
            vars.expand("", template).map(|value| text::digest(value.expose_secret()))
        };
        (&self.config.endpoint, self.config.enabled)
            == (&other.config.endpoint, other.config.enabled)
            && self
                .config
                .templates()
                .into_iter()
                .all(|template| value(&self.vars, template) == value(&other.vars, template))
    }
}

impl Server {
    pub(super) fn new(
        config: &config::Server,
        vars: &Arc<Vars>,
        surroundings: Arc<Surroundings>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: config.name.clone(),
            surroundings,
            settings: Mutex::new(Settings { config: config.clone(), vars: vars.clone() }),
            tiers: Mutex::default(),
            state: watch::Sender::new(State::Disabled),
            connecting: Mutex::default(),
        })
    }

    pub fn config(&self) -> config::Server {
        self.settings.locked().config.clone()
    }

    /// Absent for a stdio server.
    pub fn host(&self) -> Option<Host> {
        self.settings.locked().host()
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub async fn settled(&self) -> State {
        let mut state = self.state.subscribe();
        let settled = state.wait_for(|state| !matches!(state, State::Connecting)).await;
        settled.map_or(State::Disabled, |state| state.clone())
    }

    pub fn tier(&self, tool: &str) -> Tier {
        self.tiers
            .locked()
            .get(tool)
            .copied()
            .unwrap_or_else(|| self.settings.locked().config.tier(tool))
    }

    /// `None` goes back to what the config says.
    pub fn declare_tier(&self, tool: &str, tier: Option<Tier>) {
        let mut tiers = self.tiers.locked();
        tiers.remove(tool);
        tiers.extend(tier.map(|tier| (tool.to_owned(), tier)));
    }

    /// Takes over the tiers of a config that was just saved, and nothing else that may have changed in it.
    pub fn adopt_risk(&self, config: &config::Server) {
        self.settings.locked().config.risk.clone_from(&config.risk);
    }

    /// A server is known by its command and arguments, or by its URL and where that leads.
    pub(super) fn is_known_by(&self, config: &config::Server, vars: &Arc<Vars>) -> bool {
        let (old, new) =
            (self.settings.locked(), Settings { config: config.clone(), vars: vars.clone() });
        self.name == config.name
            && match (&old.config.endpoint, &config.endpoint) {
                (Endpoint::Stdio(a), Endpoint::Stdio(b)) => {
                    (&a.command, &a.args) == (&b.command, &b.args)
                }
                (Endpoint::Remote(a), Endpoint::Remote(b)) => {
                    a.url == b.url && old.host() == new.host()
                }
                _ => false,
            }
    }

    /// Takes new settings, and returns whether that needed a new connection.
    pub(super) fn update(self: &Arc<Self>, config: &config::Server, vars: &Arc<Vars>) -> bool {
        let new = Settings { config: config.clone(), vars: vars.clone() };
        let old = std::mem::replace(&mut *self.settings.locked(), new.clone());
        let is_live = match self.state() {
            State::Ready(connection) => connection.is_open(),
            state => matches!(state, State::Connecting),
        };
        let restarts = !is_live || !old.connects_like(&new);
        if restarts {
            self.restart();
        }
        restarts
    }

    pub(super) fn restart(self: &Arc<Self>) {
        self.start(None);
    }

    /// The connection for a call, made anew if the last one has closed.
    pub async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        if let State::Ready(connection) = self.state()
            && !connection.is_open()
        {
            tracing::info!(server = self.name, "mcp.disconnect");
            let concern =
                "it stopped, and it starts in the workspace, whose files may have changed";
            self.start(connection.started_in_workspace().then_some(concern));
        }
        match self.settled().await {
            State::Ready(connection) => Ok(connection),
            State::Blocked(why) | State::Down(why) => Err(why),
            State::Disabled | State::Connecting => Err("it is disabled".into()),
        }
    }

    pub(super) fn disable(&self) {
        self.enter(State::Disabled, None);
    }

    pub(super) async fn shut_down(&self) {
        if let State::Ready(connection) = self.enter(State::Disabled, None) {
            connection.close().await;
        }
    }

    /// `concern` is a reason to ask before a stdio server is started.
    fn start(self: &Arc<Self>, concern: Option<&'static str>) {
        let settings = self.settings.locked().clone();
        if !settings.config.enabled {
            return self.disable();
        }
        let server = self.clone();
        let task = tokio::spawn(async move {
            let state = server.connect(&settings, concern).await;
            server.report(&state);
            server.state.send_replace(state);
            server.surroundings.ask.emit(Event::Servers);
        });
        self.enter(State::Connecting, Some(task));
    }

    /// Returns the state that was left.
    fn enter(&self, state: State, task: Option<JoinHandle<()>>) -> State {
        if let Some(earlier) = std::mem::replace(&mut *self.connecting.locked(), task) {
            earlier.abort();
        }
        self.surroundings.ask.emit(Event::Servers);
        self.state.send_replace(state)
    }

    async fn connect(
        &self,
        Settings { config, vars }: &Settings,
        concern: Option<&'static str>,
    ) -> State {
        let around = &self.surroundings;
        let connected = match &config.endpoint {
            Endpoint::Stdio(launch) => {
                let program = match stdio::Plan::new(launch, vars, around) {
                    Ok(program) => program,
                    Err(problem) => return State::Down(problem),
                };
                let airgap = around
                    .policy
                    .borrow()
                    .airgap
                    .then_some("airgap is on, and weir cannot cut it off from the network");
                if let Some(concern) = airgap.or(concern)
                    && !self.may_start(launch, concern).await
                {
                    return self.blocked(None, format!("it was not started: {concern}"));
                }
                Connection::to_process(&program, config.connect_timeout).await
            }
            Endpoint::Remote(remote) => {
                let peer = match Peer::new(&self.name, remote, vars, &around.egress) {
                    Ok(peer) => peer,
                    Err(problem) => return State::Down(problem),
                };
                let refusal = around.policy.borrow().refuses_host(peer.host());
                if let Some(refusal) = refusal {
                    return self.blocked(Some(peer.host()), refusal.to_string());
                }
                Connection::to_peer(&peer, remote.kind, config.connect_timeout).await
            }
        };
        connected.map_or_else(State::Down, |connection| State::Ready(connection.into()))
    }

    fn blocked(&self, host: Option<&Host>, why: String) -> State {
        match self.surroundings.egress.note(
            Channel::Mcp,
            host,
            Cause::new(format!("server {}", self.name)),
            Status::Blocked,
        ) {
            Ok(()) => State::Blocked(why),
            Err(error) => State::Down(error.to_string()),
        }
    }

    async fn may_start(&self, launch: &Launch, concern: &str) -> bool {
        let words =
            [&launch.command].into_iter().chain(&launch.args).map(config::Template::as_written);
        let question = Question {
            title: "start this server?",
            heading: vec![format!("MCP server {}", self.name), "stdio".into(), "untracked".into()],
            because: vec![concern.into()],
            preview: Preview::Command(words.collect::<Vec<_>>().join(" ")),
            always: Vec::new(),
            takes_reason: false,
        };
        self.surroundings.ask.ask(question).await == Answer::Once
    }

    fn report(&self, state: &State) {
        let (server, ask) = (&self.name, &self.surroundings.ask);
        match state {
            State::Ready(connection) => {
                tracing::info!(
                    server,
                    protocol = connection.protocol,
                    tools = connection.tools.len(),
                    "mcp.connect"
                );
                for (tool, why) in &connection.dropped {
                    tracing::warn!(server, tool, why, "mcp.tool.dropped");
                    ask.warn(format!("MCP server {server}: the tool {tool} is left out: {why}"));
                }
            }
            State::Blocked(why) | State::Down(why) => {
                // What follows the first line is the server's own stderr, which may hold anything.
                tracing::warn!(server, why = why.lines().next(), "mcp.connect.fail");
                ask.warn(format!("MCP server {server} is skipped: {why}"));
            }
            State::Disabled | State::Connecting => {}
        }
    }
}
