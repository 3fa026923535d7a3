//! The model's reasoning while it streams, and the line that stands for it afterwards.

use std::time::{Duration, Instant};

use super::{
    markdown::inline,
    paragraph::{Paragraph, ScreenRow, piece, wrap_all},
    style,
};
use crate::text::{self, mask};

const LIVE_ROWS: usize = 4;
/// How much of its end is laid out in each frame.
const LIVE_BYTES: usize = 1200;

/// The reasoning before one reply.
pub struct Reasoning {
    pub text: String,
    started: Instant,
}

impl Default for Reasoning {
    fn default() -> Self {
        Self { text: String::new(), started: Instant::now() }
    }
}

impl Reasoning {
    /// Lays out its last few rows.
    pub fn live_rows(&self, width: usize) -> Vec<ScreenRow> {
        let masked = mask::apply(mask::safe_prefix(&self.text));
        let end = &masked[masked.ceil_char_boundary(masked.len().saturating_sub(LIVE_BYTES))..];
        let mut rows = wrap_all(paragraphs(end).into_iter().filter(|para| !para.is_blank()), width);
        rows.split_off(rows.len().saturating_sub(LIVE_ROWS))
    }

    /// Returns the line that says how long it took. `hint` says how to open it.
    pub fn summary(&self, hint: &str) -> Paragraph {
        let time = text::seconds(Duration::from_secs(self.started.elapsed().as_secs().max(1)));
        Paragraph::new([
            piece(format!("Thought for {time}"), style::FAINT.italic()),
            piece(hint, style::FAINT),
        ])
        .prefixed("✻ ", style::FAINT)
    }
}

/// Lays out reasoning in full.
pub fn paragraphs(text: &str) -> Vec<Paragraph> {
    let line =
        |line| Paragraph::new(inline(line, style::FAINT.italic())).prefixed("  ", style::PLAIN);
    mask::apply(text.trim()).lines().map(line).collect()
}
