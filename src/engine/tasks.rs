//! Runs a task beside the user's conversation, in an engine of its own.
//!
//! A task's copy has its own config, sandbox and rules about paths, so it cannot share the user's
//! engine. It shares the budget, follows the user's policy, and asks through the user's queue.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Conversation, EngineOptions, EnginePurpose, ResumeChoice, Setup, TurnPrompt, UserPresence,
};
use crate::{
    agent::Budget,
    config::MAIN_AGENT,
    error::{Error, Result},
    policy::{Policy, Rule},
    protocol::{Ask, Choice, ConversationId, Event, Events, Form, PendingQuestion, RuleLifetime},
    session::{Receipt, TurnEnding},
    sync::{Locked, blocking},
    types::Usage,
    workspace::{ClaimedTask, TaskRecord, Workspace},
};

/// What a task's engine gets from the engine that starts it.
#[derive(Debug)]
pub struct Inheritance {
    pub(super) budget: Arc<Budget>,
    pub(super) rules: Vec<Rule>,
}

/// A turn of a task that this process runs, or is about to.
pub struct RunningTask {
    pub task: ClaimedTask,
    pub cancel: CancellationToken,
    is_asking: AtomicBool,
    /// What the turn has used so far.
    usage: Mutex<Usage>,
    /// The id that its questions carry.
    asks_as: Mutex<Option<ConversationId>>,
    /// Its conversation, for as long as that can take a message.
    conversation: Mutex<Weak<Conversation>>,
}

/// A request to run one turn in each of some tasks, side by side.
pub struct TaskOrder {
    pub tasks: Vec<Arc<RunningTask>>,
    pub prompt: String,
    pub is_from_user: bool,
}

/// The tasks that a REPL runs in the background.
#[derive(Default)]
pub struct BackgroundTasks {
    /// It is set by the front end that runs the tasks.
    pub orders: OnceLock<mpsc::UnboundedSender<TaskOrder>>,
    pub running: Mutex<HashMap<String, Weak<RunningTask>>>,
}

impl BackgroundTasks {
    /// Returns the task of this name, if this process runs it.
    pub fn find(&self, name: &str) -> Option<Arc<RunningTask>> {
        self.running.locked().get(name)?.upgrade()
    }

    /// Interrupts the task whose questions carry the id `asker`, or with `None` every task.
    pub fn interrupt(&self, asker: Option<ConversationId>) {
        for running in self.running.locked().values().filter_map(Weak::upgrade) {
            if asker.is_none() || asker == *running.asks_as.locked() {
                running.cancel.cancel();
            }
        }
    }
}

