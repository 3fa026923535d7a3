//! Finding who issues a server's tokens: RFC 9728, then RFC 8414 or OpenID Connect.

use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::{Challenge, Failure, OAuthClient, Result};
use crate::{egress::MOST_REDIRECTS, text};

pub struct Issuer {
    pub metadata: Metadata,
    /// What the token is to be for, spelled as the server spells it.
    pub resource: Option<String>,
    pub resource_scopes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub issuer: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Vec<String>,
    pub code_challenge_methods_supported: Vec<String>,
    pub token_endpoint_auth_methods_supported: Vec<String>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Vec<String>,
}

impl OAuthClient {
    pub(super) async fn discover(&self, challenge: Option<&Challenge>) -> Result<Issuer> {
        let (site, settings) = (&self.site, &self.settings);
        let is_configured = settings.urls().next().is_some();
        let resource = match self
            .resource(challenge.and_then(|challenge| challenge.metadata_url.clone()))
            .await?
        {
            // The token would be one for another server, and this one would get it.
            Some(other) if !covers(&other.resource, &site.url) && !is_configured => {
                let other = text::clip(&other.resource, 100);
                return Err(format!("its metadata is that of another server, {other}; if that is no mistake, name its `issuer` under `auth`").into());
            }
            found => found.filter(|found| covers(&found.resource, &site.url)),
        };
        if !is_configured && challenge.is_none() && resource.is_none() {
            return Err("it does not ask for a login".into());
        }
        // Before RFC 9728, a server was its own issuer.
        let named =
            resource.as_ref().and_then(|resource| resource.authorization_servers.first().cloned());
        let mut metadata = match site.optional(&settings.issuer)? {
            Some(issuer) => self.metadata(&issuer).await?,
            None if is_configured => Metadata::default(),
            None => {
                self.metadata(&named.unwrap_or_else(|| site.url.origin().ascii_serialization()))
                    .await?
            }
        };
        for (endpoint, own) in [
            (&mut metadata.token_endpoint, &settings.token_url),
            (&mut metadata.authorization_endpoint, &settings.authorization_url),
            (&mut metadata.device_authorization_endpoint, &settings.device_authorization_url),
        ] {
            *endpoint = site.optional(own)?.or(endpoint.take());
        }
        Ok(match resource {
            Some(found) => Issuer {
                metadata,
                resource: Some(found.resource),
                resource_scopes: found.scopes_supported,
            },
            // An issuer that knows nothing of MCP may refuse the parameter.
            None => Issuer {
                metadata,
                resource: (!is_configured).then(|| at(&site.url, site.url.path())),
                resource_scopes: Vec::new(),
            },
        })
    }

    async fn resource(&self, named: Option<String>) -> Result<Option<Resource>> {
        const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
        let own = &self.site.url;
        let usual = [
            at(own, &format!("{WELL_KNOWN}{}", own.path().trim_end_matches('/'))),
            at(own, WELL_KNOWN),
        ];
        self.first_document(named.into_iter().chain(usual).collect(), "resource").await
    }

    async fn metadata(&self, issuer: &str) -> Result<Metadata> {
        let url = self.site.discovered(issuer)?.url;
        let path = url.path().trim_end_matches('/');
        let places = [
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ];
        let found = self
            .first_document::<Metadata>(places.map(|path| at(&url, &path)).into(), "issuer")
            .await?;
        let shown = text::clip(issuer, 200);
        let found = found.ok_or(format!(
            "{shown} publishes no OAuth metadata; if the server takes a key, give it under `auth`"
        ))?;
        match found.issuer.as_deref().unwrap_or_default() {
            // URL libraries add that slash on their own.
            own if own.trim_end_matches('/') == issuer.trim_end_matches('/') => Ok(found),
            other => Err(format!(
                "the metadata of {shown} names another issuer, {}; `token_url` and `authorization_url`, with no `issuer`, do without it",
                text::clip(other, 200)
            )
            .into()),
        }
    }

    /// The first that has `field`.
    async fn first_document<T: DeserializeOwned>(
        &self,
        mut urls: Vec<String>,
        field: &str,
    ) -> Result<Option<T>> {
        urls.dedup();
        let mut outage = None;
        for mut url in urls {
            for _ in 0..MOST_REDIRECTS {
                let mut request = self.site.discovered(&url)?;
                // A gateway in front of the server may want them here too.
                if request.url.origin() == self.site.url.origin() {
                    request.headers.extend(self.site.headers()?);
                }
                let mut answer = self.site.exchange(request).await?;
                if answer.status.is_success() && answer.text(field).is_some() {
                    if let Some(fields) = answer.json.as_object_mut() {
                        fields.retain(|_, value| !value.is_null());
                    }
                    let problem = format!("the metadata of {} cannot be read", answer.host);
                    let unreadable = |error| Failure::failed(problem).because(error).into();
                    return T::deserialize(&answer.json).map(Some).map_err(unreadable);
                }
                // A server's own metadata is optional, and some answer any unknown path with a 500.
                if answer.is_passing() && field == "issuer" {
                    outage =
                        Some(format!("{}; try again later", answer.refusal("metadata")).into());
                }
                let Some(next) = answer.redirect else { break };
                url = next.into();
            }
        }
        outage.map_or(Ok(None), Err)
    }
}

/// With no query, which may be secret.
fn at(origin: &Url, path: &str) -> String {
    origin.origin().ascii_serialization() + path
}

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
    fn a_resource_covers_the_paths_below_it_and_no_neighbour() {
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
