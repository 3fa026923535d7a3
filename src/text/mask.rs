//! The credentials that this process knows, and the masks that stand in for them.
//!
//! The set is process-wide, so that no surface (log, session, screen, result) can forget to consult it.

use std::{
    borrow::Cow,
    cmp::Reverse,
    sync::{PoisonError, RwLock, RwLockReadGuard},
};

use secrecy::{ExposeSecret, SecretString};

use super::secret::is_credential_name;

/// Fewer bytes of a credential than this say nothing of it.
const TORN_BYTES: usize = 4;

struct Known {
    value: SecretString,
    mask: String,
}

static KNOWN: RwLock<Vec<Known>> = RwLock::new(Vec::new());

fn known() -> RwLockReadGuard<'static, Vec<Known>> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

/// Masks `value` from now on, unless it is so ordinary that masking it would garble other text.
pub fn remember(name: &str, value: &str) {
    let value = value.trim();
    if !could_be_credential(value) {
        return;
    }
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let in_json = serde_json::Value::from(value).to_string();
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    for form in [value, &in_json[1..in_json.len() - 1]] {
        if known.iter().all(|known| known.value.expose_secret() != form) {
            known.push(Known { value: form.into(), mask: format!("[masked:{name}]") });
        }
    }
    // One credential may begin with another.
    known.sort_by_key(|known| Reverse(known.value.expose_secret().len()));
}

/// Remembers what is secret in a variable: all of it if its name says so, and a URL's password.
pub fn remember_variable(name: &str, value: &str) {
    if is_credential_name(name) {
        remember(name, value);
    }
    if value.contains('@')
        && let Ok(url) = url::Url::parse(value)
        && let Some(password) = url.password()
    {
        remember(name, password);
    }
}

pub fn apply(text: &str) -> Cow<'_, str> {
    known().iter().fold(Cow::Borrowed(text), |text, known| {
        let value = known.value.expose_secret();
        if text.contains(value) { text.replace(value, &known.mask).into() } else { text }
    })
}

/// `text` less the start of a credential that a cut has left at its end, where no mask would find it.
pub fn before_cut(text: &str) -> &str {
    let torn = |value: &str| {
        (TORN_BYTES..value.len())
            .rfind(|&length| value.get(..length).is_some_and(|start| text.ends_with(start)))
    };
    &text[..text.len()
        - known().iter().filter_map(|known| torn(known.value.expose_secret())).max().unwrap_or(0)]
}

/// `text` less an end that more text could make into a credential.
pub fn settled(text: &str) -> &str {
    let open = |value: &str| {
        let starts = (text.len().saturating_sub(value.len() - 1)..text.len())
            .filter(|&at| text.is_char_boundary(at));
        starts.filter(|_| !text.ends_with(value)).find(|&at| value.starts_with(&text[at..]))
    };
    &text[..known()
        .iter()
        .filter_map(|known| open(known.value.expose_secret()))
        .min()
        .unwrap_or(text.len())]
}

/// [`before_cut`], for the end of a credential at the start of `text`.
pub fn after_cut(text: &str) -> &str {
    let torn = |value: &str| {
        (TORN_BYTES..value.len()).rfind(|&length| {
            value.get(value.len() - length..).is_some_and(|end| text.starts_with(end))
        })
    };
    &text[known().iter().filter_map(|known| torn(known.value.expose_secret())).max().unwrap_or(0)..]
}

pub fn holds_credential(text: &str) -> bool {
    known().iter().any(|known| text.contains(known.value.expose_secret()))
}

/// A mask that `after` holds more often than `before`: writing it would destroy the credential.
pub fn added(before: &str, after: &str) -> Option<String> {
    let more = |mask: &str| after.matches(mask).count() > before.matches(mask).count();
    known().iter().find(|known| more(&known.mask)).map(|known| known.mask.clone())
}

fn could_be_credential(value: &str) -> bool {
    let has = |class: fn(&char) -> bool| value.chars().any(|c| class(&c));
    let is_path = value.starts_with(['/', '~', '.']) && std::path::Path::new(value).exists();
    let is_mixed =
        has(char::is_ascii_digit) || has(char::is_ascii_uppercase) && has(char::is_ascii_lowercase);
    value.len() >= 8
        && has(char::is_ascii_alphabetic)
        && (is_mixed || value.len() >= 16)
        && !is_path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_plain_words_are_not() {
        remember_variable("DB_PASSWORD", "postgres");
        remember_variable("DB_URL", "postgres://app:Tr0ub4dor-x@db/app");
        remember_variable("EDITOR", "notepad2-plus");
        assert_eq!(
            apply("postgres Tr0ub4dor-x notepad2-plus"),
            "postgres [masked:DB_URL] notepad2-plus"
        );
    }

    #[test]
    fn no_cut_leaves_part_of_a_credential() {
        remember("TORN", "Zx9Secret0123456789");
        assert_eq!(crate::text::clip("key Zx9Secret0123456789", 14), "key …");
        let mut ends = crate::text::HeadAndTail::new(24);
        ends.push(b"a Zx9Secret0123456789 b");
        ends.push(b"c Zx9Secret0123456789 d");
        assert_eq!(ends.text(), "a \n[… 22 bytes left out …]\n d");
    }

    #[test]
    fn a_credential_is_masked_inside_json_too() {
        remember("QUOTED", "pass\"word\\99");
        assert_eq!(apply(r#"{"a":"pass\"word\\99"}"#), r#"{"a":"[masked:QUOTED]"}"#);
    }
}
