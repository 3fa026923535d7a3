//! Renewing tokens. A refresh token may work only once, so only one weir process uses it at a time,
//! and saves the result.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{AuthError, AuthResult, Error, Login, OAuthClient, token::Tokens};
use crate::{config::Grant, sync::Locked};

/// A token with less time left might expire on the way.
const EXPIRY_MARGIN: Duration = Duration::from_secs(2);
const EARLY_RENEWAL_INTERVAL: Duration = Duration::from_secs(30);
/// The errors by which issuers say that a refresh token will never work again. The first is the
/// standard's, the second is GitHub's, and the rest are OpenAI's.
const SPENT_REFRESH_TOKEN: [&str; 7] = [
    "invalid_grant",
    "bad_refresh_token",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
];

fn is_past(time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| time <= Timestamp::now())
}

impl OAuthClient {
    /// Returns an access token, renewed if need be, or `None` if there is no login.
    pub async fn token(self: &Arc<Self>) -> AuthResult<Option<SecretString>> {
        let Some(Login { tokens, .. }) = self.slot.load()? else {
            return match self.settings.grant {
                Grant::ClientCredentials => self.replace("".into()).await,
                _ => Ok(None),
            };
        };
        if !is_past(tokens.renew_at) {
            return Ok(Some(tokens.access.0));
        }
        if is_past(tokens.expires.and_then(|time| time.checked_sub(EXPIRY_MARGIN).ok())) {
            return self.replace(tokens.access.0).await;
        }
        // The token still works, so it is renewed in the background and a slow issuer delays
        // nothing.
        let mut last = self.early_renewal.locked();
        if last.is_none_or(|last| last.elapsed() > EARLY_RENEWAL_INTERVAL) {
            let client = self.clone();
            let old = tokens.access.0.clone();
            tokio::spawn(async move { drop(client.renew(&old).await) });
            *last = Some(Instant::now());
        }
        Ok(Some(tokens.access.0))
    }

    /// Returns a token other than `old`, or `None` if only a login can provide one. The renewal
    /// continues even if the caller stops waiting.
    pub async fn replace(self: &Arc<Self>, old: SecretString) -> AuthResult<Option<SecretString>> {
        let client = self.clone();
        let replaced = tokio::spawn(async move { client.renew(&old).await }).await;
        let login = replaced.map_err(Error::wrap)??;
        Ok(login.map(|login| login.tokens.access.0))
    }

    /// Renews the login under its lock, unless another process has already replaced `old`.
    pub(super) async fn renew(&self, old: &SecretString) -> AuthResult<Option<Login>> {
        let locked = self.slot.lock().await?;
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
                let response = self.request_token(&login.endpoint, &fields).await?;
                let is_revoked =
                    match response.error_code().filter(|_| !response.is_temporary_failure()) {
                        Some("invalid_client") => login.endpoint.is_registered,
                        Some(code) => SPENT_REFRESH_TOKEN.contains(&code),
                        None => false,
                    };
                if is_revoked {
                    return locked.save(&login).map(|()| None);
                }
                // Not every issuer reports an invalid refresh token in the standard way. So the
                // token is kept, and the user is offered a login.
                let newer = Tokens::of(&response).map_err(|error| {
                    if response.is_temporary_failure() {
                        error
                    } else {
                        AuthError::NeedsLogin(Error::wrap(error))
                    }
                })?;
                let tokens = Tokens { refresh: newer.refresh.or(Some(refresh)), ..newer };
                Login { tokens, ..login }
            }
        };
        locked.save(&login).map(|()| Some(login))
    }
}
