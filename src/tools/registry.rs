//! Keeps track of which tools exist now, and which of them fit in a request.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use super::{
    McpEntry, ToolContext, ToolSnapshot, builtin,
    call_tool::CallTool,
    delegate::Delegate,
    edit,
    find::{self, FindTools},
    interactive,
    mcp::McpTool,
    patch, read, shell,
    skill::{LOAD_SKILL, LoadSkill, SkillEffects},
    web,
};
use crate::{
    config::{AgentConfig, Config},
    gate::Tool,
    mcp::{McpDefinition, McpHub, Server, ServerState},
    policy::Role,
    session::{PromptSection, Session},
    skills::{SkillLocation, Skills},
    sync::Locked,
    text,
    types::{NamePattern, Tier, ToolName},
};

/// The tokens that MCP tools may take in a request, unless a tenth of the model's context window is
/// less.
const DEFAULT_TOKEN_BUDGET: u64 = 8000;
/// How many deferred tools stay on offer after the model has found or called them. The latest are
/// kept.
const MAX_LOADED: usize = 40;

/// All the tools of one conversation: the built-in ones and those of the MCP servers.
///
/// Servers connect and change at any time, so each step works from a [`ToolSnapshot`]. When the MCP
/// tools exceed the token budget, those of the largest servers are deferred.
pub struct ToolRegistry {
    builtins: Vec<Arc<dyn Tool>>,
    hub: Arc<McpHub>,
    context: Arc<ToolContext>,
    settings: Arc<ToolSettings>,
    /// The context window of the conversation's model, in tokens.
    window: Mutex<Option<u64>>,
}

/// The tool settings from the config and from this session, which a project's conversations share.
pub struct ToolSettings(Mutex<ToolSettingsData>);

/// The contents of [`ToolSettings`] at one moment.
#[derive(Clone, Default)]
pub(super) struct ToolSettingsData {
    budget: Option<u64>,
    disabled: Vec<NamePattern>,
    agents: Vec<Arc<AgentConfig>>,
    skills: Skills,
    skill_effects: Arc<SkillEffects>,
    /// The tools that the user has enabled or disabled in this session.
    session_overrides: HashMap<String, bool>,
}

/// One MCP server's tools and instructions, which are offered or deferred together.
pub struct ServerToolGroup {
    pub server: Arc<Server>,
    pub tools: Vec<McpEntry>,
    instructions: Option<String>,
    /// About how many tokens the group adds to each request if it is not deferred.
    pub tokens: u64,
    pub is_deferred: bool,
}

impl ToolSettingsData {
    /// Whether `tool` is enabled, by this session's choice or else by the config.
    pub fn is_enabled(&self, tool: &str) -> bool {
        let is_listed = || self.disabled.iter().any(|pattern| pattern.matches(tool));
        self.session_overrides.get(tool).copied().unwrap_or_else(|| !is_listed())
            && ToolName::stood_in_for_by(tool).iter().all(|other| self.is_enabled(other))
    }
}

impl ToolSettings {
    /// Reads the settings from the config.
    pub fn new(config: &Config) -> Self {
        let settings = Self(Mutex::default());
        settings.apply_config(config);
        settings
    }

    /// Applies a config that has been reloaded.
    pub fn apply_config(&self, config: &Config) {
        let mut settings = self.0.locked();
        let before = ToolSettingsData { session_overrides: HashMap::new(), ..settings.clone() };
        let after = ToolSettingsData {
            disabled: config.disabled_tools.clone(),
            ..ToolSettingsData::default()
        };
        // A config edit that changes whether a tool is enabled overrides this session's choice.
        settings
            .session_overrides
            .retain(|tool, _| before.is_enabled(tool) == after.is_enabled(tool));
        settings.budget = config.mcp.tool_budget;
        settings.disabled = after.disabled;
        settings.agents.clone_from(&config.agents);
        settings.skills.clone_from(&config.skills);
        settings.skill_effects = SkillEffects::of(config).into();
    }

    /// Whether `tool` is enabled.
    pub fn is_enabled(&self, tool: &str) -> bool {
        self.0.locked().is_enabled(tool)
    }

    /// Enables or disables a tool until weir exits.
    pub fn set_enabled(&self, tool: &str, on: bool) {
        self.0.locked().session_overrides.insert(tool.into(), on);
    }
}

