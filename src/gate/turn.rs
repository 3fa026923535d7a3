//! The state that the calls of one turn share.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use tokio_util::sync::CancellationToken;

use super::{StepSettings, edit_batch::BatchAnswer};
use crate::{
    hooks::{ClaudeTrigger, HookScope, ProgressLog},
    policy::{Actor, Role, Rule},
    session::Session,
};

/// The context of the calls that an agent makes in response to one message.
///
/// It says who makes the calls and where they are recorded, and remembers the user's answers so
/// far. A subagent, a hook or a call by the user gets a turn that is derived from the main one.
pub struct Turn {
    pub role: Role,
    pub actor: Actor,
    pub session: Arc<Session>,
    pub cancel: CancellationToken,
    /// What a workflow's tool step sets for its call, if the turn is for that call.
    pub step: Option<StepSettings>,
    /// Where the progress is kept, if the turn is part of a queued workflow.
    pub progress: Option<ProgressLog>,
    result_limit: AtomicUsize,
    /// The session of the conversation that the turn is part of, if it is a subagent's.
    top_session: Option<Arc<Session>>,
    /// The calls that the user has declined, which are denied without asking if they are repeated.
    pub(super) declined_calls: Arc<Mutex<HashSet<String>>>,
    pub(super) disallowed_by_skills: Arc<Mutex<Vec<SkillDenials>>>,
    /// What the user has answered about the edits of the present step.
    pub(super) batch_answers: Mutex<Vec<BatchAnswer>>,
    /// Whether the user has approved a git command, which covers the others in this turn.
    pub(super) is_git_approved: AtomicBool,
    /// Held from before a call that may change something is prepared until its hooks have run, so
    /// that no other subagent changes the state that the call was prepared against.
    pub(super) change_lock: Arc<tokio::sync::Mutex<()>>,
}

/// The deny rules that stand for the tools that a loaded skill disallows.
pub(super) struct SkillDenials {
    pub skill: String,
    pub rules: Vec<Rule>,
}

impl Turn {
    /// Creates a turn whose calls are made by the model.
    pub fn new(
        role: Role,
        session: Arc<Session>,
        cancel: CancellationToken,
        result_limit: usize,
    ) -> Self {
        Self {
            role,
            actor: Actor::Model,
            session,
            cancel,
            step: None,
            progress: None,
            result_limit: result_limit.into(),
            top_session: None,
            declined_calls: Arc::default(),
            disallowed_by_skills: Arc::default(),
            batch_answers: Mutex::default(),
            is_git_approved: false.into(),
            change_lock: Arc::default(),
        }
    }

    /// Derives a turn whose calls are made by `actor`.
    pub fn acting_as(&self, actor: Actor) -> Self {
        let turn = self.for_subagent(self.role.clone(), self.session.clone(), self.result_limit());
        Self { actor, ..turn }
    }

    /// Derives the turn for the commands that a skill embeds. They are approved like the model's, but
    /// what the skill disallows is about the model's own calls.
    pub fn for_commands_of_a_skill(&self) -> Self {
        Self { disallowed_by_skills: Arc::default(), ..self.acting_as(Actor::Model) }
    }

    /// Derives the turn for the call of a workflow's tool step.
    pub(super) fn for_step(&self, settings: StepSettings) -> Self {
        Self { step: Some(settings), ..self.acting_as(self.actor) }
    }

    /// Notes that a call is about to do something that a restart of its workflow must not repeat.
    pub(super) fn note_possible_effect(&self) {
        if let Some(progress) = self.progress.as_ref().filter(|_| self.actor == Actor::Model) {
            progress.set_unsettled(true);
        }
    }

    /// Returns the time limit that a workflow's step sets for its call.
    pub fn step_timeout(&self) -> Option<std::time::Duration> {
        self.step.as_ref()?.timeout
    }

    /// Derives a subagent's turn. Calls that the user has declined stay declined in it.
    pub fn for_subagent(&self, role: Role, session: Arc<Session>, result_limit: usize) -> Self {
        let turn = Self::new(role, session, self.cancel.child_token(), result_limit);
        Self {
            progress: self.progress.clone(),
            top_session: Some(self.top_session.as_ref().unwrap_or(&self.session).clone()),
            declined_calls: self.declined_calls.clone(),
            disallowed_by_skills: self.disallowed_by_skills.clone(),
            change_lock: self.change_lock.clone(),
            ..turn
        }
    }

    /// Whether the agent or the skill that a hook belongs to, if any, is in use in this turn.
    pub(super) fn is_in_scope_of(&self, trigger: &ClaudeTrigger) -> bool {
        match &trigger.scope {
            None => true,
            Some(HookScope::Agent(name)) => {
                let parent = self.role.parent.iter().filter(|_| trigger.event.guards());
                parent.chain([&self.role.agent]).any(|agent| agent.name == *name)
            }
            Some(HookScope::Skill(name)) => {
                let mut sessions = self.top_session.iter().chain([&self.session]);
                sessions.any(|session| session.transcript().skills_with_hooks.contains(name))
            }
        }
    }

    /// Returns how many bytes of one result the conversation has room for.
    pub fn result_limit(&self) -> usize {
        self.result_limit.load(Relaxed)
    }

    /// Updates the limit, once more is known about the model's context window.
    pub fn set_result_limit(&self, bytes: usize) {
        self.result_limit.store(bytes, Relaxed);
    }
}
