//! weir's live state, in three parts.
//!
//! The [`Engine`] is what the whole process shares. A [`Project`] is one workspace with its sandbox, servers and rules.
//! A [`Conversation`] is one exchange with a model in a project, and several can run at once. Front ends call all
//! three, also during a turn.

mod conversation;
mod project;
mod setup;
mod trifecta;
mod watch;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::{
    mpsc,
    watch::{Receiver, Ref, Sender},
};

#[cfg(any(test, fuzzing))]
pub use conversation::fuzz;
pub use conversation::{AgendaOutcome, Conversation, Prompt, Resume};
pub use project::Project;
pub use setup::{Options, Setup};
pub use trifecta::trifecta;
pub use watch::Signals;

use crate::{
    config::{Config, Threshold},
    egress::Egress,
    error::{Error, Result},
    hooks::{Agenda, Notice, Posted},
    model::{self, Ollama},
    policy::Policy,
    protocol::{Ask, Events},
    skills::Skill,
    store::{self, Dirs},
    types::Tier,
};

pub const LARGEST_PAYLOAD: usize = 64 << 10;
const DEFAULT_MAX_STEPS: usize = 200;

/// Whether a person is there to answer questions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Attended,
    Unattended,
}

/// What weir has been started for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Conversation,
    /// `weir mcp serve`: turns with no REPL, whose servers are dialed once there is a task.
    Service,
    /// `weir mcp` and `weir policy`: there is no model, and a server is dialed only when it is asked for.
    Management,
}

/// What every conversation of one process shares: the config, the policy, the way out to the network, and the queue of automations.
pub struct Engine {
    pub dirs: Dirs,
    pub egress: Egress,
    pub agenda: Arc<Agenda>,
    /// For warnings and questions that belong to no conversation.
    ask: Ask,
    config: Sender<Arc<Config>>,
    policy: Sender<Policy>,
    /// An Ollama that weir has started, and that ends with it.
    ollama: Mutex<Option<Arc<Ollama>>>,
    max_steps: usize,
}

/// The events that firing a skill has published, and what became of the work that they called for.
pub struct Fired {
    pub events: Vec<String>,
    pub posted: Posted,
}

/// Starts an engine, its project and the user's conversation. It returns at once, and servers connect in the background.
pub async fn start(
    setup: Setup,
    options: &Options,
    presence: Presence,
    purpose: Purpose,
) -> Result<(Arc<Conversation>, Events)> {
    let (sender, events) = mpsc::unbounded_channel();
    let ask = match presence {
        Presence::Attended => Ask::attended(sender, setup.config.policy.approval_timeout),
        Presence::Unattended => Ask::unattended(sender),
    };
    let needs_model = purpose != Purpose::Management;
    let has_repl = (purpose, presence) == (Purpose::Conversation, Presence::Attended);
    if needs_model {
        for warning in setup.warnings(if has_repl { presence } else { Presence::Unattended }) {
            ask.warn(warning);
        }
    }
    let Setup { dirs, workspace, config, .. } = setup;
    for folder in &options.add_folders {
        workspace.add_folder(folder)?;
    }
    let policy = Sender::new(options.policy(&config, &workspace)?);
    let agenda = Agenda::new(ask.clone());
    agenda.follow(&config.hooks, &config.automations);
    let engine = Arc::new(Engine {
        egress: Egress::new(&dirs.ledger(), policy.subscribe()),
        agenda,
        config: Sender::new(config.into()),
        ollama: Mutex::default(),
        max_steps: options.max_steps.map_or(DEFAULT_MAX_STEPS, Into::into),
        dirs,
        ask,
        policy,
    });
    let project = Project::open(engine.clone(), workspace, options.no_sandbox, has_repl)?;
    let config = engine.config();
    if needs_model {
        if presence == Presence::Unattended
            && let Some(problem) = trifecta(&config, &engine.policy())
        {
            return Err(Error::usage(problem));
        }
        store::log::start(engine.dirs.logs());
    }

    let conversation = Conversation::start(&project, &options.resume)?;
    conversation.set_planning(options.plans);
    if let Some(name) = &options.agent {
        conversation.choose_agent(name)?;
    }
    let ceiling = engine.policy().ceiling;
    if options.auto_approve > Some(ceiling) {
        engine.ask.warn(format!("the managed policy lets nothing above {ceiling} run unasked"));
    }
    if needs_model {
        // With a person there, --local and the lack of a model are the front end's first business.
        if !options.local {
            conversation.start_model(options).await?;
        } else if !has_repl {
            conversation.go_local(options.model.as_ref(), options.effort).await?;
        }
        if conversation.model().is_none() && !has_repl {
            return Err(model::none_found(&config, engine.policy().airgap));
        }
    }
    if purpose == Purpose::Conversation {
        project.hub.apply(&config);
    } else {
        project.hub.learn(&config);
    }
    Ok((conversation, events))
}

impl Engine {
    /// The config as it is now. A reload replaces it.
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn watch_config(&self) -> Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    /// The policy as it is now. It must not be held across an `await`.
    pub fn policy(&self) -> Ref<'_, Policy> {
        self.policy.borrow()
    }

    /// Opens the gate to every tier, or closes it again.
    pub fn set_open(&self, open: bool) {
        self.policy.send_modify(|policy| {
            policy.open = open;
            // A gate that was open from the start has no earlier threshold to go back to.
            if !open && policy.threshold == Threshold::OPEN {
                policy.threshold = Threshold::UpTo(Tier::ReadOnly);
            }
        });
    }

    /// Switches between the two thresholds under which the sandbox's promise holds.
    pub fn step_threshold(&self) {
        let is_reading = self.policy().effective_threshold() == Threshold::UpTo(Tier::ReadOnly);
        let next = Threshold::UpTo(if is_reading { Tier::SideEffecting } else { Tier::ReadOnly });
        self.policy.send_modify(|policy| (policy.threshold, policy.open) = (next, false));
    }

    /// Publishes a skill's events. `payload` is JSON, or else text.
    pub fn fire(&self, skill: &Skill, payload: &str) -> Result<Fired> {
        if payload.len() > LARGEST_PAYLOAD {
            let problem = format!("a payload may be up to {} KiB", LARGEST_PAYLOAD >> 10);
            return Err(Error::usage(problem));
        }
        let as_text = || Value::from((!payload.trim().is_empty()).then_some(payload));
        let fields = json!({"skill": skill.name, "payload": payload.parse::<Value>().unwrap_or_else(|_| as_text())});
        let mut fired = Fired { events: Vec::new(), posted: Posted::default() };
        for topic in skill.topics() {
            fired.events.push(topic.to_string());
            let Posted { queued, dropped } =
                self.agenda.post(Notice::new(topic, "", fields.clone()).into());
            fired.posted.queued += queued;
            fired.posted.dropped += dropped;
        }
        Ok(fired)
    }
}
