//! Which tools there are right now, and which of them a request has room for.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use super::{
    McpEntry, Snapshot, ToolContext, builtin, converse,
    delegate::Delegate,
    edit,
    find::{self, FindTools},
    mcp::McpTool,
    read, shell,
    skill::{LOAD_SKILL, LoadSkill},
    web,
};
use crate::{
    config::{Agent, Config},
    gate::Tool,
    mcp::{Definition, Hub, Server},
    policy::Role,
    session::Session,
    skills::{Home, Skills},
    sync::Locked,
    text,
    types::{NamePattern, Tier, ToolName},
};

/// In tokens, or a tenth of the model's window if that is less.
const BUDGET: u64 = 8000;
/// Of the deferred tools that the model has found or called, this many of the latest are offered.
const MOST_LOADED: usize = 40;

/// The tools of one conversation.
pub struct Registry {
    builtins: Vec<Arc<dyn Tool>>,
    hub: Arc<Hub>,
    context: Arc<ToolContext>,
    settings: Arc<ToolSettings>,
    /// Of the conversation's model, in tokens.
    window: Mutex<Option<u64>>,
}

/// What the config and the user have said of tools, for every conversation of a project.
pub struct ToolSettings(Mutex<Settings>);

#[derive(Clone, Default)]
pub(super) struct Settings {
    budget: Option<u64>,
    disabled: Vec<NamePattern>,
    agents: Vec<Arc<Agent>>,
    skills: Skills,
    /// What the user has enabled or disabled in this session.
    switched: HashMap<String, bool>,
}

/// One server's part of a request.
pub struct Share {
    pub server: Arc<Server>,
    pub tools: Vec<McpEntry>,
    instructions: Option<String>,
    /// About what it would add to each request, if it is not deferred.
    pub tokens: u64,
    pub is_deferred: bool,
}

impl Settings {
    pub fn is_enabled(&self, tool: &str) -> bool {
        let is_listed = || self.disabled.iter().any(|pattern| pattern.matches(tool));
        self.switched.get(tool).copied().unwrap_or_else(|| !is_listed())
    }
}

impl ToolSettings {
    pub fn new(config: &Config) -> Self {
        let settings = Self(Mutex::default());
        settings.follow(config);
        settings
    }

    /// Takes in a config that has been read again.
    pub fn follow(&self, config: &Config) {
        let mut settings = self.0.locked();
        let before = Settings { switched: HashMap::new(), ..settings.clone() };
        let after = Settings {
            budget: config.mcp.tool_budget,
            disabled: config.disabled_tools.clone(),
            ..Settings::default()
        };
        // An edit that is about a tool outranks the session's word on it.
        settings.switched.retain(|tool, _| before.is_enabled(tool) == after.is_enabled(tool));
        (settings.budget, settings.disabled) = (after.budget, after.disabled);
        settings.agents.clone_from(&config.agents);
        settings.skills.clone_from(&config.skills);
    }

    /// Enables or disables a tool until weir ends.
    pub fn switch(&self, tool: &str, on: bool) {
        self.0.locked().switched.insert(tool.into(), on);
    }
}

impl Registry {
    pub fn new(context: &Arc<ToolContext>, hub: Arc<Hub>, settings: Arc<ToolSettings>) -> Self {
        let builtins = vec![
            builtin::tool::<read::ReadFile>(context),
            builtin::tool::<read::ListFiles>(context),
            builtin::tool::<read::Search>(context),
            builtin::tool::<edit::WriteFile>(context),
            builtin::tool::<edit::EditFile>(context),
            builtin::tool::<shell::RunShell>(context),
            builtin::tool::<web::WebFetch>(context),
            builtin::tool::<converse::Plan>(context),
            builtin::tool::<converse::AskUser>(context),
            builtin::tool::<shell::JobTool>(context),
        ];
        Self { builtins, hub, context: context.clone(), settings, window: Mutex::default() }
    }

    /// Those of the config and its folders, and then each source's.
    pub fn skills(&self) -> Skills {
        let (mut skills, servers) = (self.settings.0.locked().skills.clone(), self.hub.servers());
        for source in skills.sources.clone() {
            let offers = servers
                .iter()
                .filter(|server| server.name == source.server)
                .filter_map(|server| server.offer());
            for offer in offers {
                skills.extend(offer.skills.iter().cloned());
            }
        }
        skills
    }

    fn load_skill(&self, role: &Role) -> Arc<dyn Tool> {
        let mut skills = self.skills();
        skills
            .all
            .retain(|skill| !matches!(&skill.home, Home::Server(name) if !role.has_server(name)));
        Arc::new(LoadSkill::new(skills, self.context.workspace.clone()))
    }

    pub fn set_window(&self, window: Option<u64>) {
        *self.window.locked() = window;
    }

    /// For the user's own calls, which `tools.disabled` does not limit.
    pub fn builtin(&self, name: &str) -> Option<Arc<dyn Tool>> {
        match name {
            LOAD_SKILL => Some(self.load_skill(&Role::default())),
            _ => self.builtins.iter().find(|tool| tool.spec().name == name).cloned(),
        }
    }

    pub fn tool_of(&self, entry: McpEntry) -> Arc<dyn Tool> {
        Arc::new(McpTool::new(entry, false, &self.context))
    }

