//! Publishes events. An event's automations are queued, and its hooks pass the gate like any other
//! command.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{
    Gate, GateResult, HookModel, Intent, PreparedCall, ToolOutput, Turn, sequence::UnrecordedCall,
};
use crate::{
    hooks::{ClaudeEvent, Hook, HookEvent, Topic},
    policy::Actor,
    protocol::Event,
    session::{CallRecord, Record},
    text,
    types::{Arguments, JsonMap, Origin, Outcome, ToolCall, merged},
};

/// The tool name under which a hook's run is recorded.
pub const HOOK_TOOL_NAME: &str = "hook";
/// How much of a call's result a hook is given.
pub(super) const MAX_RESULT_BYTES: usize = 16 << 10;
const DENIED_BY_HOOK: &str =
    "The user's hook denied this call, so it did not run. Do not work around this.";

/// A request to run one hook for one event.
pub struct HookRun {
    pub hook: Arc<Hook>,
    /// The event as a line of JSON, which the hook reads on stdin.
    pub event: String,
    /// Whether another call is in the middle of changing the workspace, and is waiting for
    /// approval.
    pub is_during_a_change: bool,
    /// Where a `Setup` or `SessionStart` hook may write shell code that is to precede the model's commands.
    pub environment_file: Option<PathBuf>,
}

/// The shell that runs hooks. It is a trait because the tools are in a layer above the gate.
pub trait HookShell: Send + Sync {
    /// Prepares the hook's command as a call.
    fn prepare(self: Arc<Self>, run: HookRun) -> BoxFuture<'static, PreparedCall>;
}

/// What carries out the two kinds of hook.
pub struct HookRunners {
    pub shell: Arc<dyn HookShell>,
    pub model: Weak<dyn HookModel>,
}

/// The result of a hook that has run but is not yet recorded.
pub(super) struct HookResult {
    pub call: ToolCall,
    pub subject: String,
    pub output: ToolOutput,
    /// What the model is told with the call's result, and under which heading.
    pub feedback: Option<(&'static str, String)>,
}

impl Gate {
    /// Publishes an event of a session or a turn, and runs its hooks. `fields` is called only if a
    /// hook or an automation listens for the event.
    pub async fn publish(
        self: &Arc<Self>,
        turn: &Turn,
        topic: Topic,
        fields: impl FnOnce() -> Value,
    ) {
        if let Some(notice) = self.post_if_awaited(turn, topic, &turn.role.agent.name, fields) {
            self.run_hooks(turn, &notice).await;
        }
    }

    /// Runs and records the hooks for an event.
    async fn run_hooks(self: &Arc<Self>, turn: &Turn, notice: &HookEvent) {
        for result in self.run_each_hook(turn, notice).await {
            self.record_hook(turn, result);
        }
    }

    /// Runs the `call.before` hooks, which can stop the call but not approve it. A hook that does
    /// not succeed, for any reason, stops the call.
    pub(super) async fn run_hooks_before(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
    ) -> GateResult<()> {
        let posted =
            self.post_if_awaited(turn, Topic::CallBefore, &call.name, || call_fields(call));
        let Some(notice) = posted else { return Ok(()) };
        let mut denial = None;
        for result in self.run_each_hook(turn, &notice).await {
            denial = result.denial();
            self.record_hook(turn, result);
        }
        denial.map_or(Ok(()), Err)
    }

