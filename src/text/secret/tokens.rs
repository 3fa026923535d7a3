//! Recognises the formats that vendors give their keys and tokens.
//!
//! The scan is written out instead of using regular expressions, since compiling those would slow
//! every start of weir.

use std::ops::{Range, RangeInclusive};

use super::values::{is_placeholder, looks_random};

/// The format of one kind of token, with the name for its mask.
struct TokenFormat {
    name: &'static str,
    prefixes: &'static [&'static str],
    /// What may follow the prefix, besides letters and digits.
    punctuation: &'static str,
    /// How many bytes follow the prefix.
    length: RangeInclusive<usize>,
}

const fn token(
    name: &'static str,
    prefixes: &'static [&'static str],
    punctuation: &'static str,
    length: RangeInclusive<usize>,
) -> TokenFormat {
    TokenFormat { name, prefixes, punctuation, length }
}

const ANY: usize = usize::MAX;
const AWS: &str = "aws-access-key";
const JWT: &str = "json-web-token";

const FORMATS: &[TokenFormat] = &[
    token(AWS, &["AKIA", "ASIA"], "", 16..=16),
    token("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], "", 30..=ANY),
    token("github-token", &["github_pat_"], "_", 20..=ANY),
    token("gitlab-token", &["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-"], "_-.", 20..=ANY),
    token("slack-token", &["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-"], "-", 10..=ANY),
    token("slack-token", &["xapp-"], "-", 20..=ANY),
    token("slack-webhook", &["hooks.slack.com/"], "/", 32..=ANY),
    token("discord-webhook", &["discord.com/api/webhooks/"], "/_-", 40..=ANY),
    token("google-api-key", &["AIza"], "_-", 35..=35),
    token("google-api-key", &["AQ."], "_-", 40..=ANY),
    token("google-token", &["ya29.", "GOCSPX-"], "_-.", 24..=ANY),
    token("stripe-key", &["sk_live_", "rk_live_", "sk_test_", "rk_test_", "whsec_"], "", 16..=ANY),
    token("api-key", &["sk-"], "_-", 20..=ANY),
    token("api-key", &["gsk_", "xai-", "pplx-"], "", 30..=ANY),
    token("npm-token", &["npm_"], "", 30..=ANY),
    token("pypi-token", &["pypi-Ag"], "_-", 30..=ANY),
    token("hugging-face-token", &["hf_"], "", 30..=ANY),
    token("docker-token", &["dckr_pat_"], "_-", 20..=ANY),
    token("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], "", 64..=64),
    token("sendgrid-key", &["SG."], "_-.", 66..=66),
    token("shopify-token", &["shpat_", "shpss_", "shpca_"], "", 32..=32),
    token("vault-token", &["hvs.", "hvb."], "_-", 24..=ANY),
    token("age-key", &["AGE-SECRET-KEY-1"], "", 58..=58),
    token(JWT, &["eyJ"], "_-.", 24..=ANY),
];

/// A bit set of the hashes of each prefix's first three bytes, which quickly rules out most
/// positions in a text.
static PREFIX_FILTER: [u8; 4096] = {
    let mut filter = [0; 4096];
    let mut format = 0;
    while format < FORMATS.len() {
        let mut prefix = 0;
        while prefix < FORMATS[format].prefixes.len() {
            let bytes = FORMATS[format].prefixes[prefix].as_bytes();
            let bit = rolling_hash(rolling_hash(rolling_hash(0, bytes[0]), bytes[1]), bytes[2]);
            filter[bit / 8] |= 1 << (bit % 8);
            prefix += 1;
        }
        format += 1;
    }
    filter
};

/// Adds `byte` to a hash that keeps five bits of each of the last three bytes.
const fn rolling_hash(recent: usize, byte: u8) -> usize {
    (recent << 5 | (byte & 31) as usize) & 0x7FFF
}

/// Whether `name` is the mask name of some token format.
pub fn is_format_name(name: &str) -> bool {
    FORMATS.iter().any(|format| format.name == name)
}

/// Returns the position of each token in `text`, with the name of its format.
pub fn find_all(text: &str) -> Vec<(Range<usize>, &'static str)> {
    let mut found: Vec<(Range<usize>, &str)> = Vec::new();
    let mut recent = 0;
    for (last, &byte) in text.as_bytes().iter().enumerate() {
        recent = rolling_hash(recent, byte);
        if may_be_prefix(recent)
            && let Some(at) = last.checked_sub(2)
            && found.last().is_none_or(|(token, _)| token.end <= at)
            && text.get(..at).is_some_and(starts_word)
            && let Some((length, name)) = token_at_start(&text[at..])
        {
            found.push((at..at + length, name));
        }
    }
    found
}

/// Whether `text` is one token and nothing else.
pub fn is_token(text: &str) -> bool {
    may_be_prefix(text.bytes().take(3).fold(0, rolling_hash))
        && token_at_start(text).is_some_and(|(length, _)| length == text.len())
}

/// Returns the start of a token that more text could complete or lengthen.
pub fn unfinished_start(text: &str) -> Option<usize> {
    let last_word =
        text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-./".contains(c));
    (last_word.len()..text.len()).find(|&at| {
        let rest = &text[at..];
        let could_grow = |format: &TokenFormat| {
            format.prefixes.iter().any(|prefix| match rest.strip_prefix(prefix) {
                Some(body) => format.body_of(body).len() == body.len(),
                None => prefix.starts_with(rest),
            })
        };
        starts_word(&text[..at]) && FORMATS.iter().any(could_grow)
    })
}

fn may_be_prefix(recent: usize) -> bool {
    PREFIX_FILTER[recent / 8] >> (recent % 8) & 1 == 1
}

fn token_at_start(text: &str) -> Option<(usize, &'static str)> {
    for format in FORMATS {
        for prefix in format.prefixes {
            if let Some(rest) = text.strip_prefix(prefix) {
                // A full stop after a token ends the sentence.
                let body = format.body_of(rest).trim_end_matches('.');
                return format.accepts(body).then_some((prefix.len() + body.len(), format.name));
            }
        }
    }
    None
}

/// Whether a word starts after `before`, which may end in an escape such as `\n`, `%3D` or a
/// colour.
fn starts_word(before: &str) -> bool {
    let is_colour = |start: &str| {
        start.trim_end_matches(|c: char| c.is_ascii_digit() || c == ';').ends_with('[')
    };
    match before.as_bytes() {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] => true,
        [.., b'\\', b'n' | b'r' | b't', b'-'] => true,
        [.., b'm' | b'K'] => is_colour(&before[..before.len() - 1]),
        [.., earlier, b'-' | b'_'] => !earlier.is_ascii_alphanumeric(),
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

impl TokenFormat {
    fn body_of<'a>(&self, rest: &'a str) -> &'a str {
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !self.punctuation.contains(c));
        &rest[..end.unwrap_or(rest.len())]
    }

    fn accepts(&self, body: &str) -> bool {
        if !self.length.contains(&body.len()) || is_placeholder(body) {
            return false;
        }
        match self.name {
            AWS => !body.contains(|c: char| c.is_ascii_lowercase()),
            JWT => body.contains(".eyJ") && body.matches('.').count() >= 2,
            // Names such as `sk-ecdsa-sha2-nistp256` share the shortest prefixes.
            _ => looks_random(body) || has_generated_part(body),
        }
    }
}

fn has_generated_part(body: &str) -> bool {
    let mut parts = body.split(['_', '-', '.', '/']);
    parts.any(|part| {
        part.len() >= 30 || part.len() >= 10 && part.contains(|c: char| c.is_ascii_digit())
    })
}
