//! Chooses a conversation's agent, and runs its subagents.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{Conversation, review::GivenText};
use crate::{
    agent::{Agent, window},
    config::MAIN_AGENT,
    error::{Error, ErrorKind, Result},
    gate::{HOOK_TOOL_NAME, ToolOutput, Turn},
    hooks::ClaudeEvent,
    model::Model,
    policy::Role,
    session::{Record, Session, TurnEnding},
    text,
    tools::{SubagentRunner, SubagentTask},
    types::{Origin, Outcome},
};

/// How a subagent's work ended.
pub(super) struct SubagentReport {
    pub ending: TurnEnding,
    pub answer: String,
    /// Where the answer counts as coming from.
    pub origin: Origin,
    pub calls: usize,
}

impl Conversation {
    /// Returns the name of the agent in use. It is stored in the session, so that a resumed session
    /// has no more permissions than it had.
    pub fn agent_name(&self) -> String {
        self.session().agent().unwrap_or_else(|| MAIN_AGENT.into())
    }

    /// Returns the role of the agent in use. Fails if the config no longer has that agent.
    pub fn role(&self) -> Result<Role> {
        let agent = self.engine.config().agent(&self.agent_name());
        agent
            .map(Role::top_level)
            .map_err(|error| error.hint("Choose another with --agent or /agent."))
    }

    /// Uses this agent from the next turn on, without changing the model.
    pub(in crate::engine) fn choose_agent(&self, name: &str) -> Result<()> {
        let name = self.engine.config().agent(name)?.name.clone();
        if name != self.agent_name() {
            self.session().append_later(Record::Agent { name });
        }
        Ok(())
    }

    /// Uses this agent from the next turn on, with its model. If it has none and the previous agent
    /// had one, the config's model is used.
    pub fn switch_agent(&self, name: &str) -> Result<()> {
        let config = self.engine.config();
        let effort = self.model().and_then(|model| model.effort());
        let had_own_model = self.role().is_ok_and(|role| role.agent.model.is_some());
        let default_model = config.model.as_ref().filter(|_| had_own_model);
        if let Some(model) = config.agent(name)?.model.as_ref().or(default_model) {
            self.choose_model(model, effort)?;
        }
        self.choose_agent(name)
    }

    /// Runs a subagent in a session of its own. It gets `given` after its prompt.
    pub(super) async fn run_subagent(
        &self,
        parent: &Turn,
        role: &Role,
        prompt: String,
        given: Option<&GivenText>,
    ) -> SubagentReport {
        let root = self.project.workspace.root();
        let session = Arc::new(Session::for_subagent(&parent.session, &role.agent.name, root));
        let ended = self.run_subagent_turn(parent, role, &session, prompt, given).await;
        let ending = ended.unwrap_or_else(ending_for_error);
        let end = Record::End { time: Timestamp::now(), ending: ending.clone(), changed: None };
        self.warn_on_error(session.append(end));

        let receipt = session.receipt();
        let is_untrusted = session.conversation_facts().has_untrusted_content();
        let origin =
            if is_untrusted { Origin::Agent(role.agent.name.clone()) } else { Origin::Weir };
        let calls = receipt.calls.iter().filter(|(kind, _)| kind.tool != HOOK_TOOL_NAME);
        let calls = calls.map(|(_, count)| count).sum();
        SubagentReport { ending, answer: receipt.answer, origin, calls }
    }

    /// Runs a subagent's turn. Its calls are part of its parent's turn, so it shares the parent's
    /// gate, tools and checkpoint.
    async fn run_subagent_turn(
        &self,
        parent: &Turn,
        role: &Role,
        session: &Arc<Session>,
        prompt: String,
        given: Option<&GivenText>,
    ) -> Result<TurnEnding> {
        let config = self.engine.config();
        let model = match role.agent.model.as_ref().filter(|_| role.rule_scope().is_none()) {
            Some(name) => Model::new(name, config.effort, &config, &self.tool_context.egress)?,
            None => self.usable_model()?,
        };
        let instructed = parent.cancel.run_until_cancelled(self.with_instruction(role)).await;
        let instructed = instructed.ok_or_else(Error::interrupted)??;
        self.tool_context.shell.withhold(model.key_variables());
        session.append(Record::User {
            time: Timestamp::now(),
            text: prompt,
            attachment: None,
            images: Vec::new(),
        })?;
        let result_limit = window::result_limit(model.context_window());
        let turn = parent.for_subagent(role.clone(), session.clone(), result_limit);
        let name = role.agent.name_for_claude();
        let fields = serde_json::json!({"agent_id": session.id(), "agent_type": name});
        self.gate.run_claude_hooks(&turn, ClaudeEvent::SubagentStart, Some(name), fields).await;
        if let Some(given) = given {
            self.give_text(&turn, given, None).await?;
        }
        let ask = &self.tool_context.ask.in_background();
        let sections = || self.prompt_sections(&instructed, session);
        let agent = Agent { ask, steering: &Mutex::default(), ..self.agent(&model, &sections) };
        agent.run(&turn.into()).await
    }
}

impl SubagentRunner for Conversation {
    fn run<'a>(&'a self, parent: &'a Turn, task: SubagentTask) -> BoxFuture<'a, ToolOutput> {
        Box::pin(async move {
            let SubagentTask { agent, prompt } = task;
            let role = Role {
                agent: agent.unwrap_or_else(|| parent.role.agent.clone()),
                parent: Some(parent.role.agent.clone()),
            };
            let SubagentReport { ending, answer, origin, calls } =
                self.run_subagent(parent, &role, prompt, None).await;
            let calls = text::count(calls, "call");
            match ending {
                TurnEnding::Answered => ToolOutput::report(origin, answer).note(calls),
                TurnEnding::Stopped(why) => ToolOutput::report(origin, answer)
                    .remark(format!("It was stopped: {why}"))
                    .with_outcome(Outcome::Failed, why),
                TurnEnding::Failed(why) => ToolOutput::failed(why),
                TurnEnding::Interrupted => ToolOutput::interrupted(),
            }
        })
    }
}

/// Returns how a turn ends because of `error`.
pub(super) fn ending_for_error(error: Error) -> TurnEnding {
    match error.kind {
        ErrorKind::Interrupted => TurnEnding::Interrupted,
        ErrorKind::Declined | ErrorKind::OverBudget => TurnEnding::Stopped(error.to_string()),
        _ => TurnEnding::Failed(error.to_string()),
    }
}
