//! The `WWW-Authenticate` header with which a server asks for a token.

use http::{StatusCode, header};

use crate::egress::EgressResponse;

/// What a server said about the token that it needs.
#[derive(Debug, Clone, Default)]
pub struct Challenge {
    /// Whether the server said that it takes a bearer token. Some leave that out.
    pub(super) is_for_bearer: bool,
    pub(super) metadata_url: Option<String>,
    pub(super) scopes: Vec<String>,
    /// Whether the token is valid, but lacks a scope that this request needs.
    pub(super) needs_more_scopes: bool,
}

impl Challenge {
    /// Returns the challenge in a 401 response, or in a 403 response that asks for more scopes.
    pub(super) fn of(response: &EgressResponse) -> Option<Self> {
        let read = || Self::parse(response.headers(header::WWW_AUTHENTICATE));
        match response.status() {
            StatusCode::UNAUTHORIZED => Some(read()),
            StatusCode::FORBIDDEN => Some(read()).filter(|challenge| challenge.needs_more_scopes),
            _ => None,
        }
    }

    fn parse<'a>(headers: impl Iterator<Item = &'a str>) -> Self {
        let mut all = headers.flat_map(http_auth::ChallengeParser::new).flatten();
        let bearer = all.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let param = |name: &str| {
            let (_, value) =
                bearer.as_ref()?.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let scopes = param("scope").unwrap_or_default();
        Self {
            is_for_bearer: bearer.is_some(),
            metadata_url: param("resource_metadata"),
            scopes: scopes.split_whitespace().map(String::from).collect(),
            needs_more_scopes: param("error").as_deref() == Some("insufficient_scope"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts_and_quoted_text_is_not_a_parameter() {
        let header = r#"DPoP scope="x", bearer error_description="a, scope=\"y\"", Scope="a b", error=insufficient_scope"#;
        let challenge = Challenge::parse(["Basic realm=x", header].into_iter());
        assert_eq!(
            (challenge.scopes, challenge.needs_more_scopes),
            (vec!["a".into(), "b".into()], true)
        );
    }
}
