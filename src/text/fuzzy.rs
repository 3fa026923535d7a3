//! Fuzzy search, which finds lines by a few typed letters.

use nucleo_matcher::{
    Config, Matcher, Utf32Str,
    pattern::{AtomKind, CaseMatching, Normalization, Pattern},
};

/// Returns the indexes of the lines that match `typed`, best first. Equally good matches keep their
/// order.
pub fn fuzzy_search<'a>(typed: &str, lines: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
    let pattern = Pattern::new(typed, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
    let mut buffer = Vec::new();
    let mut found = Vec::new();
    for (index, line) in lines.into_iter().enumerate() {
        let start = Utf32Str::new(&line[..line.floor_char_boundary(1000)], &mut buffer);
        if let Some(score) = pattern.score(start, &mut matcher) {
            found.push((std::cmp::Reverse(score), index));
        }
    }
    found.sort_unstable();
    found.into_iter().map(|(_, index)| index).collect()
}
