//! Finding the AWS keys to sign with, and renewing those that expire.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::{process, sso, web_identity::WebIdentity};
use crate::{
    auth::{AuthContext, AuthResult},
    config::{AwsCredentialProcess, AwsProfile, AwsSso, aws_variable},
    error::Error,
    text::mask,
};

const RENEW_AHEAD: Duration = Duration::from_secs(300);
const NO_KEYS: &str = "no AWS keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
    or name a `profile` that has keys, a web identity, SSO or a `credential_process`";

/// The keys that each source last gave. The whole process shares them, so that a source is asked
/// once, however many servers and conversations sign with it.
static FETCHED: Mutex<BTreeMap<KeySource, FetchedKeys>> = Mutex::const_new(BTreeMap::new());

/// Something that gives keys on request.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum KeySource {
    WebIdentity(WebIdentity),
    Sso(AwsSso),
    Process(AwsCredentialProcess),
}

struct FetchedKeys {
    keys: Credentials,
    /// Absent for keys that do not expire.
    renew_at: Option<SystemTime>,
}

/// Looks up a setting by the name that it has in an AWS profile.
type AwsSettingLookup<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// Returns the keys of the first source that is set up: the variables if `uses_variables`, and then
/// the profile.
pub async fn find(
    context: &Arc<AuthContext>,
    profile: &AwsProfile,
    uses_variables: bool,
    region: &str,
) -> AuthResult<Credentials> {
    let from_profile = |key: &str| profile.get(key);
    let from_variables = |key: &str| match key.to_uppercase() {
        name if name.starts_with("AWS_") => {
            let value = context.vars.get(&name)?.expose_secret().trim().to_owned();
            Some(value).filter(|value| !value.is_empty())
        }
        name => aws_variable(&format!("AWS_{name}")),
    };
    let lookups: [AwsSettingLookup<'_>; 2] = [&from_variables, &from_profile];
    for get in if uses_variables { &lookups[..] } else { &lookups[1..] } {
        if let (Some(id), Some(secret)) = (get("aws_access_key_id"), get("aws_secret_access_key")) {
            return Ok(masked_keys(&id, &secret, get("aws_session_token").as_deref(), None));
        }
        if let (Some(token_file), Some(role)) = (get("web_identity_token_file"), get("role_arn")) {
            let session = get("role_session_name").unwrap_or_else(|| "weir".into());
            let identity = WebIdentity { token_file, role, session, region: region.into() };
            return KeySource::WebIdentity(identity).keys(context).await;
        }
    }
    let source = match profile.sso()? {
        Some(settings) => KeySource::Sso(settings),
        None => KeySource::Process(profile.credential_process().ok_or(NO_KEYS)?),
    };
    source.keys(context).await
}

impl KeySource {
    /// Returns its keys, renewed if need be. A renewal continues even if the caller stops waiting,
    /// since it may spend a refresh token, or wait for a person for longer than a connection may take.
    async fn keys(self, context: &Arc<AuthContext>) -> AuthResult<Credentials> {
        tokio::spawn(self.reuse_or_renew(context.clone())).await.map_err(Error::wrap)?
    }

    async fn reuse_or_renew(self, context: Arc<AuthContext>) -> AuthResult<Credentials> {
        let mut fetched = FETCHED.lock().await;
        let last = fetched.get(&self);
        if let Some(last) = last.filter(|last| !is_past(last.renew_at)) {
            return Ok(last.keys.clone());
        }
        let keys = match (self.fetch(&context).await, last) {
            (Ok(keys), _) => keys,
            // An early renewal can fail without harm, and is tried again later.
            (Err(_), Some(last)) if !is_past(last.keys.expiry()) => last.keys.clone(),
            (Err(error), _) => return Err(error),
        };
        let renew_at = keys.expiry().map(|expiry| {
            let lifetime = expiry.duration_since(SystemTime::now()).unwrap_or_default();
            expiry - RENEW_AHEAD.min(lifetime / 2)
        });
        fetched.insert(self, FetchedKeys { keys: keys.clone(), renew_at });
        Ok(keys)
    }

    async fn fetch(&self, context: &AuthContext) -> AuthResult<Credentials> {
        match self {
            Self::WebIdentity(identity) => identity.assume_role(context).await,
            Self::Sso(settings) => sso::fetch_keys(context, settings).await,
            Self::Process(command) => Ok(process::fetch_keys(&context.egress, command).await?),
        }
    }
}

fn is_past(time: Option<SystemTime>) -> bool {
    time.is_some_and(|time| time <= SystemTime::now())
}

/// Builds keys, and masks their secret parts from now on.
pub(super) fn masked_keys(
    id: &str,
    secret: &str,
    token: Option<&str>,
    expiry: Option<Timestamp>,
) -> Credentials {
    mask::remember("AWS_SECRET_ACCESS_KEY", secret);
    if let Some(token) = token {
        mask::remember("AWS_SESSION_TOKEN", token);
    }
    let since_epoch = |time: Timestamp| Duration::try_from(time.as_duration()).unwrap_or_default();
    let expiry = expiry.map(|time| SystemTime::UNIX_EPOCH + since_epoch(time));
    Credentials::new(id, secret, token.map(String::from), expiry, "weir")
}
