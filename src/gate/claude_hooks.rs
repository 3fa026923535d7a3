//! Runs the hooks that are written for Claude Code, and acts on their answers as that program does.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Gate, GateResult, Intent, Tool, ToolOutput, Turn,
    claude_calls::ClaudeCall,
    hooks::{HookResult, MAX_RESULT_BYTES, denial_by_hook},
    sequence::{UnrecordedCall, served_form},
};
use crate::{
    hooks::{ClaudeEvent, ClaudeTool, HookAction, HookAnswer, HookExit},
    policy::Actor,
    session::Record,
    sync::Locked,
    text::{self, mask},
    types::{Arguments, JsonMap, Outcome, ToolCall, merged},
};

const MAX_CONTEXT_BYTES: usize = 10_000;
const HOOK_SAYS: &str = "The user's hook says:";

/// What the `PreToolUse` hooks want for a call that they let go ahead.
#[derive(Default)]
pub(super) struct HookWishes {
    pub wants_approval: Option<String>,
    pub new_arguments: Option<JsonMap>,
}

impl Gate {
    /// Whether any hook is written for this event.
    pub fn has_claude_hooks(&self, event: ClaudeEvent) -> bool {
        !self.automation_queue.claude_hooks(event).is_empty()
    }

    /// Runs the hooks for an event of a session or a turn, and puts what they tell the model in the
    /// conversation. A matcher is compared with `subject`. Returns the first objection.
    pub async fn run_claude_hooks(
        self: &Arc<Self>,
        turn: &Turn,
        event: ClaudeEvent,
        subject: Option<&str>,
        fields: Value,
    ) -> Option<String> {
        let names = Vec::from_iter(subject.map(String::from));
        let is_at_answer = matches!(event, ClaudeEvent::Stop | ClaudeEvent::SubagentStop);
        let mut first_objection = None;
        for (mut result, answer) in self.run_matching_hooks(turn, event, &names, None, fields).await
        {
            let objection = answer.objection.or(answer.context.clone().filter(|_| is_at_answer));
            let objection = objection.filter(|_| !answer.stops_the_turn);
            let context = answer.context.filter(|_| event.can_tell_the_model());
            match if is_at_answer { objection.clone() } else { context } {
                Some(told) => {
                    let remark = if is_at_answer {
                        let summary = text::clip(told.lines().next().unwrap_or_default(), 200);
                        self.ask.warn(format!("a hook objects to the answer: {summary}"));
                        "The user's hook wants this before you finish"
                    } else {
                        "This is from the user's hook"
                    };
                    result.output = result.output.with(|parts| {
                        parts.text = text::clip(&told, MAX_CONTEXT_BYTES).into();
                        parts.remark = Some(remark.into());
                        parts.outcome = Outcome::Ok;
                    });
                    self.record_hook_as(Record::Fetched, turn, result)
                }
                None => self.record_hook(turn, result),
            };
            first_objection = first_objection.or(objection);
        }
        first_objection
    }

    /// Runs the `PreToolUse` hooks, and fails if one denies the call. Their runs are added to `results`.
    pub(super) async fn run_claude_hooks_before(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
        tool: &dyn Tool,
        results: &mut Vec<HookResult>,
    ) -> GateResult<HookWishes> {
        let mut wishes = HookWishes::default();
        let served = served_form(call, tool);
        let translated = self.translate_for(
            ClaudeEvent::PreToolUse,
            turn,
            call,
            served.as_deref(),
            tool.name_on_server(),
            Some(tool),
        );
        for one in &translated {
            let fields = one.fields(&call.id);
            let answers = self.run_matching_hooks(
                turn,
                ClaudeEvent::PreToolUse,
                &one.names,
                Some(one),
                fields,
            );
            let mut denial = None;
            for (mut result, answer) in answers.await {
                denial = denial.or(answer.objection.as_deref().map(denial_for));
                wishes.wants_approval = wishes.wants_approval.or(answer.wants_approval);
                match (answer.new_input, ClaudeTool::of_own(&call.name)) {
                    (None, _) => {}
                    (Some(_), _) if one.contract_form.is_some() => {
                        denial = Some(denial_for(
                            "it wants to rewrite arguments that the config maps from this tool's",
                        ))
                    }
                    (Some(input), Some(known)) if translated.len() == 1 || served.is_some() => {
                        wishes.new_arguments = Some(known.arguments_for(&input))
                    }
                    (Some(input), None) if call.name.is_mcp() || served.is_some() => {
                        wishes.new_arguments = Some(input)
                    }
                    _ => {
                        denial = Some(denial_for(
                            "it wants to rewrite this call, so make each change in a call of its own",
                        ))
                    }
                }
                result.feedback = answer.context.map(|text| (HOOK_SAYS, text));
                results.push(result);
            }
            denial.map_or(Ok(()), Err)?;
        }
        Ok(wishes)
    }

