//! The live state: config, policy, connections and the session. Front ends drive it, also during a turn.

mod setup;
mod turn;

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{mpsc, watch};

pub use setup::{Options, Setup};
pub use turn::Prompt;

use crate::{
    agent::Agent,
    config::{self, Config, Threshold},
    egress::Egress,
    error::{Error, Kind, Result},
    event::{Ask, Event, Tier},
    gate::Gate,
    mcp::{Changes, Hub, State, Surroundings},
    model::{self, Model},
    policy::{Policy, Rule, Source},
    quarantine::Cleared,
    sandbox::Shell,
    session::Session,
    store::{self, Dirs},
    sync::Locked,
    tools::{Kit, McpEntry, Registry},
    workspace::Workspace,
};

pub type Events = mpsc::UnboundedReceiver<Event>;

/// Whether a person is there to answer questions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Attended,
    Unattended,
}

pub struct Runtime {
    dirs: Dirs,
    workspace: Arc<Workspace>,
    config: Mutex<Arc<Config>>,
    policy: watch::Sender<Policy>,
    egress: Egress,
    hub: Arc<Hub>,
    agent: Agent,
    conversation: Mutex<Arc<Conversation>>,
}

struct Conversation {
    session: Arc<Session>,
    /// Read at the first turn, so that it costs the prompt nothing.
    system_prompt: OnceLock<String>,
}

impl Conversation {
    fn new(dirs: &Dirs, workspace: &Workspace, egress: &Egress) -> Arc<Self> {
        let session = Session::new(&dirs.sessions(), workspace.root());
        egress.attribute_to(session.id());
        Arc::new(Self { session: session.into(), system_prompt: OnceLock::new() })
    }
}

impl Runtime {
    /// Returns at once: servers connect in the background.
    pub async fn start(
        setup: Setup,
        options: &Options,
        presence: Presence,
    ) -> Result<(Self, Events)> {
        let (sender, events) = mpsc::unbounded_channel();
        let ask = match presence {
            Presence::Attended => Ask::attended(sender, setup.config.policy.approval_timeout),
            Presence::Unattended => Ask::unattended(sender),
        };
        setup.warnings().into_iter().for_each(|warning| ask.warn(warning));
        let Setup { dirs, workspace, config } = setup;
        store::log::start(dirs.logs());
        let workspace = Arc::new(workspace);
        let policy = watch::Sender::new(options.policy(&config, &workspace));
        let egress = Egress::new(&dirs.ledger(), policy.subscribe());
        let conversation = Conversation::new(&dirs, &workspace, &egress);
        let airgap = policy.borrow().airgap;
        let model = model::choose(options.model.as_ref(), &config, airgap, &egress).await?;

        let hub = Arc::new(Hub::new(Surroundings {
            egress: egress.clone(),
            ask: ask.clone(),
            policy: policy.subscribe(),
            workspace: workspace.clone(),
            private_folder: dirs.state.join("run"),
        }));
        let shell = Shell { cwd: workspace.start().into(), withheld: model.key_variables() };
        let kit = Kit {
            workspace: workspace.clone(),
            shell,
            egress: egress.clone(),
            policy: policy.subscribe(),
        };
        let tools = Registry::new(kit, hub.clone());
        options.check_tools(&tools.builtins().map(|(name, _)| name).collect::<Vec<_>>())?;
        let gate = Gate::new(
            policy.clone(),
            ask.clone(),
            egress.clone(),
            Cleared::new(&dirs.project(workspace.root())),
        );
        let agent =
            Agent { model, tools, gate: gate.into(), ask, max_steps: options.max_steps.get() };
        hub.apply(&config);
        let runtime = Self {
            dirs,
            workspace,
            config: Mutex::new(config.into()),
            policy,
            egress,
            hub,
            agent,
            conversation: Mutex::new(conversation),
        };
        Ok((runtime, events))
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn dirs(&self) -> &Dirs {
        &self.dirs
    }

    pub fn model(&self) -> &Model {
        &self.agent.model
    }

    pub fn tools(&self) -> &Registry {
        &self.agent.tools
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.locked().clone()
    }

    pub fn policy(&self) -> watch::Ref<'_, Policy> {
        self.policy.borrow()
    }

