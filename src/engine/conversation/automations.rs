//! Runs work that the user did not type: queued hooks and automations, and other programs'
//! requests.

use tokio_util::sync::CancellationToken;

use super::{Conversation, TurnPrompt, agents::ending_for_error};
use crate::{
    gate::Turn,
    hooks::{QueuedWork, WorkEnding},
    protocol::Event,
    session::{Receipt, Session, TurnEnding},
    text,
    types::Outcome,
};

/// How one piece of queued work ended.
pub enum QueuedWorkOutcome {
    Hooks(Vec<Outcome>),
    Automation(Box<Receipt>),
}

impl QueuedWorkOutcome {
    /// Returns how far the work got. `is_cancelled` says that it was told to stop.
    fn ending(&self, is_cancelled: bool) -> WorkEnding {
        let is_complete = match self {
            Self::Hooks(outcomes) => {
                !outcomes.is_empty() && outcomes.iter().all(|outcome| *outcome == Outcome::Ok)
            }
            Self::Automation(receipt) => receipt.ending == TurnEnding::Answered,
        };
        match self {
            _ if is_cancelled && !is_complete => WorkEnding::Interrupted,
            Self::Automation(receipt)
                if matches!(receipt.ending, TurnEnding::Failed(_)) && receipt.calls.is_empty() =>
            {
                WorkEnding::FailedWithoutEffect
            }
            _ => WorkEnding::Handled,
        }
    }
}

impl Conversation {
    /// Runs the hooks or the automation that an event has queued.
    pub async fn run_queued_work(
        &self,
        work: QueuedWork,
        cancel: &CancellationToken,
    ) -> QueuedWorkOutcome {
        let queue = &self.engine.automation_queue;
        let _running = queue.start(&work);
        let outcome = self.handle_event(&work, cancel).await;
        queue.finish(&work, outcome.ending(cancel.is_cancelled()));
        outcome
    }

    async fn handle_event(
        &self,
        work: &QueuedWork,
        cancel: &CancellationToken,
    ) -> QueuedWorkOutcome {
        let QueuedWork { event: notice, automation, .. } = work;
        let Some(automation) = automation else {
            let hooks = async |turn: &Turn| self.gate.run_hooks(turn, notice).await;
            return QueuedWorkOutcome::Hooks(
                self.run_hooks_between_turns(&notice.topic, cancel, hooks).await,
            );
        };
        let on = notice.topic.to_string();
        let (agent, prompt) = (&automation.agent, &automation.prompt);
        self.emit(Event::Automation { on, agent: agent.clone(), prompt: prompt.clone() });
        let attached = Some((text::json_line(&notice.payload), notice.origin()));
        let prompt = TurnPrompt { attached, ..TurnPrompt::typed(prompt.clone()) };
        QueuedWorkOutcome::Automation(self.run_automation(agent, prompt, cancel).await.into())
    }

    /// Runs one turn in a new conversation, which starts with this one's model and plan mode.
    ///
    /// It must not overlap a turn of this conversation, because the two share their checkpoints.
    /// They do that so that `/undo` can reach a job that the automation leaves running.
    pub async fn run_automation(
        &self,
        agent: &str,
        prompt: TurnPrompt,
        cancel: &CancellationToken,
    ) -> Receipt {
        let session =
            Session::for_automation(&self.engine.dirs.sessions(), self.project.workspace.root());
        let automation =
            Self::new(&self.project, session, self.tool_context.checkpoints.clone(), true);
        automation.set_planning(self.is_planning());
        let ready = async {
            if let Some(model) = self.model() {
                automation
                    .set_model(model.for_conversation(&automation.tool_context.egress).into());
            }
            automation.switch_agent(agent)?;
            cancel.run_until_cancelled(self.project.wait_for_servers(|_| true)).await.transpose()
        };
        let receipt = match ready.await {
            Ok(_) => automation.run_turn(prompt, cancel).await,
            Err(error) => automation.session().receipt().with_ending(ending_for_error(error)),
        };
        automation.end_session(cancel).await;
        self.warn_on_error(automation.session().close());
        automation.tool_context.egress.end_conversation();
        self.tool_context.egress.set_session(self.session().id());
        receipt
    }
}
