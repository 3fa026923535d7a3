//! The agent that makes a call, and the agent that delegated to it.

use std::{fmt, sync::Arc};

use crate::config::AgentConfig;

/// The agent that makes a call, with its parent if it is a subagent. A subagent can use only the
/// tools that both it and its parent can use.
#[derive(Debug, Clone)]
pub struct Role {
    pub agent: Arc<AgentConfig>,
    pub parent: Option<Arc<AgentConfig>>,
}

impl Default for Role {
    fn default() -> Self {
        Self::top_level(AgentConfig::main().into())
    }
}

impl Role {
    /// Creates the role of an agent that has no parent.
    pub fn top_level(agent: Arc<AgentConfig>) -> Self {
        Self { agent, parent: None }
    }

    /// Returns the agent, and then its parent if it has one.
    pub(super) fn agents(&self) -> impl Iterator<Item = &AgentConfig> {
        [&*self.agent].into_iter().chain(self.parent.as_deref())
    }

    /// Whether this role can use the built-in tool with this name.
    pub fn has_builtin(&self, tool: &str) -> bool {
        // The checklist belongs to the parent, and subagents that could delegate would nest without
        // limit.
        let is_available = self.parent.is_none() || !matches!(tool, "delegate" | "plan");
        is_available && self.agents().all(|agent| agent.has_builtin(tool))
    }

    /// Whether this role can use the MCP server.
    pub fn has_server(&self, server: &str) -> bool {
        self.agents().all(|agent| agent.has_server(server))
    }

    /// Whether this role can use an MCP tool, given by the server's own name for it.
    pub fn has_tool(&self, server: &str, tool: &str) -> bool {
        self.agents().all(|agent| agent.has_tool(server, tool))
    }

    /// Returns the agent to which an allow rule can be limited and still apply to this role. There
    /// is none for a subagent that differs from its parent.
    pub fn rule_scope(&self) -> Option<String> {
        self.agents().all(|agent| agent.name == self.agent.name).then(|| self.agent.name.clone())
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.parent {
            Some(parent) => write!(f, "{}, working for {}", self.agent.name, parent.name),
            None => f.write_str(&self.agent.name),
        }
    }
}
