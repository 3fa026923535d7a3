//! `enable` and `disable`, for a server or for some of its tools.

use std::sync::Arc;

use serde_json::json;

use crate::{
    commands::{Report, Tone, policy::how_long},
    config,
    error::{Error, Result},
    mcp::Server,
    runtime::Runtime,
    text,
};

pub async fn switch(
    runtime: &Runtime,
    server: &Arc<Server>,
    tools: &[String],
    on: bool,
    save: bool,
) -> Result<Report> {
    let names = match tools {
        [] => switch_server(runtime, server, on, save).await.map(|()| vec![server.name.clone()])?,
        _ => switch_tools(runtime, server, tools, on, save)?,
    };
    let report = Report::of(
        Tone::Good,
        format!("{}: {}", if on { "Enabled" } else { "Disabled" }, names.join(", ")),
    );
    Ok(report.then(how_long(runtime, save)).with_json(json!({"names": names, "enabled": on})))
}

async fn switch_server(
    runtime: &Runtime,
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
        return Err(Error::failed(format!("{} did not list its tools: {why}", server.name))
            .hint("Nothing was changed."));
    }
    if save {
        config::save_enabled(&runtime.config().source.path, &server.name, on)?;
        server.adopt(|config| config.enabled = on);
    }
    Ok(())
}

fn switch_tools(
    runtime: &Runtime,
    server: &Server,
    tools: &[String],
    on: bool,
    save: bool,
) -> Result<Vec<String>> {
    let names = wire_names(runtime, server, tools)?;
    let config = runtime.config();
    for (tool, name) in tools.iter().zip(&names).filter(|_| on) {
        let wider = config
            .disabled_tools
            .iter()
            .find(|pattern| pattern.matches(name) && pattern.to_string() != *name);
        if let Some(pattern) = wider.filter(|_| save) {
            return Err(Error::usage(format!(
                "`{pattern}` under `tools.disabled` covers {name}; change that in the config"
            )));
        }
        if !tool.starts_with("mcp_") && !server.config().tools.permits(tool) {
            return Err(Error::usage(format!(
                "the server's `allow` or `exclude` leaves {tool} out; change that in the config"
            )));
        }
    }
    for name in &names {
        save.then(|| config::save_disabled_tool(&config.source.path, name, !on)).transpose()?;
        runtime.tools().switch(name, on);
    }
    Ok(names)
}

/// Each of `tools` is either name of a tool that the server lists, or once did.
pub fn wire_names(runtime: &Runtime, server: &Server, tools: &[String]) -> Result<Vec<String>> {
    let (pins, offer) = (server.pins()?, server.offer());
    let mut known = pins.tool_names();
    known.extend(offer.iter().flat_map(|offer| offer.tool_names()));
    known.sort();
    known.dedup();
    let wire = |own: &str| runtime.tools().wire_name(server, own);
    let name = |tool: &String| {
        known
            .iter()
            .find(|own| **own == tool || wire(own) == *tool)
            .map(|own| wire(own))
            .ok_or_else(|| {
                let advice = text::did_you_mean_or(tool, &known, "it has not listed any");
                Error::usage(format!("{} has no tool `{tool}`; {advice}", server.name))
            })
    };
    tools.iter().map(name).collect()
}
