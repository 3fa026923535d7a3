//! The verbs of `/mcp` and `weir mcp`, which manage MCP servers.

mod add;
mod call;
mod draft;
mod events;
mod import;
pub mod in_repl;
mod login;
mod lookup;
mod remove;
mod review;
mod search;
mod status;
mod switch;

use std::sync::Arc;

use futures::future::join_all;

pub use add::{add, catalog, replace_secret};
pub use call::call;
pub use draft::{AddContext, draft_server};
pub use import::{PlannedServer, ServerPlan, import};
pub use lookup::{ToolLookup, connect_to_find_tool, known_tools, look_up_tool, tools_named};
pub use remove::ServerRemoval;
pub use review::page_text;
pub use status::{overview, tier_cell, tool_row};

use super::table::{EnableArgs, GivenIn, McpVerb};
use crate::{
    engine::Conversation,
    error::{Error, ErrorKind, Result},
    mcp::Server,
    render::Report,
};

/// The report of a verb, and whether everything that it tried succeeded.
pub struct VerbResult {
    pub report: Report,
    pub is_success: bool,
}

/// Carries out a verb that `/mcp` and `weir mcp` share.
pub async fn run(
    conversation: &Conversation,
    verb: &McpVerb,
    given_in: GivenIn,
) -> Result<VerbResult> {
    let is_attended = conversation.tool_context.ask.is_attended();
    let named_or_all = |name: &Option<String>| match name {
        Some(name) => find_server(conversation, name).map(|server| vec![server]),
        None => Ok(conversation.project.hub.servers()),
    };
    let report = match verb {
        McpVerb::List => {
            connect(&conversation.project.hub.servers()).await;
            status::list(conversation)
        }
        McpVerb::Tools { server: name } => {
            let servers = named_or_all(name)?;
            connect(&servers).await;
            if name.is_some()
                && let Some(why) = servers[0].state().into_error()
            {
                return Err(servers[0].not_connected_error(why));
            }
            status::tools(conversation, &servers)
        }
        McpVerb::Events { server: name } => {
            events::list(&*find_server(conversation, name)?).await?
        }
        McpVerb::Test { server: name } => {
            let mut servers = named_or_all(name)?;
            servers.retain(|server| name.is_some() || server.is_enabled());
            let (report, is_success) = status::test(&servers).await;
            return Ok(VerbResult { report, is_success });
        }
        McpVerb::Review { server: None, .. } if given_in == GivenIn::Repl => {
            review::review_all(conversation).await?
        }
        McpVerb::Review { server: None, .. } => {
            return Err(Error::usage("name the server to review; `weir mcp` lists them"));
        }
        McpVerb::Review { server: Some(name), names, accept } => {
            let server = find_server(conversation, name)?;
            // Accepting and enabling are separate, so a server that is off can be reviewed.
            if given_in == GivenIn::CommandLine {
                server.set_enabled(true);
            }
            match accept {
                Some(digest) => review::accept(&server, names, digest).await?,
                None if is_attended => review::review(conversation, &server, names).await?,
                None => review::review_text(&server, names).await?,
            }
        }
        McpVerb::Enable(switched) | McpVerb::Disable(switched) => {
            let EnableArgs { server: name, tools, save } = switched;
            let server = find_server(conversation, name)?;
            // Tools are known from their pins, so connect only if a name is not among those.
            if !tools.is_empty() && tools_named(conversation, &server, tools).is_err() {
                server.connect().await;
            }
            let on = matches!(verb, McpVerb::Enable(_));
            let save = *save || given_in == GivenIn::CommandLine;
            switch::switch(conversation, &server, tools, on, save).await?
        }
        McpVerb::Login { server: name, no_browser } => {
            login::login(find_server(conversation, name)?, is_attended && !no_browser).await?
        }
        McpVerb::Logout { server: name } => login::logout(find_server(conversation, name)?).await?,
    };
    Ok(VerbResult { report, is_success: true })
}

/// Connects to those of the servers that are enabled.
async fn connect(servers: &[Arc<Server>]) {
    join_all(servers.iter().map(|server| server.connect())).await;
}

/// Returns the configured server `name`.
pub fn find_server(conversation: &Conversation, name: &str) -> Result<Arc<Server>> {
    conversation.engine.config().server(name)?;
    let found = conversation.project.hub.servers().into_iter().find(|server| server.name == name);
    found.ok_or_else(|| Error::failed(format!("{name} is not known yet")))
}

/// Asks whether to trust the project's config if it has changed, and then reloads the config.
pub async fn reload(conversation: &Conversation) -> Result<Report> {
    // If the config is broken, the reload below reports that.
    drop(conversation.project.ask_to_trust().await);
    let report = apply_config(conversation)?;
    in_repl::announce_connections(conversation);
    Ok(report)
}

/// Reloads the config without asking anything.
pub fn apply_config(conversation: &Conversation) -> Result<Report> {
    reload_with_heading(conversation, "Reloaded the config.")
}

/// Reloads the config, and lists under `heading` the servers that start, stay and stop.
pub(super) fn reload_with_heading(conversation: &Conversation, heading: &str) -> Result<Report> {
    let rejected = |error: Error| error.with_kind(ErrorKind::Usage).hint("Nothing was changed.");
    let changes = conversation.project.reload().map_err(rejected)?;
    let groups = [
        ("connecting", changes.started),
        ("unchanged", changes.kept),
        ("stopped", changes.stopped),
    ];
    let listed = groups.iter().filter(|(_, names)| !names.is_empty());
    Ok(Report::good(heading).fields(listed.map(|(label, names)| (label, names.join(", ")))))
}
