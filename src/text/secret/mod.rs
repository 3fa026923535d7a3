//! Recognises secrets by their format, their name or the file that they are in.

mod files;
pub mod names;
pub(super) mod private_keys;
#[cfg(test)]
pub(super) mod samples;
pub mod settings;
pub(super) mod tokens;
pub(super) mod urls;
pub mod values;

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

pub use files::{is_secret_content, looks_like_dotenv};
pub use names::is_credential_name;

use super::mask;

/// A description and a regular expression for each kind of secret. A match only causes a warning,
/// so these are looser than the formats that are masked.
const PATTERNS: &[(&str, &str)] = &[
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

static PATTERN_SET: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = PATTERNS.iter().map(|(_, pattern)| pattern);
    RegexSetBuilder::new(patterns).unicode(false).build().expect("the patterns are valid")
});

/// Returns what kind of secret `text` seems to contain, worded to follow "this looks like".
pub fn find(text: &str) -> Option<&'static str> {
    if mask::contains_credential(text) {
        return Some("one of your credentials");
    }
    PATTERN_SET.matches(text.as_bytes()).iter().next().map(|index| PATTERNS[index].0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_formats_are_named() {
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
}
