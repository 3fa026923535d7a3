//! A list that typing narrows, or a line to type.

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent};
use tokio::sync::oneshot;
use unicode_width::UnicodeWidthStr;

use super::{
    composer::Composer,
    frame::{self, Frame},
    keys::is_control,
    para::{Para, piece},
    screen::{Caret, Live, Size},
    style,
};
use crate::{
    protocol::{Choice, Chosen, Typing},
    text,
};

const MOST_SHOWN: usize = 10;

pub struct Picker {
    choice: Arc<Choice>,
    pub reply: oneshot::Sender<Chosen>,
    frame: Frame,
    pub editor: Composer,
    /// What had been typed when `matches` were found.
    searched: String,
    matches: Vec<usize>,
    current: usize,
}

impl Picker {
    pub fn new(choice: Arc<Choice>, reply: oneshot::Sender<Chosen>) -> Self {
        let (matches, (frame, editor, searched)) =
            ((0..choice.options.len()).collect(), Default::default());
        Self { choice, reply, frame, editor, searched, matches, current: 0 }
    }

    /// `Some(None)` when the user gives up.
    pub fn on_key(&mut self, key: KeyEvent) -> Option<Option<Chosen>> {
        self.search();
        // Only the agent's question can come while the user is typing something else.
        let is_armed = self.choice.typing != Typing::Answer || self.frame.arms_in().is_zero();
        let last = self.matches.len().saturating_sub(1);
        match key.code {
            KeyCode::Esc | KeyCode::Enter if !is_armed => {}
            KeyCode::Esc => return Some(None),
            KeyCode::Enter => {
                let numbered = self
                    .editor
                    .text()
                    .trim()
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| number.checked_sub(1));
                if let Some(index) = numbered.filter(|&index| {
                    self.choice.typing == Typing::Answer && index < self.choice.options.len()
                }) {
                    return Some(Some(Chosen::Option(index)));
                }
                let typed = Some(self.editor.text())
                    .filter(|text| !text.trim().is_empty())
                    .map(Chosen::Text);
                return self
                    .matches
                    .get(self.current)
                    .copied()
                    .map(Chosen::Option)
                    .or(typed)
                    .map(Some);
            }
            KeyCode::Up => self.current = self.current.saturating_sub(1),
            KeyCode::Down | KeyCode::Tab => self.current = last.min(self.current + 1),
            _ if is_control(key, 'r') => self.current = last.min(self.current + 1),
            KeyCode::PageUp | KeyCode::PageDown => _ = self.frame.scroll(key.code),
            _ => self.editor.edit(key),
        }
        None
    }

    fn search(&mut self) {
        let typed = self.editor.text();
        if typed != self.searched {
            let labels = self.choice.options.iter().map(|(label, _)| label.as_str());
            let searches = self.choice.typing == Typing::Search || typed.is_empty();
            self.matches =
                if searches { text::fuzzy(&text::clip(&typed, 200), labels) } else { Vec::new() };
            (self.searched, self.current) = (typed, 0);
        }
    }

    pub fn view(&mut self, size: Size) -> Live {
        self.search();
        let (choice, width) = (self.choice.clone(), size.width);
        let body: Vec<_> = choice
            .message
            .lines()
            .flat_map(|line| Para::text(line, style::PLAIN).rows(width))
            .collect();
        let shown = MOST_SHOWN.min(size.height.saturating_sub(7)).max(1);
        let option = |(at, &index): (usize, &usize)| {
            let (label, remark) = &choice.options[index];
            let (mark, style) =
                if at == self.current { ("❯ ", style::STRONG) } else { ("  ", style::PLAIN) };
            let room = width.saturating_sub(remark.width() + 7).max(20);
            let label = if choice.typing == Typing::Answer {
                format!("{}. {label}", index + 1).into()
            } else {
                text::clip(label, room)
            };
            let para = Para::new([piece(label, style), piece(format!("  {remark}"), style::FAINT)])
                .led_by(mark, style::ACCENT);
            if choice.typing == Typing::Answer {
                para.rows(width)
            } else {
                vec![para.clipped(width)]
            }
        };
        let mut rows: Vec<_> = self
            .matches
            .iter()
            .enumerate()
            .skip(self.current.saturating_sub(shown - 1))
            .take(shown)
            .flat_map(option)
            .collect();
        let input = match choice.typing {
            Typing::Search => self.editor.view(Size { width, height: 1 }, "Type to search"),
            Typing::Answer => {
                self.editor.view(Size { width, height: 3 }, "Type an answer of your own")
            }
            Typing::Secret => {
                let dots = "•".repeat(self.searched.chars().count().min(24));
                Live {
                    rows: vec![
                        Para::text(dots, style::PLAIN)
                            .led_by("› ", style::ACCENT.bold())
                            .row(width),
                    ],
                    caret: None,
                }
            }
        };
        let caret = input.caret.map(|caret| Caret { row: caret.row + rows.len(), ..caret });
        let count = format!("{} of {}", self.current + 1, self.matches.len());
        let keys = (self.matches.len() > 1).then_some(("↑↓", &*count)).into_iter().chain([
            ("Enter", if self.matches.is_empty() { "done" } else { "choose" }),
            ("Esc", "cancel"),
        ]);
        rows.extend(input.rows.into_iter().chain(frame::keys(keys, width)));
        self.frame.view(choice.title, &[], &body, Live { rows, caret }, size)
    }
}
