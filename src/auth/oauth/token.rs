//! Being a client of an issuer, and asking it for tokens.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::header;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::Duration;

use super::{Issuer, OAuthClient, Result};
use crate::{
    auth::{hidden, set, site::Answer, with_form, with_json},
    config::ClientAuth,
};

const RENEW_AHEAD: Duration = Duration::from_secs(60);
pub const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

/// A secret that can be stored, and is masked from the moment that it is known.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct Stored(pub SecretString);

impl From<String> for Stored {
    fn from(value: String) -> Self {
        Self(hidden("token", &value))
    }
}

impl Serialize for Stored {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.expose_secret().serialize(to)
    }
}

/// Where tokens come from, and who weir is there. It is kept, so that no later discovery can divert a refresh token.
#[derive(Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub resource: Option<String>,
    pub client_id: String,
    /// Whether the issuer gave the id. The secret of a configured one stays in the config.
    pub is_registered: bool,
    client_secret: Option<Stored>,
    client_auth: ClientAuth,
}

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub access: Stored,
    pub refresh: Option<Stored>,
    /// Those that were granted, where the issuer says.
    pub scopes: Vec<String>,
    pub renew_at: Option<Timestamp>,
    pub expires: Option<Timestamp>,
}

impl Tokens {
    pub fn of(answer: &Answer) -> Result<Self> {
        let stored = |field| answer.text(field).map(|token| Stored::from(token.to_owned()));
        let (access, refresh) = (stored("access_token"), stored("refresh_token"));
        let access =
            access.filter(|_| answer.status.is_success()).ok_or_else(|| answer.refusal("token"))?;
        let life = answer.seconds("expires_in").filter(|life| !life.is_zero());
        let after = |wait: Duration| Timestamp::now().checked_add(wait).ok();
        let renew_at = life.and_then(|life| after(life - RENEW_AHEAD.min(life / 2)));
        let scopes =
            answer.text("scope").unwrap_or_default().split_whitespace().map(String::from).collect();
        Ok(Self { access, refresh, scopes, renew_at, expires: life.and_then(after) })
    }
}

impl OAuthClient {
    /// Registers anew where the config names no client, since the redirect's port is new each time.
    pub(super) async fn client_at(
        &self,
        issuer: &Issuer,
        redirect_uri: Option<&str>,
    ) -> Result<Endpoint> {
        let metadata = &issuer.metadata;
        let url = metadata.token_endpoint.clone().ok_or("its issuer has no token endpoint")?;
        self.site.discovered(&url)?;
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let takes = |method: &str| methods.iter().any(|own| own == method);
        let usual = if takes("client_secret_post") && !takes("client_secret_basic") {
            ClientAuth::Body
        } else {
            ClientAuth::Basic
        };
        let endpoint = |client_id| Endpoint {
            url,
            resource: issuer.resource.clone(),
            client_id,
            is_registered: false,
            client_secret: None,
            client_auth: usual,
        };
        // An id that is a URL names a metadata document, which not every issuer reads.
        let is_usable = |id: &String| {
            !id.starts_with("https://")
                || metadata.client_id_metadata_document_supported == Some(true)
                || self.settings.urls().next().is_some()
        };
        if let Some(id) = self.site.optional(&self.settings.client_id)?.filter(is_usable) {
            return Ok(endpoint(id));
        }

        let registry = metadata.registration_endpoint.as_ref().ok_or(
            "its issuer does not let clients register; register weir there, and give `auth: {kind: oauth2, client_id: …}`",
        )?;
        let method = ["none", "client_secret_basic", "client_secret_post"]
            .into_iter()
            .find(|method| takes(method))
            .unwrap_or("none");
        let wanted = json!({
            "client_name": "weir",
            "application_type": "native",
            "token_endpoint_auth_method": method,
            "grant_types": [redirect_uri.map_or(DEVICE_GRANT, |_| "authorization_code"), "refresh_token"],
            "response_types": Vec::from_iter(redirect_uri.map(|_| "code")),
            "redirect_uris": Vec::from_iter(redirect_uri),
        });
        let answer =
            self.site.exchange(with_json(self.site.discovered(registry)?, &wanted)).await?;
        let id = answer
            .text("client_id")
            .filter(|_| answer.status.is_success())
            .ok_or_else(|| answer.refusal("client id"))?;
        let method = answer.text("token_endpoint_auth_method").unwrap_or(method);
        let is_public = method == "none" && takes("none");
        Ok(Endpoint {
            is_registered: true,
            client_secret: answer
                .text("client_secret")
                .filter(|_| !is_public)
                .map(|secret| secret.to_owned().into()),
            client_auth: match method {
                "client_secret_basic" => ClientAuth::Basic,
                _ => ClientAuth::Body,
            },
            ..endpoint(id.into())
        })
    }

    pub(super) async fn ask_for_token(
        &self,
        endpoint: &Endpoint,
        fields: &[(&str, &str)],
    ) -> Result<Answer> {
        let resource = [("resource", endpoint.resource.as_deref().unwrap_or_default())];
        self.post_as_client(endpoint, &endpoint.url, &[fields, &resource].concat()).await
    }

    /// Empty fields are left out.
    pub(super) async fn post_as_client(
        &self,
        client: &Endpoint,
        url: &str,
        fields: &[(&str, &str)],
    ) -> Result<Answer> {
        let configured = self
            .settings
            .client_secret
            .as_ref()
            .map(|secret| self.site.secret("client_secret", secret))
            .transpose()?;
        let secret = configured
            .filter(|_| !client.is_registered)
            .or_else(|| client.client_secret.clone().map(|secret| secret.0));
        let (id, secret) =
            (client.client_id.as_str(), secret.as_ref().map_or("", ExposeSecret::expose_secret));
        let (mut request, mut fields) = (self.site.discovered(url)?, fields.to_vec());
        if self.settings.client_auth.unwrap_or(client.client_auth) == ClientAuth::Basic
            && !secret.is_empty()
        {
            let pair = [id, secret]
                .map(|part| {
                    String::from_iter(url::form_urlencoded::byte_serialize(part.as_bytes()))
                })
                .join(":");
            let pair = hidden("client_secret", &BASE64_STANDARD.encode(pair));
            set(&mut request, header::AUTHORIZATION, &format!("Basic {}", pair.expose_secret()))?;
        } else {
            fields.extend([("client_id", id), ("client_secret", secret)]);
        }
        fields.retain(|(_, value)| !value.is_empty());
        self.site.exchange(with_form(request, &fields)).await
    }
}
