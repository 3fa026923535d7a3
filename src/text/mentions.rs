//! Finding the `@path` mentions in Markdown.

use pulldown_cmark::{Event, Parser, Tag};

/// Returns each `@path` outside code. The paths are taken from the Markdown source, so that
/// `__init__.py` is not read as bold text.
pub fn mentions(text: &str) -> Vec<&str> {
    let mut prose = Vec::new();
    let mut from = 0;
    for (event, range) in Parser::new(text).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            prose.extend(text.get(from..range.start));
            from = range.end;
        }
    }
    let words = prose.into_iter().chain(text.get(from..)).flat_map(str::split_whitespace);
    let marked = words.filter_map(|word| word.trim_start_matches(['(', '*']).strip_prefix('@'));
    marked.map(|path| path.trim_end_matches(|c| ".,;:!?)*".contains(c))).collect()
}
