//! The device flow of RFC 8628: the user enters a code in any browser.

use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

use super::{
    Error, Granted, Issuer, OAuthClient, Result,
    token::{DEVICE_GRANT, Tokens},
};
use crate::{
    auth::hidden,
    egress,
    protocol::{Ask, Event},
    text,
};

const USUAL_INTERVAL: Duration = Duration::from_secs(5);
const USUAL_LIFE: Duration = Duration::from_secs(600);

impl OAuthClient {
    pub(super) async fn by_device(
        &self,
        issuer: &Issuer,
        scope: &str,
        ask: &Ask,
    ) -> Result<Granted> {
        let url = issuer
            .metadata
            .device_authorization_endpoint
            .as_ref()
            .ok_or("its issuer has no device flow; remove `grant: device`")?;
        let endpoint = self.client_at(issuer, None).await?;
        let fields =
            [("scope", scope), ("resource", endpoint.resource.as_deref().unwrap_or_default())];
        let answer = self.post_as_client(&endpoint, url, &fields).await?;
        // Google spells it in the last way.
        let page = ["verification_uri_complete", "verification_uri", "verification_url"]
            .into_iter()
            .find_map(|field| answer.text(field));
        let (Some(code), Some(user_code), Some(page)) =
            (answer.text("device_code"), answer.text("user_code"), page)
        else {
            return Err(answer.refusal("device code"));
        };
        let (code, user_code) =
            (hidden("device_code", code), text::printable_line(&text::clip(user_code, 40)));
        let text = format!("To log in to {}, open this and enter {user_code}:", self.site.name);
        ask.emit(Event::Link { text, url: self.site.discovered(page)?.url.into() });

        let ends = Instant::now() + answer.seconds("expires_in").unwrap_or(USUAL_LIFE);
        let countdown = async {
            let mut said = String::new();
            while let Some(left) = ends.checked_duration_since(Instant::now()) {
                let now = format!("{user_code}: {} left", roughly(left));
                if std::mem::replace(&mut said, now) != said {
                    ask.emit(Event::Working(said.clone()));
                }
                sleep(left.min(Duration::from_secs(1))).await;
            }
        };
        let polling = async {
            let mut interval =
                answer.seconds("interval").unwrap_or(USUAL_INTERVAL).max(Duration::from_secs(1));
            loop {
                sleep(interval).await;
                match self
                    .ask_for_token(
                        &endpoint,
                        &[("grant_type", DEVICE_GRANT), ("device_code", code.expose_secret())],
                    )
                    .await
                {
                    Ok(answer) if answer.text("error") == Some("authorization_pending") => {}
                    Ok(answer)
                        if answer.text("error") == Some("slow_down") || answer.is_passing() =>
                    {
                        interval += USUAL_INTERVAL
                    }
                    Err(Error::Egress(
                        egress::Error::Connect { .. }
                        | egress::Error::Broken { .. }
                        | egress::Error::Silent { .. },
                    )) => interval += USUAL_INTERVAL,
                    answer => return Tokens::of(&answer?),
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

/// It changes seldom, since a screen reader says each change.
fn roughly(left: Duration) -> String {
    match left.as_secs_f32().ceil() as usize {
        seconds @ ..=60 => text::count(seconds.next_multiple_of(10), "second"),
        seconds => text::count(seconds.div_ceil(60), "minute"),
    }
}
