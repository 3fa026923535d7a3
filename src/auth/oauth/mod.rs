//! OAuth 2.1 as MCP uses it: a login by a person, and then tokens that renew themselves.

mod browser;
mod device;
mod discovery;
mod logins;
mod renewal;
mod token;

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

pub use browser::Opening;
pub use logins::Logins;

use super::{Challenge, Error, Result, Site};
use crate::{
    config::{Grant, OAuth},
    text::{self, secret::is_credential_name},
};
use discovery::Issuer;
use logins::{Login, Slot};
use token::Endpoint;

pub struct OAuthClient {
    site: Arc<Site>,
    settings: OAuth,
    slot: Slot,
}

impl OAuthClient {
    pub fn new(site: &Arc<Site>, settings: OAuth, logins: &Arc<Logins>) -> Result<Arc<Self>> {
        let named = [&settings.issuer, &settings.token_url, &settings.client_id]
            .map(|value| site.optional(value));
        let named: Vec<Option<String>> = named.into_iter().collect::<Result<_>>()?;
        let is_machine = settings.grant == Grant::ClientCredentials;
        let binding = serde_json::json!([site.url.as_str(), named, is_machine, settings.scopes]);
        let slot = logins.slot(&site.identity, text::digest(binding.to_string()));
        Ok(Arc::new(Self { site: site.clone(), settings, slot }))
    }

    /// Fails with the login that `challenge` calls for, unless no login would help.
    pub async fn heed(&self, challenge: &Challenge) -> Result<()> {
        let remote = &self.site.remote;
        let has_own_key = remote.auth.is_none()
            && challenge.metadata_url.is_none()
            && remote.headers.iter().any(|(name, _)| is_credential_name(name.as_str()));
        if has_own_key || self.settings.grant == Grant::ClientCredentials {
            return Ok(());
        }
        if !challenge.wants_more {
            return Err(Error::Login("it needs a login".into()));
        }
        // The login that asks for them may be made by another weir.
        let held = self.slot.hold().await?;
        if let Some(mut login) = self.slot.load()? {
            add(&mut login.scopes, &challenge.scopes);
            held.save(&login)?;
        }
        let scopes = text::clip(&challenge.scopes.join(" "), 200).into_owned();
        Err(Error::Login(format!("it needs a login with more scopes ({scopes})")))
    }

    pub async fn log_in(&self, challenge: Option<Challenge>, opening: Opening<'_>) -> Result<()> {
        let login = self.authorize(challenge, Some(opening)).await?;
        self.slot.hold().await?.save(&login)
    }

    async fn authorize(
        &self,
        challenge: Option<Challenge>,
        opening: Option<Opening<'_>>,
    ) -> Result<Login> {
        let issuer = self.discover(challenge.as_ref()).await?;
        let scopes = self.scopes(&issuer, &challenge.unwrap_or_default());
        let (endpoint, tokens) = match (self.settings.grant, opening) {
            (Grant::ClientCredentials, _) => {
                let (endpoint, scope) = (self.client_at(&issuer, None).await?, scopes.join(" "));
                let fields = [("grant_type", "client_credentials"), ("scope", &scope)];
                let tokens = token::Tokens::of(&self.ask_for_token(&endpoint, &fields).await?)?;
                (endpoint, tokens)
            }
            (Grant::AuthorizationCode, Some(opening)) => {
                self.by_browser(&issuer, &scopes.join(" "), opening).await?
            }
            (Grant::Device, Some(opening)) => {
                self.by_device(&issuer, &scopes.join(" "), opening.ask).await?
            }
            (_, None) => return Err(Error::Login("it needs a login".into())),
        };
        Ok(Login {
            id: text::nonce(),
            endpoint,
            revocation_url: issuer.metadata.revocation_endpoint,
            scopes,
            tokens,
        })
    }

    /// The least that will do, and with it all that an earlier login had or was found to lack.
    fn scopes(&self, issuer: &Issuer, challenge: &Challenge) -> Vec<String> {
        let mut choices =
            [&self.settings.scopes, &challenge.scopes, &issuer.resource_scopes].into_iter();
        let mut scopes = choices.find(|scopes| !scopes.is_empty()).cloned().unwrap_or_default();
        let earlier = self.slot.load().ok().flatten();
        let earlier = earlier
            .filter(|login| issuer.metadata.token_endpoint.as_ref() == Some(&login.endpoint.url));
        earlier.inspect(|login| add(&mut scopes, &login.scopes));
        // Alone, it would take the place of the issuer's default scopes.
        let offline = ["offline_access".to_owned()];
        if self.settings.grant != Grant::ClientCredentials
            && !scopes.is_empty()
            && issuer.metadata.scopes_supported.contains(&offline[0])
        {
            add(&mut scopes, &offline);
        }
        scopes
    }

    pub async fn log_out(&self) -> Result<bool> {
        let held = self.slot.hold().await?;
        let login = self.slot.load().ok().flatten();
        let was_there = held.remove()?;
        if let Some(Login { revocation_url: Some(url), endpoint, tokens, .. }) = &login {
            let token: &SecretString = &tokens.refresh.as_ref().unwrap_or(&tokens.access).0;
            let told =
                self.post_as_client(endpoint, url, &[("token", token.expose_secret())]).await;
            told.and_then(|answer| {
                answer.status.is_success().then_some(()).ok_or_else(|| answer.refusal("revocation"))
            })
            .map_err(|error| {
                format!("its tokens are deleted here, but were not revoked: {error}")
            })?;
        }
        Ok(was_there)
    }
}

fn add(scopes: &mut Vec<String>, more: &[String]) {
    for scope in more {
        scopes.extend((!scopes.contains(scope)).then(|| scope.clone()));
    }
}

type Granted = (Endpoint, token::Tokens);
