//! `delegate`. Passing the gate only lets the subagent start; the turn loop then runs it.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::json;

use super::builtin::given;
use crate::{
    config::Agent,
    event::{JsonMap, Origin, Preview, Tier, ToolSpec},
    gate::{Intent, Output, Prepared, Tool, Turn},
    policy::Reach,
    text,
};

pub const DELEGATE: &str = "delegate";
const DESCRIPTION: &str = "Give a self-contained task to a subagent with a fresh context, and get its report. Several calls run side by side.";

pub struct Delegate {
    spec: ToolSpec,
    agents: Vec<Arc<Agent>>,
}

pub struct Assignment {
    /// Absent for one like the parent.
    pub agent: Option<Arc<Agent>>,
    pub prompt: String,
}

impl Delegate {
    /// `agents` are those other than the caller's own.
    pub(super) fn new(agents: Vec<Arc<Agent>>) -> Self {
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
        }
    }

    pub fn read(&self, arguments: &JsonMap) -> Result<Assignment, Output> {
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
        let prepared = self.read(arguments).map(|Assignment { agent, prompt }| {
            let fields = agent
                .map(|agent| ("agent".into(), agent.name.clone()))
                .into_iter()
                .chain([("prompt".into(), prompt)]);
            let intent = Intent::new(Tier::ReadOnly, Reach::Own, Preview::Fields(fields.collect()));
            Prepared::new(intent, async |_| Ok(Output::new(Origin::Weir, "")))
        });
        Box::pin(async { prepared })
    }
}
