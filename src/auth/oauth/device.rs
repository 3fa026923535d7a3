//! The device flow of RFC 8628: the user enters a code in any browser.

use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

use super::{
    AuthError, AuthResult, Granted, Issuer, OAuthClient,
    token::{DEVICE_GRANT, Tokens},
};
use crate::{
    auth::masked_secret,
    egress,
    protocol::{Ask, Event},
    text,
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_LIFETIME: Duration = Duration::from_secs(600);

impl OAuthClient {
    /// Shows the user a code to enter, and polls the issuer for tokens until the code expires.
    pub(super) async fn device_flow(
        &self,
        issuer: &Issuer,
        scope: &str,
        ask: &Ask,
    ) -> AuthResult<Granted> {
        let url = issuer.metadata.device_authorization_endpoint.as_ref();
        let url = url.ok_or("its issuer has no device flow; remove `grant: device`")?;
        let endpoint = self.identify_client(issuer, None).await?;
        let fields =
            [("scope", scope), ("resource", endpoint.resource.as_deref().unwrap_or_default())];
        let response = self.post_as_client(&endpoint, url, &fields).await?;
        // Google uses the last spelling.
        let spellings = ["verification_uri_complete", "verification_uri", "verification_url"];
        let page = spellings.into_iter().find_map(|field| response.text(field));
        let (Some(code), Some(user_code), Some(page)) =
            (response.text("device_code"), response.text("user_code"), page)
        else {
            return Err(response.missing_error("device code"));
        };
        let code = masked_secret("device_code", code);
        let user_code = text::printable_line(&text::clip(user_code, 40));
        let text = format!("To log in to {}, open this and enter {user_code}:", self.context.name);
        ask.emit(Event::Link { text, url: self.context.discovered_request(page)?.url.into() });

        let deadline = Instant::now() + response.seconds("expires_in").unwrap_or(DEFAULT_LIFETIME);
        let countdown = async {
            let mut shown = String::new();
            while let Some(left) = deadline.checked_duration_since(Instant::now()) {
                let now = format!("{user_code}: {} left", rounded_time(left));
                if std::mem::replace(&mut shown, now) != shown {
                    ask.emit(Event::Working(shown.clone()));
                }
                sleep(left.min(Duration::from_secs(1))).await;
            }
        };
        let polling = async {
            let mut interval = response
                .seconds("interval")
                .unwrap_or(DEFAULT_INTERVAL)
                .max(Duration::from_secs(1));
            let fields = [("grant_type", DEVICE_GRANT), ("device_code", code.expose_secret())];
            loop {
                sleep(interval).await;
                match self.request_token(&endpoint, &fields).await {
                    Ok(response) if response.text("error") == Some("authorization_pending") => {}
                    Ok(response)
                        if response.text("error") == Some("slow_down")
                            || response.is_temporary_failure() =>
                    {
                        interval += DEFAULT_INTERVAL
                    }
                    Err(AuthError::Egress(
                        egress::EgressError::Connect { .. }
                        | egress::EgressError::Broken { .. }
                        | egress::EgressError::Silent { .. },
                    )) => interval += DEFAULT_INTERVAL,
                    response => return Tokens::of(&response?),
                }
            }
        };
        let tokens = tokio::select! {
            tokens = polling => tokens?,
            () = countdown => return Err("the code expired before it was entered".into()),
        };
        Ok((endpoint, tokens))
    }
}

/// Describes the time that is left. It is rounded so that it seldom changes, since a screen reader
/// announces each change.
fn rounded_time(left: Duration) -> String {
    match left.as_secs_f32().ceil() as usize {
        seconds @ ..=60 => text::count(seconds.next_multiple_of(10), "second"),
        seconds => text::count(seconds.div_ceil(60), "minute"),
    }
}
