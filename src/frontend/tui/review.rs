//! Reviewing a server's text, a page for each tool. Only a page that has been on screen to its end can be accepted.

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent};
use tokio::sync::oneshot;

use super::{
    frame::{self, Frame},
    para::{Para, Row},
    screen::{Live, Size},
    style,
};
use crate::{commands::mcp::page_text, protocol::Review};

pub struct ReviewView {
    review: Arc<Review>,
    pub reply: oneshot::Sender<Vec<usize>>,
    frame: Frame,
    marks: Vec<Mark>,
    current: usize,
    /// The current page's rows and the width they were laid out for.
    body: (usize, Vec<Row>),
    /// How many of those rows have been shown, from the first and with no gap.
    rows_seen: usize,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    is_seen: bool,
    is_left_out: bool,
}

impl ReviewView {
    pub fn new(review: Arc<Review>, reply: oneshot::Sender<Vec<usize>>) -> Self {
        let marks = vec![Mark::default(); review.pages.len()];
        Self {
            review,
            reply,
            frame: Frame::default(),
            marks,
            current: 0,
            body: (0, Vec::new()),
            rows_seen: 0,
        }
    }

    fn accepted(&self) -> Vec<usize> {
        (0..self.marks.len())
            .filter(|&page| self.marks[page].is_seen && !self.marks[page].is_left_out)
            .collect()
    }

    /// Returns the accepted pages when the review is over.
    pub fn on_key(&mut self, key: KeyEvent) -> Option<Vec<usize>> {
        let (shown, rows) = &self.frame.shown;
        match key.code {
            KeyCode::Char(' ') | KeyCode::Enter | KeyCode::PageDown if shown.end < *rows => {
                self.frame.scroll(KeyCode::PageDown);
            }
            KeyCode::Char(' ') | KeyCode::Enter | KeyCode::PageDown | KeyCode::Right => {
                self.turn_to(self.current + 1)
            }
            KeyCode::Left => self.turn_to(self.current.saturating_sub(1)),
            KeyCode::Char('x') => self.marks[self.current].is_left_out ^= true,
            KeyCode::Char('a') if key.modifiers.is_empty() && self.frame.arms_in().is_zero() => {
                return Some(self.accepted()).filter(|pages| !pages.is_empty());
            }
            KeyCode::Esc | KeyCode::Char('q') => return Some(Vec::new()),
            other => _ = self.frame.scroll(other),
        }
        None
    }

    fn turn_to(&mut self, page: usize) {
        if page < self.marks.len() && page != self.current {
            (self.current, self.body.0) = (page, 0);
        }
    }

    pub fn view(&mut self, size: Size) -> Live {
        let (review, width) = (self.review.clone(), size.width);
        let page = &review.pages[self.current];
        if self.body.0 != width {
            let flags = page.flagged.iter().map(|flag| {
                Para::text(format!("text aimed at the agent: \"{flag}\""), style::BAD.bold())
                    .led_by("⚠ ", style::BAD)
            });
            let paras = [Para::text(&page.status, style::WARN)]
                .into_iter()
                .chain(flags)
                .chain([Para::default()]);
            let paras = paras.chain(Para::of_report(page_text(page)));
            (self.body, self.rows_seen) =
                ((width, paras.flat_map(|para| para.rows(width)).collect()), 0);
            self.frame.scroll(KeyCode::Home);
        }
        let heading =
            [page.title.clone(), format!("{} of {}", self.current + 1, review.pages.len())];
        let title = format!("review {}", review.server);
        // The label counts what this very frame shows.
        self.frame.view(&title, &heading, &self.body.1, self.controls(width), size);
        if self.frame.shown.0.start <= self.rows_seen {
            self.rows_seen = self.rows_seen.max(self.frame.shown.0.end);
        }
        self.marks[self.current].is_seen |= self.rows_seen == self.body.1.len();
        self.frame.view(&title, &heading, &self.body.1, self.controls(width), size)
    }

    fn controls(&self, width: usize) -> Live {
        let accept = format!("accept {} of {}", self.accepted().len(), self.marks.len());
        let leave = if self.marks[self.current].is_left_out { "left out" } else { "leave out" };
        let keys = [
            ("a", &*accept),
            ("Space", "next"),
            ("←", "back"),
            ("x", leave),
            ("Esc", "accept none"),
        ];
        Live { rows: frame::keys(keys, width), caret: None }
    }
}
