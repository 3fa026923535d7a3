//! Any text as a reply, on screens of some widths.

use super::markdown::Markdown;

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