impl RunningTask {
    /// Prepares a turn of `task`, which `cancel` interrupts.
    pub fn new(task: ClaimedTask, cancel: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            task,
            cancel,
            is_asking: false.into(),
            usage: Mutex::default(),
            asks_as: Mutex::default(),
            conversation: Mutex::default(),
        })
    }

    /// Whether it waits for the user's answer.
    pub fn is_asking(&self) -> bool {
        self.is_asking.load(Relaxed)
    }

    /// Returns what the turn has used so far.
    pub fn usage(&self) -> Usage {
        *self.usage.locked()
    }

    /// Passes a message to the turn, after its current step. Returns false if it cannot take one.
    pub fn steer(&self, text: &str) -> bool {
        let conversation = self.conversation.locked().upgrade();
        conversation.map(|conversation| conversation.steer(text.into())).is_some()
    }

    /// Passes the task's questions and warnings to the user, under the task's name.
    async fn relay(&self, events: &mut Events, ask: &Ask) -> Infallible {
        while let Some(addressed) = events.recv().await {
            self.relay_event(addressed.event, ask).await;
        }
        std::future::pending().await
    }

    async fn relay_event(&self, event: Event, ask: &Ask) {
        let name = format!("task {}", self.task.name);
        match event {
            Event::Replied(usage) => *self.usage.locked() += usage,
            Event::Warning(text) => ask.warn(format!("{name}: {text}")),
            Event::Flagged(flag) => {
                ask.warn(format!("{name}: quarantine: {flag}").replace('\n', " "))
            }
            Event::Question(PendingQuestion { question, reply }) => {
                let mut question = Arc::unwrap_or_clone(question);
                match question.heading.first_mut() {
                    Some(first) => *first = format!("{name}: {first}"),
                    None => question.heading.push(name),
                }
                self.pass_answer(reply, async { Some(ask.ask(question).await) }).await;
            }
            Event::Choice(choice, reply) => {
                let choice = Arc::unwrap_or_clone(choice);
                let message = format!("{name}: {}", choice.message);
                self.pass_answer(reply, ask.choose(Choice { message, ..choice })).await;
            }
            Event::Form(form, reply) => {
                let Some(form) = Arc::into_inner(form) else { return };
                let form = Form { message: format!("{name}: {}", form.message), ..form };
                self.pass_answer(reply, async { Some(ask.fill_in(form).await) }).await;
            }
            _ => {}
        }
    }

    async fn pass_answer<T>(
        &self,
        mut reply: oneshot::Sender<T>,
        answer: impl Future<Output = Option<T>>,
    ) {
        self.is_asking.store(true, Relaxed);
        let answer = tokio::select! {
            biased;
            () = reply.closed() => None,
            () = self.cancel.cancelled() => None,
            answer = answer => answer,
        };
        self.is_asking.store(false, Relaxed);
        if let Some(answer) = answer {
            drop(reply.send(answer));
        }
    }
}

impl Conversation {
    /// Runs one turn of a task, in its latest session, and then stops all that the turn has
    /// started. A failure is reported in the receipt, and in the task's journal.
    pub async fn run_task(&self, running: &Arc<RunningTask>, prompt: TurnPrompt) -> Receipt {
        let ask = self.tool_context.ask.for_task();
        *running.asks_as.locked() = ask.conversation();
        let task = &running.task;
        for warning in &task.warnings {
            ask.warn(format!("task {}: {warning}", task.name));
        }
        let receipt = self.try_to_run_task(running, prompt, &ask).await.unwrap_or_else(|error| {
            let ending = if running.cancel.is_cancelled() {
                TurnEnding::Interrupted
            } else {
                TurnEnding::Failed(error.to_string())
            };
            drop(task.record(&TaskRecord::TurnEnded {
                ending: ending.clone(),
                check: None,
                usage: Usage::default(),
            }));
            Receipt::default().with_ending(ending)
        });
        let to_measure = running.clone();
        if let Ok(Err(error)) = blocking(move || Ok(to_measure.task.measure())).await {
            ask.warn(error.to_string());
        }
        receipt
    }

    async fn try_to_run_task(
        &self,
        running: &RunningTask,
        prompt: TurnPrompt,
        ask: &Ask,
    ) -> Result<Receipt> {
        let setup =
            Setup::for_task(&running.task, self.engine.config().source.clone(), &self.engine.dirs)?;
        let session = running.task.read_history()?.session;
        let session = session.filter(|id| self.project.session_store().find(id).is_ok());
        let policy = self.engine.policy().clone();
        let options = self.options_for_task(session, &policy, &setup.workspace)?;
        let presence =
            if ask.is_attended() { UserPresence::Attended } else { UserPresence::Unattended };
        let (conversation, mut events) =
            Box::pin(super::start(setup, &options, presence, EnginePurpose::Conversation)).await?;
        // The user has seen the warnings about the config already.
        while events.try_recv().is_ok() {}
        *running.conversation.locked() = Arc::downgrade(&conversation);
        let receipt = tokio::select! {
            biased;
            never = self.pass_policy_to(&conversation, policy) => match never {},
            never = running.relay(&mut events, ask) => match never {},
            receipt = Box::pin(conversation.run_as_task(prompt, running)) => receipt,
        };
        let closed = conversation.shut_down().await;
        conversation.project.shell.release();
        while let Ok(addressed) = events.try_recv() {
            running.relay_event(addressed.event, ask).await;
        }
        closed.and(receipt)
    }

