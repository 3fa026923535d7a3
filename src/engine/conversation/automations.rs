//! Work that nobody typed: what is on the agenda, and another program's request.

use tokio_util::sync::CancellationToken;

use super::{Conversation, Prompt, agents::ending_of};
use crate::{
    gate::Turn,
    hooks::QueuedWork,
    protocol::Event,
    session::{Receipt, Session},
    text,
    types::Outcome,
};

/// How one piece of work on the agenda has ended.
pub enum AgendaOutcome {
    Hooks(Vec<Outcome>),
    Automation(Box<Receipt>),
}

impl Conversation {
    /// Runs the hooks or the automation that an event has queued.
    pub async fn attend_to(&self, due: QueuedWork, cancel: &CancellationToken) -> AgendaOutcome {
        let (_running, QueuedWork { notice, automation, .. }) =
            (self.engine.agenda.start(&due), due);
        let Some(automation) = automation else {
            let hooks = async |turn: &Turn| self.gate.run_hooks(turn, &notice).await;
            return AgendaOutcome::Hooks(self.between_turns(&notice.topic, cancel, hooks).await);
        };
        let (on, agent) = (notice.topic.to_string(), automation.agent.clone());
        self.tool_context.ask.emit(Event::Automation {
            on,
            agent,
            prompt: automation.prompt.clone(),
        });
        let attached = Some((text::json_line(&notice.payload), notice.origin()));
        let prompt = Prompt { attached, ..Prompt::typed(automation.prompt.clone()) };
        AgendaOutcome::Automation(
            self.run_automation(&automation.agent, prompt, cancel).await.into(),
        )
    }

    /// Runs one turn in a further conversation, which starts with this one's model and plan mode.
    ///
    /// It must not overlap a turn of this one: they share the record for undo, so that `/undo` can reach a job that it leaves running.
    pub async fn run_automation(
        &self,
        agent: &str,
        prompt: Prompt,
        cancel: &CancellationToken,
    ) -> Receipt {
        let session =
            Session::of_automation(&self.engine.dirs.sessions(), self.project.workspace.root());
        let automation =
            Self::new(&self.project, session, self.tool_context.checkpoints.clone(), true);
        automation.set_planning(self.is_planning());
        let ready = async {
            if let Some(model) = self.model() {
                automation
                    .take_up_model(model.for_conversation(&automation.tool_context.egress).into());
            }
            automation.switch_agent(agent)?;
            cancel.run_until_cancelled(self.project.wait_for_servers(|_| true)).await.transpose()
        };
        let receipt = match ready.await {
            Ok(_) => automation.turn(prompt, cancel).await,
            Err(error) => automation.session().receipt().ending_in(ending_of(error)),
        };
        automation.end_session(cancel).await;
        if let Err(error) = automation.session().close() {
            self.tool_context.ask.warn(error.to_string());
        }
        automation.tool_context.egress.end_conversation();
        self.tool_context.egress.attribute_to(self.session().id());
        receipt
    }
}
