//! One MCP server's entry in the config.

use std::{path::Path, path::PathBuf, sync::Arc, time::Duration};

use super::{
    Auth, CallLimits, Contract, EventSubscription, LimitOwner, McpSettings, ReviewMode, Template,
    ToolSelection, Vars,
    endpoint::{RemoteEndpoint, RemoteKind, ServerEndpoint, StdioEndpoint, read_endpoint},
    mcp::review_mode,
    services::Services,
};
use crate::{
    error::{Error, Result},
    text,
    types::{DefinedBy, Host},
    yaml::Field,
};

/// The longest name of a server. It leaves room for a tool's name within the 64 characters that
/// providers allow.
pub const MAX_NAME_LENGTH: usize = 40;

/// The settings of one MCP server, from the user's config, a project's, or `--mcp`.
///
/// It only describes the server. The connection and its state are in `mcp::Server`.
#[derive(Debug, Clone)]
pub struct ServerConfig {
    pub name: String,
    /// What stands for it in the names of its tools: its `ns` in the config, or else its name.
    pub namespace: String,
    /// The variables for its `${…}`. A project's servers have the project's variables.
    pub vars: Arc<Vars>,
    pub source: DefinedBy,
    /// The services that it belongs to, each with the file that defines it.
    pub services: Vec<(String, PathBuf)>,
    pub endpoint: ServerEndpoint,
    pub enabled: bool,
    pub required: bool,
    pub tools: ToolSelection,
    /// The contracts that its tools serve.
    pub contracts: Vec<Contract>,
    /// Its own limits on calls, and those of its services. A call must be within all of them.
    pub limits: Vec<CallLimits>,
    pub review: ReviewMode,
    /// Whether it is told the workspace's folders. If absent, its arguments decide.
    pub roots: Option<bool>,
    /// False if its entry keeps the identity of `mcp.aauth` from it.
    pub takes_shared_identity: bool,
    pub connect_timeout: Duration,
    /// How long a call may be silent. A progress report restarts the timer.
    pub call_timeout: Duration,
    pub max_call_time: Duration,
    pub uses: ServerUses,
    pub events: Vec<EventSubscription>,
    /// Every name by which a deny rule can refer to it: its own, its services', and those of other
    /// entries for the same URL.
    pub aliases: Vec<String>,
    /// The name by which other agents' rules and hooks refer to it: its `known_as`, or else its name.
    pub known_as: String,
    /// The folders that it is limited to, as written.
    pub projects: Option<Vec<String>>,
    /// False if its `projects` list excludes the current project.
    pub is_for_this_project: bool,
}

/// What the config's hooks, automations, skill sources and agents use a server for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServerUses {
    /// The URIs of the resources whose updates are events.
    pub subscriptions: std::collections::BTreeSet<String>,
    pub skills: Vec<crate::skills::SkillSource>,
    /// Those of its `events` that a hook or an automation waits for.
    pub events: Vec<EventSubscription>,
    /// Whether the connection should use a protocol version that has events.
    pub needs_events: bool,
    /// The URIs of the resources that are agents' instructions.
    pub instructions: std::collections::BTreeSet<String>,
}

impl ServerConfig {
    /// Gives it the `identity` of `mcp.aauth`, if it has no credential of its own.
    ///
    /// A signature tells a server who the user is and acts in their name. So only a server that is
    /// defined with the `users_vars` gets it, and not a project's or the managed policy's.
    pub(super) fn share_identity(&mut self, identity: Option<&Auth>, users_vars: &Arc<Vars>) {
        if let ServerEndpoint::Remote(remote) = &mut self.endpoint
            && remote.auth.is_none()
            && !remote.has_credential_header()
            && self.takes_shared_identity
            && self.source != DefinedBy::Project
            && Arc::ptr_eq(&self.vars, users_vars)
        {
            remote.shared_identity = identity.cloned().map(Box::new);
        }
    }

    /// Fails for a server that has no entry in the user's config to change.
    pub fn check_editable(&self) -> Result<()> {
        let place = match self.source {
            DefinedBy::User => return Ok(()),
            DefinedBy::Project => "the project's .weir/config.yaml or .mcp.json",
            DefinedBy::Flag => "the command line",
            DefinedBy::Editor => "the editor",
        };
        let name = &self.name;
        Err(Error::usage(format!("{name} comes from {place}, so your config has no entry for it")))
    }

