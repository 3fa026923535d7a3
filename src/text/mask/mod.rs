//! Replaces secrets with masks such as `[masked:NAME]`. It finds the values that this process
//! knows, and well-known formats.
//!
//! The known values are process-wide, so that no output (log, session, screen or result) can forget
//! to use them.

mod cuts;
mod known;
mod sources;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    cmp::Reverse,
    ops::Range,
    sync::{
        PoisonError, RwLock, RwLockReadGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub use cuts::{after_cut, before_cut, safe_prefix};
use known::KnownValues;
pub use sources::{remember_file, remember_variable};

use super::secret::{names::may_name_secret, private_keys, tokens, urls, values};

const MASK_PREFIX: &str = "[masked:";
const PRIVATE_KEY: &str = "private-key";
const URL_PASSWORD: &str = "url-password";
const SECRET_FILE: &str = "secret-file";

/// The shortest value that is masked. A shorter one would turn up in other text by chance.
const MIN_SECRET_BYTES: usize = 8;

static KNOWN: RwLock<KnownValues> = RwLock::new(KnownValues::new());
static HAS_MODEL_SEEN_MASK: AtomicBool = AtomicBool::new(false);

fn known() -> RwLockReadGuard<'static, KnownValues> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

/// Masks `value` from now on, unless it is so ordinary that masking it would garble other text.
pub fn remember(name: &str, value: &str) {
    let value = value.trim();
    if value.len() < MIN_SECRET_BYTES
        || !value.contains(char::is_alphabetic)
        || values::is_plain_words(value)
        || values::is_existing_path(value)
    {
        return;
    }
    let name = name.replace(|c| !is_in_name(c), "_");
    let in_json = serde_json::Value::from(value).to_string();
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    known.insert(&name, value);
    known.insert(&name, &in_json[1..in_json.len() - 1]);
}

/// Returns `text` with a mask in place of each secret. JSON stays valid, and text that is already
/// masked stays as it is.
pub fn apply(text: &str) -> Cow<'_, str> {
    let known = known();
    let secrets = secrets_in(text, &known);
    if secrets.is_empty() {
        return text.into();
    }
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for (secret, name) in secrets {
        masked.extend([&text[copied..secret.start], MASK_PREFIX, name, "]"]);
        copied = secret.end;
    }
    (masked + &text[copied..]).into()
}

/// Whether `text` contains a secret value that this process knows.
pub fn contains_credential(text: &str) -> bool {
    !known().find_all(text).is_empty()
}

/// Returns the first mask in `text` that weir could have issued, in this process or an earlier one.
pub fn find_in(text: &str) -> Option<String> {
    masks_in(text).next().map(Into::into)
}

/// Records whether a request to a model contains a mask. Call it for every request: a model can
/// write only the masks that it has seen.
pub fn note_masks_in_request(body: &[u8]) {
    if !has_model_seen_mask() && memchr::memmem::find(body, MASK_PREFIX.as_bytes()).is_some() {
        HAS_MODEL_SEEN_MASK.store(true, Relaxed);
    }
}

/// Whether any request to a model has contained a mask.
pub fn has_model_seen_mask() -> bool {
    HAS_MODEL_SEEN_MASK.load(Relaxed)
}

/// Returns a mask that occurs more often in `after` than in `before`. Writing it to a file would
/// destroy the secret that it stands for.
pub fn find_added(before: &str, after: &str) -> Option<String> {
    let mut masks: Vec<&str> = masks_in(after).collect();
    masks.sort_unstable();
    let mut groups = masks.chunk_by(|one, other| one == other);
    groups.find(|same| same.len() > before.matches(same[0]).count()).map(|same| same[0].into())
}

/// Returns where the secrets in `text` are, in order and not overlapping, with the name of each
/// one's mask.
fn secrets_in<'a>(text: &str, known: &'a KnownValues) -> Vec<(Range<usize>, &'a str)> {
    let mut found = known.find_all(text);
    found.extend(tokens::find_all(text));
    found.extend(urls::passwords(text).into_iter().map(|range| (range, URL_PASSWORD)));
    found.extend(private_keys::bodies(text).into_iter().map(|range| (range, PRIVATE_KEY)));
    // The sort is stable, so a known value's own name is preferred to the name of its format.
    found.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
    let mut merged: Vec<(Range<usize>, &str)> = Vec::new();
    for (range, name) in found {
        match merged.last_mut() {
            Some((last, _)) if range.start < last.end => last.end = last.end.max(range.end),
            _ => merged.push((range, name)),
        }
    }
    merged
}

fn masks_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(MASK_PREFIX).filter_map(|(start, _)| {
        let rest = &text[start + MASK_PREFIX.len()..];
        let (name, after) = rest.split_at(rest.find(|c| !is_in_name(c))?);
        let is_mask = after.starts_with(']') && could_be_issued(name);
        is_mask.then(|| &text[start..=start + MASK_PREFIX.len() + name.len()])
    })
}

fn could_be_issued(name: &str) -> bool {
    [PRIVATE_KEY, URL_PASSWORD, SECRET_FILE].contains(&name)
        || tokens::is_format_name(name)
        || may_name_secret(name)
        || known().has_name(name)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}
