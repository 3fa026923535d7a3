//! The layout that every dialog shares: a title, a heading, a body that scrolls, and its keys.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crossterm::event::KeyCode;

use super::{
    paragraph::{self, Paragraph, Piece, ScreenRow, piece},
    screen::{LiveRegion, Size},
    style,
};
use crate::protocol::TYPEAHEAD_DELAY;

const GAP: &str = "   ";

/// The frame around a dialog. It keeps the scroll position, and the time at which the dialog
/// opened.
pub struct DialogFrame {
    opened: Instant,
    scroll: usize,
    /// How many rows of the body fit on screen.
    page: usize,
    /// The rows of the body that were last on screen, and how many rows the body has.
    pub shown: (Range<usize>, usize),
}

impl Default for DialogFrame {
    fn default() -> Self {
        Self { opened: Instant::now(), scroll: 0, page: 1, shown: (0..0, 0) }
    }
}

impl DialogFrame {
    /// Returns how long it is until keys count as answers. A key pressed just as a dialog opens was
    /// meant for something else.
    pub fn key_delay_left(&self) -> Duration {
        TYPEAHEAD_DELAY.saturating_sub(self.opened.elapsed())
    }

    /// Restarts the delay before keys count as answers.
    pub fn restart_key_delay(&mut self) {
        self.opened = Instant::now();
    }

    /// Scrolls the body. Returns false if `key` is not one that scrolls.
    pub fn scroll(&mut self, key: KeyCode) -> bool {
        self.scroll = match key {
            KeyCode::Up => self.scroll.saturating_sub(1),
            KeyCode::Down => self.scroll + 1,
            KeyCode::PageUp => self.scroll.saturating_sub(self.page),
            KeyCode::PageDown => self.scroll + self.page,
            KeyCode::Home => 0,
            KeyCode::End => self.shown.1,
            _ => return false,
        };
        true
    }

    /// Lays out a dialog, with as much of `body` as fits above `controls`.
    pub fn view(
        &mut self,
        title: &str,
        heading: &[String],
        body: &[ScreenRow],
        controls: LiveRegion,
        size: Size,
    ) -> LiveRegion {
        let Size { width, height } = size;
        let heading = heading.iter().enumerate().map(|(index, part)| match index {
            0 => piece(part, style::STRONG),
            _ => piece(format!(" · {part}"), style::PLAIN),
        });
        let mut rows = vec![rule(title, width)];
        let heading = Paragraph::new(heading);
        if !heading.is_blank() {
            rows.extend(heading.rows(width));
        }

        let room = height.saturating_sub(rows.len() + controls.rows.len() + 2);
        self.page = room.max(1);
        self.scroll = self.scroll.min(body.len().saturating_sub(self.page));
        let last = body.len().min(self.scroll + self.page);
        // With no room, the row that is drawn may be pushed off the screen.
        self.shown = (self.scroll..if room == 0 { self.scroll } else { last }, body.len());
        rows.extend_from_slice(&body[self.scroll..last]);
        rows.push(if body.len() > self.page {
            let position = format!("lines {}-{last} of {}", self.scroll + 1, body.len());
            scroll_notice(&position, width)
        } else {
            ScreenRow::default()
        });

        let mut view = controls.below(rows);
        view.rows.push(rule("", width));
        view
    }
}

/// Returns the full-width line above or below a dialog, with a `title` in it if there is one.
pub fn rule(title: &str, width: usize) -> ScreenRow {
    let title = if title.is_empty() { String::new() } else { format!("━━ {title} ") };
    Paragraph::new([piece(title, style::WARN.bold()), piece("━".repeat(width), style::WARN)])
        .row(width)
}

/// Returns the row which says that only a part of a dialog's body is on screen.
pub fn scroll_notice(position: &str, width: usize) -> ScreenRow {
    Paragraph::text(format!(" {position} · PgUp PgDn to read the rest "), style::WARN.reversed())
        .row(width)
}

/// Lays out each key with what it does, in lines that break only between two keys.
pub fn keys<'a>(
    keys: impl IntoIterator<Item = (&'a str, &'a str)>,
    width: usize,
) -> Vec<ScreenRow> {
    let mut lines: Vec<Vec<Piece>> = Vec::new();
    for (key, what) in keys {
        let hint = [piece(key, style::ACCENT.bold()), piece(format!(" {what}"), style::PLAIN)];
        match lines.last_mut() {
            Some(line) if paragraph::width(line) + GAP.len() + paragraph::width(&hint) <= width => {
                line.extend([piece(GAP, style::PLAIN)].into_iter().chain(hint));
            }
            _ => lines.push(hint.into()),
        }
    }
    paragraph::wrap_all(lines.into_iter().map(Paragraph::new), width)
}
