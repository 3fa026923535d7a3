//! What a call comes to, before the quarantine.

use std::fmt::Display;

use super::Turn;
use crate::{
    event::{Access, Change, Diff, Origin, Outcome, Tier},
    policy::Command,
    text::{self, mask},
};

const EXCERPT_LINES: usize = 5;

#[derive(Debug)]
pub struct Output {
    pub(super) text: Box<str>,
    pub(super) origin: Origin,
    /// weir's own word to the model about `text`.
    pub(super) remark: Option<Box<str>>,
    pub(super) outcome: Outcome,
    /// For the user: why it was not ok, or a few words on what it did.
    pub(super) note: Option<String>,
    pub(super) diff: Option<Box<Diff>>,
    pub(super) changes: Box<[Change]>,
    pub(super) tier: Option<Tier>,
    pub(super) access: Option<Access>,
}

impl Output {
    pub fn new(origin: Origin, text: impl Into<String>) -> Self {
        Self {
            text: text.into().into(),
            origin,
            remark: None,
            outcome: Outcome::Ok,
            note: None,
            diff: None,
            changes: Box::default(),
            tier: None,
            access: None,
        }
    }

    /// For a reason in weir's own words. One that quotes a file or a server needs [`Self::failed_in`].
    pub fn stopped(outcome: Outcome, reason: impl Display) -> Self {
        Self::new(Origin::Weir, format!("{outcome}: {reason}")).ending(outcome, reason)
    }

    pub fn failed(reason: impl Display) -> Self {
        Self::stopped(Outcome::Failed, reason)
    }

    pub fn failed_in(origin: Origin, reason: impl Display) -> Self {
        Self { origin, ..Self::failed(reason) }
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
        Self {
            outcome,
            ..self.note(text::clip(mask::apply(&reason).lines().next().unwrap_or_default(), 600))
        }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    pub fn remark(self, remark: impl Into<String>) -> Self {
        let earlier =
            self.remark.as_deref().map(|earlier| format!("{}. ", earlier.trim_end_matches('.')));
        let remark = earlier.unwrap_or_default() + &remark.into();
        Self { remark: Some(remark.into()), ..self }
    }

    pub fn diff(self, diff: Diff) -> Self {
        let change =
            Change { path: diff.path.clone(), added: diff.added(), removed: diff.removed() };
        Self { diff: Some(diff.into()), ..self }.changes(vec![change])
    }

    pub fn changes(self, changes: Vec<Change>) -> Self {
        Self { changes: changes.into(), ..self }
    }

    /// Records how the command ran in the end.
    pub fn of_command(self, command: &Command) -> Self {
        Self { tier: Some(command.tier()), access: Some(command.access), ..self }
    }

    /// What a call had come to when the gate stopped the rest of it.
    pub fn ended_by(self, denial: Self) -> Self {
        let told = self.remark(format!(
            "Running it again with more access was {}. Do not work round this.",
            denial.text
        ));
        Self { outcome: denial.outcome, note: denial.note, ..told }
    }

    /// Why it was not ok, in words for the user.
    pub fn reason(&self) -> &str {
        self.note.as_deref().unwrap_or_default()
    }

    /// The lines worth showing: the end of a command's output, and the start of a server's.
    pub(super) fn excerpt(&self) -> Vec<String> {
        if !matches!(self.origin, Origin::Command | Origin::Mcp(_)) {
            return Vec::new();
        }
        let text = mask::apply(&self.text);
        // The note already has the first line of an error.
        let said = usize::from(self.origin != Origin::Command && self.outcome != Outcome::Ok);
        let total = text.trim_end().lines().count().saturating_sub(said);
        let hidden = total.saturating_sub(EXCERPT_LINES);
        let first = if self.origin == Origin::Command { hidden } else { said };
        // After a carriage return, a progress bar draws over what came before.
        let last_drawn = |line: &str| {
            text::clip(line.trim_end().rsplit('\r').next().unwrap_or_default(), 400).into_owned()
        };
        let mut lines: Vec<String> =
            text.lines().skip(first).take(total - hidden).map(last_drawn).collect();
        if hidden > 0 {
            let at = if self.origin == Origin::Command { 0 } else { lines.len() };
            lines.insert(at, format!("… {}", text::count(hidden, "more line")));
        }
        lines
    }

    /// Outside content that is too long is saved whole, and the model gets its start.
    pub(super) fn within_limit(mut self, turn: &Turn) -> Self {
        if !matches!(self.origin, Origin::Mcp(_) | Origin::Web(_))
            || self.text.len() <= turn.result_limit
        {
            return self;
        }
        let whole = std::mem::take(&mut self.text);
        self.text = text::clip(&mask::apply(&whole), turn.result_limit).into();
        let rest = match turn.session.spill(&whole) {
            Ok(path) => format!(
                "Page through all of it with read_file, or use search, on {}",
                path.display()
            ),
            Err(error) => format!("The rest is lost: {error}"),
        };
        self.remark(format!("This is the start of {}. {rest}", text::size(whole.len() as u64)))
    }
}
