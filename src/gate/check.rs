//! Runs the user's `check` command, which passes the gate as a hook does.

use std::{sync::Arc, time::Duration};

use super::{Gate, HookRun, Turn, sequence::UnrecordedCall};
use crate::{
    error::Result,
    hooks::{Hook, HookAction, HookTrigger, Topic, Trigger},
    policy::Actor,
    protocol::Event,
    session::Record,
    types::{Access, DefinedBy, JsonMap, Outcome, ToolCall},
};

/// The tool name under which a run of the check is shown and recorded.
const CHECK_TOOL_NAME: &str = "check";
const CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

impl Gate {
    /// Runs `command` with `write` access, and records it. The model is shown a failure.
    pub async fn run_check(self: &Arc<Self>, turn: &Turn, command: &str) -> Result<Outcome> {
        let turn = Arc::new(turn.acting_as(Actor::Hook));
        let hook = Hook {
            trigger: HookTrigger::Own(Trigger { on: Topic::TurnEnd, matches: Vec::new() }),
            source: DefinedBy::User,
            action: HookAction::Command(command.into()),
            access: Access::Write,
            timeout: CHECK_TIMEOUT,
        };
        // It is decided as a `run_shell` call, so that the rules about commands apply.
        let arguments = JsonMap::from_iter([("command".into(), command.into())]);
        let call = ToolCall::made_by(CHECK_TOOL_NAME, "run_shell", arguments);
        let (id, subject) = (call.id.clone(), command.to_owned());
        self.ask.emit(Event::CallStarted {
            id,
            tool: CHECK_TOOL_NAME.into(),
            subject: subject.clone(),
        });
        let run = HookRun {
            hook: hook.into(),
            event: String::new(),
            is_during_a_change: false,
            environment_file: None,
        };
        let mut prepared = self.hook_runners.shell.clone().prepare(run).await;
        prepared.intent.trigger = Some("it is your `check` command".into());
        let (output, _) = self.approve_and_run(&turn, &call, prepared, true).await;

        let call = &ToolCall { name: CHECK_TOOL_NAME.into(), ..call };
        let output = output.remark(format!("The check is: {command}"));
        let ended = UnrecordedCall { call, subject, caution: None, output, hooks: Vec::new() };
        let record = self.report_result(&turn, ended);
        let outcome = record.outcome;
        turn.session.append(Record::Check(record)).map(|()| outcome)
    }
}
