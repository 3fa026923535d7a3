//! AAuth, a draft: each request is signed (RFC 9421) with a key that an agent provider has vouched for.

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

use super::{Result, Site, hidden, set, site::Answer, with_json};
use crate::{config::Template, egress::Request, error::Error as Failure, store, text};

const USUAL_LIFE: Duration = Duration::from_secs(300);
/// PKCS #8 up to an Ed25519 key's 32 bytes, in the first version, which every tool reads (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub struct Provider<'a> {
    pub url: &'a Template,
    pub key_file: &'a Template,
    pub enroll_token: &'a Option<Template>,
}

#[derive(Default)]
pub struct Agent(Mutex<Option<Vouched>>);

struct Vouched {
    key: Ed25519KeyPair,
    token: SecretString,
    renew_at: Instant,
}

impl Agent {
    pub async fn sign(
        &self,
        site: &Site,
        provider: &Provider<'_>,
        request: &mut Request,
    ) -> Result<()> {
        let mut cached = self.0.lock().await;
        let vouched = match cached.take().filter(|vouched| vouched.renew_at > Instant::now()) {
            Some(vouched) => vouched,
            None => provider.vouch(site).await?,
        };
        let Vouched { key, token, .. } = cached.insert(vouched);
        sign(request, key, &format!("jwt;jwt=\"{}\"", token.expose_secret()))
    }
}

impl Provider<'_> {
    /// The draft leaves these two requests to each provider; they are those of `apd`.
    async fn vouch(&self, site: &Site) -> Result<Vouched> {
        let path = site.path(self.key_file)?;
        create_key(&path).map_err(|error| Failure::io("create", &path, error))?;
        let der = PrivatePkcs8KeyDer::from_pem_slice(site.read(self.key_file)?.as_bytes()).ok();
        let key = der.and_then(|der| {
            Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()
        });
        let key = key.ok_or(format!(
            "{} is not an Ed25519 key in PEM; name a new file, and weir makes one",
            path.display()
        ))?;

        let mut answer = self.post(site, &key, "agent-token", json!({})).await?;
        if answer.status.is_client_error() {
            let token = self
                .enroll_token
                .as_ref()
                .map(|token| site.secret("enroll_token", token))
                .transpose()?;
            let body =
                token.map_or(json!({}), |token| json!({"enrollment_token": token.expose_secret()}));
            let enrolled = self.post(site, &key, "enroll", body).await?;
            answer = self.post(site, &key, "agent-token", json!({})).await?;
            if !enrolled.status.is_success() && !answer.status.is_success() {
                return Err(enrolled.refusal("enrolment"));
            }
        }
        let token = answer.text("agent_token").filter(|token| !token.contains(['"', '\\']));
        let token = hidden("agent_token", token.ok_or_else(|| answer.refusal("agent token"))?);
        Ok(Vouched {
            key,
            token,
            renew_at: Instant::now() + answer.seconds("expires_in").unwrap_or(USUAL_LIFE) * 4 / 5,
        })
    }

    async fn post(
        &self,
        site: &Site,
        key: &Ed25519KeyPair,
        path: &str,
        body: Value,
    ) -> Result<Answer> {
        let url = format!("{}/{path}", site.text(self.url)?.trim_end_matches('/'));
        let (mut request, public) = (
            with_json(site.request(&url)?, &body),
            BASE64_URL_SAFE_NO_PAD.encode(key.public_key()),
        );
        sign(
            &mut request,
            key,
            &format!(r#"hwk;alg="Ed25519";kty="OKP";crv="Ed25519";x="{public}""#),
        )?;
        site.exchange(request).await
    }
}

/// Unless there is one.
fn create_key(path: &Path) -> std::io::Result<()> {
    let body = BASE64_STANDARD.encode([KEY_PREFIX, &text::random::<32>()].concat());
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n");
    store::create_private(path, pem.as_bytes()).map(drop)
}

/// `named` says how the receiver finds the key.
fn sign(request: &mut Request, key: &Ed25519KeyPair, named: &str) -> Result<()> {
    set(request, HeaderName::from_static("signature-key"), &format!("sig={named}"))?;
    if !request.body.is_empty() {
        let body = BASE64_STANDARD.encode(digest(&SHA256, &request.body));
        set(request, HeaderName::from_static("content-digest"), &format!("sha-256=:{body}:"))?;
    }
    let url = &request.url;
    let query = url
        .query()
        .filter(|query| !query.is_empty())
        .map(|_| ("@query", &url[Position::AfterPath..Position::AfterQuery]));
    let headers = ["authorization", "content-type", "content-digest", "signature-key"].into_iter();
    let covered: Vec<(&str, &str)> = [
        ("@method", request.method.as_str()),
        ("@authority", &url[Position::BeforeHost..Position::AfterPort]),
        ("@path", url.path()),
    ]
    .into_iter()
    .chain(query)
    .chain(headers.filter_map(|name| Some((name, request.headers.get(name)?.to_str().ok()?))))
    .collect();
    let names: Vec<String> = covered.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let lines: String =
        covered.iter().map(|(name, value)| format!("\"{name}\": {value}\n")).collect();
    // RFC 9421 wants base64, and the Python verifier only base64url with no padding. About one nonce in fifteen
    // gives a signature that is the same in both.
    let (params, signature) = loop {
        let (created, nonce) = (jiff::Timestamp::now().as_second(), text::nonce());
        let params = format!("({});created={created};nonce=\"{nonce}\"", names.join(" "));
        let signature = BASE64_URL_SAFE_NO_PAD
            .encode(key.sign(format!("{lines}\"@signature-params\": {params}").as_bytes()));
        if !signature.contains(['-', '_']) {
            break (params, signature);
        }
    };
    set(request, HeaderName::from_static("signature-input"), &format!("sig={params}"))?;
    set(request, HeaderName::from_static("signature"), &format!("sig=:{signature}:"))
}
