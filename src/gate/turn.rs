//! What the calls of one turn share.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use tokio_util::sync::CancellationToken;

use crate::{
    policy::{Actor, Role},
    session::Session,
};

pub struct Turn {
    pub role: Role,
    pub actor: Actor,
    pub session: Arc<Session>,
    pub cancel: CancellationToken,
    result_limit: AtomicUsize,
    pub(super) declined: Arc<Mutex<HashSet<String>>>,
    /// The user has said yes to a git command, and that covers the others of this turn.
    pub(super) may_use_git: AtomicBool,
    /// Held from before a call that may change something is prepared until its hooks have run, so that no
    /// other subagent outdates what it was prepared against.
    pub(super) changing: Arc<tokio::sync::Mutex<()>>,
}

impl Turn {
    pub fn new(
        role: Role,
        session: Arc<Session>,
        cancel: CancellationToken,
        result_limit: usize,
    ) -> Self {
        let (declined, changing) = Default::default();
        Self {
            role,
            actor: Actor::Model,
            session,
            cancel,
            result_limit: result_limit.into(),
            declined,
            may_use_git: false.into(),
            changing,
        }
    }

    pub fn acting_as(&self, actor: Actor) -> Self {
        Self {
            actor,
            ..self.for_subagent(self.role.clone(), self.session.clone(), self.result_limit())
        }
    }

    /// What the user has declined stays declined for it.
    pub fn for_subagent(&self, role: Role, session: Arc<Session>, result_limit: usize) -> Self {
        let (declined, changing) = (self.declined.clone(), self.changing.clone());
        Self {
            declined,
            changing,
            ..Self::new(role, session, self.cancel.child_token(), result_limit)
        }
    }

    /// How many bytes of one result the conversation has room for.
    pub fn result_limit(&self) -> usize {
        self.result_limit.load(Relaxed)
    }

    pub fn set_result_limit(&self, bytes: usize) {
        self.result_limit.store(bytes, Relaxed);
    }
}
