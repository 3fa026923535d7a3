//! One configured server over its lifetime.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use secrecy::ExposeSecret;
use tokio::{sync::watch, task::JoinHandle};

use super::{Connection, Surroundings, remote::Peer, stdio::Plan};
use crate::{
    config::{self, Endpoint, Host, Launch},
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
    pub identity: String,
    surroundings: Arc<Surroundings>,
    config: Mutex<config::Server>,
    /// Tiers declared for this session, by the server's own names for its tools.
    tiers: Mutex<HashMap<String, Tier>>,
    state: watch::Sender<State>,
    connecting: Mutex<Option<JoinHandle<()>>>,
    /// The workspace's count of changes when the user last let it start.
    changes_seen: AtomicU64,
}

fn connect_alike(old: &config::Server, new: &config::Server) -> bool {
    let value = |server: &config::Server, template| {
        server.vars.peek(template).map(|value| text::digest(value.expose_secret()))
    };
    (&old.endpoint, old.enabled) == (&new.endpoint, new.enabled)
        && old.templates().into_iter().all(|template| value(old, template) == value(new, template))
}

impl Server {
    pub(super) fn new(config: &config::Server, surroundings: Arc<Surroundings>) -> Arc<Self> {
        Arc::new(Self {
            name: config.name.clone(),
            identity: config.identity(),
            surroundings,
            config: Mutex::new(config.clone()),
            tiers: Mutex::default(),
            state: watch::Sender::new(State::Disabled),
            connecting: Mutex::default(),
            changes_seen: 0.into(),
        })
    }

    pub fn config(&self) -> config::Server {
        self.config.locked().clone()
    }

    /// Absent for a stdio server.
    pub fn host(&self) -> Option<Host> {
        self.config.locked().host()
    }

    /// Whether weir sees everything that it sends.
    pub fn is_tracked(&self) -> bool {
        matches!(self.state(), State::Ready(connection) if connection.is_tracked())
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
        self.tiers.locked().get(tool).copied().unwrap_or_else(|| self.config.locked().tier(tool))
    }

    /// `None` goes back to what the config says.
    pub fn declare_tier(&self, tool: &str, tier: Option<Tier>) {
        let mut tiers = self.tiers.locked();
        tiers.remove(tool);
        tiers.extend(tier.map(|tier| (tool.to_owned(), tier)));
    }

    /// Takes over the tiers of a config that was just saved, and nothing else that may have changed in it.
    pub fn adopt_risk(&self, config: &config::Server) {
        self.config.locked().risk.clone_from(&config.risk);
    }

    /// Takes new settings, and returns whether that needed a new connection.
    pub(super) fn update(self: &Arc<Self>, config: &config::Server) -> bool {
        let old = std::mem::replace(&mut *self.config.locked(), config.clone());
        let is_live = match self.state() {
            State::Ready(connection) => connection.is_open(),
            state => matches!(state, State::Connecting),
        };
        let restarts = !is_live || !connect_alike(&old, config);
        if restarts {
            self.changes_seen.store(self.surroundings.workspace.changes(), Ordering::Relaxed);
            self.restart();
        }
        restarts
    }

    /// The connection for a call, made anew if the last one has closed.
    pub async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        if let State::Ready(connection) = self.state()
            && !connection.is_open()
        {
            tracing::info!(server = self.name, "mcp.disconnect");
            self.restart();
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

    pub(super) fn restart(self: &Arc<Self>) {
        let config = self.config();
        if !config.enabled {
            return self.disable();
        }
        let server = self.clone();
        let task = tokio::spawn(async move {
            let state = server.connect(&config).await;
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

    async fn connect(&self, config: &config::Server) -> State {
        let (around, vars) = (&self.surroundings, &config.vars);
        let connected = match &config.endpoint {
            Endpoint::Stdio(launch) => {
                let plan = match Plan::new(config, launch, around).await {
                    Ok(plan) => plan,
                    Err(problem) => return State::Down(problem),
                };
                let changes = around.workspace.changes();
                let concern = match () {
                    () if around.policy.borrow().airgap && !plan.is_tracked() => {
                        Some("airgap is on, and weir cannot cut it off from the network")
                    }
                    () if plan.runs_workspace_files()
                        && changes != self.changes_seen.load(Ordering::Relaxed) =>
                    {
                        Some(
                            "it starts in the workspace, whose files may have changed since it last did",
                        )
                    }
                    () => None,
                };
                if let Some(concern) = concern
                    && !self.may_start(launch, concern).await
                {
                    return self.blocked(None, format!("it was not started: {concern}"));
                }
                self.changes_seen.store(changes, Ordering::Relaxed);
                Connection::to_process(&plan, config.connect_timeout).await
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
        let heading =
            vec![format!("MCP server {}", self.name), "stdio".into(), "unconfined".into()];
        let question = Question::yes_or_no(
            "start this server?",
            heading,
            concern,
            Preview::Command(text::command_line(launch.words())),
        );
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
