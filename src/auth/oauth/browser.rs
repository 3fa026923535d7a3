//! The authorization code flow, with PKCE. The code comes to a listener on loopback, or is pasted.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::StatusCode;
use secrecy::ExposeSecret;
use tokio::{net::TcpListener, time::timeout};
use url::Url;

use super::{Failure, Granted, Issuer, OAuthClient, Result, token::Tokens};
use crate::{
    auth::hidden,
    egress::inbound,
    protocol::{Ask, Choice, Chosen, Event, Typing},
    sandbox, text,
    types::Host,
};

const PATIENCE: Duration = Duration::from_secs(600);

/// How the user is reached.
#[derive(Clone, Copy)]
pub struct Opening<'a> {
    pub ask: &'a Ask,
    pub opens_browser: bool,
}

type Redirect = HashMap<String, String>;

impl OAuthClient {
    pub(super) async fn by_browser(
        &self,
        issuer: &Issuer,
        scope: &str,
        opening: Opening<'_>,
    ) -> Result<Granted> {
        let metadata = &issuer.metadata;
        let page = metadata
            .authorization_endpoint
            .as_ref()
            .ok_or("its issuer has no authorization endpoint; try `grant: device`")?;
        let mut page = self.site.discovered(page)?.url;
        let methods = &metadata.code_challenge_methods_supported;
        // Some issuers have PKCE and do not say so, and a user who names one vouches for it.
        let is_vouched_for = methods.is_empty() && self.settings.urls().next().is_some();
        if !is_vouched_for && !methods.iter().any(|method| method == "S256") {
            return Err("its issuer does not offer PKCE with S256; if it has that, name it as `issuer` under `auth`".into());
        }
        let (listener, redirect_uri) = self.listen().await?;
        let endpoint = self.client_at(issuer, Some(&redirect_uri)).await?;
        let (state, verifier) = (unguessable(), hidden("verifier", &unguessable()));
        let challenge = BASE64.encode(digest(&SHA256, verifier.expose_secret().as_bytes()));
        // OpenID Connect ignores offline_access unless consent is asked for.
        let prompt =
            if scope.split(' ').any(|scope| scope == "offline_access") { "consent" } else { "" };
        let fields = [
            ("response_type", "code"),
            ("client_id", &endpoint.client_id),
            ("redirect_uri", &redirect_uri),
            ("scope", scope),
            ("prompt", prompt),
            ("resource", endpoint.resource.as_deref().unwrap_or_default()),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        page.query_pairs_mut().extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()));

        let Opening { ask, opens_browser } = opening;
        let is_opened = opens_browser && sandbox::browse(&page);
        let what = if is_opened { "If no browser opens, open this" } else { "Open this" };
        ask.emit(Event::Link {
            text: format!("{what} to log in to {}:", self.site.name),
            url: page.into(),
        });
        let redirect = async {
            tokio::select! {
                redirect = visited(&listener, &state) => Ok(redirect),
                redirect = pasted(ask, &state), if ask.is_attended() => redirect,
            }
        };
        let redirect = timeout(PATIENCE, redirect)
            .await
            .map_err(|_| "nobody logged in within 10 minutes")??;
        drop(listener);

        let code = hidden("code", code_of(&redirect, issuer)?);
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code.expose_secret()),
            ("code_verifier", verifier.expose_secret()),
            ("redirect_uri", &redirect_uri),
        ];
        let tokens = Tokens::of(&self.ask_for_token(&endpoint, &fields).await?)?;
        Ok((endpoint, tokens))
    }

    async fn listen(&self) -> Result<(TcpListener, String)> {
        let fixed = self.settings.redirect_uri.as_ref();
        let host = fixed.and_then(Host::of);
        let address = host.as_ref().and_then(Host::address).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let failed = |error| Failure::failed("weir cannot listen for the redirect").because(error);
        let listener = TcpListener::bind((address, host.map_or(0, |host| host.port())))
            .await
            .map_err(failed)?;
        let own = format!("http://{}/callback", listener.local_addr().map_err(failed)?);
        Ok((listener, fixed.map_or(own, Url::to_string)))
    }
}

fn unguessable() -> String {
    BASE64.encode(text::random::<32>())
}

/// RFC 9207: an answer from another issuer is believed in nothing, not even its error.
fn code_of<'a>(redirect: &'a Redirect, issuer: &Issuer) -> Result<&'a str> {
    let metadata = &issuer.metadata;
    match (redirect.get("iss"), &metadata.issuer) {
        (Some(named), Some(own)) if named != own => {
            return Err("the answer came from another issuer".into());
        }
        (None, _) if metadata.authorization_response_iss_parameter_supported => {
            return Err("the answer does not name its issuer, which said that it would".into());
        }
        _ => {}
    }
    let said = ["error", "error_description"].into_iter().filter_map(|field| redirect.get(field));
    let said: String = said.map(|text| format!(": {}", text::clip(text, 200))).collect();
    Ok(redirect.get("code").ok_or(format!("the issuer gave no code{said}"))?)
}

/// The parameters of `address`, if it answers this login.
fn redirect_in(address: &str, state: &str) -> Option<Redirect> {
    let query = address.trim().split('#').next()?.split_once('?')?.1;
    let redirect: Redirect = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    (redirect.get("state")? == state).then_some(redirect)
}

async fn pasted(ask: &Ask, state: &str) -> Result<Redirect> {
    let mut message = "If the browser is on another machine, it ends on a page that does not load. Paste that page's address here.";
    loop {
        let choice = Choice {
            title: "waiting for the browser",
            message: message.into(),
            options: Vec::new(),
            typing: Typing::Secret,
        };
        let Some(Chosen::Text(address)) = ask.choose(choice).await else {
            return Err("it was cancelled".into());
        };
        match redirect_in(&address, state) {
            Some(redirect) => return Ok(redirect),
            None => message = "That is not the address that this login ended on. Paste all of it.",
        }
    }
}

/// Browsers open connections that they never use, and any page can send one here, so only the right one counts.
async fn visited(listener: &TcpListener, state: &str) -> Redirect {
    let answer = |request: http::Request<_>| async move {
        let redirect = redirect_in(&request.uri().to_string(), state);
        let (status, page) = match redirect {
            Some(_) => (StatusCode::OK, "You can close this page, and go back to weir."),
            None => (StatusCode::NOT_FOUND, "This is not the login that weir waits for."),
        };
        (inbound::respond(status, "text/plain", page.into()), redirect)
    };
    inbound::answer_until(listener, answer).await
}
