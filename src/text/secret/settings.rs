//! Reads the names and values in a settings file. The parsing is loose, since the file may be
//! truncated or in any of many formats.

use std::borrow::Cow;

/// A name, which is empty if there is none, and its value.
pub type Setting<'a> = (&'a str, Cow<'a, str>);

/// Whether `text` starts like a JSON object or an array of objects.
pub fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    text.strip_prefix('[').unwrap_or(text).trim_start().starts_with('{')
}

/// Returns the settings in JSON text. A value that is not a string is returned as empty.
pub fn in_json(text: &str) -> impl Iterator<Item = Setting<'_>> {
    let mut rest = text;
    let mut name = "";
    std::iter::from_fn(move || {
        loop {
            rest = &rest[rest.bytes().position(|byte| byte == b'"')?..];
            let (quoted, after) = rest.split_at(quoted_length(rest));
            rest = after.trim_ascii_start();
            let Some(after_colon) = rest.strip_prefix(':') else {
                return Some((name, unquote(quoted)));
            };
            // Terraform writes `"password": {"value": …}`.
            if quoted != "\"value\"" {
                name = quoted.trim_matches('"');
            }
            if !after_colon.trim_ascii_start().starts_with('"') {
                return Some((name, "".into()));
            }
        }
    })
}

/// Parses one line of dotenv, ini, YAML, TOML or npmrc.
pub fn in_line(line: &str) -> Option<Setting<'_>> {
    let line = line.trim_ascii();
    let line = line.strip_prefix("export ").or(line.strip_prefix("- ")).unwrap_or(line);
    let ends_name = |byte: u8| {
        !byte.is_ascii_alphanumeric()
            && !matches!(byte, b'_' | b'-' | b'.' | b'/' | b':' | b'@' | b'"' | b'\'')
    };
    let (name, rest) = line.split_at(line.bytes().position(ends_name).unwrap_or(line.len()));
    let (name, value) = match name.strip_suffix(':') {
        Some(name) => (name, rest),
        None => (name, rest.trim_ascii_start().strip_prefix('=')?),
    };
    let value = value.trim_ascii_start();
    let value = if value.starts_with(['"', '\'']) {
        unquote(&value[..quoted_length(value)])
    } else {
        let comment = value.as_bytes().windows(2).position(|pair| pair == b" #");
        value[..comment.unwrap_or(value.len())].trim_ascii_end().into()
    };
    Some((name.trim_matches(['"', '\'']), value))
}

/// Returns the settings inside one value, such as a connection string, a query or an inline table.
pub fn in_value(value: &str) -> impl Iterator<Item = Setting<'_>> {
    value.split([';', ',', '&', '?', '{', '}']).filter_map(in_line)
}

/// Returns the passwords in a netrc file.
pub fn in_netrc(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_whitespace();
    let pairs = words.clone().zip(words.skip(1));
    pairs.filter(|(word, _)| *word == "password").map(|(_, password)| password.trim_matches('"'))
}

/// Returns the length of the quoted string that `text` starts with, or of all of `text` if the
/// quote is not closed.
fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(bytes[0], b'\\', rest))
    {
        at += found + 1;
        if bytes[at - 1] == bytes[0] {
            return at;
        }
        at += 1;
    }
    text.len()
}

fn unquote(quoted: &str) -> Cow<'_, str> {
    if quoted.contains('\\')
        && let Ok(value) = serde_json::from_str::<String>(quoted)
    {
        return value.into();
    }
    let (quote, rest) = quoted.split_at(1);
    rest.strip_suffix(quote).unwrap_or(rest).into()
}
