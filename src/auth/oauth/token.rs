//! Registering as a client of an issuer, and requesting tokens from it.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::header;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::Duration;
use url::form_urlencoded::byte_serialize;

use super::{AuthResult, Issuer, OAuthClient};
use crate::{
    auth::{context::AuthResponse, masked_secret, set_header, with_form, with_json},
    config::ClientAuth,
};

const RENEW_AHEAD: Duration = Duration::from_secs(60);
pub const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

/// A secret that can be saved in a login file, and is masked as soon as weir reads it.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct StoredSecret(pub SecretString);

impl From<String> for StoredSecret {
    fn from(value: String) -> Self {
        Self(masked_secret("token", &value))
    }
}

impl Serialize for StoredSecret {
    fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.expose_secret().serialize(to)
    }
}

/// An issuer's token endpoint, and weir's identity as a client there.
///
/// It is stored with the login, so that a later discovery cannot divert a refresh token.
#[derive(Serialize, Deserialize)]
pub struct TokenEndpoint {
    pub url: String,
    pub resource: Option<String>,
    pub client_id: String,
    /// Whether the issuer assigned the client id. A configured client's secret stays in the config.
    pub is_registered: bool,
    client_secret: Option<StoredSecret>,
    client_auth: ClientAuth,
}

impl TokenEndpoint {
    /// Returns the endpoint of a client that the issuer has registered, and that has no secret.
    pub(super) fn of_public_client(url: String, resource: &str, client_id: String) -> Self {
        Self {
            url,
            resource: Some(resource.into()),
            client_id,
            is_registered: true,
            client_secret: None,
            client_auth: ClientAuth::Body,
        }
    }
}

/// The tokens that an issuer granted, and when they must be renewed.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub access: StoredSecret,
    pub refresh: Option<StoredSecret>,
    /// The scopes that were granted, if the issuer says.
    pub scopes: Vec<String>,
    pub renew_at: Option<Timestamp>,
    pub expires: Option<Timestamp>,
}

impl Tokens {
    /// Reads the tokens in a token endpoint's response, or fails with the issuer's explanation.
    pub fn of(response: &AuthResponse) -> AuthResult<Self> {
        let stored = |field| response.text(field).map(|token| StoredSecret::from(token.to_owned()));
        let (access, refresh) = (stored("access_token"), stored("refresh_token"));
        let access = access
            .filter(|_| response.status.is_success())
            .ok_or_else(|| response.missing_error("token"))?;
        let lifetime = response.seconds("expires_in").filter(|lifetime| !lifetime.is_zero());
        let after = |wait: Duration| Timestamp::now().checked_add(wait).ok();
        let renew_at =
            lifetime.and_then(|lifetime| after(lifetime - RENEW_AHEAD.min(lifetime / 2)));
        let scopes = response
            .text("scope")
            .unwrap_or_default()
            .split_whitespace()
            .map(String::from)
            .collect();
        Ok(Self { access, refresh, scopes, renew_at, expires: lifetime.and_then(after) })
    }
}

