//! The live state: config, policy, connections and the session. Front ends drive it, also during a turn.

mod agents;
mod conversation;
mod errands;
mod events;
mod mentions;
mod models;
mod named;
mod reload;
mod setup;
mod trifecta;
mod turn;
mod watch;

use std::sync::{Arc, Mutex};

use tokio::sync::{
    mpsc,
    watch::{Receiver, Ref, Sender},
};

pub use conversation::Resume;
pub use errands::{Attended, Fired, LARGEST_PAYLOAD};
#[cfg(any(test, fuzzing))]
pub use mentions::fuzz;
pub use setup::{Options, Setup};
pub use trifecta::trifecta;
pub use turn::Prompt;
pub use watch::Signals;

use crate::{
    agenda::Agenda,
    auth::Logins,
    config::{self, Config, Threshold},
    egress::Egress,
    error::{Error, Kind, Result},
    event::{Ask, Event, Tier},
    gate::{Gate, Rulebook},
    mcp::{Hub, Surroundings},
    model::{self, Found, Model, Ollama},
    policy::Policy,
    quarantine::Cleared,
    session::Shelf,
    store::{self, Dirs},
    tools::{Kit, Registry, Shell},
    workspace::{Checkpoints, Workspace},
};

use conversation::Conversation;

const MAX_STEPS: usize = 200;

pub type Events = mpsc::UnboundedReceiver<Event>;

/// Whether a person is there to answer questions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Attended,
    Unattended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Conversation,
    /// `weir mcp serve`: turns with no REPL, whose servers are dialed once there is a task.
    Service,
    /// `weir mcp` and `weir policy`: there is no model, and a server is dialed only when it is asked for.
    Management,
}

pub struct Runtime {
    dirs: Dirs,
    workspace: Arc<Workspace>,
    kit: Arc<Kit>,
    rulebook: Arc<Rulebook>,
    config: Sender<Arc<Config>>,
    policy: Sender<Policy>,
    egress: Egress,
    hub: Arc<Hub>,
    model: Mutex<Option<Arc<Model>>>,
    /// How the model was come by, if nobody named it.
    pub found: Option<Found>,
    /// One that weir has started, and that ends with it.
    ollama: Mutex<Option<Arc<Ollama>>>,
    steering: Mutex<Vec<String>>,
    tools: Registry,
    gate: Arc<Gate>,
    agenda: Arc<Agenda>,
    max_steps: usize,
    conversation: Mutex<Arc<Conversation>>,
}

