//! The tools that are available in one step, and why any other tool is not.

use std::sync::Arc;

use super::{
    McpEntry, ToolContext,
    mcp::McpTool,
    registry::{ToolSettingsData, namespaces},
    unavailable::{UnavailableReason, UnavailableTool},
};
use crate::{
    gate::Tool,
    mcp::Server,
    policy::Role,
    text,
    types::{ToolName, ToolSpec},
};

/// The tools that are available in one step. A server that connects or disconnects meanwhile
/// affects only the next step.
pub struct ToolSnapshot {
    pub(super) offered: Vec<Arc<dyn Tool>>,
    /// The tools that a model can call although the request does not offer them.
    pub(super) unoffered: Vec<Arc<dyn Tool>>,
    pub(super) role: Role,
    pub(super) deferred: Arc<Vec<McpEntry>>,
    pub(super) instructions: String,
    pub(super) servers: Vec<Arc<Server>>,
    pub(super) settings: ToolSettingsData,
    pub(super) context: Arc<ToolContext>,
}

impl ToolSnapshot {
    /// Returns the definitions of the tools that the request offers to the model.
    pub fn specs(&self) -> Vec<&ToolSpec> {
        self.offered.iter().map(|tool| tool.spec()).collect()
    }

    /// Returns the pinned instructions of the servers whose tools are offered.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// Returns the tool with this name, or a stand-in that says why it is not available.
    pub fn get(&self, name: &ToolName) -> Arc<dyn Tool> {
        if let Some(tool) =
            self.offered.iter().chain(&self.unoffered).find(|tool| tool.spec().name == *name)
        {
            return tool.clone();
        }
        if let Some(entry) = self.deferred.iter().find(|tool| tool.name == *name) {
            return Arc::new(McpTool::new(entry.clone(), true, &self.context));
        }
        Arc::new(UnavailableTool::new(name, self.why_unavailable(name), &self.context.egress))
    }

    fn why_unavailable(&self, name: &ToolName) -> UnavailableReason {
        if !self.settings.is_enabled(name) {
            return UnavailableReason::Disabled;
        }
        let all = namespaces(&self.servers);
        let owners =
            self.servers.iter().zip(&all).filter(|(_, namespace)| name.is_in_namespace(namespace));
        if let Some((server, namespace)) = owners.max_by_key(|(_, namespace)| namespace.len()) {
            if !self.role.has_server(&server.name) {
                return UnavailableReason::NotForThisAgent;
            }
            let Some(offer) = server.offer() else {
                return UnavailableReason::NotConnected(server.clone());
            };
            let is_called = |tool: &str| ToolName::of_mcp_tool(namespace, tool, &all) == *name;
            let can_use = |tool: &str| self.role.has_tool(&server.name, tool);
            if offer.tools.iter().any(|tool| is_called(&tool.name) && !can_use(&tool.name)) {
                return UnavailableReason::NotForThisAgent;
            }
            if offer.hidden_tools().any(|tool| is_called(&tool.listed.name)) {
                return UnavailableReason::WaitingForReview(server.clone());
            }
        } else if ToolName::BUILT_IN.contains(&&**name) && !self.role.has_builtin(name) {
            return UnavailableReason::NotForThisAgent;
        }
        let offered = self.offered.iter().map(|tool| &*tool.spec().name);
        let known = Vec::from_iter(offered.chain(self.deferred.iter().map(|tool| &*tool.name)));
        UnavailableReason::Unknown(text::did_you_mean(name, &known))
    }
}
