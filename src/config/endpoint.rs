//! Where an MCP server is: a command to start, or a URL to connect to.

use std::path::PathBuf;

use http::{HeaderName, header::AUTHORIZATION};
use secrecy::ExposeSecret;
use url::Url;

use super::{Auth, OAuth, ServerSandbox, Template, Vars, auth, provider::http_url, sandbox};
use crate::{
    error::{Error, Result},
    text::secret,
    types::Host,
    yaml::{Field, Node, Table},
};

/// The headers that the MCP client sets itself.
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

/// How weir reaches an MCP server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ServerEndpoint {
    Stdio(StdioEndpoint),
    Remote(RemoteEndpoint),
}

/// How to start a stdio server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StdioEndpoint {
    pub command: Template,
    pub args: Vec<Template>,
    pub env: Vec<(String, Template)>,
    pub cwd: Option<Template>,
    /// Absent for a server that runs outside the sandbox.
    pub sandbox: Option<ServerSandbox>,
}

impl StdioEndpoint {
    /// Returns the command and its arguments, as written.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        [&self.command].into_iter().chain(&self.args).map(Template::as_written)
    }
}

/// The address and credential of a server that weir reaches over HTTP.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RemoteEndpoint {
    pub kind: RemoteKind,
    pub url: Template,
    pub headers: Vec<(HeaderName, Template)>,
    pub auth: Option<Auth>,
    /// The identity of `mcp.aauth`, if that signs its requests for as long as it has no login.
    pub shared_identity: Option<Box<Auth>>,
}

impl RemoteEndpoint {
    /// Returns its OAuth settings, if it may use OAuth. A server with neither `auth` nor an
    /// `Authorization` header gets the defaults, in case it asks for a login.
    pub fn oauth(&self) -> Option<OAuth> {
        match &self.auth {
            Some(Auth::Oauth2(settings)) => Some(*settings.clone()),
            Some(_) => None,
            None if self.headers.iter().any(|(name, _)| name == AUTHORIZATION) => None,
            None => Some(OAuth::default()),
        }
    }

    /// Returns all of its values that may contain `${…}`.
    pub(super) fn templates(&self) -> Vec<&Template> {
        let headers = self.headers.iter().map(|(_, value)| value);
        let auth =
            self.auth.iter().chain(self.shared_identity.as_deref()).flat_map(Auth::templates);
        [&self.url].into_iter().chain(headers).chain(auth).collect()
    }

    /// Returns the files that its `auth` names.
    pub(super) fn auth_files(&self, vars: &Vars) -> Vec<PathBuf> {
        self.auth.iter().flat_map(|auth| auth.files(vars)).collect()
    }

    /// Whether its credential is in its `headers`, and it has no `auth`.
    pub fn has_credential_header(&self) -> bool {
        self.auth.is_none()
            && self.headers.iter().any(|(name, _)| secret::is_credential_name(name.as_str()))
    }

    /// Returns the word that reports use for how it authenticates.
    pub fn auth_kind(&self) -> &'static str {
        self.auth
            .as_ref()
            .or(self.shared_identity.as_deref())
            .map_or(if self.has_credential_header() { "header" } else { "none" }, Auth::kind)
    }
}

/// The transport of a remote server: streamable HTTP, or the older one with server-sent events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteKind {
    Http,
    Sse,
}

/// Parses the expanded `url` of a server. It must use HTTPS, unless it is on this machine.
pub fn server_url(text: &str) -> Result<Url> {
    let url = http_url(text)?;
    if url.scheme() == "http" && !Host::of(&url).is_some_and(|host| host.is_loopback()) {
        return Err(Error::usage("plain http:// is only for this machine; use https://"));
    }
    Ok(url)
}

/// Returns the first keys of a config entry for `url`. By convention, a URL that ends in `/sse`
/// uses the older transport.
pub fn url_entry(url: &str) -> Vec<(&'static str, Node)> {
    let mut entry = vec![("url", url.into())];
    if url.split('?').next().is_some_and(|path| path.trim_end_matches('/').ends_with("/sse")) {
        entry.push(("transport", "sse".into()));
    }
    entry
}

