//! AWS keys from IAM Identity Center (SSO), for the token that `aws sso login` has cached.

use std::{env, path::PathBuf, time::Duration};

use aws_credential_types::Credentials;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use http::{HeaderName, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{keys::masked_keys, service_url};
use crate::{
    auth::{AuthContext, AuthError, AuthResult, set_header, with_json},
    config::AwsSso,
    error::Error,
    store,
    text::{self, mask},
    types::JsonMap,
};

/// A token with less time left might expire on the way.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
const SECRET_FIELDS: [&str; 3] = ["accessToken", "refreshToken", "clientSecret"];

/// The file in which the AWS CLI keeps one login. Its other fields are kept as they are.
struct CachedLogin {
    path: PathBuf,
    fields: JsonMap,
}

/// Exchanges the cached token for the keys of the profile's role.
pub async fn fetch_keys(context: &AuthContext, sso: &AwsSso) -> AuthResult<Credentials> {
    let mut login = CachedLogin::read(sso)?;
    if !login.lasts("expiresAt") {
        login.refresh(context, sso).await?;
    }
    let token = login.text("accessToken").ok_or_else(|| login_error(sso, "has no token"))?;
    let portal = service_url("AWS_ENDPOINT_URL_SSO", "portal.sso", &sso.region);
    let mut request = context.configured_request(&format!("{portal}/federation/credentials"))?;
    let query = [("role_name", &sso.role), ("account_id", &sso.account)];
    request.url.query_pairs_mut().extend_pairs(query);
    set_header(&mut request, HeaderName::from_static("x-amz-sso_bearer_token"), token)?;
    let response = context.fetch(request).await?;
    if response.status == StatusCode::UNAUTHORIZED {
        return Err(login_error(sso, "is no longer valid"));
    }
    let granted = &response.json["roleCredentials"];
    let [id, secret, token] =
        ["accessKeyId", "secretAccessKey", "sessionToken"].map(|name| granted[name].as_str());
    let expiry =
        granted["expiration"].as_i64().and_then(|time| Timestamp::from_millisecond(time).ok());
    let (Some(id), Some(secret), Some(_)) = (id, secret, expiry) else {
        let wanted = format!("keys for the role {} in the account {}", sso.role, sso.account);
        return Err(response.missing_error(&wanted));
    };
    Ok(masked_keys(id, secret, token, expiry))
}

/// Returns the error that asks the user to log in with the AWS CLI.
fn login_error(sso: &AwsSso, state: &str) -> AuthError {
    let profile = text::shell_quoted(&sso.profile);
    format!("the AWS SSO login {state}; run `aws sso login --profile {profile}`").into()
}

impl CachedLogin {
    /// Reads the login, and masks its secrets.
    fn read(sso: &AwsSso) -> AuthResult<Self> {
        let name = sso.session.as_ref().unwrap_or(&sso.start_url);
        let name = text::hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, name.as_bytes()).as_ref());
        let home = env::home_dir().ok_or("there is no home folder to find the AWS SSO login in")?;
        let path = home.join(format!(".aws/sso/cache/{name}.json"));
        let content = store::read_text(&path)?.ok_or_else(|| login_error(sso, "is missing"))?;
        let fields = serde_json::from_str(&content)
            .map_err(|_| login_error(sso, &format!("in {} is damaged", path.display())))?;
        let login = Self { path, fields };
        login.mask_secrets();
        Ok(login)
    }

    fn mask_secrets(&self) {
        for secret in SECRET_FIELDS.into_iter().filter_map(|name| self.text(name)) {
            mask::remember("aws_sso_token", secret);
        }
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).and_then(Value::as_str)
    }

    /// Whether the time in the field `name` is still some way off.
    fn lasts(&self, name: &str) -> bool {
        // Some versions of the AWS CLI write `UTC` in place of `Z`.
        let time = self.text(name).and_then(|time| time.replace("UTC", "Z").parse().ok());
        time.is_some_and(|time: Timestamp| time > Timestamp::now() + EXPIRY_MARGIN)
    }

    /// Gets a new token, as a login with an `sso_session` can. It is saved where AWS's own tools
    /// find it, since the refresh token that they know may now be spent.
    async fn refresh(&mut self, context: &AuthContext, sso: &AwsSso) -> AuthResult<()> {
        let expired = || login_error(sso, "has expired");
        if sso.session.is_none() || !self.lasts("registrationExpiresAt") {
            return Err(expired());
        }
        let mut body = json!({"grantType": "refresh_token"});
        for name in ["clientId", "clientSecret", "refreshToken"] {
            body[name] = self.text(name).ok_or_else(expired)?.into();
        }
        let issuer = service_url("AWS_ENDPOINT_URL_SSO_OIDC", "oidc", &sso.region);
        let request = context.configured_request(&format!("{issuer}/token"))?;
        let response = context.fetch(with_json(request, &body)).await?;
        if response.status.is_client_error() && !response.is_temporary_failure() {
            return Err(expired());
        }
        let (Some(_), Some(lifetime)) =
            (response.text("accessToken"), response.seconds("expiresIn"))
        else {
            return Err(response.missing_error("token"));
        };
        for name in ["accessToken", "refreshToken"] {
            if let Some(token) = response.text(name) {
                self.fields.insert(name.into(), token.into());
            }
        }
        self.mask_secrets();
        let expiry = (Timestamp::now() + lifetime).strftime("%FT%TZ").to_string();
        self.fields.insert("expiresAt".into(), expiry.into());
        let content = json!(self.fields).to_string();
        store::replace_private(&self.path, content.as_bytes())
            .map_err(|error| Error::io("write", &self.path, error).into())
    }
}