impl ToolRegistry {
    /// Creates the registry with all the built-in tools.
    pub fn new(context: &Arc<ToolContext>, hub: Arc<McpHub>, settings: Arc<ToolSettings>) -> Self {
        let builtins = vec![
            builtin::tool::<read::ReadFile>(context),
            builtin::tool::<read::ListFiles>(context),
            builtin::tool::<read::Search>(context),
            builtin::tool::<edit::WriteFile>(context),
            builtin::tool::<edit::EditFile>(context),
            builtin::tool::<patch::ApplyPatch>(context),
            builtin::tool::<shell::RunShell>(context),
            builtin::tool::<web::WebFetch>(context),
            builtin::tool::<interactive::PlanTool>(context),
            builtin::tool::<interactive::AskUser>(context),
            builtin::tool::<shell::JobTool>(context),
        ];
        Self { builtins, hub, context: context.clone(), settings, window: Mutex::default() }
    }

    /// Returns what the tools run with.
    pub fn context(&self) -> &ToolContext {
        &self.context
    }

    /// Returns the skills from the config and its folders, followed by those from MCP servers.
    pub fn skills(&self) -> Skills {
        let mut skills = self.settings.0.locked().skills.clone();
        let servers = self.hub.servers();
        for source in skills.sources.clone() {
            let named = servers.iter().filter(|server| server.name == source.server);
            for offer in named.filter_map(|server| server.offer()) {
                skills.extend(offer.skills.iter().cloned());
            }
        }
        skills
    }

    fn load_skill(&self, role: &Role) -> Arc<dyn Tool> {
        let mut skills = self.skills();
        skills
            .all
            .retain(|skill| !matches!(&skill.location, SkillLocation::Server(name) if !role.has_server(name)));
        let effects = self.settings.0.locked().skill_effects.clone();
        Arc::new(LoadSkill::new(
            skills,
            effects,
            self.context.workspace.clone(),
            self.default_budget() as usize * 4,
        ))
    }

    /// Returns the tokens that the MCP tools, and again the list of skills, may take in a request.
    fn default_budget(&self) -> u64 {
        DEFAULT_TOKEN_BUDGET.min(self.window.locked().map_or(u64::MAX, |window| window / 10))
    }

    /// Sets the size of the model's context window, on which the token budget depends.
    pub fn set_window(&self, window: Option<u64>) {
        *self.window.locked() = window;
    }

    /// Returns a built-in tool for a call by the user, which `tools.disabled` does not restrict.
    pub fn builtin(&self, name: &str) -> Option<Arc<dyn Tool>> {
        match name {
            LOAD_SKILL => Some(self.load_skill(&Role::default())),
            _ => self.builtins.iter().find(|tool| tool.spec().name == name).cloned(),
        }
    }

    /// Returns the tool that calls `entry`.
    pub fn mcp_tool(&self, entry: McpEntry) -> Arc<dyn Tool> {
        Arc::new(McpTool::new(entry, false, &self.context))
    }

    /// Returns the name and the tier of each fixed built-in tool that no server has replaced.
    pub fn builtins(&self) -> impl Iterator<Item = (&str, Tier)> {
        let servers = self.hub.servers();
        let is_replaced = move |name: &str| {
            servers.iter().any(|server| {
                server.config().contracts.iter().any(|contract| contract.kind.name == name)
            })
        };
        let all = self.builtins.iter().filter_map(|tool| Some((&*tool.spec().name, tool.tier()?)));
        all.filter(move |(name, _)| !is_replaced(name))
    }

    /// Returns the name under which the model knows `server`'s `tool`.
    pub fn name_for_model(&self, server: &Server, tool: &str) -> ToolName {
        ToolName::of_mcp_tool(&server.config().namespace, tool, &namespaces(&self.hub.servers()))
    }

    /// Returns each server's tools. Over the budget, the largest groups are deferred until the rest
    /// fit.
    pub fn server_groups(&self) -> Vec<ServerToolGroup> {
        let servers = self.hub.servers();
        let settings = self.settings.0.locked();
        let all = namespaces(&servers);
        let mut groups: Vec<ServerToolGroup> =
            servers.iter().map(|server| ServerToolGroup::new(server, &all, &settings)).collect();
        // Names collide only if a tool is named after another's hash. Then neither gets the name.
        let mut seen = HashSet::new();
        let names = groups.iter().flat_map(|group| &group.tools).map(|tool| &tool.name);
        let colliding: HashSet<ToolName> =
            names.filter(|name| !seen.insert(*name)).cloned().collect();
        for group in &mut groups {
            group.tools.retain(|tool| !colliding.contains(&tool.name));
        }

        let mut room = settings.budget.unwrap_or_else(|| self.default_budget());
        let mut by_size: Vec<&mut ServerToolGroup> = groups.iter_mut().collect();
        by_size.sort_by_key(|group| group.tokens);
        for group in by_size.into_iter().filter(|_| settings.is_enabled(find::NAME)) {
            group.is_deferred = group.tokens > room;
            room = room.saturating_sub(group.tokens);
        }
        groups
    }

