//! Publishing an event: its automations are queued, and its hooks pass the gate like any command.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{Gate, Output, Prepared, Turn, sequence::Ended};
use crate::{
    hooks::{Hook, Notice, Topic},
    policy::Actor,
    protocol::Event,
    quarantine::Admitted,
    session::Record,
    text,
    types::{Arguments, JsonMap, Outcome, ToolCall, merged},
};

/// The name under which a hook's run is recorded.
pub const HOOK: &str = "hook";
const RESULT_BYTES: usize = 16 << 10;

/// One run of a hook.
pub struct HookRun {
    pub hook: Arc<Hook>,
    /// What it reads on stdin.
    pub event: String,
    /// Another call is changing the workspace, and waits for an answer.
    pub is_beside_a_change: bool,
}

pub trait HookShell: Send + Sync {
    fn prepare(self: Arc<Self>, run: HookRun) -> BoxFuture<'static, Prepared>;
}

/// A hook that has run, and is yet to be recorded.
pub(super) struct HookResult {
    call: ToolCall,
    subject: String,
    pub output: Output,
}

impl Gate {
    /// For an event of a session or a turn. `fields` is called only if something waits for it.
    pub async fn publish(
        self: &Arc<Self>,
        turn: &Turn,
        topic: Topic,
        fields: impl FnOnce() -> Value,
    ) {
        if let Some(notice) = self.post(turn, topic, &turn.role.own.name, fields) {
            self.run_hooks(turn, &notice).await;
        }
    }

    pub async fn run_hooks(self: &Arc<Self>, turn: &Turn, notice: &Notice) -> Vec<Outcome> {
        self.run_each_hook(turn, notice)
            .await
            .into_iter()
            .map(|hook_result| self.record_hook(turn, hook_result).0)
            .collect()
    }

    /// A hook can only stop the call. Whatever keeps one from passing stops it too.
    pub(super) async fn before(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
    ) -> Result<(), Output> {
        let Some(notice) = self.post(turn, Topic::CallBefore, &call.name, || about(call)) else {
            return Ok(());
        };
        let mut objection = None;
        for hook_result in self.run_each_hook(turn, &notice).await {
            objection = hook_result.objection();
            self.record_hook(turn, hook_result);
        }
        objection.map_or(Ok(()), Err)
    }

    /// What a hook that fails has printed goes to the model with the call's result.
    pub(super) async fn after<'a>(
        self: &Arc<Self>,
        turn: &Turn,
        mut ended: Ended<'a>,
    ) -> Ended<'a> {
        let (call, parts) = (ended.call, &ended.output.0);
        let fields = || {
            let changed = Vec::from_iter(
                parts
                    .changes
                    .iter()
                    .filter(|change| change.is_of_a_file())
                    .map(|change| &change.path),
            );
            let result = text::clip(&text::mask::apply(&parts.text), RESULT_BYTES).into_owned();
            merged(
                about(call),
                json!({"outcome": parts.outcome, "changed": changed, "result": result}),
            )
        };
        if matches!(parts.outcome, Outcome::Ok | Outcome::Failed)
            && let Some(notice) = self.post(turn, Topic::CallAfter, &call.name, fields)
        {
            ended.hooks = self.run_each_hook(turn, &notice).await;
        }
        ended
    }

    /// Boxed, since a hook may itself come to a question.
    pub(super) fn while_asking<'a>(
        self: &'a Arc<Self>,
        turn: &'a Turn,
        call: &'a ToolCall,
        because: Vec<String>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let fields = || merged(about(call), json!({"because": because}));
            if self.ask.is_attended()
                && let Some(notice) = self.post(turn, Topic::ApprovalWaiting, &call.name, fields)
            {
                self.run_hooks(turn, &notice).await;
            }
        })
    }

    /// A hook's own doings are no events, or it would set itself off.
    fn post(
        &self,
        turn: &Turn,
        topic: Topic,
        subject: &str,
        fields: impl FnOnce() -> Value,
    ) -> Option<Arc<Notice>> {
        (turn.actor != Actor::Hook && self.agenda.is_awaited(&topic, subject)).then(|| {
            let context = json!({"session": turn.session.id(), "agent": turn.role.own.name});
            let notice = Arc::new(Notice::new(topic, subject, merged(context, fields())));
            self.agenda.post(notice.clone());
            notice
        })
    }

    /// In the config's order. Before a call, the first that does not pass is the last.
    async fn run_each_hook(self: &Arc<Self>, turn: &Turn, notice: &Notice) -> Vec<HookResult> {
        let (turn, mut all) = (Arc::new(turn.acting_as(Actor::Hook)), Vec::new());
        for hook in self.agenda.hooks_for(notice) {
            // It is decided as the command that it is, so the rules about commands bind it.
            let arguments = JsonMap::from_iter([("command".into(), hook.command.as_str().into())]);
            let call = ToolCall::made_by(HOOK, "run_shell", arguments);
            let subject = format!("{}: {}", notice.topic, hook.command);
            self.ask.emit(Event::Hook);
            // The call that asks may be the one that is changing things, so this must not wait for it.
            let is_beside_a_change =
                notice.topic == Topic::ApprovalWaiting && self.writing.try_lock().is_err();
            let run = HookRun { hook, event: text::json_line(&notice.payload), is_beside_a_change };
            let prepared = self.shell.clone().prepare(run).await;
            let (output, _) = self.carry_out(&turn, &call, prepared, !is_beside_a_change).await;
            let stops = notice.topic == Topic::CallBefore && output.0.outcome != Outcome::Ok;
            all.push(HookResult { call: ToolCall { name: HOOK.into(), ..call }, subject, output });
            if stops {
                break;
            }
        }
        all
    }

    /// One that passed and changed nothing is in the session, and gets no line on the screen.
    pub(super) fn record_hook(
        &self,
        turn: &Turn,
        HookResult { call, subject, output }: HookResult,
    ) -> (Outcome, Admitted) {
        let ended = Ended { call: &call, subject, caution: None, output, hooks: Vec::new() };
        let (record, view) = self.describe(turn, ended);
        if record.outcome != Outcome::Ok || !record.changes.is_empty() {
            self.ask.emit(Event::CallEnded(view.into()));
        }
        let told = (record.outcome, record.result.clone());
        if let Err(error) = turn.session.append(Record::Hook(record)) {
            self.ask.warn(error.to_string());
        }
        told
    }
}

impl HookResult {
    fn objection(&self) -> Option<Output> {
        let parts = &self.output.0;
        let said = parts.text.lines().map(str::trim).rfind(|line| !line.is_empty());
        let denial = match parts.outcome {
            Outcome::Ok => return None,
            Outcome::Interrupted => return Some(Output::not_started()),
            Outcome::Failed => Output::new(parts.origin.clone(), &parts.text).ending(
                Outcome::Denied,
                format!("a hook said no: {}", said.unwrap_or(self.output.reason())),
            ),
            Outcome::Denied | Outcome::Refused => {
                Output::stopped(Outcome::Denied, "a hook that checks it was not let run")
            }
        };
        Some(denial.remark(
            "A hook of the user's denied this call, so it did not run. Do not work round this.",
        ))
    }
}

fn about(call: &ToolCall) -> Value {
    let arguments = match &call.arguments {
        Arguments::Valid(arguments) => arguments.clone(),
        Arguments::Broken { .. } => JsonMap::new(),
    };
    json!({"tool": call.name, "arguments": arguments})
}
