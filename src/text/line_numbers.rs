//! The line numbers that `read_file` shows: a number and a tab, without padding, which would cost
//! tokens.

use std::{borrow::Cow, fmt::Write};

/// Returns `text` with a number in front of each line, counting from `first`.
pub fn add(text: &str, first: usize) -> String {
    let mut numbered = String::with_capacity(text.len());
    for (number, line) in (first..).zip(text.split_inclusive('\n')) {
        let _ = write!(numbered, "{number}\t{line}");
    }
    numbered
}

/// Returns how many bytes [`add`] puts in front of the line with this number.
pub fn width(number: usize) -> usize {
    number.max(1).ilog10() as usize + 2
}

/// Returns what follows the number at the start of `line`, if it has one.
pub fn after_number(line: &str) -> Option<&str> {
    let unpadded = line.trim_start_matches(' ');
    let rest = unpadded.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() < unpadded.len() { rest.strip_prefix('\t') } else { None }
}

/// Returns `text` without the number of any line that has one.
pub fn remove(text: &str) -> Cow<'_, str> {
    if !are_on_any_line(text) {
        return text.into();
    }
    text.split_inclusive('\n').map(|line| after_number(line).unwrap_or(line)).collect()
}

/// Whether any line of `text` has a number.
pub fn are_on_any_line(text: &str) -> bool {
    text.lines().any(|line| after_number(line).is_some())
}

/// Whether at least half of the lines have a number. A model that copies numbered lines often omits
/// the number of the first, and of those that it adds.
pub fn are_on_most_lines(text: &str) -> bool {
    let numbered = text.lines().filter_map(after_number).count();
    numbered > 0 && numbered * 2 >= text.lines().count()
}
