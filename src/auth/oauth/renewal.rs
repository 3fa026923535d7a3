//! Keeping a token fresh. A refresh token may work only once, so one weir at a time uses it, and saves what it gets.

use std::sync::Arc;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{Error, Login, OAuthClient, Result, token::Tokens};
use crate::config::Grant;

fn is_past(time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| time <= Timestamp::now())
}

impl OAuthClient {
    /// `None` without a login.
    pub async fn token(self: &Arc<Self>) -> Result<Option<SecretString>> {
        let Some(Login { tokens, .. }) = self.slot.load()? else {
            return match self.settings.grant {
                Grant::ClientCredentials => self.replace("".into()).await,
                _ => Ok(None),
            };
        };
        if !is_past(tokens.renew_at) {
            return Ok(Some(tokens.access.0));
        }
        match self.replace(tokens.access.0.clone()).await {
            Ok(None) | Err(_) if !is_past(tokens.expires) => Ok(Some(tokens.access.0)),
            newer => newer,
        }
    }

    /// A token other than `old`, or `None` if only a login can bring one. It goes on even if its caller gives up.
    pub async fn replace(self: &Arc<Self>, old: SecretString) -> Result<Option<SecretString>> {
        let own = self.clone();
        let replaced = tokio::spawn(async move { own.renew(&old).await }).await;
        let login = replaced.map_err(|error| Error::Other(error.to_string()))??;
        Ok(login.map(|login| login.tokens.access.0))
    }

    async fn renew(&self, old: &SecretString) -> Result<Option<Login>> {
        let held = self.slot.hold().await?;
        let login = match self.slot.load()? {
            Some(login)
                if login.tokens.access.0.expose_secret() != old.expose_secret()
                    && !is_past(login.tokens.expires) =>
            {
                return Ok(Some(login));
            }
            _ if self.settings.grant == Grant::ClientCredentials => {
                self.authorize(None, None).await?
            }
            None => return Ok(None),
            Some(mut login) => {
                let Some(refresh) = login.tokens.refresh.take() else { return Ok(None) };
                let fields =
                    [("grant_type", "refresh_token"), ("refresh_token", refresh.0.expose_secret())];
                let answer = self.ask_for_token(&login.endpoint, &fields).await?;
                let is_over =
                    match answer.text("error").filter(|_| !answer.status.is_server_error()) {
                        Some("invalid_grant" | "bad_refresh_token") => true,
                        Some("invalid_client") => login.endpoint.is_registered,
                        _ => false,
                    };
                if is_over {
                    return held.save(&login).map(|()| None);
                }
                let newer = Tokens::of(&answer)?;
                Login {
                    tokens: Tokens { refresh: newer.refresh.or(Some(refresh)), ..newer },
                    ..login
                }
            }
        };
        held.save(&login).map(|()| Some(login))
    }
}
