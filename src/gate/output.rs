//! What a call comes to, before the quarantine.

use std::fmt::Display;

use super::Turn;
use crate::{
    policy::Command,
    text::{self, mask},
    types::{Access, Change, Diff, Image, Origin, Outcome, Tier, ToolName},
};

const EXCERPT_LINES: usize = 5;
/// Of a command that the user typed.
const OWN_COMMAND_LINES: usize = 200;
const WHOLE_BYTES: usize = 100_000;

/// Boxed, since it is also the error of nearly every step of a call.
#[derive(Debug)]
pub struct Output(pub(super) Box<Parts>);

#[derive(Debug)]
pub(super) struct Parts {
    pub text: String,
    pub images: Vec<Image>,
    pub origin: Origin,
    /// weir's own word to the model about `text`.
    pub remark: Option<String>,
    pub outcome: Outcome,
    /// For the user: why it was not ok, or a few words on what it did.
    pub note: Option<String>,
    pub diff: Option<Diff>,
    pub changes: Vec<Change>,
    pub tier: Option<Tier>,
    pub access: Option<Access>,
    pub sensitive: bool,
    pub loads: Vec<ToolName>,
    /// A subagent's, which the user would not see otherwise.
    is_report: bool,
}

impl Output {
    pub fn new(origin: Origin, text: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            text: text.into(),
            images: Vec::new(),
            origin,
            remark: None,
            outcome: Outcome::Ok,
            note: None,
            diff: None,
            changes: Vec::new(),
            tier: None,
            access: None,
            sensitive: false,
            loads: Vec::new(),
            is_report: false,
        }))
    }

    pub fn report(origin: Origin, text: impl Into<String>) -> Self {
        Self::new(origin, text).with(|parts| parts.is_report = true)
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Parts)) -> Self {
        change(&mut self.0);
        self
    }

    /// For a reason in weir's own words. One that quotes a file or a server needs [`Self::failed_in`].
    pub fn stopped(outcome: Outcome, reason: impl Display) -> Self {
        Self::new(Origin::Weir, format!("{outcome}: {reason}")).ending(outcome, reason)
    }

    pub fn failed(reason: impl Display) -> Self {
        Self::stopped(Outcome::Failed, reason)
    }

    pub fn failed_in(origin: Origin, reason: impl Display) -> Self {
        Self::failed(reason).with(|parts| parts.origin = origin)
    }

    pub fn not_started() -> Self {
        Self::stopped(Outcome::Interrupted, "not started, because the turn was stopped first")
    }

    pub fn interrupted() -> Self {
        Self::stopped(
            Outcome::Interrupted,
            "stopped while it ran, so it may have partly taken effect",
        )
    }

    pub fn ending(self, outcome: Outcome, reason: impl Display) -> Self {
        let reason = reason.to_string();
        self.note(text::clip(mask::apply(&reason).lines().next().unwrap_or_default(), 600))
            .with(|parts| parts.outcome = outcome)
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        self.with(|parts| parts.note = Some(note.into()))
    }

    pub fn remark(self, remark: impl Into<String>) -> Self {
        let earlier =
            self.0.remark.as_deref().map(|earlier| format!("{}. ", earlier.trim_end_matches('.')));
        self.with(|parts| parts.remark = Some(earlier.unwrap_or_default() + &remark.into()))
    }

    pub fn images(self, images: Vec<Image>) -> Self {
        self.with(|parts| parts.images = images)
    }

    /// These deferred tools are offered from now on.
    pub fn loading(self, tools: Vec<ToolName>) -> Self {
        self.with(|parts| parts.loads = tools)
    }

    pub fn diff(self, diff: Diff) -> Self {
        self.with(|parts| parts.diff = Some(diff))
    }

    pub(super) fn changes(self, changes: Vec<Change>) -> Self {
        self.with(|parts| parts.changes = changes)
    }

    /// Records how the command ran in the end.
    pub fn of_command(self, command: &Command) -> Self {
        self.with(|parts| (parts.tier, parts.access) = (Some(command.tier()), Some(command.access)))
    }

    /// What a call had come to when the gate stopped the rest of it.
    pub fn ended_by(self, Self(denial): Self) -> Self {
        self.remark(format!(
            "A change that it wanted to make was {}. Do not work round this.",
            denial.text
        ))
        .with(|parts| (parts.outcome, parts.note) = (denial.outcome, denial.note))
    }

    /// The same for a command that has failed after it was kept from reading something.
    pub fn failed_for_want_of(self, Self(denial): Self) -> Self {
        self.with(|parts| (parts.outcome, parts.note) = (denial.outcome, denial.note))
    }

    /// Why it was not ok, in words for the user.
    pub fn reason(&self) -> &str {
        self.0.note.as_deref().unwrap_or_default()
    }
}

impl Parts {
    /// The lines worth showing: the end of a command's output, and the start of another. With
    /// them comes the whole, if that is more.
    pub(super) fn excerpt(&self, is_users: bool) -> (Vec<String>, Option<String>) {
        if !self.is_report && !matches!(self.origin, Origin::Command | Origin::Mcp(_)) {
            return (Vec::new(), None);
        }
        let text = mask::apply(&self.text);
        // The note already has the first line of an error.
        let said =
            usize::from(matches!(self.origin, Origin::Mcp(_)) && self.outcome != Outcome::Ok);
        let total = text.trim_end().lines().count().saturating_sub(said);
        let hidden = total.saturating_sub(if is_users && self.origin == Origin::Command {
            OWN_COMMAND_LINES
        } else {
            EXCERPT_LINES
        });
        let first = if self.origin == Origin::Command { hidden } else { said };
        let mut lines: Vec<String> =
            text.lines().skip(first).take(total - hidden).map(text::last_drawn).collect();
        if hidden > 0 {
            let at = if self.origin == Origin::Command { 0 } else { lines.len() };
            lines.insert(at, format!("… {}", text::count(hidden, "more line")));
        }
        (lines, (hidden > 0).then(|| text::clip(&text, WHOLE_BYTES).into()))
    }

    /// Outside content that is too long is saved whole, and the model gets its start.
    pub(super) fn keep_within_limit(&mut self, turn: &Turn) {
        if !matches!(self.origin, Origin::Mcp(_) | Origin::Web(_))
            || self.text.len() <= turn.result_limit()
        {
            return;
        }
        let whole = std::mem::take(&mut self.text);
        self.text = text::clip(&mask::apply(&whole), turn.result_limit()).into();
        let rest = match turn.session.spill(&whole) {
            Ok(path) => format!(
                "Page through all of it with read_file, or use search, on {}",
                path.display()
            ),
            Err(error) => format!("The rest is lost: {error}"),
        };
        let earlier = self.remark.take().map(|earlier| earlier + " ").unwrap_or_default();
        let size = text::size(whole.len() as u64);
        self.remark = Some(format!("{earlier}This is the start of {size}. {rest}"));
    }
}
