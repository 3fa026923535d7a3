//! The `mcp` section's own keys, and the servers and tags that the command line adds.

use std::{sync::Arc, time::Duration};

use super::{Config, Server, Tag, Vars, server, services::Services};
use crate::{
    error::{Error, Result},
    text,
    types::{DefinedBy, NamePattern, ToolName},
    yaml::{Field, Findings, Node, Table},
};

#[derive(Debug, Clone, Copy)]
pub struct McpSettings {
    pub connect_timeout: Duration,
    pub call_timeout: Duration,
    pub max_call_time: Duration,
    pub review: ReviewMode,
    /// Whether a change of the config's files reloads it.
    pub watch: bool,
    /// The tokens that MCP tools may take of each request.
    pub tool_budget: Option<u64>,
}

/// The strictest last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReviewMode {
    Changes,
    All,
}

pub(super) fn review_mode(field: &Field<'_>) -> Option<ReviewMode> {
    field.word(&[("changes", ReviewMode::Changes), ("all", ReviewMode::All)])
}

pub(super) fn read(
    field: Option<Field<'_>>,
    services: &Services,
    vars: &Arc<Vars>,
) -> (Vec<Server>, McpSettings) {
    let mut table = Table::of(field);
    let mut timeout =
        |key, seconds| table.read(key, Field::timeout).unwrap_or(Duration::from_secs(seconds));
    let settings = McpSettings {
        connect_timeout: timeout("connect_timeout", 20),
        call_timeout: timeout("call_timeout", 60),
        max_call_time: timeout("max_call_time", 600),
        review: table.read("review", review_mode).unwrap_or(ReviewMode::Changes),
        watch: table.read("watch", Field::flag).unwrap_or(false),
        tool_budget: table.read("tool_budget", Field::tokens),
    };
    let mut servers: Vec<Server> = Vec::new();
    for (name, field) in table.take("servers").iter().flat_map(Field::entries) {
        let Some(server) = server::read(name, &field, "transport", settings, services, vars) else {
            continue;
        };
        match clash(&server, &servers) {
            Some(problem) => field.reject(problem),
            None => servers.push(server),
        }
    }
    table.finish();
    (servers, settings)
}

fn clash(server: &Server, others: &[Server]) -> Option<String> {
    for other in others {
        if other.name == server.name {
            return Some("there is already a server of that name".into());
        }
        if other.ns == server.ns {
            return Some(format!(
                "its tools would be named {}…, as those of {} are; change its name or `ns`",
                ToolName::prefix_of(&server.ns),
                other.name
            ));
        }
    }
    None
}

/// `--mcp` and `--mcp-tags`, each as `NAME=VALUE`.
#[derive(Debug, Clone, Default)]
pub struct McpFlags {
    pub servers: Vec<String>,
    pub tags: Vec<String>,
}

impl Config {
    /// Reads an entry that is not in the file, as if it were.
    pub fn read_server(&self, name: &str, entry: &Node) -> Result<Server> {
        let (findings, tree) = (Findings::default(), Node::map([(name, entry.clone())]));
        let entries = findings.root(&tree).entries();
        let server =
            server::read(name, &entries[0].1, "transport", self.mcp, &self.services, &self.vars);
        let problems = findings.into_problems();
        let server = server.filter(|_| problems.is_empty());
        let server = server.ok_or_else(|| Error::usage(problems.join("; ")))?;
        clash(&server, &self.servers)
            .map_or(Ok(server), |problem| Err(Error::usage(format!("{name}: {problem}"))))
    }

    pub fn server(&self, name: &str) -> Result<&Server> {
        self.servers.iter().find(|server| server.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.servers.iter().map(|server| server.name.as_str()).collect();
            let advice = text::did_you_mean_or(name, &names, "`weir mcp add` adds one");
            Error::usage(format!("there is no MCP server `{name}`; {advice}"))
        })
    }

    pub fn take_flags(&mut self) -> Result<()> {
        let McpFlags { servers, tags } = self.source.flags.clone();
        for flag in &servers {
            let (name, url) =
                flag.split_once('=').ok_or_else(|| Error::usage("--mcp takes NAME=URL"))?;
            let server = self
                .read_server(name, &Node::map(super::endpoint::url_entry(url)))
                .map_err(|problem| Error::usage(format!("--mcp {problem}")).restating(problem))?;
            self.servers.push(Server { source: DefinedBy::Flag, ..server });
        }
        for flag in &tags {
            let (name, tags) = flag
                .split_once('=')
                .ok_or_else(|| Error::usage("--mcp-tags takes NAME=TAG,TAG"))?;
            self.server(name)?;
            for tag in tags.split(',') {
                let tag: Tag =
                    tag.parse().map_err(|why| Error::usage("--mcp-tags").because(why))?;
                let named = self.servers.iter_mut().filter(|server| server.name == name);
                for server in named {
                    server.tools.tags.push((NamePattern::ALL, tag));
                }
            }
        }
        Ok(())
    }
}
