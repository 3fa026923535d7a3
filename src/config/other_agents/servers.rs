//! Translating an MCP server's entry from the config of Claude, Cursor, VS Code or Codex.

use std::{path::Path, sync::LazyLock};

use regex::{Captures, Regex};

use crate::{
    config::{is_client_header, url_entry},
    text,
    yaml::Node,
};

/// Translates one entry to weir's keys, and names those that it leaves out. `is_literal` is for Codex,
/// whose values have no variables.
pub fn translate(foreign: &Node, is_literal: bool) -> (Node, Option<String>) {
    let foreign = foreign.map_text(&mut |text| {
        if is_literal { text.replace("${", "$${") } else { translate_variables(text) }
    });

    let mut entry = Node::Null;
    let mut left_out = Vec::new();
    let authorization = ["headers", "Authorization"];
    let variable = |name: &str| Node::Scalar(format!("${{{name}}}"));
    for (key, value) in foreign.entries() {
        let text = value.text().unwrap_or_default();
        match key.as_str() {
            _ if matches!(value, Node::Null) || *value == Node::List(Vec::new()) => {}
            "command" | "args" | "cwd" | "url" | "enabled" | "required" => {
                entry.set(&[key], value.clone())
            }
            "serverUrl" | "httpUrl" => entry.set(&["url"], value.clone()),
            "env" | "headers" | "http_headers" => {
                let section = key.trim_start_matches("http_");
                let given = value.entries().iter().filter(|(_, value)| *value != Node::Null);
                for (name, value) in given {
                    if section == "headers" && is_client_header(name) {
                        left_out.push(name.as_str())
                    } else {
                        entry.set(&[section, name], value.clone())
                    }
                }
            }
            "type" | "transport" if text.eq_ignore_ascii_case("sse") => {
                entry.set(&["transport"], "sse".into())
            }
            "type" | "transport" => {}
            "disabled" if text == "true" => entry.set(&["enabled"], "false".into()),
            "disabled" => {}
            "env_vars" => {
                for item in value.items() {
                    let name = item.get(&["name"]).unwrap_or(item).text().unwrap_or_default();
                    entry.set(&["env", name], format!("${{{name}:-}}").into());
                }
            }
            "env_http_headers" => {
                for (header, name) in value.entries() {
                    entry.set(&["headers", header], variable(name.text().unwrap_or_default()));
                }
            }
            "bearer_token_env_var" => {
                entry.set(&authorization, format!("Bearer ${{{text}}}").into())
            }
            "bearer_token" => entry.set(&authorization, format!("Bearer {text}").into()),
            "startup_timeout_sec" => entry.set(&["connect_timeout"], value.clone()),
            "startup_timeout_ms" => entry.set(&["connect_timeout"], format!("{text}ms").into()),
            "tool_timeout_sec" => entry.set(&["call_timeout"], value.clone()),
            "disabled_tools" | "disabledTools" => entry.set(&["exclude"], value.clone()),
            "enabled_tools" => {}
            _ => left_out.push(key.as_str()),
        }
    }
    // Cursor accepts a whole command line as `command`.
    if let Some(Node::Scalar(line)) = entry.get(&["command"])
        && !Path::new(line).exists()
        && entry.get(&["args"]).is_none()
        && let [command, args @ ..] = &text::split_quoted_words(line)[..]
        && !args.is_empty()
    {
        entry.set(&["command"], command.as_str().into());
        entry.set(&["args"], Node::list(args));
    }
    // Unlike other keys, this one is kept even if its list is empty, which allows no tools.
    if let Some(allowed) = foreign.get(&["enabled_tools"]) {
        entry.set(&["allow"], allowed.clone());
    }
    // Cursor detects the transport by trying, so its entries need not name one.
    if let Some(Node::Scalar(url)) = entry.get(&["url"])
        && foreign.get(&["type"]).or(foreign.get(&["transport"])).is_none()
        && let Some(transport) = Node::map(url_entry(url)).get(&["transport"])
    {
        entry.set(&["transport"], transport.clone());
    }
    (entry, (!left_out.is_empty()).then(|| format!("not carried over: {}", left_out.join(", "))))
}

/// Translates other programs' `${…}` references to weir's. An input that VS Code would ask for
/// becomes a variable to set.
fn translate_variables(text: &str) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}").expect("the pattern is valid"));
    let translated = |found: &Captures<'_>| match (&found[1], found[1].split_once(':')) {
        (_, Some(("env", name))) => format!("${{{name}}}"),
        (_, Some(("input", id))) => {
            format!("${{{}}}", id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
        }
        ("workspaceFolder" | "CLAUDE_PROJECT_DIR", _) => "${WORKSPACE}".into(),
        ("userHome", _) => "${HOME}".into(),
        ("pathSeparator" | "/", _) => "/".into(),
        _ => found[0].into(),
    };
    REFERENCE.replace_all(text, translated).into_owned()
}
