//! Finding among many lines by a few typed letters.

use nucleo_matcher::{
    Config, Matcher, Utf32Str,
    pattern::{AtomKind, CaseMatching, Normalization, Pattern},
};

/// The indexes of the lines that match, best first, and otherwise in their order.
pub fn fuzzy<'a>(typed: &str, lines: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
    let pattern = Pattern::new(typed, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let (mut matcher, mut buffer) = (Matcher::new(Config::DEFAULT.match_paths()), Vec::new());
    let mut score = |line: &str| {
        pattern.score(
            Utf32Str::new(&line[..line.floor_char_boundary(1000)], &mut buffer),
            &mut matcher,
        )
    };
    let mut found: Vec<_> = lines
        .into_iter()
        .enumerate()
        .filter_map(|(index, line)| Some((std::cmp::Reverse(score(line)?), index)))
        .collect();
    found.sort_unstable();
    found.into_iter().map(|(_, index)| index).collect()
}
