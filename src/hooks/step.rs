//! The steps of a workflow, which is an automation that has `steps` instead of a `prompt`.

use std::{fmt, time::Duration};

use super::{Reference, StepArgument, StepText};
use crate::types::ToolName;

/// One step of a workflow.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    /// The name by which later steps use its result. By default it is its number, counted from 1.
    pub name: String,
    pub action: StepAction,
}

/// What a step does.
#[derive(Debug, PartialEq, Eq)]
pub enum StepAction {
    Tool(ToolStep),
    Agent(AgentStep),
}

/// A step that calls one tool, and needs no model.
#[derive(Debug, PartialEq, Eq)]
pub struct ToolStep {
    pub tool: StepTool,
    /// The MCP server that has the tool.
    pub server: Option<String>,
    pub arguments: Vec<(String, StepArgument)>,
    /// The environment variables in which a command gets its values.
    pub variables: Vec<(String, StepText)>,
    pub timeout: Option<Duration>,
    /// How many more times a call that failed may be made.
    pub retries: usize,
}

/// How a step names its tool.
#[derive(Debug, PartialEq, Eq)]
pub enum StepTool {
    /// By the name that the model and the rules use.
    Named(ToolName),
    /// By its server's own name for it.
    OfServer(String),
}

/// A step in which an agent works on a prompt.
#[derive(Debug, PartialEq, Eq)]
pub struct AgentStep {
    pub agent: String,
    pub prompt: StepText,
    /// The only MCP servers that the agent has in this step. `None` leaves it its own.
    pub servers: Option<Vec<String>>,
}

impl Step {
    /// Returns the MCP servers that it names, without which its workflow does not start.
    pub fn required_servers(&self) -> &[String] {
        match &self.action {
            StepAction::Tool(step) => step.server.as_slice(),
            StepAction::Agent(step) => step.servers.as_deref().unwrap_or_default(),
        }
    }

    /// Returns every value that it uses.
    pub fn references(&self) -> Vec<&Reference> {
        match &self.action {
            StepAction::Tool(step) => {
                let of_arguments = step.arguments.iter().flat_map(|(_, value)| value.references());
                let of_variables = step.variables.iter().flat_map(|(_, text)| text.references());
                of_arguments.chain(of_variables).collect()
            }
            StepAction::Agent(step) => step.prompt.references().collect(),
        }
    }
}

impl fmt::Display for StepAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tool(ToolStep { tool: StepTool::Named(name), .. }) => name.fmt(f),
            Self::Tool(ToolStep { tool: StepTool::OfServer(name), server, .. }) => {
                write!(f, "{name} of {}", server.as_deref().unwrap_or_default())
            }
            Self::Agent(step) => write!(f, "agent {}", step.agent),
        }
    }
}
