//! Bringing MCP servers into the config: from the catalog, and from other programs' files.
//!
//! It reads the `mcpServers` of Claude and Cursor, VS Code's `servers`, and Codex's `mcp_servers`.

mod catalog;
mod credentials;
mod draft;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};
use serde_json::Value;

pub use catalog::catalog;
pub use draft::Draft;

use crate::{
    config::{LONGEST_NAME, is_client_header},
    error::{Error, Result},
    text,
    yaml::{Node, tree},
};

/// Claude Code keeps its history in the same file.
const LARGEST_FILE: u64 = 64 << 20;

pub struct Imported {
    pub name: String,
    pub entry: Node,
    /// What did not carry over as it was.
    pub remarks: Vec<String>,
}

/// Each program, and where it keeps the user's own servers. A repository's files are not among them.
pub fn import_sources() -> Vec<(&'static str, PathBuf)> {
    let Some(dirs) = directories::BaseDirs::new() else { return Vec::new() };
    let (home, config) = (dirs.home_dir(), dirs.config_dir());
    let codex = std::env::var_os("CODEX_HOME").map_or_else(|| home.join(".codex"), PathBuf::from);
    vec![
        ("claude", home.join(".claude.json")),
        ("claude", config.join("Claude/claude_desktop_config.json")),
        ("cursor", home.join(".cursor/mcp.json")),
        ("vscode", config.join("Code/User/mcp.json")),
        ("codex", codex.join("config.toml")),
    ]
}

/// `workspace` picks among the projects of Claude Code's file.
pub fn import(path: &Path, workspace: &Path) -> Result<Vec<Imported>> {
    let shown = path.display();
    let text = crate::store::read_text_up_to(path, LARGEST_FILE)?
        .ok_or_else(|| Error::usage(format!("{shown} does not exist")))?;
    let is_toml = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
    let parsed: Value = if is_toml {
        // Its own error quotes the line, which may hold a secret, so that is not kept as the source.
        toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            Error::usage(format!("{shown} is not valid TOML: {} on line {line}", error.message()))
        })?
    } else {
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| Error::usage(format!("{shown} is not valid JSON")).because(error))?
    };
    let tree = tree::from_json(parsed);
    let workspace = workspace.to_string_lossy();
    let places: [&[&str]; 5] = [
        &["projects", &workspace, "mcpServers"],
        &["mcpServers"],
        &["servers"],
        &["mcp", "servers"],
        &["mcp_servers"],
    ];
    let servers = places.iter().filter_map(|keys| tree.get(keys)).flat_map(Node::entries);
    let mut found: Vec<(&String, Imported)> = Vec::new();
    for (name, foreign) in servers {
        let mut own = plain_name(name);
        if own.is_empty()
            || found.iter().any(|(theirs, other)| other.name == own && *theirs != name)
        {
            own = format!("{own}-{}", found.len() + 1).trim_start_matches('-').into();
        }
        found.push((name, translate(name, own, foreign, is_toml)));
    }
    Ok(found.into_iter().map(|(_, imported)| imported).collect())
}

fn plain_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    let mut plain = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    plain.truncate(LONGEST_NAME);
    plain
}

/// Codex has no variables in its values.
fn translate(name: &str, own_name: String, foreign: &Node, is_literal: bool) -> Imported {
    let mut remarks = Vec::from_iter((own_name != name).then(|| format!("it was named `{name}`")));
    let foreign = foreign.map_text(&mut |text| {
        if is_literal { text.replace("${", "$${") } else { with_own_variables(text) }
    });

    let (mut entry, mut left_out) = (Node::Null, Vec::new());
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
                    entry.set(&["env", name], Node::Scalar(format!("${{{name}:-}}")));
                }
            }
            "env_http_headers" => {
                for (header, name) in value.entries() {
                    entry.set(&["headers", header], variable(name.text().unwrap_or_default()));
                }
            }
            "bearer_token_env_var" => entry
                .set(&["headers", "Authorization"], Node::Scalar(format!("Bearer ${{{text}}}"))),
            "bearer_token" => {
                entry.set(&["headers", "Authorization"], Node::Scalar(format!("Bearer {text}")))
            }
            "startup_timeout_sec" => entry.set(&["connect_timeout"], value.clone()),
            "startup_timeout_ms" => {
                entry.set(&["connect_timeout"], Node::Scalar(format!("{text}ms")))
            }
            "tool_timeout_sec" => entry.set(&["call_timeout"], value.clone()),
            "disabled_tools" | "disabledTools" => entry.set(&["exclude"], value.clone()),
            "enabled_tools" => {}
            _ => left_out.push(key.as_str()),
        }
    }
    // Cursor takes a whole command line there.
    if let Some(line) =
        entry.get(&["command"]).and_then(Node::text).filter(|line| !Path::new(line).exists())
        && entry.get(&["args"]).is_none()
        && let [command, args @ ..] = &text::quoted_words(line)[..]
        && !args.is_empty()
    {
        entry.set(&["command"], command.as_str().into());
        entry.set(&["args"], Node::list(args));
    }
    // Even an empty list, which allows none.
    if let Some(allowed) = foreign.get(&["enabled_tools"]) {
        entry.set(&["allow"], allowed.clone());
    }
    // Cursor finds the transport out by trying.
    if let Some(url) =
        entry.get(&["url"]).and_then(Node::text).filter(|_| foreign.get(&["type"]).is_none())
        && let Some(transport) = crate::import::Draft::entry_for_url(url).get(&["transport"])
    {
        entry.set(&["transport"], transport.clone());
    }
    remarks.extend(
        (!left_out.is_empty()).then(|| format!("not carried over: {}", left_out.join(", "))),
    );
    Imported { name: own_name, entry, remarks }
}

/// What VS Code would ask for becomes a variable to set.
fn with_own_variables(text: &str) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}").expect("the pattern is valid"));
    let own = |found: &Captures<'_>| match (&found[1], found[1].split_once(':')) {
        (_, Some(("env", name))) => format!("${{{name}}}"),
        (_, Some(("input", id))) => {
            format!("${{{}}}", id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
        }
        ("workspaceFolder" | "CLAUDE_PROJECT_DIR", _) => "${WORKSPACE}".into(),
        ("userHome", _) => "${HOME}".into(),
        ("pathSeparator" | "/", _) => "/".into(),
        _ => found[0].into(),
    };
    REFERENCE.replace_all(text, own).into_owned()
}
