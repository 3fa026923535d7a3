//! `/mcp login` and `/mcp logout`.

use std::sync::Arc;

use serde_json::json;

use crate::{
    auth::Logout,
    error::{Error, Result},
    mcp::Server,
    render::Report,
    text,
};

/// Logs in to a server with OAuth, and connects to it if it is enabled.
pub async fn login(server: Arc<Server>, opens_browser: bool) -> Result<Report> {
    server.log_in(opens_browser).await?;
    let name = &server.name;
    if server.is_enabled() {
        server.connection().await.map_err(|why| {
            Error::failed(format!("weir has logged in, but {name} is not connected")).because(why)
        })?;
    }
    let tools = server.offer().map(|offer| offer.tools.len());
    let state =
        tools.map_or("is disabled".into(), |tools| format!("has {}", text::count(tools, "tool")));
    Ok(Report::good(format!("Logged in to {name}, which {state}."))
        .with_json(json!({"name": name, "logged_in": true, "tools": tools})))
}

/// Deletes a server's tokens, and revokes them if the server supports that.
pub async fn logout(server: Arc<Server>) -> Result<Report> {
    let name = &server.name;
    let done = server.log_out().await?;
    let report = crate::commands::login::describe_logout(name, done);
    let revoked = done == Logout::Revoked;
    Ok(report.with_json(
        json!({"name": name, "logged_out": done != Logout::NoLogin, "revoked": revoked}),
    ))
}
