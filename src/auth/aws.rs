//! Signing requests with AWS Signature Version 4.
//!
//! The SDK's search for keys would open connections that bypass `egress`, so weir has a short
//! search of its own.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use http::HeaderName;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::{AuthContext, AuthResult, Error, masked_secret, set_header, with_form};
use crate::{
    config::{AwsProfile, aws_variable},
    egress::EgressRequest,
    store,
    text::{self, mask},
};

const RENEW_AHEAD: Duration = Duration::from_secs(300);
const NO_KEYS: &str = "no AWS keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
    or name a `profile` that has keys or a web identity. For SSO, \
    `aws configure export-credentials --format env` prints keys";

/// The expanded `auth` settings that say what a request is signed for, and with whose keys.
pub struct AwsScope {
    pub region: Option<String>,
    pub service: String,
    pub profile: Option<String>,
}

/// Signs one server's requests, and caches the keys for which a web identity was last exchanged.
#[derive(Default)]
pub struct AwsSigner(Mutex<Option<Credentials>>);

/// Looks up a setting by the name that it has in an AWS profile.
type AwsSettingLookup<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

impl AwsSigner {
    /// Signs `request` with keys from the environment or from an AWS profile.
    pub async fn sign(
        &self,
        context: &AuthContext,
        scope: AwsScope,
        request: &mut EgressRequest,
    ) -> AuthResult<()> {
        let profile = AwsProfile::read(scope.profile.clone())?;
        let region = profile.region(scope.region)?.ok_or("its `auth` needs a `region`")?;
        let from_profile = |key: &str| profile.get(key);
        let from_variables = |key: &str| match key.to_uppercase() {
            name if name.starts_with("AWS_") => {
                let value = context.vars.get(&name)?.expose_secret().trim().to_owned();
                Some(value).filter(|value| !value.is_empty())
            }
            name => aws_variable(&format!("AWS_{name}")),
        };
        let sources: [AwsSettingLookup<'_>; 2] = [&from_variables, &from_profile];
        // A profile that the config names takes the place of the environment.
        let sources = if scope.profile.is_some() { &sources[1..] } else { &sources };
        let identity = self.find_credentials(context, sources, &region).await?.into();

        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&region)
            .name(&scope.service)
            .time(SystemTime::now())
            .settings(settings);
        let params = params.build().map_err(Error::wrap)?.into();
        let headers = request.headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(&request.body);
        let signed =
            SignableRequest::new(request.method.as_str(), request.url.as_str(), headers, body)
                .and_then(|signable| sign(signable, &params))
                .map_err(|error| Error::failed("the request cannot be signed").because(error))?;
        let (added, _) = signed.into_parts().0.into_parts();
        for header in &added {
            set_header(request, HeaderName::from_static(header.name()), header.value())?;
        }
        Ok(())
    }

    /// Returns the credentials of the first source that has keys or a web identity.
    async fn find_credentials(
        &self,
        context: &AuthContext,
        sources: &[AwsSettingLookup<'_>],
        region: &str,
    ) -> AuthResult<Credentials> {
        for get in sources {
            if let (Some(id), Some(secret)) =
                (get("aws_access_key_id"), get("aws_secret_access_key"))
            {
                return Ok(credentials(&id, &secret, get("aws_session_token").as_deref(), None));
            }
            if let (Some(file), Some(role)) = (get("web_identity_token_file"), get("role_arn")) {
                let mut cached = self.0.lock().await;
                cached.take_if(|keys| {
                    keys.expiry().is_none_or(|expiry| expiry < SystemTime::now() + RENEW_AHEAD)
                });
                if let Some(keys) = &*cached {
                    return Ok(keys.clone());
                }
                let token = store::read_text(file.as_ref())?
                    .ok_or(format!("the file {file} does not exist"))?;
                let session = get("role_session_name").unwrap_or_else(|| "weir".into());
                let token = masked_secret("web_identity_token", &token);
                let keys = assume_role(context, region, &role, &session, token).await?;
                return Ok(cached.insert(keys).clone());
            }
        }
        Err(NO_KEYS.into())
    }
}

/// Builds credentials, and masks their secret parts from now on.
fn credentials(
    id: &str,
    secret: &str,
    token: Option<&str>,
    expiry: Option<SystemTime>,
) -> Credentials {
    mask::remember("AWS_SECRET_ACCESS_KEY", secret);
    if let Some(token) = token {
        mask::remember("AWS_SESSION_TOKEN", token);
    }
    Credentials::new(id, secret, token.map(String::from), expiry, "weir")
}

/// Exchanges a web identity token for temporary keys at AWS STS.
async fn assume_role(
    context: &AuthContext,
    region: &str,
    role: &str,
    session: &str,
    token: SecretString,
) -> AuthResult<Credentials> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = aws_variable("AWS_ENDPOINT_URL_STS").or_else(|| aws_variable("AWS_ENDPOINT_URL"));
    let fields = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", session),
        ("WebIdentityToken", token.expose_secret()),
    ];
    let mut request = context
        .configured_request(&url.unwrap_or_else(|| format!("https://sts.{region}.{domain}/")))?;
    set_header(&mut request, http::header::ACCEPT, "text/xml")?;
    let response = context.fetch(with_form(request, &fields)).await?;
    let document = roxmltree::Document::parse(&response.body).ok();
    let field = |name: &str| {
        let node = document.as_ref()?.descendants().find(|node| node.tag_name().name() == name)?;
        node.text().map(str::trim)
    };
    let (Some(id), Some(secret)) = (field("AccessKeyId"), field("SecretAccessKey")) else {
        let message = mask::apply(field("Message").unwrap_or_default());
        return Err(
            format!("{}: {}", response.missing_error("keys"), text::clip(&message, 300)).into()
        );
    };
    let expiry = field("Expiration").and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let expiry = expiry.map(|time| SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs());
    Ok(credentials(id, secret, field("SessionToken"), expiry))
}
