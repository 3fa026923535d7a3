//! Made-up secrets for tests, put together from parts so that no scanner takes them for real.

pub fn github_token() -> String {
    format!("ghp_{}", "d1".repeat(18))
}

pub fn key_line() -> String {
    "Zq8+Lm3/".repeat(8)
}

pub fn key_block(body: &str) -> String {
    format!("-----BEGIN {0}-----\n{body}\n-----END {0}-----\n", "PRIVATE KEY")
}

pub fn private_key() -> String {
    key_block(&format!("{0}\n{0}\nZq8Lm3==", key_line()))
}
