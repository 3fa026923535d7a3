//! The one path of every call: decide, ask, run, quarantine, record.

mod approval;
mod output;
mod rulebook;
mod tool;
mod wording;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use tokio_util::sync::CancellationToken;

pub use output::Output;
pub use rulebook::Rulebook;
pub use tool::{Intent, Prepared, Tool};

use crate::{
    egress::{Cause, Egress},
    error::Result,
    event::{Arguments, Ask, CallView, Event, Origin, Outcome, Tier, ToolCall},
    policy::Reach,
    quarantine::{self, Admitted, Cleared},
    session::{CallRecord, Record, Session},
    text,
};

pub struct Gate {
    rulebook: Arc<Rulebook>,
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

#[derive(Debug, Clone, Copy)]
pub struct Passed {
    pub outcome: Outcome,
    pub tier: Option<Tier>,
}

/// Proof that the gate let a call run. Only this module can make one.
#[derive(Clone)]
pub struct Permit {
    gate: Arc<Gate>,
    turn: Arc<Turn>,
    call: Arc<ToolCall>,
    reach: Reach,
    is_approved: bool,
}

impl Permit {
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    pub fn cause(&self) -> Cause {
        Cause::of_call(&self.call)
    }

    /// What it was let through for.
    pub fn reach(&self) -> &Reach {
        &self.reach
    }

    /// Whether a person said yes to this very call.
    pub fn is_approved(&self) -> bool {
        self.is_approved
    }

    /// Passes the gate again in the middle of the call, for something it did not reach at first.
    pub async fn extend(&self, intent: Intent) -> Result<Self, Output> {
        self.gate.permit(&self.turn, &self.call, intent).await
    }

    /// For a background job, whose questions do not end with the turn that started it.
    pub fn outliving_the_turn(&self) -> Self {
        let Turn { agent, session, result_limit, .. } = &*self.turn;
        Self {
            turn: Turn::new(agent, session.clone(), CancellationToken::new(), *result_limit).into(),
            ..self.clone()
        }
    }
}

impl Gate {
    pub fn new(rulebook: Arc<Rulebook>, ask: Ask, egress: Egress, cleared: Cleared) -> Self {
        Self { rulebook, ask, egress, cleared: Mutex::new(cleared) }
    }

    /// Whatever happens, the call has a result in the session when this returns. The error is the
    /// disk's, and the conversation has the result even then.
    pub async fn pass(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        tool: &dyn Tool,
    ) -> Result<Passed> {
        let subject = match &call.arguments {
            Arguments::Valid(arguments) => text::clip(&tool.subject(arguments), 500).into_owned(),
            Arguments::Broken { .. } => String::new(),
        };
        self.ask.emit(Event::CallStarted { tool: call.name.clone(), subject: subject.clone() });
        let mut output = self.run(turn, call, tool).await.unwrap_or_else(|stopped| stopped);
        output.tier = output.tier.or(tool.tier());
        tracing::info!(tool = %text::clip(&call.name, 64), outcome = %output.outcome, "call");
        self.record(turn, call, subject, output)
    }

    /// Takes in text that came with the user's message but that they did not type.
    pub fn admit_piped(&self, text: &str) -> Admitted {
        let admitted =
            quarantine::admit(text, Origin::Stdin, None, self.rulebook.policy.borrow().quarantine);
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
        let Prepared { intent, preferred, action } = tool.prepare(arguments, turn).await?;
        let call = Arc::new(call.clone());
        let intent = preferred
            .into_iter()
            .find(|intent| self.runs_unasked(turn, &call, intent))
            .unwrap_or(intent);
        let (tier, access) = (
            intent.tier,
            if let Reach::Command(command) = &intent.reach { Some(command.access) } else { None },
        );
        let done = async { action(self.permit(turn, &call, intent).await?).await };
        let output = done.await.unwrap_or_else(|stopped| stopped);
        Ok(Output { tier: output.tier.or(Some(tier)), access: output.access.or(access), ..output })
    }

    fn record(
        &self,
        turn: &Turn,
        call: &ToolCall,
        subject: String,
        output: Output,
    ) -> Result<Passed> {
        let excerpt = output.excerpt();
        let Output { text, origin, remark, outcome, note, diff, changes, tier: risk, access } =
            output.within_limit(turn);
        let result = quarantine::admit(
            &text,
            origin,
            remark.as_deref(),
            self.rulebook.policy.borrow().quarantine,
        );
        let (flags, passed) = (result.flags().to_vec(), Passed { outcome, tier: risk });
        let written = turn.session.append(Record::Result(CallRecord {
            id: call.id.clone(),
            tool: call.name.clone(),
            arguments: call.arguments.to_value(),
            subject: subject.clone(),
            risk,
            outcome,
            reason: note.clone().filter(|_| outcome != Outcome::Ok),
            access,
            changes: changes.into(),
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
        written.map(|()| passed)
    }
}
