//! weir's live state, in three parts.
//!
//! The [`Engine`] is what the whole process shares. A [`Project`] is one workspace with its
//! sandbox, servers and rules. A [`Conversation`] is one exchange with a model in a project, and
//! several can run at once. Front ends call all three, even during a turn.

mod conversation;
mod listening;
mod project;
mod project_configs;
mod setup;
mod tasks;
mod trifecta;
mod trusting;
mod watch;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::{
    mpsc,
    watch::{Receiver, Ref, Sender},
};

#[cfg(any(test, fuzzing))]
pub use conversation::fuzz;
pub use conversation::{
    Conversation, QueuedWorkOutcome, ResumeChoice, ReviewTask, TurnPrompt, image_labels,
};
pub use project::Project;
pub use setup::{EngineOptions, Setup};
pub use tasks::{RunningTask, TaskOrder};
pub use trifecta::find_trifecta;
pub use watch::Signals;

use crate::{
    agent::Budget,
    config::{AutoApprove, Config},
    egress::Egress,
    error::{Error, Result},
    hooks::{AutomationQueue, HookEvent, QueuedCounts, Topic},
    model::{self, LocalOllama},
    policy::{AskReason, Policy},
    protocol::{Ask, Events},
    skills::Skill,
    store::{self, Dirs},
    types::Tier,
};

/// The largest payload with which a skill can be fired.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 10;
/// The name of the event that `weir run` gives an automation.
const RUN_EVENT: &str = "run";
const DEFAULT_MAX_STEPS: usize = 200;

/// Whether a person is there to answer questions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UserPresence {
    Attended,
    Unattended,
}

/// What weir has been started for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EnginePurpose {
    /// The REPL or a headless run.
    Conversation,
    /// `weir mcp serve`: turns without a REPL. MCP servers are connected once there is a task.
    Service,
    /// `weir mcp` and `weir policy`: there is no model, and a server is connected only on request.
    Management,
}

/// The state that every conversation of one process shares.
///
/// It has the config, the policy, the access to the network, and the queue of automations. The
/// config and the policy can change at any time, so they are published through watch channels.
pub struct Engine {
    pub dirs: Dirs,
    pub egress: Egress,
    pub automation_queue: Arc<AutomationQueue>,
    /// The channel for warnings and questions that belong to no conversation.
    ask: Ask,
    config: Sender<Arc<Config>>,
    policy: Sender<Policy>,
    /// The Ollama server that weir has started, if any, which stops when weir exits.
    ollama: Mutex<Option<Arc<LocalOllama>>>,
    max_steps: usize,
    budget: Arc<Budget>,
    /// The command of `--check`, which overrides the config's.
    check: Option<String>,
    appended_prompt: String,
    /// Why the `Setup` hooks are to run, until the first session has run them.
    setup_trigger: std::sync::Mutex<Option<&'static str>>,
}

/// The events that firing a skill published, and how much work they queued.
pub struct FiredSkill {
    pub events: Vec<String>,
    pub posted: QueuedCounts,
}

/// Starts an engine, its project and the user's conversation. It does not wait for MCP servers,
/// which connect in the background.
pub async fn start(
    setup: Setup,
    options: &EngineOptions,
    presence: UserPresence,
    purpose: EnginePurpose,
) -> Result<(Arc<Conversation>, Events)> {
    let (sender, events) = mpsc::unbounded_channel();
    // A background task's question waits until the user has time for it.
    let timeout = setup.config.policy.approval_timeout.filter(|_| options.inheritance.is_none());
    let ask = match presence {
        UserPresence::Attended => Ask::attended(sender, timeout),
        UserPresence::Unattended => Ask::unattended(sender),
    };
    let needs_model = purpose != EnginePurpose::Management;
    let has_repl = (purpose, presence) == (EnginePurpose::Conversation, UserPresence::Attended);
    if needs_model {
        let reader = if has_repl { presence } else { UserPresence::Unattended };
        for warning in setup.warnings(reader, options) {
            ask.warn(warning);
        }
    }
    let Setup { dirs, workspace, config, .. } = setup;
    for folder in &options.add_folders {
        workspace.add_folder(folder)?;
    }
    let policy = Sender::new(options.policy(&config, &workspace)?);
    let automation_queue = AutomationQueue::new(ask.clone());
    automation_queue.apply_config(&config.hooks, &config.automations);
    let engine = Arc::new(Engine {
        egress: Egress::new(&dirs.ledger(), policy.subscribe()),
        automation_queue,
        config: Sender::new(config.into()),
        ollama: Mutex::default(),
        max_steps: options.max_steps.map_or(DEFAULT_MAX_STEPS, Into::into),
        budget: match &options.inheritance {
            Some(inheritance) => inheritance.budget.clone(),
            None => Budget::new(options.budget).into(),
        },
        check: options.check.clone(),
        setup_trigger: options.setup_trigger.into(),
        appended_prompt: options.appended_prompt.clone().unwrap_or_default(),
        dirs,
        ask,
        policy,
    });
    let project = Project::open(engine.clone(), workspace, options.no_sandbox, has_repl)?;
    let config = engine.config();
    if needs_model {
        if presence == UserPresence::Unattended
            && let Some(problem) = find_trifecta(&config, &engine.policy())
        {
            return Err(Error::usage(problem));
        }
        store::log::start(engine.dirs.logs());
        // A REPL says this under its banner.
        if let Some(notice) =
            project.rulebook.describe_rules_of_other_agents().filter(|_| !has_repl)
        {
            engine.ask.warn(format!("{notice}; `weir policy rules` lists them"));
        }
    }

    let conversation = Conversation::start(&project, &options.resume)?;
    conversation.set_planning(options.plan_mode);
    if let Some(name) = &options.agent {
        conversation.choose_agent(name)?;
    }
    let maximum = engine.policy().managed_maximum;
    if options.auto_approve > Some(maximum) {
        engine.ask.warn(AskReason::ManagedMaximum(maximum).to_string());
    }
    let has_model_flags = options.model.is_some() || options.effort.is_some() || options.local;
    if needs_model && (has_model_flags || !options.defers_model) {
        // In the REPL, the front end deals with --local and with a missing model once it starts.
        if !options.local {
            conversation.set_initial_model(options).await?;
        } else if !has_repl {
            conversation.use_local_model(options.model.as_deref(), options.effort).await?;
        }
        if conversation.model().is_none() && !has_repl {
            return Err(model::no_model_error(&config, engine.policy().airgap));
        }
    }
    if purpose == EnginePurpose::Conversation {
        project.hub.apply_config(&config);
    } else {
        project.hub.register_servers(&config);
    }
    Ok((conversation, events))
}

