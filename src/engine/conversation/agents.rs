//! Which agent is in use, and its subagents.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::Conversation;
use crate::{
    agent::{Agent, window},
    config::MAIN_AGENT,
    error::{Error, Kind, Result},
    gate::{HOOK, Output, Turn},
    model::Model,
    policy::Role,
    session::{Record, Session, TurnEnding},
    text,
    tools::{Assignment, SubagentRunner},
    types::{Origin, Outcome},
};

impl Conversation {
    /// The session says which, so that a resumed one has no more rights than it had.
    pub fn agent_name(&self) -> String {
        self.session().agent().unwrap_or_else(|| MAIN_AGENT.into())
    }

    /// Fails for an agent that the config no longer has.
    pub fn role(&self) -> Result<Role> {
        let agent = self.engine.config().agent(&self.agent_name());
        agent.map(Role::of).map_err(|error| error.hint("Choose another with --agent or /agent."))
    }

    /// From the next turn on. It leaves the model as it is.
    pub(in crate::engine) fn choose_agent(&self, name: &str) -> Result<()> {
        self.engine.config().agent(name)?;
        if name != self.agent_name() {
            self.session().append_later(Record::Agent { name: name.into() });
        }
        Ok(())
    }

    /// With that agent's model, or away from the model of the one before.
    pub fn switch_agent(&self, name: &str) -> Result<()> {
        let (config, effort) =
            (self.engine.config(), self.model().and_then(|model| model.effort()));
        let had_own = self.role().is_ok_and(|role| role.own.model.is_some());
        let model = config.agent(name)?.model.clone().or(config.model.clone().filter(|_| had_own));
        model.map_or(Ok(()), |model| self.choose_model(&model, effort))?;
        self.choose_agent(name)
    }

    pub fn prompt_for(&self, role: &Role) -> String {
        let own = Some(&role.own.instruction).filter(|text| !text.is_empty());
        let own = own.map(|text| format!("\n# Your role\n\n{}\n", text::mask::apply(text)));
        let place = role.parent.as_ref().map(|_| "\nAnother agent has given you this task. Your last message is your report to it.\n");
        self.system_prompt() + &own.unwrap_or_default() + place.unwrap_or_default()
    }

    /// A subagent's calls are part of its parent's turn, so it shares that one's gate, tools and record for undo.
    async fn work_for(
        &self,
        parent: &Turn,
        role: &Role,
        session: &Arc<Session>,
        prompt: String,
    ) -> Result<TurnEnding> {
        let own = role.own.model.as_ref().filter(|_| role.scope().is_none());
        let model = match own {
            Some(name) => Model::new(
                name,
                self.engine.config().effort,
                &self.engine.config(),
                &self.tool_context.egress,
            )?,
            None => self.usable_model()?,
        };
        self.tool_context.shell.withhold(model.key_variables());
        session.append(Record::User { time: Timestamp::now(), text: prompt, attachment: None })?;
        let turn = parent.for_subagent(
            role.clone(),
            session.clone(),
            window::result_limit(model.context_window()),
        );
        let (ask, steering) = (&self.tool_context.ask.in_background(), &Mutex::default());
        Agent { ask, steering, ..self.agent(&model) }
            .run(&turn.into(), &self.prompt_for(role))
            .await
    }
}

impl SubagentRunner for Conversation {
    fn run<'a>(
        &'a self,
        parent: &'a Turn,
        Assignment { agent, prompt }: Assignment,
    ) -> BoxFuture<'a, Output> {
        Box::pin(async move {
            let role = Role {
                own: agent.unwrap_or_else(|| parent.role.own.clone()),
                parent: Some(parent.role.own.clone()),
            };
            let session = Arc::new(Session::under(
                &parent.session,
                &role.own.name,
                self.project.workspace.root(),
            ));
            let ending =
                self.work_for(parent, &role, &session, prompt).await.unwrap_or_else(ending_of);
            let end = Record::End { time: Timestamp::now(), ending: ending.clone(), changed: None };
            if let Err(error) = session.append(end) {
                self.tool_context.ask.warn(error.to_string());
            }

            let (receipt, is_tainted) = (session.receipt(), session.intake().is_tainted());
            let origin =
                if is_tainted { Origin::Agent(role.own.name.clone()) } else { Origin::Weir };
            match ending {
                TurnEnding::Answered => Output::report(origin, receipt.answer).note(text::count(
                    receipt
                        .calls
                        .iter()
                        .filter(|(kind, _)| kind.tool != HOOK)
                        .map(|(_, n)| n)
                        .sum(),
                    "call",
                )),
                TurnEnding::Stopped(why) => Output::report(origin, receipt.answer)
                    .remark(format!("It was stopped: {why}"))
                    .ending(Outcome::Failed, why),
                TurnEnding::Failed(why) => Output::failed(why),
                TurnEnding::Interrupted => Output::interrupted(),
            }
        })
    }
}

pub(super) fn ending_of(error: Error) -> TurnEnding {
    match error.kind {
        Kind::Interrupted => TurnEnding::Interrupted,
        _ => TurnEnding::Failed(error.to_string()),
    }
}
