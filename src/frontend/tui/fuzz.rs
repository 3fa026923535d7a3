//! A fuzz target that renders any text as a reply, at several screen widths.

use super::markdown::Markdown;

/// Streams `text` in two halves, and checks that no control character reaches the screen.
pub fn run(text: &str) {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    for width in [1, 7, 80] {
        let mut markdown = Markdown::default();
        let paras = [
            markdown.push(first, width),
            markdown.live(width),
            markdown.push(second, width),
            markdown.finish(width),
        ];
        for row in paras.iter().flatten().flat_map(|para| para.rows(width)) {
            assert!(row.pieces().iter().all(|piece| !piece.content.contains(char::is_control)));
        }
    }
}
