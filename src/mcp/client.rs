//! Handling what a server sends to weir: requests for roots and forms, and notifications.

use std::sync::{Arc, Mutex, Weak};

use futures::future::BoxFuture;
use rmcp::{
    ErrorData, RoleClient, Service,
    model::{
        ClientConfig, ClientResult, CustomResult, ErrorCode, Implementation,
        ProgressNotificationParam, ProtocolVersion, ServerNotification, ServerRequest,
    },
    service::{NotificationContext, RequestContext},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, broadcast, watch};
use url::Url;

use super::{McpContext, events::EventStreams, form};
use crate::{
    config::{self, ServerUses},
    hooks::{AutomationQueue, ClaudeEvent, HookEvent, Topic},
    protocol::{Ask, Filled},
    sync::Locked,
    text,
    types::merged,
    workspace::Workspace,
};

/// weir's side of one connection. It answers the server's requests, and passes its notifications
/// on.
pub struct McpClient {
    /// The server's name.
    pub server: String,
    pub wanted: ServerUses,
    pub ask: Ask,
    automation_queue: Arc<AutomationQueue>,
    /// `None` for a server that is not told the workspace's folders.
    workspace: Option<Arc<Workspace>>,
    /// Notified when weir should fetch the server's lists again.
    pub lists_changed: Notify,
    pub progress: broadcast::Sender<ProgressNotificationParam>,
    pub event_streams: EventStreams,
    /// The calls that are running.
    pub calls: ActiveCount,
    pub open_forms: ActiveCount,
    /// The hooks of the calls that are running. A form does not say which call it belongs to.
    pub(super) form_hooks: Mutex<Vec<Weak<dyn FormHooks>>>,
}

/// Runs the user's hooks on a form. It is a trait because the gate is in a layer above the servers.
pub trait FormHooks: Send + Sync {
    /// Returns whether a hook on `event` declines the form.
    fn declines<'a>(
        &'a self,
        event: ClaudeEvent,
        server: &'a str,
        fields: Value,
    ) -> BoxFuture<'a, bool>;
}

/// A count of things in progress, which can be watched for changes.
#[derive(Default)]
pub struct ActiveCount(watch::Sender<usize>);

/// Decrements an [`ActiveCount`] when it is dropped.
pub struct ActiveCountGuard<'a>(&'a ActiveCount);

impl ActiveCount {
    /// Adds one to the count until the guard is dropped.
    pub fn increment(&self) -> ActiveCountGuard<'_> {
        self.0.send_modify(|count| *count += 1);
        ActiveCountGuard(self)
    }

    /// Returns a receiver that sees each change of the count.
    pub fn watch(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }
}

impl Drop for ActiveCountGuard<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

