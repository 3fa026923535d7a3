//! Finding the text that an edit replaces.

use std::iter::successors;

use super::{
    edit::LARGEST_FILE, long_lines::LineWindow, reindent::reindent, splice::TextReplacement,
};
use crate::{
    error::{Error, Result},
    text::{self, line_numbers},
};

/// How many matches an error about an ambiguous edit lists.
const MAX_REPORTED: usize = 10;
const NEAREST_CONTEXT: usize = 2;
const MAX_NEAREST_LINES: usize = 12;

/// Returns the replacements that turn `old` into `new` in `text`.
///
/// Without an exact match, it accepts one match of whole lines that differ only in white space.
/// Several exact matches are an error unless `all` is set. Line numbers that were copied from
/// `read_file` are ignored, unless the file has lines that could be taken for numbered ones.
pub fn replacements(text: &str, old: &str, new: &str, all: bool) -> Result<Vec<TextReplacement>> {
    if line_numbers::are_on_most_lines(old)
        && !text.contains(old)
        && !line_numbers::are_on_any_line(text)
    {
        return find_replacements(
            text,
            &line_numbers::remove(old),
            &line_numbers::remove(new),
            all,
        );
    }
    find_replacements(text, old, new, all)
}

fn find_replacements(text: &str, old: &str, new: &str, all: bool) -> Result<Vec<TextReplacement>> {
    if old.is_empty() {
        return Err(Error::failed("`old` is empty; give the text to replace, or use write_file"));
    }
    let count = text.matches(old).count();
    if all && count.saturating_mul(new.len()) > LARGEST_FILE as usize {
        return Err(Error::failed("the file would be over the 16 MiB limit for edits"));
    }
    let exact = text.match_indices(old).take(if all { count } else { MAX_REPORTED });
    let exact: Vec<TextReplacement> =
        exact.map(|(start, _)| (start..start + old.len(), new.to_owned())).collect();
    let found = if exact.is_empty() { match_ignoring_space(text, old, new)? } else { exact };
    let overlaps = |start: usize| {
        text[text.ceil_char_boundary(start + 1)..].find(old).is_some()
            && text[start..].starts_with(old)
    };
    match found.as_slice() {
        [] => Err(Error::failed(format!("`old` is not in the file.{}", nearest_hint(text, old)))),
        [(only, _)] if all || !overlaps(only.start) => Ok(found),
        [(first, _), ..] if all && text[first.clone()] == *old => Ok(found),
        _ => {
            let line_of = |(range, _): &TextReplacement| {
                (text[..range.start].matches('\n').count() + 1).to_string()
            };
            let lines: Vec<String> = found.iter().take(MAX_REPORTED).map(line_of).collect();
            Err(Error::failed(format!(
                "`old` matches {} times (at line {}). Add the lines around it, or give the exact text and set `all`.",
                found.len().max(count).max(2),
                lines.join(", "),
            )))
        }
    }
}

/// Finds the runs of whole lines that differ from `old` only in white space, and reindents `new`
/// for each.
fn match_ignoring_space(text: &str, old: &str, new: &str) -> Result<Vec<TextReplacement>> {
    let wanted: Vec<&str> = old.trim_matches('\n').split('\n').collect();
    if old.trim().is_empty() {
        return Ok(Vec::new());
    }
    // The line breaks at the edges of `old` are not matched, so those of `new` are not added.
    let mut new = new;
    for _ in old.chars().take_while(|&c| c == '\n') {
        new = new.strip_prefix('\n').unwrap_or(new);
    }
    let deletes_lines = new.is_empty() && old.ends_with('\n');
    for _ in old.chars().rev().take_while(|&c| c == '\n') {
        new = new.strip_suffix('\n').unwrap_or(new);
    }

    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(feed, _)| feed + 1));
    let lines: Vec<(usize, &str)> = starts.zip(text.split('\n')).collect();
    // With one space between words, a search for text finds the lines in linear time.
    let normalise = |text: &str| {
        let lines = text.split('\n').map(with_single_spaces);
        format!("\n{}\n", Vec::from_iter(lines).join("\n"))
    };
    let (whole, needle) = (normalise(text), normalise(old.trim_matches('\n')));
    let next = |from: usize| Some(from + whole[from..].find(&needle)?);
    let matching = successors(next(0), |at| next(at + 1)).take(MAX_REPORTED);
    let matching = matching.map(|at| &lines[whole[..at].matches('\n').count()..][..wanted.len()]);
    let replace = |window: &[(usize, &str)]| {
        let (last_start, last) = window[window.len() - 1];
        let end = (last_start + last.len() + usize::from(deletes_lines)).min(text.len());
        let pairs: Vec<(&str, &str)> =
            wanted.iter().copied().zip(window.iter().map(|&(_, line)| line)).collect();
        let unclear = || {
            let problem = "`old` differs from the file in its indentation. Copy it exactly.";
            Error::failed(format!("{problem}{}", nearest_hint(text, old)))
        };
        Ok((window[0].0..end, reindent(new, &pairs).ok_or_else(unclear)?))
    };
    matching.map(replace).collect()
}

/// Returns the words of `line`, with one space between them.
pub fn with_single_spaces(line: &str) -> String {
    Vec::from_iter(line.split_whitespace()).join(" ")
}

/// Returns the end of an error message, which quotes the lines of `text` that are most like `old`.
pub fn nearest_hint(text: &str, old: &str) -> String {
    let advice = if line_numbers::are_on_most_lines(old) {
        " The number and tab that read_file puts before each line are not in the file."
    } else {
        ""
    };
    let Some(wanted) = old.lines().map(str::trim).max_by_key(|line| line.len()) else {
        return String::new();
    };
    let lead = old.lines().position(|line| line.trim() == wanted).unwrap_or(0);
    let wanted = text::clip(wanted, 200);
    let score = |line: &str| strsim::sorensen_dice(&text::clip(line.trim(), 200), &wanted);
    let scores = text.lines().map(score).enumerate().filter(|&(_, score)| score > 0.0);
    let Some((best, _)) = scores.min_by(|a, b| b.1.total_cmp(&a.1)) else {
        return format!("{advice} Read the file again.");
    };
    let first = best.saturating_sub(lead.min(MAX_NEAREST_LINES / 2) + NEAREST_CONTEXT);
    let count = (old.lines().count() + 2 * NEAREST_CONTEXT).min(MAX_NEAREST_LINES);
    let start_of = |line: &str| LineWindow::of(line.as_bytes()).show(0..300);
    let lines: Vec<_> = text.lines().skip(first).take(count).map(start_of).collect();
    format!("{advice}\nThe nearest lines, from line {}:\n{}", first + 1, lines.join("\n"))
}

/// Fuzzes a patch and an edit. For an edit, the input is a file's text, `old` and `new`, separated by NULs.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    super::patch::fuzz(text);
    if let [file, old, new, ..] = Vec::from_iter(text.split('\0'))[..] {
        let view = super::splice::DecodedFile::of(file.as_bytes());
        let found = replacements(&view.text, old, new, text.len().is_multiple_of(2));
        drop(found.and_then(|found| view.splice(&found)));
    }
}
