//! The `auth` section of a remote MCP server or a provider.

use std::path::PathBuf;

use http::{HeaderName, header};
use secrecy::ExposeSecret;
use url::Url;

use super::{
    Template, Vars,
    endpoint::{is_client_header, server_url},
};
use crate::{
    types::Host,
    yaml::{Field, Table},
};

/// How weir authenticates to a remote server. The `auth` module carries it out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Auth {
    Bearer(Template),
    Header(HeaderName, Template),
    Oauth2(Box<OAuth>),
    Aws {
        region: Option<Template>,
        service: Template,
        profile: Option<Template>,
    },
    SpiffeJwt {
        file: Template,
    },
    SpiffeX509 {
        cert_file: Template,
        key_file: Template,
        bundle_file: Template,
        server_id: Option<Template>,
    },
    Aauth(AauthIdentity),
}

/// An AAuth identity: weir's signing key, and the agent provider that certifies it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AauthIdentity {
    pub provider: Template,
    pub key_file: Template,
    pub enroll_token: Option<Template>,
}

/// The settings of `kind: oauth2`. Whatever is absent is discovered from the server.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OAuth {
    pub grant: Grant,
    pub issuer: Option<Template>,
    pub token_url: Option<Template>,
    pub authorization_url: Option<Template>,
    pub device_authorization_url: Option<Template>,
    pub redirect_uri: Option<Url>,
    pub client_id: Option<Template>,
    pub client_secret: Option<Template>,
    pub client_auth: Option<ClientAuth>,
    pub scopes: Vec<String>,
}

/// The OAuth flow by which weir obtains its first token.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Grant {
    #[default]
    AuthorizationCode,
    Device,
    ClientCredentials,
    /// Sign in with ChatGPT, which only the `chatgpt` preset uses.
    ChatGpt,
}

/// Where the client secret goes in a token request: in a Basic header, or in the body.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    Basic,
    Body,
}

impl Auth {
    /// Returns its `kind`, as the config spells it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bearer(_) | Self::Header(..) => "static",
            Self::Oauth2(_) => "oauth2",
            Self::Aws { .. } => "aws",
            Self::SpiffeJwt { .. } | Self::SpiffeX509 { .. } => "spiffe",
            Self::Aauth(_) => "aauth",
        }
    }

    /// Returns the header that carries its credential, if an ordinary header does.
    pub(super) fn header(&self) -> Option<HeaderName> {
        match self {
            Self::Header(name, _) => Some(name.clone()),
            Self::SpiffeX509 { .. } | Self::Aauth(_) => None,
            _ => Some(header::AUTHORIZATION),
        }
    }

    /// Returns all of its values that may contain `${…}`.
    pub(super) fn templates(&self) -> Vec<&Template> {
        let others = match self {
            Self::Bearer(value) | Self::Header(_, value) => vec![value],
            Self::Oauth2(oauth) => oauth.client_id.iter().chain(&oauth.client_secret).collect(),
            Self::Aws { region, service, profile } => {
                region.iter().chain([service]).chain(profile).collect()
            }
            Self::SpiffeJwt { .. } => Vec::new(),
            Self::SpiffeX509 { server_id, .. } => server_id.iter().collect(),
            Self::Aauth(identity) => identity.enroll_token.iter().collect(),
        };
        [self.urls(), self.paths(), others].concat()
    }

    /// Returns the URLs of the other servers that it names, such as an issuer.
    pub fn urls(&self) -> Vec<&Template> {
        match self {
            Self::Oauth2(oauth) => oauth.urls().collect(),
            Self::Aauth(identity) => vec![&identity.provider],
            _ => Vec::new(),
        }
    }

    /// Returns its one value that is secret, if it has one.
    pub(super) fn secret(&self) -> Option<&Template> {
        match self {
            Self::Bearer(value) | Self::Header(_, value) => Some(value),
            Self::Oauth2(oauth) => oauth.client_secret.as_ref(),
            Self::Aauth(identity) => identity.enroll_token.as_ref(),
            Self::Aws { .. } | Self::SpiffeJwt { .. } | Self::SpiffeX509 { .. } => None,
        }
    }

    /// Returns the files that it names.
    pub(super) fn files(&self, vars: &Vars) -> Vec<PathBuf> {
        let paths = self.paths().into_iter().filter_map(|path| vars.expand_unmasked(path).ok());
        paths.map(|path| vars.path(path.expose_secret().trim())).collect()
    }

    fn paths(&self) -> Vec<&Template> {
        match self {
            Self::SpiffeJwt { file } => vec![file],
            Self::Aauth(identity) => vec![&identity.key_file],
            Self::SpiffeX509 { cert_file, key_file, bundle_file, .. } => {
                vec![cert_file, key_file, bundle_file]
            }
            _ => Vec::new(),
        }
    }
}