    fn options_for_task(
        &self,
        session: Option<String>,
        policy: &Policy,
        copy: &Workspace,
    ) -> Result<EngineOptions> {
        let engine = &self.engine;
        let mut options = EngineOptions {
            plan_mode: self.is_planning(),
            auto_approve: Some(policy.effective_auto_approve()),
            airgap: policy.airgap,
            allow_trifecta: policy.allow_trifecta,
            no_sandbox: !self.project.has_sandbox,
            max_steps: engine.max_steps.try_into().ok(),
            check: engine.check.clone(),
            appended_prompt: Some(engine.appended_prompt.clone()),
            inheritance: Some(Inheritance {
                budget: engine.budget.clone(),
                rules: session_rules(policy, copy),
            }),
            ..EngineOptions::default()
        };
        if let Some(id) = session {
            options.resume = ResumeChoice::Id(id);
        } else {
            options.agent = Some(self.agent_name()).filter(|name| name != MAIN_AGENT);
        }
        let model = self.usable_model()?;
        (options.model, options.effort) = (Some(model.name().to_string()), model.effort());
        Ok(options)
    }

    /// Makes each change of this conversation's policy in a task's too. What the user has allowed
    /// in the task alone stays as it is.
    async fn pass_policy_to(&self, task: &Self, mut last: Policy) -> Infallible {
        let copy = &task.project.workspace;
        let mut watched = self.engine.policy.subscribe();
        loop {
            let now = watched.borrow_and_update().clone();
            let (old_rules, new_rules) = (session_rules(&last, copy), session_rules(&now, copy));
            task.engine.policy.send_modify(|policy| {
                if now.effective_auto_approve() != last.effective_auto_approve() {
                    policy.auto_approve = now.effective_auto_approve();
                }
                policy.allow_trifecta = now.allow_trifecta;
                policy.rules.retain(|rule| !old_rules.contains(rule));
                policy.rules.extend(new_rules);
            });
            if now.airgap != last.airgap {
                drop(task.project.set_airgap(now.airgap));
            }
            if now.rules != last.rules
                && let Err(error) = task.project.rulebook.reload_saved()
            {
                task.tool_context.ask.warn(error.to_string());
            }
            last = now;
            if watched.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Runs the turn as a headless run would, with the messages that came too late to steer it.
    async fn run_as_task(&self, prompt: TurnPrompt, running: &RunningTask) -> Result<Receipt> {
        let cancel = &running.cancel;
        let servers = self.project.wait_for_servers(|_| true);
        cancel.run_until_cancelled(servers).await.ok_or_else(Error::interrupted)??;
        let mut receipt = self.run_turn(prompt, cancel).await;
        while let late @ [_, ..] = &self.take_steering()[..]
            && !cancel.is_cancelled()
        {
            receipt = self.run_turn(TurnPrompt::typed(late.join("\n\n")), cancel).await;
        }
        *running.conversation.locked() = Weak::new();
        self.end_session(cancel).await;
        while !cancel.is_cancelled()
            && let Some(work) = self.project.take_queued_work()
        {
            self.run_queued_work(work, cancel).await;
        }
        Ok(receipt)
    }
}

/// Returns the rules that are in no file, and that a task in `copy` would therefore lack.
fn session_rules(policy: &Policy, copy: &Workspace) -> Vec<Rule> {
    let is_unsaved = |rule: &&Rule| rule.lifetime == RuleLifetime::Session && !rule.is_configured();
    let mut rules = policy.rules.iter().filter(is_unsaved).cloned().collect();
    copy.extend_rules_to_copy(&mut rules);
    rules
}
