//! Finds the bodies of private key blocks: PEM, OpenSSH and PGP.
//!
//! A block may be quoted in code, escaped in JSON, shown with line numbers, or cut at either end.
//! Only the key's own characters are reported, line by line, so that masking changes no line number
//! and hides no code.

use std::ops::Range;

use memchr::memmem;

use super::values::{is_placeholder, is_plain_words, looks_random};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const HEADERS: [&str; 5] = ["Proc-Type:", "DEK-Info:", "Version:", "Comment:", "Charset:"];

/// The length from which a base64 word counts as a line of the key, whatever is around it.
const FULL_LINE: usize = 40;

/// How far to search back from an END line for a key whose BEGIN line is missing.
const MAX_KEY_BYTES: usize = 16 << 10;

/// What one line of a key block contains.
enum PrivateKeyLine {
    /// A base64 word of at least [`FULL_LINE`] bytes.
    Full(Range<usize>),
    /// One shorter word, which is part of a key only if the lines around it suggest so.
    Short(Range<usize>),
    Blank,
    Other,
}

/// The positions of the key data that follows one BEGIN line.
struct PrivateKeyBlock {
    body: Vec<Range<usize>>,
    /// Whether more text could add to the block.
    is_open: bool,
}

/// Returns the position of each line of each private key in `text`. A line may be reported twice.
pub fn bodies(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if !text.contains("PRIVATE KEY") {
        return found;
    }
    for marker in markers(text, BEGIN) {
        found.extend(block_after(text, marker.end).body);
    }
    let mut previous = 0;
    for marker in markers(text, END) {
        let start = text.ceil_char_boundary(marker.start.saturating_sub(MAX_KEY_BYTES));
        found.extend(body_before(text, start.max(previous)..marker.start));
        previous = marker.end;
    }
    found
}

/// Returns the start of a block that more text could add to, or of a partial BEGIN marker.
pub fn unfinished_start(text: &str) -> Option<usize> {
    if let Some(marker) = markers(text, BEGIN).last()
        && block_after(text, marker.end).is_open
    {
        return Some(marker.start);
    }
    let could_be_marker = |rest: &str| match rest.strip_prefix(BEGIN) {
        Some(label) => label.trim_end_matches('-').chars().all(is_in_label),
        None => BEGIN.starts_with(rest),
    };
    (text.len().saturating_sub(48)..text.len())
        .find(|&at| text.get(at..).is_some_and(could_be_marker))
}

/// Returns where a line of a key starts, if `text` stops in the middle of one.
pub fn partial_line_start(text: &str) -> Option<usize> {
    let block = block_after(text, markers(text, BEGIN).last()?.end);
    let before = text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "+/=".contains(c));
    block.is_open.then_some(before.len())
}

fn is_in_label(c: char) -> bool {
    c.is_ascii_uppercase() || c.is_ascii_digit() || c == ' '
}

fn markers<'a>(text: &'a str, opening: &'static str) -> impl Iterator<Item = Range<usize>> + 'a {
    memmem::find_iter(text.as_bytes(), opening).filter_map(move |start| {
        let rest = &text[start + opening.len()..];
        let (label, after) = rest.split_at(rest.find(|c| !is_in_label(c))?);
        let is_marker = label.contains("PRIVATE KEY") && after.starts_with("-----");
        is_marker.then_some(start..start + opening.len() + label.len() + 5)
    })
}

fn block_after(text: &str, start: usize) -> PrivateKeyBlock {
    // An unquoted `echo $KEY` turns line ends into spaces.
    let first_word = text[start..].strip_prefix(' ').and_then(|rest| rest.split(' ').next());
    let is_spaced = first_word.is_some_and(|word| word.len() >= FULL_LINE && is_base64(word));
    let mut body: Vec<Range<usize>> = Vec::new();
    let mut doubtful = Vec::new();
    let mut has_full_line = false;
    for line in lines(text, start..text.len(), is_spaced) {
        let content = &text[line.clone()];
        let before_end = content.find(END.trim_end());
        let line = line.start..before_end.map_or(line.end, |length| line.start + length);
        if text[line.clone()].contains(BEGIN) {
            return PrivateKeyBlock { body, is_open: false };
        }
        let is_last = line.end == text.len();
        match classify(text, line) {
            PrivateKeyLine::Full(range) => {
                has_full_line = true;
                body.push(range);
            }
            PrivateKeyLine::Short(range) => {
                let word = &text[range.clone()];
                let ends_text = is_last && (has_full_line || looks_random(word));
                let is_short_base64 = is_base64(word) && word.len() >= 4;
                if ends_text || has_full_line && could_be_key(word) {
                    body.push(range);
                } else if could_be_key(word) || has_full_line && is_short_base64 {
                    doubtful.push(range);
                }
            }
            PrivateKeyLine::Blank => {}
            PrivateKeyLine::Other if before_end.is_some() => {}
            PrivateKeyLine::Other => {
                // With no END line, only words that look random count.
                body.extend(doubtful.into_iter().filter(|word| looks_random(&text[word.clone()])));
                return PrivateKeyBlock { body, is_open: is_last };
            }
        }
        if before_end.is_some() {
            body.append(&mut doubtful);
            return PrivateKeyBlock { body, is_open: false };
        }
    }
    body.splice(0..0, doubtful.into_iter().filter(|word| looks_random(&text[word.clone()])));
    PrivateKeyBlock { body, is_open: true }
}

