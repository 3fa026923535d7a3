//! The dialog for picking from a list or typing an answer.

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent};
use tokio::sync::oneshot;
use unicode_width::UnicodeWidthStr;

use super::{
    frame::{self, DialogFrame},
    input_box::InputBox,
    keys::is_control,
    paragraph::{Paragraph, piece, wrap_all},
    screen::{LiveRegion, Size},
    style,
};
use crate::{
    protocol::{Choice, Chosen, TypingMode},
    text,
};

const MAX_SHOWN: usize = 10;

/// An open list that typing narrows. It also takes a free answer to the agent's question, or a
/// secret.
pub struct Picker {
    choice: Arc<Choice>,
    pub reply: oneshot::Sender<Chosen>,
    frame: DialogFrame,
    pub editor: InputBox,
    /// The text for which `matches` was computed.
    searched: String,
    /// Whether the choice's search words were still missing then.
    was_loading: bool,
    matches: Vec<usize>,
    current: usize,
}

impl Picker {
    /// Opens the list with every option shown.
    pub fn new(choice: Arc<Choice>, reply: oneshot::Sender<Chosen>) -> Self {
        Self {
            matches: (0..choice.options.len()).collect(),
            was_loading: choice.is_loading(),
            choice,
            reply,
            frame: DialogFrame::default(),
            editor: InputBox::default(),
            searched: String::new(),
            current: 0,
        }
    }

    /// Whether what is typed must never be shown.
    pub fn is_secret(&self) -> bool {
        self.choice.typing == TypingMode::Secret
    }

    /// Handles a key. Returns `Some` once the dialog is over, with `None` inside if the user
    /// cancelled.
    pub fn on_key(&mut self, key: KeyEvent) -> Option<Option<Chosen>> {
        self.search();
        // Only the agent's question can come while the user is typing something else.
        let takes_answers =
            self.choice.typing != TypingMode::Answer || self.frame.key_delay_left().is_zero();
        let last = self.matches.len().saturating_sub(1);
        match key.code {
            KeyCode::Esc | KeyCode::Enter if !takes_answers => {}
            KeyCode::Esc => return Some(None),
            KeyCode::Enter if self.was_loading && self.matches.is_empty() => {}
            KeyCode::Enter => return self.selection().map(Some),
            KeyCode::Up => self.current = self.current.saturating_sub(1),
            KeyCode::Down | KeyCode::Tab => self.current = last.min(self.current + 1),
            _ if is_control(key, 'r') => self.current = last.min(self.current + 1),
            KeyCode::PageUp | KeyCode::PageDown => _ = self.frame.scroll(key.code),
            _ => self.editor.edit(key),
        }
        None
    }

    /// Returns what Enter chooses: an answer by its number, the selected option, or the typed text.
    fn selection(&self) -> Option<Chosen> {
        let typed = self.editor.text();
        if self.choice.typing == TypingMode::Answer
            && let Ok(number) = typed.trim().parse::<usize>()
            && (1..=self.choice.options.len()).contains(&number)
        {
            return Some(Chosen::Option(number - 1));
        }
        match self.matches.get(self.current) {
            Some(&index) => Some(Chosen::Option(index)),
            None => (!typed.trim().is_empty()).then_some(Chosen::Text(typed)),
        }
    }

    fn search(&mut self) {
        let typed = self.editor.text();
        let is_loading = self.choice.is_loading();
        if typed == self.searched && is_loading == self.was_loading {
            return;
        }
        // An option that the user has moved to stays selected when more matches arrive.
        let is_kept = typed == self.searched && self.current > 0;
        let kept = self.matches.get(self.current).copied().filter(|_| is_kept);
        let searches = self.choice.typing == TypingMode::Search || typed.is_empty();
        self.matches =
            if searches { self.choice.matching(&text::clip(&typed, 200)) } else { Vec::new() };
        self.current = self.matches.iter().position(|&index| Some(index) == kept).unwrap_or(0);
        self.searched = typed;
        self.was_loading = is_loading;
    }

    /// Lays out the message, the matching options and the text field.
    pub fn view(&mut self, size: Size) -> LiveRegion {
        self.search();
        let choice = self.choice.clone();
        let width = size.width;
        let message = choice.message.lines().map(|line| Paragraph::text(line, style::PLAIN));
        let shown = MAX_SHOWN.min(size.height.saturating_sub(7)).max(1);
        let option = |(at, &index): (usize, &usize)| {
            let (label, remark) = &choice.options[index];
            let (mark, style) =
                if at == self.current { ("❯ ", style::STRONG) } else { ("  ", style::PLAIN) };
            let room = width.saturating_sub(remark.width() + 7).max(20);
            let is_question = choice.typing == TypingMode::Answer;
            let label = if is_question {
                format!("{}. {label}", index + 1).into()
            } else {
                text::clip(label, room)
            };
            let para =
                Paragraph::new([piece(label, style), piece(format!("  {remark}"), style::FAINT)])
                    .prefixed(mark, style::ACCENT);
            if is_question { para.rows(width) } else { vec![para.clipped(width)] }
        };
        let first = self.current.saturating_sub(shown - 1);
        let options = self.matches.iter().enumerate().skip(first).take(shown);
        let mut options: Vec<_> = options.flat_map(option).collect();
        if self.was_loading && !self.searched.is_empty() {
            options.push(Paragraph::text("  still searching…", style::FAINT).clipped(width));
        }
        let mut input = match choice.typing {
            TypingMode::Search => self.editor.view(Size { width, height: 1 }, "Type to search"),
            TypingMode::Answer => {
                self.editor.view(Size { width, height: 3 }, "Type an answer of your own")
            }
            TypingMode::Secret => {
                let dots = "•".repeat(self.searched.chars().count().min(24));
                let dots = Paragraph::text(dots, style::PLAIN).prefixed("› ", style::ACCENT.bold());
                vec![dots.row(width)].into()
            }
        };
        let count = format!("{} of {}", self.current + 1, self.matches.len());
        let arrows = (self.matches.len() > 1).then_some(("↑↓", &*count));
        let enter = ("Enter", if self.matches.is_empty() { "done" } else { "choose" });
        input.rows.extend(frame::keys(arrows.into_iter().chain([enter, ("Esc", "cancel")]), width));
        self.frame.view(choice.title, &[], &wrap_all(message, width), input.below(options), size)
    }
}
