//! Reading the header of a Markdown file, however loosely it is written.

use super::{Node, tree};

/// Splits `text` into the values between its opening `---` lines, and the text after them.
pub fn split_front_matter(text: &str) -> (Node, String) {
    let Some((head, body)) = header_and_body(text) else { return (Node::Null, text.into()) };
    let parsed = tree::parse(&head).ok().filter(|head| !head.entries().is_empty());
    (parsed.unwrap_or_else(|| parse_loosely(&head)), body)
}

fn header_and_body(text: &str) -> Option<(String, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.trim_start().lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let head = Vec::from_iter(lines.by_ref().take_while(|line| line.trim_end() != "---"));
    Some((head.join("\n"), Vec::from_iter(lines).join("\n")))
}

/// Reads a header that is not valid YAML one key at a time. A value that is not valid by itself, as
/// in `description: Use when: asked`, is taken as plain text.
fn parse_loosely(head: &str) -> Node {
    let starts_a_key = |line: &str| {
        line.split_once(':').is_some_and(|(key, _)| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        })
    };
    let lines = Vec::from_iter(head.lines());
    let mut map = Node::Null;
    for entry in lines.chunk_by(|_, next| !starts_a_key(next)) {
        let text = entry.join("\n");
        let Some((key, written)) = text.split_once(':') else { continue };
        let parsed = tree::parse(&text).ok().and_then(|parsed| parsed.get(&[key]).cloned());
        map.set(&[key], parsed.unwrap_or_else(|| plain_value(written.trim())));
    }
    map
}

/// Takes a value as plain text, or as a list of plain texts such as globs.
fn plain_value(written: &str) -> Node {
    let plain = |text: &str| {
        Vec::from_iter(text.split_whitespace()).join(" ").trim_matches(['"', '\'']).to_owned()
    };
    if written.starts_with("- ") {
        return Node::list(
            written.lines().filter_map(|line| line.trim().strip_prefix("- ")).map(plain),
        );
    }
    match written.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(items) => Node::list(items.split(", ").map(plain)),
        None => plain(written).into(),
    }
}
