//! AAuth, a draft protocol: each request is signed (RFC 9421) with a key that a token from an agent
//! provider certifies.

use std::{path::Path, time::Duration};

use aws_lc_rs::{
    digest::{SHA256, digest},
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::HeaderName;
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};
use url::Position;

use super::{AuthContext, AuthResult, context::AuthResponse, masked_secret, set_header, with_json};
use crate::{
    config::AauthIdentity,
    egress::{EgressRequest, EgressResponse},
    error::Error,
    store, text,
};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
/// The PKCS #8 bytes that come before an Ed25519 key's 32 bytes. This is version 1 of the format,
/// which every tool reads (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Locked while a token is fetched. Servers that share an identity connect at the same time, and an
/// enrolment token may work only once.
static FETCHING: Mutex<()> = Mutex::const_new(());

/// Signs one server's requests, and caches the agent token until it is due for renewal.
#[derive(Default)]
pub struct AauthSigner(Mutex<Option<CertifiedKey>>);

/// A signing key, with the provider's token that certifies it.
struct CertifiedKey {
    key: Ed25519KeyPair,
    token: SecretString,
    renew_at: Instant,
}

impl AauthSigner {
    /// Signs `request`, after fetching a new agent token if one is needed.
    pub async fn sign(
        &self,
        context: &AuthContext,
        identity: &AauthIdentity,
        request: &mut EgressRequest,
    ) -> AuthResult<()> {
        let mut cached = self.0.lock().await;
        let current = match cached.take().filter(|current| current.renew_at > Instant::now()) {
            Some(current) => current,
            None => AgentProvider(identity).fetch_token(context).await?,
        };
        let CertifiedKey { key, token, .. } = cached.insert(current);
        sign(request, key, &format!("jwt;jwt=\"{}\"", token.expose_secret()))
    }
}

/// The provider of an identity, which issues the token for weir's signing key.
struct AgentProvider<'a>(&'a AauthIdentity);

impl AgentProvider<'_> {
    /// Fetches an agent token, and first enrols the key if the provider does not know it.
    ///
    /// The draft leaves these two requests to each provider. These are the ones that `apd` uses.
    async fn fetch_token(&self, context: &AuthContext) -> AuthResult<CertifiedKey> {
        let _fetching = FETCHING.lock().await;
        let path = context.path(&self.0.key_file)?;
        create_key(&path).map_err(|error| Error::io("create", &path, error))?;
        let der =
            PrivatePkcs8KeyDer::from_pem_slice(context.read(&self.0.key_file)?.as_bytes()).ok();
        let key = der.and_then(|der| {
            Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()
        });
        let key = key.ok_or(format!(
            "{} is not an Ed25519 key in PEM; name a new file, and weir makes one",
            path.display()
        ))?;

        let mut response = self.post(context, &key, "agent-token", json!({})).await?;
        if response.status.is_client_error() {
            let mut body = json!({});
            if let Some(token) = &self.0.enroll_token {
                body["enrollment_token"] =
                    context.secret("enroll_token", token)?.expose_secret().into();
            }
            let enrolled = self.post(context, &key, "enroll", body).await?;
            response = self.post(context, &key, "agent-token", json!({})).await?;
            if !enrolled.status.is_success() && !response.status.is_success() {
                return Err(enrolled.missing_error("enrolment"));
            }
        }
        let token = response.text("agent_token").filter(|token| !token.contains(['"', '\\']));
        let token = masked_secret(
            "agent_token",
            token.ok_or_else(|| response.missing_error("agent token"))?,
        );
        let lifetime = response.seconds("expires_in").unwrap_or(DEFAULT_LIFETIME);
        Ok(CertifiedKey { key, token, renew_at: Instant::now() + lifetime * 4 / 5 })
    }

    async fn post(
        &self,
        context: &AuthContext,
        key: &Ed25519KeyPair,
        path: &str,
        body: Value,
    ) -> AuthResult<AuthResponse> {
        let url = format!("{}/{path}", context.text(&self.0.provider)?.trim_end_matches('/'));
        let mut request = with_json(context.configured_request(&url)?, &body);
        let public = BASE64_URL_SAFE_NO_PAD.encode(key.public_key());
        let key_source = format!(r#"hwk;alg="Ed25519";kty="OKP";crv="Ed25519";x="{public}""#);
        sign(&mut request, key, &key_source)?;
        context.fetch(request).await
    }
}

/// Whether a response has one of the headers with which a server answers a signature.
pub fn is_about_signature(response: &EgressResponse) -> bool {
    let names = ["aauth-requirement", "accept-signature", "signature-error"];
    names.into_iter().any(|name| response.headers(HeaderName::from_static(name)).next().is_some())
}

/// Creates a new key file at `path`, unless the file exists.
fn create_key(path: &Path) -> std::io::Result<()> {
    let body = BASE64_STANDARD.encode([KEY_PREFIX, &text::random_bytes::<32>()].concat());
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n");
    store::create_private(path, pem.as_bytes()).map(drop)
}

/// Adds the signature headers to `request`. `key_source` tells the receiver how to find the key.
fn sign(request: &mut EgressRequest, key: &Ed25519KeyPair, key_source: &str) -> AuthResult<()> {
    set_header(request, HeaderName::from_static("signature-key"), &format!("sig={key_source}"))?;
    if !request.body.is_empty() {
        let body = BASE64_STANDARD.encode(digest(&SHA256, &request.body));
        set_header(
            request,
            HeaderName::from_static("content-digest"),
            &format!("sha-256=:{body}:"),
        )?;
    }
    let url = &request.url;
    let mut covered = vec![
        ("@method", request.method.as_str()),
        ("@authority", &url[Position::BeforeHost..Position::AfterPort]),
        ("@path", url.path()),
    ];
    if url.query().is_some_and(|query| !query.is_empty()) {
        covered.push(("@query", &url[Position::AfterPath..Position::AfterQuery]));
    }
    for name in ["authorization", "content-type", "content-digest", "signature-key"] {
        if let Some(Ok(value)) = request.headers.get(name).map(|value| value.to_str()) {
            covered.push((name, value));
        }
    }
    let names: Vec<String> = covered.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let lines: String =
        covered.iter().map(|(name, value)| format!("\"{name}\": {value}\n")).collect();
    // RFC 9421 requires base64, but the Python verifier accepts only unpadded base64url. About one
    // nonce in fifteen gives a signature that is the same in both.
    let (params, signature) = loop {
        let (created, nonce) = (jiff::Timestamp::now().as_second(), text::nonce());
        let params = format!("({});created={created};nonce=\"{nonce}\"", names.join(" "));
        let signature = BASE64_URL_SAFE_NO_PAD
            .encode(key.sign(format!("{lines}\"@signature-params\": {params}").as_bytes()));
        if !signature.contains(['-', '_']) {
            break (params, signature);
        }
    };
    set_header(request, HeaderName::from_static("signature-input"), &format!("sig={params}"))?;
    set_header(request, HeaderName::from_static("signature"), &format!("sig=:{signature}:"))
}