impl McpClient {
    /// Creates a client. It offers roots only if it is given a `workspace`.
    pub fn new(
        config: &config::ServerConfig,
        context: &McpContext,
        workspace: Option<Arc<Workspace>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            server: config.name.clone(),
            wanted: config.uses.clone(),
            ask: context.ask.clone(),
            automation_queue: context.automation_queue.clone(),
            workspace,
            lists_changed: Notify::new(),
            progress: broadcast::Sender::new(16),
            event_streams: EventStreams::default(),
            calls: ActiveCount::default(),
            open_forms: ActiveCount::default(),
            form_hooks: Mutex::default(),
        })
    }

    /// Whether the server may ask for the workspace's folders.
    pub fn has_roots(&self) -> bool {
        self.workspace.is_some()
    }

    /// Handles a notification of progress, a changed list or an updated resource.
    pub fn on_notification(&self, notification: ServerNotification) {
        use ServerNotification::*;
        match notification {
            ProgressNotification(progress) => drop(self.progress.send(progress.params)),
            ToolListChangedNotification(_)
            | PromptListChangedNotification(_)
            | ResourceListChangedNotification(_) => self.lists_changed.notify_one(),
            ResourceUpdatedNotification(updated) => {
                let uri = updated.params.uri;
                let subject = format!("{}:{uri}", self.server);
                let fields = json!({"server": self.server, "uri": uri});
                self.automation_queue
                    .post(HookEvent::new(Topic::ResourceUpdated, &subject, fields).into());
            }
            _ => {}
        }
    }

    /// Answers a server's request. It arrives as its own message in older protocol versions, and
    /// inside a call's result in stateless ones.
    pub async fn answer(&self, request: &impl Serialize) -> Result<Value, ErrorData> {
        let request = serde_json::to_value(request).unwrap_or_default();
        match (request["method"].as_str().unwrap_or_default(), &self.workspace) {
            ("ping", _) => Ok(json!({})),
            ("roots/list", Some(workspace)) => {
                let root = |path: std::path::PathBuf| {
                    let name = path.file_name()?.to_string_lossy();
                    Some(json!({"uri": Url::from_file_path(&path).ok()?.as_str(), "name": name}))
                };
                let roots: Vec<_> = workspace.roots().into_iter().filter_map(root).collect();
                Ok(json!({"roots": roots}))
            }
            ("elicitation/create", _) => self.elicit(&request["params"]).await,
            (method, _) => {
                let problem = format!("weir does not offer {}", text::clip(method, 100));
                Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, problem, None))
            }
        }
    }

    /// Shows the user a form. It is shown only while a call is running, so that none appears
    /// unexpectedly.
    async fn elicit(&self, params: &Value) -> Result<Value, ErrorData> {
        let form = form::from_request(&self.server, params)
            .map_err(|why| ErrorData::invalid_params(why.to_string(), None))?;
        if !self.ask.is_attended() {
            let about = text::clip(form.message.lines().next().unwrap_or_default(), 200);
            let declined = format!("weir declined a form from MCP server {}", self.server);
            self.ask.warn(format!("{declined}, because nobody can answer: {about}"));
        }
        let _open = self.open_forms.increment();
        let request = json!({"message": params["message"], "url": params["url"], "requested_schema": params["requestedSchema"]});
        if self.is_declined_by_hook(ClaudeEvent::Elicitation, params, request).await {
            return Ok(form::answer(Filled::Declined, params));
        }
        let mut calls = self.calls.watch();
        let filled = tokio::select! {
            biased;
            _ = calls.wait_for(|&count| count == 0) => Filled::Cancelled,
            filled = self.ask.fill_in(form) => filled,
        };
        let answer = form::answer(filled, params);
        if self.is_declined_by_hook(ClaudeEvent::ElicitationResult, params, answer.clone()).await {
            return Ok(form::answer(Filled::Declined, params));
        }
        Ok(answer)
    }

    async fn is_declined_by_hook(&self, event: ClaudeEvent, params: &Value, fields: Value) -> bool {
        let Some(hooks) = self.form_hooks.locked().iter().find_map(Weak::upgrade) else {
            return false;
        };
        let mode = if params["url"].is_string() { "url" } else { "form" };
        let fields = merged(json!({"mcp_server_name": self.server, "mode": mode}), fields);
        hooks.declines(event, &self.server, fields).await
    }
}

/// Adapts an [`McpClient`] to rmcp's `Service` trait, for one protocol version.
pub struct McpClientService {
    pub client: Arc<McpClient>,
    pub version: ProtocolVersion,
}

impl Service<RoleClient> for McpClientService {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let answer = context.ct.run_until_cancelled(self.client.answer(&request)).await;
        let answer = answer.unwrap_or_else(|| Err(ErrorData::internal_error("cancelled", None)))?;
        Ok(ClientResult::CustomResult(CustomResult(answer)))
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        context: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        // rmcp leaves a custom notification's `_meta` among the extensions.
        let meta = context.extensions.get().unwrap_or(&context.meta);
        match (notification, meta.subscription_id()) {
            (ServerNotification::CustomNotification(notification), Some(stream)) => {
                self.client.event_streams.deliver(&stream, notification)
            }
            (notification, _) => self.client.on_notification(notification),
        }
        Ok(())
    }

    /// The capabilities are the same in a headless run, because a server may list different tools
    /// for different capabilities.
    fn get_info(&self) -> ClientConfig {
        let mut offers = json!({"elicitation": {"form": {}, "url": {}}});
        if self.client.has_roots() {
            offers["roots"] = json!({"listChanged": true});
        }
        let weir = Implementation::new("weir", env!("CARGO_PKG_VERSION"));
        let mut info = ClientConfig::new(serde_json::from_value(offers).unwrap_or_default(), weir);
        info.protocol_version = self.version.clone();
        info
    }
}
