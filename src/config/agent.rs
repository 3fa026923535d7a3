//! The `agents` section.

use std::{fmt, num::NonZeroUsize, sync::Arc};

use super::{KnownModels, ModelName, ServerConfig, is_server_name, server::no_such_server};
use crate::{
    text,
    types::{DefinedBy, NamePattern, ToolName},
    yaml::{Field, Node},
};

/// The agent that is in use unless another is chosen.
pub const MAIN_AGENT: &str = "main";

/// A named set of instructions, a model and tools, as the config defines it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentConfig {
    pub name: String,
    /// Claude Code's name for it, if it is a plugin's: `PLUGIN:NAME`.
    pub name_in_plugin: Option<String>,
    pub source: DefinedBy,
    pub description: String,
    pub instruction: Instruction,
    pub model: Option<ModelName>,
    /// The number of steps after which it is stopped, when it works as a subagent.
    pub max_steps: Option<NonZeroUsize>,
    /// The built-in tools that it can use.
    pub tools: Vec<NamePattern>,
    /// The only commands that it can run, in which `*` stands for any text. `None` means every command.
    pub commands: Option<Vec<String>>,
    /// The servers that it can use, each with patterns for the server's own names of its tools.
    /// `None` means every server.
    pub servers: Option<Vec<(String, Vec<NamePattern>)>>,
    /// The `hooks` in the header of its file, as they are written.
    pub hooks: Node,
}

/// What an agent is told in the system prompt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Instruction {
    Text(String),
    /// The pinned text of an MCP server's resource, which is looked up when a turn starts.
    Resource {
        server: String,
        uri: String,
    },
}

impl Instruction {
    /// Returns the URI of its resource, if that belongs to the server with this name.
    pub fn resource_of(&self, name: &str) -> Option<&str> {
        match self {
            Self::Resource { server, uri } if server == name => Some(uri),
            _ => None,
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Resource { server, uri } => write!(f, "{uri} from the MCP server {server}"),
        }
    }
}

impl AgentConfig {
    /// Returns the default `main` agent, which can use every tool.
    pub fn main() -> Self {
        Self {
            name: MAIN_AGENT.into(),
            name_in_plugin: None,
            source: DefinedBy::User,
            description: String::new(),
            instruction: Instruction::Text(String::new()),
            model: None,
            max_steps: None,
            tools: vec![NamePattern::ALL],
            commands: None,
            servers: None,
            hooks: Node::Null,
        }
    }

    /// Returns the name by which Claude Code's rules, hooks and skills know it.
    pub fn name_for_claude(&self) -> &str {
        self.name_in_plugin.as_ref().unwrap_or(&self.name)
    }

    /// Whether weir or Claude Code knows it by this name.
    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.name_for_claude() == name
    }

    /// Whether it can use this built-in tool.
    pub fn has_builtin(&self, tool: &str) -> bool {
        self.tools.iter().any(|pattern| pattern.matches(tool))
            && ToolName::stood_in_for_by(tool).iter().all(|other| self.has_builtin(other))
    }

    /// Whether it can use this server at all.
    pub fn has_server(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|all| all.iter().any(|(name, _)| name == server))
    }

    /// Whether it can use this tool, given by the server's own name for it.
    pub fn has_tool(&self, server: &str, tool: &str) -> bool {
        let allows = |(name, tools): &(String, Vec<NamePattern>)| {
            name == server && tools.iter().any(|pattern| pattern.matches(tool))
        };
        self.servers.as_ref().is_none_or(|all| all.iter().any(allows))
    }

    /// Describes its built-in tools and its servers for the user, each with a label.
    pub fn describe_tools(&self) -> [(&'static str, String); 2] {
        let list = |all: Vec<String>| if all.is_empty() { "none".into() } else { all.join(", ") };
        let patterns = |all: &[NamePattern]| list(all.iter().map(ToString::to_string).collect());
        let server =
            |(name, tools): &(String, Vec<NamePattern>)| format!("{name} ({})", patterns(tools));
        let servers = self.servers.as_ref().map(|all| list(all.iter().map(server).collect()));
        let mut tools = patterns(&self.tools);
        if let Some(commands) = &self.commands {
            tools += &format!("; only the commands `{}`", commands.join("`, `"));
        }
        [("tools", tools), ("servers", servers.unwrap_or("*".into()))]
    }
}

