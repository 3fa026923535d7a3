//! One server's entry.

use std::{path::Path, path::PathBuf, sync::Arc, time::Duration};

use super::{
    McpSettings, ReviewMode, Selection, Template, Vars,
    endpoint::{Endpoint, Launch, Remote, RemoteKind, read_endpoint},
    mcp::review_mode,
    services::Services,
};
use crate::{
    error::{Error, Result},
    text,
    types::{DefinedBy, Host},
    yaml::Field,
};

/// Leaves room for a tool's name within the 64 characters that providers allow.
pub const LONGEST_NAME: usize = 40;

#[derive(Debug, Clone)]
pub struct Server {
    pub name: String,
    /// What stands for it in the names of its tools: its name, unless the config says otherwise.
    pub ns: String,
    /// A project's servers have the project's variables.
    pub vars: Arc<Vars>,
    pub source: DefinedBy,
    /// The services that it leads to, each with its file.
    pub services: Vec<(String, PathBuf)>,
    pub endpoint: Endpoint,
    pub enabled: bool,
    pub required: bool,
    pub tools: Selection,
    pub review: ReviewMode,
    /// Whether it is told the workspace's folders. Absent to decide by its arguments.
    pub roots: Option<bool>,
    pub connect_timeout: Duration,
    /// Bounds silence: progress restarts it.
    pub call_timeout: Duration,
    pub max_call_time: Duration,
    pub wanted: Wanted,
    /// Every name that a deny rule may know it by: its own, its services', and those of other entries for it.
    pub aliases: Vec<String>,
    /// False if its `projects` leave this one out.
    pub is_for_here: bool,
}

/// What other sections of the config want of a server.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Wanted {
    /// The URIs whose updates are events.
    pub subscriptions: std::collections::BTreeSet<String>,
    pub skills: Vec<crate::skills::SkillSource>,
}

impl Server {
    /// Fails for a server that has no entry in the user's config to change.
    pub fn check_editable(&self) -> Result<()> {
        let place = match self.source {
            DefinedBy::User => return Ok(()),
            DefinedBy::Project => "the project's .weir/config.yaml or .mcp.json",
            DefinedBy::Flag => "the command line",
        };
        let name = &self.name;
        Err(Error::usage(format!("{name} comes from {place}, so your config has no entry for it")))
    }

    /// Its command line or its URL, as written.
    pub fn address(&self) -> String {
        match &self.endpoint {
            Endpoint::Stdio(launch) => text::command_line(launch.words()),
            Endpoint::Remote(remote) => remote.url.as_written().into(),
        }
    }

    /// Absent for a stdio server.
    pub fn host(&self) -> Option<Host> {
        let Endpoint::Remote(remote) = &self.endpoint else { return None };
        Host::of(&self.vars.url(&remote.url)?)
    }

    /// A server is known by its command and arguments, or by its URL and where that leads.
    pub fn identity(&self) -> String {
        self.identity_in(self.vars.folder())
    }

    /// Returns the identity that the server would have if a project at `folder` defined it in the same words.
    pub fn identity_in(&self, folder: &Path) -> String {
        let written: Vec<&str> = match &self.endpoint {
            Endpoint::Stdio(launch) => launch.words().collect(),
            Endpoint::Remote(remote) => vec![remote.url.as_written()],
        };
        // One project's `./server` is not another's.
        let project = (self.source == DefinedBy::Project).then(|| folder.to_string_lossy());
        text::digest(
            serde_json::json!([
                self.name,
                written,
                self.host().map(|host| host.authority()),
                project
            ])
            .to_string(),
        )
    }

    pub fn transport(&self) -> &'static str {
        match &self.endpoint {
            Endpoint::Stdio(_) => "stdio",
            Endpoint::Remote(Remote { kind: RemoteKind::Http, .. }) => "http",
            Endpoint::Remote(Remote { kind: RemoteKind::Sse, .. }) => "sse",
        }
    }

    pub fn templates(&self) -> Vec<&Template> {
        match &self.endpoint {
            Endpoint::Stdio(Launch { command, args, env, cwd, .. }) => [command]
                .into_iter()
                .chain(args)
                .chain(env.iter().map(|(_, value)| value))
                .chain(cwd)
                .collect(),
            Endpoint::Remote(remote) => remote.templates(),
        }
    }

    /// The files that its `auth` names.
    pub fn auth_files(&self) -> Vec<PathBuf> {
        let Endpoint::Remote(remote) = &self.endpoint else { return Vec::new() };
        remote.auth_files(&self.vars)
    }
}

/// `transport_key` is `type` in a `.mcp.json`.
pub(super) fn read(
    name: &str,
    field: &Field<'_>,
    transport_key: &'static str,
    defaults: McpSettings,
    services: &Services,
    vars: &Arc<Vars>,
) -> Option<Server> {
    check_name(name, field);
    let mut table = field.table();
    let service = table.take("service").map(|name| services.named(&name, &mut table));
    let endpoint = match service {
        Some(service) => service.map(|service| Endpoint::Remote(service.remote.clone())),
        None => read_endpoint(field, &mut table, transport_key, vars),
    };
    let is_for_here = !table.has("projects")
        || table.list::<String>("projects").iter().any(|folder| vars.holds_workspace(folder));
    let ns = table.read("ns", |field| field.text().inspect(|ns| check_name(ns, field)));
    let enabled = table.read("enabled", Field::flag).unwrap_or(true) && is_for_here;
    let required = table.read("required", Field::flag).unwrap_or(false);
    let tools = Selection::read(&mut table);
    let review = table.read("review", review_mode).unwrap_or(defaults.review);
    let roots = table.read("roots", Field::flag);
    let mut timeout = |key, default| table.read(key, Field::timeout).unwrap_or(default);
    let connect_timeout = timeout("connect_timeout", defaults.connect_timeout);
    let call_timeout = timeout("call_timeout", defaults.call_timeout);
    let max_call_time = timeout("max_call_time", defaults.max_call_time);
    table.finish();
    let mut server = Server {
        name: name.into(),
        ns: ns.unwrap_or(name).into(),
        vars: service.flatten().map_or(vars, |service| &service.vars).clone(),
        source: DefinedBy::User,
        services: Vec::new(),
        endpoint: endpoint?,
        enabled,
        required,
        tools,
        review,
        roots,
        connect_timeout,
        call_timeout,
        max_call_time,
        wanted: Wanted::default(),
        aliases: Vec::new(),
        is_for_here,
    };
    services.bind(&mut server, service.flatten(), field);
    Some(server)
}

pub fn is_server_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        && (1..=LONGEST_NAME).contains(&name.len())
}

fn check_name(name: &str, field: &Field<'_>) {
    if !is_server_name(name) {
        field.reject(format!(
            "a server's name is up to {LONGEST_NAME} letters, digits, `-` and `_`; rename it"
        ));
    }
}
