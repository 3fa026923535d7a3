//! Work that nobody typed: a fired skill, what is on the agenda, and another program's request.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Prompt, Runtime, agents::ending_of, conversation::Conversation};
use crate::{
    agenda::{Agenda, Due, Posted},
    config::Skill,
    error::{Error, Result},
    event::{Event, Notice, Outcome},
    gate::Turn,
    session::{Receipt, Session},
    sync::Locked,
    text,
};

pub const LARGEST_PAYLOAD: usize = 64 << 10;

pub struct Fired {
    pub events: Vec<String>,
    pub posted: Posted,
}

pub enum Attended {
    Hooks(Vec<Outcome>),
    Automation(Box<Receipt>),
}

impl Runtime {
    pub fn agenda(&self) -> &Agenda {
        &self.agenda
    }

    /// `payload` is JSON, or else text.
    pub fn fire(&self, skill: &Skill, payload: &str) -> Result<Fired> {
        if payload.len() > LARGEST_PAYLOAD {
            return Err(Error::usage(format!(
                "a payload may be up to {} KiB",
                LARGEST_PAYLOAD >> 10
            )));
        }
        let as_text = || Value::from((!payload.trim().is_empty()).then_some(payload));
        let fields = json!({"skill": skill.name, "payload": payload.parse::<Value>().unwrap_or_else(|_| as_text())});
        let mut fired = Fired { events: Vec::new(), posted: Posted::default() };
        for topic in skill.topics() {
            fired.events.push(topic.to_string());
            let Posted { queued, dropped } =
                self.agenda.post(Notice::new(topic, "", fields.clone()).into());
            fired.posted.queued += queued;
            fired.posted.dropped += dropped;
        }
        Ok(fired)
    }

    pub async fn attend_to(&self, due: Due, cancel: &CancellationToken) -> Attended {
        let (_running, Due { notice, automation, .. }) = (self.agenda.start(&due), due);
        let Some(automation) = automation else {
            let hooks = async |turn: &Turn| self.gate.run_hooks(turn, &notice).await;
            return Attended::Hooks(self.between_turns(&notice.topic, cancel, hooks).await);
        };
        let (on, agent) = (notice.topic.to_string(), automation.agent.clone());
        self.kit.ask.emit(Event::Automation { on, agent, prompt: automation.prompt.clone() });
        let attached = Some((text::json_line(&notice.payload), notice.origin()));
        let prompt = Prompt { attached, ..Prompt::typed(automation.prompt.clone()) };
        Attended::Automation(self.errand(&automation.agent, prompt, cancel).await.into())
    }

    /// One turn in a session of its own. The open conversation and its model are set aside meanwhile.
    pub async fn errand(&self, agent: &str, prompt: Prompt, cancel: &CancellationToken) -> Receipt {
        let session = Session::of_errand(&self.dirs.sessions(), self.workspace.root());
        let (model, typed_urls) = (self.model(), self.policy().typed_urls.clone());
        let own = self.open(Conversation::errand(session));
        let ready = async {
            self.switch_agent(agent)?;
            cancel.run_until_cancelled(self.wait_for_servers(|_| true)).await.transpose()
        };
        let receipt = match ready.await {
            Ok(_) => self.turn(prompt, cancel).await,
            Err(error) => self.session().receipt().ending_in(ending_of(error)),
        };
        self.end_session(cancel).await;
        self.open(own);
        *self.model.locked() = model;
        self.policy.send_modify(|policy| policy.typed_urls = typed_urls);
        receipt
    }
}
