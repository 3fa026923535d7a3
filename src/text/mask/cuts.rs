//! Where text can be cut without leaving part of a secret that no mask would find.

use super::{known, known::TORN_BYTES, secrets_in};
use crate::text::secret::{private_keys, tokens, urls, values::is_plain_words};

/// A longer word is data, such as an encoded file, and not the end of a token.
const LONGEST_TOKEN: usize = 4096;

/// `text` less the start of a secret that a cut has left at its end.
pub fn before_cut(text: &str) -> &str {
    let starts = [
        known().unfinished(text),
        tokens::unfinished(text),
        urls::torn_password(text),
        private_keys::torn_line(text),
    ];
    let start = starts.into_iter().flatten().filter(|start| text.len() - start >= TORN_BYTES).min();
    up_to(text, start)
}

/// `text` less an end that more text could make into a secret.
pub fn settled(text: &str) -> &str {
    let starts = [
        known().unfinished(text),
        tokens::unfinished(text),
        urls::unfinished(text),
        private_keys::unfinished(text),
    ];
    let mut text = up_to(text, starts.into_iter().flatten().min());
    // A key or a password is only known by what surrounds it, so that must stay in one piece too.
    if starts.iter().any(Option::is_some) {
        let block = private_keys::unfinished(text).filter(|&at| text[at..].contains("PRIVATE KEY"));
        text = up_to(text, block.or(urls::torn_password(text).and(urls::unfinished(text))));
    }
    text
}

/// [`before_cut`], for the end of a secret at the start of `text`.
pub fn after_cut(text: &str) -> &str {
    let known = known();
    let mut start = known.torn_end(text);
    // Without its prefix a token has no shape, so any first word that could end one is dropped.
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || "_-.+/=%!$*~^&:".contains(c);
    let word = &text[..text.find(|c| !is_in_token(c)).unwrap_or(text.len())];
    if (TORN_BYTES..LONGEST_TOKEN).contains(&word.len())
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

/// `text` up to `end`, or less if that would tear a whole secret.
fn up_to(text: &str, end: Option<usize>) -> &str {
    let Some(end) = end else { return text };
    let known = known();
    let torn = secrets_in(text, &known).into_iter().find(|(secret, _)| secret.contains(&end));
    &text[..torn.map_or(end, |(secret, _)| secret.start)]
}
