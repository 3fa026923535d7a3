//! Keeping a token fresh. A refresh token may work only once, so one weir at a time uses it, and saves what it gets.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{Error, Failure, Login, OAuthClient, Result, token::Tokens};
use crate::{config::Grant, sync::Locked};

/// A token with less time left might expire on the way.
const IN_FLIGHT: Duration = Duration::from_secs(2);
const BETWEEN_EARLY_RENEWALS: Duration = Duration::from_secs(30);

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
        if is_past(tokens.expires.and_then(|time| time.checked_sub(IN_FLIGHT).ok())) {
            return self.replace(tokens.access.0).await;
        }
        // The token still works, so a slow issuer need hold nothing up.
        let mut last = self.early_renewal.locked();
        if last.is_none_or(|last| last.elapsed() > BETWEEN_EARLY_RENEWALS) {
            let (own, old) = (self.clone(), tokens.access.0.clone());
            tokio::spawn(async move { drop(own.renew(&old).await) });
            *last = Some(Instant::now());
        }
        Ok(Some(tokens.access.0))
    }

    /// A token other than `old`, or `None` if only a login can bring one. It goes on even if its caller gives up.
    pub async fn replace(self: &Arc<Self>, old: SecretString) -> Result<Option<SecretString>> {
        let own = self.clone();
        let replaced = tokio::spawn(async move { own.renew(&old).await }).await;
        let login = replaced.map_err(Failure::wrap)??;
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
                let is_over = match answer.text("error").filter(|_| !answer.is_passing()) {
                    Some("invalid_grant" | "bad_refresh_token") => true,
                    Some("invalid_client") => login.endpoint.is_registered,
                    _ => false,
                };
                if is_over {
                    return held.save(&login).map(|()| None);
                }
                // Not every issuer has the standard word for a dead token, so this one is kept, and a login offered.
                let newer = Tokens::of(&answer).map_err(|error| {
                    if answer.is_passing() { error } else { Error::Login(Failure::wrap(error)) }
                })?;
                Login {
                    tokens: Tokens { refresh: newer.refresh.or(Some(refresh)), ..newer },
                    ..login
                }
            }
        };
        held.save(&login).map(|()| Some(login))
    }
}
