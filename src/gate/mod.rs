//! The one path of every call: decide, ask, run, quarantine, record.

mod approval;
mod output;
mod tool;
mod wording;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use output::Output;
pub use tool::{Intent, Prepared, Tool};

use crate::{
    egress::{Cause, Egress},
    error::Result,
    event::{Arguments, Ask, CallView, Event, Origin, Outcome, Tier, ToolCall},
    policy::Policy,
    quarantine::{self, Admitted, Cleared},
    session::{CallRecord, Change, Record, Session},
    text,
};

pub struct Gate {
    policy: watch::Sender<Policy>,
    ask: Ask,
    egress: Egress,
    cleared: Mutex<Cleared>,
}

/// What the calls of one turn share.
pub struct Turn {
    pub agent: &'static str,
    pub session: Arc<Session>,
    pub cancel: CancellationToken,
    /// How many bytes of one result the conversation has room for.
    pub result_limit: usize,
    declined: Mutex<HashSet<String>>,
}

impl Turn {
    pub fn new(
        agent: &'static str,
        session: Arc<Session>,
        cancel: CancellationToken,
        result_limit: usize,
    ) -> Self {
        Self { agent, session, cancel, result_limit, declined: Mutex::default() }
    }
}

/// Proof that the gate let a call run. Only this module can make one.
pub struct Permit {
    gate: Arc<Gate>,
    turn: Arc<Turn>,
    call: ToolCall,
}

impl Permit {
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    pub fn cause(&self) -> Cause {
        Cause { cause: self.call.name.clone(), call: Some(self.call.id.clone()) }
    }

    /// Passes the gate again in the middle of the call, for something it did not reach at first.
    pub async fn extend(&self, intent: &Intent) -> Result<(), Output> {
        self.gate.approve(self, intent).await
    }
}

impl Gate {
    pub fn new(policy: watch::Sender<Policy>, ask: Ask, egress: Egress, cleared: Cleared) -> Self {
        Self { policy, ask, egress, cleared: Mutex::new(cleared) }
    }

    /// Whatever happens, the call has a result in the session when this returns. The error is the
    /// disk's, and the conversation has the result even then.
    pub async fn pass(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        tool: &dyn Tool,
    ) -> Result<Outcome> {
        let subject = match &call.arguments {
            Arguments::Valid(arguments) => text::clip(&tool.subject(arguments), 500).into_owned(),
            Arguments::Broken { .. } => String::new(),
        };
        self.ask.emit(Event::CallStarted { tool: call.name.clone(), subject: subject.clone() });
        let risk = tool.tier();
        let output = self.run(turn, call, tool).await.unwrap_or_else(|stopped| stopped);
        tracing::info!(tool = %text::clip(&call.name, 64), outcome = %output.outcome, "call");
        self.record(turn, call, subject, risk, output)
    }

    /// Takes in text that came with the user's message but that they did not type.
    pub fn admit_piped(&self, text: &str) -> Admitted {
        let admitted =
            quarantine::admit(text, Origin::Stdin, None, self.policy.borrow().quarantine);
        admitted.flags().iter().for_each(|flag| self.ask.emit(Event::Flagged(flag.clone())));
        admitted
    }

    async fn run(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        tool: &dyn Tool,
    ) -> Result<Output, Output> {
        let arguments = match &call.arguments {
            _ if turn.cancel.is_cancelled() => return Err(Output::not_started()),
            Arguments::Broken { why, .. } => return Err(Output::failed(format!("not run: {why}"))),
            Arguments::Valid(arguments) => arguments,
        };
        let permit = Permit { gate: self.clone(), turn: turn.clone(), call: call.clone() };
        let prepared = tool.prepare(arguments, turn).await?;
        self.approve(&permit, &prepared.intent).await?;
        prepared.run(permit).await
    }

    fn record(
        &self,
        turn: &Turn,
        call: &ToolCall,
        subject: String,
        risk: Option<Tier>,
        output: Output,
    ) -> Result<Outcome> {
        let excerpt = output.excerpt();
        let Output { text, origin, remark, outcome, note, diff } = output.within_limit(turn);
        let result =
            quarantine::admit(&text, origin, remark.as_deref(), self.policy.borrow().quarantine);
        let flags = result.flags().to_vec();
        let written = turn.session.append(Record::Result(CallRecord {
            id: call.id.clone(),
            tool: call.name.clone(),
            arguments: call.arguments.to_value(),
            subject: subject.clone(),
            risk,
            outcome,
            reason: note.clone().filter(|_| outcome != Outcome::Ok),
            change: diff.as_ref().map(|diff| Change {
                path: diff.path.clone(),
                added: diff.added(),
                removed: diff.removed(),
            }),
            result,
        }));
        self.ask.emit(Event::CallEnded(Box::new(CallView {
            tool: call.name.clone(),
            subject,
            outcome,
            note,
            excerpt,
            diff: diff.map(|diff| *diff),
        })));
        flags.into_iter().for_each(|flag| self.ask.emit(Event::Flagged(flag)));
        written.map(|()| outcome)
    }
}
