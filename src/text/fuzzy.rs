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

/// Like [`fuzzy_search`] on `labels`, but also finds an item by its `words`, which are in lower case.
///
/// A few letters match almost any long text, so there each typed word must occur as it is. Such a
/// match comes before a label that only has the letters.
pub fn search_labels_and_words(typed: &str, labels: &[&str], words: &[String]) -> Vec<usize> {
    let lowered = typed.to_lowercase();
    let has_all = |text: &str| lowered.split_whitespace().all(|word| text.contains(word));
    let by_label = fuzzy_search(typed, labels.iter().copied());
    let exactly_by_label =
        by_label.iter().copied().filter(|&index| has_all(&labels[index].to_lowercase()));
    let by_words = (0..words.len()).filter(|&index| has_all(&words[index]));
    let mut is_found = vec![false; labels.len()];
    let found = exactly_by_label.chain(by_words).chain(by_label.iter().copied());
    found.filter(|&index| !std::mem::replace(&mut is_found[index], true)).collect()
}
