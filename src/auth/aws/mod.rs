//! Signing requests with AWS Signature Version 4.
//!
//! The SDK's search for keys would open connections that bypass `egress`, so weir has a short
//! search of its own.

mod keys;
mod process;
mod sso;
mod web_identity;

use std::{sync::Arc, time::SystemTime};

use aws_sigv4::{
    http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use http::HeaderName;

use super::{AuthContext, AuthResult, Error, set_header};
use crate::{
    config::{AwsProfile, aws_variable},
    egress::EgressRequest,
};

/// The expanded `auth` settings that say what a request is signed for, and with whose keys.
pub struct AwsScope {
    pub region: Option<String>,
    pub service: String,
    pub profile: Option<String>,
}

/// Signs `request` with keys from the environment or from an AWS profile.
pub async fn sign_request(
    context: &Arc<AuthContext>,
    scope: AwsScope,
    request: &mut EgressRequest,
) -> AuthResult<()> {
    // A profile that the config names takes the place of the environment.
    let uses_variables = scope.profile.is_none();
    let profile = AwsProfile::read(scope.profile)?;
    let region = profile.region(scope.region)?.ok_or("its `auth` needs a `region`")?;
    let identity = keys::find(context, &profile, uses_variables, &region).await?.into();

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
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(&request.body);
    let signed = SignableRequest::new(request.method.as_str(), request.url.as_str(), headers, body)
        .and_then(|signable| sign(signable, &params))
        .map_err(|error| Error::failed("the request cannot be signed").because(error))?;
    let (added, _) = signed.into_parts().0.into_parts();
    for header in &added {
        set_header(request, HeaderName::from_static(header.name()), header.value())?;
    }
    Ok(())
}

/// Returns the URL of one of AWS's services, without a slash at its end. Its host starts with
/// `prefix`, unless `variable` or `AWS_ENDPOINT_URL` names another.
fn service_url(variable: &str, prefix: &str, region: &str) -> String {
    if let Some(url) = aws_variable(variable).or_else(|| aws_variable("AWS_ENDPOINT_URL")) {
        return url.trim_end_matches('/').into();
    }
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://{prefix}.{region}.{domain}")
}
