//! The tools of one step, and why any other name leads to none.

use std::sync::Arc;

use super::{
    McpEntry, ToolContext,
    absent::{Absent, Why},
    mcp::McpTool,
    registry::{Settings, namespaces},
};
use crate::{
    gate::Tool,
    mcp::Server,
    policy::Role,
    text,
    types::{ToolName, ToolSpec},
};

/// The tools of one step. A server that joins or leaves meanwhile changes the next one.
pub struct Snapshot {
    pub(super) offered: Vec<Arc<dyn Tool>>,
    pub(super) role: Role,
    pub(super) deferred: Arc<Vec<McpEntry>>,
    pub(super) instructions: String,
    pub(super) servers: Vec<Arc<Server>>,
    pub(super) settings: Settings,
    pub(super) context: Arc<ToolContext>,
}

impl Snapshot {
    pub fn specs(&self) -> Vec<&ToolSpec> {
        self.offered.iter().map(|tool| tool.spec()).collect()
    }

    /// The pinned instructions of the servers whose tools are offered.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// Every name leads to a tool, if only to one that says why it is not there.
    pub fn get(&self, name: &ToolName) -> Arc<dyn Tool> {
        if let Some(tool) = self.offered.iter().find(|tool| tool.spec().name == *name) {
            return tool.clone();
        }
        match self.deferred.iter().find(|tool| tool.name == *name) {
            Some(entry) => Arc::new(McpTool::new(entry.clone(), true, &self.context)),
            None => Arc::new(Absent::new(name, self.why_absent(name), &self.context.egress)),
        }
    }

    fn why_absent(&self, name: &ToolName) -> Why {
        let all = namespaces(&self.servers);
        let owners = self.servers.iter().zip(&all).filter(|(_, ns)| name.is_in_namespace(ns));
        match owners.max_by_key(|(_, ns)| ns.len()).map(|(server, ns)| (server, ns, server.offer()))
        {
            _ if !self.settings.is_enabled(name) => Why::Disabled,
            None if ToolName::BUILT_IN.contains(&&**name) && !self.role.has_builtin(name) => {
                Why::NotGranted
            }
            Some((server, ..)) if !self.role.has_server(&server.name) => Why::NotGranted,
            Some((server, ns, Some(offer)))
                if offer.tools.iter().any(|tool| {
                    ToolName::of_mcp_tool(ns, &tool.name, &all) == *name
                        && !self.role.has_tool(&server.name, &tool.name)
                }) =>
            {
                Why::NotGranted
            }
            Some((server, _, None)) => Why::NotConnected(server.clone()),
            Some((server, ns, Some(offer)))
                if offer
                    .held_tools()
                    .any(|held| ToolName::of_mcp_tool(ns, &held.listed.name, &all) == *name) =>
            {
                Why::Held(server.clone())
            }
            _ => {
                let offered = self.offered.iter().map(|tool| &*tool.spec().name);
                let known: Vec<&str> =
                    offered.chain(self.deferred.iter().map(|tool| &*tool.name)).collect();
                Why::Unknown(text::did_you_mean(name, &known))
            }
        }
    }
}
