//! Hooks that are written for Claude Code: its events, its matchers and the answers of its hooks.

use std::{fmt, path::PathBuf};

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::types::JsonMap;

/// An event of Claude Code's that weir has too, under that program's name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum ClaudeEvent {
    Setup,
    SessionStart,
    SessionEnd,
    UserPromptSubmit,
    UserPromptExpansion,
    InstructionsLoaded,
    MessageDisplay,
    PreToolUse,
    PermissionRequest,
    Notification,
    PostToolUse,
    PostToolUseFailure,
    PostToolBatch,
    FileChanged,
    Elicitation,
    ElicitationResult,
    PreCompact,
    PostCompact,
    Stop,
    StopFailure,
    SubagentStart,
    SubagentStop,
}

impl ClaudeEvent {
    /// Returns the event with this name.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether Claude Code runs hooks of the type `prompt` for it.
    pub fn takes_prompts(self) -> bool {
        !matches!(
            self,
            Self::Setup
                | Self::SessionStart
                | Self::SessionEnd
                | Self::PreCompact
                | Self::PostCompact
                | Self::Notification
                | Self::StopFailure
                | Self::SubagentStart
        ) && self.can_tell_the_model()
    }

    /// Whether its hooks can add anything to the conversation.
    pub fn can_tell_the_model(self) -> bool {
        !matches!(
            self,
            Self::InstructionsLoaded
                | Self::MessageDisplay
                | Self::FileChanged
                | Self::Elicitation
                | Self::ElicitationResult
        )
    }

    /// Whether it happens while a call waits for the user, and so may hold the gate's locks.
    pub fn is_while_asking(self) -> bool {
        matches!(
            self,
            Self::Notification
                | Self::PermissionRequest
                | Self::Elicitation
                | Self::ElicitationResult
        )
    }

    /// Whether its hooks can keep a call or a message from going ahead.
    pub fn guards(self) -> bool {
        matches!(
            self,
            Self::PreToolUse
                | Self::PermissionRequest
                | Self::UserPromptSubmit
                | Self::UserPromptExpansion
        )
    }
}

/// When a hook that is written for Claude Code runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClaudeTrigger {
    pub event: ClaudeEvent,
    /// Names joined by `|` or `,`, or a regular expression. If it is empty, everything matches.
    pub matcher: String,
    /// The targets of weir's rules that the hook's `if` stands for. One of them must match the call.
    pub conditions: Vec<String>,
    /// Whether the hook is `async`, so that its answer does not count.
    pub is_unheeded: bool,
    /// Whether the hook is written for Codex, which shows its hooks every edit as a patch.
    pub is_for_codex: bool,
    /// `None` for a hook that always applies.
    pub scope: Option<HookScope>,
    /// The variables by which the hook finds the folder of its skill or its plugin.
    pub folders: Vec<(&'static str, PathBuf)>,
    /// The folder in which it starts: the subfolder whose settings have it, or else the workspace's root.
    pub project: PathBuf,
}

/// The agent or the skill in whose header a hook is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HookScope {
    /// The hook applies to this agent. A guard also applies to its subagents.
    Agent(String),
    /// The hook applies to a conversation and its subagents once it has loaded this skill.
    Skill(String),
}

impl fmt::Display for HookScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(name) => write!(f, "agent {name}"),
            Self::Skill(name) => write!(f, "skill {name}"),
        }
    }
}

impl ClaudeTrigger {
    /// Whether it listens for `event` about any of these names, such as those of a tool. A matcher
    /// that cannot be compiled matches everything, so that a guard is never skipped.
    pub fn applies_to(&self, event: ClaudeEvent, names: &[String]) -> bool {
        let matcher = self.matcher.trim();
        if self.event != event || names.is_empty() || ["", "*"].contains(&matcher) {
            return self.event == event;
        }
        let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || "_-,| ".contains(c);
        if event == ClaudeEvent::FileChanged || matcher.chars().all(is_in_a_name) {
            return matcher
                .split(['|', ','])
                .any(|wanted| names.iter().any(|name| name == wanted.trim()));
        }
        Regex::new(matcher)
            .ok()
            .is_none_or(|pattern| names.iter().any(|name| pattern.is_match(name)))
    }
}

impl fmt::Display for ClaudeTrigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{:?} {}", self.event, self.matcher).trim_end())?;
        self.scope.as_ref().map_or(Ok(()), |scope| write!(f, " of {scope}"))
    }
}

/// How a hook's command ended, with its two streams kept apart.
#[derive(Debug, Clone)]
pub struct HookExit {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// Whether the sandbox refused it something, which may be why it failed.
    pub was_hindered: bool,
}

/// What a hook that is written for Claude Code has answered.
#[derive(Debug, Default)]
pub struct HookAnswer {
    /// Why the hook objects. What that prevents depends on the event.
    pub objection: Option<String>,
    /// Why the user is to be asked about the call.
    pub wants_approval: Option<String>,
    /// Text for the model.
    pub context: Option<String>,
    /// Text for the user.
    pub message: Option<String>,
    /// The arguments that the call is to have instead.
    pub new_input: Option<JsonMap>,
    pub stops_the_turn: bool,
}

impl HookAnswer {
    /// Reads the exit code and the output of a hook for `event`. A hook cannot approve a call, so an
    /// answer of `allow` is ignored.
    pub fn read(event: ClaudeEvent, exit: &HookExit) -> Self {
        let json = exit.stdout.trim().parse().ok().filter(Value::is_object).unwrap_or_default();
        let specific = &json["hookSpecificOutput"];
        let text =
            |value: &Value| value.as_str().filter(|text| !text.trim().is_empty()).map(String::from);
        let reasons = [
            &specific["permissionDecisionReason"],
            &specific["decision"]["message"],
            &json["reason"],
            &json["systemMessage"],
        ];
        let stderr = Some(exit.stderr.trim().to_owned()).filter(|text| !text.is_empty());
        let reason = || reasons.into_iter().find_map(text).or(stderr.clone()).unwrap_or_default();
        let objects = exit.code == 2 && event != ClaudeEvent::PermissionRequest
            || json["decision"] == "block"
            || specific["permissionDecision"] == "deny"
            || specific["decision"]["behavior"] == "deny"
            || specific["action"] == "decline"
            || specific["action"] == "cancel";
        let is_plain_context = matches!(
            event,
            ClaudeEvent::SessionStart
                | ClaudeEvent::UserPromptSubmit
                | ClaudeEvent::UserPromptExpansion
        ) && exit.code == 0
            && json.is_null();
        let stops_the_turn = json["continue"] == false;
        let stop_reason = text(&json["stopReason"]).filter(|_| stops_the_turn);
        Self {
            objection: objects.then(reason),
            wants_approval: (specific["permissionDecision"] == "ask"
                || specific["permissionDecision"] == "defer")
                .then(reason),
            context: text(&specific["additionalContext"])
                .or_else(|| text(&exit.stdout.trim().into()).filter(|_| is_plain_context)),
            message: stop_reason.or(text(&json["systemMessage"])),
            new_input: specific["updatedInput"].as_object().cloned(),
            stops_the_turn,
        }
    }
}
