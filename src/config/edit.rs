//! Changing one value of the config file, keeping its comments and layout.

use std::path::Path;

use yaml_edit::{Mapping, YamlFile, YamlNode};

use super::tree::{self, Node};
use crate::{
    error::{Error, Result},
    event::Tier,
    store,
};

pub fn save_airgap(path: &Path, on: bool) -> Result<()> {
    change(path, |_| (vec!["policy", "airgap"], Some(Node::Scalar(on.to_string()))))
}

/// Declares one tool's tier, or with `None` leaves the tool to the server's other patterns.
pub fn save_risk(path: &Path, server: &str, tool: &str, tier: Option<Tier>) -> Result<()> {
    let risk = ["mcp", "servers", server, "risk"];
    let tier = tier.map(|tier| Node::Scalar(tier.to_string()));
    change(path, |tree| match (get(tree, &risk), tier) {
        (Some(for_all @ Node::Scalar(_)), Some(tier)) => {
            (risk.into(), Some(Node::Map(vec![("*".into(), for_all.clone()), (tool.into(), tier)])))
        }
        (_, tier) => ([&risk[..], &[tool]].concat(), tier),
    })
}

/// `plan` names the keys to change and their new value, or `None` to remove the last key.
fn change<'a>(path: &Path, plan: impl FnOnce(&Node) -> (Vec<&'a str>, Option<Node>)) -> Result<()> {
    let saved = super::read_text(path)?.unwrap_or_default();
    let text = saved.replace("\r\n", "\n");
    let mut expected =
        tree::parse(&text).map_err(|error| Error::usage(format!("{}: {error}", path.display())))?;
    let (keys, value) = plan(&expected);
    if get(&expected, &keys) == value.as_ref() {
        return Ok(());
    }
    let is_new_section = get(&expected, &keys[..1]).is_none();
    set(&mut expected, &keys, value.clone());

    // An editor's mistake must never reach a policy file, so only text that reads back right is written.
    let reads_back = |edited: &String| tree::parse(edited).is_ok_and(|tree| same(&tree, &expected));
    let appended =
        value.as_ref().filter(|_| is_new_section).map(|value| append(&text, &keys, value));
    let edited = appended
        .filter(reads_back)
        .or_else(|| edit(&text, &keys, value.as_ref()).filter(reads_back));
    let edited = edited.ok_or_else(|| {
        Error::failed(format!(
            "cannot change {} in {} without touching the rest",
            keys.join("."),
            path.display()
        ))
        .hint("Nothing was saved. Edit the file by hand.")
    })?;
    let edited = if saved.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited };
    let write = || {
        path.parent()
            .map_or(Ok(()), store::create_private_dir)
            .and_then(|()| store::replace(path, edited.as_bytes()))
    };
    write().map_err(|error| Error::io("write", path, &error))
}

fn append(text: &str, keys: &[&str], value: &Node) -> String {
    let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let nested = keys
        .iter()
        .enumerate()
        .map(|(depth, key)| format!("{}{}:", "  ".repeat(depth), quoted(key)));
    format!("{text}{line_end}{} {}\n", nested.collect::<Vec<_>>().join("\n"), flow(value))
}

fn edit(text: &str, keys: &[&str], value: Option<&Node>) -> Option<String> {
    let file: YamlFile = text.parse().ok()?;
    let mut mapping: Mapping = file.document()?.as_mapping()?;
    let mut keys = keys;
    while let [key, rest @ ..] = keys
        && !rest.is_empty()
        && let Some(inner) = mapping.get_mapping(*key)
    {
        (mapping, keys) = (inner, rest);
    }
    let (key, rest) = keys.split_first()?;
    match value {
        None => drop(mapping.remove(*key)),
        Some(value) => {
            let nested = rest
                .iter()
                .rfold(value.clone(), |value, key| Node::Map(vec![((*key).into(), value)]));
            mapping.set(*key, editable(&nested)?);
        }
    }
    Some(file.to_string())
}

