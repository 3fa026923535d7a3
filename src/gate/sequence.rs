//! The steps that every call goes through, in their one order: hooks, preparing, deciding, running, hooks, recording.

use std::sync::Arc;

use futures::{FutureExt, StreamExt};

use super::{Gate, Output, Tool, Turn, hooks::HookResult, output::Parts};
use crate::{
    error::Result,
    policy::Actor,
    protocol::{CallView, Event},
    quarantine,
    session::{CallRecord, Record},
    text,
    types::{Arguments, JsonMap, Outcome, Tier, ToolCall},
};

/// How many read-only calls of one step run at once.
const SIDE_BY_SIDE: usize = 8;

/// How a call has ended.
#[derive(Debug, Clone, Copy)]
pub struct Passed {
    pub outcome: Outcome,
    pub tier: Option<Tier>,
}

/// A call that is over, and is yet to be recorded.
#[must_use]
pub(super) struct Ended<'a> {
    pub call: &'a ToolCall,
    pub subject: String,
    pub caution: Option<String>,
    pub output: Output,
    /// Those that ran after it.
    pub hooks: Vec<HookResult>,
}

impl Gate {
    /// Makes the calls of one step in order, but read-only neighbours side by side. Returns how each ended.
    ///
    /// Every call has a result in the session when this returns. The error is the disk's, and no call starts after it.
    pub async fn make_models_calls(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        calls: &[(&ToolCall, Arc<dyn Tool>)],
    ) -> Result<Vec<Passed>> {
        let only_reads = |tool: &dyn Tool| tool.tier() == Some(Tier::ReadOnly);
        let mut endings = Vec::new();
        let mut written = Ok(());
        for group in
            calls.chunk_by(|(_, one), (_, other)| only_reads(&**one) && only_reads(&**other))
        {
            if written.is_err() {
                turn.cancel.cancel();
            }
            let mut waiting = Vec::new();
            for (call, tool) in group {
                waiting.push(self.make_call(turn, call, &**tool).boxed());
            }
            let mut running = futures::stream::iter(waiting).buffered(SIDE_BY_SIDE);
            while let Some(ended) = running.next().await {
                let record = self.announce(turn, ended);
                endings.push(Passed { outcome: record.outcome, tier: record.risk });
                turn.session.note_egress(self.egress.take_finished());
                written = written.and(turn.session.append(Record::Result(record)));
            }
        }
        written.map(|()| endings)
    }

    /// Makes a call that the user has asked for, which the model sees with `remark`. Returns its record, and its text with no fence round it.
    pub async fn make_users_call(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        tool: &dyn Tool,
        arguments: JsonMap,
        remark: Option<String>,
    ) -> Result<(CallRecord, String)> {
        let call = ToolCall::made_by("user", &tool.spec().name, arguments);
        let mut ended = self.make_call(turn, &call, tool).await;
        let text = ended.output.0.text.clone();
        if let Some(remark) = remark {
            ended.output = ended.output.remark(remark);
        }
        let record = self.announce(turn, ended);
        turn.session.append(Record::Fetched(record.clone()))?;
        Ok((record, text))
    }

    async fn make_call<'a>(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &'a ToolCall,
        tool: &dyn Tool,
    ) -> Ended<'a> {
        let may_change = tool.tier() > Some(Tier::ReadOnly);
        let _alone = if may_change { Some(turn.changing.lock().await) } else { None };
        let subject = match &call.arguments {
            Arguments::Valid(arguments) => text::clip(&tool.subject(arguments), 500).into_owned(),
            Arguments::Broken { .. } => String::new(),
        };
        self.ask.emit(Event::CallStarted {
            id: call.id.clone(),
            tool: call.name.clone(),
            subject: subject.clone(),
        });
        let (output, caution) =
            self.run(turn, call, tool).await.unwrap_or_else(|stopped| (stopped, None));
        let output = output.with(|parts| parts.tier = parts.tier.or(tool.tier()));
        tracing::info!(tool = %text::clip(&call.name, 64), outcome = %output.0.outcome, "call");
        self.after(turn, Ended { call, subject, caution, output, hooks: Vec::new() }).await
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

    /// Shows the call's end, records the hooks that ran after it, and returns its own record.
    fn announce(&self, turn: &Turn, mut ended: Ended<'_>) -> CallRecord {
        let hooks = std::mem::take(&mut ended.hooks);
        let (mut record, view) = self.describe(turn, ended);
        self.ask.emit(Event::CallEnded(view.into()));
        for hook_result in hooks {
            if let (Outcome::Failed, said) = self.record_hook(turn, hook_result) {
                record.result.append("A hook of the user's failed after this call:", said);
                record.sensitive = true;
            }
        }
        for flag in record.result.flags() {
            self.ask.emit(Event::Flagged(flag.clone()));
        }
        record
    }

    /// For the session, and for the screen.
    pub(super) fn describe(&self, turn: &Turn, ended: Ended<'_>) -> (CallRecord, CallView) {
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