    /// Runs the `PostToolUse` or the `PostToolUseFailure` hooks, if the call ran.
    pub(super) async fn run_claude_hooks_after(
        self: &Arc<Self>,
        turn: &Turn,
        tool: &dyn Tool,
        ended: &mut UnrecordedCall<'_>,
    ) {
        let event = match ended.output.0.outcome {
            Outcome::Ok => ClaudeEvent::PostToolUse,
            Outcome::Failed => ClaudeEvent::PostToolUseFailure,
            _ => return,
        };
        let served = served_form(ended.call, tool);
        for one in self.translate_for(
            event,
            turn,
            ended.call,
            served.as_deref(),
            tool.name_on_server(),
            Some(tool),
        ) {
            let text =
                text::clip(&mask::apply(&ended.output.0.text), MAX_RESULT_BYTES).into_owned();
            let about_result = match (event, one.input.get("file_path")) {
                (ClaudeEvent::PostToolUseFailure, _) => {
                    json!({"error": text, "is_interrupt": false})
                }
                (_, Some(path)) => json!({"tool_response": {"filePath": path, "success": true}}),
                _ => json!({"tool_response": {"stdout": text, "stderr": "", "interrupted": false}}),
            };
            let fields = merged(one.fields(&ended.call.id), about_result);
            for (mut result, answer) in
                self.run_matching_hooks(turn, event, &one.names, Some(&one), fields).await
            {
                let told =
                    Vec::from_iter(answer.objection.into_iter().chain(answer.context)).join("\n");
                result.feedback = (!told.is_empty())
                    .then(|| (HOOK_SAYS, text::clip(&told, MAX_CONTEXT_BYTES).into()));
                ended.hooks.push(result);
            }
        }
    }

    /// Runs the `PermissionRequest` and `Notification` hooks, and fails if one denies the call.
    pub(super) async fn run_claude_hooks_while_asking(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
        intent: &Intent,
    ) -> GateResult<()> {
        if !self.ask.is_attended() || turn.actor != Actor::Model {
            return Ok(());
        }
        let kind = "permission_prompt";
        let fields = json!({"message": format!("weir needs your approval for {}", call.name), "notification_type": kind});
        let mut runs = self
            .run_matching_hooks(turn, ClaudeEvent::Notification, &[kind.into()], None, fields)
            .await;
        let notifications = runs.len();
        let event = ClaudeEvent::PermissionRequest;
        let served = intent.served_call.as_deref();
        for one in
            self.translate_for(event, turn, call, served, intent.name_on_server.as_deref(), None)
        {
            runs.extend(
                self.run_matching_hooks(turn, event, &one.names, Some(&one), one.fields(&call.id))
                    .await,
            );
        }
        let objection =
            runs[notifications..].iter().find_map(|(_, answer)| answer.objection.clone());
        for (result, _) in runs {
            self.record_hook(turn, result);
        }
        objection.map_or(Ok(()), |objection| Err(denial_for(&objection)))
    }

    /// Translates one of the model's calls, if any hook is written for `event`.
    fn translate_for(
        &self,
        event: ClaudeEvent,
        turn: &Turn,
        call: &ToolCall,
        served: Option<&ToolCall>,
        name_on_server: Option<&str>,
        tool: Option<&dyn Tool>,
    ) -> Vec<ClaudeCall> {
        match &call.arguments {
            Arguments::Valid(arguments)
                if turn.actor == Actor::Model && self.has_claude_hooks(event) =>
            {
                let equivalents = tool.map(|tool| tool.equivalent_calls(arguments));
                let mut calls = self.claude_calls(
                    &call.name,
                    name_on_server,
                    arguments,
                    equivalents.unwrap_or_default(),
                );
                if let Some(ToolCall { name, arguments: Arguments::Valid(sent), .. }) = served {
                    let mut as_sent =
                        self.claude_call(name.clone(), name_on_server, (**sent).clone());
                    as_sent.contract_form = calls.first().cloned().map(Box::new);
                    calls.push(as_sent);
                }
                calls
            }
            _ => Vec::new(),
        }
    }