fn editable(value: &Node) -> Option<YamlNode> {
    format!("value: {}", flow(value))
        .parse::<YamlFile>()
        .ok()?
        .document()?
        .as_mapping()?
        .get("value")
}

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

fn quoted(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        && !text.eq_ignore_ascii_case("null");
    if is_word { text.into() } else { serde_json::Value::from(text).to_string() }
}

fn get<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a Node> {
    keys.iter().try_fold(node, |node, key| match node {
        Node::Map(entries) => entries.iter().find(|(name, _)| name == key).map(|(_, value)| value),
        _ => None,
    })
}

fn set(node: &mut Node, keys: &[&str], value: Option<Node>) {
    let Some((key, rest)) = keys.split_first() else {
        *node = value.unwrap_or(Node::Null);
        return;
    };
    let mut entries = match std::mem::replace(node, Node::Null) {
        Node::Map(entries) => entries,
        _ => Vec::new(),
    };
    let index = entries.iter().position(|(name, _)| name == key);
    let mut child = index.map_or(Node::Null, |index| entries.remove(index).1);
    set(&mut child, rest, value);
    entries.push(((*key).into(), child));
    *node = Node::Map(entries);
}

/// Equal but for the order of keys, and for keys with no value.
fn same(a: &Node, b: &Node) -> bool {
    let covers = |a: &Node, b: &Node| match a {
        Node::Map(entries) => {
            entries.iter().all(|(key, value)| same(value, get(b, &[key]).unwrap_or(&Node::Null)))
        }
        _ => *a == Node::Null,
    };
    a == b || covers(a, b) && covers(b, a)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn saved(before: &str, save: impl FnOnce(&Path) -> Result<()>) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        fs::write(&path, before).unwrap();
        save(&path).unwrap();
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn comments_and_line_endings_survive() {
        let airgap = |before| saved(before, |path| save_airgap(path, true));
        assert_eq!(
            airgap("# mine\r\npolicy:\r\n  airgap: false # off\r\n"),
            "# mine\r\npolicy:\r\n  airgap: true # off\r\n"
        );
        assert_eq!(airgap("# mine"), "# mine\npolicy:\n  airgap: true\n");
        assert_eq!(
            airgap("policy:\n  quarantine: warn\nmodel: a/b\n"),
            "policy:\n  quarantine: warn\n  airgap: true\nmodel: a/b\n"
        );
        assert!(airgap(r#"{"model": "a/b"}"#).contains("airgap: true"));
        assert!(airgap("policy:\nmodel: a/b\n").contains("airgap: true"));
    }

    #[test]
    fn a_tier_for_one_tool_keeps_the_tier_of_the_others() {
        let before =
            "mcp:\n  servers:\n    docs:\n      command: x\n      risk: side_effecting # most\n";
        let after = saved(before, |path| save_risk(path, "docs", "find", Some(Tier::ReadOnly)));
        assert_eq!(
            after,
            before.replace("side_effecting", r#"{"*": side_effecting, find: read_only}"#)
        );
        let reset = saved(&after, |path| save_risk(path, "docs", "find", None));
        assert_eq!(reset, before.replace("side_effecting", r#"{"*": side_effecting}"#));
    }

    #[test]
    fn a_tool_name_stays_a_name() {
        let tool = "x: y, z}\npolicy: {airgap: false} #";
        for before in [
            "mcp: {servers: {docs: {command: x}}}\n",
            "mcp:\n  servers:\n    docs:\n      risk:\n        a: read_only\n",
        ] {
            let after = tree::parse(&saved(before, |path| {
                save_risk(path, "docs", tool, Some(Tier::ReadOnly))
            }))
            .unwrap();
            assert_eq!(
                get(&after, &["mcp", "servers", "docs", "risk", tool]),
                Some(&Node::Scalar("read_only".into()))
            );
            assert_eq!(get(&after, &["policy"]), None);
        }
    }
}
