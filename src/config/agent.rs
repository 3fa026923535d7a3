//! The `agents` section.

use std::sync::Arc;

use super::{ModelName, Provider, Server, is_server_name, provider};
use crate::{
    text,
    types::{DefinedBy, NamePattern, ToolName},
    yaml::Field,
};

/// The agent that is in use unless another is chosen.
pub const MAIN_AGENT: &str = "main";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    pub name: String,
    pub source: DefinedBy,
    pub description: String,
    pub instruction: String,
    pub model: Option<ModelName>,
    /// The built-in ones.
    pub tools: Vec<NamePattern>,
    /// Each with the tools that are granted, by its own names for them. Absent for every server.
    pub servers: Option<Vec<(String, Vec<NamePattern>)>>,
}

impl Agent {
    /// Unless the config says otherwise, it has everything.
    pub fn main() -> Self {
        let (name, (description, instruction, model, servers)) =
            (MAIN_AGENT.into(), Default::default());
        Self {
            name,
            source: DefinedBy::User,
            description,
            instruction,
            model,
            tools: vec![NamePattern::ALL],
            servers,
        }
    }

    pub fn has_builtin(&self, tool: &str) -> bool {
        self.tools.iter().any(|pattern| pattern.matches(tool))
    }

    pub fn has_server(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|all| all.iter().any(|(name, _)| name == server))
    }

    pub fn has_tool(&self, server: &str, tool: &str) -> bool {
        let grants = |(name, tools): &(String, Vec<NamePattern>)| {
            name == server && tools.iter().any(|pattern| pattern.matches(tool))
        };
        self.servers.as_ref().is_none_or(|all| all.iter().any(grants))
    }

    /// What it is granted, in words.
    pub fn grants(&self) -> [(&'static str, String); 2] {
        let list = |all: Vec<String>| if all.is_empty() { "none".into() } else { all.join(", ") };
        let patterns = |all: &[NamePattern]| list(all.iter().map(ToString::to_string).collect());
        let server =
            |(name, tools): &(String, Vec<NamePattern>)| format!("{name} ({})", patterns(tools));
        [
            ("tools", patterns(&self.tools)),
            (
                "servers",
                self.servers
                    .as_ref()
                    .map_or("*".into(), |all| list(all.iter().map(server).collect())),
            ),
        ]
    }
}

/// `providers` is absent for a project, which cannot choose a model.
pub(super) fn read(
    name: &str,
    field: &Field<'_>,
    providers: Option<&[Provider]>,
    servers: &[&Server],
) -> Arc<Agent> {
    if !is_server_name(name) {
        field.reject("an agent's name is up to 40 letters, digits, `-` and `_`; rename it");
    }
    let mut table = field.table();
    let [description, instruction] = ["description", "instruction"]
        .map(|key| table.read(key, Field::text).unwrap_or_default().trim().into());
    let model = table.read("model", |field| match providers {
        Some(providers) => provider::read_model(field, providers),
        None => {
            field.warn("ignored, since a project cannot choose a model");
            None
        }
    });
    // A bare key grants nothing, where for other keys it counts as left out.
    let tools = table.has("tools").then(|| {
        table
            .take("tools")
            .iter()
            .flat_map(Field::items)
            .filter_map(|item| builtin(&item))
            .collect()
    });
    let granted = table
        .has("servers")
        .then(|| table.take("servers").iter().flat_map(|field| grants(field, servers)).collect());
    table.finish();
    Arc::new(Agent {
        name: name.into(),
        source: if providers.is_some() { DefinedBy::User } else { DefinedBy::Project },
        description,
        instruction,
        model,
        tools: tools.unwrap_or(vec![NamePattern::ALL]),
        servers: granted.or_else(|| (name != MAIN_AGENT).then(Vec::new)),
    })
}

fn builtin(item: &Field<'_>) -> Option<NamePattern> {
    let pattern: NamePattern = item.parse()?;
    match pattern.to_string() {
        _ if ToolName::BUILT_IN.iter().any(|name| pattern.matches(name)) => Some(pattern),
        _ if pattern.stem().is_mcp() => item.mistake("an MCP tool is granted under `servers`"),
        name => item.mistake(format!(
            "`{name}` is no built-in tool; {}",
            text::did_you_mean(&name, &ToolName::BUILT_IN)
        )),
    }
}

/// A list of whole servers, or a map to their tools.
fn grants(field: &Field<'_>, servers: &[&Server]) -> Vec<(String, Vec<NamePattern>)> {
    let patterns =
        |field: &Field<'_>| field.one_or_more().iter().filter_map(Field::parse).collect();
    let granted: Vec<(String, Vec<NamePattern>)> = if field.is_map() {
        field.entries().iter().map(|(name, tools)| ((*name).into(), patterns(tools))).collect()
    } else {
        field
            .items()
            .iter()
            .filter_map(Field::text)
            .map(|name| (name.into(), vec![NamePattern::ALL]))
            .collect()
    };
    // Only a warning, since the server may have been removed, or come from a flag.
    for (name, _) in
        granted.iter().filter(|(name, _)| servers.iter().all(|server| server.name != *name))
    {
        field.warn(format!("there is no server `{name}` in the config"));
    }
    granted
}
