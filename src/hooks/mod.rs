//! Hooks and automations: what weir does by itself when an event happens.
//!
//! A [`HookEvent`] is one such event. A [`Hook`] responds with a command, which passes the gate
//! like any other. An [`Automation`] responds with a turn in a conversation of its own. The
//! [`AutomationQueue`] knows which of them listen for what, and queues the work until a front end
//! is idle.

mod claude;
mod claude_tools;
mod event;
mod prompt;
mod queue;
mod step;
mod step_argument;
mod step_text;

use std::{fmt, path::PathBuf, time::Duration};

pub use claude::{ClaudeEvent, ClaudeTrigger, HookAnswer, HookExit, HookScope};
pub use claude_tools::ClaudeTool;
pub use event::{HookEvent, Topic};
pub use prompt::PromptHook;
pub use queue::{
    AutomationQueue, EventSource, FinishedStep, ProgressLog, QueuedCounts, QueuedWork,
    ReceivedEvent, WorkEnding,
};
pub use step::{AgentStep, Step, StepAction, StepTool, ToolStep};
pub use step_argument::StepArgument;
pub use step_text::{MAX_STEP_RESULT_BYTES, Reference, StepOutput, StepText, StepValues};

use crate::types::{Access, DefinedBy, NamePattern, ToolName};

/// The events that a hook or an automation listens for: its `on` and `match` keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trigger {
    pub on: Topic,
    /// Patterns for the event's subject. If there are none, every event of the topic matches.
    pub matches: Vec<NamePattern>,
}

/// When a hook runs. That also decides what input it gets, and what its exit code means.
#[derive(Debug, PartialEq, Eq)]
pub enum HookTrigger {
    Own(Trigger),
    Claude(ClaudeTrigger),
}

impl HookTrigger {
    /// Returns the trigger of a hook that is written for weir.
    pub fn own(&self) -> Option<&Trigger> {
        if let Self::Own(trigger) = self { Some(trigger) } else { None }
    }

    /// Returns the trigger of a hook that is written for Claude Code.
    pub fn claude(&self) -> Option<&ClaudeTrigger> {
        if let Self::Claude(trigger) = self { Some(trigger) } else { None }
    }

    /// Whether the hook can keep something from going ahead.
    pub fn is_guard(&self) -> bool {
        match self {
            Self::Own(trigger) => trigger.on == Topic::CallBefore,
            Self::Claude(trigger) => trigger.event.guards(),
        }
    }
}

impl fmt::Display for HookTrigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(trigger) => trigger.fmt(f),
            Self::Claude(trigger) => trigger.fmt(f),
        }
    }
}

/// A command that weir runs, or a question that it puts to the model, when an event happens.
#[derive(Debug, PartialEq, Eq)]
pub struct Hook {
    pub trigger: HookTrigger,
    pub source: DefinedBy,
    pub action: HookAction,
    pub access: Access,
    pub timeout: Duration,
}

/// What a hook does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HookAction {
    Command(String),
    Prompt(PromptHook),
}

impl HookAction {
    /// Returns the command or the prompt, as its author wrote it.
    pub fn text(&self) -> &str {
        match self {
            Self::Command(text) | Self::Prompt(PromptHook { prompt: text, .. }) => text,
        }
    }
}

impl Hook {
    /// Returns its command, which is empty if it asks the model instead.
    pub fn command(&self) -> &str {
        match &self.action {
            HookAction::Command(command) => command,
            HookAction::Prompt(_) => "",
        }
    }

    /// Returns the variables by which it finds the folder of its skill or its plugin.
    pub fn folders(&self) -> &[(&'static str, PathBuf)] {
        self.trigger.claude().map_or(&[], |trigger| &trigger.folders)
    }

    /// Returns the name of the skill whose header has it, if there is one.
    pub fn skill(&self) -> Option<&str> {
        match self.trigger.claude()?.scope.as_ref()? {
            HookScope::Skill(name) => Some(name),
            HookScope::Agent(_) => None,
        }
    }
}

/// A turn that weir starts when an event happens, or when the user runs it by its name.
#[derive(Debug, PartialEq, Eq)]
pub struct Automation {
    pub name: Option<String>,
    /// `None` if it is only run by its name.
    pub trigger: Option<Trigger>,
    pub agent: String,
    pub action: AutomationAction,
    pub max_per_hour: usize,
}

/// What an automation does.
#[derive(Debug, PartialEq, Eq)]
pub enum AutomationAction {
    Prompt(String),
    Steps(Vec<Step>),
}

impl Automation {
    /// Whether any part of it is done by a model.
    pub fn needs_model(&self) -> bool {
        match &self.action {
            AutomationAction::Prompt(_) => true,
            AutomationAction::Steps(steps) => {
                steps.iter().any(|step| matches!(step.action, StepAction::Agent(_)))
            }
        }
    }
}

impl fmt::Display for Automation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("automation")?;
        if let Some(name) = &self.name {
            write!(f, " {name}")?;
        }
        if let Some(trigger) = &self.trigger {
            write!(f, " on {trigger}")?;
        }
        Ok(())
    }
}

impl fmt::Display for AutomationAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prompt(prompt) => f.write_str(prompt),
            Self::Steps(steps) => {
                let actions = Vec::from_iter(steps.iter().map(|step| step.action.to_string()));
                f.write_str(&actions.join(", then "))
            }
        }
    }
}

impl Trigger {
    /// Whether an event with this topic and subject triggers it.
    pub fn applies_to(&self, topic: &Topic, subject: &str) -> bool {
        let matches = |name: &str| self.matches.iter().any(|one| one.matches(name));
        // `call.before` is not among these, because it is published for each file of a patch too.
        let matches_equivalent = matches!(topic, Topic::CallAfter | Topic::ApprovalWaiting)
            && ToolName::stood_in_for_by(subject).iter().any(|tool| matches(tool));
        self.on == *topic && (self.matches.is_empty() || matches(subject) || matches_equivalent)
    }

    /// Whether `event` triggers it, and has not already done so under another subject.
    pub fn listens_for(&self, event: &HookEvent) -> bool {
        let applies_to = |subject: &String| self.applies_to(&event.topic, subject);
        applies_to(&event.subject) && !event.earlier_subject.as_ref().is_some_and(applies_to)
    }

    /// Returns the URIs of the resources of `server` whose updates it listens for.
    pub fn resources_of(&self, server: &str) -> Vec<String> {
        if self.on != Topic::ResourceUpdated {
            return Vec::new();
        }
        let prefix = format!("{server}:");
        let uri = |pattern: &NamePattern| Some(pattern.to_string().strip_prefix(&prefix)?.into());
        self.matches.iter().filter_map(uri).collect()
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.on.fmt(f)?;
        for pattern in &self.matches {
            write!(f, " {pattern}")?;
        }
        Ok(())
    }
}
