//! The authorization code flow, with PKCE. The code arrives at a listener on loopback, or the user
//! pastes it.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::StatusCode;
use secrecy::ExposeSecret;
use tokio::{net::TcpListener, time::timeout};
use url::Url;

use super::{AuthResult, Error, Granted, Issuer, OAuthClient, token::Tokens};
use crate::{
    auth::masked_secret,
    egress::inbound,
    protocol::{Ask, Choice, Chosen, Event, TypingMode},
    sandbox, text,
    types::Host,
};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

/// How a login reaches the user.
#[derive(Clone, Copy)]
pub struct LoginUi<'a> {
    pub ask: &'a Ask,
    pub opens_browser: bool,
}

/// The query parameters with which the issuer sends the browser back to weir.
type RedirectParameters = HashMap<String, String>;

impl OAuthClient {
    /// Shows the issuer's login page to the user, and exchanges the resulting code for tokens.
    pub(super) async fn browser_flow(
        &self,
        issuer: &Issuer,
        scope: &str,
        ui: LoginUi<'_>,
    ) -> AuthResult<Granted> {
        let metadata = &issuer.metadata;
        let page = metadata.authorization_endpoint.as_ref();
        let page = page.ok_or("its issuer has no authorization endpoint; try `grant: device`")?;
        let mut page = self.context.discovered_request(page)?.url;
        let methods = &metadata.code_challenge_methods_supported;
        // Some issuers support PKCE and do not say so. It is assumed of one that the user has
        // configured.
        let is_pkce_assumed = methods.is_empty() && self.settings.urls().next().is_some();
        if !is_pkce_assumed && !methods.iter().any(|method| method == "S256") {
            return Err("its issuer does not offer PKCE with S256; if it does support that, name it as `issuer` under `auth`".into());
        }
        let (listener, redirect_uri) = self.listen().await?;
        let endpoint = self.identify_client(issuer, Some(&redirect_uri)).await?;
        let (state, verifier) = (random_token(), masked_secret("verifier", &random_token()));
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

        let LoginUi { ask, opens_browser } = ui;
        let is_opened = opens_browser && sandbox::open_browser(&page);
        let what = if is_opened { "If no browser opens, open this" } else { "Open this" };
        let text = format!("{what} to log in to {}:", self.context.name);
        ask.emit(Event::Link { text, url: page.into() });
        let redirect = async {
            tokio::select! {
                redirect = wait_for_visit(&listener, &state) => Ok(redirect),
                redirect = wait_for_paste(ask, &state), if ask.is_attended() => redirect,
            }
        };
        let redirect = timeout(LOGIN_TIMEOUT, redirect)
            .await
            .map_err(|_| "nobody logged in within 10 minutes")??;
        drop(listener);

        let code = masked_secret("code", authorization_code(&redirect, issuer)?);
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code.expose_secret()),
            ("code_verifier", verifier.expose_secret()),
            ("redirect_uri", &redirect_uri),
        ];
        let tokens = Tokens::of(&self.request_token(&endpoint, &fields).await?)?;
        Ok((endpoint, tokens))
    }

    /// Starts listening for the redirect, and returns the listener with its redirect URI.
    async fn listen(&self) -> AuthResult<(TcpListener, String)> {
        let fixed = self.settings.redirect_uri.as_ref();
        let host = fixed.and_then(Host::of);
        let address = host.as_ref().and_then(Host::address).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let failed = |error| Error::failed("weir cannot listen for the redirect").because(error);
        let listener = TcpListener::bind((address, host.map_or(0, |host| host.port())))
            .await
            .map_err(failed)?;
        let callback = format!("http://{}/callback", listener.local_addr().map_err(failed)?);
        Ok((listener, fixed.map_or(callback, Url::to_string)))
    }
}

fn random_token() -> String {
    BASE64.encode(text::random_bytes::<32>())
}

/// Returns the code in `redirect`. Nothing from another issuer is believed, not even its error (RFC
/// 9207).
fn authorization_code<'a>(
    redirect: &'a RedirectParameters,
    issuer: &Issuer,
) -> AuthResult<&'a str> {
    let metadata = &issuer.metadata;
    match (redirect.get("iss"), &metadata.issuer) {
        (Some(named), Some(expected)) if named != expected => {
            return Err("the redirect came from another issuer".into());
        }
        (None, _) if metadata.authorization_response_iss_parameter_supported => {
            return Err("the redirect does not name its issuer, although the issuer's metadata promises that".into());
        }
        _ => {}
    }
    let details =
        ["error", "error_description"].into_iter().filter_map(|field| redirect.get(field));
    let details: String = details.map(|text| format!(": {}", text::clip(text, 200))).collect();
    Ok(redirect.get("code").ok_or(format!("the issuer gave no code{details}"))?)
}

/// Returns the parameters of `address`, if its `state` shows that it belongs to this login.
fn parse_redirect(address: &str, state: &str) -> Option<RedirectParameters> {
    let query = address.trim().split('#').next()?.split_once('?')?.1;
    let redirect: RedirectParameters =
        url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    (redirect.get("state")? == state).then_some(redirect)
}

/// Asks the user for the address at which the browser ended, until they paste the right one.
async fn wait_for_paste(ask: &Ask, state: &str) -> AuthResult<RedirectParameters> {
    let mut message = "If the browser is on another machine, it ends on a page that does not load. Paste that page's address here.";
    loop {
        let choice = Choice {
            title: "waiting for the browser",
            message: message.into(),
            options: Vec::new(),
            typing: TypingMode::Secret,
        };
        let Some(Chosen::Text(address)) = ask.choose(choice).await else {
            return Err("it was cancelled".into());
        };
        match parse_redirect(&address, state) {
            Some(redirect) => return Ok(redirect),
            None => message = "That is not the address that this login ended on. Paste all of it.",
        }
    }
}

/// Waits for the browser to visit the listener. Browsers open connections that they never use, and
/// any web page can send a request here, so only one with the right `state` counts.
async fn wait_for_visit(listener: &TcpListener, state: &str) -> RedirectParameters {
    let answer = |request: http::Request<_>| async move {
        let redirect = parse_redirect(&request.uri().to_string(), state);
        let (status, page) = match redirect {
            Some(_) => (StatusCode::OK, "You can close this page, and go back to weir."),
            None => (StatusCode::NOT_FOUND, "This is not the login that weir waits for."),
        };
        (inbound::respond(status, "text/plain", page.into()), redirect)
    };
    inbound::answer_until(listener, answer).await
}
