//! Who makes a call: an agent, and the agent that it works for.

use std::{fmt, sync::Arc};

use crate::config::Agent;

/// A subagent has only what it and its parent both have.
#[derive(Debug, Clone)]
pub struct Role {
    pub own: Arc<Agent>,
    pub parent: Option<Arc<Agent>>,
}

impl Default for Role {
    fn default() -> Self {
        Self::of(Agent::main().into())
    }
}

impl Role {
    pub fn of(own: Arc<Agent>) -> Self {
        Self { own, parent: None }
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = &Agent> {
        [&*self.own].into_iter().chain(self.parent.as_deref())
    }

    pub fn has_builtin(&self, tool: &str) -> bool {
        // The checklist is the parent's, and a subagent that could delegate would have no bound.
        let is_for_it = self.parent.is_none() || !matches!(tool, "delegate" | "plan");
        is_for_it && self.agents().all(|agent| agent.has_builtin(tool))
    }

    pub fn has_server(&self, server: &str) -> bool {
        self.agents().all(|agent| agent.has_server(server))
    }

    pub fn has_tool(&self, server: &str, tool: &str) -> bool {
        self.agents().all(|agent| agent.has_tool(server, tool))
    }

    /// The agent that a rule can be limited to, and still allow this one something.
    pub fn scope(&self) -> Option<String> {
        self.agents().all(|agent| agent.name == self.own.name).then(|| self.own.name.clone())
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.own.name)?;
        self.parent.iter().try_for_each(|parent| write!(f, ", working for {}", parent.name))
    }
}
