//! The approval prompt. It uses the full width, hides nothing, and cannot be answered by accident.

use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    frame::{self, DialogFrame},
    input_box::InputBox,
    paragraph::{Paragraph, ScreenRow, piece, wrap_all},
    preview::preview,
    rule_menu::RuleMenu,
    screen::{LiveRegion, Size},
    style,
    typed_answer::TypedAnswer,
};
use crate::protocol::{Answer, PendingQuestion};

/// An open approval prompt.
///
/// It can appear while the user is typing. So it ignores answers for a moment after it opens, and
/// keys that turn out to be part of a message go to the input box instead.
pub struct ApprovalPrompt {
    pending: PendingQuestion,
    mode: PromptMode,
    frame: DialogFrame,
    /// The scrolling part, and the width it was laid out for.
    body: (usize, Vec<ScreenRow>),
}

/// What the keys do in an approval prompt.
enum PromptMode {
    /// The keys go to a half-typed message, whose author may not have noticed the prompt.
    Drafting,
    /// The prompt is waiting for one of its keys.
    Choosing,
    /// The user has typed what may be "yes" or "no".
    Replying(TypedAnswer),
    /// The user is picking a rule, after typing this `a` or `A`.
    Always(Box<RuleMenu>, char),
    /// The user is typing a reason for declining.
    Explaining(Box<InputBox>),
}

/// What a key did to an approval prompt.
pub enum PromptKeyResult {
    Answered(Answer),
    /// This text, followed by the key, belongs to a message that the user is typing.
    Typed(String),
    Handled,
}

impl ApprovalPrompt {
    /// Opens a prompt. `has_draft` says that the input box contains a half-typed message.
    pub fn new(pending: PendingQuestion, has_draft: bool) -> Self {
        let mode = if has_draft { PromptMode::Drafting } else { PromptMode::Choosing };
        Self { pending, mode, frame: DialogFrame::default(), body: (0, Vec::new()) }
    }

    /// Whether the asker has given up.
    pub fn is_abandoned(&self) -> bool {
        self.pending.reply.is_closed()
    }

    /// Sends the answer, and closes the prompt.
    pub fn answer(self, answer: Answer) {
        // The asker may have just given up.
        let _ = self.pending.reply.send(answer);
    }

    /// Returns how long it is until the prompt changes without a key.
    pub fn time_to_next_frame(&self) -> Duration {
        match (&self.mode, self.frame.key_delay_left()) {
            (PromptMode::Replying(reply), _) => reply.time_until_confirmed(),
            (_, Duration::ZERO) => Duration::MAX,
            (_, wait) => wait,
        }
    }

    /// Returns a typed yes or no, once enough time has passed without another letter.
    pub fn confirmed_answer(&self) -> Option<Answer> {
        match &self.mode {
            PromptMode::Replying(reply) if reply.time_until_confirmed().is_zero() => reply.answer(),
            _ => None,
        }
    }

    /// Gives the keys back to the prompt after the half-typed message was sent or erased.
    pub fn draft_is_gone(&mut self) {
        if matches!(self.mode, PromptMode::Drafting) {
            self.mode = PromptMode::Choosing;
            self.frame.restart_key_delay();
        }
    }

    /// Takes any letters that looked like a yes or a no, because they were the start of a message.
    pub fn take_typed_letters(&mut self) -> String {
        let PromptMode::Replying(reply) = &mut self.mode else { return String::new() };
        let start = std::mem::take(&mut reply.typed);
        self.mode = PromptMode::Drafting;
        start
    }

    /// Returns the text field that a paste belongs in, if one is open.
    pub fn field(&mut self) -> Option<&mut InputBox> {
        match &mut self.mode {
            PromptMode::Explaining(field) => Some(field),
            PromptMode::Always(always, _) => always.editor.as_mut(),
            PromptMode::Drafting | PromptMode::Choosing | PromptMode::Replying(_) => None,
        }
    }

    /// Handles a key according to the prompt's mode.
    pub fn on_key(&mut self, key: KeyEvent) -> PromptKeyResult {
        match (&mut self.mode, key.code) {
            (PromptMode::Choosing, _) => return self.choose(key),
            (PromptMode::Drafting, KeyCode::Tab) | (_, KeyCode::Esc) => {
                self.mode = PromptMode::Choosing
            }
            (PromptMode::Drafting, _) => return PromptKeyResult::Typed(String::new()),
            (PromptMode::Replying(reply), KeyCode::Enter) if let Some(answer) = reply.answer() => {
                return PromptKeyResult::Answered(answer);
            }
            (PromptMode::Replying(reply), KeyCode::Char(next))
                if let Some(longer) = TypedAnswer::starting(format!("{}{next}", reply.typed)) =>
            {
                *reply = longer
            }
            (PromptMode::Replying(_), _) => {
                return PromptKeyResult::Typed(self.take_typed_letters());
            }
            // The `a` was the start of a word.
            (PromptMode::Always(always, letter), KeyCode::Char(_))
                if always.editor.is_none() && !key.modifiers.contains(KeyModifiers::CONTROL) =>
            {
                let typed = letter.to_string();
                self.mode = PromptMode::Drafting;
                return PromptKeyResult::Typed(typed);
            }
            (PromptMode::Always(always, _), _) => {
                return always
                    .on_key(key)
                    .map_or(PromptKeyResult::Handled, PromptKeyResult::Answered);
            }
            (PromptMode::Explaining(field), KeyCode::Enter) => {
                let reason = Some(field.take()).filter(|reason| !reason.trim().is_empty());
                return PromptKeyResult::Answered(Answer::No { reason });
            }
            (PromptMode::Explaining(field), _) => field.edit(key),
        }
        PromptKeyResult::Handled
    }

