//! The `mcp` section.

use std::{sync::Arc, time::Duration};

use http::HeaderName;
use secrecy::ExposeSecret;
use url::Url;

use super::{
    Host, NamePattern, ServerSandbox, Template, Vars,
    provider::http_url,
    reader::{Field, Table},
    sandbox,
};
use crate::{
    event::Tier,
    text::{self, secret},
};

/// Leaves room for a tool's name within the 64 characters that providers allow.
const LONGEST_NAME: usize = 40;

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
    /// A project's servers have the project's variables.
    pub vars: Arc<Vars>,
    pub is_from_project: bool,
    pub endpoint: Endpoint,
    pub enabled: bool,
    pub required: bool,
    pub risk: Vec<(NamePattern, Tier)>,
    pub connect_timeout: Duration,
    /// Bounds silence: progress restarts it.
    pub call_timeout: Duration,
    pub max_call_time: Duration,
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteKind {
    Http,
    Sse,
}

impl Server {
    /// The tier that the user declared for the tool of this name.
    pub fn tier(&self, tool: &str) -> Tier {
        let matching = self.risk.iter().filter(|(pattern, _)| pattern.matches(tool));
        matching
            .max_by_key(|(pattern, _)| pattern.specificity())
            .map_or(Tier::Destructive, |&(_, tier)| tier)
    }

    /// Absent for a stdio server.
    pub fn host(&self) -> Option<Host> {
        let Endpoint::Remote(remote) = &self.endpoint else { return None };
        Host::of(&self.vars.peek(&remote.url).ok()?.expose_secret().parse().ok()?)
    }

    /// A server is known by its command and arguments, or by its URL and where that leads.
    pub fn identity(&self) -> String {
        let written: Vec<&str> = match &self.endpoint {
            Endpoint::Stdio(launch) => launch.words().collect(),
            Endpoint::Remote(remote) => vec![remote.url.as_written()],
        };
        // One project's `./server` is not another's.
        let project = self.is_from_project.then(|| self.vars.folder().to_string_lossy());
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
            Endpoint::Remote(Remote { url, headers, .. }) => {
                [url].into_iter().chain(headers.iter().map(|(_, value)| value)).collect()
            }
        }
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

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    connect_timeout: Duration,
    call_timeout: Duration,
    max_call_time: Duration,
}

pub(super) fn read_all(field: Option<Field<'_>>, vars: &Arc<Vars>) -> (Vec<Server>, Timeouts) {
    let mut table = Table::of(field);
    let mut timeout =
        |key, seconds| table.read(key, Field::timeout).unwrap_or(Duration::from_secs(seconds));
    let defaults = Timeouts {
        connect_timeout: timeout("connect_timeout", 20),
        call_timeout: timeout("call_timeout", 60),
        max_call_time: timeout("max_call_time", 600),
    };
    let entries = table.take("servers").iter().flat_map(Field::entries).collect::<Vec<_>>();
    table.finish(&["review"]);
    (
        entries
            .iter()
            .filter_map(|(name, field)| read(name, field, "transport", defaults, vars))
            .collect(),
        defaults,
    )
}

/// `transport_key` is `type` in a `.mcp.json`.
pub(super) fn read(
    name: &str,
    field: &Field<'_>,
    transport_key: &'static str,
    defaults: Timeouts,
    vars: &Arc<Vars>,
) -> Option<Server> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
        field.reject(format!(
            "a server's name is up to {LONGEST_NAME} letters, digits, `-` and `_`; rename it"
        ));
    }
    let mut table = field.table();
    let endpoint = read_endpoint(field, &mut table, transport_key, vars);
    let enabled = table.read("enabled", Field::flag).unwrap_or(true);
    let required = table.read("required", Field::flag).unwrap_or(false);
    let risk = table.take("risk").map(|field| read_risk(&field)).unwrap_or_default();
    let connect_timeout =
        table.read("connect_timeout", Field::timeout).unwrap_or(defaults.connect_timeout);
    let call_timeout = table.read("call_timeout", Field::timeout).unwrap_or(defaults.call_timeout);
    table.finish(&[
        "allow", "exclude", "tags", "notes", "review", "ns", "auth", "service", "projects",
    ]);
    let max_call_time = defaults.max_call_time;
    Some(Server {
        name: name.into(),
        vars: vars.clone(),
        is_from_project: false,
        endpoint: endpoint?,
        enabled,
        required,
        risk,
        connect_timeout,
        call_timeout,
        max_call_time,
    })
}

fn read_endpoint(
    server: &Field<'_>,
    table: &mut Table<'_>,
    transport_key: &'static str,
    vars: &Vars,
) -> Option<Endpoint> {
    let transports =
        [("stdio", None), ("http", Some(RemoteKind::Http)), ("sse", Some(RemoteKind::Sse))];
    let transport = table.read(transport_key, |field| field.word(&transports));
    let [command, args, env, cwd, sandbox, url, headers] =
        ["command", "args", "env", "cwd", "sandbox", "url", "headers"].map(|key| table.take(key));
    match (command, url) {
        (Some(_), Some(_)) => server.mistake("has both `command` and `url`; keep one"),
        (None, None) => server.mistake("needs a `command` to run or a `url` to dial"),
        (Some(command), None) => {
            if let Some(Some(_)) = transport {
                server.reject(
                    "`command` goes with `transport: stdio`; remove `transport`, or give a `url`",
                );
            }
            headers.inspect(|field| field.reject("is for a server with a `url`; use `env`"));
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
            let headers = headers
                .iter()
                .flat_map(Field::entries)
                .filter_map(|(name, value)| read_header(name, &value))
                .collect();
            let url: Template = field.parse()?;
            if let Ok(Err(problem)) = vars.peek(&url).map(|url| server_url(url.expose_secret())) {
                field.reject(problem);
            }
            Some(Endpoint::Remote(Remote {
                kind: transport.flatten().unwrap_or(RemoteKind::Http),
                url,
                headers,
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

fn read_header(name: &str, field: &Field<'_>) -> Option<(HeaderName, Template)> {
    let Ok(header) = name.parse::<HeaderName>() else {
        return field.mistake("is not a header's name; use letters, digits and `-`");
    };
    if CLIENT_HEADERS.contains(&header.as_str()) || header.as_str().starts_with("mcp-param-") {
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

/// A tier that cannot be read is the strictest one, so it is only a warning.
fn read_risk(field: &Field<'_>) -> Vec<(NamePattern, Tier)> {
    let tier = |field: &Field<'_>| {
        field
            .as_scalar()
            .ok_or_else(|| "not a tier".to_owned())
            .and_then(str::parse)
            .unwrap_or_else(|problem| {
                field.warn(format!("treated as destructive: {problem}"));
                Tier::Destructive
            })
    };
    if !field.is_map() {
        return vec![(NamePattern::Prefix(String::new()), tier(field))];
    }
    let entry = |(pattern, field): (&str, Field<'_>)| {
        pattern.parse().map_or_else(
            |problem: String| field.mistake(problem),
            |pattern| Some((pattern, tier(&field))),
        )
    };
    field.entries().into_iter().filter_map(entry).collect()
}
