//! The tool `delegate`, which gives a task to a subagent.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use serde_json::json;

use super::{builtin::text_argument, listing::list_within};
use crate::{
    config::AgentConfig,
    gate::{GateResult, Intent, PreparedCall, Tool, ToolOutput, Turn},
    text,
    types::{JsonMap, Tier, ToolSpec},
};

const DELEGATE: &str = "delegate";
const DESCRIPTION: &str = "Give a self-contained task to a subagent with a fresh context, and get its report. Several calls run side by side.";

/// The tool `delegate`.
pub struct Delegate {
    spec: ToolSpec,
    agents: Vec<Arc<AgentConfig>>,
    runner: Weak<dyn SubagentRunner>,
}

/// Something that can run subagents. It is a trait because the engine is in a layer above the
/// tools.
pub trait SubagentRunner: Send + Sync {
    /// Runs a subagent until it finishes, and returns its report.
    fn run<'a>(&'a self, parent: &'a Turn, task: SubagentTask) -> BoxFuture<'a, ToolOutput>;
}

/// A task for a subagent.
pub struct SubagentTask {
    /// The agent to use, or `None` for the same agent as the parent.
    pub agent: Option<Arc<AgentConfig>>,
    pub prompt: String,
}

impl Delegate {
    /// Creates the tool. `agents` are the configured agents other than the caller's own, which are
    /// described in at most `room` bytes.
    pub(super) fn new(
        agents: Vec<Arc<AgentConfig>>,
        runner: Weak<dyn SubagentRunner>,
        room: usize,
    ) -> Self {
        let prompt =
            json!({"type": "string", "description": "The whole task; it sees nothing else"});
        let mut properties = json!({"prompt": prompt});
        if !agents.is_empty() {
            let entries =
                Vec::from_iter(agents.iter().map(|agent| (&*agent.name, &*agent.description)));
            let about = format!("By default, one like you.{}", list_within(&entries, room).0);
            let names: Vec<&String> = agents.iter().map(|agent| &agent.name).collect();
            properties["agent"] = json!({"type": "string", "enum": names, "description": about});
        }
        let parameters =
            json!({"type": "object", "properties": properties, "required": ["prompt"]});
        let spec = ToolSpec { name: DELEGATE.into(), description: DESCRIPTION.into(), parameters };
        Self { spec, agents, runner }
    }

    fn parse_task(&self, arguments: &JsonMap) -> GateResult<SubagentTask> {
        let find = |name: &str| {
            let known: Vec<&str> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            let agent = self.agents.iter().find(|agent| agent.answers_to(name)).cloned();
            agent.ok_or_else(|| ToolOutput::failed(format!("there is no such agent; {advice}")))
        };
        let prompt = text_argument(arguments, "prompt")
            .ok_or_else(|| ToolOutput::failed("wrong arguments: it needs a `prompt`"))?;
        let agent = text_argument(arguments, "agent").map(find).transpose()?;
        Ok(SubagentTask { agent, prompt: prompt.into() })
    }
}

impl Tool for Delegate {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(Tier::ReadOnly)
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        Vec::from_iter(["agent", "prompt"].iter().filter_map(|&name| arguments.get(name)?.as_str()))
            .join(": ")
    }

    fn repair(&self, arguments: &JsonMap, _: &Turn) -> Option<JsonMap> {
        let names: &[&str] =
            if self.agents.is_empty() { &["prompt"] } else { &["prompt", "agent"] };
        Some(super::repair::with_own_names(names, arguments))
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let prepared = self.parse_task(arguments).map(|task| {
            let agent = task.agent.as_ref().map(|agent| ("agent".into(), agent.name.clone()));
            let fields = agent.into_iter().chain([("prompt".into(), task.prompt.clone())]);
            let intent = Intent::internal(fields.collect());
            let runner = self.runner.clone();
            PreparedCall::new(intent, async move |permit| {
                let runner = runner.upgrade().ok_or_else(ToolOutput::interrupted)?;
                Ok(runner.run(permit.turn(), task).await)
            })
        });
        Box::pin(async { prepared })
    }
}
