//! What every dialog looks like: a title, a heading, a body that scrolls, and its keys.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crossterm::event::KeyCode;
use ratatui::style::Style;

use super::{
    para::{self, Para, Piece, Row, piece},
    screen::{Caret, Live, Size},
    style,
};
use crate::protocol::SETTLE;

const GAP: &str = "   ";

pub struct Frame {
    opened: Instant,
    scroll: usize,
    page: usize,
    /// The rows of the body that were last on screen, and how many it has.
    pub shown: (Range<usize>, usize),
}

impl Default for Frame {
    fn default() -> Self {
        Self { opened: Instant::now(), scroll: 0, page: 1, shown: (0..0, 0) }
    }
}

impl Frame {
    /// How long until keys count as answers.
    pub fn arms_in(&self) -> Duration {
        SETTLE.saturating_sub(self.opened.elapsed())
    }

    pub fn settle_again(&mut self) {
        self.opened = Instant::now();
    }

    /// False for a key that does not scroll.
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

    pub fn view(
        &mut self,
        title: &str,
        heading: &[String],
        body: &[Row],
        controls: Live,
        size: Size,
    ) -> Live {
        let Size { width, height } = size;
        let rule = |title: &str| {
            Para::new([piece(title, style::WARN.bold()), piece("━".repeat(width), style::WARN)])
                .row(width)
        };
        let heading = heading.iter().enumerate().map(|(index, part)| match index {
            0 => piece(part, style::STRONG),
            _ => piece(format!(" · {part}"), style::PLAIN),
        });
        let mut rows = vec![rule(&format!("━━ {title} "))];
        rows.extend(
            Some(Para::new(heading))
                .filter(|heading| !heading.is_blank())
                .iter()
                .flat_map(|heading| heading.rows(width)),
        );

        let room = height.saturating_sub(rows.len() + controls.rows.len() + 2);
        self.page = room.max(1);
        self.scroll = self.scroll.min(body.len().saturating_sub(self.page));
        let last = body.len().min(self.scroll + self.page);
        // With no room, the row that is drawn may be pushed off the screen.
        self.shown = (self.scroll..if room == 0 { self.scroll } else { last }, body.len());
        rows.extend_from_slice(&body[self.scroll..last]);
        let position = format!(
            "lines {}-{last} of {} · PgUp PgDn to read the rest",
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
}

/// Each key with what it does, in lines that break only between two keys.
pub fn key_lines<'a>(
    keys: impl IntoIterator<Item = (&'a str, &'a str)>,
    key_style: Style,
    width: usize,
) -> Vec<Vec<Piece>> {
    let mut lines: Vec<Vec<Piece>> = Vec::new();
    for (key, what) in keys {
        let hint = [piece(key, key_style), piece(format!(" {what}"), style::PLAIN)];
        match lines.last_mut() {
            Some(line) if para::width(line) + GAP.len() + para::width(&hint) <= width => {
                line.extend([piece(GAP, style::PLAIN)].into_iter().chain(hint));
            }
            _ => lines.push(hint.into()),
        }
    }
    lines
}

pub fn keys<'a>(keys: impl IntoIterator<Item = (&'a str, &'a str)>, width: usize) -> Vec<Row> {
    let lines = key_lines(keys, style::ACCENT.bold(), width);
    lines.into_iter().flat_map(|line| Para::new(line).rows(width)).collect()
}
