//! The result of a call, before it goes through the quarantine.

use std::fmt::Display;

use super::Turn;
use crate::{
    hooks::HookExit,
    policy::CommandFacts,
    session::SeenFile,
    text::{self, mask},
    types::{Access, Change, DiffLine, Image, Origin, Outcome, Tier, ToolName},
};

const EXCERPT_LINES: usize = 5;
const MAX_EXPANDED_BYTES: usize = 100_000;

/// The result of a call: its text, where that text came from, and how the call ended.
///
/// A *remark* is what weir adds for the model, and a *note* is what it shows the user. The contents
/// are boxed because this is also the error type of nearly every stage of a call.
#[derive(Debug)]
pub struct ToolOutput(pub(super) Box<OutputParts>);

/// The result of one stage of a call. The error is the output with which the call ends early.
pub type GateResult<T> = Result<T, ToolOutput>;

/// The contents of a [`ToolOutput`].
#[derive(Debug)]
pub(super) struct OutputParts {
    pub text: String,
    pub images: Vec<Image>,
    pub origin: Origin,
    /// What weir itself tells the model about `text`.
    pub remark: Option<String>,
    pub outcome: Outcome,
    /// What the user sees: why the call did not succeed, or a few words on what it did.
    pub note: Option<String>,
    pub diff: Vec<DiffLine>,
    pub changes: Vec<Change>,
    pub tier: Option<Tier>,
    pub access: Option<Access>,
    /// Whether the text came from an MCP tool that is tagged `sensitive`.
    pub sensitive: bool,
    /// The deferred tools that are offered to the model from now on.
    pub loaded_tools: Vec<ToolName>,
    pub seen: Vec<SeenFile>,
    /// How it ended, if it is a hook that is written for Claude Code and has exited by itself.
    pub hook_exit: Option<HookExit>,
    /// The structured content of an MCP result, for the later steps of a workflow.
    pub structured: Option<serde_json::Value>,
    /// Whether the call got as far as its action.
    pub has_started: bool,
    /// Whether the call ran, but never reached its server.
    pub is_undelivered: bool,
    /// Whether the tool knows how a call that it has started ended.
    pub is_outcome_known: bool,
    /// Whether the text is a subagent's report, which the user would not see otherwise.
    is_report: bool,
    /// Whether the user saw the text as it was written, and so needs no excerpt.
    was_shown: bool,
}

impl ToolOutput {
    /// Creates the output of a call that succeeded.
    pub fn new(origin: Origin, text: impl Into<String>) -> Self {
        Self(Box::new(OutputParts {
            text: text.into(),
            images: Vec::new(),
            origin,
            remark: None,
            outcome: Outcome::Ok,
            note: None,
            diff: Vec::new(),
            changes: Vec::new(),
            tier: None,
            access: None,
            sensitive: false,
            loaded_tools: Vec::new(),
            seen: Vec::new(),
            hook_exit: None,
            structured: None,
            has_started: false,
            is_undelivered: false,
            is_outcome_known: false,
            is_report: false,
            was_shown: false,
        }))
    }

    /// Creates an output from a subagent's report, an excerpt of which is shown to the user.
    pub fn report(origin: Origin, text: impl Into<String>) -> Self {
        Self::new(origin, text).with(|parts| parts.is_report = true)
    }

    /// Returns this output with `change` applied to its contents.
    pub(super) fn with(mut self, change: impl FnOnce(&mut OutputParts)) -> Self {
        change(&mut self.0);
        self
    }

    /// Creates the output of a call that did not succeed, for a reason in weir's own words. A
    /// reason that quotes a file or a server needs [`Self::failed_from`].
    pub fn stopped(outcome: Outcome, reason: impl Display) -> Self {
        Self::new(Origin::Weir, format!("{outcome}: {reason}")).with_outcome(outcome, reason)
    }

    /// Creates the output of a call that failed, for a reason in weir's own words.
    pub fn failed(reason: impl Display) -> Self {
        Self::stopped(Outcome::Failed, reason)
    }

    /// Creates the output of a call that was not approved.
    pub fn denied(reason: impl Display) -> Self {
        Self::stopped(Outcome::Denied, reason)
    }

    /// Creates the output of a call that weir blocked without asking.
    pub fn refused(reason: impl Display) -> Self {
        Self::stopped(Outcome::Refused, reason)
    }

    /// Creates a failure whose reason quotes `origin`, so that it is quarantined as such.
    pub fn failed_from(origin: Origin, reason: impl Display) -> Self {
        Self::failed(reason).with(|parts| parts.origin = origin)
    }

    /// Creates the output of a call whose turn was interrupted before the call started.
    pub fn not_started() -> Self {
        Self::stopped(Outcome::Interrupted, "not started, because the turn was stopped first")
    }

    /// Creates the output of a call that was interrupted while it ran.
    pub fn interrupted() -> Self {
        let reason = "stopped while it ran, so it may have partly taken effect";
        Self::stopped(Outcome::Interrupted, reason)
    }

    /// Sets the outcome, and makes the first line of `reason` the note.
    pub fn with_outcome(self, outcome: Outcome, reason: impl Display) -> Self {
        let reason = reason.to_string();
        self.note(text::clip(mask::apply(&reason).lines().next().unwrap_or_default(), 600))
            .with(|parts| parts.outcome = outcome)
    }

    /// Sets the short text that the user sees next to the call.
    pub fn note(self, note: impl Into<String>) -> Self {
        self.with(|parts| parts.note = Some(note.into()))
    }

