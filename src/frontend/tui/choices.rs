//! The numbered choices of an approval prompt.

use unicode_width::UnicodeWidthStr;

use super::{
    paragraph::{Paragraph, ScreenRow, piece},
    screen::Size,
    style,
};
use crate::{
    commands,
    protocol::{Answer, Question, RAISE_AUTO_APPROVE, RuleLifetime},
};

/// Longer rules are offered only in the menu, since they would leave the call no room on screen.
const MAX_BYTES_OF_LISTED_RULES: usize = 160;

/// What picking a choice does.
#[derive(Clone, PartialEq, Eq)]
pub enum ChoiceEffect {
    Answer(Answer),
    OpenRuleMenu,
    Explain,
}

struct ListedChoice {
    sentence: String,
    /// The key that also picks it, or the rule that it adds.
    detail: String,
    effect: ChoiceEffect,
}

/// The choices of one prompt, and which of them is selected.
pub struct ChoiceList {
    choices: Vec<ListedChoice>,
    selected: usize,
}

impl ChoiceList {
    /// Lists the answers that `question` takes, with "No" selected.
    pub fn new(question: &Question) -> Self {
        let mut choices = Vec::new();
        let mut add = |sentence: &str, detail: &str, effect| {
            choices.push(ListedChoice { sentence: sentence.into(), detail: detail.into(), effect })
        };
        let for_the_session = |rules: &str| {
            ChoiceEffect::Answer(Answer::Always {
                rules: rules.into(),
                lifetime: RuleLifetime::Session,
            })
        };
        add(
            if question.can_be_split { "Yes, to all of them" } else { "Yes" },
            "y",
            ChoiceEffect::Answer(Answer::Once),
        );
        if question.always.iter().any(|rules| rules == RAISE_AUTO_APPROVE) {
            let sentence = "Yes, and stop asking about edits and sandboxed commands";
            add(sentence, "Shift+Tab", for_the_session(RAISE_AUTO_APPROVE));
        } else if let Some(rules) = question.always.first()
            && rules.len() <= MAX_BYTES_OF_LISTED_RULES
        {
            let sentence =
                format!("Yes, and for this session allow {}", commands::explain_targets(rules));
            add(&sentence, &rules.replace('\n', " + "), for_the_session(rules));
        }
        if !question.always.is_empty() {
            add(
                "Yes, and choose what to allow, and for how long…",
                "a",
                ChoiceEffect::OpenRuleMenu,
            );
        }
        if question.can_be_split {
            add("Ask me about each one", "", ChoiceEffect::Answer(Answer::OneAtATime));
        }
        let no = ChoiceEffect::Answer(Answer::No { reason: None });
        add("No", "n", no.clone());
        if question.takes_reason {
            add("No, and tell the agent why…", "t", ChoiceEffect::Explain);
        }
        let selected = choices.iter().position(|choice| choice.effect == no).unwrap_or_default();
        Self { choices, selected }
    }

    /// Returns what the selected choice does.
    pub fn selected(&self) -> ChoiceEffect {
        self.choices[self.selected].effect.clone()
    }

    /// Returns what the choice with this digit does, if there is one.
    pub fn numbered(&self, digit: char) -> Option<ChoiceEffect> {
        let index = (digit.to_digit(10)? as usize).checked_sub(1)?;
        Some(self.choices.get(index)?.effect.clone())
    }

    /// Selects the choice above or below.
    pub fn move_selection(&mut self, up: bool) {
        self.selected = if up {
            self.selected.saturating_sub(1)
        } else {
            (self.selected + 1).min(self.choices.len() - 1)
        };
    }

    /// Lays out the list. The numbers are faint until it `takes_answers`. A choice whose key has just
    /// been `typed` is shown as selected. If the list is too tall, the part around that choice is shown.
    pub fn rows(
        &self,
        Size { width, height }: Size,
        takes_answers: bool,
        typed: Option<&ChoiceEffect>,
    ) -> Vec<ScreenRow> {
        let selected = self
            .choices
            .iter()
            .position(|choice| Some(&choice.effect) == typed)
            .unwrap_or(self.selected);
        let number_style = if takes_answers { style::ACCENT.bold() } else { style::FAINT };
        let mut rows = Vec::new();
        let mut rows_of_selected = 0..0;
        for (index, ListedChoice { sentence, detail, .. }) in self.choices.iter().enumerate() {
            let (mark, style) =
                if index == selected { ("❯ ", style::STRONG) } else { ("  ", style::PLAIN) };
            let fits_beside = sentence.width() + detail.width() + 8 <= width;
            let beside = if fits_beside && !detail.is_empty() {
                format!(" ({detail})")
            } else {
                String::new()
            };
            let line = Paragraph::new([piece(sentence, style), piece(beside, style::FAINT)]);
            let line = line
                .prefixed(format!("{}. ", index + 1), number_style)
                .prefixed(mark, style::ACCENT);
            let below = (!fits_beside)
                .then(|| Paragraph::text(detail, style::FAINT).prefixed("     ", style::PLAIN));
            let first_row = rows.len();
            for para in [line].into_iter().chain(below) {
                rows.extend(
                    if index == selected { para.filled(style::SELECTION) } else { para }
                        .rows(width),
                );
            }
            if index == selected {
                rows_of_selected = first_row..rows.len();
            }
        }
        rows.truncate(rows_of_selected.end.max(height));
        rows.split_off(rows.len().saturating_sub(height).min(rows_of_selected.start))
    }
}
