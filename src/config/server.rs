//! One server's entry.

use std::{path::PathBuf, sync::Arc, time::Duration};

use http::HeaderName;
use secrecy::ExposeSecret;
use url::Url;

use super::{
    Auth, Host, McpSettings, OAuth, ReviewMode, Selection, ServerSandbox, Template, Vars, auth,
    mcp::review_mode,
    provider::http_url,
    reader::{Field, Table},
    sandbox,
    services::Services,
    tree::Node,
};
use crate::{
    error::{Error, Result},
    text::{self, secret},
};

/// Leaves room for a tool's name within the 64 characters that providers allow.
pub(super) const LONGEST_NAME: usize = 40;

const CLIENT_HEADERS: [&str; 11] = [
    "accept",
    "connection",
    "content-length",
    "content-type",
    "host",
    "last-event-id",
    "transfer-encoding",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
];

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
    pub skills: Vec<super::SkillSource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DefinedBy {
    User,
    Project,
    Flag,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    Stdio(Launch),
    Remote(Remote),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    pub command: Template,
    pub args: Vec<Template>,
    pub env: Vec<(String, Template)>,
    pub cwd: Option<Template>,
    pub sandbox: Option<ServerSandbox>,
}

impl Launch {
    /// The command and its arguments, as written.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        [&self.command].into_iter().chain(&self.args).map(Template::as_written)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remote {
    pub kind: RemoteKind,
    pub url: Template,
    pub headers: Vec<(HeaderName, Template)>,
    pub auth: Option<Auth>,
}

impl Remote {
    /// A server with no credential in the config gets OAuth, once it asks for that.
    pub fn oauth(&self) -> Option<OAuth> {
        match &self.auth {
            Some(Auth::Oauth2(settings)) => Some(*settings.clone()),
            Some(_) => None,
            None => self
                .headers
                .iter()
                .all(|(name, _)| name != http::header::AUTHORIZATION)
                .then(OAuth::default),
        }
    }

    pub(super) fn templates(&self) -> Vec<&Template> {
        let headers = self.headers.iter().map(|(_, value)| value);
        [&self.url]
            .into_iter()
            .chain(headers)
            .chain(self.auth.iter().flat_map(Auth::templates))
            .collect()
    }

    pub(super) fn auth_files(&self, vars: &Vars) -> Vec<PathBuf> {
        let paths = self.auth.iter().flat_map(Auth::paths).filter_map(|path| vars.peek(path).ok());
        paths.map(|path| vars.path(path.expose_secret().trim())).collect()
    }

    /// Whether its credential is in its `headers`, and it has no `auth`.
    pub fn has_own_key(&self) -> bool {
        self.auth.is_none()
            && self.headers.iter().any(|(name, _)| secret::is_credential_name(name.as_str()))
    }

