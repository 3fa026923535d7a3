//! `/mcp` and `weir mcp`.

mod add;
mod call;
mod login;
mod lookup;
mod remove;
mod review;
mod status;
mod switch;

use std::sync::Arc;

use futures::future::join_all;

pub use add::{add, catalog, import, replace_secret};
pub use call::call;
pub use lookup::{ToolLookup, connect_to_find_tool, look_up_tool, tools_named};
pub use remove::Removal;
pub use review::page_text;
pub use status::{overview, tier_cell, tool_row};

use super::table::{GivenIn, McpVerb};
use crate::{
    engine::Conversation,
    error::{Error, Kind, Result},
    mcp::Server,
    render::{Report, Tone},
};

/// What a verb has to say, and whether all that it tried has worked.
pub struct Checked {
    pub report: Report,
    pub is_success: bool,
}

/// Carries out a verb that `/mcp` and `weir mcp` share.
pub async fn run(
    conversation: &Conversation,
    verb: &McpVerb,
    given_in: GivenIn,
) -> Result<Checked> {
    let is_attended = conversation.tool_context.ask.is_attended();
    let named_or_all = |name: &Option<String>| match name {
        Some(name) => server(conversation, name).map(|server| vec![server]),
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
                && let Some(why) = servers[0].state().why_not()
            {
                return Err(servers[0].not_connected(why));
            }
            status::tools(conversation, &servers)
        }
        McpVerb::Test { server: name } => {
            let mut servers = named_or_all(name)?;
            servers.retain(|server| name.is_some() || server.is_enabled());
            let (report, is_success) = status::test(&servers).await;
            return Ok(Checked { report, is_success });
        }
        McpVerb::Review { server: None, .. } if given_in == GivenIn::Repl => {
            review::review_all(conversation).await?
        }
        McpVerb::Review { server: None, .. } => {
            return Err(Error::usage("name the server to review; `weir mcp` lists them"));
        }
        McpVerb::Review { server: Some(name), names, accept } => {
            let server = server(conversation, name)?;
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
            let server = server(conversation, &switched.server)?;
            // Its tools are known by their pins, once it has listed them.
            if !switched.tools.is_empty()
                && tools_named(conversation, &server, &switched.tools).is_err()
            {
                server.connect().await;
            }
            let on = matches!(verb, McpVerb::Enable(_));
            let save = switched.save || given_in == GivenIn::CommandLine;
            switch::switch(conversation, &server, &switched.tools, on, save).await?
        }
        McpVerb::Login { server: name, no_browser } => {
            login::login(server(conversation, name)?, is_attended && !no_browser).await?
        }
        McpVerb::Logout { server: name } => login::logout(server(conversation, name)?).await?,
    };
    Ok(Checked { report, is_success: true })
}

/// Connects to those of the servers that are enabled.
async fn connect(servers: &[Arc<Server>]) {
    join_all(servers.iter().map(|server| server.connect())).await;
}

pub fn server(conversation: &Conversation, name: &str) -> Result<Arc<Server>> {
    conversation.engine.config().server(name)?;
    let found = conversation.project.hub.servers().into_iter().find(|server| server.name == name);
    found.ok_or_else(|| Error::failed(format!("{name} is not known yet")))
}

pub fn reload(conversation: &Conversation) -> super::Task<'_> {
    Box::pin(async {
        // A config that is broken is reported by the reload.
        drop(conversation.project.offer_trust().await);
        apply_config(conversation)
    })
}

pub fn apply_config(conversation: &Conversation) -> Result<Report> {
    applied(conversation, "Reloaded the config.")
}

pub(super) fn applied(conversation: &Conversation, heading: &str) -> Result<Report> {
    let changes = conversation
        .project
        .reload()
        .map_err(|error| error.with_kind(Kind::Usage).hint("Nothing was changed."))?;
    let groups = [
        ("connecting", changes.started),
        ("unchanged", changes.kept),
        ("stopped", changes.stopped),
    ];
    let listed = groups.iter().filter(|(_, names)| !names.is_empty());
    let rows = listed
        .map(|(what, names)| [(Tone::Faint, format!("  {what}")), (Tone::Plain, names.join(", "))]);
    Ok(Report::of(Tone::Good, heading).table(rows))
}
