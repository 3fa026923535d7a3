//! MCP tools, as the gate sees any other.

use std::{collections::HashSet, sync::Arc};

use futures::future::BoxFuture;
use serde_json::Value;

use crate::{
    egress::{Channel, Egress, Status},
    event::{JsonMap, Origin, Outcome, Preview, Tier, ToolSpec},
    gate::{Intent, Output, Permit, Prepared, Tool, Turn},
    mcp::{CallError, Definition, Server, State, ToolResult, wire_name},
    policy::{McpServer, Reach},
};

/// A connected server's tool, and the name that the model knows it by.
#[derive(Clone)]
pub struct McpEntry {
    pub name: String,
    pub server: Arc<Server>,
    pub definition: Arc<Definition>,
}

impl McpEntry {
    pub fn tier(&self) -> Tier {
        self.server.tier(&self.definition.name)
    }
}

pub fn mcp_entries(servers: &[Arc<Server>]) -> Vec<McpEntry> {
    let names: Vec<&str> = servers.iter().map(|server| server.name.as_str()).collect();
    let mut entries = Vec::new();
    for server in servers {
        let State::Ready(connection) = server.state() else { continue };
        entries.extend(connection.tools.iter().map(|definition| McpEntry {
            name: wire_name(&server.name, &definition.name, &names),
            server: server.clone(),
            definition: definition.clone(),
        }));
    }
    // Only a tool named after another's hash can collide, and then neither may answer to the name.
    let mut seen = HashSet::new();
    let shared: HashSet<String> = entries
        .iter()
        .map(|entry| entry.name.clone())
        .filter(|name| !seen.insert(name.clone()))
        .collect();
    entries.retain(|entry| !shared.contains(&entry.name));
    entries
}

pub(super) struct McpTool {
    entry: McpEntry,
    spec: ToolSpec,
    egress: Egress,
}

impl McpTool {
    pub fn new(entry: McpEntry, egress: Egress) -> Self {
        let Definition { description, schema, .. } = &*entry.definition;
        Self {
            spec: ToolSpec {
                name: entry.name.clone(),
                description: description.clone(),
                parameters: schema.clone(),
            },
            entry,
            egress,
        }
    }
}

impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(self.entry.tier())
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        arguments
            .iter()
            .map(|(name, value)| format!("{name}: {value}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        let (entry, egress, arguments) =
            (self.entry.clone(), self.egress.clone(), arguments.clone());
        let field = |(name, value): (&String, &Value)| match value {
            Value::String(text) if !text.is_empty() => (name.clone(), text.clone()),
            other => (name.clone(), format!("{other:#}")),
        };
        let server = McpServer {
            name: entry.server.name.clone(),
            identity: entry.server.identity.clone(),
            is_tracked: entry.server.is_tracked(),
        };
        let intent = Intent::new(
            entry.tier(),
            Reach::Mcp { server, host: entry.server.host() },
            Preview::Fields(arguments.iter().map(field).collect()),
        );
        Box::pin(async {
            Ok(Prepared::new(intent, |permit| async move {
                call(&entry, &egress, arguments, &permit).await
            }))
        })
    }
}

async fn call(
    entry: &McpEntry,
    egress: &Egress,
    arguments: JsonMap,
    permit: &Permit,
) -> Result<Output, Output> {
    const REPORT: &str = "Tell the user that this call failed.";
    let (server, cancel) = (&entry.server, &permit.turn().cancel);
    let origin = Origin::Mcp(server.name.clone());
    let connection =
        cancel.run_until_cancelled(server.connection()).await.ok_or_else(Output::not_started)?;
    let connection = connection.map_err(|why| {
        Output::failed_in(origin.clone(), format!("the server is not connected: {why}"))
    })?;
    if !connection.is_tracked() {
        egress
            .note(Channel::Mcp, None, permit.cause(), Status::Untracked)
            .map_err(Output::failed)?;
    }
    match connection
        .call(&entry.definition.name, arguments, permit.cause(), &server.config(), cancel)
        .await
    {
        Ok(ToolResult { text, is_error: false }) => Ok(Output::new(origin, text)),
        Ok(ToolResult { text, is_error: true }) => Err(Output::failed_in(origin, text)),
        Err(CallError::Interrupted) => Err(Output::interrupted()),
        Err(CallError::TimedOut(why)) => Err(Output::stopped(Outcome::Failed, why).remark(REPORT)),
        Err(CallError::Failed(why)) => Err(Output::failed_in(origin, why).remark(REPORT)),
    }
}
