//! Finding the tool that a name stands for.
//!
//! A wire name, which is the one that the model calls, may be cut short and end in a hash. So it is
//! never taken apart, and is instead compared with the wire names of the tools that a server lists.

use std::sync::Arc;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::Server,
    text,
    types::ToolName,
};

/// A tool that a server lists now or has listed before.
pub struct KnownTool {
    pub server: Arc<Server>,
    /// The server's name for the tool, which the config's `risk`, `allow` and `exclude` use.
    pub own_name: String,
    /// The model's name for the tool, which rules and `tools.disabled` use.
    pub wire_name: ToolName,
}

/// The result of looking up a wire name.
pub enum ToolLookup {
    Found(KnownTool),
    /// The server is connected and has no such tool.
    Absent(Error),
    /// There is no connected server to say whether the tool exists.
    Unverified(Error),
}

/// Looks up a wire name without connecting to any server.
pub fn look_up_tool(conversation: &Conversation, wire_name: &ToolName) -> Result<ToolLookup> {
    let mut reason = Error::usage(format!("{wire_name} is not a tool of any configured server"))
        .hint("`weir mcp tools` lists the tools.");
    let mut is_absent = false;
    for server in possible_owners(conversation, wire_name) {
        let mut others = Vec::new();
        for tool in known_tools(conversation, &server)? {
            if tool.wire_name == *wire_name {
                return Ok(ToolLookup::Found(tool));
            }
            others.push(tool.wire_name);
        }
        let name = &server.name;
        is_absent = server.offer().is_some();
        reason = if is_absent {
            let others = Vec::from_iter(others.iter().map(|name| &**name));
            let advice = text::did_you_mean_or(wire_name, &others, "it has not listed any");
            Error::usage(format!("{name} has no tool `{wire_name}`; {advice}"))
        } else {
            Error::usage(format!("{name} is not connected, and has never listed `{wire_name}`"))
                .hint(format!("`weir mcp test {name}` tries to connect."))
        };
    }
    Ok(if is_absent { ToolLookup::Absent(reason) } else { ToolLookup::Unverified(reason) })
}

/// Connects to the server that may have this tool, unless the tool is known already.
pub async fn connect_to_find_tool(conversation: &Conversation, wire_name: &ToolName) -> Result<()> {
    if let ToolLookup::Unverified(_) = look_up_tool(conversation, wire_name)? {
        for server in possible_owners(conversation, wire_name) {
            server.connect().await;
        }
    }
    Ok(())
}

/// Finds each of `names` among one server's tools, by its own name or by its wire name.
pub fn tools_named(
    conversation: &Conversation,
    server: &Arc<Server>,
    names: &[String],
) -> Result<Vec<KnownTool>> {
    let mut found = Vec::new();
    for name in names {
        let mut known = known_tools(conversation, server)?;
        let is_meant = |tool: &KnownTool| tool.own_name == *name || tool.wire_name == name.as_str();
        let Some(index) = known.iter().position(is_meant) else {
            let own_names = Vec::from_iter(known.iter().map(|tool| tool.own_name.as_str()));
            let advice = text::did_you_mean_or(name, &own_names, "it has not listed any");
            return Err(Error::usage(format!("{} has no tool `{name}`; {advice}", server.name)));
        };
        found.push(known.swap_remove(index));
    }
    Ok(found)
}

/// Returns the servers whose prefix the name has, with the likeliest owner last.
/// There can be several, since a tool of `git` may start with `mcp_git_hub_`.
fn possible_owners(conversation: &Conversation, wire_name: &ToolName) -> Vec<Arc<Server>> {
    let mut servers = conversation.project.hub.servers();
    servers.retain(|server| wire_name.is_in_namespace(&server.config().namespace));
    servers.sort_by_key(|server| server.config().namespace.len());
    servers
}

/// Returns the tools that a server lists now, and those in its pins.
pub fn known_tools(conversation: &Conversation, server: &Arc<Server>) -> Result<Vec<KnownTool>> {
    let pins = server.load_pins()?;
    let offer = server.offer();
    let mut own_names = pins.tool_names();
    if let Some(offer) = &offer {
        own_names.extend(offer.tool_names());
    }
    own_names.sort();
    own_names.dedup();
    let known = own_names.into_iter().map(|own_name| KnownTool {
        server: server.clone(),
        own_name: own_name.into(),
        wire_name: conversation.tools.name_for_model(server, own_name),
    });
    Ok(known.collect())
}
