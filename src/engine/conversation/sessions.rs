//! Starts, resumes and replays the session that a conversation has open.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use tokio_util::sync::CancellationToken;

use super::{Conversation, Project};
use crate::{
    agent::{InstructionSources, LoadedInstructions, PromptFacts},
    error::{Error, Result},
    policy::Role,
    protocol::{CallView, Event},
    session::{PromptSection, Record, Session, StoredSession},
    sync::{Locked, blocking},
    workspace::Workspace,
};

/// Which earlier session the command line says to resume.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ResumeChoice {
    #[default]
    Nothing,
    Latest,
    Id(String),
    /// The user picks one from a list.
    Picked,
}

/// A session, with the state that a conversation keeps only while that session is open.
pub(super) struct OpenSession {
    pub session: Arc<Session>,
    /// The instruction files, read at the first turn so that they do not delay startup.
    instructions: Mutex<LoadedInstructions>,
    /// What to tell the model at the start of its next turn.
    pub pending_notes: Mutex<BTreeSet<String>>,
    /// True from the session's first turn in this process until `session.end`.
    pub has_started: AtomicBool,
}

impl OpenSession {
    /// Wraps a session that has had no turn in this process.
    pub fn new(session: Arc<Session>) -> Arc<Self> {
        Arc::new(Self {
            session,
            instructions: Mutex::default(),
            pending_notes: Mutex::default(),
            has_started: false.into(),
        })
    }
}

/// Returns the session that a new conversation starts with.
pub(super) fn initial_session(resume: &ResumeChoice, project: &Project) -> Result<Session> {
    let session_store = project.session_store();
    let workspace = &project.workspace;
    let root = workspace.root();
    match resume {
        ResumeChoice::Nothing | ResumeChoice::Picked => Ok(Session::new(&session_store.0, root)),
        ResumeChoice::Id(id) => resume_in_workspace(&session_store.find(id)?, workspace),
        ResumeChoice::Latest => {
            let none =
                || Error::usage(format!("there is no session to continue in {}", root.display()));
            resume_in_workspace(&session_store.latest(root)?.ok_or_else(none)?, workspace)
        }
    }
}

fn resume_in_workspace(stored: &StoredSession, workspace: &Workspace) -> Result<Session> {
    let folder = stored.workspace.display();
    // If the session's folder no longer exists, it may have been moved here.
    if folder.to_string() != workspace.root().display().to_string() && stored.workspace.exists() {
        let problem = format!("that session belongs to {folder}");
        return Err(Error::usage(problem).hint("Start there, or pass -C."));
    }
    Session::resume(stored)
}

impl Conversation {
    /// Returns the current session with its in-memory state.
    pub(super) fn open_session(&self) -> Arc<OpenSession> {
        self.open_session.locked().clone()
    }

    /// Returns the current session.
    pub fn session(&self) -> Arc<Session> {
        self.open_session().session.clone()
    }

    /// Returns the sections of the system prompt for the agent in `role` and its `session`, as they are now.
    pub fn prompt_sections(&self, role: &Role, session: &Session) -> Vec<PromptSection> {
        let (workspace, ask) = (&self.project.workspace, &self.tool_context.ask);
        let (open, check, policy) =
            (self.open_session(), self.engine.check_command(), self.engine.policy());
        let config = self.engine.config();
        let sources = InstructionSources {
            workspace,
            config: &config,
            path_rules: policy.path_rules_of_all_agents(),
            ask,
            gate: &self.gate,
        };
        let changed_by_jobs =
            std::mem::take(&mut *self.tool_context.shell.changed_by_jobs.locked());
        let facts = PromptFacts {
            workspace,
            policy: &policy,
            role,
            instructions: open.instructions.locked().sections(&sources, session, changed_by_jobs),
            appended: &self.engine.appended_prompt,
            has_sandbox: self.project.has_sandbox,
            is_attended: ask.is_attended(),
            check: check.as_deref(),
        };
        facts.sections()
    }

    /// Returns the names of the instruction files that the model has been given in this session,
    /// and of those that they have taken the place of.
    pub fn loaded_instructions(&self) -> (Vec<String>, Vec<String>) {
        self.prompt_sections(&self.role().unwrap_or_default(), &self.session());
        let open = self.open_session();
        let loaded = open.instructions.locked();
        (loaded.names.clone(), loaded.passed_over.clone())
    }

    /// Queues a note that the model gets at the start of its next turn.
    pub fn tell_model(&self, note: &str) {
        self.open_session().pending_notes.locked().insert(format!("[{note}]"));
    }

    /// Starts a new session, keeping the rules, the connections, the agent and the model.
    pub async fn clear(&self) -> Result<()> {
        let chosen = self.model_saved_in_session()?;
        let agent = self.session().agent();
        self.switch_session(initial_session(&ResumeChoice::Nothing, &self.project)?).await;
        if let Some(name) = agent {
            self.session().append_later(Record::Agent { name });
        }
        chosen.map_or(Ok(()), |(name, effort)| self.choose_model(&name, effort))
    }

    /// Switches to a saved session and to its model, and shows how it ended.
    pub async fn resume(&self, stored: &StoredSession) -> Result<()> {
        let (stored, workspace) = (stored.clone(), self.project.workspace.clone());
        let resumed = blocking(move || Ok(resume_in_workspace(&stored, &workspace)));
        self.switch_session(resumed.await.map_err(Error::wrap)??).await;
        self.replay();
        self.model_saved_in_session()?
            .map_or(Ok(()), |(name, effort)| self.use_model(&name, effort))
    }

    /// Goes on in a copy of the session, and leaves the original as it is.
    pub async fn fork(&self) -> Result<()> {
        let original = self.open_session();
        let typed_urls = self.gate.user_choices.locked().typed_urls.clone();
        let session = original.session.clone();
        let copy = blocking(move || Ok(session.fork())).await.map_err(Error::wrap)??;
        self.switch_session(copy).await;
        self.gate.user_choices.locked().typed_urls = typed_urls;
        self.open_session().pending_notes.locked().append(&mut original.pending_notes.locked());
        Ok(())
    }

    async fn switch_session(&self, session: Session) {
        self.end_session(&CancellationToken::new()).await;
        self.warn_on_error(self.session().close());
        self.tool_context.egress.set_session(session.id());
        self.tool_context.checkpoints.inherit_turns(&session);
        self.gate.user_choices.locked().typed_urls.clear();
        *self.open_session.locked() = OpenSession::new(session.into());
    }

    /// Shows the end of the conversation again, and restores its plan mode.
    pub fn replay(&self) {
        let transcript = self.session().transcript();
        for record in transcript.latest() {
            match record {
                Record::Assistant(reply) => {
                    self.emit(Event::EarlierReply(reply.text.clone()));
                    if let Some(why) = &reply.cut_short {
                        self.warn(format!("that reply was cut short: {why}"));
                    }
                }
                Record::Result(call) | Record::Fetched(call) | Record::Check(call) => {
                    self.emit(Event::CallEnded(call.view().into()));
                    if let Some(findings) = super::review::findings_in(call) {
                        self.emit(Event::EarlierReply(findings.into()));
                    }
                }
                Record::Delegated { agent, call } => {
                    let subagent = Some(agent.clone());
                    self.emit(Event::CallEnded(CallView { subagent, ..call.view() }.into()));
                }
                other => {
                    if let Some(text) = other.user_text() {
                        self.emit(Event::UserMessage(text.into()));
                    }
                }
            }
        }
        self.restore_plan_mode();
    }
}
