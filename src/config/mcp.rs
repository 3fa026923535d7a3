//! The `mcp` section's own keys, and the servers and tags that the command line adds.

use std::{sync::Arc, time::Duration};

use super::{Auth, Config, ServerConfig, Vars, auth, server, services::Services};
use crate::{
    error::{Error, Result},
    text,
    types::{DefinedBy, NamePattern, ToolName},
    yaml::{Diagnostics, Field, Node, Table},
};

/// The settings of the `mcp` section. Each server can override the timeouts and `review`.
#[derive(Debug, Clone, Copy)]
pub struct McpSettings {
    pub connect_timeout: Duration,
    pub call_timeout: Duration,
    pub max_call_time: Duration,
    pub review: ReviewMode,
    /// Whether weir reloads the config when one of its files changes.
    pub watch: bool,
    /// How many tokens the definitions of MCP tools may take in each request.
    pub tool_budget: Option<u64>,
}

/// Which of a server's text the user must accept before the model sees it. The strictest is last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReviewMode {
    Changes,
    All,
}

/// Reads a `review` value.
pub(super) fn review_mode(field: &Field<'_>) -> Option<ReviewMode> {
    field.one_of(&[("changes", ReviewMode::Changes), ("all", ReviewMode::All)])
}

/// Reads the `mcp` section, with its servers and the AAuth identity that they share.
pub(super) fn read(
    field: Option<Field<'_>>,
    services: &Services,
    vars: &Arc<Vars>,
) -> (Vec<ServerConfig>, McpSettings, Option<Auth>) {
    let mut table = Table::of(field);
    let mut timeout =
        |key, seconds| table.read(key, Field::timeout).unwrap_or(Duration::from_secs(seconds));
    let settings = McpSettings {
        connect_timeout: timeout("connect_timeout", 20),
        call_timeout: timeout("call_timeout", 60),
        max_call_time: timeout("max_call_time", 600),
        review: table.read("review", review_mode).unwrap_or(ReviewMode::Changes),
        watch: table.read("watch", Field::boolean).unwrap_or(false),
        tool_budget: table.read("tool_budget", Field::tokens),
    };
    let mut servers: Vec<ServerConfig> = Vec::new();
    for (name, field) in table.take("servers").iter().flat_map(Field::entries) {
        let Some(server) = server::read(name, &field, "transport", settings, services, vars) else {
            continue;
        };
        match name_conflict(&server, &servers) {
            Some(problem) => field.reject(problem),
            None => servers.push(server),
        }
    }
    let identity = table.read("aauth", |field| auth::read_shared_identity(field, vars));
    table.finish();
    (servers, settings, identity)
}

/// Describes the problem if one of `others` has the name or the namespace of `server`.
fn name_conflict(server: &ServerConfig, others: &[ServerConfig]) -> Option<String> {
    let other = others
        .iter()
        .find(|other| other.name == server.name || other.namespace == server.namespace)?;
    if other.name == server.name {
        return Some("there is already a server of that name".into());
    }
    Some(format!(
        "its tools would be named {}…, as those of {} are; change its name or `ns`",
        ToolName::prefix_of(&server.namespace),
        other.name
    ))
}

/// The values of `--mcp` and `--mcp-tags`, each as `NAME=VALUE`, and the files of `--mcp-config`.
#[derive(Debug, Clone, Default)]
pub struct McpFlags {
    pub servers: Vec<String>,
    pub files: Vec<std::path::PathBuf>,
    pub tags: Vec<String>,
    /// The servers that an editor has passed to `weir acp`.
    pub of_editor: Vec<super::EditorServer>,
}

