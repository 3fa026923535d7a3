//! The approval prompt. It uses the full width, hides nothing, and cannot be answered by accident.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    choices::{ChoiceEffect, ChoiceList},
    document::{Document, Section},
    frame::{self, DialogFrame},
    input_box::InputBox,
    paragraph::{Paragraph, ScreenRow, piece},
    preview,
    rule_menu::RuleMenu,
    screen::{LiveRegion, Size},
    style,
    typed_answer::{PAUSE, TypedAnswer},
};
use crate::{
    protocol::{Answer, PendingQuestion, Question, RAISE_AUTO_APPROVE, RuleLifetime},
    render::reasons_in_sentences,
};

/// How many rows the call keeps in a small terminal, at the expense of the choices.
const MIN_BODY_ROWS: usize = 4;
/// With this many rows to spare, a blank one sets the hint apart from the choices.
const ROOM_FOR_AIR: usize = 24;
/// Letters that are typed this close together belong to one message.
const TYPING_GAP: Duration = Duration::from_secs(1);
/// The letters that can come second in a word that starts with `t`.
const LETTERS_AFTER_T: &str = "aehioruwy";

/// An open approval prompt.
///
/// It can appear while the user is typing. So it ignores answers for a moment after it opens, and
/// keys that turn out to be part of a message go to the input box instead.
pub struct ApprovalPrompt {
    pending: PendingQuestion,
    mode: PromptMode,
    frame: DialogFrame,
    choices: ChoiceList,
    body: Document,
    /// The keys that came too early to be an answer, and when the last of them came.
    early_keys: (String, Instant),
    /// The letter that has just opened the field for a reason, and when it came.
    reason_key: Option<(char, Instant)>,
    has_been_shown: bool,
}

/// What the keys do in an approval prompt.
enum PromptMode {
    /// The keys go to a half-typed message, whose author may not have noticed the prompt.
    Drafting,
    /// The prompt is waiting for one of its keys.
    Choosing,
    /// The user has typed what may be "yes", "no" or a choice's number.
    Replying(TypedAnswer),
    /// The user is picking a rule, after typing this text.
    Always(Box<RuleMenu>, String),
    /// The user is typing a reason for declining.
    Explaining(Box<InputBox>),
}

/// What a key did to an approval prompt.
pub enum PromptKeyResult {
    Answered(Answer),
    /// The user has declined, and wants the turn to stop.
    Stopped,
    /// This text, followed by the key, belongs to a message that the user is typing.
    Typed(String),
    Handled,
}

impl ApprovalPrompt {
    /// Opens a prompt. `has_draft` says that the input box contains a half-typed message.
    pub fn new(pending: PendingQuestion, has_draft: bool) -> Self {
        let mode = if has_draft { PromptMode::Drafting } else { PromptMode::Choosing };
        let question = pending.question.clone();
        let (choices, preview) = (ChoiceList::new(&question), preview::sections(&question.preview));
        // The description is the server's own text, so it must not push the arguments off the screen.
        let description = question
            .description
            .clone()
            .map(|text| -> Section { Box::new(move |_| description(&text)) });
        let introduction: Section = Box::new(move |_| introduction(&question));
        let body =
            Document::new([introduction].into_iter().chain(preview).chain(description).collect());
        let early_keys = (String::new(), Instant::now());
        Self {
            pending,
            mode,
            frame: DialogFrame::default(),
            choices,
            body,
            early_keys,
            reason_key: None,
            has_been_shown: false,
        }
    }

    /// Whether the keys go to the list of choices, and not to a text or a menu.
    pub fn is_choosing(&self) -> bool {
        matches!(self.mode, PromptMode::Choosing)
    }

    /// Ignores answers for a moment, as if the prompt had just opened.
    pub fn restart_key_delay(&mut self) {
        self.frame.restart_key_delay();
    }

