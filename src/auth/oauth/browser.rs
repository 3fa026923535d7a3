//! The authorization code flow, with PKCE. The code arrives at a listener on loopback, or the user
//! pastes it.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use tokio::{net::TcpListener, time::timeout};
use url::Url;

use super::{
    AuthResult, Error, Granted, Issuer, OAuthClient,
    discovery::IssuerMetadata,
    token::{TokenEndpoint, Tokens},
};
use crate::{
    auth::{context::AuthResponse, masked_secret},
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
    /// Whether the user wants another ChatGPT account or workspace than the one that they last used.
    pub wants_new_account: bool,
}

/// The query parameters with which the issuer sends the browser back to weir.
type RedirectParameters = HashMap<String, String>;

/// One attempt to log in through the browser, with the secrets that tie its steps together.
pub(super) struct BrowserAttempt {
    listener: TcpListener,
    redirect_uri: String,
    state: String,
    verifier: SecretString,
}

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
        let page = self.context.discovered_request(page)?.url;
        let methods = &metadata.code_challenge_methods_supported;
        // Some issuers support PKCE and do not say so. It is assumed of one that the user has
        // configured.
        let is_pkce_assumed = methods.is_empty() && self.settings.urls().next().is_some();
        if !is_pkce_assumed && !methods.iter().any(|method| method == "S256") {
            return Err("its issuer does not offer PKCE with S256; if it does support that, name it as `issuer` under `auth`".into());
        }
        let attempt = BrowserAttempt::new(self.settings.redirect_uri.as_ref(), "/callback").await?;
        let endpoint = self.identify_client(issuer, Some(&attempt.redirect_uri)).await?;
        // OpenID Connect ignores offline_access unless consent is asked for.
        let prompt =
            if scope.split(' ').any(|scope| scope == "offline_access") { "consent" } else { "" };
        let fields = [
            ("client_id", endpoint.client_id.as_str()),
            ("scope", scope),
            ("prompt", prompt),
            ("resource", endpoint.resource.as_deref().unwrap_or_default()),
        ];
        let purpose = format!("log in to {}", self.context.name);
        let redirect = attempt.visit(page, &fields, &purpose, ui).await?;
        let code = authorization_code(&redirect, metadata)?;
        let tokens = Tokens::of(&self.exchange_code(&endpoint, attempt, code).await?)?;
        Ok((endpoint, tokens))
    }

    /// Ends the attempt, and asks for tokens in exchange for the code that it brought.
    pub(super) async fn exchange_code(
        &self,
        endpoint: &TokenEndpoint,
        attempt: BrowserAttempt,
        code: &str,
    ) -> AuthResult<AuthResponse> {
        drop(attempt.listener);
        let code = masked_secret("code", code);
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code.expose_secret()),
            ("code_verifier", attempt.verifier.expose_secret()),
            ("redirect_uri", &attempt.redirect_uri),
        ];
        self.request_token(endpoint, &fields).await
    }
}

impl BrowserAttempt {
    /// Starts listening for the redirect: at the `fixed` URI, or else at `path` on a free port.
    pub async fn new(fixed: Option<&Url>, path: &str) -> AuthResult<Self> {
        let host = fixed.and_then(Host::of);
        let address = host.as_ref().and_then(Host::address).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let failed = |error| Error::failed("weir cannot listen for the redirect").because(error);
        let listener = TcpListener::bind((address, host.map_or(0, |host| host.port())))
            .await
            .map_err(failed)?;
        let callback = format!("http://{}{path}", listener.local_addr().map_err(failed)?);
        Ok(Self {
            listener,
            redirect_uri: fixed.map_or(callback, Url::to_string),
            state: random_token(),
            verifier: masked_secret("verifier", &random_token()),
        })
    }

    /// Sends the user to the issuer's `page` with those `fields` that are not empty, and waits until
    /// the issuer sends them back. `purpose` completes the words "Open this to".
    pub async fn visit(
        &self,
        mut page: Url,
        fields: &[(&str, &str)],
        purpose: &str,
        LoginUi { ask, opens_browser, .. }: LoginUi<'_>,
    ) -> AuthResult<RedirectParameters> {
        let challenge = BASE64.encode(digest(&SHA256, self.verifier.expose_secret().as_bytes()));
        let own_fields = [
            ("response_type", "code"),
            ("redirect_uri", &self.redirect_uri),
            ("state", &self.state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let fields = fields.iter().filter(|(_, value)| !value.is_empty());
        page.query_pairs_mut().extend_pairs(fields).extend_pairs(own_fields);

        let is_opened = opens_browser && sandbox::open_browser(&page);
        let what = if is_opened { "If no browser opens, open this" } else { "Open this" };
        ask.emit(Event::Link { text: format!("{what} to {purpose}:"), url: page.into() });
        let redirect = async {
            tokio::select! {
                redirect = wait_for_visit(&self.listener, &self.state) => Ok(redirect),
                redirect = wait_for_paste(ask, &self.state), if ask.is_attended() => redirect,
            }
        };
        timeout(LOGIN_TIMEOUT, redirect).await.map_err(|_| "nobody logged in within 10 minutes")?
    }
}

/// Returns a value that nobody can guess, for one use in a URL.
pub(super) fn random_token() -> String {
    BASE64.encode(text::random_bytes::<32>())
}

/// Returns the code in `redirect`. Nothing from another issuer is believed, not even its error (RFC
/// 9207).
pub(super) fn authorization_code<'a>(
    redirect: &'a RedirectParameters,
    metadata: &IssuerMetadata,
) -> AuthResult<&'a str> {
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
            search_words: None,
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
