//! The one path of every call: decide, ask, run, quarantine, record.

mod approval;
mod changes;
mod hooks;
mod output;
mod rulebook;
mod tool;
mod turn;
mod wording;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

pub use changes::Following;
pub use hooks::{HOOK, HookRun, HookShell};
pub use output::Output;
pub use rulebook::{Rulebook, managed_rules};
pub use tool::{Intent, Prepared, Tool};
pub use turn::Turn;

use crate::{
    agenda::Agenda,
    config::Tag,
    egress::{Cause, Egress},
    error::Result,
    event::{Arguments, Ask, CallView, Event, Origin, Outcome, Tier, ToolCall},
    policy::{Actor, Reach, Rule, Source, Target},
    quarantine::{self, Admitted, Cleared},
    session::{CallRecord, Record},
    text,
    workspace::{Checkpoints, Tracking},
};
use hooks::Heard;
use output::Parts;

pub struct Gate {
    rulebook: Arc<Rulebook>,
    ask: Ask,
    egress: Egress,
    cleared: Mutex<Cleared>,
    agenda: Arc<Agenda>,
    shell: Arc<dyn HookShell>,
    checkpoints: Arc<Checkpoints>,
    consulting: tokio::sync::Mutex<()>,
    /// Held while a call or a hook runs that may change files, so that each change is told of under its own call.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Debug, Clone, Copy)]
pub struct Passed {
    pub outcome: Outcome,
    pub tier: Option<Tier>,
}

/// A call that is over, and is yet to be recorded.
#[must_use]
pub struct Ended<'a> {
    call: &'a ToolCall,
    subject: String,
    caution: Option<String>,
    output: Output,
    /// Those that ran after it.
    hooks: Vec<Heard>,
}

impl Ended<'_> {
    /// For the user. The model gets it only through [`Gate::record`].
    pub fn text(&self) -> &str {
        &self.output.0.text
    }

    pub fn is_ok(&self) -> bool {
        self.output.0.outcome == Outcome::Ok
    }

    /// For a call whose work is done once it has passed.
    pub fn resulting_in(self, output: Output) -> Self {
        let tier = self.output.0.tier;
        Self { output: output.with(|parts| parts.tier = tier), ..self }
    }

    pub fn remark(self, remark: String) -> Self {
        Self { output: self.output.remark(remark), ..self }
    }
}

/// Who made a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Model,
    User,
}

/// Proof that the gate let a call run. Only this module can make one.
#[derive(Clone)]
pub struct Permit {
    gate: Arc<Gate>,
    turn: Arc<Turn>,
    call: Arc<ToolCall>,
    reach: Reach,
    is_approved: bool,
    tracking: Option<Tracking>,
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

    /// Makes a yes last until weir ends, as a rule that the user can see and revoke.
    pub fn allow_for_the_session(&self, target: Target) {
        let rule = Rule { agent: self.turn.role.scope(), ..Rule::allow(target, Source::Answer) };
        let is_known = self.gate.rulebook.rules().iter().any(|known| known.target == rule.target);
        if self.is_approved && !is_known {
            // Only saving a rule can fail, and this one is not saved.
            drop(self.gate.rulebook.add(rule));
        }
    }

    /// Goes on following the call's changes once it has returned, for a background job.
    pub async fn follow_further(&self) -> Result<Option<Following>, Output> {
        self.gate.follow(self).await
    }

    /// For a background job, whose questions do not end with the turn that started it.
    pub fn outliving_the_turn(&self) -> Self {
        let Turn { role, session, .. } = &*self.turn;
        Self {
            turn: Turn::new(
                role.clone(),
                session.clone(),
                CancellationToken::new(),
                self.turn.result_limit(),
            )
            .into(),
            ..self.clone()
        }
    }
}

impl Gate {
    pub fn new(
        rulebook: Arc<Rulebook>,
        ask: Ask,
        egress: Egress,
        cleared: Cleared,
        agenda: Arc<Agenda>,
        shell: Arc<dyn HookShell>,
        checkpoints: Arc<Checkpoints>,
    ) -> Self {
        let (consulting, writing) = Default::default();
        Self {
            rulebook,
            ask,
            egress,
            cleared: Mutex::new(cleared),
            agenda,
            shell,
            checkpoints,
            consulting,
            writing,
        }
    }

