//! Tells what people write (words, paths, host names) from generated secrets.

use std::path::Path;

/// Whether `value` is only words, in any of the styles that names are written in.
pub fn is_plain_words(value: &str) -> bool {
    value.chars().all(|c| c.is_alphabetic() || "_-. /:,".contains(c)) && reads_as_words(value)
}

/// Whether some part of `value` seems to have been generated.
pub fn looks_random(value: &str) -> bool {
    let is_hex = value.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    if is_hex && value.len() >= 24 && value.contains(|c: char| c.is_ascii_alphabetic()) {
        return !is_placeholder(value);
    }
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| {
        if part.len() < 8 {
            return false;
        }
        // `sha256sum` changes between letters and digits twice, and few names do so more often.
        let pairs = part.as_bytes().windows(2);
        let changes = pairs.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        changes.count() >= 3 || part.len() >= 12 && !reads_as_words(part)
    })
}

/// Whether `value` only shows where a secret would go.
pub fn is_placeholder(value: &str) -> bool {
    const SIGNS: [&str; 11] = [
        "example",
        "xxxxx",
        "your_",
        "your-",
        "changeme",
        "placeholder",
        "redacted",
        "*****",
        "${",
        "{{",
        "[masked:",
    ];
    let lowercase = value.to_ascii_lowercase();
    SIGNS.iter().any(|sign| lowercase.contains(sign))
        || value.starts_with('<') && value.ends_with('>')
        || value.bytes().all(|byte| Some(byte) == value.bytes().next())
}

/// Whether `value` starts with `/` or `.` and names something that exists.
pub fn is_existing_path(value: &str) -> bool {
    value.starts_with(['/', '.']) && Path::new(value).exists()
}

/// Whether `value` is a path. Base64 may also start with a slash, so a path must have an extension,
/// not look random, or exist.
pub fn is_path(value: &str) -> bool {
    let has_extension = value.rsplit_once('.').is_some_and(|(_, end)| is_short_lowercase_word(end));
    let has_form = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || value.contains('/') && has_extension && !value.contains(':');
    has_form && (has_extension || !looks_random(value) || is_existing_path(value))
}

/// Whether `value` is a host name with dots, with or without a port.
pub fn is_host_name(value: &str) -> bool {
    let host = value.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':');
    let host = host.unwrap_or(value);
    host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        && host.rsplit_once('.').is_some_and(|(_, end)| is_short_lowercase_word(end))
}

fn is_short_lowercase_word(text: &str) -> bool {
    (2..=8).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Splits a name in camel case into its words: `parseHTTPReply` has three.
pub(super) fn camel_case_words(name: &str) -> impl Iterator<Item = &str> {
    let bytes = name.as_bytes();
    let starts_word = move |at: usize| {
        let is_before_lowercase = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        bytes[at].is_ascii_uppercase()
            && (bytes[at - 1].is_ascii_lowercase() || is_before_lowercase)
    };
    let mut start = 0;
    (1..=name.len()).filter(move |&at| at == name.len() || starts_word(at)).map(move |end| {
        let word = &name[start..end];
        start = end;
        word
    })
}

/// For each letter from a to z, the letters that commonly follow it in the words of programs.
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxy",
    "abcdeijlorsuy",
    "acdefhiklmorstuy",
    "abcdefgilnorstuy",
    "abcdefghilmnopqrstuvwxy",
    "acefilorstuy",
    "aeghilmnorstu",
    "aeilmorstuy",
    "abcdefgklmnoprstvxz",
    "aeosu",
    "aeilnsw",
    "acdefilnopstuvy",
    "abdeilmopsu",
    "acdefghiklmnoprstuvy",
    "abcdefgiklmnoprstuvwx",
    "adehilmoprstuy",
    "u",
    "abcdefgiklmnoprstuvwy",
    "acdefhiklmnoprstuwy",
    "acdefhilmoprstuwy",
    "abcdefgilmnoprst",
    "aeio",
    "aehinors",
    "aceipt",
    "eilmnopstw",
    "aei",
];

/// Whether the letters in `text` look like words. Random letters change case too often, and form
/// pairs that words seldom have.
fn reads_as_words(text: &str) -> bool {
    let is_common = |pair: &[u8]| {
        let followers = FOLLOWERS[usize::from(pair[0].to_ascii_lowercase() - b'a')];
        followers.as_bytes().contains(&pair[1].to_ascii_lowercase())
    };
    let mut oddities = 0;
    let mut letters = 0;
    for word in text.split(|c: char| !c.is_ascii_alphabetic()).flat_map(camel_case_words) {
        letters += word.len();
        if word.len() == 1 || word.len() == 2 && !word.contains(['a', 'e', 'i', 'o', 'I', 'O']) {
            oddities += 1;
        } else {
            oddities += word.as_bytes().windows(2).filter(|pair| !is_common(pair)).count();
        }
    }
    oddities < 3 || oddities * 4 < letters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_in_every_style() {
        for name in [
            "customerId",
            "parseHTTPReply",
            "XMLHttpRequest",
            "isOkToGo",
            "tenant_partition_key",
            "strength-of-the-rhythm",
            "SCREAMING_SNAKE_CASE",
            "contraseña",
        ] {
            assert!(is_plain_words(name) && !looks_random(name), "{name}");
        }
    }

    #[test]
    fn generated_values_look_random_and_names_with_numbers_do_not() {
        for value in ["Made7up9value", "kQzXvBnRtLpWmJhG", "123e4567-e89b-12d3-a456-426614174000"] {
            assert!(looks_random(value) && !is_plain_words(value), "{value}");
        }
        for value in ["x86_64-unknown-linux-gnu", "sha256sum", "python3.12", "2027-01-01T06:00"] {
            assert!(!looks_random(value), "{value}");
        }
    }
}
