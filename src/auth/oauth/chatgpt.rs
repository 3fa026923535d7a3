//! Sign in with ChatGPT, as OpenAI documents it for open-source apps at
//! <https://developers.openai.com/siwc/token-sharing-open-source>.
//!
//! It is the authorization code flow, except that the first login also registers weir: the redirect
//! brings a client id that belongs to this one account. Renewal and logout are the usual ones.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    AuthResult, Error, Login, LoginUi, OAuthClient,
    browser::{BrowserAttempt, authorization_code, random_token},
    discovery::IssuerMetadata,
    id_token::{self, Account, ExpectedClaims},
    token::{TokenEndpoint, Tokens},
};
use crate::{
    config::Grant,
    store::{self, Journal, JournalFormat},
    text,
};

const ISSUER: &str = "https://auth.openai.com";
const RESOURCE: &str = "https://api.openai.com/v1";
/// Stands in for the client id in a first login, and asks OpenAI to issue one.
const REGISTERING_CLIENT: &str = "dynamic_agent_client";
const IDENTITY_SCOPES: &str = "openid profile email offline_access resource.invoke";
/// The permission to use the plan. A user can log in without granting it.
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";
const NEW_ACCOUNT_HINT: &str = "To use another account, run `weir login chatgpt --new-account`.";

const REGISTRATION_FILE: &str = "chatgpt-client.jsonl";
const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.chatgpt-client", version: 1 };

/// How OpenAI knows this installation. It contains no secret and outlasts a logout, so that the next
/// login does not add another app to the user's account.
#[derive(Serialize, Deserialize)]
struct Registration {
    /// A random id for this machine.
    host_id: String,
    client_id: Option<String>,
    /// The account that the client id belongs to, once an ID token has named it.
    account: Option<Account>,
    /// Whether the last login lacked [`PLAN_SCOPE`], so that the next must ask for consent again.
    was_plan_declined: bool,
}

impl Registration {
    /// Reads the stored registration, or else stores one with a new host id.
    fn load_or_create(path: &Path) -> AuthResult<Self> {
        if let Some(stored) = Journal::read(path, FORMAT)?.pop() {
            return Ok(stored);
        }
        let registration = Self::without_client(format!("urn:uuid:{}", random_uuid()));
        registration.save(path)?;
        Ok(registration)
    }

    fn without_client(host_id: String) -> Self {
        Self { host_id, client_id: None, account: None, was_plan_declined: false }
    }

    fn save(&self, path: &Path) -> AuthResult<()> {
        let write = || {
            let line = serde_json::to_string(self)?;
            store::replace_private(path, (FORMAT.header() + &line + "\n").as_bytes())
        };
        write().map_err(|error| Error::io("write", path, error).into())
    }

    /// Returns the client id to use, given the one that the redirect `named`.
    fn accept_client_id(&mut self, named: Option<&String>) -> AuthResult<String> {
        let named = named.filter(|id| !id.is_empty() && *id != REGISTERING_CLIENT);
        match (&self.client_id, named) {
            (Some(own), Some(named)) if own != named => {
                Err(Error::failed("the redirect names another client")
                    .hint(NEW_ACCOUNT_HINT)
                    .into())
            }
            (Some(own), _) => Ok(own.clone()),
            (None, Some(issued)) => Ok(self.client_id.insert(issued.clone()).clone()),
            (None, None) => Err("OpenAI did not finish registering weir; try again".into()),
        }
    }
}

/// Returns a version 4 UUID.
fn random_uuid() -> String {
    let mut bytes = text::random_bytes::<16>();
    bytes[6] = bytes[6] & 0x0F | 0x40;
    bytes[8] = bytes[8] & 0x3F | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| text::hex(&bytes[group])).join("-")
}

impl OAuthClient {
    /// Whether it is the client of the `chatgpt` preset.
    pub fn is_for_chatgpt(&self) -> bool {
        self.settings.grant == Grant::ChatGpt
    }

