//! AWS keys in exchange for a web identity token.

use aws_credential_types::Credentials;
use secrecy::ExposeSecret;

use super::{keys::masked_keys, service_url};
use crate::{
    auth::{AuthContext, AuthResult, masked_secret, set_header, with_form},
    store,
    text::{self, mask},
};

/// A file with a web identity token, and the role that the token may assume.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct WebIdentity {
    pub token_file: String,
    pub role: String,
    pub session: String,
    pub region: String,
}

impl WebIdentity {
    /// Exchanges the token for temporary keys at AWS STS.
    pub async fn assume_role(&self, context: &AuthContext) -> AuthResult<Credentials> {
        let Self { token_file, role, session, region } = self;
        let token = store::read_text(token_file.as_ref())?
            .ok_or(format!("the file {token_file} does not exist"))?;
        let token = masked_secret("web_identity_token", &token);
        let fields = [
            ("Action", "AssumeRoleWithWebIdentity"),
            ("Version", "2011-06-15"),
            ("RoleArn", role),
            ("RoleSessionName", session),
            ("WebIdentityToken", token.expose_secret()),
        ];
        let mut request =
            context.configured_request(&service_url("AWS_ENDPOINT_URL_STS", "sts", region))?;
        set_header(&mut request, http::header::ACCEPT, "text/xml")?;
        let response = context.fetch(with_form(request, &fields)).await?;
        let document = roxmltree::Document::parse(&response.body).ok();
        let field = |name: &str| {
            let node =
                document.as_ref()?.descendants().find(|node| node.tag_name().name() == name)?;
            node.text().map(str::trim)
        };
        let (Some(id), Some(secret)) = (field("AccessKeyId"), field("SecretAccessKey")) else {
            let message = mask::apply(field("Message").unwrap_or_default());
            return Err(format!(
                "{}: {}",
                response.missing_error("keys"),
                text::clip(&message, 300)
            )
            .into());
        };
        let expiry = field("Expiration").and_then(|time| time.parse().ok());
        // Keys without an expiry would never be renewed, and these always have one.
        let expiry = expiry.unwrap_or_else(jiff::Timestamp::now);
        Ok(masked_keys(id, secret, field("SessionToken"), Some(expiry)))
    }
}
