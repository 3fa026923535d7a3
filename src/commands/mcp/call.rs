//! `weir mcp call`: calls one MCP tool through the gate.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::{Server, ServerState},
    session::CallRecord,
    types::{JsonMap, ToolName},
};

/// Calls a tool, and returns the call's record and the text of its result.
///
/// `words` start with the server and the tool, or with the model's name for the tool. The rest are
/// its arguments.
pub async fn call(
    conversation: &Conversation,
    words: &[String],
    cancel: &CancellationToken,
) -> Result<(CallRecord, String)> {
    let (server, name, arguments) = match words {
        [first, rest @ ..] if let Some(server) = server_of_tool(conversation, first) => {
            (server, ToolName::from(first), rest)
        }
        [server, tool, rest @ ..] => {
            let server = super::find_server(conversation, server)?;
            let is_wire_name =
                server_of_tool(conversation, tool).is_some_and(|owner| owner.name == server.name);
            let name = if is_wire_name {
                tool.into()
            } else {
                conversation.tools.name_for_model(&server, tool)
            };
            (server, name, rest)
        }
        _ => return Err(Error::usage("usage: weir mcp call SERVER TOOL [NAME=VALUE… | JSON]")),
    };
    // Reject malformed arguments before the server starts.
    read_arguments(arguments, &Value::Null)?;
    if let Some(ServerState::Down(why) | ServerState::NeedsLogin(why)) =
        cancel.run_until_cancelled(server.connect()).await
    {
        return Err(server.not_connected_error(why.first_line()));
    }
    let tool = conversation.tools.mcp_tools().into_iter().find(|tool| tool.name == name);
    let schema = tool.as_ref().map_or(&Value::Null, |tool| &tool.definition.schema);
    conversation.call_tool(&name, read_arguments(arguments, schema)?, cancel).await
}

/// Returns the server with the longest prefix that `tool` starts with, unless `tool` is itself the
/// name of a server.
fn server_of_tool(conversation: &Conversation, tool: &str) -> Option<Arc<Server>> {
    let servers = conversation.project.hub.servers();
    let owners = servers
        .iter()
        .filter(|server| ToolName::from(tool).is_in_namespace(&server.config().namespace));
    let is_a_server = servers.iter().any(|server| server.name == tool);
    owners.max_by_key(|server| server.config().namespace.len()).filter(|_| !is_a_server).cloned()
}

/// Parses one JSON object, or `NAME=VALUE` words. Such a value is text if the schema allows text,
/// and is otherwise tried as JSON.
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
        Ok((name.into(), crate::schema::value_of_text(text, &schema["properties"][name])))
    };
    words.iter().map(pair).collect()
}
