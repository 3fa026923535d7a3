//! Finding the credentials in a value that is about to be written to the config.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use crate::text::secret;

/// Matches a `${…}` (to skip it), a URL's password, a value after its name, or any long word.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    let value = r"(?:[^\s'\x22;&$]|\$[^\s{])+";
    let named = format!(
        r"(?<name>[A-Za-z][A-Za-z0-9_-]*)['\x22]?(?:=|:\s*)['\x22]?(?:Bearer |Basic )?(?<value>{value})"
    );
    let pattern = format!(
        r"\$\{{[^}}]*\}}|//[^\s/:@]*:(?<password>(?:[^\s/@$]|\$[^\s/@{{])+)@|{named}|(?<word>[A-Za-z0-9_.-]{{20,}})"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Returns a name and the byte range of each credential in `value`, in order. `name` is what
/// `value` is called, and may be empty.
pub fn find(name: &str, value: &str) -> Vec<(String, Range<usize>)> {
    let label = if name.is_empty() { "key" } else { name };
    let is_literal = !value.replace("$${", "").contains("${");
    if is_literal && (is_credential(name, value) || value.contains("PRIVATE KEY")) {
        let scheme = ["Bearer ", "Basic "].into_iter().find(|scheme| value.starts_with(scheme));
        return vec![(label.into(), scheme.map_or(0, str::len)..value.len())];
    }
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(parts) = CANDIDATE.captures_at(value, from) {
        from = parts.get_match().end();
        let assignment = parts.name("name").zip(parts.name("value"));
        match (parts.name("password"), assignment, parts.name("word")) {
            (Some(password), ..) => found.push(("password".into(), password.range())),
            (_, Some((name, assigned)), _) if is_credential(name.as_str(), assigned.as_str()) => {
                found.push((name.as_str().into(), assigned.range()))
            }
            (_, Some((name, _)), _) if secret::find(name.as_str()).is_some() => {
                found.push(("key".into(), name.range()))
            }
            // The value of an ordinary name may still contain a credential, as a URL can.
            (_, Some((name, _)), _) => from = name.end(),
            (.., Some(word)) if secret::find(word.as_str()).is_some() => {
                found.push((label.into(), word.range()))
            }
            _ => {}
        }
    }
    found
}

fn is_credential(name: &str, value: &str) -> bool {
    let switches = ["", "true", "false", "0", "1", "yes", "no", "none"];
    let is_switch = switches.iter().any(|word| value.eq_ignore_ascii_case(word));
    !is_switch && (secret::is_credential_name(name) || name.to_lowercase().ends_with("_pwd"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_found_anywhere_in_a_value() {
        let token = format!("ghp_{}", "a1".repeat(18));
        let cases = [
            ("API_KEY", "two words".to_owned(), "two words"),
            ("MYSQL_PWD", "hunter2".into(), "hunter2"),
            ("Authorization", "Bearer abc".into(), "abc"),
            ("", format!("exec x {token} ${{HOME}}/y"), &token),
            ("", "A=1 API_KEY=hun$ter2 exec ${HOME}/y".into(), "hun$ter2"),
            ("", "postgresql://app:hunter2@${PGHOST}/db".into(), "hunter2"),
            ("CONN", "Server=db;Password=hunter2;".into(), "hunter2"),
            ("", r#"{"v":1,"apiKey": "hunter2"}"#.into(), "hunter2"),
            ("", "http://127.0.0.1:9/mcp?v=2&api_key=hunter2&x=1".into(), "hunter2"),
            ("", format!("https://a.test/{token}/mcp"), &token),
            ("", "Authorization: Bearer hunter2".into(), "hunter2"),
            ("AUTH_ENABLED", "true".into(), ""),
            ("TOKEN", "${TOKEN:-some-default}".into(), ""),
            ("", "--token=${TOKEN} @modelcontextprotocol/server-filesystem".into(), ""),
        ];
        for (name, value, expected) in cases {
            assert_eq!(
                find(name, &value).into_iter().map(|(_, span)| &value[span]).collect::<String>(),
                expected,
                "{value}"
            );
        }
    }
}