    /// Waits until the servers that `matter` are connected or given up on.
    pub async fn wait_for_servers(&self, matter: fn(&config::Server) -> bool) -> Result<()> {
        for server in self.hub.servers() {
            let config = server.config();
            if matter(&config)
                && let State::Down(why) | State::Blocked(why) = server.settled().await
                && config.required
            {
                let why = why.lines().next().unwrap_or_default();
                return Err(Error::new(
                    Kind::MissingServer,
                    format!("the required MCP server {} is missing: {why}", server.name),
                ));
            }
        }
        Ok(())
    }

    /// Starts a new conversation. Rules and connections stay.
    pub fn clear(&self) {
        *self.conversation.locked() = Conversation::new(&self.dirs, &self.workspace, &self.egress);
        self.policy.send_modify(|policy| policy.typed_urls.clear());
    }

    pub fn set_open(&self, open: bool) {
        self.policy.send_modify(|policy| {
            policy.open = open;
            // A gate that was open from the start has no earlier threshold to go back to.
            if !open && policy.threshold == Threshold::OPEN {
                policy.threshold = Threshold::UpTo(Tier::ReadOnly);
            }
        });
    }

    pub fn set_airgap(&self, on: bool) {
        if self.policy.send_if_modified(|policy| std::mem::replace(&mut policy.airgap, on) != on) {
            tracing::info!(on, "airgap");
            self.hub.follow_airgap(on);
        }
    }

    pub fn save_airgap(&self, on: bool) -> Result<()> {
        config::save_airgap(&self.config().source.path, on)
    }

    pub fn save_tier(&self, tool: &McpEntry, tier: Option<Tier>) -> Result<()> {
        let source = self.config().source.clone();
        config::save_risk(&source.path, &tool.server.name, &tool.definition.name, tier)?;
        let saved = Config::load(source, self.workspace.root())?;
        saved
            .servers
            .iter()
            .filter(|server| server.name == tool.server.name)
            .for_each(|server| tool.server.adopt_risk(server));
        Ok(())
    }

    /// Applies an edit of the config. A policy value that the edit left alone stays as the session has it.
    pub fn reload(&self) -> Result<Changes> {
        let old = self.config();
        let new = Config::load(old.source.clone(), self.workspace.root())?;
        self.workspace.protect(new.files());
        new.warnings.iter().for_each(|warning| self.agent.ask.warn(warning));
        if (&new.model, &new.providers, new.policy.approval_timeout)
            != (&old.model, &old.providers, old.policy.approval_timeout)
        {
            self.agent.ask.warn(
                "a change of `model`, `providers` or `approval_timeout` takes effect when weir next starts",
            );
        }
        self.policy.send_modify(|policy| {
            policy.rules.retain(|rule| rule.source != Source::Config);
            policy.rules.extend(Rule::from_config(&new.policy));
            policy.quarantine = new.policy.quarantine;
            if new.policy.auto_approve != old.policy.auto_approve {
                policy.threshold = new.policy.auto_approve;
            }
        });
        if new.policy.airgap != old.policy.airgap {
            self.set_airgap(new.policy.airgap);
        }
        let changes = self.hub.apply(&new);
        let is_void = |rule: &Rule| {
            rule.target
                .server()
                .is_some_and(|server| changes.replaced.iter().any(|name| name == server))
        };
        self.policy.send_modify(|policy| policy.rules.retain(|rule| !is_void(rule)));
        *self.config.locked() = new.into();
        Ok(changes)
    }

    pub async fn shut_down(&self) {
        self.hub.shut_down().await;
    }
}
