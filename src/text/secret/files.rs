//! Recognises a secret file by its structure, whatever it is called.
//!
//! This runs whenever a command opens a file, so most text must be ruled out by its first line.

use super::{
    names::surely_names_secret,
    private_keys, settings, tokens, urls,
    values::{is_host_name, is_path, is_placeholder, looks_random},
};

/// The first bytes of Java's two kinds of key store, and of PuTTY's key files.
const MAGIC: [&[u8]; 3] = [b"\xFE\xED\xFE\xED", b"\xCE\xCE\xCE\xCE", b"PuTTY-User-Key-File-"];

/// Lines near the top of manifests and lock files, which builds need and so are never secret.
const MANIFEST_LINES: [&str; 5] =
    ["[package]", "[[package]]", "[project]", "[build-system]", "lockfileVersion:"];

/// Whether the first setting of a file that starts with `head` is a variable, as in `NAME=value`.
pub fn looks_like_dotenv(head: &[u8]) -> bool {
    let mut lines = valid_start(head).lines();
    let Some(first) = lines.find(|line| !is_comment_or_blank(line)) else { return false };
    let Some((name, _)) = first.trim_start().trim_start_matches("export ").split_once('=') else {
        return false;
    };
    let is_in_name = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
    !name.is_empty() && name.bytes().all(is_in_name)
}

/// Whether a file that starts with `head` exists to store secrets, as opposed to text that mentions
/// one.
pub fn is_secret_content(head: &[u8]) -> bool {
    if MAGIC.iter().any(|magic| head.starts_with(magic)) {
        return true;
    }
    let text = valid_start(head);
    if settings::is_json(text) {
        return is_secret_json(text);
    }
    let mut lines = text.lines().filter(|line| !is_comment_or_blank(line));
    let Some(first) = lines.next().map(str::trim_ascii) else { return false };
    if first.starts_with("-----BEGIN ") || first.starts_with("Bag Attributes") {
        return !private_keys::bodies(text).is_empty();
    }
    let is_secret_line = |line: &str| tokens::is_token(line) || is_url_with_password(line);
    if is_secret_line(first) {
        return lines.map(str::trim).all(is_secret_line);
    }
    if first.starts_with("machine ") || first.starts_with("default login ") {
        return is_netrc(text);
    }
    is_secret_settings(text)
}

/// Returns the start of `head` that is valid UTF-8, without a byte order mark. The rest is ignored
/// because `head` may stop inside a character, and a comment may be in another encoding.
fn valid_start(head: &[u8]) -> &str {
    let text = match str::from_utf8(head) {
        Ok(text) => text,
        Err(error) => str::from_utf8(&head[..error.valid_up_to()]).unwrap_or_default(),
    };
    text.trim_start_matches('\u{FEFF}')
}

fn is_comment_or_blank(line: &str) -> bool {
    matches!(line.trim_ascii_start().as_bytes(), [] | [b'#' | b';', ..])
}

fn is_secret_json(text: &str) -> bool {
    let mut has_secret = false;
    for (name, value) in settings::in_json(text) {
        match name {
            // Manifests, lock files, source maps and API descriptions: builds need them.
            "dependencies" | "devDependencies" | "scripts" | "lockfileVersion" | "sources"
            | "mappings" | "openapi" | "swagger" => return false,
            "lineage" if text.contains("\"terraform_version\"") => return true,
            "auth" if !value.is_empty() && text.contains("\"auths\"") => return true,
            _ => has_secret = has_secret || is_secret_setting(name, &value),
        }
    }
    has_secret
}

/// Whether `text` is a settings file with a secret. Every line must be one that such a file could
/// have, which rules out code, prose and logs.
fn is_secret_settings(text: &str) -> bool {
    let mut has_secret = false;
    let mut is_in_settings = false;
    for line in text.lines().filter(|line| !is_comment_or_blank(line)) {
        if MANIFEST_LINES.iter().any(|start| line.starts_with(start)) {
            return false;
        }
        if let Some((name, value)) = settings::in_line(line) {
            is_in_settings = true;
            let is_login = matches!(name, "token" | "password") && !is_placeholder(&value);
            has_secret = has_secret
                || is_secret_setting(name, &value)
                || is_login && text.contains("\nclusters:") && text.contains("\nusers:")
                || value.starts_with("-----BEGIN ") && !private_keys::bodies(text).is_empty();
            continue;
        }
        let is_heading = line.starts_with('[') && line.trim_end().ends_with(']') || line == "---";
        let is_continuation =
            line.starts_with([' ', '\t', '-', ']']) || !line.contains([' ', '(', '`']);
        if !(is_heading || is_in_settings && is_continuation) {
            return false;
        }
        if line.trim_ascii_start().starts_with("-----BEGIN ") && !has_secret {
            has_secret = !private_keys::bodies(text).is_empty();
        }
    }
    has_secret
}

