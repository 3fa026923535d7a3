//! A server's `auth` section.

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
    Aauth {
        provider: Template,
        key_file: Template,
        enroll_token: Option<Template>,
    },
}

/// What is absent is discovered.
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Grant {
    #[default]
    AuthorizationCode,
    Device,
    ClientCredentials,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    Basic,
    Body,
}

impl Auth {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bearer(_) | Self::Header(..) => "static",
            Self::Oauth2(_) => "oauth2",
            Self::Aws { .. } => "aws",
            Self::SpiffeJwt { .. } | Self::SpiffeX509 { .. } => "spiffe",
            Self::Aauth { .. } => "aauth",
        }
    }

    /// The header that carries its credential, where an ordinary one does.
    pub(super) fn header(&self) -> Option<HeaderName> {
        match self {
            Self::Header(name, _) => Some(name.clone()),
            Self::SpiffeX509 { .. } | Self::Aauth { .. } => None,
            _ => Some(header::AUTHORIZATION),
        }
    }

    pub(super) fn templates(&self) -> Vec<&Template> {
        let others = match self {
            Self::Bearer(value) | Self::Header(_, value) => vec![value],
            Self::Oauth2(oauth) => oauth.client_id.iter().chain(&oauth.client_secret).collect(),
            Self::Aws { region, service, profile } => {
                region.iter().chain([service]).chain(profile).collect()
            }
            Self::SpiffeJwt { .. } => Vec::new(),
            Self::SpiffeX509 { server_id, .. } => server_id.iter().collect(),
            Self::Aauth { enroll_token, .. } => enroll_token.iter().collect(),
        };
        [self.urls(), self.paths(), others].concat()
    }

    /// The other servers that it names.
    pub fn urls(&self) -> Vec<&Template> {
        match self {
            Self::Oauth2(oauth) => oauth.urls().collect(),
            Self::Aauth { provider, .. } => vec![provider],
            _ => Vec::new(),
        }
    }

    /// The files that it names.
    pub(super) fn paths(&self) -> Vec<&Template> {
        match self {
            Self::SpiffeJwt { file } | Self::Aauth { key_file: file, .. } => vec![file],
            Self::SpiffeX509 { cert_file, key_file, bundle_file, .. } => {
                vec![cert_file, key_file, bundle_file]
            }
            _ => Vec::new(),
        }
    }
}

impl OAuth {
    pub fn urls(&self) -> impl Iterator<Item = &Template> {
        [&self.issuer, &self.token_url, &self.authorization_url, &self.device_authorization_url]
            .into_iter()
            .flatten()
    }
}

struct Section<'a, 'b> {
    whole: &'b Field<'a>,
    table: Table<'a>,
    vars: &'b Vars,
}

type Reader = fn(&mut Section<'_, '_>) -> Option<Auth>;

pub(super) fn read(field: &Field<'_>, vars: &Vars) -> Option<Auth> {
    const KINDS: [(&str, Reader); 5] =
        [("static", fixed), ("oauth2", oauth), ("aws", aws), ("spiffe", spiffe), ("aauth", aauth)];
    if !field.is_map() {
        return field.mistake("write such as {kind: oauth2}, or leave `auth` out");
    }
    let mut section = Section { whole: field, table: field.table(), vars };
    let kind = section
        .table
        .take("kind")
        .or_else(|| field.mistake("needs a `kind`: static, oauth2, aws, spiffe or aauth"))?;
    let auth = kind.word(&KINDS)?(&mut section);
    section.table.finish();
    auth
}

impl<'a> Section<'a, '_> {
    fn optional(&mut self, key: &'static str) -> Option<Template> {
        self.table.read(key, Field::parse)
    }

    fn take_needed(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.table.take(key).or_else(|| self.whole.mistake(format!("needs `{key}`")))
    }

    fn needed(&mut self, key: &'static str) -> Option<Template> {
        self.take_needed(key)?.parse()
    }

    fn url(&self, field: &Field<'_>) -> Option<Template> {
        let url = field.parse()?;
        if let Ok(Err(problem)) = self.vars.peek(&url).map(|url| server_url(url.expose_secret())) {
            field.reject(problem);
        }
        Some(url)
    }
}

