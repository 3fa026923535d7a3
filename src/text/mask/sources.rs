//! Picks out the secrets in an environment variable or a file, so that they are masked from then
//! on.

use super::{SECRET_FILE, remember};
use crate::text::{
    self,
    secret::{
        names::{may_name_secret, names_identifier},
        private_keys, settings,
        values::{is_host_name, is_path, is_placeholder, looks_random},
    },
};

/// The shortest value that is masked when its name does not suggest a secret. A shorter one is more
/// likely an identifier.
const MIN_UNNAMED_BYTES: usize = 12;

/// Masks the secrets in an environment variable from now on, recognising them by its name or its
/// value.
pub fn remember_variable(name: &str, value: &str) {
    remember_named_secrets(name, name, value);
    if value.chars().all(is_in_token) && is_unnamed_secret(value) && !names_identifier(name) {
        remember(name, value);
    }
}

/// Masks the secrets in the file `name` from now on. Call it before a command reads the file.
pub fn remember_file(name: &str, content: &[u8]) {
    let text = text::decode(content);
    for line in private_keys::bodies(&text) {
        remember(super::PRIVATE_KEY, &text[line]);
    }
    if settings::is_json(&text) {
        for (key, value) in settings::in_json(&text) {
            remember_setting(key, &value);
        }
        return;
    }
    if name.ends_with("netrc") || text.trim_start().starts_with("machine ") {
        for password in settings::in_netrc(&text) {
            remember_setting("password", password);
        }
    }
    let is_one_word = text.split_whitespace().count() == 1;
    let mut last_key = "";
    for line in text.lines() {
        if let Some((key, value)) = settings::in_line(line) {
            remember_setting(key, &value);
            last_key = key;
        } else if name.ends_with("pgpass") {
            remember_setting("password", line.splitn(5, ':').nth(4).unwrap_or_default());
        } else if is_one_word {
            remember_setting("secret", line.trim());
        } else if line.starts_with([' ', '-']) && !line.contains(['#', ':']) {
            // An item of a list, or a value on a line of its own.
            remember_setting(last_key, line.trim_matches([' ', '-', '"', '\'', ',']));
        }
        // A comment may contain an old secret, and padded base64 looks like a name with no value.
        remember_random_words(line.split_once(['=', ':']).map_or(line, |(before, after)| {
            if after.trim_matches('=').is_empty() && before.len() >= 20 { line } else { after }
        }));
    }
}

fn remember_setting(key: &str, value: &str) {
    // A later process recognises a mask only by its name, so the name must suggest a secret.
    let mask_name = if may_name_secret(key) { key } else { SECRET_FILE };
    remember_named_secrets(mask_name, key, value);
    remember_random_words(value);
}

fn remember_named_secrets(mask_name: &str, key: &str, value: &str) {
    if value.len() < super::MIN_SECRET_BYTES {
        return;
    }
    if value.contains('@')
        && let Ok(url) = url::Url::parse(value)
        && let Some(password) = url.password()
    {
        remember(mask_name, password);
        remember(mask_name, &percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    }
    if may_name_secret(key) && could_be_secret(value) {
        remember(mask_name, value);
    }
    for (inner_key, inner) in settings::in_value(value) {
        if could_be_secret(&inner) && may_name_secret(inner_key) {
            remember(mask_name, &inner);
        }
    }
}

fn remember_random_words(text: &str) {
    for word in text.split(|c| !is_in_token(c)) {
        if let Some(host_and_path) = word.strip_prefix("//") {
            for part in host_and_path.split('/').skip(1).filter(|part| is_unnamed_secret(part)) {
                remember(SECRET_FILE, part);
            }
        } else if is_unnamed_secret(word) {
            remember(SECRET_FILE, word);
        }
    }
}

fn is_in_token(c: char) -> bool {
    c.is_ascii_alphanumeric() || "+/=_-.~".contains(c)
}

fn is_unnamed_secret(value: &str) -> bool {
    value.len() >= MIN_UNNAMED_BYTES && could_be_secret(value) && looks_random(value)
}

fn could_be_secret(value: &str) -> bool {
    let is_plain_url = value.contains("://") && !value.contains('@') && !looks_random(value);
    value.len() >= super::MIN_SECRET_BYTES
        && !is_path(value)
        && !is_host_name(value)
        && !is_plain_url
        && !is_placeholder(value)
}
