//! Authenticating to remote MCP servers and to providers of models: static tokens, OAuth, AWS, SPIFFE,
//! AAuth, and commands that print a key.

mod aauth;
mod aws;
mod challenge;
mod context;
mod key_command;
mod oauth;
mod secrets;

use std::sync::Arc;

use http::{HeaderName, Method, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};

pub use challenge::Challenge;
pub use context::AuthContext;
pub use key_command::KeyCommand;
pub use oauth::{LoginStore, LoginUi, Logout};
pub use secrets::Secrets;

use crate::{
    config::Auth,
    egress::{self, EgressRequest, EgressResponse, TlsIdentity},
    error::Error,
    text::mask,
};
use oauth::OAuthClient;

/// Why a request could not be authenticated or sent.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AuthError {
    /// A person must log in. The text says what is missing.
    #[error(transparent)]
    NeedsLogin(Error),
    #[error(transparent)]
    Egress(#[from] egress::EgressError),
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<String> for AuthError {
    fn from(problem: String) -> Self {
        Self::Other(Error::failed(problem))
    }
}

impl From<&str> for AuthError {
    fn from(problem: &str) -> Self {
        Self::Other(Error::failed(problem))
    }
}

type AuthResult<T> = std::result::Result<T, AuthError>;

/// Sends requests to one remote server with its credential.
///
/// It adds the configured headers, signs each request as the server's `auth` section says, and
/// renews OAuth tokens. Only [`Self::log_in`] involves the user.
pub struct Authenticator {
    context: Arc<AuthContext>,
    /// Absent if the server authenticates in another way, such as by its `headers`.
    oauth: Option<Arc<OAuthClient>>,
    aws: aws::AwsSigner,
    aauth: aauth::AauthSigner,
}

impl Authenticator {
    /// Creates the authenticator. It fails at once if a configured header cannot be built.
    pub fn new(context: AuthContext, logins: &Arc<LoginStore>) -> AuthResult<Self> {
        let context = Arc::new(context);
        let oauth =
            context.remote.oauth().map(|settings| OAuthClient::new(&context, settings, logins));
        let oauth = oauth.transpose()?;
        context.headers()?;
        Ok(Self {
            context,
            oauth,
            aws: aws::AwsSigner::default(),
            aauth: aauth::AauthSigner::default(),
        })
    }

    /// Returns the server that it sends to.
    pub fn context(&self) -> &AuthContext {
        &self.context
    }

    /// Sends `request` with the credential. After a 401 it tries once more, if a newer token can be
    /// had. It never opens a browser or asks the user.
    pub async fn send(&self, request: EgressRequest) -> AuthResult<EgressResponse> {
        let Some(oauth) = &self.oauth else { return self.send_signed(request, None).await };
        let token = oauth.token().await?;
        let mut response = self.send_signed(request.clone(), token.as_ref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(rejected) = token
            && let Some(newer) = oauth.replace(rejected).await?
        {
            response = self.send_signed(request, Some(&newer)).await?;
        }
        if let Some(challenge) = Challenge::of(&response) {
            oauth.handle_challenge(&challenge).await?;
        }
        Ok(response)
    }

    /// Like [`Self::send`], for a server that is known to need its credential. Nothing is sent
    /// without a login, and a refusal of a fresh token is returned as it is, since another login
    /// would not help.
    pub async fn send_if_logged_in(&self, request: EgressRequest) -> AuthResult<EgressResponse> {
        let Some(oauth) = &self.oauth else { return self.send_signed(request, None).await };
        let needs_login = || AuthError::NeedsLogin(Error::failed("it needs a login"));
        let token = oauth.token().await?.ok_or_else(needs_login)?;
        let response = self.send_signed(request.clone(), Some(&token)).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let newer = oauth.replace(token).await?.ok_or_else(needs_login)?;
        self.send_signed(request, Some(&newer)).await
    }

    /// Sends `request`, and follows redirects within its origin, signing each one again.
    async fn send_signed(
        &self,
        mut request: EgressRequest,
        token: Option<&SecretString>,
    ) -> AuthResult<EgressResponse> {
        request.headers.extend(self.context.headers()?);
        if let Some(token) = token {
            set_bearer(&mut request, token)?;
        }
        let send = |mut hop| async move { Ok(self.sign(&mut hop).await?.send(hop).await?) };
        egress::send_within_origin(request, send).await
    }

    /// Applies the configured `auth` to `request`, and returns the `Egress` to send it through.
    /// Files are read each time, since their content rotates.
    async fn sign(&self, request: &mut EgressRequest) -> AuthResult<egress::Egress> {
        let context = &*self.context;
        match &context.remote.auth {
            None | Some(Auth::Oauth2(_)) => {}
            Some(Auth::Bearer(token)) => set_bearer(request, &context.secret("token", token)?)?,
            Some(Auth::Header(name, value)) => {
                set_header(request, name.clone(), context.secret("token", value)?.expose_secret())?
            }
            Some(Auth::SpiffeJwt { file }) => {
                set_bearer(request, &masked_secret("jwt_svid", &context.read(file)?))?
            }
            Some(Auth::SpiffeX509 { cert_file, key_file, bundle_file, server_id }) => {
                let (chain, key, bundle) =
                    (context.read(cert_file)?, context.read(key_file)?, context.read(bundle_file)?);
                let identity = TlsIdentity::new(
                    &chain,
                    &key,
                    &bundle,
                    context.optional(server_id)?.as_deref(),
                )?;
                return Ok(context.egress.with_identity(identity));
            }
            Some(Auth::Aws { region, service, profile }) => {
                let scope = aws::AwsScope {
                    region: context.optional(region)?,
                    service: context.text(service)?,
                    profile: context.optional(profile)?,
                };
                self.aws.sign(context, scope, request).await?
            }
            Some(Auth::Aauth { provider, key_file, enroll_token }) => {
                let provider = aauth::AgentProvider { url: provider, key_file, enroll_token };
                self.aauth.sign(context, &provider, request).await?
            }
        }
        Ok(context.egress.clone())
    }

    /// Runs an OAuth login. `probe` is a request that needs a credential. It is sent without a
    /// token, to get the server's challenge.
    pub async fn log_in(&self, probe: EgressRequest, ui: LoginUi<'_>) -> AuthResult<()> {
        let kind = self.context.remote.auth_kind();
        let problem =
            format!("its credential is in the config (auth by {kind}), so it has no login");
        let oauth = self.oauth.as_ref().ok_or(problem)?;
        if oauth.is_for_chatgpt() {
            return oauth.log_in_to_chatgpt(ui).await;
        }
        let challenge = Challenge::of(&self.send_signed(probe, None).await?);
        oauth.log_in(challenge, ui).await
    }

    /// Deletes the stored login and revokes its tokens. The login is deleted even if its issuer
    /// cannot be reached.
    pub async fn log_out(&self) -> AuthResult<Logout> {
        match &self.oauth {
            Some(oauth) => oauth.log_out().await,
            None => Ok(Logout::NoLogin),
        }
    }
}

/// Wraps `value` as a secret, and masks it in all output from now on.
fn masked_secret(name: &str, value: &str) -> SecretString {
    mask::remember(name, value);
    value.trim().into()
}

fn set_header(request: &mut EgressRequest, name: HeaderName, value: &str) -> AuthResult<()> {
    let value = context::header_value(&name, value)?;
    request.headers.insert(name, value);
    Ok(())
}

fn set_bearer(request: &mut EgressRequest, token: &SecretString) -> AuthResult<()> {
    let token = token.expose_secret().trim();
    if token.is_empty() {
        return Err("its token is empty".into());
    }
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    set_header(request, header::AUTHORIZATION, &format!("Bearer {token}"))
}

fn with_body(request: EgressRequest, media_type: &'static str, body: String) -> EgressRequest {
    let mut request = EgressRequest { method: Method::POST, body: body.into(), ..request };
    request.headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
    request
}

fn with_form(request: EgressRequest, fields: &[(&str, &str)]) -> EgressRequest {
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    with_body(request, "application/x-www-form-urlencoded", form)
}

fn with_json(request: EgressRequest, body: &serde_json::Value) -> EgressRequest {
    with_body(request, "application/json", body.to_string())
}
