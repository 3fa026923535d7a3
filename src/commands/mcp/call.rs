//! `weir mcp call`.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::{Server, State},
    session::CallRecord,
    types::{JsonMap, ToolName},
};

/// `words` are the server and the tool, or the tool as the model knows it, and then its arguments.
pub async fn call(
    conversation: &Conversation,
    words: &[String],
    cancel: &CancellationToken,
) -> Result<(CallRecord, String)> {
    let (server, name, arguments) = match words {
        [first, rest @ ..] if let Some(server) = owner(conversation, first) => {
            (server, ToolName::from(first), rest)
        }
        [server, tool, rest @ ..] => {
            let server = super::server(conversation, server)?;
            let is_whole = owner(conversation, tool).is_some_and(|owner| owner.name == server.name);
            let name =
                if is_whole { tool.into() } else { conversation.tools.wire_name(&server, tool) };
            (server, name, rest)
        }
        _ => return Err(Error::usage("usage: weir mcp call SERVER TOOL [NAME=VALUE… | JSON]")),
    };
    // A mistake in them is found before anything starts.
    read_arguments(arguments, &Value::Null)?;
    if let Some(State::Down(why) | State::NeedsLogin(why)) =
        cancel.run_until_cancelled(server.connect()).await
    {
        return Err(server.not_connected(why.first_line()));
    }
    let tool = conversation.tools.mcp_tools().into_iter().find(|tool| tool.name == name);
    let arguments = read_arguments(
        arguments,
        tool.as_ref().map_or(&Value::Null, |tool| &tool.definition.schema),
    )?;
    conversation.call(&name, arguments, cancel).await
}

fn owner(conversation: &Conversation, tool: &str) -> Option<Arc<Server>> {
    let servers = conversation.project.hub.servers();
    let owners =
        servers.iter().filter(|server| ToolName::from(tool).is_in_namespace(&server.config().ns));
    let is_a_server = servers.iter().any(|server| server.name == tool);
    owners.max_by_key(|server| server.config().ns.len()).filter(|_| !is_a_server).cloned()
}

/// A value is text where the schema allows text, and JSON elsewhere.
fn read_arguments(words: &[String], schema: &Value) -> Result<JsonMap> {
    if let [json] = words
        && json.trim_start().starts_with(['{', '['])
    {
        return serde_json::from_str(json)
            .map_err(|error| Error::usage("the arguments are not a JSON object").because(error));
    }
    let pair = |word: &String| {
        let (name, text) = word.split_once('=').ok_or_else(|| {
            Error::usage("write each argument as NAME=VALUE, or all as one JSON object")
        })?;
        let own = &schema["properties"][name];
        let branches = [own].into_iter().chain(own["anyOf"].as_array().into_iter().flatten());
        let mut kinds = branches.flat_map(|branch| {
            [&branch["type"]].into_iter().chain(branch["type"].as_array().into_iter().flatten())
        });
        let parsed = (!kinds.any(|kind| kind == "string")).then(|| text.parse().ok()).flatten();
        Ok((name.into(), parsed.unwrap_or_else(|| text.into())))
    };
    words.iter().map(pair).collect()
}
