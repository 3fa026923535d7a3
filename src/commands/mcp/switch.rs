//! `enable` and `disable`, for a server or for some of its tools.

use std::sync::Arc;

use serde_json::json;

use super::tools_named;
use crate::{
    commands::policy::how_long,
    config,
    engine::Conversation,
    error::{Error, Result},
    mcp::Server,
    render::{Report, Tone},
};

pub async fn switch(
    conversation: &Conversation,
    server: &Arc<Server>,
    tools: &[String],
    on: bool,
    save: bool,
) -> Result<Report> {
    let names = match tools {
        [] => switch_server(conversation, server, on, save)
            .await
            .map(|()| vec![server.name.clone()])?,
        _ => switch_tools(conversation, server, tools, on, save)?,
    };
    let report = Report::of(
        Tone::Good,
        format!("{}: {}", if on { "Enabled" } else { "Disabled" }, names.join(", ")),
    );
    Ok(report.then(how_long(conversation, save)).with_json(json!({"names": names, "enabled": on})))
}

async fn switch_server(
    conversation: &Conversation,
    server: &Arc<Server>,
    on: bool,
    save: bool,
) -> Result<()> {
    save.then(|| server.config().check_editable()).transpose()?;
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
        server.adopt(|config| config.enabled = on);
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
        let wider = config
            .disabled_tools
            .iter()
            .find(|pattern| pattern.matches(name) && pattern.to_string() != **name);
        if let Some(pattern) = wider.filter(|_| save) {
            return Err(Error::usage(format!(
                "`{pattern}` under `tools.disabled` covers {name}; change that in the config"
            )));
        }
        if !server.config().tools.permits(&tool.own_name) {
            return Err(Error::usage(format!(
                "the server's `allow` or `exclude` leaves {} out; change that in the config",
                tool.own_name
            )));
        }
    }
    let wire_names = Vec::from_iter(tools.into_iter().map(|tool| tool.wire_name.to_string()));
    for name in &wire_names {
        if save {
            config::save_disabled_tool(&config.source.path, name, !on)?;
        }
        conversation.project.tool_settings.switch(name, on);
    }
    Ok(wire_names)
}