    pub fn auth_kind(&self) -> &'static str {
        self.auth.as_ref().map_or(if self.has_own_key() { "header" } else { "none" }, Auth::kind)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteKind {
    Http,
    Sse,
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
        let written: Vec<&str> = match &self.endpoint {
            Endpoint::Stdio(launch) => launch.words().collect(),
            Endpoint::Remote(remote) => vec![remote.url.as_written()],
        };
        // One project's `./server` is not another's.
        let project =
            (self.source == DefinedBy::Project).then(|| self.vars.folder().to_string_lossy());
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

/// Checks the expanded `url` of a server.
pub fn server_url(text: &str) -> Result<Url, String> {
    let url = http_url(text)?;
    if url.scheme() == "http" && !Host::of(&url).is_some_and(|host| host.is_loopback()) {
        return Err("plain http:// is only for this machine; use https://".into());
    }
    Ok(url)
}

/// The start of the entry for a URL. By custom, one that ends in `/sse` has the older transport.
pub(super) fn url_entry(url: &str) -> Vec<(&'static str, Node)> {
    let is_sse =
        url.split('?').next().is_some_and(|path| path.trim_end_matches('/').ends_with("/sse"));
    [("url", url.into())].into_iter().chain(is_sse.then(|| ("transport", "sse".into()))).collect()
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

pub(super) fn read_endpoint(
    server: &Field<'_>,
    table: &mut Table<'_>,
    transport_key: &'static str,
    vars: &Vars,
) -> Option<Endpoint> {
    let transports =
        [("stdio", None), ("http", Some(RemoteKind::Http)), ("sse", Some(RemoteKind::Sse))];
    let transport = table.read(transport_key, |field| field.word(&transports));
    let [command, args, env, cwd, sandbox, url, headers, auth] =
        ["command", "args", "env", "cwd", "sandbox", "url", "headers", "auth"]
            .map(|key| table.take(key));
    match (command, url) {
        (Some(_), Some(_)) => server.mistake("has both `command` and `url`; keep one"),
        (None, None) => server.mistake("needs a `command` to run or a `url` to dial"),
        (Some(command), None) if command.as_scalar() == Some("") => {
            command.mistake("is empty; name the program")
        }
        (Some(command), None) => {
            if let Some(Some(_)) = transport {
                server.reject(
                    "`command` goes with `transport: stdio`; remove `transport`, or give a `url`",
                );
            }
            [headers, auth]
                .iter()
                .flatten()
                .for_each(|field| field.reject("is for a server with a `url`; use `env`"));
            let args = args.iter().flat_map(Field::items).filter_map(|item| item.parse()).collect();
            let env = env
                .iter()
                .flat_map(Field::entries)
                .filter_map(|(name, value)| read_variable(name, &value))
                .collect();
            let cwd = cwd.and_then(|field| field.parse());
            let sandbox = sandbox.map(|field| sandbox::read_for_server(&field, vars));
            Some(Endpoint::Stdio(Launch { command: command.parse()?, args, env, cwd, sandbox }))
        }
        (None, Some(field)) => {
            if transport == Some(None) {
                server.reject("`url` goes with `transport: http` or `sse`; change `transport`, or give a `command`");
            }
            [args, env, cwd, sandbox]
                .iter()
                .flatten()
                .for_each(|field| field.reject("is for a server with a `command`; remove it"));
            let headers: Vec<_> = headers
                .iter()
                .flat_map(Field::entries)
                .filter_map(|(name, value)| read_header(name, &value))
                .collect();
            let auth = auth.and_then(|field| auth::read(&field, vars));
            if let Some(twice) = auth
                .as_ref()
                .and_then(Auth::header)
                .filter(|own| headers.iter().any(|(name, _)| name == own))
            {
                server.reject(format!("both `auth` and `headers` set {twice}; keep one"));
            }
            let url: Template = field.parse()?;
            if matches!(auth, Some(Auth::SpiffeX509 { .. }))
                && url.as_written().starts_with("http:")
            {
                field.reject("a certificate is shown only over TLS; use https://");
            }
            // What a file holds is checked when the server is dialed, and costs no other.
            if url.files().next().is_none()
                && let Ok(Err(problem)) = vars.peek(&url).map(|url| server_url(url.expose_secret()))
            {
                field.reject(problem);
            }
            Some(Endpoint::Remote(Remote {
                kind: transport.flatten().unwrap_or(RemoteKind::Http),
                url,
                headers,
                auth,
            }))
        }
    }
}

fn read_variable(name: &str, field: &Field<'_>) -> Option<(String, Template)> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return field.mistake("is not a variable's name; write NAME: value");
    }
    Some((name.into(), field.parse()?))
}

pub(super) fn is_client_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CLIENT_HEADERS.contains(&name.as_str()) || name.starts_with("mcp-param-")
}

fn read_header(name: &str, field: &Field<'_>) -> Option<(HeaderName, Template)> {
    let Ok(header) = name.parse::<HeaderName>() else {
        return field.mistake("is not a header's name; use letters, digits and `-`");
    };
    if is_client_header(name) {
        return field.mistake("is set by the MCP client itself; remove it");
    }
    let value: Template = field.parse()?;
    if value.as_written().contains(['\r', '\n']) {
        return field.mistake("a header's value is one line");
    }
    if value.is_literal()
        && (secret::is_credential_name(name) || secret::find(value.as_written()).is_some())
    {
        return field.mistake("holds a credential; write ${NAME}, and set NAME in the environment or in the .env beside this file");
    }
    Some((header, value))
}