impl Runtime {
    /// Returns at once: servers connect in the background.
    pub async fn start(
        setup: Setup,
        options: &Options,
        presence: Presence,
        purpose: Purpose,
    ) -> Result<(Self, Events)> {
        let (sender, events) = mpsc::unbounded_channel();
        let ask = match presence {
            Presence::Attended => Ask::attended(sender, setup.config.policy.approval_timeout),
            Presence::Unattended => Ask::unattended(sender),
        };
        let converses = purpose != Purpose::Management;
        let has_repl = (purpose, presence) == (Purpose::Conversation, Presence::Attended);
        setup
            .warnings(if has_repl { presence } else { Presence::Unattended })
            .into_iter()
            .filter(|_| converses)
            .for_each(|warning| ask.warn(warning));
        let Setup { dirs, workspace, config, .. } = setup;
        options.add_folders.iter().try_for_each(|folder| workspace.add_folder(folder).map(drop))?;
        let policy = Sender::new(options.policy(&config, &workspace)?);
        let rulebook = Arc::new(Rulebook::open(policy.clone(), &dirs, workspace.clone(), &config)?);
        if converses
            && presence == Presence::Unattended
            && let Some(problem) = trifecta(&config, &policy.borrow())
        {
            return Err(Error::usage(problem));
        }
        converses.then(|| store::log::start(dirs.logs()));
        let egress = Egress::new(&dirs.ledger(), policy.subscribe());
        let conversation =
            Conversation::start(&options.resume, &Shelf(dirs.sessions()), &workspace)?;
        egress.attribute_to(conversation.session.id());
        let project = dirs.project(workspace.root());

        let agenda = Agenda::new(&config, ask.clone());
        let hub = Arc::new(Hub::new(Surroundings {
            agenda: agenda.clone(),
            egress: egress.clone(),
            ask: ask.clone(),
            policy: policy.subscribe(),
            workspace: workspace.clone(),
            state: dirs.state.clone(),
            project: project.clone(),
            logins: Logins::new(&dirs.state),
            has_repl,
        }));
        let layers = match () {
            () if options.no_sandbox || !config.sandbox.enabled => Err("it is turned off"),
            () if !workspace.is_real() => Err("there is no workspace to confine them to"),
            () => Ok(project.clone()),
        };
        let kit = Arc::new(Kit {
            workspace: workspace.clone(),
            checkpoints: Checkpoints::new(workspace.clone(), &dirs).into(),
            shell: Shell::new(layers),
            egress: egress.clone(),
            policy: policy.subscribe(),
            ask: ask.clone(),
        });
        let tools = Registry::new(&kit, hub.clone(), &config);
        let gate = Gate::new(
            rulebook.clone(),
            ask.clone(),
            egress.clone(),
            Cleared::new(&project, &ask),
            agenda.clone(),
            kit.clone(),
            kit.checkpoints.clone(),
        );
        let mut runtime = Self {
            dirs,
            workspace,
            kit,
            rulebook,
            config: Sender::new(config.into()),
            policy,
            egress,
            hub,
            model: Mutex::default(),
            found: None,
            ollama: Mutex::default(),
            steering: Mutex::default(),
            tools,
            gate: gate.into(),
            agenda,
            max_steps: options.max_steps.map_or(MAX_STEPS, Into::into),
            conversation: Mutex::new(conversation),
        };
        options.agent.iter().try_for_each(|name| runtime.choose_agent(name))?;
        if options.auto_approve > Some(runtime.policy().ceiling) {
            ask.warn(format!(
                "the managed policy lets nothing above {} run unasked",
                runtime.policy().ceiling
            ));
        }
        if !converses {
            runtime.hub.learn(&runtime.config());
            return Ok((runtime, events));
        }
        // With a person there, --local and the lack of a model are the front end's first business.
        match (options.local, has_repl) {
            (true, true) => {}
            (true, false) => runtime.go_local(options.model.as_ref(), options.effort).await?,
            (false, _) => runtime.found = runtime.start_model(options).await?,
        }
        if runtime.model().is_none() && !has_repl {
            return Err(model::none_found(&runtime.config(), runtime.policy().airgap));
        }
        match purpose {
            Purpose::Service => runtime.hub.learn(&runtime.config()),
            _ => drop(runtime.hub.apply(&runtime.config())),
        }
        Ok((runtime, events))
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn kit(&self) -> &Kit {
        &self.kit
    }

    pub fn rulebook(&self) -> &Rulebook {
        &self.rulebook
    }

    pub fn dirs(&self) -> &Dirs {
        &self.dirs
    }

    pub fn tools(&self) -> &Registry {
        &self.tools
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn watch_config(&self) -> Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub fn policy(&self) -> Ref<'_, Policy> {
        self.policy.borrow()
    }

    /// Waits until the servers that `matter` are connected or given up on.
    pub async fn wait_for_servers(&self, matter: fn(&config::Server) -> bool) -> Result<()> {
        for server in self.hub.servers() {
            let config = server.config();
            if matter(&config)
                && let Some(why) = server.settled().await.why_not()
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

    pub fn set_planning(&self, on: bool) {
        self.policy.send_modify(|policy| policy.is_planning = on);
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

    /// Between the two thresholds under which the sandbox's promise holds.
    pub fn step_threshold(&self) {
        let is_reading = self.policy().effective_threshold() == Threshold::UpTo(Tier::ReadOnly);
        let next = Threshold::UpTo(if is_reading { Tier::SideEffecting } else { Tier::ReadOnly });
        self.policy.send_modify(|policy| (policy.threshold, policy.open) = (next, false));
    }

    pub fn set_airgap(&self, on: bool) -> Result<()> {
        self.config().policy.managed.check_airgap(on).map(|()| self.switch_airgap(on))
    }

    fn switch_airgap(&self, on: bool) {
        if self.policy.send_if_modified(|policy| std::mem::replace(&mut policy.airgap, on) != on) {
            tracing::info!(on, "airgap");
            self.hub.follow_airgap();
            let unseen = self
                .kit
                .shell
                .jobs
                .running()
                .into_iter()
                .filter(|job| on && !job.command.is_tracked());
            for job in unseen {
                job.ask_to_stop();
                self.kit.ask.warn(format!(
                    "job {} is stopped, since weir cannot cut it off from the network",
                    job.id
                ));
            }
        }
    }

    /// The error is that of a session which the disk still does not take.
    pub async fn shut_down(&self) -> Result<()> {
        tokio::join!(self.hub.shut_down(), self.kit.shell.shut_down());
        self.session().close()
    }
}