    /// Several calls may be here at once. Each must then go through [`Self::after`], and be recorded.
    pub async fn pass<'a>(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &'a ToolCall,
        tool: &dyn Tool,
    ) -> Ended<'a> {
        let subject = match &call.arguments {
            Arguments::Valid(arguments) => text::clip(&tool.subject(arguments), 500).into_owned(),
            Arguments::Broken { .. } => String::new(),
        };
        let (id, name) = (call.id.clone(), call.name.clone());
        self.ask.emit(Event::CallStarted { id, tool: name, subject: subject.clone() });
        let (output, caution) =
            self.run(turn, call, tool).await.unwrap_or_else(|stopped| (stopped, None));
        let output = output.with(|parts| parts.tier = parts.tier.or(tool.tier()));
        tracing::info!(tool = %text::clip(&call.name, 64), outcome = %output.0.outcome, "call");
        Ended { call, subject, caution, output, hooks: Vec::new() }
    }

    /// Takes in text that is no call's result, and that the user did not type.
    pub fn admit(&self, text: &str, origin: Origin) -> Admitted {
        let admitted =
            quarantine::admit(text, origin, None, self.rulebook.policy.borrow().quarantine);
        admitted.flags().iter().for_each(|flag| self.ask.emit(Event::Flagged(flag.clone())));
        admitted
    }

    async fn run(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        tool: &dyn Tool,
    ) -> Result<(Output, Option<String>), Output> {
        let arguments = match &call.arguments {
            _ if turn.cancel.is_cancelled() => return Err(Output::not_started()),
            Arguments::Broken { why, .. } => return Err(Output::failed(format!("not run: {why}"))),
            Arguments::Valid(arguments) => arguments,
        };
        self.before(turn, call).await?;
        let prepared = tool.prepare(arguments, turn).await?;
        Ok(self.carry_out(turn, call, prepared, tool.tier() > Some(Tier::ReadOnly)).await)
    }

    async fn carry_out(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        Prepared { intent, preferred, action }: Prepared,
        may_write: bool,
    ) -> (Output, Option<String>) {
        let call = Arc::new(call.clone());
        let intent = preferred
            .into_iter()
            .find(|intent| self.runs_unasked(turn, &call, intent))
            .unwrap_or(intent);
        let (tier, access) = (
            intent.tier,
            if let Reach::Command(command) = &intent.reach { Some(command.access) } else { None },
        );
        let (is_sensitive, caution) =
            (intent.reach.is_tagged(Tag::Sensitive), intent.caution.clone());
        let done = async {
            let permit = self.permit(turn, &call, intent).await?;
            let _alone = if may_write { Some(self.writing.lock().await) } else { None };
            let following = self.follow(&permit).await?;
            let output = match turn.cancel.is_cancelled() {
                true => Output::not_started(),
                false => action(permit).await.unwrap_or_else(|stopped| stopped),
            };
            Ok(match following {
                Some(following) => output.changes(following.end(&self.ask).await),
                None => output,
            })
        };
        let output = done.await.unwrap_or_else(|stopped| stopped).with(|parts| {
            (parts.tier, parts.access) = (parts.tier.or(Some(tier)), parts.access.or(access));
            parts.sensitive = is_sensitive && parts.origin.is_outside();
        });
        (output, caution)
    }

    async fn follow(&self, permit: &Permit) -> Result<Option<Following>, Output> {
        let Some(tracking) = permit.tracking else { return Ok(None) };
        Following::begin(&self.checkpoints, tracking, &permit.turn.cancel).await.map(Some)
    }

    /// Whatever happens, the call has a result in the session when this returns. The error is the
    /// disk's, and the conversation has the result even then.
    pub fn record(&self, turn: &Turn, mut ended: Ended<'_>, caller: Caller) -> Result<Passed> {
        let hooks = std::mem::take(&mut ended.hooks);
        let (mut record, view) = self.describe(turn, ended);
        self.ask.emit(Event::CallEnded(view.into()));
        for heard in hooks {
            if let (Outcome::Failed, said) = self.record_hook(turn, heard) {
                record.result.append("A hook of the user's failed after this call:", said);
                record.sensitive = true;
            }
        }
        record.result.flags().iter().for_each(|flag| self.ask.emit(Event::Flagged(flag.clone())));
        let passed = Passed { outcome: record.outcome, tier: record.risk };
        if caller == Caller::Model {
            turn.session.note_egress(self.egress.take_finished());
        }
        let written = turn.session.append(match caller {
            Caller::Model => Record::Result(record),
            Caller::User => Record::Fetched(record),
        });
        written.map(|()| passed)
    }

    /// For the session, and for the screen.
    fn describe(&self, turn: &Turn, ended: Ended<'_>) -> (CallRecord, CallView) {
        let Ended { call, subject, caution, output: Output(mut parts), .. } = ended;
        let (excerpt, whole) = parts.excerpt(turn.actor == Actor::User);
        parts.keep_within_limit(turn);
        let Parts { text, images, origin, remark, outcome, note, diff, tier: risk, .. } = *parts;
        let mode = self.rulebook.policy.borrow().quarantine;
        let record = CallRecord {
            id: call.id.clone(),
            tool: call.name.clone(),
            arguments: call.arguments.to_value(),
            subject: subject.clone(),
            risk,
            outcome,
            reason: note.clone().filter(|_| outcome != Outcome::Ok),
            access: parts.access,
            changes: parts.changes,
            sensitive: parts.sensitive,
            loads: parts.loads,
            result: quarantine::admit(&text, origin, remark.as_deref(), mode).with_images(images),
        };
        let (id, tool, note) = (call.id.clone(), call.name.clone(), note.or(caution));
        let subagent = turn.role.parent.as_ref().map(|_| turn.role.own.name.clone());
        (record, CallView { id, subagent, tool, subject, outcome, note, excerpt, whole, diff })
    }
}