    /// Whether either could take over the names of the other's tools, and the rules about them, as a
    /// server `github_x` could those of `github`.
    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        let is_within = |a: &str, b: &str| format!("{a}_").starts_with(&format!("{b}_"));
        self.name == other.name
            || is_within(&self.namespace, &other.namespace)
            || is_within(&other.namespace, &self.namespace)
    }

    /// Returns its command line or its URL, as written.
    pub fn address(&self) -> String {
        match &self.endpoint {
            ServerEndpoint::Stdio(launch) => text::command_line(launch.words()),
            ServerEndpoint::Remote(remote) => remote.url.as_written().into(),
        }
    }

    /// Returns its host, or `None` for a stdio server or a URL that cannot be expanded.
    pub fn host(&self) -> Option<Host> {
        let ServerEndpoint::Remote(remote) = &self.endpoint else { return None };
        Host::of(&self.vars.url(&remote.url)?)
    }

    /// Returns the digest under which its state is stored. It covers its name, and either its
    /// command and arguments, or its URL and the host that this expands to.
    pub fn identity(&self) -> String {
        self.identity_in(self.vars.folder())
    }

    /// Returns the identity that the server would have if a project at `folder` defined it in the
    /// same words.
    pub fn identity_in(&self, folder: &Path) -> String {
        let written: Vec<&str> = match &self.endpoint {
            ServerEndpoint::Stdio(launch) => launch.words().collect(),
            ServerEndpoint::Remote(remote) => vec![remote.url.as_written()],
        };
        // One project's `./server` is not another's.
        let project = (self.source == DefinedBy::Project).then(|| folder.to_string_lossy());
        let host = self.host().map(|host| host.authority());
        text::digest(serde_json::json!([self.name, written, host, project]).to_string())
    }

    /// Returns its transport, as the config spells it.
    pub fn transport(&self) -> &'static str {
        match &self.endpoint {
            ServerEndpoint::Stdio(_) => "stdio",
            ServerEndpoint::Remote(RemoteEndpoint { kind: RemoteKind::Http, .. }) => "http",
            ServerEndpoint::Remote(RemoteEndpoint { kind: RemoteKind::Sse, .. }) => "sse",
        }
    }

    /// Returns the values of its endpoint that may contain `${…}`.
    pub fn templates(&self) -> Vec<&Template> {
        match &self.endpoint {
            ServerEndpoint::Stdio(StdioEndpoint { command, args, env, cwd, .. }) => {
                let values = env.iter().map(|(_, value)| value);
                [command].into_iter().chain(args).chain(values).chain(cwd).collect()
            }
            ServerEndpoint::Remote(remote) => remote.templates(),
        }
    }

    /// Returns every file that its entry reads.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        [self.vars.files_read_by(self.templates()), self.auth_files()].concat()
    }

    /// Returns the files that its `auth` names.
    pub fn auth_files(&self) -> Vec<PathBuf> {
        let ServerEndpoint::Remote(remote) = &self.endpoint else { return Vec::new() };
        remote.auth_files(&self.vars)
    }
}

/// Reads one server's entry. `transport_key` is `transport`, or `type` in a `.mcp.json`.
pub(super) fn read(
    name: &str,
    field: &Field<'_>,
    transport_key: &'static str,
    defaults: McpSettings,
    services: &Services,
    vars: &Arc<Vars>,
) -> Option<ServerConfig> {
    check_name(name, field);
    let mut table = field.table();
    let service = table.take("service").map(|name| services.named(&name, &mut table));
    let endpoint = match service {
        Some(service) => service.map(|service| ServerEndpoint::Remote(service.remote.clone())),
        None => read_endpoint(field, &mut table, transport_key, vars),
    };
    let projects = table.optional_list::<String>("projects");
    let is_for_this_project = projects
        .as_ref()
        .is_none_or(|all| all.iter().any(|folder| vars.contains_workspace(folder)));
    let namespace = table.read("ns", |field| field.text().inspect(|text| check_name(text, field)));
    let known_as = table.read("known_as", |field| field.text().map(String::from));
    let enabled = table.read("enabled", Field::boolean).unwrap_or(true) && is_for_this_project;
    let required = table.read("required", Field::boolean).unwrap_or(false);
    let tools = ToolSelection::read(&mut table);
    let limits = CallLimits::read(&mut table, LimitOwner::Server(name.into()));
    let events = table.take("events");
    let review = table.read("review", review_mode).unwrap_or(defaults.review);
    let roots = table.read("roots", Field::boolean);
    let takes_shared_identity = table.read("aauth", Field::boolean).unwrap_or(true);
    let mut timeout = |key, default| table.read(key, Field::timeout).unwrap_or(default);
    let connect_timeout = timeout("connect_timeout", defaults.connect_timeout);
    let call_timeout = timeout("call_timeout", defaults.call_timeout);
    let max_call_time = timeout("max_call_time", defaults.max_call_time);
    table.finish();
    let mut server = ServerConfig {
        name: name.into(),
        namespace: namespace.unwrap_or(name).into(),
        vars: service.flatten().map_or(vars, |service| &service.vars).clone(),
        source: DefinedBy::User,
        services: Vec::new(),
        endpoint: endpoint?,
        enabled,
        required,
        tools,
        contracts: Vec::new(),
        limits: Vec::from_iter(limits),
        review,
        roots,
        takes_shared_identity,
        connect_timeout,
        call_timeout,
        max_call_time,
        uses: ServerUses::default(),
        events: Vec::new(),
        aliases: Vec::new(),
        known_as: known_as.unwrap_or_else(|| name.into()),
        projects,
        is_for_this_project,
    };
    services.apply_to(&mut server, service.flatten(), field);
    server.events = super::events::read(events, &server);
    Some(server)
}

/// Whether `name` is valid for a server, a namespace or an agent.
pub fn is_server_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        && (1..=MAX_NAME_LENGTH).contains(&name.len())
}

/// Converts `name` to the characters and length that weir allows. The result may be empty.
pub fn valid_server_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    let mut plain = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    plain.truncate(MAX_NAME_LENGTH);
    plain
}

/// Returns the problem with a config that names a server which is not among `known`.
pub(super) fn no_such_server<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a ServerConfig>,
) -> String {
    // `weir mcp add` needs a config that loads.
    let how_to_add =
        "add it under `mcp.servers`, or comment this out until `weir mcp add` has added it";
    let names = Vec::from_iter(known.into_iter().map(|server| server.name.as_str()));
    format!(
        "there is no server `{name}`; {}",
        crate::text::did_you_mean_or(name, &names, how_to_add)
    )
}

fn check_name(name: &str, field: &Field<'_>) {
    if !is_server_name(name) {
        let rule =
            format!("a server's name is up to {MAX_NAME_LENGTH} letters, digits, `-` and `_`");
        field.reject(format!("{rule}; rename it"));
    }
}
