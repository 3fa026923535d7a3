//! Calling a tool, reading a resource and getting a prompt.

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, GetPromptRequest,
    GetPromptRequestParams, ReadResourceRequest, ReadResourceRequestParams, Role, ServerResult,
};
use serde_json::Value;

use super::{
    Connection,
    content::McpContent,
    definition::{McpAction, McpDefinition},
    exchange::{CallError, McpCallOptions, RoundInput, timed_out},
    listing::ListKind,
};
use crate::{error::Error, text, types::JsonMap};

/// How many bytes `{"content":…}` adds to a text that it merely wraps.
const WRAPPER_BYTES: usize = 16;

/// How many resources, and how many templates, are enough when the model lists them.
const MAX_RESOURCES_LISTED: usize = 5000;

impl Connection {
    /// Calls the tool, gets the prompt or reads the resource that `definition` describes. Reading
    /// with no `uri` lists the resources.
    pub async fn call(
        &self,
        definition: &McpDefinition,
        arguments: &JsonMap,
        options: &McpCallOptions<'_>,
    ) -> Result<McpContent, CallError> {
        let name = definition.name.as_str();
        let uri = arguments.get("uri").and_then(Value::as_str).unwrap_or_default();
        if definition.action == McpAction::ReadResource && uri.is_empty() {
            let limit = options.limits.call_timeout;
            let listed = tokio::time::timeout(limit, self.list_resources()).await;
            return listed.map_err(|_| timed_out(limit, "call_timeout"))?;
        }
        let build_request = |RoundInput { state, answers }| match definition.action {
            McpAction::CallTool => {
                let mut params =
                    CallToolRequestParams::new(name.to_owned()).with_arguments(arguments.clone());
                (params.request_state, params.input_responses) = (state, answers);
                CallToolRequest::new(params).into()
            }
            McpAction::GetPrompt => {
                let mut params =
                    GetPromptRequestParams::new(name).with_arguments(arguments.clone());
                (params.request_state, params.input_responses) = (state, answers);
                GetPromptRequest::new(params).into()
            }
            McpAction::ReadResource => {
                let mut params = ReadResourceRequestParams::new(uri);
                (params.request_state, params.input_responses) = (state, answers);
                ReadResourceRequest::new(params).into()
            }
        };
        let mut content = McpContent::default();
        match self.request(build_request, options).await? {
            ServerResult::CallToolResult(result) => return Ok(tool_result(result, definition)),
            ServerResult::ReadResourceResult(read) => {
                for resource in read.contents {
                    content.add_resource(resource);
                }
            }
            ServerResult::GetPromptResult(prompt) => {
                for message in prompt.messages {
                    if message.role == Role::Assistant {
                        content.parts.push("[as if from you:]".into());
                    }
                    content.add(message.content);
                }
            }
            ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => {}
            other => {
                let answer = serde_json::to_string(&other).unwrap_or_default();
                let answer = text::clip(&answer, 2000);
                let problem = format!("the server's answer is not a result: {answer}");
                return Err(CallError::Failed(Error::failed(problem)));
            }
        }
        Ok(content)
    }

    /// Lists resources and templates. A failure to list templates is ignored, because many servers
    /// that have none answer with an error.
    async fn list_resources(&self) -> Result<McpContent, CallError> {
        let (resources, templates) = tokio::join!(
            ListKind::Resources.fetch(&self.peer, MAX_RESOURCES_LISTED),
            ListKind::Templates.fetch(&self.peer, MAX_RESOURCES_LISTED)
        );
        let line = |entry: &Value| {
            let fields = ["uri", "uriTemplate", "name", "description"].into_iter();
            fields.filter_map(|field| entry[field].as_str()).collect::<Vec<_>>().join(" · ")
        };
        let all = [resources.map_err(CallError::Failed)?, templates.unwrap_or_default()];
        Ok(McpContent { parts: all.iter().flatten().map(line).collect(), ..McpContent::default() })
    }
}

fn tool_result(result: CallToolResult, definition: &McpDefinition) -> McpContent {
    let mut content =
        McpContent { is_error: result.is_error == Some(true), ..McpContent::default() };
    for block in result.content {
        content.add(block);
    }
    let Some(structured) = result.structured_content else { return content };
    // The text should repeat the structured result, but some servers only summarize it there.
    let text_bytes = Value::from(content.parts.concat()).to_string().len();
    let json = structured.to_string();
    if content.parts.is_empty() || json.len() > text_bytes + WRAPPER_BYTES {
        content.parts.push(json);
    }
    if let (Err(problems), false) = (definition.check_output(&structured), content.is_error) {
        content.parts.push(format!("[this does not fit the tool's output schema: {problems}]"));
    }
    content.structured = Some(structured);
    content
}
