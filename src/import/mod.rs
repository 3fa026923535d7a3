//! Bringing things into the config: MCP servers from the catalog, and a user's setup from other
//! programs' files.
//!
//! For servers, it reads the `mcpServers` of Claude and Cursor, VS Code's `servers`, and Codex's `mcp_servers`.

mod catalog;
mod credentials;
mod draft;
mod files;
mod hooks;
mod preferences;

use std::path::{Path, PathBuf};

pub use catalog::catalog;
pub use credentials::find as find_credentials;
pub use draft::ServerDraft;
pub use files::{FileImport, personal_files};
pub use hooks::HookImport;
pub use preferences::{Preferences, WantedModel};

use crate::{
    config::{
        ServerConfig,
        other_agents::{PersonalFolders, is_toml, read_settings, servers::translate},
        valid_server_name,
    },
    error::{Error, Result},
    yaml::Node,
};

/// A server from another program's config, translated to weir's keys.
pub struct ImportedServer {
    pub name: String,
    pub entry: Node,
    /// The folder of the one project that it is for.
    project: Option<PathBuf>,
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
/// Claude Code's file also has the servers of single projects. Those, and the servers of a file such as
/// `.cursor/mcp.json` in `workspace`, stay their project's own and start in its folder.
pub fn import(path: &Path, workspace: Option<&Path>) -> Result<Vec<ImportedServer>> {
    let missing = || Error::usage(format!("{} does not exist", path.display()));
    let tree = read_settings(path)?.ok_or_else(missing)?;
    let real = path.canonicalize().unwrap_or_default();
    let is_hidden =
        |inner: &Path| inner.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    let owner = workspace.filter(|root| real.strip_prefix(root).is_ok_and(is_hidden));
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
            let is_taken = |other: &ImportedServer| {
                other.name == new_name && other.project.as_deref() == project
            };
            if new_name.is_empty() || found.iter().any(is_taken) {
                new_name = format!("{new_name}-{}", found.len() + 1).trim_start_matches('-').into();
            }
            let (entry, left_out) = translate(foreign, is_toml(path));
            let renamed = (new_name != *name).then(|| format!("it was named `{name}`"));
            let remarks = renamed.into_iter().chain(left_out).collect();
            let mut server = ImportedServer { name: new_name, entry, project: None, remarks };
            if let Some(folder) = project {
                server.keep_to_project(folder);
            }
            found.push(server);
        }
    }
    Ok(found)
}

impl ImportedServer {
    /// Gives it the name of the entry in `servers` that stands for it. If there is none, and its name
    /// is taken by a server for other projects, it gets a free one.
    pub fn choose_name(&mut self, servers: &[ServerConfig]) {
        let is_for_same_projects = |own: &ServerConfig| match (&own.projects, &self.project) {
            (Some(folders), Some(project)) => {
                folders.iter().any(|folder| project == Path::new(folder))
            }
            (folders, project) => folders.is_none() && project.is_none(),
        };
        let is_taken =
            |name: &str| servers.iter().any(|own| own.name == name || own.namespace == name);
        if let Some(own) =
            servers.iter().find(|own| own.known_as == self.name && is_for_same_projects(own))
        {
            self.name = own.name.clone();
        } else if servers.iter().any(|own| own.name == self.name && !is_for_same_projects(own)) {
            let mut numbered = (2..).map(|number| format!("{}-{number}", self.name));
            let free = numbered.find(|name| !is_taken(name)).unwrap_or_default();
            let original = std::mem::replace(&mut self.name, free);
            self.remarks.push(format!("it was named `{original}`, as another server is"));
            self.entry.set(&["known_as"], original.into());
        }
    }

    /// Limits the server to the project in `folder`, and has it start there.
    fn keep_to_project(&mut self, folder: &Path) {
        self.project = Some(folder.into());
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
