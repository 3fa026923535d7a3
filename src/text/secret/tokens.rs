//! The shapes that vendors give their keys and tokens.
//!
//! They are scanned for by hand, since compiling them as patterns would cost every start of weir.

use std::ops::{Range, RangeInclusive};

use super::values::{is_placeholder, looks_random};

struct Shape {
    name: &'static str,
    prefixes: &'static [&'static str],
    /// What may follow the prefix, besides letters and digits.
    punctuation: &'static str,
    /// How many bytes follow the prefix.
    length: RangeInclusive<usize>,
}

const fn shape(
    name: &'static str,
    prefixes: &'static [&'static str],
    punctuation: &'static str,
    length: RangeInclusive<usize>,
) -> Shape {
    Shape { name, prefixes, punctuation, length }
}

const ANY: usize = usize::MAX;
const AWS: &str = "aws-access-key";
const JWT: &str = "json-web-token";

const SHAPES: &[Shape] = &[
    shape(AWS, &["AKIA", "ASIA"], "", 16..=16),
    shape("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], "", 30..=ANY),
    shape("github-token", &["github_pat_"], "_", 20..=ANY),
    shape("gitlab-token", &["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-"], "_-.", 20..=ANY),
    shape("slack-token", &["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-"], "-", 10..=ANY),
    shape("slack-token", &["xapp-"], "-", 20..=ANY),
    shape("slack-webhook", &["hooks.slack.com/"], "/", 32..=ANY),
    shape("discord-webhook", &["discord.com/api/webhooks/"], "/_-", 40..=ANY),
    shape("google-api-key", &["AIza"], "_-", 35..=35),
    shape("google-token", &["ya29.", "GOCSPX-"], "_-.", 24..=ANY),
    shape("stripe-key", &["sk_live_", "rk_live_", "sk_test_", "rk_test_", "whsec_"], "", 16..=ANY),
    shape("api-key", &["sk-"], "_-", 20..=ANY),
    shape("api-key", &["gsk_", "xai-", "pplx-"], "", 30..=ANY),
    shape("npm-token", &["npm_"], "", 30..=ANY),
    shape("pypi-token", &["pypi-Ag"], "_-", 30..=ANY),
    shape("hugging-face-token", &["hf_"], "", 30..=ANY),
    shape("docker-token", &["dckr_pat_"], "_-", 20..=ANY),
    shape("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], "", 64..=64),
    shape("sendgrid-key", &["SG."], "_-.", 66..=66),
    shape("shopify-token", &["shpat_", "shpss_", "shpca_"], "", 32..=32),
    shape("vault-token", &["hvs.", "hvb."], "_-", 24..=ANY),
    shape("age-key", &["AGE-SECRET-KEY-1"], "", 58..=58),
    shape(JWT, &["eyJ"], "_-.", 24..=ANY),
];

/// A bit for the first three bytes of each prefix, which rules out most places in a text at once.
static OPENINGS: [u8; 4096] = {
    let mut openings = [0; 4096];
    let mut shape = 0;
    while shape < SHAPES.len() {
        let mut prefix = 0;
        while prefix < SHAPES[shape].prefixes.len() {
            let bytes = SHAPES[shape].prefixes[prefix].as_bytes();
            let bit = roll(roll(roll(0, bytes[0]), bytes[1]), bytes[2]);
            openings[bit / 8] |= 1 << (bit % 8);
            prefix += 1;
        }
        shape += 1;
    }
    openings
};

/// Keeps five bits of each of the last three bytes.
const fn roll(recent: usize, byte: u8) -> usize {
    (recent << 5 | (byte & 31) as usize) & 0x7FFF
}

pub fn is_shape_name(name: &str) -> bool {
    SHAPES.iter().any(|shape| shape.name == name)
}

/// Each token in `text`, with the name of its shape.
pub fn find_all(text: &str) -> Vec<(Range<usize>, &'static str)> {
    let mut found: Vec<(Range<usize>, &str)> = Vec::new();
    let mut recent = 0;
    for (last, &byte) in text.as_bytes().iter().enumerate() {
        recent = roll(recent, byte);
        if can_open(recent)
            && let Some(at) = last.checked_sub(2)
            && found.last().is_none_or(|(token, _)| token.end <= at)
            && text.get(..at).is_some_and(starts_word)
            && let Some((length, name)) = at_start(&text[at..])
        {
            found.push((at..at + length, name));
        }
    }
    found
}

/// Whether `text` is one token and nothing else.
pub fn is_token(text: &str) -> bool {
    can_open(text.bytes().take(3).fold(0, roll))
        && at_start(text).is_some_and(|(length, _)| length == text.len())
}

/// Where a token starts that more text could complete or lengthen.
pub fn unfinished(text: &str) -> Option<usize> {
    let last_word =
        text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-./".contains(c));
    (last_word.len()..text.len()).find(|&at| {
        let rest = &text[at..];
        let could_grow = |shape: &Shape| {
            shape.prefixes.iter().any(|prefix| match rest.strip_prefix(prefix) {
                Some(body) => shape.body_of(body).len() == body.len(),
                None => prefix.starts_with(rest),
            })
        };
        starts_word(&text[..at]) && SHAPES.iter().any(could_grow)
    })
}

fn can_open(recent: usize) -> bool {
    OPENINGS[recent / 8] >> (recent % 8) & 1 == 1
}

fn at_start(text: &str) -> Option<(usize, &'static str)> {
    for shape in SHAPES {
        for prefix in shape.prefixes {
            if let Some(rest) = text.strip_prefix(prefix) {
                // A full stop after a token ends the sentence.
                let body = shape.body_of(rest).trim_end_matches('.');
                return shape.accepts(body).then_some((prefix.len() + body.len(), shape.name));
            }
        }
    }
    None
}

/// Whether a word starts after `before`, which may end in an escape such as `\n`, `%3D` or a colour.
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

impl Shape {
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
            _ => looks_random(body) || has_part_that_is_no_word(body),
        }
    }
}

fn has_part_that_is_no_word(body: &str) -> bool {
    let mut parts = body.split(['_', '-', '.', '/']);
    parts.any(|part| {
        part.len() >= 30 || part.len() >= 10 && part.contains(|c: char| c.is_ascii_digit())
    })
}
