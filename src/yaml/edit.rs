//! Changing one value of a YAML text, while its comments and layout stay as they are.

use yaml_edit::{YamlFile, YamlNode};

use super::tree::{self, Node};

const INDENT: usize = 2;

/// Returns `text` with `value` under `keys`, or with the last key removed if there is no value.
///
/// A bug in the editing library must never reach a policy file, so this returns `None` unless the
/// result reads back as intended.
pub fn with_value(text: &str, keys: &[&str], value: Option<&Node>) -> Option<String> {
    let mut expected = tree::parse(text).ok()?;
    let file: YamlFile = text.parse().ok()?;
    let mut mapping = file.ensure_document().as_mapping()?;
    let mut depth = 0;
    while depth + 1 < keys.len()
        && let Some(inner) = mapping.get_mapping(keys[depth]).filter(|inner| !inner.is_empty())
    {
        mapping = inner;
        depth += 1;
    }
    let key = keys[depth];
    let old = expected.get(&keys[..=depth]);
    let inline = |node: &Node| editable(&[format!("value: {}", flow(node))]);
    match (value, old) {
        (None, _) => drop(mapping.remove(key)),
        // Item by item, so that each keeps its comment.
        (Some(Node::List(wanted)), Some(Node::List(items)))
            if let Some(sequence) = mapping.get_sequence(key) =>
        {
            for item in wanted.iter().filter(|item| !items.contains(item)) {
                sequence.push(inline(item)?);
            }
            for index in (0..items.len()).rev().filter(|&index| !wanted.contains(&items[index])) {
                sequence.remove(index);
            }
        }
        (Some(value), Some(Node::Scalar(_))) => mapping.set(key, inline(value)?),
        (Some(value), _) => {
            let mut nested = Node::Null;
            nested.set(&keys[depth + 1..], value.clone());
            mapping.set(key, editable(&block_entry("value", &nested, 0))?);
        }
    }
    expected.set(keys, value.cloned().unwrap_or(Node::Null));
    let edited =
        with_closing_comments_in_place(text, &without_added_brackets(text, &file.to_string()));
    is_equivalent(&tree::parse(&edited).ok()?, &expected).then_some(edited)
}

/// Takes out the `{}` or `[]` that the library writes for a block that has lost its last entry. An
/// entry that the user later adds below them would not be valid YAML.
fn without_added_brackets(before: &str, after: &str) -> String {
    let old = Vec::from_iter(before.lines().map(str::trim_end));
    let mut kept = String::new();
    for line in after.split_inclusive('\n') {
        let bare = ["{}", "[]"]
            .iter()
            .map(|brackets| line.replacen(brackets, "", 1))
            .find(|bare| bare != line);
        let without_spaces = |line: &str| line.split_whitespace().collect::<String>();
        let original = |bare: &str| {
            before.split_inclusive('\n').find(|old| {
                without_spaces(old) == without_spaces(bare) && indent(old) == indent(bare)
            })
        };
        match bare.filter(|_| !old.contains(&line.trim_end())) {
            Some(bare) if bare.trim().is_empty() => {}
            Some(bare) => kept += original(&bare).unwrap_or(line),
            None => kept += line,
        }
    }
    kept
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Keeps the indented comments at the end of an entry with that entry. The library treats them as
/// part of what follows, so a commented-out `risk:` could move to another server.
fn with_closing_comments_in_place(before: &str, after: &str) -> String {
    let old = Vec::from_iter(before.split_inclusive('\n'));
    let mut new = Vec::from_iter(after.split_inclusive('\n'));
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let comments_within = |entry: &str, lines: &[&str]| {
        let is_within =
            |line: &str| line.trim_start().starts_with('#') && indent(line) > indent(entry);
        lines.iter().take_while(|line| is_within(line)).count()
    };
    if new.len() > old.len() && new.ends_with(&old[start..]) {
        let added = new.len() - old.len();
        let comments = comments_within(new[start], &old[start..]);
        new[start..start + added + comments].rotate_left(added);
    } else if new.len() < old.len() && old.ends_with(&new[start..]) {
        new.drain(start..start + comments_within(old[start], &new[start..]));
    }
    new.concat()
}

/// Reads the lines of an entry named `value` into the library's form.
fn editable(lines: &[String]) -> Option<YamlNode> {
    let file: YamlFile = (lines.join("\n") + "\n").parse().ok()?;
    file.document()?.as_mapping()?.get("value")
}

/// Whether two nodes are equal, ignoring the order of keys, and keys with no value. An empty
/// list and no value read the same in the config.
fn is_equivalent(a: &Node, b: &Node) -> bool {
    let covers = |a: &Node, b: &Node| match a {
        Node::Map(entries) => entries
            .iter()
            .all(|(key, value)| is_equivalent(value, b.get(&[key]).unwrap_or(&Node::Null))),
        Node::List(items) => items.is_empty() && *b == Node::Null,
        _ => *a == Node::Null && b.items().is_empty() && b.text().is_none(),
    };
    a == b || covers(a, b) && covers(b, a)
}

/// Returns the lines of `key: value`, with maps in block style.
fn block_entry(key: &str, value: &Node, indent: usize) -> Vec<String> {
    let head = format!("{:indent$}{}:", "", quoted(key));
    match value {
        Node::Map(entries) if !entries.is_empty() => {
            let inner =
                entries.iter().flat_map(|(key, value)| block_entry(key, value, indent + INDENT));
            [head].into_iter().chain(inner).collect()
        }
        _ => vec![format!("{head} {}", flow(value))],
    }
}

/// Returns `node` in YAML's flow style, on one line.
fn flow(node: &Node) -> String {
    match node {
        Node::Null => "null".into(),
        Node::Scalar(text) => quoted(text),
        Node::List(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Node::Map(entries) => {
            let entries =
                entries.iter().map(|(key, value)| format!("{}: {}", quoted(key), flow(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}

/// Returns `text` as a YAML scalar, in quotes unless it is a plain word.
fn quoted(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        && !text.eq_ignore_ascii_case("null");
    if is_word { text.into() } else { serde_json::Value::from(text).to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_loses_its_last_entry_keeps_its_comments_and_gets_no_brackets() {
        let empty = Node::List(Vec::new());
        for (before, keys, value, after) in [
            (
                "a:\n  b:\n    # why\n    - x\nc: 1\n",
                ["a", "b"],
                Some(&empty),
                "a:\n  b:\n    # why\nc: 1\n",
            ),
            ("a:\n  b: [x]\n", ["a", "b"], Some(&empty), "a:\n  b: []\n"),
            ("a:\n  b: {x: 1}\n  # c: 2\n", ["a", "b"], None, "a:\n  # c: 2\n"),
            ("a:\n  # why\n  b:\n    x: 1\nc: 1\n", ["a", "b"], None, "a:\n  # why\nc: 1\n"),
            ("a: # why\r\n  b: 1\r\n", ["a", "b"], None, "a: # why\r\n"),
        ] {
            assert_eq!(with_value(before, &keys, value).as_deref(), Some(after), "{before}");
        }
    }
}
