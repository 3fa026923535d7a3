//! What a server says when it turns a request away for want of a token.

use http::{StatusCode, header};

use crate::egress::Response;

#[derive(Debug, Default)]
pub struct Challenge {
    pub(super) metadata_url: Option<String>,
    pub(super) scopes: Vec<String>,
    /// The token is good, but not for this.
    pub(super) wants_more: bool,
}

impl Challenge {
    pub(super) fn of(response: &Response) -> Option<Self> {
        let read = || Self::read(response.headers(header::WWW_AUTHENTICATE));
        match response.status() {
            StatusCode::UNAUTHORIZED => Some(read()),
            StatusCode::FORBIDDEN => Some(read()).filter(|challenge| challenge.wants_more),
            _ => None,
        }
    }

    fn read<'a>(headers: impl Iterator<Item = &'a str>) -> Self {
        let mut all = headers.flat_map(http_auth::ChallengeParser::new).flatten();
        let bearer = all.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let param = |name: &str| {
            let (_, value) =
                bearer.as_ref()?.params.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        Self {
            metadata_url: param("resource_metadata"),
            scopes: param("scope")
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
            wants_more: param("error").as_deref() == Some("insufficient_scope"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts_and_quoted_text_is_no_parameter() {
        let header = r#"DPoP scope="x", bearer error_description="a, scope=\"y\"", Scope="a b", error=insufficient_scope"#;
        let challenge = Challenge::read(["Basic realm=x", header].into_iter());
        assert_eq!((challenge.scopes, challenge.wants_more), (vec!["a".into(), "b".into()], true));
    }
}
