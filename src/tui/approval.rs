//! The question on screen: full width, nothing hidden, and never answered by accident.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    always::Always,
    composer::Composer,
    para::{Para, Row, piece},
    preview::preview,
    screen::{Caret, Live, Size},
    style,
};
use crate::event::{Answer, Pending};

/// A key this soon after the prompt opens was meant for something else.
const SETTLE: Duration = Duration::from_millis(300);

pub struct Approval {
    pending: Pending,
    mode: Mode,
    opened: Instant,
    scroll: usize,
    page: usize,
    /// The scrolling part, and the width it was laid out for.
    body: (usize, Vec<Row>),
}

enum Mode {
    /// Someone who has a message half typed may not have seen the prompt, so their keys stay with it.
    Drafting,
    Choosing,
    Always(Box<Always>),
    Explaining(Box<Composer>),
}

pub enum Reaction {
    Answered(Answer),
    /// The key, after this text, belongs to a message that the user is typing.
    Typed(&'static str),
    Handled,
}

impl Approval {
    pub fn new(pending: Pending, has_draft: bool) -> Self {
        Self {
            pending,
            mode: if has_draft { Mode::Drafting } else { Mode::Choosing },
            opened: Instant::now(),
            scroll: 0,
            page: 1,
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

    /// How long until keys count as answers.
    pub fn arms_in(&self) -> Duration {
        SETTLE.saturating_sub(self.opened.elapsed())
    }

    /// The draft has been sent or erased.
    pub fn draft_is_gone(&mut self) {
        if matches!(self.mode, Mode::Drafting) {
            (self.mode, self.opened) = (Mode::Choosing, Instant::now());
        }
    }

    /// The field that a paste belongs in, if the prompt has one open.
    pub fn field(&mut self) -> Option<&mut Composer> {
        match &mut self.mode {
            Mode::Explaining(field) => Some(field),
            Mode::Always(always) => always.editor.as_mut(),
            Mode::Drafting | Mode::Choosing => None,
        }
    }

    pub fn on_key(&mut self, key: KeyEvent) -> Reaction {
        match (&mut self.mode, key.code) {
            (Mode::Choosing, _) => return self.choose(key),
            (Mode::Drafting, KeyCode::Tab) | (_, KeyCode::Esc) => self.mode = Mode::Choosing,
            (Mode::Drafting, _) => return Reaction::Typed(""),
            // The `a` was the start of a word.
            (Mode::Always(always), KeyCode::Char(_))
                if always.editor.is_none() && !key.modifiers.contains(KeyModifiers::CONTROL) =>
            {
                self.mode = Mode::Drafting;
                return Reaction::Typed("a");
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
        let is_armed = self.arms_in().is_zero();
        let letter = key
            .code
            .as_char()
            .filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
            .map(|c| c.to_ascii_lowercase());
        match (key.code, letter) {
            (KeyCode::Up, _) => self.scroll = self.scroll.saturating_sub(1),
            (KeyCode::Down, _) => self.scroll += 1,
            (KeyCode::PageUp, _) => self.scroll = self.scroll.saturating_sub(self.page),
            (KeyCode::PageDown, _) => self.scroll += self.page,
            (KeyCode::Home, _) => self.scroll = 0,
            (KeyCode::End, _) => self.scroll = self.body.1.len(),
            (KeyCode::Esc, _) | (KeyCode::Enter, _) | (_, Some('n')) if is_armed => {
                return Reaction::Answered(Answer::No { reason: None });
            }
            (_, Some('y')) if is_armed => return Reaction::Answered(Answer::Once),
            (_, Some('a')) if is_armed && !question.always.is_empty() => {
                self.mode = Mode::Always(Always::new(question.always.clone()).into())
            }
            (_, Some('t')) if is_armed && question.takes_reason => {
                self.mode = Mode::Explaining(Box::default())
            }
            (_, Some('y' | 'a' | 'n' | 't' | ' ')) => {}
            (_, Some(_)) => {
                self.mode = Mode::Drafting;
                return Reaction::Typed("");
            }
            _ => {}
        }
        Reaction::Handled
    }

    pub fn view(&mut self, Size { width, height }: Size, draft: &mut Composer) -> Live {
        let question = self.pending.question.clone();
        if self.body.0 != width {
            let reasons = question.because.iter().enumerate().map(|(index, reason)| {
                Para::text(reason, style::WARN).led_by(
                    if index == 0 { "asks because: " } else { "         and: " },
                    style::FAINT,
                )
            });
            let paras = reasons.chain([Para::default()]).chain(preview(&question.preview));
            self.body = (width, paras.flat_map(|para| para.rows(width)).collect());
        }
        let rule = |title: &str| {
            Para::new([piece(title, style::WARN.bold()), piece("━".repeat(width), style::WARN)])
                .row(width)
        };
        let heading = question.heading.iter().enumerate().map(|(index, part)| match index {
            0 => piece(part, style::STRONG),
            _ => piece(format!(" · {part}"), style::PLAIN),
        });
        let mut rows = vec![rule(&format!("━━ {} ", question.title))];
        rows.extend(Para::new(heading).rows(width));

        let controls = self.controls(width, draft);
        let body = &self.body.1;
        self.page = height.saturating_sub(rows.len() + controls.rows.len() + 2).max(1);
        self.scroll = self.scroll.min(body.len().saturating_sub(self.page));
        rows.extend(body.iter().skip(self.scroll).take(self.page).cloned());
        let last = body.len().min(self.scroll + self.page);
        let position = format!(
            "lines {}-{last} of {} · ↑ ↓ PgUp PgDn to read the rest",
            self.scroll + 1,
            body.len()
        );
        rows.push(if body.len() > self.page {
            Para::text(position, style::WARN.reversed()).row(width)
        } else {
            Row::default()
        });

        let caret = controls.caret.map(|caret| Caret { row: caret.row + rows.len(), ..caret });
        rows.extend(controls.rows.into_iter().chain([rule("")]));
        Live { rows, caret }
    }

    fn controls(&mut self, width: usize, draft: &mut Composer) -> Live {
        let question = &self.pending.question;
        let key_style = if self.arms_in().is_zero() { style::ACCENT.bold() } else { style::FAINT };
        let paras = match &mut self.mode {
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
                let mut pieces: Vec<_> = keys
                    .into_iter()
                    .flatten()
                    .flat_map(|(key, what)| {
                        [piece(key, key_style), piece(format!(" {what}   "), style::PLAIN)]
                    })
                    .collect();
                let default = "Enter = no";
                let padding =
                    " ".repeat(width.saturating_sub(super::para::width(&pieces) + default.len()));
                pieces.push(piece(padding + default, style::FAINT));
                vec![Para::new(pieces)]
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
