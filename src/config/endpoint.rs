//! Where a server is: a command to start, or a URL to dial.

use std::path::PathBuf;

use http::HeaderName;
use secrecy::ExposeSecret;
use url::Url;

use super::{Auth, OAuth, ServerSandbox, Template, Vars, auth, provider::http_url, sandbox};
use crate::{
    error::{Error, Result},
    text::secret,
    types::Host,
    yaml::{Field, Node, Table},
};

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

/// Checks the expanded `url` of a server.
pub fn server_url(text: &str) -> Result<Url> {
    let url = http_url(text)?;
    if url.scheme() == "http" && !Host::of(&url).is_some_and(|host| host.is_loopback()) {
        return Err(Error::usage("plain http:// is only for this machine; use https://"));
    }
    Ok(url)
}

/// The start of the entry for a URL. By custom, one that ends in `/sse` has the older transport.
pub fn url_entry(url: &str) -> Vec<(&'static str, Node)> {
    let is_sse =
        url.split('?').next().is_some_and(|path| path.trim_end_matches('/').ends_with("/sse"));
    [("url", url.into())].into_iter().chain(is_sse.then(|| ("transport", "sse".into()))).collect()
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
            for field in [headers, auth].iter().flatten() {
                field.reject("is for a server with a `url`; use `env`");
            }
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
            for field in [args, env, cwd, sandbox].iter().flatten() {
                field.reject("is for a server with a `command`; remove it");
            }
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

pub fn is_client_header(name: &str) -> bool {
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
