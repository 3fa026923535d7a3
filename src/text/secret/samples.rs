//! Made-up secrets for tests. They are built from parts, so that no secret scanner mistakes them
//! for real ones.

/// Returns a token in GitHub's format.
pub fn github_token() -> String {
    format!("ghp_{}", "d1".repeat(18))
}

/// Returns one full line of key data.
pub fn key_line() -> String {
    "Zq8+Lm3/".repeat(8)
}

/// Returns `body` between the BEGIN and END lines of a private key.
pub fn key_block(body: &str) -> String {
    format!("-----BEGIN {0}-----\n{body}\n-----END {0}-----\n", "PRIVATE KEY")
}

/// Returns a whole private key block.
pub fn private_key() -> String {
    key_block(&format!("{0}\n{0}\nZq8Lm3==", key_line()))
}
