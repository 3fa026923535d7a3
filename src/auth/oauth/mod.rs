//! OAuth 2.1 as MCP uses it: a login by a person, and then tokens that renew themselves.

mod browser;
mod device;
mod discovery;
mod logins;
mod renewal;
mod token;

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use secrecy::ExposeSecret;

pub use browser::Opening;
pub use logins::Logins;

use super::{Challenge, Error, Failure, Result, Site};
use crate::{
    config::{Grant, OAuth},
    text,
};
use discovery::Issuer;
use logins::{Login, Slot};
use token::Endpoint;

pub struct OAuthClient {
    site: Arc<Site>,
    settings: OAuth,
    slot: Slot,
    /// When it last began to replace a token that still worked.
    early_renewal: Mutex<Option<Instant>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Logout {
    NoLogin,
    Revoked,
    /// The issuer has no way to revoke them.
    OnlyDeleted,
}

impl OAuthClient {
    pub fn new(site: &Arc<Site>, settings: OAuth, logins: &Arc<Logins>) -> Result<Arc<Self>> {
        let named = [&settings.issuer, &settings.token_url, &settings.client_id]
            .map(|value| site.optional(value));
        let named: Vec<Option<String>> = named.into_iter().collect::<Result<_>>()?;
        let is_machine = settings.grant == Grant::ClientCredentials;
        let binding = serde_json::json!([site.url.as_str(), named, is_machine, settings.scopes]);
        let slot = logins.slot(&site.identity, text::digest(binding.to_string()));
        Ok(Arc::new(Self { site: site.clone(), settings, slot, early_renewal: Mutex::default() }))
    }

    /// Fails with the login that `challenge` calls for, unless no login would help.
    pub async fn heed(&self, challenge: &Challenge) -> Result<()> {
        let has_own_key = self.site.remote.has_own_key() && challenge.metadata_url.is_none();
        let (is_machine, scopes) =
            (self.settings.grant == Grant::ClientCredentials, challenge.scopes.join(" "));
        let scopes = text::clip(&scopes, 200);
        if is_machine && challenge.wants_more {
            return Err(format!(
                "it wants more scopes ({scopes}); add them to `scopes` under its `auth`"
            )
            .into());
        }
        if has_own_key || is_machine {
            return Ok(());
        }
        if !challenge.wants_more {
            return Err(Error::Login(Failure::failed("it needs a login")));
        }
        // The login that asks for them may be made by another weir.
        let held = self.slot.hold().await?;
        if let Some(mut login) = self.slot.load()? {
            add(&mut login.scopes, &[&login.tokens.scopes[..], &challenge.scopes].concat());
            held.save(&login)?;
        }
        Err(Error::Login(Failure::failed(format!("it needs a login with more scopes ({scopes})"))))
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
            (_, None) => return Err(Error::Login(Failure::failed("it needs a login"))),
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
        if let Some(login) = earlier {
            add(&mut scopes, &login.scopes);
        }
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

    pub async fn log_out(&self) -> Result<Logout> {
        let held = self.slot.hold().await?;
        let (login, is_current) =
            (self.slot.load_any(), self.slot.load().is_ok_and(|login| login.is_some()));
        let was_there = held.remove()?;
        let Some(Login { revocation_url: Some(url), endpoint, tokens, .. }) = &login else {
            return Ok(if was_there { Logout::OnlyDeleted } else { Logout::NoLogin });
        };
        // The secret in the config may by now be another issuer's.
        let settings = if is_current { self.settings.clone() } else { OAuth::default() };
        let client = Self {
            site: self.site.clone(),
            settings,
            slot: self.slot.clone(),
            early_renewal: Mutex::default(),
        };
        let token = tokens.refresh.as_ref().unwrap_or(&tokens.access).0.expose_secret();
        let problem = match client.post_as_client(endpoint, url, &[("token", token)]).await {
            Ok(answer) if answer.status.is_success() => return Ok(Logout::Revoked),
            Ok(answer) => answer.refusal("revocation"),
            Err(error) => error,
        };
        let failure = Failure::failed("its tokens are deleted here, but were not revoked");
        Err(failure.because(problem).into())
    }
}

fn add(scopes: &mut Vec<String>, more: &[String]) {
    for scope in more {
        scopes.extend((!scopes.contains(scope)).then(|| scope.clone()));
    }
}

type Granted = (Endpoint, token::Tokens);
