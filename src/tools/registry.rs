//! Which tools there are right now.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    Kit,
    builtin::{self, Builtin},
    edit,
    mcp::McpTool,
    mcp_entries, read, shell, web,
};
use crate::{
    egress::{Cause, Channel, Egress, Status},
    event::{JsonMap, Outcome, Tier, ToolSpec},
    gate::{Output, Prepared, Tool, Turn},
    mcp::{Hub, Server, State},
    text,
};

pub const BUILTIN_NAMES: [&str; 8] = [
    read::ReadFile::NAME,
    read::ListFiles::NAME,
    read::Search::NAME,
    edit::WriteFile::NAME,
    edit::EditFile::NAME,
    shell::RunShell::NAME,
    web::WebFetch::NAME,
    shell::JobTool::NAME,
];

pub struct Registry {
    builtins: Vec<Arc<dyn Tool>>,
    hub: Arc<Hub>,
    egress: Egress,
}

/// The tools of one step. A server that joins or leaves meanwhile changes the next one.
pub struct Snapshot {
    tools: Vec<Arc<dyn Tool>>,
    servers: Vec<Arc<Server>>,
    egress: Egress,
}

impl Registry {
    pub fn new(kit: &Arc<Kit>, hub: Arc<Hub>) -> Self {
        let builtins = vec![
            builtin::tool::<read::ReadFile>(kit),
            builtin::tool::<read::ListFiles>(kit),
            builtin::tool::<read::Search>(kit),
            builtin::tool::<edit::WriteFile>(kit),
            builtin::tool::<edit::EditFile>(kit),
            builtin::tool::<shell::RunShell>(kit),
            builtin::tool::<web::WebFetch>(kit),
            builtin::tool::<shell::JobTool>(kit),
        ];
        Self { builtins, hub, egress: kit.egress.clone() }
    }

    pub fn builtins(&self) -> impl Iterator<Item = (&str, Tier)> {
        self.builtins.iter().filter_map(|tool| Some((tool.spec().name.as_str(), tool.tier()?)))
    }

    pub fn snapshot(&self) -> Snapshot {
        let servers = self.hub.servers();
        let mcp = mcp_entries(&servers)
            .into_iter()
            .map(|entry| Arc::new(McpTool::new(entry, self.egress.clone())) as Arc<dyn Tool>);
        Snapshot {
            tools: self
                .builtins
                .iter()
                .filter(|tool| tool.is_offered())
                .cloned()
                .chain(mcp)
                .collect(),
            servers,
            egress: self.egress.clone(),
        }
    }
}

impl Snapshot {
    pub fn specs(&self) -> Vec<&ToolSpec> {
        self.tools.iter().map(|tool| tool.spec()).collect()
    }

    /// Every name leads to a tool, if only to one that says why it is not there.
    pub fn get(&self, name: &str) -> Arc<dyn Tool> {
        self.tools.iter().find(|tool| tool.spec().name == name).cloned().unwrap_or_else(|| {
            let owners = self
                .servers
                .iter()
                .filter(|server| name.starts_with(&format!("mcp_{}_", server.name)));
            let known: Vec<&str> =
                self.tools.iter().map(|tool| tool.spec().name.as_str()).collect();
            Arc::new(Absent {
                spec: ToolSpec {
                    name: name.into(),
                    description: String::new(),
                    parameters: serde_json::Value::Null,
                },
                server: owners.max_by_key(|server| server.name.len()).cloned(),
                advice: text::clip(&text::did_you_mean(name, &known), 400).into_owned(),
                egress: self.egress.clone(),
            })
        })
    }
}

struct Absent {
    spec: ToolSpec,
    server: Option<Arc<Server>>,
    advice: String,
    egress: Egress,
}

impl Absent {
    fn explain(&self) -> Output {
        let Some((server, state)) = self.server.as_ref().map(|server| (server, server.state()))
        else {
            return Output::failed(format!("there is no such tool; {}", self.advice));
        };
        match state {
            State::Ready(_) => Output::failed(format!("there is no such tool; {}", self.advice)),
            State::Blocked(why) => match self.egress.note(
                Channel::Mcp,
                server.host().as_ref(),
                Cause::new(&self.spec.name),
                Status::Blocked,
            ) {
                Ok(()) => Output::stopped(
                    Outcome::Refused,
                    format!("the server {} is out of reach: {why}", server.name),
                ),
                Err(error) => Output::stopped(Outcome::Refused, error),
            },
            State::Connecting => {
                Output::failed(format!("the server {} is still connecting", server.name))
            }
            State::Disabled | State::Down(_) => {
                Output::failed(format!("the server {} is not connected", server.name))
            }
        }
    }
}

impl Tool for Absent {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        None
    }

    fn subject(&self, _: &JsonMap) -> String {
        String::new()
    }

    fn prepare<'a>(
        &'a self,
        _: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        Box::pin(async { Err(self.explain()) })
    }
}
