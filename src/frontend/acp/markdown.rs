//! Prepares text for an editor, which draws it as Markdown.

use unicode_segmentation::UnicodeSegmentation;

use crate::{
    render::Report,
    text::{self, mask},
};

/// Returns a code block that shows the report exactly, whatever Markdown it contains.
pub fn verbatim(report: &Report) -> String {
    let text = report.to_string();
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat((longest_run + 1).max(3));
    format!("{fence}text\n{text}{fence}")
}

/// Text that arrives in pieces. Its end is held back for as long as the next piece could make a
/// secret of it, or join its last letter.
#[derive(Default)]
pub struct StreamedText {
    held_back: String,
}

impl StreamedText {
    /// Adds a piece, and returns what can be shown now.
    pub fn push(&mut self, piece: &str) -> String {
        self.held_back += piece;
        let safe = mask::safe_prefix(&self.held_back);
        let is_all = safe.len() == self.held_back.len();
        let last_letter =
            safe.graphemes(true).next_back().filter(|last| is_all && !last.is_ascii());
        let mut length = safe.len() - last_letter.map_or(0, str::len);
        // That letter may be the last of a secret, which must not be cut.
        if mask::contains_credential(safe) {
            length = safe.len();
        }
        text::printable(self.held_back.drain(..length).as_str())
    }

    /// Returns all that was held back.
    pub fn finish(&mut self) -> String {
        text::printable(&std::mem::take(&mut self.held_back))
    }
}
