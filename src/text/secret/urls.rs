//! Finds passwords in URLs.

use std::ops::Range;

use super::values::{is_placeholder, is_plain_words};

/// Returns the offset and text of each URL's authority, the part between `://` and the path.
fn authorities(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Brackets and quotes end an authority, so that no mask hides code or breaks JSON.
    let is_inside = |c: char| c.is_ascii_alphanumeric() || "-._~%!$*+=:@^&".contains(c);
    memchr::memmem::find_iter(text.as_bytes(), "://").map(move |at| {
        let rest = &text[at + 3..];
        (at + 3, &rest[..rest.find(|c| !is_inside(c)).unwrap_or(rest.len())])
    })
}

/// Returns the position of each password that seems real, unlike that in
/// `postgres://postgres:postgres@localhost`.
pub fn passwords(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if !text.contains('@') {
        return found;
    }
    for (start, authority) in authorities(text) {
        if let Some((login, _)) = authority.rsplit_once('@')
            && let Some((user, password)) = login.split_once(':')
            && password != user
            && seems_real(password)
        {
            found.push(start + user.len() + 1..start + login.len());
        }
    }
    found
}

/// Returns where a URL's `://` starts, if more text could add a password to the URL.
pub fn unfinished_start(text: &str) -> Option<usize> {
    if let Some(before) = text.strip_suffix(":/").or(text.strip_suffix(':')) {
        let scheme = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        if scheme.starts_with(|c: char| c.is_ascii_lowercase()) && unfinished_login(text).is_none()
        {
            return Some(before.len());
        }
    }
    unfinished_login(text).map(|(start, _)| start - 3)
}

/// Returns where a password may start, if `text` was cut before the `@` that would follow it.
pub fn partial_password_start(text: &str) -> Option<usize> {
    let (start, authority) = unfinished_login(text)?;
    let (user, rest) = authority.split_once(':')?;
    let is_port = rest.len() <= 5 && rest.bytes().all(|byte| byte.is_ascii_digit());
    (!is_port && !rest.contains('@')).then_some(start + user.len() + 1)
}

fn unfinished_login(text: &str) -> Option<(usize, &str)> {
    authorities(text).last().filter(|(start, authority)| start + authority.len() == text.len())
}

fn seems_real(password: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
    let letters = decoded.replace(|c: char| !c.is_ascii_alphabetic(), "").to_ascii_lowercase();
    let is_generic = ["pass", "password", "passwd", "pssword", "secret"].contains(&&*letters);
    let is_variable =
        password.starts_with('$') || password.starts_with('%') && password.ends_with('%');
    decoded.len() >= 6
        && !is_generic
        && !is_variable
        && !is_placeholder(&decoded)
        && !is_plain_words(&decoded)
}