    /// Runs the `call.after` hooks, if the call ran. The output of a hook that fails goes to the
    /// model with the call's result.
    pub(super) async fn run_hooks_after<'a>(
        self: &Arc<Self>,
        turn: &Turn,
        served: Option<Arc<ToolCall>>,
        mut ended: UnrecordedCall<'a>,
    ) -> UnrecordedCall<'a> {
        let call = ended.call;
        let parts = &ended.output.0;
        let fields = || {
            let of_files = parts.changes.iter().filter(|change| change.is_of_a_file());
            let changed = Vec::from_iter(of_files.map(|change| &change.path));
            let result = text::clip(&text::mask::apply(&parts.text), MAX_RESULT_BYTES).into_owned();
            json!({"outcome": parts.outcome, "changed": changed, "result": result})
        };
        if !matches!(parts.outcome, Outcome::Ok | Outcome::Failed) {
            return ended;
        }
        for notice in self.post_about_call(turn, Topic::CallAfter, call, served.as_deref(), fields)
        {
            for mut hook in self.run_each_hook(turn, &notice).await {
                let parts = &hook.output.0;
                let text = format!(
                    "{}\n{}",
                    parts.text.trim_end(),
                    parts.remark.as_deref().unwrap_or_default()
                );
                hook.feedback = (parts.outcome == Outcome::Failed)
                    .then_some(("The user's hook failed after this call:", text));
                ended.hooks.push(hook);
            }
        }
        ended
    }

    /// Runs the hooks that listen for a waiting approval prompt, and fails if one denies the call.
    /// The future is boxed because it is recursive: a hook may need approval itself.
    pub(super) fn run_hooks_while_asking<'a>(
        self: &'a Arc<Self>,
        turn: &'a Turn,
        call: &'a ToolCall,
        intent: &'a Intent,
        because: Vec<String>,
    ) -> BoxFuture<'a, GateResult<()>> {
        Box::pin(async move {
            let served = intent.served_call.as_deref();
            let fields = || json!({"because": because});
            if self.ask.is_attended() {
                for notice in
                    self.post_about_call(turn, Topic::ApprovalWaiting, call, served, fields)
                {
                    self.run_hooks(turn, &notice).await;
                }
            }
            self.run_claude_hooks_while_asking(turn, call, intent).await
        })
    }

    /// Posts an event about a call. A call through a contract has a second one in its `served` form,
    /// for whatever listens only for that name.
    fn post_about_call(
        &self,
        turn: &Turn,
        topic: Topic,
        call: &ToolCall,
        served: Option<&ToolCall>,
        fields: impl Fn() -> Value,
    ) -> Vec<Arc<HookEvent>> {
        let post = |form: &ToolCall, earlier_subject: Option<&str>| {
            let fields = || merged(call_fields(form), fields());
            let event = self.event_if_awaited(turn, topic.clone(), &form.name, fields)?;
            let earlier_subject = earlier_subject.map(String::from);
            let notice = Arc::new(HookEvent { earlier_subject, ..event });
            self.automation_queue.post(notice.clone());
            Some(notice)
        };
        let first = post(call, None);
        first.into_iter().chain(served.and_then(|served| post(served, Some(&call.name)))).collect()
    }

    /// Posts an event and returns it, if a hook or an automation listens for it.
    fn post_if_awaited(
        &self,
        turn: &Turn,
        topic: Topic,
        subject: &str,
        fields: impl FnOnce() -> Value,
    ) -> Option<Arc<HookEvent>> {
        let notice = Arc::new(self.event_if_awaited(turn, topic, subject, fields)?);
        self.automation_queue.post(notice.clone());
        Some(notice)
    }

    /// Makes an event, if a hook or an automation listens for it. What a hook does causes no events,
    /// or it would trigger itself.
    fn event_if_awaited(
        &self,
        turn: &Turn,
        topic: Topic,
        subject: &str,
        fields: impl FnOnce() -> Value,
    ) -> Option<HookEvent> {
        if turn.actor == Actor::Hook || !self.automation_queue.has_listener(&topic, subject) {
            return None;
        }
        let context = json!({"session": turn.session.id(), "agent": turn.role.agent.name});
        Some(HookEvent::new(topic, subject, merged(context, fields())))
    }

    /// Runs an event's hooks in the config's order. For `call.before`, it stops at the first hook
    /// that does not succeed.
    async fn run_each_hook(self: &Arc<Self>, turn: &Turn, notice: &HookEvent) -> Vec<HookResult> {
        let turn = Arc::new(turn.acting_as(Actor::Hook));
        let mut results = Vec::new();
        for hook in self.automation_queue.hooks_for(notice) {
            let is_asking = notice.topic == Topic::ApprovalWaiting;
            let result = self
                .run_hook(&turn, hook, &notice.topic.to_string(), &notice.payload, is_asking)
                .await;
            let stops = notice.topic == Topic::CallBefore && result.output.0.outcome != Outcome::Ok;
            results.push(result);
            if stops {
                break;
            }
        }
        results
    }

    /// Runs one hook with `input` on its stdin. `is_asking` says that a call is waiting for approval.
    pub(super) async fn run_hook(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        hook: Arc<Hook>,
        event_name: &str,
        input: &Value,
        is_asking: bool,
    ) -> HookResult {
        // A hook is decided as a `run_shell` call, so that the rules about commands apply.
        let arguments = JsonMap::from_iter([("command".into(), hook.command().into())]);
        let call = ToolCall::made_by(HOOK_TOOL_NAME, "run_shell", arguments);
        let subject = format!("{event_name}: {}", hook.command());
        self.ask.emit(Event::Hook);
        // The call that is asking may hold the write lock, so this hook must not wait for it.
        let is_during_a_change = is_asking && self.write_lock.try_lock().is_err();
        let starts_session = hook.trigger.claude().is_some_and(|trigger| {
            matches!(trigger.event, ClaudeEvent::Setup | ClaudeEvent::SessionStart)
        });
        let environment_file =
            starts_session.then(|| format!("/tmp/weir-env-{}", text::nonce()).into());
        let run =
            HookRun { hook, event: text::json_line(input), is_during_a_change, environment_file };
        let prepared = self.hook_runners.shell.clone().prepare(run).await;
        let (output, _) = self.approve_and_run(turn, &call, prepared, !is_during_a_change).await;
        let call = ToolCall { name: HOOK_TOOL_NAME.into(), ..call };
        HookResult { call, subject, output, feedback: None }
    }

    /// Records a hook's run in the session, and returns its outcome. A hook that succeeded and
    /// changed nothing is not shown on the screen.
    pub(super) fn record_hook(&self, turn: &Turn, result: HookResult) -> Outcome {
        self.record_hook_as(Record::Hook, turn, result)
    }

    /// Does the same as [`Self::record_hook`], with `kind` as the record.
    pub(super) fn record_hook_as(
        &self,
        kind: fn(CallRecord) -> Record,
        turn: &Turn,
        HookResult { call, subject, output, .. }: HookResult,
    ) -> Outcome {
        let ended =
            UnrecordedCall { call: &call, subject, caution: None, output, hooks: Vec::new() };
        let (record, view) = self.record_and_view(turn, ended);
        let outcome = record.outcome;
        if outcome != Outcome::Ok || !record.changes.is_empty() {
            self.ask.emit(Event::CallEnded(view.into()));
        }
        if let Err(error) = turn.session.append(kind(record)) {
            self.ask.warn(error.to_string());
        }
        outcome
    }
}

