//! Checking an OpenID Connect ID token, which says whose account a login belongs to.

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AuthResult;

/// How far this machine's clock may be ahead of the issuer's.
const CLOCK_TOLERANCE_SECONDS: f64 = 60.0;

/// The account that an ID token names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    /// The issuer's lasting id for the account.
    pub subject: String,
    pub email: Option<String>,
}

/// What the ID token of one login has to say.
pub struct ExpectedClaims<'a> {
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub nonce: &'a str,
}

/// Returns the account in `token`, if one of the issuer's keys has signed it for this very login.
/// `key_set` is the issuer's JSON Web Key Set.
pub fn verify(token: &str, key_set: &Value, expected: &ExpectedClaims<'_>) -> AuthResult<Account> {
    let claims = signed_claims(token, key_set).ok_or("its ID token has no valid signature")?;
    let audience = &claims["aud"];
    let is_for_this_client = audience == expected.client_id
        || audience.as_array().is_some_and(|all| all.iter().any(|one| one == expected.client_id));
    let now = Timestamp::now().as_second() as f64;
    let problem = if claims["iss"] != expected.issuer {
        "is from another issuer"
    } else if !is_for_this_client {
        "is for another client"
    } else if claims["nonce"] != expected.nonce {
        "is from another login"
    } else if claims["exp"].as_f64().is_none_or(|expiry| expiry + CLOCK_TOLERANCE_SECONDS < now) {
        "has expired; check this machine's clock"
    } else if let Some(subject) = claims["sub"].as_str().filter(|subject| !subject.is_empty()) {
        let email = claims["email"].as_str().map(String::from);
        return Ok(Account { subject: subject.into(), email });
    } else {
        "names no account"
    };
    Err(format!("its ID token {problem}").into())
}

/// Returns the claims of a token that one of these keys has signed with RS256. The token's own
/// header is not consulted, so it cannot ask for a weaker algorithm.
fn signed_claims(token: &str, key_set: &Value) -> Option<Value> {
    let (signed, signature) = token.rsplit_once('.')?;
    let signature = BASE64.decode(signature).ok()?;
    let mut keys = key_set["keys"].as_array()?.iter().filter_map(|key| {
        let part = |name: &str| BASE64.decode(key[name].as_str()?).ok();
        Some(RsaPublicKeyComponents { n: part("n")?, e: part("e")? })
    });
    keys.find(|key| {
        key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &signature).is_ok()
    })?;
    let (_header, claims) = signed.split_once('.')?;
    serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()
}