    /// Returns the tools of all MCP servers, including disabled and deferred ones.
    pub fn mcp_tools(&self) -> Vec<McpEntry> {
        self.server_groups().into_iter().flat_map(|group| group.tools).collect()
    }

    /// Returns the tools that `role` can use in the next step of `session`.
    pub fn snapshot(&self, session: &Session, role: &Role) -> ToolSnapshot {
        let groups = self.server_groups();
        let settings = self.settings.0.locked().clone();
        let loaded = session.loaded_tools();
        let loaded = &loaded[loaded.len().saturating_sub(MAX_LOADED)..];
        let others = settings.agents.iter().filter(|agent| agent.name != role.agent.name);
        let delegate = Arc::new(Delegate::new(
            others.cloned().collect(),
            self.context.subagents.clone(),
            self.default_budget() as usize * 2,
        ));
        let is_permitted = |tool: &Arc<dyn Tool>| {
            let name = &tool.spec().name;
            settings.is_enabled(name) && role.has_builtin(name)
        };
        let builtins = self.builtins.iter().cloned().chain([delegate as _, self.load_skill(role)]);
        let (mut offered, not_offered): (Vec<_>, Vec<_>) =
            builtins.filter(is_permitted).partition(|tool| tool.is_offered());
        let tool = |entry: &McpEntry| self.mcp_tool(entry.clone());
        let mut deferred = Vec::new();
        let mut instructions = Vec::new();
        let mut servers = Vec::new();
        for mut group in groups {
            group.tools.retain(|tool| {
                tool.is_enabled && role.has_tool(&tool.server.name, &tool.definition.name)
            });
            let is_in_use =
                group.tools.iter().any(|tool| !group.is_deferred || loaded.contains(&tool.name));
            if let Some(text) = group.instructions.filter(|_| is_in_use) {
                let name = &group.server.name;
                let text = format!("\n# What the MCP server {name} says of its tools\n\n{text}\n");
                instructions.push(PromptSection::new(format!("the MCP server {name}"), text));
            }
            if group.is_deferred {
                deferred.extend(group.tools)
            } else {
                offered.extend(group.tools.iter().map(tool))
            }
            servers.push(group.server);
        }
        // Any server may have more tools later.
        let may_offer_tools = |server: &Arc<Server>| {
            role.has_server(&server.name) && !matches!(server.state(), ServerState::Disabled)
        };
        if servers.iter().any(may_offer_tools) {
            offered.push(Arc::new(CallTool::default()));
        }
        let deferred = Arc::new(deferred);
        if !deferred.is_empty() {
            offered.push(Arc::new(FindTools::new(deferred.clone())));
        }
        for name in loaded {
            offered.extend(deferred.iter().find(|entry| entry.name == *name).map(tool));
        }
        let (role, context) = (role.clone(), self.context.clone());
        ToolSnapshot {
            offered,
            not_offered,
            role,
            deferred,
            instructions,
            servers,
            settings,
            context,
        }
        .with_contracts()
    }
}

/// Returns the namespace of each server.
pub(super) fn namespaces(servers: &[Arc<Server>]) -> Vec<String> {
    servers.iter().map(|server| server.config().namespace.clone()).collect()
}

impl ServerToolGroup {
    fn new(server: &Arc<Server>, namespaces: &[String], settings: &ToolSettingsData) -> Self {
        let (offer, config) = (server.offer(), server.config());
        let entry = |definition: &Arc<McpDefinition>| {
            let name = ToolName::of_mcp_tool(&config.namespace, &definition.name, namespaces);
            let is_enabled = settings.is_enabled(&name);
            McpEntry { name, server: server.clone(), definition: definition.clone(), is_enabled }
        };
        let tools: Vec<McpEntry> = offer.iter().flat_map(|offer| &offer.tools).map(entry).collect();
        let of_tools: u64 =
            tools.iter().filter(|tool| tool.is_enabled).map(|tool| tool.definition.tokens).sum();
        let instructions =
            offer.and_then(|offer| offer.instructions.clone()).filter(|_| of_tools > 0);
        let tokens = of_tools + text::estimate_tokens(instructions.as_ref().map_or(0, String::len));
        Self { server: server.clone(), tools, instructions, tokens, is_deferred: false }
    }
}
