//! Bringing things into the config: MCP servers from the catalog, and a user's setup from other
//! programs' files.
//!
//! For servers, it reads the `mcpServers` of Claude and Cursor, VS Code's `servers`, and Codex's `mcp_servers`.

mod catalog;
mod credentials;
mod draft;
mod files;
mod preferences;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};

pub use catalog::catalog;
pub use draft::ServerDraft;
pub use files::{FileImport, personal_files};
pub use preferences::{Preferences, WantedModel};

use crate::{
    config::{
        is_client_header,
        other_agents::{PersonalFolders, is_toml, read_settings},
        valid_server_name,
    },
    error::{Error, Result},
    text,
    yaml::Node,
};

/// A server from another program's config, translated to weir's keys.
pub struct ImportedServer {
    pub name: String,
    pub entry: Node,
    /// Notes for the user on what was changed or left out.
    pub remarks: Vec<String>,
}

/// Returns each known program, with the file in which it keeps the user's personal servers. A
/// repository's files are not included.
pub fn import_sources() -> Vec<(&'static str, PathBuf)> {
    let (Some(dirs), Some(personal)) = (directories::BaseDirs::new(), PersonalFolders::locate())
    else {
        return Vec::new();
    };
    let (home, config, codex) = (dirs.home_dir(), dirs.config_dir(), personal.codex);
    vec![
        ("claude", personal.claude_json),
        ("claude", config.join("Claude/claude_desktop_config.json")),
        ("cursor", home.join(".cursor/mcp.json")),
        ("vscode", config.join("Code/User/mcp.json")),
        ("codex", codex.join("config.toml")),
    ]
}

/// Reads the servers in another program's config file.
///
/// Claude Code's file also has the servers of single projects. Those and the servers of a file inside
/// `workspace` stay their project's own, and start in its folder.
pub fn import(path: &Path, workspace: Option<&Path>) -> Result<Vec<ImportedServer>> {
    let missing = || Error::usage(format!("{} does not exist", path.display()));
    let tree = read_settings(path)?.ok_or_else(missing)?;
    let owner =
        workspace.filter(|root| path.canonicalize().is_ok_and(|real| real.starts_with(root)));
    let mut sections: Vec<(&Node, Option<&Path>)> = Vec::new();
    for keys in [&["mcpServers"][..], &["servers"], &["mcp", "servers"], &["mcp_servers"]] {
        sections.extend(tree.get(keys).map(|servers| (servers, owner)));
    }
    for (folder, project) in tree.get(&["projects"]).map(Node::entries).unwrap_or_default() {
        sections
            .extend(project.get(&["mcpServers"]).map(|servers| (servers, Some(Path::new(folder)))));
    }
    let mut found: Vec<ImportedServer> = Vec::new();
    for (servers, project) in sections {
        for (name, foreign) in servers.entries() {
            let mut new_name = valid_server_name(name);
            if new_name.is_empty() || found.iter().any(|other| other.name == new_name) {
                new_name = format!("{new_name}-{}", found.len() + 1).trim_start_matches('-').into();
            }
            let mut server = translate(name, new_name, foreign, is_toml(path));
            if let Some(folder) = project {
                server.keep_to_project(folder);
            }
            found.push(server);
        }
    }
    Ok(found)
}

impl ImportedServer {
    /// Limits the server to the project in `folder`, and has it start there.
    fn keep_to_project(&mut self, folder: &Path) {
        self.entry.set(&["projects"], Node::list([folder.to_string_lossy()]));
        self.remarks.push(format!("only for {}", folder.display()));
        let cwd = self.entry.get(&["cwd"]).and_then(Node::text).unwrap_or_default();
        if self.entry.get(&["command"]).is_some() && !cwd.starts_with(['/', '~', '$']) {
            let escaped = PathBuf::from(folder.to_string_lossy().replace("${", "$${"));
            let start = PathBuf::from_iter(escaped.join(cwd).components());
            self.entry.set(&["cwd"], start.to_string_lossy().into());
        }
    }
}

/// Translates one entry to weir's keys. `is_literal` is for Codex, whose values have no variables.
fn translate(name: &str, new_name: String, foreign: &Node, is_literal: bool) -> ImportedServer {
    let mut remarks = Vec::new();
    if new_name != name {
        remarks.push(format!("it was named `{name}`"));
    }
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
        && let Some(transport) = ServerDraft::entry_for_url(url).get(&["transport"])
    {
        entry.set(&["transport"], transport.clone());
    }
    if !left_out.is_empty() {
        remarks.push(format!("not carried over: {}", left_out.join(", ")));
    }
    ImportedServer { name: new_name, entry, remarks }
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
