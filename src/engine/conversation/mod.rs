//! One conversation with a model.

mod agents;
mod automations;
mod events;
mod mentions;
mod models;
mod named;
mod sessions;
#[cfg(test)]
mod tests;
mod turn;

use std::sync::{Arc, Mutex, OnceLock, Weak};

pub use automations::AgendaOutcome;
#[cfg(any(test, fuzzing))]
pub use mentions::fuzz;
pub use sessions::Resume;
pub use turn::Prompt;

use super::{Engine, Project};
use crate::{
    error::Result,
    gate::Gate,
    model::{Found, Model},
    session::Session,
    sync::Locked,
    tools::{Registry, ToolContext},
    workspace::Checkpoints,
};
use sessions::OpenSession;

/// One exchange with a model: its session, model, agent and plan mode, and the gate that its calls pass.
///
/// Each has its own receipts, ledger entries and record for undo, so several can take turns in a project at once.
/// `/clear` and `/resume` give a conversation another session.
pub struct Conversation {
    pub engine: Arc<Engine>,
    pub project: Arc<Project>,
    pub tool_context: Arc<ToolContext>,
    pub tools: Arc<Registry>,
    /// How its model was come by, if nobody named one.
    pub found: OnceLock<Found>,
    gate: Arc<Gate>,
    open_session: Mutex<Arc<OpenSession>>,
    model: Mutex<Option<Arc<Model>>>,
    /// What the user has said during a turn, for its next step.
    steering: Mutex<Vec<String>>,
    /// Nobody could shorten a message of its own that is too long.
    is_automatic: bool,
}

impl Conversation {
    /// Starts a conversation that is independent of the project's others. It has no model yet.
    pub fn start(project: &Arc<Project>, resume: &Resume) -> Result<Arc<Self>> {
        let session = sessions::to_start_with(resume, project)?;
        let checkpoints = Checkpoints::new(project.workspace.clone(), &project.engine.dirs);
        Ok(Self::new(project, session, checkpoints.into(), false))
    }

    fn new(
        project: &Arc<Project>,
        session: Session,
        checkpoints: Arc<Checkpoints>,
        is_automatic: bool,
    ) -> Arc<Self> {
        let engine = &project.engine;
        let ask = engine.ask.for_new_conversation();
        let egress = engine.egress.for_new_conversation(session.id());
        Arc::new_cyclic(|conversation: &Weak<Self>| {
            let tool_context = Arc::new(ToolContext {
                workspace: project.workspace.clone(),
                checkpoints: checkpoints.clone(),
                shell: project.shell.clone(),
                egress: egress.clone(),
                policy: engine.policy.subscribe(),
                ask: ask.clone(),
                subagents: conversation.clone(),
            });
            let gate = Gate::new(
                project.rulebook.clone(),
                ask,
                egress,
                project.cleared.clone(),
                engine.agenda.clone(),
                tool_context.clone(),
                checkpoints,
            );
            Self {
                engine: engine.clone(),
                project: project.clone(),
                tools: Registry::new(
                    &tool_context,
                    project.hub.clone(),
                    project.tool_settings.clone(),
                )
                .into(),
                tool_context,
                found: OnceLock::new(),
                gate: gate.into(),
                open_session: Mutex::new(OpenSession::of(session.into())),
                model: Mutex::default(),
                steering: Mutex::default(),
                is_automatic,
            }
        })
    }

    /// In plan mode, only read-only calls run.
    pub fn is_planning(&self) -> bool {
        self.gate.directions.locked().is_planning
    }

    pub fn set_planning(&self, is_on: bool) {
        self.gate.directions.locked().is_planning = is_on;
    }

    /// Ends the project's servers and jobs, and closes the session. The error is that of a session which the disk does not take.
    pub async fn shut_down(&self) -> Result<()> {
        self.project.shut_down().await;
        self.session().close()
    }
}