fn body_before(text: &str, region: Range<usize>) -> Vec<Range<usize>> {
    let mut body = Vec::new();
    let lines: Vec<_> = lines(text, region, false).collect();
    // The last line is only the text in front of the END marker.
    for line in lines.into_iter().rev().skip(1) {
        match classify(text, line) {
            PrivateKeyLine::Full(range) => body.push(range),
            PrivateKeyLine::Short(range) if could_be_key(&text[range.clone()]) => body.push(range),
            PrivateKeyLine::Blank => {}
            PrivateKeyLine::Short(_) if body.is_empty() => {}
            PrivateKeyLine::Short(_) | PrivateKeyLine::Other => break,
        }
    }
    body
}

/// Returns the lines of `region`. A line ends at a line feed, at the escape `\n`, or at a space if
/// `is_spaced`.
fn lines(text: &str, region: Range<usize>, is_spaced: bool) -> impl Iterator<Item = Range<usize>> {
    let bytes = &text.as_bytes()[..region.end];
    let mut start = region.start;
    std::iter::from_fn(move || {
        let rest = bytes.get(start..)?;
        let ends_line = |&at: &usize| {
            rest[at] == b'\n' || rest[at..].starts_with(b"\\n") || is_spaced && rest[at] == b' '
        };
        let length = (0..rest.len()).find(ends_line).unwrap_or(rest.len());
        let line = start..start + length;
        start = line.end + if rest.get(length) == Some(&b'\\') { 2 } else { 1 };
        Some(line)
    })
}

fn classify(text: &str, line: Range<usize>) -> PrivateKeyLine {
    let content = &text[line.clone()];
    if HEADERS.iter().any(|header| content.contains(header)) {
        return PrivateKeyLine::Blank;
    }
    let words = words(content);
    let in_text = |word: &Range<usize>| line.start + word.start..line.start + word.end;
    let is_full = |word: &str| word.len() >= FULL_LINE && is_base64(word) && !is_plain_words(word);
    // The line may start with a path, so the last such word is the most likely key data.
    if let Some(word) = words.iter().rfind(|&word| is_full(&content[word.clone()])) {
        return PrivateKeyLine::Full(in_text(word));
    }
    // Neither a line number nor the `+` that joins two strings is a word.
    let has_letter = |word: &&Range<usize>| content[(*word).clone()].contains(char::is_alphabetic);
    let Some(word) = words.iter().rfind(has_letter) else { return PrivateKeyLine::Blank };
    let (before, after) = (&content[..word.start], &content[word.end..]);
    let is_margin = before.replace("\\t", "").chars().all(|c| !c.is_alphabetic() && c != '$');
    let after_search_margin = before.trim_end().strip_suffix(':');
    let is_search_margin = after_search_margin.is_some_and(|rest| rest.ends_with(char::is_numeric));
    let after = after.trim_start_matches(['\\', 'r']).trim();
    let is_alone = after.is_empty() || after.starts_with(['"', '\'']) && after.len() <= 4;
    if is_alone && (is_margin || is_search_margin) {
        PrivateKeyLine::Short(in_text(word))
    } else {
        PrivateKeyLine::Other
    }
}

/// Returns the positions of the words in `line`. No word starts or ends inside an escape, so JSON
/// stays valid when one is replaced.
fn words(line: &str) -> Vec<Range<usize>> {
    let bytes = line.as_bytes();
    let mut words: Vec<Range<usize>> = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let (length, is_in_word) = match bytes[at..] {
            [b'\\', b'/', ..] => (2, true),
            [b'\\', b'u', ..] => (6, false),
            [b'\\', ..] => (2, false),
            _ => (1, bytes[at].is_ascii_alphanumeric() || b"+/=_-.!@*".contains(&bytes[at])),
        };
        if is_in_word {
            match words.last_mut() {
                Some(word) if word.end == at => word.end += length,
                _ => words.push(at..at + length),
            }
        }
        at += length;
    }
    words
}

/// Whether `word` is base64, allowing for a diff's minus before it and JSON's backslash before each
/// slash.
fn is_base64(word: &str) -> bool {
    let word = word.strip_prefix('-').unwrap_or(word);
    word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\\".contains(&byte))
}

fn could_be_key(word: &str) -> bool {
    !is_plain_words(word) && !is_placeholder(word) && !word.contains("...")
}