impl OAuth {
    /// Returns the issuer and endpoint URLs that are configured.
    pub fn urls(&self) -> impl Iterator<Item = &Template> {
        [&self.issuer, &self.token_url, &self.authorization_url, &self.device_authorization_url]
            .into_iter()
            .flatten()
    }
}

/// An `auth` section that is being read.
struct AuthSection<'a, 'b> {
    whole: &'b Field<'a>,
    table: Table<'a>,
    vars: &'b Vars,
}

/// Reads the keys of one `kind`.
type AuthKindReader = fn(&mut AuthSection<'_, '_>) -> Option<Auth>;

/// Reads an `auth` section.
pub(super) fn read(field: &Field<'_>, vars: &Vars) -> Option<Auth> {
    const KINDS: [(&str, AuthKindReader); 5] = [
        ("static", static_auth),
        ("oauth2", oauth),
        ("aws", aws),
        ("spiffe", spiffe),
        ("aauth", aauth),
    ];
    if !field.is_map() {
        return field.fail("must be a map such as {kind: oauth2}, or be left out");
    }
    let mut section = AuthSection { whole: field, table: field.table(), vars };
    let Some(kind) = section.table.take("kind") else {
        return field.fail("needs a `kind`: static, oauth2, aws, spiffe or aauth");
    };
    let auth = kind.one_of(&KINDS)?(&mut section);
    section.table.finish();
    auth
}

/// Reads `mcp.aauth`, which has the keys of `kind: aauth`.
pub(super) fn read_shared_identity(field: &Field<'_>, vars: &Vars) -> Option<Auth> {
    if !field.is_map() {
        return field.fail("must be a map with `provider` and `key_file`, or be left out");
    }
    let mut section = AuthSection { whole: field, table: field.table(), vars };
    let identity = aauth(&mut section);
    section.table.finish();
    identity
}

impl<'a> AuthSection<'a, '_> {
    fn optional(&mut self, key: &'static str) -> Option<Template> {
        self.table.read(key, Field::parse)
    }

    fn take_required(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.table.take(key).or_else(|| self.whole.fail(format!("needs `{key}`")))
    }

    fn required(&mut self, key: &'static str) -> Option<Template> {
        self.take_required(key)?.parse()
    }

    /// Reads a URL, and checks it if its variables can be expanded already.
    fn url(&self, field: &Field<'_>) -> Option<Template> {
        let url = field.parse()?;
        if let Ok(Err(problem)) =
            self.vars.expand_unmasked(&url).map(|url| server_url(url.expose_secret()))
        {
            field.reject(problem);
        }
        Some(url)
    }
}

fn static_auth(section: &mut AuthSection<'_, '_>) -> Option<Auth> {
    match ["token", "header", "value"].map(|key| section.table.take(key)) {
        [Some(token), None, None] => Some(Auth::Bearer(token.parse()?)),
        [None, Some(name), _] if name.as_scalar().is_some_and(is_client_header) => {
            name.fail("is set by the MCP client itself; name another")
        }
        [None, Some(name), Some(value)] => Some(Auth::Header(name.parse()?, value.parse()?)),
        _ => section.whole.fail("needs either `token`, or `header` and `value`"),
    }
}