    fn choose(&mut self, key: KeyEvent) -> PromptKeyResult {
        let question = &self.pending.question;
        let takes_answers = self.frame.key_delay_left().is_zero();
        let is_unmodified = (key.modifiers - KeyModifiers::SHIFT).is_empty();
        let letter = key.code.as_char().filter(|_| is_unmodified).map(|c| c.to_ascii_lowercase());
        match (key.code, letter) {
            (code, _) if self.frame.scroll(code) => {}
            (KeyCode::Esc | KeyCode::Enter, _) if takes_answers => {
                return PromptKeyResult::Answered(Answer::No { reason: None });
            }
            (KeyCode::Char(first), Some(_))
                if takes_answers && let Some(reply) = TypedAnswer::starting(first.into()) =>
            {
                self.mode = PromptMode::Replying(reply)
            }
            (KeyCode::Char(letter), Some('a')) if takes_answers && !question.always.is_empty() => {
                self.mode =
                    PromptMode::Always(RuleMenu::new(question.always.clone()).into(), letter)
            }
            (_, Some('t')) if takes_answers && question.takes_reason => {
                self.mode = PromptMode::Explaining(Box::default())
            }
            (_, Some('y' | 'a' | 'n' | 't' | ' ')) => {}
            (_, Some(_)) => {
                self.mode = PromptMode::Drafting;
                return PromptKeyResult::Typed(String::new());
            }
            _ => {}
        }
        PromptKeyResult::Handled
    }

    /// Lays out the prompt. `draft` is the input box, which is shown while the keys go to it.
    pub fn view(&mut self, size: Size, draft: &mut InputBox) -> LiveRegion {
        let question = self.pending.question.clone();
        let width = size.width;
        if self.body.0 != width {
            let reasons = question.because.iter().enumerate().map(|(index, reason)| {
                let label = if index == 0 { "asks because: " } else { "         and: " };
                Paragraph::text(reason, style::WARN).prefixed(label, style::FAINT)
            });
            let caution = question
                .caution
                .iter()
                .map(|text| Paragraph::text(text, style::WARN.bold()).prefixed("⚠ ", style::WARN));
            let paras = reasons
                .chain(caution)
                .chain([Paragraph::default()])
                .chain(preview(&question.preview));
            self.body = (width, wrap_all(paras, width));
        }
        let controls = self.controls(width, draft);
        self.frame.view(question.title, &question.heading, &self.body.1, controls, size)
    }

    fn controls(&mut self, width: usize, draft: &mut InputBox) -> LiveRegion {
        let question = &self.pending.question;
        let key_style =
            if self.frame.key_delay_left().is_zero() { style::ACCENT.bold() } else { style::FAINT };
        match &mut self.mode {
            PromptMode::Drafting => {
                let mut view = draft.view(Size { width, height: 3 }, "");
                let hint = "You are typing a message. Press Tab to answer.";
                view.rows.extend(Paragraph::text(hint, style::ACCENT.bold()).rows(width));
                view
            }
            PromptMode::Choosing => {
                let always = (!question.always.is_empty()).then_some(("a", "always…"));
                let explain = question.takes_reason.then_some(("t", "no, and tell the agent why"));
                let yes = if question.takes_reason { "once" } else { "yes" };
                let keys = [Some(("y", yes)), always, Some(("n", "no")), explain];
                let mut lines = frame::key_lines(keys.into_iter().flatten(), key_style, width);
                let default = "  Enter = no";
                let used = lines.last().map_or(0, |line| super::paragraph::width(line));
                match (lines.last_mut(), width.checked_sub(used + default.len())) {
                    (Some(line), Some(spare)) => {
                        line.push(piece(" ".repeat(spare) + default, style::FAINT))
                    }
                    _ => lines.push(vec![piece(default.trim_start(), style::FAINT)]),
                }
                wrap_all(lines.into_iter().map(Paragraph::new), width).into()
            }
            PromptMode::Replying(reply) => {
                let typed = Paragraph::text(&reply.typed, style::ACCENT.bold());
                typed.prefixed("› ", style::ACCENT).rows(width).into()
            }
            PromptMode::Always(always, _) => always.view(width),
            PromptMode::Explaining(field) => {
                let placeholder = "Why not? Enter sends it to the agent, Esc goes back";
                field.view(Size { width, height: 3 }, placeholder)
            }
        }
    }
}