    /// Runs the hooks whose matcher takes one of `names`, and returns each run with its answer.
    async fn run_matching_hooks(
        self: &Arc<Self>,
        turn: &Turn,
        event: ClaudeEvent,
        names: &[String],
        call: Option<&ClaudeCall>,
        fields: Value,
    ) -> Vec<(HookResult, HookAnswer)> {
        let mut runs = Vec::new();
        let mut commands = Vec::new();
        for hook in self.automation_queue.claude_hooks(event) {
            let trigger = hook.trigger.claude().filter(|trigger| turn.is_in_scope_of(trigger));
            let Some(trigger) = trigger else { continue };
            let meets_condition = call.map_or(trigger.conditions.is_empty(), |call| {
                call.meets_condition_of(trigger) && !call.is_known_to(trigger)
            });
            // Several files or matchers may name the same command, which runs once.
            let command = (
                hook.action.clone(),
                trigger.is_unheeded,
                trigger.folders.clone(),
                trigger.project.clone(),
            );
            if !trigger.applies_to(event, names) || !meets_condition || commands.contains(&command)
            {
                continue;
            }
            commands.push(command);
            let is_unheeded = trigger.is_unheeded;
            let event_name = format!("{event:?}");
            let mut input = merged(self.common_fields(turn, &event_name), fields.clone());
            if let Some(call) = call.filter(|_| trigger.is_for_codex) {
                input = merged(input, call.fields_for_codex());
            }
            let is_asking = event.is_while_asking();
            let as_hook = Arc::new(turn.acting_as(Actor::Hook));
            let (mut result, mut answer) = match &hook.action {
                HookAction::Command(_) => {
                    let run = self.run_hook(&as_hook, hook.clone(), &event_name, &input, is_asking);
                    let result = run.await;
                    let answer = answer_of(event, &result);
                    (result, answer)
                }
                HookAction::Prompt(prompt) => {
                    let (result, answer) =
                        self.run_prompt_hook(turn, &hook, prompt, event, &input).await;
                    let objection = objection_if_unfinished(event, &result);
                    (result, answer.unwrap_or(HookAnswer { objection, ..HookAnswer::default() }))
                }
            };
            if is_unheeded {
                answer = HookAnswer::default();
            }
            if let Some(message) = &answer.message {
                self.ask.warn(format!("a hook says: {}", text::clip(message, MAX_CONTEXT_BYTES)));
            }
            if answer.stops_the_turn
                && !matches!(event, ClaudeEvent::Stop | ClaudeEvent::SubagentStop)
            {
                answer.objection = answer.objection.or(answer.message.take());
                turn.cancel.cancel();
            }
            // Exit code 2 is an answer, which is shown with the call. It is no failure of the hook.
            if result.output.0.hook_exit.as_ref().is_some_and(|exit| exit.code == 2)
                && event == ClaudeEvent::PreToolUse
            {
                result.output = result.output.with(|parts| parts.outcome = Outcome::Ok);
            }
            runs.push((result, answer));
        }
        runs
    }

    fn common_fields(&self, turn: &Turn, event_name: &str) -> Value {
        let mode = if self.user_choices.locked().is_planning { "plan" } else { "default" };
        let transcript = turn.session.update_hook_transcript().unwrap_or_else(|error| {
            self.ask
                .warn(format!("a hook gets no transcript, since it cannot be written: {error}"));
            "/dev/null".into()
        });
        json!({
            "session_id": turn.session.id(),
            "transcript_path": transcript.to_string_lossy(),
            "cwd": self.checkpoints.workspace().start().to_string_lossy(),
            "permission_mode": mode,
            "hook_event_name": event_name,
        })
    }
}

/// Reads the answer of a hook's command.
fn answer_of(event: ClaudeEvent, result: &HookResult) -> HookAnswer {
    let exit = result.output.0.hook_exit.as_ref();
    let mut answer = exit.map(|exit| HookAnswer::read(event, exit)).unwrap_or_default();
    // The model may edit any `package.json`, and Node names that file if it then cannot load a guard.
    let was_hindered = |exit: &HookExit| {
        exit.was_hindered
            || ["package.json", "\nNode.js v"].iter().all(|part| exit.stderr.contains(part))
    };
    if exit.is_none_or(|exit| exit.code != 0 && was_hindered(exit)) {
        answer.objection = answer.objection.or(objection_if_unfinished(event, result));
    }
    answer
}

/// A guard that could not finish objects, since nobody knows what it would have said.
fn objection_if_unfinished(event: ClaudeEvent, result: &HookResult) -> Option<String> {
    event.guards().then(|| format!("it could not finish its check ({})", result.output.reason()))
}

fn denial_for(objection: &str) -> ToolOutput {
    let objection = if objection.is_empty() { "it gave no reason" } else { objection };
    denial_by_hook(objection, objection)
}