/// Reads the keys of an entry that say where the server is, and how to authenticate to it.
pub(super) fn read_endpoint(
    server: &Field<'_>,
    table: &mut Table<'_>,
    transport_key: &'static str,
    vars: &Vars,
) -> Option<ServerEndpoint> {
    let transports =
        [("stdio", None), ("http", Some(RemoteKind::Http)), ("sse", Some(RemoteKind::Sse))];
    let transport = table.read(transport_key, |field| field.one_of(&transports));
    let [command, args, env, cwd, sandbox, url, headers, auth] =
        ["command", "args", "env", "cwd", "sandbox", "url", "headers", "auth"]
            .map(|key| table.take(key));
    match (command, url) {
        (Some(_), Some(_)) => server.fail("has both `command` and `url`; keep one"),
        (None, None) => server.fail("needs a `command` to run or a `url` to connect to"),
        (Some(command), None) if command.as_scalar() == Some("") => {
            command.fail("is empty; name the program")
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
            let env = env.iter().flat_map(Field::entries).filter_map(read_variable).collect();
            let cwd = cwd.and_then(|field| field.parse());
            let sandbox = sandbox.map(|field| sandbox::read_for_server(&field, vars));
            Some(ServerEndpoint::Stdio(StdioEndpoint {
                command: command.parse()?,
                args,
                env,
                cwd,
                sandbox,
            }))
        }
        (None, Some(field)) => {
            if transport == Some(None) {
                server.reject("`url` goes with `transport: http` or `sse`; change `transport`, or give a `command`");
            }
            for field in [args, env, cwd, sandbox].iter().flatten() {
                field.reject("is for a server with a `command`; remove it");
            }
            let headers = headers.iter().flat_map(Field::entries);
            let headers: Vec<_> = headers.filter_map(read_server_header).collect();
            let auth = auth.and_then(|field| auth::read(&field, vars));
            if let Some(header) = auth.as_ref().and_then(Auth::header)
                && headers.iter().any(|(name, _)| *name == header)
            {
                server.reject(format!("both `auth` and `headers` set {header}; keep one"));
            }
            let url: Template = field.parse()?;
            if matches!(auth, Some(Auth::SpiffeX509 { .. }))
                && url.as_written().starts_with("http:")
            {
                field.reject("a client certificate needs TLS; use https://");
            }
            // A URL from a file is checked only on connecting, so that an error in it affects no
            // other server.
            if url.files().next().is_none()
                && let Ok(Err(problem)) =
                    vars.expand_unmasked(&url).map(|url| server_url(url.expose_secret()))
            {
                field.reject(problem);
            }
            let kind = transport.flatten().unwrap_or(RemoteKind::Http);
            Some(ServerEndpoint::Remote(RemoteEndpoint {
                kind,
                url,
                headers,
                auth,
                shared_identity: None,
            }))
        }
    }
}

fn read_variable((name, field): (&str, Field<'_>)) -> Option<(String, Template)> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return field.fail("is not a variable's name; write NAME: value");
    }
    Some((name.into(), field.parse()?))
}

/// Whether the MCP client sets this header itself, so that the config may not.
pub fn is_client_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CLIENT_HEADERS.contains(&name.as_str()) || name.starts_with("mcp-param-")
}

/// Reads one entry of a `headers` map.
pub(super) fn read_header(name: &str, field: &Field<'_>) -> Option<(HeaderName, Template)> {
    let Ok(header) = name.parse::<HeaderName>() else {
        return field.fail("is not a header's name; use letters, digits and `-`");
    };
    let value: Template = field.parse()?;
    if value.as_written().contains(['\r', '\n']) {
        return field.fail("a header's value must be one line");
    }
    Some((header, value))
}

fn read_server_header((name, field): (&str, Field<'_>)) -> Option<(HeaderName, Template)> {
    if is_client_header(name) {
        return field.fail("is set by the MCP client itself; remove it");
    }
    let (header, value) = read_header(name, &field)?;
    if value.is_literal()
        && (secret::is_credential_name(name) || secret::find(value.as_written()).is_some())
    {
        return field.fail("contains a credential; write ${NAME}, and set NAME in the environment or in the .env next to this file");
    }
    Some((header, value))
}