    /// Returns the answer that stops the questions about edits, if that would settle this one.
    pub fn answer_that_changes_mode(&self) -> Option<Answer> {
        let rules =
            self.pending.question.always.iter().find(|rules| *rules == RAISE_AUTO_APPROVE)?;
        let answer = Answer::Always { rules: rules.clone(), lifetime: RuleLifetime::Session };
        self.frame.key_delay_left().is_zero().then_some(answer)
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

    /// Picks the choice whose key was typed, once enough time has passed without another key. Returns
    /// the answer, if that choice is one.
    pub fn confirm_typed_answer(&mut self) -> Option<Answer> {
        let PromptMode::Replying(reply) = &self.mode else { return None };
        self.pick(reply.effect.clone().filter(|_| reply.time_until_confirmed().is_zero())?)
    }

    /// Carries out a choice, and returns the answer if it is one.
    fn pick(&mut self, effect: ChoiceEffect) -> Option<Answer> {
        self.mode = match effect {
            ChoiceEffect::Answer(answer) => return Some(answer),
            ChoiceEffect::OpenRuleMenu => PromptMode::Always(self.rule_menu(), String::new()),
            ChoiceEffect::Explain => PromptMode::Explaining(Box::default()),
        };
        None
    }

    fn rule_menu(&self) -> Box<RuleMenu> {
        RuleMenu::new(self.pending.question.always.clone()).into()
    }

    /// Gives the keys back to the prompt after the half-typed message was sent or erased.
    pub fn draft_is_gone(&mut self) {
        if matches!(self.mode, PromptMode::Drafting) {
            self.mode = PromptMode::Choosing;
            self.frame.restart_key_delay();
        }
    }

    /// Gives the keys to a message. Returns the letters that the prompt had taken for its own,
    /// although they were the start of that message.
    pub fn start_draft(&mut self) -> String {
        let mut start = std::mem::take(&mut self.early_keys.0);
        if self.early_keys.1.elapsed() > TYPING_GAP {
            start.clear();
        }
        match std::mem::replace(&mut self.mode, PromptMode::Drafting) {
            PromptMode::Replying(reply) => start + &reply.typed,
            PromptMode::Always(_, letter) => start + &letter,
            PromptMode::Drafting | PromptMode::Choosing | PromptMode::Explaining(_) => start,
        }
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
        let reason_key = self.reason_key.take().filter(|(_, time)| time.elapsed() < PAUSE);
        match (&mut self.mode, key.code) {
            (PromptMode::Choosing, _) => return self.choose(key),
            (PromptMode::Drafting, KeyCode::Tab) | (_, KeyCode::Esc) => {
                self.mode = PromptMode::Choosing
            }
            (PromptMode::Drafting, _) => return PromptKeyResult::Typed(String::new()),
            (PromptMode::Replying(reply), KeyCode::Enter)
                if let Some(effect) = reply.effect.clone() =>
            {
                return self
                    .pick(effect)
                    .map_or(PromptKeyResult::Handled, PromptKeyResult::Answered);
            }
            (PromptMode::Replying(reply), KeyCode::Char(next))
                if let Some(longer) =
                    TypedAnswer::starting(format!("{}{next}", reply.typed), &self.choices) =>
            {
                *reply = longer
            }
            (PromptMode::Replying(_), _) => {
                return PromptKeyResult::Typed(self.start_draft());
            }
            // The `a` was the start of a word.
            (PromptMode::Always(always, _), KeyCode::Char(_))
                if always.editor.is_none() && !key.modifiers.contains(KeyModifiers::CONTROL) =>
            {
                return PromptKeyResult::Typed(self.start_draft());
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
            // The `t` was the start of a word, as in "try" or "this".
            (PromptMode::Explaining(field), KeyCode::Char(next))
                if let Some((first, _)) = reason_key
                    && key.modifiers.is_empty()
                    && LETTERS_AFTER_T.contains(next) =>
            {
                field.paste(&format!("{first}{next}"))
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
            (KeyCode::Up | KeyCode::Down, _) if key.modifiers.is_empty() && takes_answers => {
                self.choices.move_selection(key.code == KeyCode::Up)
            }
            (code, _) if self.body.scroll(code) => {}
            (KeyCode::Esc, _) if takes_answers && question.call.is_some() => {
                return PromptKeyResult::Stopped;
            }
            (KeyCode::Esc, _) if takes_answers => {
                return PromptKeyResult::Answered(Answer::No { reason: None });
            }
            (KeyCode::Enter, _) if takes_answers => {
                return self
                    .pick(self.choices.selected())
                    .map_or(PromptKeyResult::Handled, PromptKeyResult::Answered);
            }
            (KeyCode::Char(first), Some(_))
                if takes_answers
                    && let Some(reply) = TypedAnswer::starting(first.into(), &self.choices) =>
            {
                self.mode = PromptMode::Replying(reply)
            }
            (KeyCode::Char(letter), Some('a')) if takes_answers && !question.always.is_empty() => {
                self.mode = PromptMode::Always(self.rule_menu(), letter.into())
            }
            (KeyCode::Char(letter), Some('t')) if takes_answers && question.takes_reason => {
                self.reason_key = Some((letter, Instant::now()));
                self.mode = PromptMode::Explaining(Box::default())
            }
            (KeyCode::Char(early), Some('y' | 'a' | 'n' | 't' | ' ' | '1'..='9'))
                if !takes_answers =>
            {
                self.early_keys.0.push(early);
                self.early_keys.1 = Instant::now();
            }
            (_, Some(' ')) if self.early_keys.0.is_empty() => {}
            (_, Some(_)) => return PromptKeyResult::Typed(self.start_draft()),
            _ => {}
        }
        PromptKeyResult::Handled
    }

    /// Lays out the prompt. `draft` is the input box, which is shown while the keys go to it.
    pub fn view(&mut self, size: Size, draft: &mut InputBox) -> LiveRegion {
        // However long it has waited to appear, nobody can have read it before now.
        if !std::mem::replace(&mut self.has_been_shown, true) {
            self.frame.restart_key_delay();
        }
        let Size { width, height } = size;
        let question = &self.pending.question;
        let mut rows = vec![frame::rule(question.title, width)];
        let heading = question.heading.iter().enumerate().map(|(index, part)| match index {
            0 => piece(part, style::STRONG),
            1 if question.call.is_some() => piece(format!("  {part}"), style::FAINT),
            _ => piece(format!(" · {part}"), style::FAINT),
        });
        rows.extend(Paragraph::new(heading).rows(width));
        // A blank row, the hint and the closing rule take three more.
        let room = height.saturating_sub(rows.len() + MIN_BODY_ROWS + 3);
        let controls = self.controls(Size { width, height: room }, draft);
        let body =
            self.body.view(width, height.saturating_sub(rows.len() + controls.rows.len() + 2));
        rows.extend(body.rows);
        rows.push(body.percent.map_or_else(ScreenRow::default, |percent| {
            frame::scroll_notice(&format!("{percent}%"), width)
        }));
        let mut view = controls.below(rows);
        view.rows.push(frame::rule("", width));
        view
    }

    fn controls(&mut self, size: Size, draft: &mut InputBox) -> LiveRegion {
        let width = size.width;
        let escape = if self.pending.question.call.is_some() {
            "Esc denies and stops the turn"
        } else {
            "Esc declines"
        };
        let hint =
            Paragraph::text(format!("  ↑↓ selects · Enter confirms · {escape}"), style::FAINT)
                .clipped(width);
        match &mut self.mode {
            PromptMode::Drafting => {
                let mut view = draft.view(Size { width, height: 3 }, "");
                let hint = "You are typing a message. Press Tab to answer.";
                view.rows.extend(Paragraph::text(hint, style::ACCENT.bold()).rows(width));
                view
            }
            PromptMode::Choosing => {
                let choices = self.choices.rows(size, self.frame.key_delay_left().is_zero(), None);
                let air = (size.height >= ROOM_FOR_AIR).then(ScreenRow::default);
                LiveRegion::from(Vec::from_iter(air.into_iter().chain([hint]))).below(choices)
            }
            PromptMode::Replying(reply) => {
                let typed = Paragraph::text(&reply.typed, style::ACCENT.bold())
                    .prefixed("› ", style::ACCENT);
                LiveRegion::from(typed.rows(width)).below(self.choices.rows(
                    size,
                    true,
                    reply.effect.as_ref(),
                ))
            }
            PromptMode::Always(always, _) => always.view(size),
            PromptMode::Explaining(field) => {
                let placeholder = "Why not? Enter sends it to the agent, Esc goes back";
                field.view(Size { width, height: 3 }, placeholder)
            }
        }
    }
}

/// Lays out why weir asks, and what else the user should know before the preview.
fn introduction(question: &Question) -> Vec<Paragraph> {
    let sentences = reasons_in_sentences(question);
    // A warning colour on every prompt would teach the user to overlook it.
    let is_routine = question.call.as_ref().is_some_and(|call| call.is_routine);
    let colour = if is_routine { style::FAINT } else { style::WARN };
    let mut paras = Vec::from_iter(
        sentences
            .iter()
            .flat_map(|sentence| sentence.lines())
            .map(|line| Paragraph::text(line, colour)),
    );
    paras.extend(
        question
            .caution
            .iter()
            .map(|text| Paragraph::text(text, style::WARN.bold()).prefixed("⚠ ", style::WARN)),
    );
    paras.push(Paragraph::default());
    paras
}

/// Lays out what a server says about its tool.
fn description(text: &str) -> Vec<Paragraph> {
    let heading = Paragraph::text("The server describes this tool as follows:", style::FAINT);
    let quote = |line| Paragraph::text(line, style::PLAIN.italic()).prefixed("│ ", style::BORDER);
    [Paragraph::default(), heading].into_iter().chain(text.lines().map(quote)).collect()
}
