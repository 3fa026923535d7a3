//! Proving to a remote MCP server who is calling.

mod aauth;
mod aws;
mod challenge;
mod oauth;
mod secrets;
mod site;

use std::sync::Arc;

use http::{HeaderName, Method, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};

pub use challenge::Challenge;
pub use oauth::{Logins, Logout, Opening};
pub use secrets::Secrets;
pub use site::Site;

use crate::{
    config::Auth,
    egress::{self, Identity, Request, Response},
    error::Error as Failure,
    text::mask,
};
use oauth::OAuthClient;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Only a person can mend it. The text says what is missing.
    #[error(transparent)]
    Login(Failure),
    #[error(transparent)]
    Egress(#[from] egress::Error),
    #[error(transparent)]
    Other(#[from] Failure),
}

impl From<String> for Error {
    fn from(problem: String) -> Self {
        Self::Other(Failure::failed(problem))
    }
}

impl From<&str> for Error {
    fn from(problem: &str) -> Self {
        Self::Other(Failure::failed(problem))
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Sends requests to one server with its credential.
pub struct Authenticator {
    site: Arc<Site>,
    /// Absent where the server's `headers` hold its credential.
    oauth: Option<Arc<OAuthClient>>,
    aws: aws::Keys,
    agent: aauth::Agent,
}

impl Authenticator {
    pub fn new(site: Site, logins: &Arc<Logins>) -> Result<Self> {
        let site = Arc::new(site);
        let oauth = site
            .remote
            .oauth()
            .map(|settings| OAuthClient::new(&site, settings, logins))
            .transpose()?;
        let own = Self { site, oauth, aws: aws::Keys::default(), agent: aauth::Agent::default() };
        own.site.headers()?;
        Ok(own)
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Opens no browser and asks nothing. Past a 401 the request is sent once more, if there is a newer token.
    pub async fn send(&self, request: Request) -> Result<Response> {
        let Some(oauth) = &self.oauth else { return self.send_signed(request, None).await };
        let mut token = oauth.token().await?;
        let mut response = self.send_signed(request.clone(), token.as_ref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(refused) = token.take()
            && let Some(newer) = oauth.replace(refused).await?
        {
            response = self.send_signed(request, Some(&newer)).await?;
        }
        match Challenge::of(&response) {
            Some(challenge) => oauth.heed(&challenge).await.map(|()| response),
            None => Ok(response),
        }
    }

    /// Each redirect is signed anew, and none leaves the origin.
    async fn send_signed(
        &self,
        mut request: Request,
        token: Option<&SecretString>,
    ) -> Result<Response> {
        request.headers.extend(self.site.headers()?);
        token.map(|token| set_bearer(&mut request, token)).transpose()?;
        let send = |mut hop| async move { Ok(self.sign(&mut hop).await?.send(hop).await?) };
        egress::within_origin(request, send).await
    }

    /// Returns the boundary to send it through. Files are read each time, since their content rotates.
    async fn sign(&self, request: &mut Request) -> Result<egress::Egress> {
        let site = &*self.site;
        match &site.remote.auth {
            None | Some(Auth::Oauth2(_)) => {}
            Some(Auth::Bearer(token)) => set_bearer(request, &site.secret("token", token)?)?,
            Some(Auth::Header(name, value)) => {
                set(request, name.clone(), site.secret("token", value)?.expose_secret())?
            }
            Some(Auth::SpiffeJwt { file }) => {
                set_bearer(request, &hidden("jwt_svid", &site.read(file)?))?
            }
            Some(Auth::SpiffeX509 { cert_file, key_file, bundle_file, server_id }) => {
                let (chain, key, bundle) =
                    (site.read(cert_file)?, site.read(key_file)?, site.read(bundle_file)?);
                let identity =
                    Identity::new(&chain, &key, &bundle, site.optional(server_id)?.as_deref())?;
                return Ok(site.egress.presenting(identity));
            }
            Some(Auth::Aws { region, service, profile }) => {
                let scope = aws::Scope {
                    region: site.optional(region)?,
                    service: site.text(service)?,
                    profile: site.optional(profile)?,
                };
                self.aws.sign(site, scope, request).await?
            }
            Some(Auth::Aauth { provider, key_file, enroll_token }) => {
                self.agent
                    .sign(site, &aauth::Provider { url: provider, key_file, enroll_token }, request)
                    .await?
            }
        }
        Ok(site.egress.clone())
    }

    /// `probe` is a request that the server would want a credential for. It is sent with none.
    pub async fn log_in(&self, probe: Request, opening: Opening<'_>) -> Result<()> {
        let kind = self.site.remote.auth_kind();
        let oauth = self.oauth.as_ref().ok_or(format!(
            "its credential is in the config (auth by {kind}), so it has no login"
        ))?;
        let challenge = Challenge::of(&self.send_signed(probe, None).await?);
        oauth.log_in(challenge, opening).await
    }

    /// The login is gone even if its issuer cannot be told.
    pub async fn log_out(&self) -> Result<Logout> {
        match &self.oauth {
            Some(oauth) => oauth.log_out().await,
            None => Ok(Logout::NoLogin),
        }
    }
}

/// `value` is masked wherever it turns up from now on.
fn hidden(name: &str, value: &str) -> SecretString {
    mask::remember(name, value);
    value.trim().into()
}

fn set(request: &mut Request, name: HeaderName, value: &str) -> Result<()> {
    let value = site::header_value(&name, value)?;
    request.headers.insert(name, value);
    Ok(())
}

fn set_bearer(request: &mut Request, token: &SecretString) -> Result<()> {
    match token.expose_secret().trim() {
        "" => Err("its token is empty".into()),
        token => set(
            request,
            header::AUTHORIZATION,
            &format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token)),
        ),
    }
}

fn with_body(request: Request, media_type: &'static str, body: String) -> Request {
    let mut request = Request { method: Method::POST, body: body.into(), ..request };
    request.headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
    request
}

fn with_form(request: Request, fields: &[(&str, &str)]) -> Request {
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    with_body(request, "application/x-www-form-urlencoded", form)
}

fn with_json(request: Request, body: &serde_json::Value) -> Request {
    with_body(request, "application/json", body.to_string())
}
