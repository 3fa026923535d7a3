//! Judges from the name of a variable, a header or a setting whether its value is a secret.

use super::values::camel_case_words;

const ENDINGS: [&str; 8] =
    ["token", "secret", "password", "passwd", "apikey", "authorization", "cookie", "credential"];

/// Last words of names that describe a credential without being one, as in `AUTH_URL` and
/// `API_KEY_HEADER`.
const METADATA_WORDS: [&str; 14] = [
    "url", "uri", "host", "domain", "endpoint", "header", "name", "id", "file", "path", "dir",
    "type", "method", "provider",
];

/// Whether a variable or header of this name usually contains a credential.
pub fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.rsplit(['_', '-']).next().is_some_and(|last| METADATA_WORDS.contains(&last))
        && name.split(['_', '-']).any(is_credential_word)
}

/// Whether a value of this name may be a secret. It is broader than [`is_credential_name`], for
/// uses where a false positive costs less than a false negative.
pub fn may_name_secret(name: &str) -> bool {
    const WORDS: [&str; 12] = [
        "pw", "psk", "pin", "salt", "creds", "secrets", "keys", "jwt", "bearer", "passcode",
        "mnemonic", "dsn",
    ];
    const MORE_ENDINGS: [&str; 6] =
        ["pwd", "pass", "passphrase", "secretkey", "accesskey", "privatekey"];
    const ORDINARY_WORDS: [&str; 5] = ["askpass", "bypass", "compass", "multipass", "overpass"];
    if name == "PWD" || name == "OLDPWD" {
        return false;
    }
    let words = lowercase_words(name);
    let words: Vec<&str> = words.split(' ').collect();
    let is_secret_word = |word: &&str| {
        is_credential_word(word)
            || WORDS.contains(word)
            || MORE_ENDINGS.iter().any(|ending| word.ends_with(ending))
                && !ORDINARY_WORDS.contains(word)
    };
    match words[..] {
        [.., "session" | "webhook"] | [.., "webhook", "url" | "uri"] => true,
        [.., "connection" | "conn", "string" | "str"] | ["op", "session", ..] => true,
        [.., last] if METADATA_WORDS.contains(&last) => false,
        _ => words.iter().any(is_secret_word),
    }
}

/// Whether a value of this name is almost certainly a secret. It is narrower than
/// [`is_credential_name`], since build tools write random values under `key` and `cacheKey`.
pub(super) fn surely_names_secret(name: &str) -> bool {
    // This spares nearly every name the work of being split into words.
    let has_hint = name.as_bytes().windows(3).any(|three| {
        let lowercase = [three[0] | 0x20, three[1] | 0x20, three[2] | 0x20];
        matches!(&lowercase, b"key" | b"tok" | b"sec" | b"pas" | b"pwd" | b"aut")
    });
    if !has_hint {
        return false;
    }
    let words = lowercase_words(name);
    let words: Vec<&str> = words.split(' ').collect();
    let is_public = |word: &&str| {
        ["public", "publishable", "cache", "next", "page", "continuation", "idempotency"]
            .contains(word)
    };
    match words[..] {
        _ if words.iter().any(is_public) => false,
        [.., "api" | "secret" | "access" | "private", "key"] => true,
        [.., "client", "key", "data"] | [.., "secret", "key", "base"] => true,
        [_, .., "key"] => !name.contains(char::is_lowercase),
        [.., "pass" | "pwd" | "passphrase" | "auth"] => true,
        [.., last] => ENDINGS[..5].iter().any(|ending| last.ends_with(ending)),
        [] => false,
    }
}

/// Whether a random value under this name only identifies something, as a commit's hash does.
pub fn names_identifier(name: &str) -> bool {
    const WORDS: [&str; 12] = [
        "sha", "sha1", "sha256", "hash", "digest", "checksum", "commit", "rev", "revision",
        "version", "hostname", "uuid",
    ];
    let words = lowercase_words(name);
    let last = words.rsplit(' ').next().unwrap_or_default();
    METADATA_WORDS.contains(&last) || WORDS.contains(&last)
}

fn is_credential_word(word: &str) -> bool {
    matches!(word, "key" | "pat" | "pass" | "auth" | "credentials")
        || ENDINGS.iter().any(|ending| word.ends_with(ending))
}

/// Returns the words of `name` in lower case, with one space between them.
fn lowercase_words(name: &str) -> String {
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric());
    parts.flat_map(camel_case_words).collect::<Vec<_>>().join(" ").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_matched_by_word() {
        for name in ["GITHUB_TOKEN", "X-Api-Key", "Authorization", "PGPASSWORD"] {
            assert!(is_credential_name(name) && may_name_secret(name), "{name}");
        }
        for name in
            ["KEYBOARD", "GIT_AUTHOR_NAME", "MAX_TOKENS", "AUTH_URL", "API_KEY_HEADER", "PWD"]
        {
            assert!(!is_credential_name(name) && !may_name_secret(name), "{name}");
        }
    }
}