impl Config {
    /// Reads and checks a server's entry that is not in the file, as if it were.
    pub fn read_server(&self, name: &str, entry: &Node) -> Result<ServerConfig> {
        let findings = Diagnostics::default();
        let tree = Node::map([(name, entry.clone())]);
        let entries = findings.root(&tree).entries();
        let server =
            server::read(name, &entries[0].1, "transport", self.mcp, &self.services, &self.vars);
        let problems = findings.into_problems();
        let server = server.filter(|_| problems.is_empty());
        let mut server = server.ok_or_else(|| Error::usage(problems.join("; ")))?;
        server.share_identity(self.shared_identity.as_ref(), &self.vars);
        name_conflict(&server, &self.servers)
            .map_or(Ok(server), |problem| Err(Error::usage(format!("{name}: {problem}"))))
    }

    /// Adds a trusted project's servers. Each takes the place of any that has its name and is only
    /// for other projects.
    pub(super) fn add_servers_of_project(&mut self, servers: Vec<ServerConfig>) {
        let is_displaced = |own: &mut ServerConfig| {
            !own.is_for_this_project && servers.iter().any(|server| server.clashes_with(own))
        };
        for displaced in self.servers.extract_if(.., is_displaced) {
            // Its secrets must stay out of the model's reach.
            self.personal_files.extend(displaced.files());
        }
        self.servers.extend(servers);
    }

    /// Returns the server with this name, or an error that suggests another.
    pub fn server(&self, name: &str) -> Result<&ServerConfig> {
        self.servers.iter().find(|server| server.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.servers.iter().map(|server| server.name.as_str()).collect();
            let advice = text::did_you_mean_or(name, &names, "`weir mcp add` adds one");
            Error::usage(format!("there is no MCP server `{name}`; {advice}"))
        })
    }

    /// Adds the servers in a file of `--mcp-config`. The user has named it, so it needs no trust.
    fn add_servers_from(&mut self, path: &std::path::Path) -> Result<()> {
        let problem = |what: &str| Error::usage(format!("--mcp-config: {} {what}", path.display()));
        let text = crate::store::read_text(path)?.ok_or_else(|| problem("does not exist"))?;
        let tree = crate::yaml::tree::parse_json(&text)
            .map_err(|error| problem("is not valid JSON").because(error))?;
        let (tree, renamed) = super::mcp_json::normalize(&tree);
        self.warnings.extend(renamed);
        let findings = Diagnostics::for_shared_file();
        let servers = findings.root(&tree).table().take(super::mcp_json::SERVERS_KEY);
        for (name, field) in servers.ok_or_else(|| problem("has no `mcpServers`"))?.entries() {
            if let Some(server) =
                server::read(name, &field, "type", self.mcp, &self.services, &self.vars)
            {
                match name_conflict(&server, &self.servers) {
                    Some(problem) => field.reject(problem),
                    None => self.servers.push(ServerConfig { source: DefinedBy::Flag, ..server }),
                }
            }
        }
        self.warnings.extend(findings.into_warnings(path)?);
        Ok(())
    }

    /// Adds the servers of `--mcp` and `--mcp-config`, and the tags of `--mcp-tags`.
    pub fn apply_flags(&mut self) -> Result<()> {
        let McpFlags { servers, files, tags, of_editor } = self.source.flags.clone();
        for path in &files {
            self.add_servers_from(path)?;
        }
        for flag in &servers {
            let (name, url) = flag.split_once('=').ok_or(Error::usage("--mcp takes NAME=URL"))?;
            let server = self
                .read_server(name, &Node::map(super::endpoint::url_entry(url)))
                .map_err(|problem| Error::usage(format!("--mcp {problem}")).restating(problem))?;
            self.servers.push(ServerConfig { source: DefinedBy::Flag, ..server });
        }
        self.add_servers_of_editor(&of_editor);
        for flag in &tags {
            let (name, tags) =
                flag.split_once('=').ok_or(Error::usage("--mcp-tags takes NAME=TAG,TAG"))?;
            self.server(name)?;
            for tag in tags.split(',') {
                let tag = tag.parse().map_err(|why| Error::usage("--mcp-tags").because(why))?;
                for server in self.servers.iter_mut().filter(|server| server.name == name) {
                    server.tools.impose_tags(&[(NamePattern::ALL, tag)]);
                }
            }
        }
        Ok(())
    }
}