/// Returns the event with which `weir run` passes `payload` to an automation.
pub fn event_of_run(payload: &str) -> Result<HookEvent> {
    let fields = json!({"payload": parse_payload(payload)?});
    Ok(HookEvent::new(Topic::Emitted(RUN_EVENT.into()), "", fields))
}

/// Parses a payload as JSON, or else takes it as text.
fn parse_payload(payload: &str) -> Result<Value> {
    if payload.len() > MAX_PAYLOAD_BYTES {
        let problem = format!("a payload may be up to {} KiB", MAX_PAYLOAD_BYTES >> 10);
        return Err(Error::usage(problem));
    }
    let as_text = || Value::from((!payload.trim().is_empty()).then_some(payload));
    Ok(payload.parse().unwrap_or_else(|_| as_text()))
}

impl Engine {
    /// Returns the current config. A reload replaces it.
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Returns the command that checks the model's changes. An empty `--check` turns it off.
    pub fn check_command(&self) -> Option<String> {
        self.check
            .clone()
            .or_else(|| self.config().check.clone())
            .filter(|command| !command.trim().is_empty())
    }

    /// Returns a receiver that sees each reload of the config.
    pub fn watch_config(&self) -> Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    /// Borrows the current policy. The borrow must not be held across an `await`.
    pub fn policy(&self) -> Ref<'_, Policy> {
        self.policy.borrow()
    }

    /// Lets every tier run without asking, or returns to the earlier `auto_approve`.
    pub fn set_approves_every_tier(&self, is_on: bool) {
        self.policy.send_modify(|policy| {
            policy.approves_every_tier = is_on;
            // After `--yolo` there is no earlier value to return to.
            if !is_on && policy.auto_approve == AutoApprove::OPEN {
                policy.auto_approve = AutoApprove::UpTo(Tier::ReadOnly);
            }
        });
    }

    /// Switches `auto_approve` between `read_only` and `side_effecting`, the two values at which
    /// the sandbox's guarantees apply.
    pub fn toggle_auto_approve(&self) {
        let is_reading =
            self.policy().effective_auto_approve() == AutoApprove::UpTo(Tier::ReadOnly);
        let next = AutoApprove::UpTo(if is_reading { Tier::SideEffecting } else { Tier::ReadOnly });
        self.set_auto_approve(next);
    }

    /// Sets the highest tier that runs without asking. The managed policy's maximum still holds.
    pub fn set_auto_approve(&self, next: AutoApprove) {
        self.policy.send_modify(|policy| {
            (policy.auto_approve, policy.approves_every_tier) = (next, false)
        });
    }

    /// Publishes a skill's events. `payload` is parsed as JSON, or else taken as text.
    pub fn fire(&self, skill: &Skill, payload: &str) -> Result<FiredSkill> {
        let payload = parse_payload(payload)?;
        let fields = json!({"skill": skill.name, "payload": payload});
        let mut fired = FiredSkill { events: Vec::new(), posted: QueuedCounts::default() };
        for topic in skill.topics() {
            fired.events.push(topic.to_string());
            let QueuedCounts { queued, dropped } =
                self.automation_queue.post(HookEvent::new(topic, "", fields.clone()).into());
            fired.posted.queued += queued;
            fired.posted.dropped += dropped;
        }
        Ok(fired)
    }
}
