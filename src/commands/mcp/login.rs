//! `/mcp login` and `/mcp logout`.

use std::sync::Arc;

use serde_json::json;

use crate::{
    auth::Logout,
    error::{Error, Result},
    mcp::Server,
    render::{Report, Tone},
    text,
};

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
    Ok(Report::of(Tone::Good, format!("Logged in to {name}, which {state}."))
        .with_json(json!({"name": name, "logged_in": true, "tools": tools})))
}

pub async fn logout(server: Arc<Server>) -> Result<Report> {
    let (name, done) = (&server.name, server.log_out().await?);
    let report = match done {
        Logout::Revoked => {
            Report::of(Tone::Good, format!("Logged out of {name}, and its tokens are revoked."))
        }
        Logout::OnlyDeleted => Report::of(
            Tone::Good,
            format!(
                "Logged out of {name}. Its tokens are deleted here; weir knows no way to revoke them."
            ),
        ),
        Logout::NoLogin => Report::of(Tone::Plain, format!("There is no login to {name}.")),
    };
    Ok(report.with_json(json!({"name": name, "logged_out": done != Logout::NoLogin, "revoked": done == Logout::Revoked})))
}
