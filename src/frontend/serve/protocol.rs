//! The MCP side of `weir mcp serve`: offers a tool for each agent, in both the older and the newer
//! protocol versions.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use futures::{FutureExt, future::BoxFuture};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::elicit::Elicitation;
use crate::{
    config::{AgentConfig, Config},
    mcp,
    sync::Locked,
    text,
};

const PREFIX: &str = "agent_";
const QUESTION: &str = "question";

/// A client's task for an agent, on its way to the loop that runs the turns.
pub struct AgentTask {
    pub agent: String,
    pub prompt: String,
    pub cancel: CancellationToken,
    /// Where the turn sends its updates.
    pub updates: mpsc::UnboundedSender<TaskUpdate>,
}

/// What a running turn tells the handler of its request.
pub enum TaskUpdate {
    Progress(String),
    Ask(Elicitation),
    /// The call's result.
    Done(Value),
}

/// The handler's side of a running task. Dropping it stops the turn.
struct RunningRequest {
    updates: mpsc::UnboundedReceiver<TaskUpdate>,
    _stop_on_drop: DropGuard,
}

/// The MCP server that offers each of weir's agents as a tool.
pub struct AgentServer {
    config: watch::Receiver<Arc<Config>>,
    tasks: mpsc::UnboundedSender<AgentTask>,
    /// The tasks that are waiting for an answer, by request state. In the newer protocol versions a
    /// question ends the request, and the answer comes with the next one.
    suspended: Mutex<HashMap<String, (RunningRequest, Elicitation)>>,
}

impl AgentServer {
    /// Creates a server that sends each task to `tasks`.
    pub fn new(
        config: watch::Receiver<Arc<Config>>,
        tasks: mpsc::UnboundedSender<AgentTask>,
    ) -> Self {
        Self { config, tasks, suspended: Mutex::default() }
    }

    fn start(&self, request: &CallToolRequestParams) -> Result<RunningRequest, ErrorData> {
        let name = request.name.strip_prefix(PREFIX);
        let name = name.ok_or_else(|| invalid(format!("each tool is named {PREFIX}NAME")))?;
        let agent = self.config.borrow().agent(name).map_err(invalid)?.name.clone();
        let prompt =
            request.arguments.as_ref().and_then(|arguments| arguments.get("prompt")?.as_str());
        let (sender, steps) = mpsc::unbounded_channel();
        let cancel = CancellationToken::new();
        if let Some(prompt) = prompt.filter(|prompt| !prompt.trim().is_empty()) {
            let task =
                AgentTask { agent, prompt: prompt.into(), cancel: cancel.clone(), updates: sender };
            drop(self.tasks.send(task));
        } else {
            let problem = json!({"type": "text", "text": "It needs a `prompt`, as text."});
            drop(sender.send(TaskUpdate::Done(json!({"content": [problem], "isError": true}))));
        }
        Ok(RunningRequest { updates: steps, _stop_on_drop: cancel.drop_guard() })
    }

    /// Delivers the answer in `request` to the suspended task with this `state`, and returns that
    /// task.
    fn resume(
        &self,
        state: &str,
        request: &CallToolRequestParams,
    ) -> Result<RunningRequest, ErrorData> {
        let suspended = self.suspended.locked().remove(state);
        let (call, question) =
            suspended.ok_or_else(|| invalid("that question is no longer open"))?;
        (question.deliver)(Some(json!(request.input_responses)[QUESTION].take()));
        Ok(call)
    }

    /// Keeps a task until the client answers `question`, and returns the response that asks it.
    fn suspend(
        &self,
        call: RunningRequest,
        question: Elicitation,
    ) -> Result<CallToolResponse, ErrorData> {
        let state = text::hex(&text::random_bytes::<16>());
        let mut asked = self.suspended.locked();
        let requests = json!({QUESTION: {"method": "elicitation/create", "params": question.form}});
        asked.retain(|_, (call, _)| !call.updates.is_closed());
        asked.insert(state.clone(), (call, question));
        typed(json!({
            "resultType": "input_required",
            "inputRequests": requests,
            "requestState": state,
        }))
        .map(CallToolResponse::InputRequired)
    }
}

impl ServerHandler for AgentServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("weir", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = Vec::from_iter(self.config.borrow().agents.iter().map(|agent| tool(agent)));
        typed(json!({"tools": tools}))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut call = match &request.request_state {
            Some(state) => self.resume(state, &request)?,
            None => self.start(&request)?,
        };
        let modes = json!(context.client_capabilities())["elicitation"].take();
        let has_forms = modes.is_object() && (modes["form"].is_object() || modes["url"].is_null());
        let is_new_era = context
            .protocol_version()
            .is_some_and(|version| mcp::is_stateless_version(version.as_str()));
        let mut asking: Option<BoxFuture<'_, ()>> = None;
        let mut steps_done = 0.0;
        loop {
            let step = tokio::select! {
                () = context.ct.cancelled() => None,
                step = call.updates.recv() => step,
                Some(()) = async { asking.as_mut()?.map(Some).await } => {
                    asking = None;
                    continue;
                }
            };
            match step.ok_or_else(|| ErrorData::internal_error("the call was stopped", None))? {
                TaskUpdate::Done(result) => return typed::<CallToolResult>(result).map(Into::into),
                TaskUpdate::Ask(question) if !has_forms => (question.deliver)(None),
                TaskUpdate::Ask(question) if is_new_era => return self.suspend(call, question),
                TaskUpdate::Ask(Elicitation { form, deliver: settle }) => {
                    let request = typed(json!({"method": "elicitation/create", "params": form}))?;
                    let answer = context.peer.send_request(request);
                    let answer = answer.map(|answer| answer.ok().map(|result| json!(result)));
                    asking = Some(answer.map(settle).boxed());
                }
                TaskUpdate::Progress(line) => {
                    steps_done += 1.0;
                    if let Some(token) = context.meta.get_progress_token() {
                        let progress = ProgressNotificationParam::new(token, steps_done);
                        drop(context.peer.notify_progress(progress.with_message(line)).await);
                    }
                }
            }
        }
    }
}

fn tool(agent: &AgentConfig) -> Value {
    let about = format!(
        "{} Gives a task to a coding agent in this repository, and returns its answer and a receipt.",
        agent.description
    );
    let prompt =
        json!({"type": "string", "description": "The whole task; each call starts afresh"});
    let schema =
        json!({"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]});
    let name = format!("{PREFIX}{}", agent.name);
    json!({"name": name, "description": about.trim_start(), "inputSchema": schema})
}

/// Converts JSON into one of rmcp's message types.
fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

fn invalid(problem: impl ToString) -> ErrorData {
    ErrorData::invalid_params(problem.to_string(), None)
}
