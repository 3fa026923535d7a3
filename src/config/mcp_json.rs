//! Reading a `.mcp.json` as people write it for other programs.

use std::sync::Arc;

use super::{Config, Vars, is_server_name, server, valid_server_name};
use crate::yaml::{Diagnostics, tree::Node};

/// The key under which the servers are listed.
pub const SERVERS_KEY: &str = "mcpServers";

/// Returns the file with its servers under [`SERVERS_KEY`], in weir's words, and a warning for each
/// that had to be renamed.
pub fn normalize(file: &Node) -> (Node, Vec<String>) {
    let is_server = |entry: &Node| entry.get(&["command"]).or(entry.get(&["url"])).is_some();
    let wrapper = [SERVERS_KEY, "servers"]
        .into_iter()
        .find(|key| file.get(&[key]).is_some_and(|value| !is_server(value)));
    let (mut servers, mut others, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in file.entries() {
        match wrapper {
            Some(wrapper) if key == wrapper && !value.entries().is_empty() => {
                servers.extend_from_slice(value.entries())
            }
            None if is_server(value) => servers.push((key.clone(), value.clone())),
            _ => others.push((key.clone(), value.clone())),
        }
    }
    if servers.is_empty() {
        return (file.clone(), warnings);
    }
    for (name, entry) in &mut servers {
        *entry = translate_entry(entry);
        if !is_server_name(name) {
            let valid = valid_server_name(name);
            warnings.push(format!("the server `{name}` is named `{valid}` in weir"));
            *name = valid;
        }
    }
    others.push((SERVERS_KEY.into(), Node::Map(servers)));
    (Node::Map(others), warnings)
}

fn translate_entry(entry: &Node) -> Node {
    if entry.entries().is_empty() {
        return entry.clone();
    }
    let entry = entry.map_text(&mut |text| {
        let variables = ["${CLAUDE_PROJECT_DIR}", "${CLAUDE_PROJECT_DIR:-.}", "${workspaceFolder}"];
        variables
            .iter()
            .fold(text.into(), |text: String, variable| text.replace(variable, "${WORKSPACE}"))
    });
    let translate = |(key, value): &(String, Node)| match (key.as_str(), value.text()) {
        ("type" | "transport", Some("streamable-http" | "streamable_http" | "streamableHttp")) => {
            ("type".into(), "http".into())
        }
        ("transport", Some(_)) => ("type".into(), value.clone()),
        ("disabled", Some(is_disabled)) => {
            ("enabled".into(), (is_disabled == "false").to_string().into())
        }
        ("disabledTools", _) => ("exclude".into(), value.clone()),
        _ => (key.clone(), value.clone()),
    };
    let mut entries = Vec::from_iter(entry.entries().iter().map(translate));
    // Some files say the same thing in two programs' words.
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.dedup();
    Node::Map(entries)
}

/// Removes each server that weir cannot use from a normalized `file`, so that it costs only itself.
/// Returns a warning for each.
pub fn remove_unusable(file: &mut Node, user: &Config, vars: &Arc<Vars>) -> Vec<String> {
    let Some(Node::Map(servers)) = file.get(&[SERVERS_KEY]) else { return Vec::new() };
    let (mut usable, mut warnings) = (Vec::<(String, Node)>::new(), Vec::new());
    for (name, entry) in servers {
        let findings = Diagnostics::for_shared_file();
        let alone = Node::map([(name, entry.clone())]);
        for (name, field) in findings.root(&alone).entries() {
            server::read(name, &field, "type", user.mcp, &user.services, vars);
        }
        let mut errors = findings.into_errors();
        if usable.iter().any(|(other, _)| other == name) {
            errors.push("another server has that name".into());
        }
        if errors.is_empty() {
            usable.push((name.clone(), entry.clone()));
        } else {
            warnings.push(format!("the server `{name}` is left out: {}", errors.join("; ")));
        }
    }
    file.set(&[SERVERS_KEY], Node::Map(usable));
    warnings
}
