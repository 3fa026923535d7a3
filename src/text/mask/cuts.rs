//! Finds where text can be cut without leaving a fragment of a secret that masking would no longer
//! recognise.

use super::{known, known::MIN_FRAGMENT_BYTES, secrets_in};
use crate::text::secret::{private_keys, tokens, urls, values::is_plain_words};

/// A longer word is data, such as an encoded file, and not the end of a token.
const MAX_TOKEN_BYTES: usize = 4096;

/// Returns `text`, which was cut at its end, without any start of a secret that the cut left there.
pub fn before_cut(text: &str) -> &str {
    let starts = [
        known().unfinished_start(text),
        tokens::unfinished_start(text),
        urls::partial_password_start(text),
        private_keys::partial_line_start(text),
    ];
    let start =
        starts.into_iter().flatten().filter(|start| text.len() - start >= MIN_FRAGMENT_BYTES).min();
    up_to(text, start)
}

/// Returns the part of a growing `text` that can be masked now, without an end that more text could
/// turn into a secret.
pub fn safe_prefix(text: &str) -> &str {
    let starts = [
        known().unfinished_start(text),
        tokens::unfinished_start(text),
        urls::unfinished_start(text),
        private_keys::unfinished_start(text),
    ];
    let mut text = up_to(text, starts.into_iter().flatten().min());
    // A key or a password is recognised only by the text around it, so that must stay in one piece
    // too.
    if starts.iter().any(Option::is_some) {
        let block =
            private_keys::unfinished_start(text).filter(|&at| text[at..].contains("PRIVATE KEY"));
        let url = urls::partial_password_start(text).and(urls::unfinished_start(text));
        text = up_to(text, block.or(url));
    }
    text
}

/// Returns `text`, which was cut at its start, without any end of a secret that the cut left there.
pub fn after_cut(text: &str) -> &str {
    let known = known();
    let mut start = known.leading_fragment_length(text);
    // A token cannot be recognised without its prefix, so any first word that could be the end of
    // one is dropped.
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || "_-.+/=%!$*~^&:".contains(c);
    let word = &text[..text.find(|c| !is_in_token(c)).unwrap_or(text.len())];
    if (MIN_FRAGMENT_BYTES..MAX_TOKEN_BYTES).contains(&word.len())
        && word.contains(|c: char| c.is_ascii_alphabetic())
        && !word.contains("://")
        && (!is_plain_words(word) || text[word.len()..].starts_with('@'))
    {
        start = start.max(word.len());
    }
    if start > 0 {
        for (secret, _) in secrets_in(text, &known) {
            if secret.start < start {
                start = start.max(secret.end);
            }
        }
    }
    &text[start..]
}

/// Returns `text` up to `end`, or less if that would split a secret.
fn up_to(text: &str, end: Option<usize>) -> &str {
    let Some(end) = end else { return text };
    let known = known();
    let split = secrets_in(text, &known).into_iter().find(|(secret, _)| secret.contains(&end));
    &text[..split.map_or(end, |(secret, _)| secret.start)]
}
