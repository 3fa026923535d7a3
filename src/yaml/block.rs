//! Adding and removing entries of block-style YAML by lines, so that every other line stays as it is.
//! It is not a parser: whoever uses it reads the result back.

use std::ops::Range;

use super::{Node, tree};

const INDENT: usize = 2;

/// The lines of an entry: its key, and all that is indented under it.
struct Section {
    lines: Range<usize>,
    indent: usize,
}

/// `text` with a new entry at the end of the deepest of `keys` that it has.
pub fn insert(text: &str, keys: &[&str], value: &Node) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let found = sections(&lines, keys);
    let missing = keys.get(found.len()..).filter(|missing| !missing.is_empty())?;
    let (at, indent) = match found.last() {
        None => (lines.len(), 0),
        Some(Section { lines: range, indent }) => {
            lines[range.start] = lines[range.start].replacen(" {}", "", 1);
            let inner = lines[range.clone()].iter().skip(1).find_map(|line| content_indent(line));
            (range.end, inner.unwrap_or(indent + INDENT))
        }
    };
    let nested = missing[1..].iter().rfold(value.clone(), |value, key| Node::map([(*key, value)]));
    lines.splice(at..at, entry(missing[0], &nested, indent));
    Some(lines.join("\n") + "\n")
}

pub fn remove(text: &str, keys: &[&str]) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let section = sections(&lines, keys).into_iter().nth(keys.len().checked_sub(1)?)?;
    lines.drain(section.lines);
    Some(lines.into_iter().map(|line| line + "\n").collect())
}

/// For a list with one item to a line: takes out those that are not `wanted`, and adds the rest at its end.
pub fn change_list(text: &str, keys: &[&str], wanted: &[Node]) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let section = sections(&lines, keys).into_iter().nth(keys.len().checked_sub(1)?)?;
    let item = |at: usize| Some((at, tree::parse(&lines[at]).ok()?.items().first()?.clone()));
    let items: Vec<(usize, Node)> = section.lines.clone().filter_map(item).collect();
    let indent = content_indent(&lines[items.first()?.0])?;
    let new = wanted.iter().filter(|node| items.iter().all(|(_, own)| own != *node));
    lines.splice(
        section.lines.end..section.lines.end,
        new.map(|node| format!("{:indent$}- {}", "", flow(node))),
    );
    for &(at, _) in items.iter().rev().filter(|(_, own)| !wanted.contains(own)) {
        drop(lines.remove(at));
    }
    if wanted.is_empty() {
        lines[section.lines.start] = lines[section.lines.start].replacen(':', ": []", 1);
    }
    Some(lines.join("\n") + "\n")
}

/// One for each of `keys`, as far as they are there.
fn sections(lines: &[String], keys: &[&str]) -> Vec<Section> {
    let mut within = 0..lines.len();
    let find = |key: &&str| {
        let mut content =
            within.clone().filter_map(|at| Some((at, content_indent(&lines[at])?))).peekable();
        let indent = content.peek()?.1;
        let (start, _) = content.find(|&(at, own)| own == indent && has_key(&lines[at], key))?;
        let is_inside = |&(at, own): &(usize, usize)| {
            own > indent || lines[at].trim_start().starts_with("- ") && own == indent
        };
        let end = content.take_while(is_inside).last().map_or(start, |(at, _)| at) + 1;
        let is_own_comment = |line: &&String| {
            line.find('#').is_some_and(|at| at > indent) && content_indent(line).is_none()
        };
        let end = end + lines[end..].iter().take_while(is_own_comment).count();
        within = start + 1..end;
        Some(Section { lines: start..end, indent })
    };
    keys.iter().map_while(find).collect()
}

/// `None` for a blank line or a comment.
fn content_indent(line: &str) -> Option<usize> {
    let content = line.trim_start();
    (!content.is_empty() && !content.starts_with('#')).then(|| line.len() - content.len())
}

fn has_key(line: &str, key: &str) -> bool {
    line.split_once(':').is_some_and(|(own, _)| own.trim().trim_matches(['"', '\'']) == key)
}

fn entry(key: &str, value: &Node, indent: usize) -> Vec<String> {
    let head = format!("{:indent$}{}:", "", quoted(key));
    match value {
        Node::Map(entries) if !entries.is_empty() => {
            let inner = entries.iter().flat_map(|(key, value)| entry(key, value, indent + INDENT));
            [head].into_iter().chain(inner).collect()
        }
        _ => vec![format!("{head} {}", flow(value))],
    }
}

pub fn flow(node: &Node) -> String {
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

fn quoted(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        && !text.eq_ignore_ascii_case("null");
    if is_word { text.into() } else { serde_json::Value::from(text).to_string() }
}