    /// Appends a sentence to what weir tells the model about this output.
    pub fn remark(self, remark: impl Into<String>) -> Self {
        let earlier =
            self.0.remark.as_deref().map(|earlier| format!("{}. ", earlier.trim_end_matches('.')));
        self.with(|parts| parts.remark = Some(earlier.unwrap_or_default() + &remark.into()))
    }

    /// Records whether the user saw the text as it was written.
    pub fn already_shown(self, was_shown: bool) -> Self {
        self.with(|parts| parts.was_shown = was_shown)
    }

    /// Sets the images that the model gets with the text.
    pub fn images(self, images: Vec<Image>) -> Self {
        self.with(|parts| parts.images = images)
    }

    /// Sets the deferred tools that are offered to the model from now on.
    pub fn load_tools(self, tools: Vec<ToolName>) -> Self {
        self.with(|parts| parts.loaded_tools = tools)
    }

    /// Sets the files whose content the model knows from this output.
    pub fn seen(self, files: impl IntoIterator<Item = SeenFile>) -> Self {
        self.with(|parts| parts.seen.extend(files))
    }

    /// Sets the structured content of an MCP result.
    pub fn structured(self, structured: Option<serde_json::Value>) -> Self {
        self.with(|parts| parts.structured = structured)
    }

    /// Records whether the call has certainly ended, or certainly never began. Only then may a
    /// workflow repeat a failed call that can change something.
    pub fn with_known_outcome(self, is_known: bool) -> Self {
        self.with(|parts| parts.is_outcome_known = is_known)
    }

    /// Notes that the call never reached its server.
    pub fn undelivered(self) -> Self {
        self.with(|parts| parts.is_undelivered = true)
    }

    /// Sets how a hook's command ended.
    pub fn with_hook_exit(self, exit: Option<HookExit>) -> Self {
        self.with(|parts| parts.hook_exit = exit)
    }

    /// Sets the diff that is shown to the user.
    pub fn diff(self, diff: Vec<DiffLine>) -> Self {
        self.with(|parts| parts.diff = diff)
    }

    /// Sets the file changes that the call made.
    pub(super) fn changes(self, changes: Vec<Change>) -> Self {
        self.with(|parts| parts.changes = changes)
    }

    /// Records the tier and the access level that the command had in the end.
    pub fn with_command(self, command: &CommandFacts) -> Self {
        self.with(|parts| (parts.tier, parts.access) = (Some(command.tier()), Some(command.access)))
    }

    /// Marks a command as stopped by the gate when it tried to make a change, and tells the model.
    pub fn with_denied_change(self, denial: Self) -> Self {
        let text = &denial.0.text;
        self.remark(format!("A change that it wanted to make was {text}. Do not work around this."))
            .with_denied_read(denial)
    }

    /// Takes the outcome and note from `denial`, as for a command that failed after a denied read.
    pub fn with_denied_read(self, Self(denial): Self) -> Self {
        self.with(|parts| (parts.outcome, parts.note) = (denial.outcome, denial.note))
    }

    /// Returns why the call did not succeed, in words for the user.
    pub fn reason(&self) -> &str {
        self.0.note.as_deref().unwrap_or_default()
    }
}

impl OutputParts {
    /// Returns the lines to show the user: the end of a command's output, or the start of an MCP
    /// result or a report. If lines are omitted, it also returns the full text.
    pub(super) fn excerpt(&self) -> (Vec<String>, Option<String>) {
        if self.was_shown
            || !self.is_report && !matches!(self.origin, Origin::Command | Origin::Mcp(_))
        {
            return (Vec::new(), None);
        }
        let text = mask::apply(&self.text);
        // The note already has the first line of an error.
        let in_note =
            usize::from(matches!(self.origin, Origin::Mcp(_)) && self.outcome != Outcome::Ok);
        let total = text.trim_end().lines().count().saturating_sub(in_note);
        let is_command = self.origin == Origin::Command;
        let hidden = total.saturating_sub(EXCERPT_LINES);
        let first = if is_command { hidden } else { in_note };
        let mut lines: Vec<String> =
            text.lines().skip(first).take(total - hidden).map(text::final_redraw).collect();
        if hidden > 0 {
            let at = if is_command { 0 } else { lines.len() };
            lines.insert(at, format!("… {}", text::count(hidden, "more line")));
        }
        (lines, (hidden > 0).then(|| text::clip(&text, MAX_EXPANDED_BYTES).into()))
    }

    /// Truncates an MCP or web result that is too long for the model, and saves all of it in a file
    /// that the model can read.
    pub(super) fn truncate_and_save(&mut self, turn: &Turn) {
        let limit = turn.result_limit();
        if !matches!(self.origin, Origin::Mcp(_) | Origin::Web(_)) || self.text.len() <= limit {
            return;
        }
        let whole = std::mem::take(&mut self.text);
        self.text = text::clip(&mask::apply(&whole), limit).into();
        let rest = match turn.session.save_long_result(&whole) {
            Ok(path) => {
                let path = path.display();
                format!("Page through all of it with read_file, or use search, on {path}")
            }
            Err(error) => format!("The rest is lost: {error}"),
        };
        let earlier = self.remark.take().map(|earlier| earlier + " ").unwrap_or_default();
        let size = text::size(whole.len() as u64);
        self.remark = Some(format!("{earlier}This is the start of {size}. {rest}"));
    }
}