fn oauth(section: &mut AuthSection<'_, '_>) -> Option<Auth> {
    let grants = [
        ("authorization_code", Grant::AuthorizationCode),
        ("device", Grant::Device),
        ("client_credentials", Grant::ClientCredentials),
    ];
    let methods = [("basic", ClientAuth::Basic), ("body", ClientAuth::Body)];
    let [issuer, token_url, authorization_url, device_authorization_url] =
        ["issuer", "token_url", "authorization_url", "device_authorization_url"]
            .map(|key| section.table.take(key).and_then(|field| section.url(&field)));
    let oauth = OAuth {
        grant: section.table.read("grant", |field| field.one_of(&grants)).unwrap_or_default(),
        issuer,
        token_url,
        authorization_url,
        device_authorization_url,
        redirect_uri: section.table.read("redirect_uri", redirect_uri),
        client_id: section.optional("client_id"),
        client_secret: section.optional("client_secret"),
        client_auth: section.table.read("client_auth", |field| field.one_of(&methods)),
        scopes: section.table.take("scopes").iter().flat_map(scopes).collect(),
    };
    if let Some(problem) = missing_keys(&oauth) {
        section.whole.reject(problem);
    }
    Some(Auth::Oauth2(oauth.into()))
}

/// Says which keys the settings still need, if any.
fn missing_keys(oauth: &OAuth) -> Option<&'static str> {
    let has_explicit_urls = oauth.issuer.is_none() && oauth.urls().next().is_some();
    Some(match oauth.grant {
        Grant::ClientCredentials if oauth.client_secret.is_none() => {
            "needs `client_id` and `client_secret`"
        }
        _ if oauth.client_id.is_none() && (has_explicit_urls || oauth.client_secret.is_some()) => {
            "needs `client_id`"
        }
        _ if oauth.client_secret.is_some() && oauth.urls().next().is_none() => {
            "needs `issuer` or `token_url`, or the server could choose who gets the `client_secret`"
        }
        _ if !has_explicit_urls => return None,
        _ if oauth.token_url.is_none() => "needs `issuer` or `token_url`",
        Grant::AuthorizationCode if oauth.authorization_url.is_none() => {
            "needs `issuer`, `authorization_url`, or another `grant`: device or client_credentials"
        }
        Grant::Device if oauth.device_authorization_url.is_none() => {
            "needs `issuer` or `device_authorization_url`"
        }
        _ => return None,
    })
}

/// Reads a list of scopes, or one string with spaces between them as OAuth writes it.
fn scopes(field: &Field<'_>) -> Vec<String> {
    let items = field.one_or_more();
    items.iter().filter_map(Field::text).flat_map(str::split_whitespace).map(String::from).collect()
}

fn redirect_uri(field: &Field<'_>) -> Option<Url> {
    let is_local = |url: &Url| Host::of(url).is_some_and(|host| host.is_loopback());
    match Url::parse(field.text()?) {
        Ok(url) if url.scheme() == "http" && url.port() != Some(0) && is_local(&url) => Some(url),
        _ => field.fail("must be a local HTTP URL, such as http://127.0.0.1:8765/callback"),
    }
}

fn aws(section: &mut AuthSection<'_, '_>) -> Option<Auth> {
    let [region, profile] = ["region", "profile"].map(|key| section.optional(key));
    Some(Auth::Aws { region, profile, service: section.required("service")? })
}

fn spiffe(section: &mut AuthSection<'_, '_>) -> Option<Auth> {
    if section.take_required("svid")?.one_of(&[("jwt", true), ("x509", false)])? {
        return Some(Auth::SpiffeJwt { file: section.required("jwt_svid_file")? });
    }
    let [cert_file, key_file, bundle_file] =
        ["cert_file", "key_file", "bundle_file"].map(|key| section.required(key));
    let server_id = section.optional("server_id");
    Some(Auth::SpiffeX509 {
        cert_file: cert_file?,
        key_file: key_file?,
        bundle_file: bundle_file?,
        server_id,
    })
}

fn aauth(section: &mut AuthSection<'_, '_>) -> Option<Auth> {
    let provider = section.take_required("provider").and_then(|field| section.url(&field));
    let key_file = section.required("key_file");
    let enroll_token = section.optional("enroll_token");
    Some(Auth::Aauth(AauthIdentity { provider: provider?, key_file: key_file?, enroll_token }))
}