    /// Logs in through the browser, and stores the login. An earlier login stays as it is until the
    /// new one has passed every check.
    pub async fn log_in_to_chatgpt(&self, ui: LoginUi<'_>) -> AuthResult<()> {
        let discovery = format!("{ISSUER}/.well-known/openid-configuration");
        let metadata = self.issuer_metadata_at(ISSUER, vec![discovery]).await?;
        let mut registration = Registration::load_or_create(&self.registration_file())?;
        if ui.wants_new_account {
            registration = Registration::without_client(registration.host_id);
        }
        let (login, account) = self.authorize_chatgpt(&metadata, &mut registration, ui).await?;
        if registration.account.as_ref().is_some_and(|known| known.subject != account.subject) {
            drop(self.revoke(&login).await);
            let problem = "that is not the account with which weir is registered";
            return Err(Error::failed(problem).hint(NEW_ACCOUNT_HINT).into());
        }
        registration.account = Some(account);
        registration.was_plan_declined = !login.tokens.scopes.iter().any(|one| one == PLAN_SCOPE);
        registration.save(&self.registration_file())?;
        if registration.was_plan_declined {
            drop(self.revoke(&login).await);
            return Err(Error::failed("weir was not given permission to use the ChatGPT plan")
                .hint("Log in again and allow that, or set an API key such as OPENAI_API_KEY.")
                .into());
        }
        self.replace_login(&login, ui.ask).await.map(drop)
    }

    /// Runs the browser flow, and returns the login with the account that its ID token proves.
    async fn authorize_chatgpt(
        &self,
        metadata: &IssuerMetadata,
        registration: &mut Registration,
        ui: LoginUi<'_>,
    ) -> AuthResult<(Login, Account)> {
        let (Some(page), Some(token_url), Some(keys_url)) =
            (&metadata.authorization_endpoint, &metadata.token_endpoint, &metadata.jwks_uri)
        else {
            return Err(format!("the metadata of {ISSUER} lacks an endpoint").into());
        };
        let page = self.context.discovered_request(page)?.url;
        let attempt = BrowserAttempt::new(None, "/auth/callback").await?;
        let scope = format!("{IDENTITY_SCOPES} {PLAN_SCOPE}");
        let nonce = random_token();
        let email = registration.account.as_ref().and_then(|account| account.email.as_deref());
        let fields = [
            ("client_id", registration.client_id.as_deref().unwrap_or(REGISTERING_CLIENT)),
            ("agent_name_hint", if registration.client_id.is_none() { "weir" } else { "" }),
            ("ext_agent_host_id", &registration.host_id),
            ("login_hint", email.unwrap_or_default()),
            ("prompt", if registration.was_plan_declined { "consent" } else { "" }),
            ("scope", &scope),
            ("resource", RESOURCE),
            ("nonce", &nonce),
        ];
        let redirect = attempt.visit(page, &fields, "continue with ChatGPT", ui).await?;
        let code = authorization_code(&redirect, metadata)?;
        let client_id = registration.accept_client_id(redirect.get("client_id"))?;
        if !ui.wants_new_account {
            // The client exists from now on, even if the next step fails.
            registration.save(&self.registration_file())?;
        }

        let endpoint = TokenEndpoint::of_public_client(token_url.clone(), RESOURCE, client_id);
        let response = self.exchange_code(&endpoint, attempt, code).await?;
        let tokens = Tokens::of(&response).map_err(|problem| {
            Error::wrap(problem)
                .hint("Check that the account has a Plus or Pro plan.")
                .hint(NEW_ACCOUNT_HINT)
        })?;
        let id_token =
            response.text("id_token").ok_or_else(|| response.missing_error("ID token"))?;
        let keys = self.context.fetch(self.context.discovered_request(keys_url)?).await?;
        if !keys.status.is_success() {
            return Err(keys.missing_error("signing keys"));
        }
        let expected =
            ExpectedClaims { issuer: ISSUER, client_id: &endpoint.client_id, nonce: &nonce };
        let account = id_token::verify(id_token, &keys.json, &expected)?;
        let login = Login {
            id: text::nonce(),
            endpoint,
            revocation_url: metadata.revocation_endpoint.clone(),
            scopes: scope.split(' ').map(String::from).collect(),
            tokens,
        };
        Ok((login, account))
    }

    fn registration_file(&self) -> PathBuf {
        self.slot.sibling(REGISTRATION_FILE)
    }
}
