//! Recognising secrets by their shape.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

use super::mask;

const SHAPES: &[(&str, &str)] = &[
    ("an AWS access key", r"\b(AKIA|ASIA)[0-9A-Z]{16}"),
    ("a private key", r"-----BEGIN [A-Z ]*PRIVATE KEY"),
    ("a GitHub token", r"\b(gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{20})"),
    ("a GitLab token", r"\bglpat-[\w-]{20}"),
    ("a Slack token", r"\bxox[abeprs]-[\w-]{10}"),
    ("a Google API key", r"\bAIza[\w-]{35}"),
    ("a Stripe key", r"\b[sr]k_live_\w{16}"),
    ("an API key", r"\b(sk-[\w-]*[A-Za-z0-9]{20}|(gsk|hf|npm)_[A-Za-z0-9]{30})"),
    ("a JSON web token", r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\."),
    ("a bearer token", r"(?i)\bbearer +[\w.~+/-]{24}"),
    ("a password in a URL", r"://[^\s/:@]+:[^\s/@$<{]{6,}@"),
    (
        "a password or key",
        r#"(?i)(password|passwd|secret|secret_access_key|api[_-]?key|(access|auth)[_-]?token)["']?\s*[:=]\s*["']?([a-z+/_-]{8,}\d[\w+/-]{3}|[a-z+/_-]*\d[\w+/-]{11})"#,
    ),
];

static SHAPE_SET: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = SHAPES.iter().map(|(_, pattern)| pattern);
    RegexSetBuilder::new(patterns).unicode(false).build().expect("the patterns are valid")
});

/// What kind of secret `text` seems to hold, worded to follow "this looks like".
pub fn find(text: &str) -> Option<&'static str> {
    if mask::holds_credential(text) {
        return Some("one of your credentials");
    }
    SHAPE_SET.matches(text.as_bytes()).iter().next().map(|index| SHAPES[index].0)
}

/// Whether a variable or header of this name usually holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    const ENDINGS: [&str; 8] = [
        "token",
        "secret",
        "password",
        "passwd",
        "apikey",
        "authorization",
        "cookie",
        "credential",
    ];
    // `AUTH_URL` and `API_KEY_HEADER` are about a credential, and are not one.
    const ABOUT: [&str; 14] = [
        "url", "uri", "host", "domain", "endpoint", "header", "name", "id", "file", "path", "dir",
        "type", "method", "provider",
    ];
    let name = name.to_ascii_lowercase();
    !name.rsplit(['_', '-']).next().is_some_and(|last| ABOUT.contains(&last))
        && name.split(['_', '-']).any(|word| {
            matches!(word, "key" | "pat" | "pass" | "auth" | "credentials")
                || ENDINGS.iter().any(|ending| word.ends_with(ending))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_shapes_are_named() {
        assert_eq!(
            find(&format!("key=AKIA{} rejected", "Q".repeat(16))),
            Some("an AWS access key")
        );
        assert_eq!(find(&format!("ghp_{}", "a1".repeat(18))), Some("a GitHub token"));
        assert_eq!(find("postgres://app:hunter2222@db/app"), Some("a password in a URL"));
        assert_eq!(find("api_key: 9f8e7d6c5b4a3210"), Some("a password or key"));
    }

    #[test]
    fn code_that_only_talks_about_secrets_is_clean() {
        for text in [
            "let password = read_password_from_terminal();",
            "task-management-and-scheduling-system",
            "https://user:${PASSWORD}@host/",
            "Authorization: Bearer <token>",
        ] {
            assert_eq!(find(text), None, "{text}");
        }
    }

    #[test]
    fn names_are_matched_by_word() {
        assert!(
            ["GITHUB_TOKEN", "X-Api-Key", "Authorization", "PGPASSWORD"]
                .into_iter()
                .all(is_credential_name)
        );
        assert!(
            !["KEYBOARD", "GIT_AUTHOR_NAME", "MAX_TOKENS", "AUTH_URL", "API_KEY_HEADER"]
                .into_iter()
                .any(is_credential_name)
        );
    }
}
