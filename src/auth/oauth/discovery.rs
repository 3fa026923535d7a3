//! Finding who issues a server's tokens: RFC 9728, then RFC 8414 or OpenID Connect.

use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::{AuthResult, Challenge, Error, OAuthClient};
use crate::{egress::MAX_REDIRECTS, text};

/// The authorization server that issues a server's tokens, and what to ask it for.
pub struct Issuer {
    pub metadata: IssuerMetadata,
    /// The `resource` that the token is requested for, spelled as the server spells it.
    pub resource: Option<String>,
    /// The scopes that the server says it supports.
    pub resource_scopes: Vec<String>,
}

/// An issuer's metadata document (RFC 8414).
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct IssuerMetadata {
    pub issuer: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub scopes_supported: Vec<String>,
    pub code_challenge_methods_supported: Vec<String>,
    pub token_endpoint_auth_methods_supported: Vec<String>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: bool,
}

/// A server's protected resource metadata document (RFC 9728).
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Vec<String>,
}

impl OAuthClient {
    /// Finds the server's issuer and its endpoints. URLs in the config override discovered ones.
    pub(super) async fn discover(&self, challenge: Option<&Challenge>) -> AuthResult<Issuer> {
        let (context, settings) = (&self.context, &self.settings);
        let is_configured = settings.urls().next().is_some();
        let metadata_url = challenge.and_then(|challenge| challenge.metadata_url.clone());
        let resource = match self.resource_metadata(metadata_url).await? {
            // This server would receive a token that was issued for another one.
            Some(other) if !covers(&other.resource, &context.url) && !is_configured => {
                let other = text::clip(&other.resource, 100);
                return Err(format!("its metadata is that of another server, {other}; if that is intended, name its `issuer` under `auth`").into());
            }
            found => found.filter(|found| covers(&found.resource, &context.url)),
        };
        if !is_configured && challenge.is_none() && resource.is_none() {
            return Err("it does not ask for a login".into());
        }
        // Before RFC 9728, a server was its own issuer.
        let named =
            resource.as_ref().and_then(|found| found.authorization_servers.first().cloned());
        let discovered = named.unwrap_or_else(|| context.url.origin().ascii_serialization());
        let mut metadata = match context.optional(&settings.issuer)? {
            Some(issuer) => self.issuer_metadata(&issuer).await?,
            None if is_configured => IssuerMetadata::default(),
            None => self.issuer_metadata(&discovered).await?,
        };
        for (endpoint, configured) in [
            (&mut metadata.token_endpoint, &settings.token_url),
            (&mut metadata.authorization_endpoint, &settings.authorization_url),
            (&mut metadata.device_authorization_endpoint, &settings.device_authorization_url),
        ] {
            *endpoint = context.optional(configured)?.or(endpoint.take());
        }
        let (resource, resource_scopes) = match resource {
            Some(found) => (Some(found.resource), found.scopes_supported),
            // An issuer that knows nothing of MCP may reject the `resource` parameter.
            None => {
                ((!is_configured).then(|| url_at(&context.url, context.url.path())), Vec::new())
            }
        };
        Ok(Issuer { metadata, resource, resource_scopes })
    }

    async fn resource_metadata(
        &self,
        named: Option<String>,
    ) -> AuthResult<Option<ResourceMetadata>> {
        const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
        let url = &self.context.url;
        let path = url.path().trim_end_matches('/');
        let defaults = [url_at(url, &format!("{WELL_KNOWN}{path}")), url_at(url, WELL_KNOWN)];
        self.first_document(named.into_iter().chain(defaults).collect(), "resource").await
    }

    async fn issuer_metadata(&self, issuer: &str) -> AuthResult<IssuerMetadata> {
        let url = self.context.discovered_request(issuer)?.url;
        let path = url.path().trim_end_matches('/');
        let places = [
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ];
        self.issuer_metadata_at(issuer, places.map(|path| url_at(&url, &path)).into()).await
    }

    /// Fetches the first metadata document at `urls`, which must be that of `issuer`.
    pub(super) async fn issuer_metadata_at(
        &self,
        issuer: &str,
        urls: Vec<String>,
    ) -> AuthResult<IssuerMetadata> {
        let found = self.first_document::<IssuerMetadata>(urls, "issuer").await?;
        let shown = text::clip(issuer, 200);
        let found = found.ok_or(format!(
            "{shown} publishes no OAuth metadata; if the server takes a key, give it under `auth`"
        ))?;
        let stated = found.issuer.as_deref().unwrap_or_default();
        // URL libraries add a trailing slash on their own.
        if stated.trim_end_matches('/') != issuer.trim_end_matches('/') {
            let stated = text::clip(stated, 200);
            let fix =
                "to skip discovery, set `token_url` and `authorization_url` instead of `issuer`";
            return Err(
                format!("the metadata of {shown} names another issuer, {stated}; {fix}").into()
            );
        }
        Ok(found)
    }

    /// Fetches `urls` in order, and returns the first JSON document that has `field`.
    async fn first_document<T: DeserializeOwned>(
        &self,
        mut urls: Vec<String>,
        field: &str,
    ) -> AuthResult<Option<T>> {
        urls.dedup();
        let mut outage = None;
        for mut url in urls {
            for _ in 0..MAX_REDIRECTS {
                let mut request = self.context.discovered_request(&url)?;
                // A gateway in front of the server may want them here too.
                if request.url.origin() == self.context.url.origin() {
                    request.headers.extend(self.context.headers()?);
                }
                let mut response = self.context.fetch(request).await?;
                if response.status.is_success() && response.text(field).is_some() {
                    if let Some(fields) = response.json.as_object_mut() {
                        fields.retain(|_, value| !value.is_null());
                    }
                    let problem = format!("the metadata of {} cannot be read", response.host);
                    let unreadable = |error| Error::failed(problem).because(error).into();
                    return T::deserialize(&response.json).map(Some).map_err(unreadable);
                }
                // A server's own metadata is optional, and some answer any unknown path with a 500.
                if response.is_temporary_failure() && field == "issuer" {
                    outage = Some(
                        format!("{}; try again later", response.missing_error("metadata")).into(),
                    );
                }
                let Some(next) = response.redirect else { break };
                url = next.into();
            }
        }
        outage.map_or(Ok(None), Err)
    }
}

/// Returns the URL of `path` at this origin. It leaves out the query, which may be secret.
fn url_at(origin: &Url, path: &str) -> String {
    origin.origin().ascii_serialization() + path
}

/// Whether the URL of `server` is at or below `resource`.
fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin() && folder(server).starts_with(&folder(&resource))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_the_paths_below_it_and_no_others() {
        let server = Url::parse("https://a.test/team/mcp?v=1").unwrap();
        let resources = [
            "https://a.test",
            "https://A.test/team/mcp/",
            "https://a.test/tea",
            "https://a.test:8443",
            "https://a.test.evil.test/",
            "file:///",
        ];
        assert_eq!(
            resources.map(|resource| covers(resource, &server)),
            [true, true, false, false, false, false]
        );
    }
}
