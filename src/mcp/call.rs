//! Calling a tool. A call whose outcome is unknown is never sent again.

use rmcp::{
    ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam,
        ClientRequest, ContentBlock, ResourceContents, ServerResult,
    },
    service::PeerRequestOptions,
};
use tokio_util::sync::CancellationToken;

use super::{Connection, http};
use crate::{config, egress::Cause, error::root_cause, event::JsonMap, text};

/// A server may answer "ask again with this state" while it works.
const MOST_ROUNDS: usize = 10;
/// What `{"content":…}` adds to a text that it only wraps.
const WRAPPER_BYTES: usize = 16;

#[derive(Debug)]
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

#[derive(Debug)]
pub enum CallError {
    TimedOut(String),
    Interrupted,
    /// May quote the server.
    Failed(String),
}

impl Connection {
    pub async fn call(
        &self,
        tool: &str,
        arguments: JsonMap,
        cause: Cause,
        limits: &config::Server,
        cancel: &CancellationToken,
    ) -> Result<ToolResult, CallError> {
        let mut params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        for _ in 0..MOST_ROUNDS {
            let mut request = CallToolRequest::new(params.clone());
            request.extensions.insert(cause.clone());
            match self.exchange(request, limits, cancel).await? {
                ServerResult::CallToolResult(result) => return Ok(render(result)),
                ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => {
                    return Ok(render(CallToolResult::default()));
                }
                ServerResult::InputRequiredResult(more)
                    if more.input_requests.as_ref().is_none_or(|asked| asked.is_empty()) =>
                {
                    params.request_state = more.request_state;
                }
                ServerResult::InputRequiredResult(_) => {
                    return Err(CallError::Failed(
                        "the server asks for input of a kind that weir does not offer".into(),
                    ));
                }
                other => {
                    let answer = serde_json::to_string(&other).unwrap_or_default();
                    return Err(CallError::Failed(format!(
                        "the server's answer is not a tool result: {}",
                        text::clip(&answer, 2000)
                    )));
                }
            }
        }
        Err(CallError::Failed(format!("the server was still not done after {MOST_ROUNDS} rounds")))
    }

    async fn exchange(
        &self,
        request: CallToolRequest,
        limits: &config::Server,
        cancel: &CancellationToken,
    ) -> Result<ServerResult, CallError> {
        let options = PeerRequestOptions::with_timeout(limits.call_timeout)
            .reset_timeout_on_progress()
            .with_max_total_timeout(limits.max_call_time);
        let answer = match self
            .peer
            .send_cancellable_request(ClientRequest::CallToolRequest(request), options)
            .await
        {
            Ok(handle) => {
                let id = handle.id.clone();
                let Some(answer) = cancel.run_until_cancelled(handle.await_response()).await else {
                    let (peer, notice) = (
                        self.peer.clone(),
                        CancelledNotificationParam::new(Some(id), Some("interrupted".into())),
                    );
                    tokio::spawn(async move { peer.notify_cancelled(notice).await });
                    return Err(CallError::Interrupted);
                };
                answer
            }
            Err(error) => Err(error),
        };
        match (answer, &self.process) {
            (Ok(result), _) => Ok(result),
            (Err(ServiceError::Timeout { timeout }), _) => {
                let limit =
                    if timeout == limits.call_timeout { "call_timeout" } else { "max_call_time" };
                Err(CallError::TimedOut(format!(
                    "timed out after {} (its {limit}); it may or may not have taken effect",
                    text::seconds(timeout)
                )))
            }
            (Err(error @ ServiceError::TransportClosed), Some(process)) => {
                Err(CallError::Failed(process.explain(describe(&error)).await))
            }
            (Err(error), _) => Err(CallError::Failed(describe(&error))),
        }
    }
}

pub(super) fn describe(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => {
            format!("the server answered with error {}: {}", error.code.0, error.message)
        }
        ServiceError::TransportClosed => {
            "the connection closed before the server answered, so the outcome is unknown".into()
        }
        ServiceError::ResponseTooLarge { max_line_length } => {
            format!("the server's answer is over the limit of {} MiB", max_line_length >> 20)
        }
        ServiceError::TransportSend(error) => {
            http::cause_of(error).map_or_else(|| root_cause(error).to_string(), ToString::to_string)
        }
        other => other.to_string(),
    }
}

fn render(result: CallToolResult) -> ToolResult {
    let mut parts: Vec<String> = result.content.into_iter().map(render_block).collect();
    // The text is meant to repeat the structured form, but some servers only sum it up there.
    let said = serde_json::Value::from(parts.concat()).to_string().len();
    let structured = result.structured_content.map(|structured| structured.to_string());
    parts.extend(
        structured.filter(|structured| parts.is_empty() || structured.len() > said + WRAPPER_BYTES),
    );
    let text = if parts.is_empty() { "(no content)".into() } else { parts.join("\n") };
    ToolResult { text, is_error: result.is_error == Some(true) }
}

fn render_block(block: ContentBlock) -> String {
    let not_shown = |what: &str, base64: &str| {
        format!("[{what}, {}, not shown]", text::size(base64.len() as u64 / 4 * 3))
    };
    match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::Image(image) => {
            not_shown(&format!("an image, {}", image.mime_type), &image.data)
        }
        ContentBlock::Audio(audio) => {
            not_shown(&format!("audio, {}", audio.mime_type), &audio.data)
        }
        ContentBlock::ResourceLink(link) => {
            format!("[a link to the resource {}: {}]", link.name, link.uri)
        }
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                format!("[the resource {uri}]\n{text}")
            }
            ResourceContents::BlobResourceContents { uri, blob, .. } => {
                not_shown(&format!("the binary resource {uri}"), &blob)
            }
            _ => "[a resource of an unknown kind]".into(),
        },
        _ => "[content of an unknown kind]".into(),
    }
}
