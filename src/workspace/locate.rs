//! Finding the text that an edit replaces.

use std::iter::successors;

use super::{edit::LARGEST_FILE, reindent::reindent, splice::Replacement};
use crate::{
    error::{Error, Result},
    text,
};

const MOST_NAMED: usize = 10;
const NEAREST_CONTEXT: usize = 2;
const MOST_NEAREST_LINES: usize = 12;

/// Where `old` stands in `text`: exactly, or else once as whole lines that differ only in white space.
pub fn replacements(text: &str, old: &str, new: &str, all: bool) -> Result<Vec<Replacement>> {
    let count = text.matches(old).count();
    if all && count.saturating_mul(new.len()) > LARGEST_FILE as usize {
        return Err(Error::failed("the file would be over the 16 MiB limit for edits"));
    }
    let exact = text.match_indices(old).take(if all { count } else { MOST_NAMED });
    let exact: Vec<Replacement> =
        exact.map(|(start, _)| (start..start + old.len(), new.to_owned())).collect();
    let found = if exact.is_empty() { tolerant(text, old, new)? } else { exact };
    let overlaps = |start: usize| {
        text[text.ceil_char_boundary(start + 1)..].find(old).is_some()
            && text[start..].starts_with(old)
    };
    match found.as_slice() {
        [] => Err(Error::failed(format!("`old` is not in the file.{}", nearest(text, old)))),
        [(only, _)] if all || !overlaps(only.start) => Ok(found),
        [(first, _), ..] if all && text[first.clone()] == *old => Ok(found),
        _ => {
            let line_of = |(range, _): &Replacement| {
                (text[..range.start].matches('\n').count() + 1).to_string()
            };
            let lines: Vec<String> = found.iter().take(MOST_NAMED).map(line_of).collect();
            Err(Error::failed(format!(
                "`old` matches {} times (at line {}). Add the lines around it, or give the exact text and set `all`.",
                found.len().max(count).max(2),
                lines.join(", "),
            )))
        }
    }
}

fn tolerant(text: &str, old: &str, new: &str) -> Result<Vec<Replacement>> {
    let wanted: Vec<&str> = old.trim_matches('\n').split('\n').collect();
    if old.trim().is_empty() {
        return Ok(Vec::new());
    }
    // The line breaks at the edges of `old` are not matched, so those of `new` are not added.
    let edge = |trimmed: &str| old.len() - trimmed.len();
    let new = (0..edge(old.trim_start_matches('\n')))
        .fold(new, |new, _| new.strip_prefix('\n').unwrap_or(new));
    let deletes_lines = new.is_empty() && old.ends_with('\n');
    let new = (0..edge(old.trim_end_matches('\n')))
        .fold(new, |new, _| new.strip_suffix('\n').unwrap_or(new));

    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(feed, _)| feed + 1));
    let lines: Vec<(usize, &str)> = starts.zip(text.split('\n')).collect();
    // With one space between words, a search for text finds the lines in linear time.
    let evened = |text: &str| {
        text.split('\n').fold(String::from("\n"), |all, line| {
            all + &Vec::from_iter(line.split_whitespace()).join(" ") + "\n"
        })
    };
    let (whole, sought) = (evened(text), evened(old.trim_matches('\n')));
    let next = |from: usize| Some(from + whole[from..].find(&sought)?);
    let matching = successors(next(0), |at| next(at + 1)).take(MOST_NAMED);
    let matching = matching.map(|at| &lines[whole[..at].matches('\n').count()..][..wanted.len()]);
    let replace = |window: &[(usize, &str)]| {
        let (last_start, last) = window[window.len() - 1];
        let end = (last_start + last.len() + usize::from(deletes_lines)).min(text.len());
        let pairs: Vec<(&str, &str)> =
            wanted.iter().copied().zip(window.iter().map(|&(_, line)| line)).collect();
        let unclear = || {
            let problem = "`old` differs from the file in its indentation. Copy it exactly.";
            Error::failed(format!("{problem}{}", nearest(text, old)))
        };
        Ok((window[0].0..end, reindent(new, &pairs).ok_or_else(unclear)?))
    };
    matching.map(replace).collect()
}

fn nearest(text: &str, old: &str) -> String {
    let Some(wanted) = old.lines().map(str::trim).max_by_key(|line| line.len()) else {
        return String::new();
    };
    let lead = old.lines().position(|line| line.trim() == wanted).unwrap_or(0);
    let wanted = text::clip(wanted, 200);
    let scores = text
        .lines()
        .map(|line| strsim::sorensen_dice(&text::clip(line.trim(), 200), &wanted))
        .enumerate();
    let Some((best, _)) =
        scores.filter(|&(_, score)| score > 0.0).min_by(|a, b| b.1.total_cmp(&a.1))
    else {
        return " Read the file again.".into();
    };
    let first = best.saturating_sub(lead.min(MOST_NEAREST_LINES / 2) + NEAREST_CONTEXT);
    let count = (old.lines().count() + 2 * NEAREST_CONTEXT).min(MOST_NEAREST_LINES);
    let lines: Vec<_> =
        text.lines().skip(first).take(count).map(|line| text::clip(line, 300)).collect();
    format!("\nThe nearest lines, from line {}:\n{}", first + 1, lines.join("\n"))
}

/// Takes a file, `old` and `new`, with a NUL between them.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &str) {
    if let [file, old, new, ..] = Vec::from_iter(text.split('\0'))[..]
        && !old.is_empty()
    {
        let view = super::splice::View::of(file.as_bytes());
        drop(
            replacements(&view.text, old, new, text.len().is_multiple_of(2))
                .and_then(|found| view.splice(&found)),
        );
    }
}
