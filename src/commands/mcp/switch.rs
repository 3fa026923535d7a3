//! `mcp enable` and `mcp disable`, for a server or for some of its tools.

use std::sync::Arc;

use serde_json::json;

use super::tools_named;
use crate::{
    commands::policy::saved_or_not,
    config,
    engine::Conversation,
    error::{Error, Result},
    mcp::Server,
    render::Report,
};

/// Enables or disables the named `tools`, or the whole server if there are none. With `save`, it
/// also writes the change to the config.
pub async fn switch(
    conversation: &Conversation,
    server: &Arc<Server>,
    tools: &[String],
    on: bool,
    save: bool,
) -> Result<Report> {
    let names = if tools.is_empty() {
        switch_server(conversation, server, on, save).await?;
        vec![server.name.clone()]
    } else {
        switch_tools(conversation, server, tools, on, save)?
    };
    let verb = if on { "Enabled" } else { "Disabled" };
    let report = Report::good(format!("{verb}: {}", names.join(", ")));
    Ok(report
        .then(saved_or_not(conversation, save))
        .with_json(json!({"names": names, "enabled": on})))
}

async fn switch_server(
    conversation: &Conversation,
    server: &Arc<Server>,
    on: bool,
    save: bool,
) -> Result<()> {
    if save {
        server.config().check_editable()?;
    }
    let was_on = server.is_enabled();
    server.set_enabled(on);
    if on && let Err(why) = server.connection().await {
        if !was_on {
            server.set_enabled(false);
        }
        let problem = format!("{} did not list its tools", server.name);
        return Err(Error::failed(problem).because(why).hint("Nothing was changed."));
    }
    if save {
        config::save_enabled(&conversation.engine.config().source.path, &server.name, on)?;
        server.update_config(|config| config.enabled = on);
    }
    Ok(())
}

fn switch_tools(
    conversation: &Conversation,
    server: &Arc<Server>,
    names: &[String],
    on: bool,
    save: bool,
) -> Result<Vec<String>> {
    let tools = tools_named(conversation, server, names)?;
    let config = conversation.engine.config();
    for tool in tools.iter().filter(|_| on) {
        let name = &tool.wire_name;
        let mut wider =
            config.disabled_tools.iter().filter(|pattern| pattern.to_string() != **name);
        if save && let Some(pattern) = wider.find(|pattern| pattern.matches(name)) {
            let problem = format!("`{pattern}` under `tools.disabled` matches {name}");
            return Err(Error::usage(problem + "; change that in the config"));
        }
        if !server.config().tools.permits(&tool.own_name) {
            let problem = format!("the server's `allow` or `exclude` hides {}", tool.own_name);
            return Err(Error::usage(problem + "; change that in the config"));
        }
    }
    let wire_names = Vec::from_iter(tools.into_iter().map(|tool| tool.wire_name.to_string()));
    for name in &wire_names {
        if save {
            config::save_disabled_tool(&config.source.path, name, !on)?;
        }
        conversation.project.tool_settings.set_enabled(name, on);
    }
    Ok(wire_names)
}
