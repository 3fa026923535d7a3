//! Paints the lines of a diff: a tint for each row, and the colours of the file's language.

use super::{
    highlight::Highlighter,
    paragraph::{Paragraph, Piece, piece},
    style,
};
use crate::render::Tone;

/// Paints the lines of one report, in order.
pub struct DiffPainter {
    file: String,
    /// One highlighter for the old text of the present hunk, and one for the new.
    highlighters: Option<[Highlighter; 2]>,
}

impl DiffPainter {
    /// Starts with the lines of `file`, whose name tells their language.
    pub fn for_file(file: &str) -> Self {
        Self { file: file.into(), highlighters: None }
    }

    /// Paints a report's line, or returns `None` if it is no line of a file.
    pub fn paint(&mut self, line: &[(Tone, String)]) -> Option<Paragraph> {
        let [
            (_, number),
            (kind @ (Tone::Unchanged | Tone::Added | Tone::Removed), sign),
            words @ ..,
        ] = line
        else {
            if let Some((Tone::File, file)) = line.first() {
                self.file.clone_from(file);
            }
            self.highlighters = None;
            return None;
        };
        let text: String = words.iter().map(|(_, text)| text.as_str()).collect();
        let [old, new] = self
            .highlighters
            .get_or_insert_with(|| [(); 2].map(|()| Highlighter::for_file(&self.file)));
        let (coloured, sign_style, fill) = match kind {
            Tone::Added => (new.line(&text), style::GOOD, Some(style::ADDED_ROW)),
            Tone::Removed => (old.line(&text), style::BAD, Some(style::REMOVED_ROW)),
            _ => {
                old.line(&text);
                (new.line(&text), style::PLAIN, None)
            }
        };
        let para = Paragraph::new(with_changed_words(coloured, words))
            .with_hanging_indent()
            .prefixed(sign, sign_style)
            .prefixed(number, style::FAINT);
        Some(fill.into_iter().fold(para, Paragraph::filled))
    }
}

/// Lays the tones of `words` over the colours of the same text.
fn with_changed_words(coloured: Vec<Piece>, words: &[(Tone, String)]) -> Vec<Piece> {
    let mut tones = words.iter().flat_map(|(tone, text)| std::iter::repeat_n(*tone, text.len()));
    let mut pieces = Vec::new();
    for whole in coloured {
        let own = Vec::from_iter(tones.by_ref().take(whole.content.len()));
        let mut rest = &*whole.content;
        for run in own.chunk_by(|a, b| a == b) {
            let (text, later) = rest.split_at(rest.ceil_char_boundary(run.len()));
            pieces.push(piece(text, whole.style.patch(style::of(run[0]))));
            rest = later;
        }
    }
    pieces
}
