//! The MCP side of `weir mcp serve`: a tool for each agent, in both protocol eras.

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
    config::{Agent, Config},
    mcp,
    sync::Locked,
    text,
};

const PREFIX: &str = "agent_";
const QUESTION: &str = "question";

/// A call, for the conversation to carry out.
pub struct Order {
    pub agent: String,
    pub prompt: String,
    pub cancel: CancellationToken,
    pub steps: mpsc::UnboundedSender<Step>,
}

pub enum Step {
    Progress(String),
    Ask(Elicitation),
    /// The call's result.
    Done(Value),
}

/// Dropping it stops the turn.
struct RunningRequest {
    steps: mpsc::UnboundedReceiver<Step>,
    _stop_on_drop: DropGuard,
}

pub struct Agents {
    config: watch::Receiver<Arc<Config>>,
    orders: mpsc::UnboundedSender<Order>,
    /// In the newer era a question ends the request, and the answer comes with the next one.
    asked: Mutex<HashMap<String, (RunningRequest, Elicitation)>>,
}

impl Agents {
    pub fn new(config: watch::Receiver<Arc<Config>>, orders: mpsc::UnboundedSender<Order>) -> Self {
        Self { config, orders, asked: Mutex::default() }
    }

    fn start(&self, request: &CallToolRequestParams) -> Result<RunningRequest, ErrorData> {
        let name = request
            .name
            .strip_prefix(PREFIX)
            .ok_or_else(|| invalid(format!("each tool is named {PREFIX}NAME")))?;
        let agent = self.config.borrow().agent(name).map_err(invalid)?.name.clone();
        let prompt =
            request.arguments.as_ref().and_then(|arguments| arguments.get("prompt")?.as_str());
        let ((sender, steps), cancel) = (mpsc::unbounded_channel(), CancellationToken::new());
        match prompt.filter(|prompt| !prompt.trim().is_empty()) {
            Some(prompt) => drop(self.orders.send(Order { agent, prompt: prompt.into(), cancel: cancel.clone(), steps: sender })),
            None => drop(sender.send(Step::Done(json!({"content": [{"type": "text", "text": "It needs a `prompt`, as text."}], "isError": true})))),
        }
        Ok(RunningRequest { steps, _stop_on_drop: cancel.drop_guard() })
    }

    fn take_up(
        &self,
        state: &str,
        request: &CallToolRequestParams,
    ) -> Result<RunningRequest, ErrorData> {
        let (call, question) = self
            .asked
            .locked()
            .remove(state)
            .ok_or_else(|| invalid("that question is no longer open"))?;
        (question.settle)(Some(json!(request.input_responses)[QUESTION].take()));
        Ok(call)
    }

    fn park(
        &self,
        call: RunningRequest,
        question: Elicitation,
    ) -> Result<CallToolResponse, ErrorData> {
        let (state, mut asked) = (text::hex(&text::random::<16>()), self.asked.locked());
        let requests = json!({QUESTION: {"method": "elicitation/create", "params": question.form}});
        asked.retain(|_, (call, _)| !call.steps.is_closed());
        asked.insert(state.clone(), (call, question));
        typed(json!({"resultType": "input_required", "inputRequests": requests, "requestState": state})).map(CallToolResponse::InputRequired)
    }
}

impl ServerHandler for Agents {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("weir", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        typed(
            json!({"tools": Vec::from_iter(self.config.borrow().agents.iter().map(|agent| tool(agent)))}),
        )
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut call = request
            .request_state
            .as_ref()
            .map_or_else(|| self.start(&request), |state| self.take_up(state, &request))?;
        let modes = json!(context.client_capabilities())["elicitation"].take();
        let has_forms = modes.is_object() && (modes["form"].is_object() || modes["url"].is_null());
        let is_new_era =
            context.protocol_version().is_some_and(|version| mcp::is_new_era(version.as_str()));
        let (mut asking, mut steps_done) = (None::<BoxFuture<'_, ()>>, 0.0);
        loop {
            let step = tokio::select! {
                () = context.ct.cancelled() => None,
                step = call.steps.recv() => step,
                Some(()) = async { asking.as_mut()?.map(Some).await } => {
                    asking = None;
                    continue;
                }
            };
            match step.ok_or_else(|| ErrorData::internal_error("the call was stopped", None))? {
                Step::Done(result) => return typed::<CallToolResult>(result).map(Into::into),
                Step::Ask(question) if !has_forms => (question.settle)(None),
                Step::Ask(question) if is_new_era => return self.park(call, question),
                Step::Ask(Elicitation { form, settle }) => {
                    let answer = context.peer.send_request(typed(
                        json!({"method": "elicitation/create", "params": form}),
                    )?);
                    asking = Some(
                        answer
                            .map(|answer| settle(answer.ok().map(|result| json!(result))))
                            .boxed(),
                    );
                }
                Step::Progress(line) => {
                    steps_done += 1.0;
                    if let Some(token) = context.meta.get_progress_token() {
                        drop(
                            context
                                .peer
                                .notify_progress(
                                    ProgressNotificationParam::new(token, steps_done)
                                        .with_message(line),
                                )
                                .await,
                        );
                    }
                }
            }
        }
    }
}

fn tool(agent: &Agent) -> Value {
    let about = format!(
        "{} Gives a task to a coding agent in this repository, and returns its answer and a receipt.",
        agent.description
    );
    let prompt =
        json!({"type": "string", "description": "The whole task; each call starts afresh"});
    let schema =
        json!({"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]});
    json!({"name": format!("{PREFIX}{}", agent.name), "description": about.trim_start(), "inputSchema": schema})
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

fn invalid(problem: impl ToString) -> ErrorData {
    ErrorData::invalid_params(problem.to_string(), None)
}