/// Reads one agent's entry. `models` is `None` for a project, which cannot choose a model.
pub(super) fn read(
    name: &str,
    field: &Field<'_>,
    models: Option<KnownModels<'_>>,
    servers: &[&ServerConfig],
) -> Arc<AgentConfig> {
    if !is_server_name(name) {
        field.reject("an agent's name is up to 40 letters, digits, `-` and `_`; rename it");
    }
    let mut table = field.table();
    let source = if models.is_some() { DefinedBy::User } else { DefinedBy::Project };
    let description = table.read("description", Field::text).unwrap_or_default().trim().into();
    let instruction = table.read("instruction", |field| read_instruction(field, source, servers));
    let model = table.read("model", |field| match models {
        Some(models) => models.read(field),
        None => {
            field.warn("ignored, since a project cannot choose a model");
            None
        }
    });
    // Here a key with no value allows nothing, whereas elsewhere it counts as absent.
    let has_every_tool = !table.has("tools");
    let has_every_server = !table.has("servers") && name == MAIN_AGENT;
    let tools = table.read_each("tools", read_builtin);
    let allowed =
        table.take("servers").map(|field| read_servers(&field, servers)).unwrap_or_default();
    table.finish();
    Arc::new(AgentConfig {
        name: name.into(),
        name_in_plugin: None,
        source,
        description,
        instruction: instruction.unwrap_or(Instruction::Text(String::new())),
        model,
        max_steps: None,
        tools: if has_every_tool { vec![NamePattern::ALL] } else { tools },
        commands: None,
        servers: (!has_every_server).then_some(allowed),
        hooks: Node::Null,
    })
}

/// Reads an `instruction`: text, or `{mcp: "SERVER:URI"}`.
fn read_instruction(
    field: &Field<'_>,
    source: DefinedBy,
    servers: &[&ServerConfig],
) -> Option<Instruction> {
    const FORM: &str = r#"write {mcp: "SERVER:URI"}, such as {mcp: "docs:file:///triage.md"}"#;
    if !field.is_map() {
        return Some(Instruction::Text(field.text()?.trim().into()));
    }
    let mut table = field.table();
    let resource = table.take("mcp");
    table.finish();
    let resource = resource.or_else(|| field.fail(format!("must be text, or {FORM}")))?;
    let parts = resource.text()?.trim().split_once(':');
    // A URI always has a scheme.
    let Some((name, uri)) = parts.filter(|(_, uri)| uri.contains(':')) else {
        return resource.fail(format!("needs a server and a resource's whole URI; {FORM}"));
    };
    let Some(server) = servers.iter().find(|server| server.name == name) else {
        return resource.fail(no_such_server(name, servers.iter().copied()));
    };
    // The resource is read without a question, and with the server's credential.
    if server.source != source {
        return resource.fail("a project's agent can name only one of the project's own servers");
    }
    Some(Instruction::Resource { server: name.into(), uri: uri.into() })
}

/// Reads a pattern that must match a built-in tool.
fn read_builtin(item: &Field<'_>) -> Option<NamePattern> {
    let pattern: NamePattern = item.parse()?;
    if ToolName::BUILT_IN.iter().any(|name| pattern.matches(name)) {
        return Some(pattern);
    }
    if pattern.stem().is_mcp() {
        return item.fail("an MCP tool must be listed under `servers`");
    }
    let advice = text::did_you_mean(&pattern.to_string(), &ToolName::BUILT_IN);
    item.fail(format!("`{pattern}` is not a built-in tool; {advice}"))
}

/// Reads an agent's `servers`: a list of whole servers, or a map from servers to their tools.
fn read_servers(field: &Field<'_>, servers: &[&ServerConfig]) -> Vec<(String, Vec<NamePattern>)> {
    let patterns =
        |field: &Field<'_>| field.one_or_more().iter().filter_map(Field::parse).collect();
    let allowed: Vec<(String, Vec<NamePattern>)> = if field.is_map() {
        field.entries().iter().map(|(name, tools)| ((*name).into(), patterns(tools))).collect()
    } else {
        let whole_server = |item: &Field<'_>| Some((item.text()?.into(), vec![NamePattern::ALL]));
        field.items().iter().filter_map(whole_server).collect()
    };
    // Only a warning, since the server may have been removed, or come from a flag.
    for (name, _) in &allowed {
        if servers.iter().all(|server| server.name != *name) {
            field.warn(no_such_server(name, servers.iter().copied()));
        }
    }
    allowed
}