    pub fn builtins(&self) -> impl Iterator<Item = (&str, Tier)> {
        self.builtins.iter().filter_map(|tool| Some((&*tool.spec().name, tool.tier()?)))
    }

    /// The name under which the model knows `server`'s `tool`.
    pub fn wire_name(&self, server: &Server, tool: &str) -> ToolName {
        ToolName::of_mcp_tool(&server.config().ns, tool, &namespaces(&self.hub.servers()))
    }

    /// One for each server. Past the budget, the largest are deferred until the rest fit.
    pub fn shares(&self) -> Vec<Share> {
        let (servers, settings) = (self.hub.servers(), self.settings.0.locked());
        let all = namespaces(&servers);
        let mut shares: Vec<Share> =
            servers.iter().map(|server| Share::of(server, &all, &settings)).collect();
        // Only a tool named after another's hash can collide, and then neither may answer to the name.
        let mut seen = HashSet::new();
        let names = shares.iter().flat_map(|share| &share.tools).map(|tool| &tool.name);
        let shared: HashSet<ToolName> = names.filter(|name| !seen.insert(*name)).cloned().collect();
        for share in &mut shares {
            share.tools.retain(|tool| !shared.contains(&tool.name));
        }

        let by_window = || self.window.locked().map_or(BUDGET, |window| BUDGET.min(window / 10));
        let mut room = settings.budget.unwrap_or_else(by_window);
        let mut by_size: Vec<&mut Share> = shares.iter_mut().collect();
        by_size.sort_by_key(|share| share.tokens);
        for share in by_size.into_iter().filter(|_| settings.is_enabled(find::NAME)) {
            share.is_deferred = share.tokens > room;
            room = room.saturating_sub(share.tokens);
        }
        shares
    }

    pub fn mcp_tools(&self) -> Vec<McpEntry> {
        self.shares().into_iter().flat_map(|share| share.tools).collect()
    }

    pub fn snapshot(&self, session: &Session, role: &Role) -> Snapshot {
        let (shares, settings) = (self.shares(), self.settings.0.locked().clone());
        let loaded = session.loaded_tools();
        let loaded = &loaded[loaded.len().saturating_sub(MOST_LOADED)..];
        let others = settings.agents.iter().filter(|agent| agent.name != role.own.name);
        let delegate =
            Arc::new(Delegate::new(others.cloned().collect(), self.context.subagents.clone()));
        let is_offered = |tool: &Arc<dyn Tool>| {
            let name = &tool.spec().name;
            tool.is_offered() && settings.is_enabled(name) && role.has_builtin(name)
        };
        let mut offered: Vec<Arc<dyn Tool>> = self
            .builtins
            .iter()
            .cloned()
            .chain([delegate as _, self.load_skill(role)])
            .filter(is_offered)
            .collect();
        let tool = |entry: &McpEntry| self.tool_of(entry.clone());
        let (mut deferred, mut instructions, mut servers) = (Vec::new(), String::new(), Vec::new());
        for mut share in shares {
            share.tools.retain(|tool| {
                tool.is_enabled && role.has_tool(&tool.server.name, &tool.definition.name)
            });
            let is_in_use =
                share.tools.iter().any(|tool| !share.is_deferred || loaded.contains(&tool.name));
            if let Some(text) = share.instructions.filter(|_| is_in_use) {
                let name = &share.server.name;
                instructions +=
                    &format!("\n# What the MCP server {name} says of its tools\n\n{text}\n");
            }
            if share.is_deferred {
                deferred.extend(share.tools)
            } else {
                offered.extend(share.tools.iter().map(tool))
            }
            servers.push(share.server);
        }
        let deferred = Arc::new(deferred);
        if !deferred.is_empty() {
            offered.push(Arc::new(FindTools::new(deferred.clone())));
        }
        offered.extend(
            loaded
                .iter()
                .filter_map(|name| deferred.iter().find(|tool| tool.name == *name))
                .map(tool),
        );
        Snapshot {
            offered,
            role: role.clone(),
            deferred,
            instructions,
            servers,
            settings,
            context: self.context.clone(),
        }
    }
}

pub(super) fn namespaces(servers: &[Arc<Server>]) -> Vec<String> {
    servers.iter().map(|server| server.config().ns.clone()).collect()
}

impl Share {
    fn of(server: &Arc<Server>, namespaces: &[String], settings: &Settings) -> Self {
        let (offer, config) = (server.offer(), server.config());
        let entry = |definition: &Arc<Definition>| {
            let name = ToolName::of_mcp_tool(&config.ns, &definition.name, namespaces);
            let is_enabled = settings.is_enabled(&name);
            McpEntry { name, server: server.clone(), definition: definition.clone(), is_enabled }
        };
        let tools: Vec<McpEntry> = offer.iter().flat_map(|offer| &offer.tools).map(entry).collect();
        let of_tools: u64 =
            tools.iter().filter(|tool| tool.is_enabled).map(|tool| tool.definition.tokens).sum();
        let instructions =
            offer.and_then(|offer| offer.instructions.clone()).filter(|_| of_tools > 0);
        let tokens = of_tools + text::tokens(instructions.as_ref().map_or(0, String::len));
        Self { server: server.clone(), tools, instructions, tokens, is_deferred: false }
    }
}
