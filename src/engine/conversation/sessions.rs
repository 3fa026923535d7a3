//! Which conversation is open: a new one, an earlier one, or this one as it was.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
};

use tokio_util::sync::CancellationToken;

use super::Runtime;
use crate::{
    agent,
    error::{Error, Result},
    event::{CallView, Event},
    session::{CallRecord, Record, Session, Shelf, Stored},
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

pub(super) struct Conversation {
    pub session: Arc<Session>,
    /// Read at the first turn, so that it costs the prompt nothing.
    system_prompt: OnceLock<String>,
    pub news: Mutex<BTreeSet<String>>,
    /// From its first turn in this process, until `session.end`.
    pub has_started: AtomicBool,
    /// No front end has it open.
    pub is_errand: bool,
}

impl Conversation {
    fn of(session: Session) -> Self {
        let (system_prompt, news, has_started) = Default::default();
        Self { session: session.into(), system_prompt, news, has_started, is_errand: false }
    }

    pub fn errand(session: Session) -> Arc<Self> {
        Self { is_errand: true, ..Self::of(session) }.into()
    }

    pub fn start(resume: &Resume, shelf: &Shelf, workspace: &Workspace) -> Result<Arc<Self>> {
        let root = workspace.root();
        let session = match resume {
            Resume::Nothing | Resume::Picked => Session::new(&shelf.0, root),
            Resume::Id(id) => resumed(&shelf.find(id)?, workspace)?,
            Resume::Latest => {
                let none = || {
                    Error::usage(format!("there is no session to continue in {}", root.display()))
                };
                resumed(&shelf.latest(root)?.ok_or_else(none)?, workspace)?
            }
        };
        Ok(Self::of(session).into())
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

impl Runtime {
    pub(super) fn conversation(&self) -> Arc<Conversation> {
        self.conversation.locked().clone()
    }

    pub fn session(&self) -> Arc<Session> {
        self.conversation().session.clone()
    }

    pub fn shelf(&self) -> Shelf {
        Shelf(self.dirs.sessions())
    }

    pub(super) fn system_prompt(&self) -> String {
        let read = || agent::system_prompt(&self.workspace, &self.policy(), &self.kit.ask);
        self.conversation().system_prompt.get_or_init(read).clone()
    }

    /// Something that the model should know at the start of its next turn.
    pub fn tell_model(&self, news: &str) {
        self.conversation().news.locked().insert(format!("[{news}]"));
    }

    /// Starts a new conversation. Rules, connections, the agent and the model stay.
    pub async fn clear(&self) -> Result<()> {
        let (chosen, agent) = (self.chosen_in_session()?, self.session().agent());
        self.enter(Session::new(&self.dirs.sessions(), self.workspace.root())).await;
        agent.into_iter().for_each(|name| self.session().append_later(Record::Agent { name }));
        chosen.map_or(Ok(()), |(name, effort)| self.choose_model(&name, effort))
    }

    pub async fn resume(&self, stored: &Stored) -> Result<()> {
        self.enter(resumed(stored, &self.workspace)?).await;
        self.replay();
        self.chosen_in_session()?.map_or(Ok(()), |(name, effort)| self.use_model(&name, effort))
    }

    async fn enter(&self, session: Session) {
        self.end_session(&CancellationToken::new()).await;
        self.open(Conversation::of(session).into());
    }

    /// Returns the one that was open.
    pub(super) fn open(&self, conversation: Arc<Conversation>) -> Arc<Conversation> {
        self.session().close().err().inspect(|error| self.kit.ask.warn(error.to_string()));
        self.egress.attribute_to(conversation.session.id());
        self.policy.send_modify(|policy| policy.typed_urls.clear());
        std::mem::replace(&mut self.conversation.locked(), conversation)
    }

    /// Shows the end of the conversation again, and goes on in its mode.
    pub fn replay(&self) {
        let (transcript, ask) = (self.session().transcript(), &self.kit.ask);
        for record in transcript.latest() {
            match record {
                Record::Assistant(reply) => {
                    ask.emit(Event::Recalled(reply.text.clone()));
                    reply
                        .cut_short
                        .iter()
                        .for_each(|why| ask.warn(format!("that reply was cut short: {why}")));
                }
                Record::Result(call) | Record::Fetched(call) => {
                    ask.emit(Event::CallEnded(view(call).into()))
                }
                Record::Delegated { agent, call } => ask.emit(Event::CallEnded(
                    CallView { subagent: Some(agent.clone()), ..view(call) }.into(),
                )),
                other => other
                    .users_words()
                    .into_iter()
                    .for_each(|text| ask.emit(Event::Said(text.into()))),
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
