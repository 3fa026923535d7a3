//! `delegate`, which gives a task to a subagent.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use serde_json::json;

use super::builtin::given;
use crate::{
    config::Agent,
    gate::{Intent, Output, Prepared, Tool, Turn},
    policy::Reach,
    protocol::Preview,
    text,
    types::{JsonMap, Tier, ToolSpec},
};

const DELEGATE: &str = "delegate";
const DESCRIPTION: &str = "Give a self-contained task to a subagent with a fresh context, and get its report. Several calls run side by side.";

pub struct Delegate {
    spec: ToolSpec,
    agents: Vec<Arc<Agent>>,
    runner: Weak<dyn SubagentRunner>,
}

/// Runs a subagent to its end, and returns its report.
pub trait SubagentRunner: Send + Sync {
    fn run<'a>(&'a self, parent: &'a Turn, assignment: Assignment) -> BoxFuture<'a, Output>;
}

/// A task for a subagent.
pub struct Assignment {
    /// Absent for one like the parent.
    pub agent: Option<Arc<Agent>>,
    pub prompt: String,
}

impl Delegate {
    /// `agents` are those other than the caller's own.
    pub(super) fn new(agents: Vec<Arc<Agent>>, runner: Weak<dyn SubagentRunner>) -> Self {
        let mut properties = json!({"prompt": {"type": "string", "description": "The whole task; it sees nothing else"}});
        if !agents.is_empty() {
            let about: String = agents
                .iter()
                .map(|agent| format!("\n{}: {}", agent.name, agent.description))
                .collect();
            let names: Vec<&String> = agents.iter().map(|agent| &agent.name).collect();
            properties["agent"] = json!({"type": "string", "enum": names, "description": format!("By default, one like you.{about}")});
        }
        let parameters =
            json!({"type": "object", "properties": properties, "required": ["prompt"]});
        Self {
            spec: ToolSpec { name: DELEGATE.into(), description: DESCRIPTION.into(), parameters },
            agents,
            runner,
        }
    }

    fn read(&self, arguments: &JsonMap) -> Result<Assignment, Output> {
        let find = |name: &str| {
            let known: Vec<&str> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            self.agents
                .iter()
                .find(|agent| agent.name == name)
                .cloned()
                .ok_or_else(|| Output::failed(format!("there is no such agent; {advice}")))
        };
        let prompt = given(arguments, "prompt")
            .ok_or_else(|| Output::failed("wrong arguments: it needs a `prompt`"))?;
        Ok(Assignment {
            agent: given(arguments, "agent").map(find).transpose()?,
            prompt: prompt.into(),
        })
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

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        let prepared = self.read(arguments).map(|assignment| {
            let agent = assignment.agent.as_ref().map(|agent| ("agent".into(), agent.name.clone()));
            let fields = agent.into_iter().chain([("prompt".into(), assignment.prompt.clone())]);
            let intent = Intent::new(Tier::ReadOnly, Reach::Own, Preview::Fields(fields.collect()));
            let runner = self.runner.clone();
            Prepared::new(intent, async move |permit| {
                let runner = runner.upgrade().ok_or_else(Output::interrupted)?;
                Ok(runner.run(permit.turn(), assignment).await)
            })
        });
        Box::pin(async { prepared })
    }
}
