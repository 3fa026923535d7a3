//! Logging in to a provider, and out of it.

use std::sync::Arc;

use super::ProviderEndpoint;
use crate::{
    auth::{Authenticator, LoginUi, Logout},
    config::{Config, Provider},
    egress::Egress,
    error::{Error, Result},
};

/// Logs in to `provider`, and stores the login.
pub async fn log_in(
    provider: Provider,
    config: &Config,
    egress: &Egress,
    ui: LoginUi<'_>,
) -> Result<()> {
    let (endpoint, authenticator) = endpoint_with_login(provider, config, egress)?;
    let listing = endpoint.protocol().listing();
    let mut probe = endpoint.request(listing.path, Default::default(), "logging in")?;
    endpoint.add_configured_headers(&mut probe.headers, None)?;
    let failure = Error::failed(format!("weir did not log in to {}", endpoint.provider.name));
    authenticator.log_in(probe, ui).await.map_err(|problem| failure.because(problem))
}

/// Deletes the stored login to `provider`, and revokes its tokens.
pub async fn log_out(provider: Provider, config: &Config, egress: &Egress) -> Result<Logout> {
    let (endpoint, authenticator) = endpoint_with_login(provider, config, egress)?;
    let failure = Error::failed(&endpoint.provider.name);
    authenticator.log_out().await.map_err(|problem| failure.because(problem))
}

fn endpoint_with_login(
    provider: Provider,
    config: &Config,
    egress: &Egress,
) -> Result<(ProviderEndpoint, Arc<Authenticator>)> {
    let no_login = Error::usage(format!("the provider `{}` has no login", provider.name)).hint(
        "Only chatgpt and a provider with `auth: {kind: oauth2}` have one. Others take a key.",
    );
    if !provider.has_login() {
        return Err(no_login);
    }
    let endpoint = ProviderEndpoint::new(provider, &config.vars, egress)?;
    let authenticator = endpoint.authenticator.clone().ok_or(no_login)?;
    Ok((endpoint, authenticator))
}
