//! The dialog for reviewing an MCP server's text.

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent};
use tokio::sync::oneshot;

use super::{
    frame::{self, DialogFrame},
    paragraph::{Paragraph, ScreenRow, wrap_all},
    screen::{LiveRegion, Size},
    style,
};
use crate::{commands::mcp::page_text, protocol::Review};

/// An open review, with a page for each tool. A page can be accepted only after all of it has been
/// on screen.
pub struct ReviewView {
    review: Arc<Review>,
    pub reply: oneshot::Sender<Vec<usize>>,
    pub frame: DialogFrame,
    page_states: Vec<PageState>,
    current: usize,
    /// The current page's rows and the width they were laid out for.
    body: (usize, Vec<ScreenRow>),
    /// How many of those rows have been shown, from the first and with no gap.
    rows_seen: usize,
}

/// How far the user has got with one page.
#[derive(Clone, Copy, Default)]
struct PageState {
    is_seen: bool,
    is_skipped: bool,
}

impl ReviewView {
    /// Opens the review at its first page.
    pub fn new(review: Arc<Review>, reply: oneshot::Sender<Vec<usize>>) -> Self {
        let marks = vec![PageState::default(); review.pages.len()];
        let frame = DialogFrame::default();
        Self {
            review,
            reply,
            frame,
            page_states: marks,
            current: 0,
            body: (0, Vec::new()),
            rows_seen: 0,
        }
    }

    fn accepted(&self) -> Vec<usize> {
        (0..self.page_states.len())
            .filter(|&page| self.page_states[page].is_seen && !self.page_states[page].is_skipped)
            .collect()
    }

    /// Handles a key, and returns the accepted pages once the review is over.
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
            KeyCode::Char('x') => self.page_states[self.current].is_skipped ^= true,
            KeyCode::Char('a')
                if key.modifiers.is_empty() && self.frame.key_delay_left().is_zero() =>
            {
                return Some(self.accepted()).filter(|pages| !pages.is_empty());
            }
            KeyCode::Esc | KeyCode::Char('q') => return Some(Vec::new()),
            other => _ = self.frame.scroll(other),
        }
        None
    }

    fn turn_to(&mut self, page: usize) {
        if page < self.page_states.len() && page != self.current {
            self.current = page;
            // No screen has this width, so the page is laid out again.
            self.body.0 = 0;
        }
    }

    /// Lays out the current page, and records how much of it has been shown.
    pub fn view(&mut self, size: Size) -> LiveRegion {
        let review = self.review.clone();
        let width = size.width;
        let page = &review.pages[self.current];
        if self.body.0 != width {
            let mut paras = vec![Paragraph::text(&page.status, style::WARN)];
            for flag in &page.flagged {
                let warning = format!("possible prompt injection: \"{flag}\"");
                paras.push(Paragraph::text(warning, style::BAD.bold()).prefixed("⚠ ", style::BAD));
            }
            paras.push(Paragraph::default());
            paras.extend(Paragraph::of_report(page_text(page)));
            self.body = (width, wrap_all(paras, width));
            self.rows_seen = 0;
            self.frame.scroll(KeyCode::Home);
        }
        let heading =
            [page.title.clone(), format!("{} of {}", self.current + 1, review.pages.len())];
        let title = format!("review {}", review.server);
        // Lay out twice, so that the count of accepted pages includes what this frame shows.
        self.frame.view(&title, &heading, &self.body.1, self.controls(width), size);
        if self.frame.shown.0.start <= self.rows_seen {
            self.rows_seen = self.rows_seen.max(self.frame.shown.0.end);
        }
        self.page_states[self.current].is_seen |= self.rows_seen == self.body.1.len();
        self.frame.view(&title, &heading, &self.body.1, self.controls(width), size)
    }

    fn controls(&self, width: usize) -> LiveRegion {
        let accept = format!("accept {} of {}", self.accepted().len(), self.page_states.len());
        let skip = if self.page_states[self.current].is_skipped { "skipped" } else { "skip" };
        let keys = [("Space", "next"), ("←", "back"), ("x", skip), ("Esc", "accept none")];
        frame::keys([("a", &*accept)].into_iter().chain(keys), width).into()
    }
}
