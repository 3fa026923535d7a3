//! The question on screen: full width, nothing hidden, and never answered by accident.

use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    always::Always,
    composer::Composer,
    frame::{self, Frame},
    para::{Para, Row, piece},
    preview::preview,
    reply::Reply,
    screen::{Live, Size},
    style,
};
use crate::protocol::{Answer, Pending};

pub struct Approval {
    pending: Pending,
    mode: Mode,
    frame: Frame,
    /// The scrolling part, and the width it was laid out for.
    body: (usize, Vec<Row>),
}

enum Mode {
    /// Someone who has a message half typed may not have seen the prompt, so their keys stay with it.
    Drafting,
    Choosing,
    Replying(Reply),
    Always(Box<Always>),
    Explaining(Box<Composer>),
}

pub enum Reaction {
    Answered(Answer),
    /// The key, after this text, belongs to a message that the user is typing.
    Typed(String),
    Handled,
}

impl Approval {
    pub fn new(pending: Pending, has_draft: bool) -> Self {
        Self {
            pending,
            mode: if has_draft { Mode::Drafting } else { Mode::Choosing },
            frame: Frame::default(),
            body: (0, Vec::new()),
        }
    }

    pub fn is_void(&self) -> bool {
        self.pending.reply.is_closed()
    }

    pub fn answer(self, answer: Answer) {
        // The asker may have just given up.
        let _ = self.pending.reply.send(answer);
    }

    /// How long until it changes by itself.
    pub fn next_frame(&self) -> Duration {
        match (&self.mode, self.frame.arms_in()) {
            (Mode::Replying(reply), _) => reply.counts_in(),
            (_, Duration::ZERO) => Duration::MAX,
            (_, wait) => wait,
        }
    }

    /// A yes or a no that no further letter has followed.
    pub fn settled(&self) -> Option<Answer> {
        match &self.mode {
            Mode::Replying(reply) if reply.counts_in().is_zero() => reply.answer(),
            _ => None,
        }
    }

    /// The draft has been sent or erased.
    pub fn draft_is_gone(&mut self) {
        if matches!(self.mode, Mode::Drafting) {
            self.mode = Mode::Choosing;
            self.frame.settle_again();
        }
    }

    /// What looked like a yes or a no, if anything did, was the start of a message.
    pub fn take_reply(&mut self) -> String {
        let Mode::Replying(reply) = &mut self.mode else { return String::new() };
        let start = std::mem::take(&mut reply.typed);
        self.mode = Mode::Drafting;
        start
    }

    /// The field that a paste belongs in, if the prompt has one open.
    pub fn field(&mut self) -> Option<&mut Composer> {
        match &mut self.mode {
            Mode::Explaining(field) => Some(field),
            Mode::Always(always) => always.editor.as_mut(),
            Mode::Drafting | Mode::Choosing | Mode::Replying(_) => None,
        }
    }

    pub fn on_key(&mut self, key: KeyEvent) -> Reaction {
        match (&mut self.mode, key.code) {
            (Mode::Choosing, _) => return self.choose(key),
            (Mode::Drafting, KeyCode::Tab) | (_, KeyCode::Esc) => self.mode = Mode::Choosing,
            (Mode::Drafting, _) => return Reaction::Typed(String::new()),
            (Mode::Replying(reply), KeyCode::Enter) if let Some(answer) = reply.answer() => {
                return Reaction::Answered(answer);
            }
            (Mode::Replying(reply), KeyCode::Char(next))
                if let Some(longer) = Reply::starting(format!("{}{next}", reply.typed)) =>
            {
                *reply = longer
            }
            (Mode::Replying(_), _) => return Reaction::Typed(self.take_reply()),
            // The `a` was the start of a word.
            (Mode::Always(always), KeyCode::Char(_))
                if always.editor.is_none() && !key.modifiers.contains(KeyModifiers::CONTROL) =>
            {
                self.mode = Mode::Drafting;
                return Reaction::Typed("a".into());
            }
            (Mode::Always(always), _) => {
                return always.on_key(key).map_or(Reaction::Handled, Reaction::Answered);
            }
            (Mode::Explaining(field), KeyCode::Enter) => {
                let reason = field.take();
                return Reaction::Answered(Answer::No {
                    reason: (!reason.trim().is_empty()).then_some(reason),
                });
            }
            (Mode::Explaining(field), _) => field.edit(key),
        }
        Reaction::Handled
    }

