//! Which session a conversation has open: a new one, an earlier one, or this one as it was.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
};

use tokio_util::sync::CancellationToken;

use super::{Conversation, Project};
use crate::{
    agent,
    error::{Error, Result},
    protocol::{CallView, Event},
    session::{CallRecord, Record, Session, Stored},
    sync::Locked,
    workspace::Workspace,
};

/// What the command line says to take up.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Resume {
    #[default]
    Nothing,
    Latest,
    Id(String),
    /// A person picks one.
    Picked,
}

/// A session, with what a conversation keeps only for as long as it has that one open.
pub(super) struct OpenSession {
    pub session: Arc<Session>,
    /// Read at the first turn, so that it costs the prompt nothing.
    system_prompt: OnceLock<String>,
    /// What the model is to be told at the start of its next turn.
    pub news: Mutex<BTreeSet<String>>,
    /// From its first turn in this process, until `session.end`.
    pub has_started: AtomicBool,
}

impl OpenSession {
    pub fn of(session: Arc<Session>) -> Arc<Self> {
        Arc::new(Self {
            session,
            system_prompt: OnceLock::new(),
            news: Mutex::default(),
            has_started: false.into(),
        })
    }
}

pub(super) fn to_start_with(resume: &Resume, project: &Project) -> Result<Session> {
    let (session_store, workspace) = (project.session_store(), &project.workspace);
    let root = workspace.root();
    match resume {
        Resume::Nothing | Resume::Picked => Ok(Session::new(&session_store.0, root)),
        Resume::Id(id) => resumed(&session_store.find(id)?, workspace),
        Resume::Latest => {
            let none =
                || Error::usage(format!("there is no session to continue in {}", root.display()));
            resumed(&session_store.latest(root)?.ok_or_else(none)?, workspace)
        }
    }
}

fn resumed(stored: &Stored, workspace: &Workspace) -> Result<Session> {
    let own = stored.workspace.display();
    // A folder that has been moved takes its sessions along.
    if own.to_string() != workspace.root().display().to_string() && stored.workspace.exists() {
        return Err(
            Error::usage(format!("that session belongs to {own}")).hint("Start there, or pass -C.")
        );
    }
    Session::resume(stored)
}

impl Conversation {
    pub(super) fn open_session(&self) -> Arc<OpenSession> {
        self.open_session.locked().clone()
    }

    pub fn session(&self) -> Arc<Session> {
        self.open_session().session.clone()
    }

    pub(super) fn system_prompt(&self) -> String {
        let read = || {
            agent::system_prompt(
                &self.project.workspace,
                &self.engine.policy(),
                &self.tool_context.ask,
            )
        };
        self.open_session().system_prompt.get_or_init(read).clone()
    }

    /// Something that the model should know at the start of its next turn.
    pub fn tell_model(&self, news: &str) {
        self.open_session().news.locked().insert(format!("[{news}]"));
    }

    /// Starts a new session. Rules, connections, the agent and the model stay.
    pub async fn clear(&self) -> Result<()> {
        let (chosen, agent) = (self.chosen_in_session()?, self.session().agent());
        self.enter(Session::new(&self.engine.dirs.sessions(), self.project.workspace.root())).await;
        if let Some(name) = agent {
            self.session().append_later(Record::Agent { name });
        }
        chosen.map_or(Ok(()), |(name, effort)| self.choose_model(&name, effort))
    }

    pub async fn resume(&self, stored: &Stored) -> Result<()> {
        self.enter(resumed(stored, &self.project.workspace)?).await;
        self.replay();
        self.chosen_in_session()?.map_or(Ok(()), |(name, effort)| self.use_model(&name, effort))
    }

    async fn enter(&self, session: Session) {
        self.end_session(&CancellationToken::new()).await;
        if let Err(error) = self.session().close() {
            self.tool_context.ask.warn(error.to_string());
        }
        self.tool_context.egress.attribute_to(session.id());
        self.gate.directions.locked().typed_urls.clear();
        *self.open_session.locked() = OpenSession::of(session.into());
    }

    /// Shows the end of the conversation again, and goes on in its mode.
    pub fn replay(&self) {
        let (transcript, ask) = (self.session().transcript(), &self.tool_context.ask);
        for record in transcript.latest() {
            match record {
                Record::Assistant(reply) => {
                    ask.emit(Event::Recalled(reply.text.clone()));
                    if let Some(why) = &reply.cut_short {
                        ask.warn(format!("that reply was cut short: {why}"));
                    }
                }
                Record::Result(call) | Record::Fetched(call) => {
                    ask.emit(Event::CallEnded(view(call).into()))
                }
                Record::Delegated { agent, call } => ask.emit(Event::CallEnded(
                    CallView { subagent: Some(agent.clone()), ..view(call) }.into(),
                )),
                other => {
                    if let Some(text) = other.users_words() {
                        ask.emit(Event::Said(text.into()));
                    }
                }
            }
        }
        self.resume_planning();
    }
}

fn view(call: &CallRecord) -> CallView {
    CallView {
        subagent: None,
        id: call.id.clone(),
        tool: call.tool.clone(),
        subject: call.subject.clone(),
        outcome: call.outcome,
        note: call.reason.clone(),
        excerpt: Vec::new(),
        whole: None,
        diff: None,
    }
}