fn is_secret_setting(name: &str, value: &str) -> bool {
    if value.len() < 8 {
        return false;
    }
    if value.starts_with("-----BEGIN ") {
        return !private_keys::bodies(value).is_empty();
    }
    tokens::is_token(value)
        || is_url_with_password(value)
        || surely_names_secret(name) && is_generated(value)
}

fn is_generated(value: &str) -> bool {
    !value.contains([' ', '(', '['])
        && !value.contains("://")
        && looks_random(value)
        && !is_placeholder(value)
        && !is_path(value)
        && !is_host_name(value)
}

fn is_url_with_password(value: &str) -> bool {
    value.contains('@')
        && !value.contains(' ')
        && urls::passwords(value).into_iter().any(|password| looks_random(&value[password]))
}

fn is_netrc(text: &str) -> bool {
    let lines = text.lines().filter(|line| !is_comment_or_blank(line));
    let mut names =
        lines.flat_map(str::split_whitespace).filter(|word| *word != "default").step_by(2);
    names.all(|name| matches!(name, "machine" | "login" | "password" | "account" | "port"))
        && settings::in_netrc(text).any(|password| !is_placeholder(password))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::secret::samples::{github_token, private_key};

    const VALUE: &str = "Made7up9value";

    #[test]
    fn secret_files_are_recognised() {
        let account = serde_json::json!({"type": "service_account", "private_key": private_key()});
        for content in [
            private_key(),
            github_token() + "\n",
            format!("# created: today\nAGE-SECRET-KEY-{}\n", "1Q".repeat(29) + "7"),
            format!("{account:#}"),
            format!("PORT=80\nKEY=\"{}\"\n", private_key()),
            format!("# local\nexport DB_PASSWORD='{VALUE}'\n"),
            format!("DATABASE_URL=postgres://app:{VALUE}@db/app?sslmode=require\n"),
            format!("[default]\naws_secret_access_key = {VALUE}\n"),
            format!("//registry.test/:_authToken={VALUE}\n"),
            format!("{{\"installed\":{{\"clientSecret\":\"{VALUE}\"}}}}"),
            "apiVersion: v1\nclusters: []\nusers:\n- name: me\n  user:\n    token: abc\n".into(),
            r#"{"version": 4, "terraform_version": "1.9.0", "lineage": "a", "outputs": {"#.into(),
            r#"{"auths": {"registry.test": {"auth": "bWU6cHc="}}}"#.into(),
            "machine a.test\n  login me\n  password word\n".into(),
        ] {
            assert!(is_secret_content(content.as_bytes()), "{content}");
        }
        assert!(is_secret_content(b"\xFE\xED\xFE\xED\0\0\0\x02"));
    }

    #[test]
    fn files_that_builds_need_are_not() {
        for content in [
            private_key().replace("PRIVATE KEY", "CERTIFICATE"),
            format!("# Setup\n\nPut this in a file:\n\nDB_PASSWORD={VALUE}\n"),
            format!("import os\ntoken = \"{VALUE}\"\n"),
            format!("12:00 INFO signed in\ntoken={VALUE}\n"),
            format!("{{\"key\": \"{VALUE}\", \"cacheKey\": \"{VALUE}\"}}"),
            format!("{{\"token\": \"{VALUE}\", \"dependencies\": {{}}}}"),
            "API_KEY=your-key-here\nDB_PASSWORD=${PASSWORD}\nURL=postgres://me:me@db\n".into(),
            "machine learning needs no password at all\n".into(),
            String::new(),
        ] {
            assert!(!is_secret_content(content.as_bytes()), "{content}");
        }
    }
}