    fn choose(&mut self, key: KeyEvent) -> Reaction {
        let question = &self.pending.question;
        let is_armed = self.frame.arms_in().is_zero();
        let letter = key
            .code
            .as_char()
            .filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
            .map(|c| c.to_ascii_lowercase());
        match (key.code, letter) {
            (code, _) if self.frame.scroll(code) => {}
            (KeyCode::Esc | KeyCode::Enter, _) if is_armed => {
                return Reaction::Answered(Answer::No { reason: None });
            }
            (KeyCode::Char(first), Some(_))
                if is_armed && let Some(reply) = Reply::starting(first.into()) =>
            {
                self.mode = Mode::Replying(reply)
            }
            (_, Some('a')) if is_armed && !question.always.is_empty() => {
                self.mode = Mode::Always(Always::new(question.always.clone()).into())
            }
            (_, Some('t')) if is_armed && question.takes_reason => {
                self.mode = Mode::Explaining(Box::default())
            }
            (_, Some('y' | 'a' | 'n' | 't' | ' ')) => {}
            (_, Some(_)) => {
                self.mode = Mode::Drafting;
                return Reaction::Typed(String::new());
            }
            _ => {}
        }
        Reaction::Handled
    }

    pub fn view(&mut self, size: Size, draft: &mut Composer) -> Live {
        let (question, width) = (self.pending.question.clone(), size.width);
        if self.body.0 != width {
            let reasons = question.because.iter().enumerate().map(|(index, reason)| {
                Para::text(reason, style::WARN).led_by(
                    if index == 0 { "asks because: " } else { "         and: " },
                    style::FAINT,
                )
            });
            let caution = question
                .caution
                .iter()
                .map(|text| Para::text(text, style::WARN.bold()).led_by("⚠ ", style::WARN));
            let paras =
                reasons.chain(caution).chain([Para::default()]).chain(preview(&question.preview));
            self.body = (width, paras.flat_map(|para| para.rows(width)).collect());
        }
        let controls = self.controls(width, draft);
        self.frame.view(question.title, &question.heading, &self.body.1, controls, size)
    }

    fn controls(&mut self, width: usize, draft: &mut Composer) -> Live {
        let question = &self.pending.question;
        let key_style =
            if self.frame.arms_in().is_zero() { style::ACCENT.bold() } else { style::FAINT };
        let paras: Vec<Para> = match &mut self.mode {
            Mode::Drafting => {
                let mut view = draft.view(Size { width, height: 3 }, "");
                view.rows.extend(
                    Para::text(
                        "Your message has the keys. Press Tab to answer.",
                        style::ACCENT.bold(),
                    )
                    .rows(width),
                );
                return view;
            }
            Mode::Choosing => {
                let always = (!question.always.is_empty()).then_some(("a", "always…"));
                let explain = question.takes_reason.then_some(("t", "no, and tell the agent why"));
                let keys = [
                    Some(("y", if question.takes_reason { "once" } else { "yes" })),
                    always,
                    Some(("n", "no")),
                    explain,
                ];
                let mut lines = frame::key_lines(keys.into_iter().flatten(), key_style, width);
                let default = "  Enter = no";
                let used = lines.last().map_or(0, |line| super::para::width(line));
                match (lines.last_mut(), width.checked_sub(used + default.len())) {
                    (Some(line), Some(spare)) => {
                        line.push(piece(" ".repeat(spare) + default, style::FAINT))
                    }
                    _ => lines.push(vec![piece(default.trim_start(), style::FAINT)]),
                }
                lines.into_iter().map(Para::new).collect()
            }
            Mode::Replying(reply) => {
                vec![Para::text(&reply.typed, style::ACCENT.bold()).led_by("› ", style::ACCENT)]
            }
            Mode::Always(always) => return always.view(width),
            Mode::Explaining(field) => {
                return field.view(
                    Size { width, height: 3 },
                    "Why not? Enter sends it to the agent, Esc goes back",
                );
            }
        };
        Live { rows: paras.iter().flat_map(|para| para.rows(width)).collect(), caret: None }
    }
}
