//! Calling a tool, reading a resource and getting a prompt.

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, GetPromptRequest,
    GetPromptRequestParams, ReadResourceRequest, ReadResourceRequestParams, Role, ServerResult,
};
use serde_json::Value;

use super::{
    Connection,
    content::Content,
    definition::{Action, Definition},
    exchange::{CallError, Round, Terms, timed_out},
    listing::List,
};
use crate::{error::Error, text, types::JsonMap};

/// What `{"content":…}` adds to a text that it only wraps.
const WRAPPER_BYTES: usize = 16;

const RESOURCES_LISTED: usize = 5000;

impl Connection {
    pub async fn call(
        &self,
        definition: &Definition,
        arguments: &JsonMap,
        terms: &Terms<'_>,
    ) -> Result<Content, CallError> {
        let (name, uri) =
            (&definition.name, arguments.get("uri").and_then(Value::as_str).unwrap_or_default());
        if definition.action == Action::ReadResource && uri.is_empty() {
            let limit = terms.limits.call_timeout;
            let listed = tokio::time::timeout(limit, self.list_resources()).await;
            return listed.map_err(|_| timed_out(limit, "call_timeout"))?;
        }
        let make = |Round { state, answers }| match definition.action {
            Action::CallTool => {
                let mut params =
                    CallToolRequestParams::new(name.clone()).with_arguments(arguments.clone());
                (params.request_state, params.input_responses) = (state, answers);
                CallToolRequest::new(params).into()
            }
            Action::GetPrompt => {
                let mut params =
                    GetPromptRequestParams::new(name).with_arguments(arguments.clone());
                (params.request_state, params.input_responses) = (state, answers);
                GetPromptRequest::new(params).into()
            }
            Action::ReadResource => {
                let mut params = ReadResourceRequestParams::new(uri);
                (params.request_state, params.input_responses) = (state, answers);
                ReadResourceRequest::new(params).into()
            }
        };
        let mut content = Content::default();
        match self.request(make, terms).await? {
            ServerResult::CallToolResult(result) => return Ok(tool_result(result, definition)),
            ServerResult::ReadResourceResult(read) => {
                for resource in read.contents {
                    content.add_resource(resource);
                }
            }
            ServerResult::GetPromptResult(prompt) => {
                for message in prompt.messages {
                    content.parts.extend(
                        (message.role == Role::Assistant).then(|| "[as if from you:]".into()),
                    );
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

    /// Many servers have no templates, and say so with an error.
    async fn list_resources(&self) -> Result<Content, CallError> {
        let (resources, templates) = tokio::join!(
            List::Resources.fetch(&self.peer, RESOURCES_LISTED),
            List::Templates.fetch(&self.peer, RESOURCES_LISTED)
        );
        let line = |entry: &Value| {
            let fields = ["uri", "uriTemplate", "name", "description"].into_iter();
            fields.filter_map(|field| entry[field].as_str()).collect::<Vec<_>>().join(" · ")
        };
        let all = [resources.map_err(CallError::Failed)?, templates.unwrap_or_default()];
        Ok(Content { parts: all.iter().flatten().map(line).collect(), ..Content::default() })
    }
}

fn tool_result(result: CallToolResult, definition: &Definition) -> Content {
    let mut content = Content { is_error: result.is_error == Some(true), ..Content::default() };
    for block in result.content {
        content.add(block);
    }
    let Some(structured) = result.structured_content else { return content };
    // The text is meant to repeat the structured form, but some servers only sum it up there.
    let (said, json) =
        (Value::from(content.parts.concat()).to_string().len(), structured.to_string());
    if content.parts.is_empty() || json.len() > said + WRAPPER_BYTES {
        content.parts.push(json);
    }
    if let (Err(problems), false) = (definition.check_output(&structured), content.is_error) {
        content.parts.push(format!("[this does not fit the tool's output schema: {problems}]"));
    }
    content
}