impl OAuthClient {
    /// Returns weir's client identity at `issuer`. If the config names no client, it registers a
    /// new one, since the redirect's port changes each time.
    pub(super) async fn identify_client(
        &self,
        issuer: &Issuer,
        redirect_uri: Option<&str>,
    ) -> AuthResult<TokenEndpoint> {
        let metadata = &issuer.metadata;
        let url = metadata.token_endpoint.clone().ok_or("its issuer has no token endpoint")?;
        self.context.discovered_request(&url)?;
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let supports = |method: &str| methods.iter().any(|supported| supported == method);
        let default_auth = if supports("client_secret_post") && !supports("client_secret_basic") {
            ClientAuth::Body
        } else {
            ClientAuth::Basic
        };
        let endpoint = |client_id| TokenEndpoint {
            url,
            resource: issuer.resource.clone(),
            client_id,
            is_registered: false,
            client_secret: None,
            client_auth: default_auth,
        };
        // An id that is a URL names a metadata document, which not every issuer reads.
        let is_usable = |id: &String| {
            !id.starts_with("https://")
                || metadata.client_id_metadata_document_supported == Some(true)
                || self.settings.urls().next().is_some()
        };
        if let Some(id) = self.context.optional(&self.settings.client_id)?.filter(is_usable) {
            return Ok(endpoint(id));
        }

        let registry = metadata.registration_endpoint.as_ref().ok_or(
            "its issuer does not let clients register; register weir there, and give `auth: {kind: oauth2, client_id: …}`",
        )?;
        let preferred = ["none", "client_secret_basic", "client_secret_post"];
        let method = preferred.into_iter().find(|method| supports(method)).unwrap_or("none");
        let grant = redirect_uri.map_or(DEVICE_GRANT, |_| "authorization_code");
        let registration = json!({
            "client_name": "weir",
            "application_type": "native",
            "token_endpoint_auth_method": method,
            "grant_types": [grant, "refresh_token"],
            "response_types": Vec::from_iter(redirect_uri.map(|_| "code")),
            "redirect_uris": Vec::from_iter(redirect_uri),
        });
        let response = self
            .context
            .fetch(with_json(self.context.discovered_request(registry)?, &registration))
            .await?;
        let id = response.text("client_id").filter(|_| response.status.is_success());
        let id = id.ok_or_else(|| response.missing_error("client id"))?;
        let method = response.text("token_endpoint_auth_method").unwrap_or(method);
        let is_public = method == "none" && supports("none");
        let secret = response.text("client_secret").filter(|_| !is_public);
        let is_basic = method == "client_secret_basic";
        Ok(TokenEndpoint {
            is_registered: true,
            client_secret: secret.map(|secret| secret.to_owned().into()),
            client_auth: if is_basic { ClientAuth::Basic } else { ClientAuth::Body },
            ..endpoint(id.into())
        })
    }

    /// Sends a token request with these form fields.
    pub(super) async fn request_token(
        &self,
        endpoint: &TokenEndpoint,
        fields: &[(&str, &str)],
    ) -> AuthResult<AuthResponse> {
        let resource = [("resource", endpoint.resource.as_deref().unwrap_or_default())];
        self.post_as_client(endpoint, &endpoint.url, &[fields, &resource].concat()).await
    }

    /// Posts a form to `url` with the client's credentials. Empty fields are left out.
    pub(super) async fn post_as_client(
        &self,
        client: &TokenEndpoint,
        url: &str,
        fields: &[(&str, &str)],
    ) -> AuthResult<AuthResponse> {
        let configured = self.settings.client_secret.as_ref();
        let configured = configured.map(|secret| self.context.secret("client_secret", secret));
        let configured = configured.transpose()?.filter(|_| !client.is_registered);
        let secret = configured.or_else(|| client.client_secret.clone().map(|secret| secret.0));
        let secret = secret.as_ref().map_or("", ExposeSecret::expose_secret);
        let id = client.client_id.as_str();
        let mut request = self.context.discovered_request(url)?;
        let mut fields = fields.to_vec();
        let method = self.settings.client_auth.unwrap_or(client.client_auth);
        if method == ClientAuth::Basic && !secret.is_empty() {
            let encode = |part: &str| String::from_iter(byte_serialize(part.as_bytes()));
            let pair = [id, secret].map(encode).join(":");
            let pair = masked_secret("client_secret", &BASE64_STANDARD.encode(pair));
            set_header(
                &mut request,
                header::AUTHORIZATION,
                &format!("Basic {}", pair.expose_secret()),
            )?;
        } else {
            fields.extend([("client_id", id), ("client_secret", secret)]);
        }
        fields.retain(|(_, value)| !value.is_empty());
        self.context.fetch(with_form(request, &fields)).await
    }
}
