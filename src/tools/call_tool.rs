//! The tool `call_tool`, through which the model calls the tools that a request does not list.

use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::{
    gate::{GateResult, PreparedCall, Tool, ToolOutput, Turn},
    types::{Arguments, JsonMap, Tier, ToolCall, ToolSpec},
};

/// The tool's name.
pub const CALL_TOOL: &str = "call_tool";

/// The tool `call_tool`.
///
/// A request's list of tools never changes, so a tool that is found or connected later is described
/// in the conversation and called through this one. Such a call is [unwrapped](unwrap_call) before
/// it reaches the gate, so only a malformed one gets here.
pub struct CallTool(ToolSpec);

impl Default for CallTool {
    fn default() -> Self {
        let properties = json!({"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": true}});
        Self(ToolSpec {
            name: CALL_TOOL.into(),
            description: "Call a tool that weir has described later in the conversation.".into(),
            parameters: json!({"type": "object", "properties": properties, "required": ["name", "arguments"]}),
        })
    }
}

impl Tool for CallTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn tier(&self) -> Option<Tier> {
        None
    }

    fn subject(&self, _: &JsonMap) -> String {
        String::new()
    }

    fn prepare<'a>(
        &'a self,
        _: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let problem = "give only the tool's `name`, and its `arguments` as one JSON object";
        Box::pin(async move { Err(ToolOutput::failed(problem)) })
    }
}

/// Returns the call that a well-formed call to `call_tool` stands for.
pub fn unwrap_call(call: &ToolCall) -> Option<ToolCall> {
    let Arguments::Valid(wrapper) = &call.arguments else { return None };
    if wrapper.keys().any(|key| key != "name" && key != "arguments") {
        return None;
    }
    let arguments = match wrapper.get("arguments") {
        None | Some(Value::Null) => JsonMap::new().into(),
        Some(Value::String(json)) => match Arguments::parse(json.clone()) {
            Arguments::Valid(arguments) => arguments,
            Arguments::Broken { .. } => return None,
        },
        Some(other) => other.as_object()?.clone().into(),
    };
    let name = wrapper.get("name")?.as_str()?.into();
    Some(ToolCall { name, arguments: Arguments::Valid(arguments), ..call.clone() })
}