impl HookResult {
    /// Returns the output with which a `call.before` hook stops the call, unless it succeeded.
    fn denial(&self) -> Option<ToolOutput> {
        let parts = &self.output.0;
        let last_line = parts.text.lines().map(str::trim).rfind(|line| !line.is_empty());
        match parts.outcome {
            Outcome::Ok => None,
            Outcome::Interrupted => Some(ToolOutput::not_started()),
            Outcome::Failed => {
                Some(denial_by_hook(&parts.text, last_line.unwrap_or(self.output.reason())))
            }
            Outcome::Denied | Outcome::Refused => Some(
                ToolOutput::denied("a hook that checks it was not allowed to run")
                    .remark(DENIED_BY_HOOK),
            ),
        }
    }
}

/// Returns the output of a call that a hook has denied. The model gets `text`, and the user `summary`.
pub(super) fn denial_by_hook(text: &str, summary: &str) -> ToolOutput {
    let output = ToolOutput::new(Origin::Command, text);
    output
        .with_outcome(Outcome::Denied, format!("a hook said no: {summary}"))
        .remark(DENIED_BY_HOOK)
}

fn call_fields(call: &ToolCall) -> Value {
    match &call.arguments {
        Arguments::Valid(arguments) => json!({"tool": call.name, "arguments": arguments}),
        Arguments::Broken { .. } => json!({"tool": call.name, "arguments": {}}),
    }
}
