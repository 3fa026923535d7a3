//! AWS Signature Version 4. The SDK's own search for keys would dial past the boundary, so this is a short one of ours.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use http::HeaderName;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::{Failure, Result, Site, hidden, set, with_form};
use crate::{
    egress::Request,
    store,
    text::{self, mask},
};

const RENEW_AHEAD: Duration = Duration::from_secs(300);
const NO_KEYS: &str = "no AWS keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a `profile` that has \
    keys or a web identity. For SSO, `aws configure export-credentials --format env` prints keys";

pub struct Scope {
    pub region: Option<String>,
    pub service: String,
    pub profile: Option<String>,
}

/// Holds what a web identity was last exchanged for.
#[derive(Default)]
pub struct Keys(Mutex<Option<Credentials>>);

/// Looks a setting up by its name in a profile.
type Source<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

impl Keys {
    pub async fn sign(&self, site: &Site, scope: Scope, request: &mut Request) -> Result<()> {
        let name = scope
            .profile
            .clone()
            .or_else(|| variable("AWS_PROFILE"))
            .unwrap_or_else(|| "default".into());
        let profile = profile(&name)?;
        let region = scope
            .region
            .or_else(|| variable("AWS_REGION"))
            .or_else(|| variable("AWS_DEFAULT_REGION"));
        let region = region
            .or_else(|| profile.get("region").cloned())
            .ok_or("its `auth` needs a `region`")?;
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!("`{region}` is not an AWS region").into());
        }
        let from_profile = |key: &str| profile.get(key).cloned();
        let from_variables = |key: &str| match key.to_uppercase() {
            name if name.starts_with("AWS_") => site
                .vars
                .get(&name)
                .map(|value| value.expose_secret().trim().to_owned())
                .filter(|value| !value.is_empty()),
            name => variable(&format!("AWS_{name}")),
        };
        let sources: [Source<'_>; 2] = [&from_variables, &from_profile];
        let identity = self
            .find(site, &sources[usize::from(scope.profile.is_some())..], &region)
            .await?
            .into();

        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&region)
            .name(&scope.service)
            .time(SystemTime::now())
            .settings(settings);
        let params = params.build().map_err(Failure::wrap)?.into();
        let headers = request
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signed = SignableRequest::new(
            request.method.as_str(),
            request.url.as_str(),
            headers,
            SignableBody::Bytes(&request.body),
        )
        .and_then(|signable| sign(signable, &params))
        .map_err(|error| Failure::failed("the request cannot be signed").because(error))?;
        let (added, _) = signed.into_parts().0.into_parts();
        added.iter().try_for_each(|header| {
            set(request, HeaderName::from_static(header.name()), header.value())
        })
    }

    async fn find(&self, site: &Site, sources: &[Source<'_>], region: &str) -> Result<Credentials> {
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
                return Ok(cached
                    .insert(
                        assume(site, region, &role, &session, hidden("web_identity_token", &token))
                            .await?,
                    )
                    .clone());
            }
        }
        Err(NO_KEYS.into())
    }
}

/// Only from the environment: a project's `.env` must not say which file is read, or where it is sent.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn profile(name: &str) -> Result<HashMap<String, String>> {
    let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
    let mut settings = HashMap::new();
    for (moved_to, file, section) in [
        ("AWS_CONFIG_FILE", "config", &*in_config),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name),
    ] {
        let usual = || Some(env::home_dir()?.join(Path::new(".aws").join(file)));
        let Some(path) = variable(moved_to).map(PathBuf::from).or_else(usual) else { continue };
        let mut ini = configparser::ini::Ini::new_cs();
        ini.set_inline_comment_symbols(Some(&[]));
        let sections = ini.read(store::read_text(&path)?.unwrap_or_default());
        let own = sections
            .map_err(|error| format!("{} cannot be read: {error}", path.display()))?
            .remove(section);
        settings.extend(
            own.into_iter().flatten().filter_map(|(key, value)| Some((key.to_lowercase(), value?))),
        );
    }
    Ok(settings)
}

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

async fn assume(
    site: &Site,
    region: &str,
    role: &str,
    session: &str,
    token: SecretString,
) -> Result<Credentials> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
    let fields = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", session),
        ("WebIdentityToken", token.expose_secret()),
    ];
    let mut request =
        site.request(&url.unwrap_or_else(|| format!("https://sts.{region}.{domain}/")))?;
    set(&mut request, http::header::ACCEPT, "text/xml")?;
    let answer = site.exchange(with_form(request, &fields)).await?;
    let document = roxmltree::Document::parse(&answer.body).ok();
    let field = |name: &str| {
        document
            .as_ref()?
            .descendants()
            .find(|node| node.tag_name().name() == name)?
            .text()
            .map(str::trim)
    };
    let (Some(id), Some(secret)) = (field("AccessKeyId"), field("SecretAccessKey")) else {
        let said = mask::apply(field("Message").unwrap_or_default());
        return Err(format!("{}: {}", answer.refusal("keys"), text::clip(&said, 300)).into());
    };
    let expiry = field("Expiration").and_then(|time| time.parse::<jiff::Timestamp>().ok());
    Ok(credentials(
        id,
        secret,
        field("SessionToken"),
        expiry.map(|time| SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs()),
    ))
}
