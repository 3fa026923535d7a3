//! OpenAI's side of Sign in with ChatGPT, written from its pages for open-source apps. It refuses
//! whatever those pages forbid.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
};

use aws_lc_rs::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

use super::{
    World,
    http::Request,
    issuer::fields,
    vendors::{Vendors, reply_to},
};

const ISSUER: &str = "https://auth.openai.com";
const RESOURCE: &str = "https://api.openai.com/v1";
pub const IDENTITY_SCOPES: &str = "openid profile email offline_access resource.invoke";

static SIGNING_KEY: LazyLock<KeyPair> =
    LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).unwrap());

#[derive(Default)]
pub struct Accounts {
    /// The query of the last visit to the login page.
    pub asked: HashMap<String, String>,
    /// The client that the last visit used or was issued.
    pub client_id: String,
    pub clients_issued: usize,
    pub tokens_issued: usize,
    pub access: Option<String>,
    pub refresh: Option<String>,
    pub revoked: Vec<String>,
    /// Replaces claims of the ID token.
    pub claims: Value,
    pub has_forged_signature: bool,
    /// Replaces the scopes that were asked for.
    pub granted_scopes: Option<&'static str>,
    /// How many further requests to the issuer fail with a 503.
    pub outages: usize,
}

pub struct OpenAi {
    pub vendors: Vendors,
    accounts: Arc<Mutex<Accounts>>,
}

impl OpenAi {
    pub fn new(world: &mut World) -> Self {
        let accounts = Arc::new(Mutex::new(Accounts::default()));
        let own = accounts.clone();
        let vendors = Vendors::new(world, move |request| answer(request, &mut own.lock().unwrap()));
        Self { vendors, accounts }
    }

    pub fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().unwrap()
    }

    /// Plays the user who approves the login page in `text`. Returns where the browser then goes.
    pub fn approve(&self, text: &str) -> String {
        let mut words = text.split(|c: char| c.is_whitespace() || c == '\x1b');
        let start = format!("{ISSUER}/api/accounts/authorize?");
        let asked = fields(words.find_map(|word| Some(word.split_once(&start)?.1)).unwrap());
        let fixed = ["response_type", "code_challenge_method", "resource", "scope"];
        let scope = format!("{IDENTITY_SCOPES} chatgpt.tokens.use.direct");
        assert_eq!(fixed.map(|name| asked[name].as_str()), ["code", "S256", RESOURCE, &scope]);
        let redirect = url::Url::parse(&asked["redirect_uri"]).unwrap();
        assert_eq!((redirect.host_str(), redirect.path()), (Some("127.0.0.1"), "/auth/callback"));
        let uuid = "^urn:uuid:[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$";
        assert!(regex::Regex::new(uuid).unwrap().is_match(&asked["ext_agent_host_id"]));

        let mut accounts = self.accounts();
        let mut address = format!("{redirect}?code=SECRET-code-1&state={}", asked["state"]);
        if asked["client_id"] == "dynamic_agent_client" {
            assert_eq!(asked["agent_name_hint"], "weir");
            accounts.clients_issued += 1;
            accounts.client_id = format!("oaiapp_{}", accounts.clients_issued);
            address += &format!("&client_id={}", accounts.client_id);
        } else {
            assert!(!asked.contains_key("agent_name_hint"));
            assert_eq!(asked["client_id"], accounts.client_id);
        }
        accounts.asked = asked;
        address
    }
}

fn answer(request: &Request, accounts: &mut Accounts) -> (u16, String) {
    let form = fields(&request.body);
    let bearer = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let is_admitted = bearer.is_some() && bearer == accounts.access.as_deref();
    let (status, body) = match request.address().as_str() {
        "api.openai.com/v1/responses" if is_admitted => {
            return (200, reply_to(request, &format!("You sent {}.", bearer.unwrap())));
        }
        "api.openai.com/v1/models" if is_admitted => {
            let listed = json!({"slug": "gpt-listed", "visibility": "list"});
            (200, json!({"models": [{"slug": "gpt-hidden", "visibility": "hide"}, listed]}))
        }
        address if address.starts_with("api.") => (401, json!({"detail": "not accepted"})),
        _ if accounts.outages > 0 => {
            accounts.outages -= 1;
            (503, json!({}))
        }
        "auth.openai.com/.well-known/openid-configuration" => (
            200,
            json!({
                "issuer": ISSUER,
                "authorization_endpoint": format!("{ISSUER}/api/accounts/authorize"),
                "token_endpoint": format!("{ISSUER}/api/accounts/oauth/token"),
                "revocation_endpoint": format!("{ISSUER}/api/accounts/oauth/revoke"),
                "jwks_uri": format!("{ISSUER}/.well-known/jwks.json"),
            }),
        ),
        "auth.openai.com/.well-known/jwks.json" => {
            // This is where DER puts the modulus of a 2048-bit key.
            let modulus = BASE64.encode(&SIGNING_KEY.public_key().as_ref()[9..265]);
            (200, json!({"keys": [{"kty": "RSA", "kid": "one", "n": modulus, "e": "AQAB"}]}))
        }
        "auth.openai.com/api/accounts/oauth/token" => grant(&form, accounts),
        "auth.openai.com/api/accounts/oauth/revoke"
            if form["token_type_hint"] == "refresh_token" =>
        {
            accounts.revoked.push(format!("{} of {}", form["token"], form["client_id"]));
            return (200, String::new());
        }
        _ => (404, json!({})),
    };
    (status, body.to_string())
}

fn grant(form: &HashMap<String, String>, accounts: &mut Accounts) -> (u16, Value) {
    let has_extras = form.contains_key("client_secret") || form.contains_key("scope");
    if form["client_id"] != accounts.client_id || form["resource"] != RESOURCE || has_extras {
        return (400, json!({"error": "invalid_request"}));
    }
    if form["grant_type"] == "refresh_token" {
        if accounts.refresh.take().as_ref() != form.get("refresh_token") {
            return (401, json!({"error": {"code": "refresh_token_reused", "message": "spent"}}));
        }
    } else {
        let challenge = BASE64.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
        let asked = &accounts.asked;
        if challenge != asked["code_challenge"] || form["redirect_uri"] != asked["redirect_uri"] {
            return (400, json!({"error": "invalid_grant"}));
        }
    }
    accounts.tokens_issued += 1;
    accounts.access = Some(format!("SECRET-access-{}", accounts.tokens_issued));
    accounts.refresh = Some(format!("SECRET-refresh-{}", accounts.tokens_issued));
    let tokens = json!({
        "access_token": accounts.access, "refresh_token": accounts.refresh,
        "id_token": id_token(accounts), "token_type": "Bearer", "expires_in": 3600,
        "scope": accounts.granted_scopes.unwrap_or(&accounts.asked["scope"]),
    });
    (200, tokens)
}

fn id_token(accounts: &Accounts) -> String {
    let mut claims = json!({
        "iss": ISSUER, "aud": [accounts.client_id], "sub": "user-1", "email": "me@example.test",
        "nonce": accounts.asked["nonce"], "exp": jiff::Timestamp::now().as_second() + 3600,
    });
    claims
        .as_object_mut()
        .unwrap()
        .extend(accounts.claims.as_object().cloned().unwrap_or_default());
    let parts = [json!({"alg": "RS256", "kid": "one"}), claims];
    let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
    let mut signature = [0; 256];
    SIGNING_KEY
        .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .unwrap();
    signature[255] ^= u8::from(accounts.has_forged_signature);
    format!("{signed}.{}", BASE64.encode(signature))
}