fn fixed(section: &mut Section<'_, '_>) -> Option<Auth> {
    match ["token", "header", "value"].map(|key| section.table.take(key)) {
        [Some(token), None, None] => Some(Auth::Bearer(token.parse()?)),
        [None, Some(name), _] if name.as_scalar().is_some_and(is_client_header) => {
            name.mistake("is set by the MCP client itself; name another")
        }
        [None, Some(name), Some(value)] => Some(Auth::Header(name.parse()?, value.parse()?)),
        _ => section.whole.mistake("needs either `token`, or `header` and `value`"),
    }
}

fn oauth(section: &mut Section<'_, '_>) -> Option<Auth> {
    let grants = [
        ("authorization_code", Grant::AuthorizationCode),
        ("device", Grant::Device),
        ("client_credentials", Grant::ClientCredentials),
    ];
    let ways = [("basic", ClientAuth::Basic), ("body", ClientAuth::Body)];
    let [issuer, token_url, authorization_url, device_authorization_url] =
        ["issuer", "token_url", "authorization_url", "device_authorization_url"]
            .map(|key| section.table.take(key).and_then(|field| section.url(&field)));
    let oauth = OAuth {
        grant: section.table.read("grant", |field| field.word(&grants)).unwrap_or_default(),
        issuer,
        token_url,
        authorization_url,
        device_authorization_url,
        redirect_uri: section.table.read("redirect_uri", redirect_uri),
        client_id: section.optional("client_id"),
        client_secret: section.optional("client_secret"),
        client_auth: section.table.read("client_auth", |field| field.word(&ways)),
        scopes: section.table.take("scopes").iter().flat_map(scopes).collect(),
    };
    if let Some(lack) = lack(&oauth) {
        section.whole.reject(lack);
    }
    Some(Auth::Oauth2(oauth.into()))
}

fn lack(oauth: &OAuth) -> Option<&'static str> {
    let is_by_hand = oauth.issuer.is_none() && oauth.urls().next().is_some();
    Some(match oauth.grant {
        Grant::ClientCredentials if oauth.client_secret.is_none() => {
            "needs `client_id` and `client_secret`"
        }
        _ if oauth.client_id.is_none() && (is_by_hand || oauth.client_secret.is_some()) => {
            "needs `client_id`"
        }
        _ if oauth.client_secret.is_some() && oauth.urls().next().is_none() => {
            "needs `issuer` or `token_url`, or the server could choose who gets the `client_secret`"
        }
        _ if !is_by_hand => return None,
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

/// A list, or one text with spaces as OAuth writes it.
fn scopes(field: &Field<'_>) -> Vec<String> {
    field
        .one_or_more()
        .iter()
        .filter_map(Field::text)
        .flat_map(str::split_whitespace)
        .map(String::from)
        .collect()
}

fn redirect_uri(field: &Field<'_>) -> Option<Url> {
    let url = Url::parse(field.text()?).ok();
    url.filter(|url| {
        url.scheme() == "http"
            && url.port() != Some(0)
            && Host::of(url).is_some_and(|host| host.is_loopback())
    })
    .or_else(|| {
        field.mistake("is where weir listens; write such as http://127.0.0.1:8765/callback")
    })
}

fn aws(section: &mut Section<'_, '_>) -> Option<Auth> {
    let (region, profile) = (section.optional("region"), section.optional("profile"));
    Some(Auth::Aws { region, profile, service: section.needed("service")? })
}

fn spiffe(section: &mut Section<'_, '_>) -> Option<Auth> {
    if section.take_needed("svid")?.word(&[("jwt", true), ("x509", false)])? {
        return Some(Auth::SpiffeJwt { file: section.needed("jwt_svid_file")? });
    }
    let [cert_file, key_file, bundle_file] =
        ["cert_file", "key_file", "bundle_file"].map(|key| section.needed(key));
    let server_id = section.optional("server_id");
    Some(Auth::SpiffeX509 {
        cert_file: cert_file?,
        key_file: key_file?,
        bundle_file: bundle_file?,
        server_id,
    })
}

fn aauth(section: &mut Section<'_, '_>) -> Option<Auth> {
    let provider = section.take_needed("provider").and_then(|field| section.url(&field));
    let (key_file, enroll_token) = (section.needed("key_file"), section.optional("enroll_token"));
    Some(Auth::Aauth { provider: provider?, key_file: key_file?, enroll_token })
}
