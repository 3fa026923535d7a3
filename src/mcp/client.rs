//! What a server may ask of weir, and tell it: roots, forms, progress, and that its lists have changed.

use std::sync::Arc;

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

use super::{Surroundings, form};
use crate::{
    config::{self, Wanted},
    hooks::{Agenda, Notice, Topic},
    protocol::{Ask, Filled},
    text,
    workspace::Workspace,
};

pub struct Client {
    pub server: String,
    pub wanted: Wanted,
    pub ask: Ask,
    agenda: Arc<Agenda>,
    /// Absent for a server that is not told the workspace's folders.
    workspace: Option<Arc<Workspace>>,
    pub lists_changed: Notify,
    pub progress: broadcast::Sender<ProgressNotificationParam>,
    pub calls: Count,
    pub open_forms: Count,
}

/// How many of something are under way.
#[derive(Default)]
pub struct Count(watch::Sender<usize>);

pub struct Counted<'a>(&'a Count);

impl Count {
    pub fn one_more(&self) -> Counted<'_> {
        self.0.send_modify(|count| *count += 1);
        Counted(self)
    }

    pub fn watch(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

impl Client {
    pub fn new(
        config: &config::Server,
        around: &Surroundings,
        workspace: Option<Arc<Workspace>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            server: config.name.clone(),
            wanted: config.wanted.clone(),
            ask: around.ask.clone(),
            agenda: around.agenda.clone(),
            workspace,
            lists_changed: Notify::new(),
            progress: broadcast::Sender::new(16),
            calls: Count::default(),
            open_forms: Count::default(),
        })
    }

    pub fn has_roots(&self) -> bool {
        self.workspace.is_some()
    }

    pub fn hear(&self, notification: ServerNotification) {
        match notification {
            ServerNotification::ProgressNotification(progress) => {
                drop(self.progress.send(progress.params))
            }
            ServerNotification::ToolListChangedNotification(_)
            | ServerNotification::PromptListChangedNotification(_)
            | ServerNotification::ResourceListChangedNotification(_) => {
                self.lists_changed.notify_one()
            }
            ServerNotification::ResourceUpdatedNotification(updated) => {
                let (server, uri) = (&self.server, updated.params.uri);
                let fields = json!({"server": server, "uri": uri});
                self.agenda.post(
                    Notice::new(Topic::ResourceUpdated, &format!("{server}:{uri}"), fields).into(),
                );
            }
            _ => {}
        }
    }

    /// A request comes by itself in the older era, and inside a result in the newer.
    pub async fn answer(&self, request: &impl Serialize) -> Result<Value, ErrorData> {
        let request = serde_json::to_value(request).unwrap_or_default();
        match (request["method"].as_str().unwrap_or_default(), &self.workspace) {
            ("ping", _) => Ok(json!({})),
            ("roots/list", Some(workspace)) => {
                let root = |path: std::path::PathBuf| {
                    let name = path.file_name()?.to_string_lossy();
                    Some(json!({"uri": Url::from_file_path(&path).ok()?.as_str(), "name": name}))
                };
                Ok(
                    json!({"roots": workspace.roots().into_iter().filter_map(root).collect::<Vec<_>>()}),
                )
            }
            ("elicitation/create", _) => self.elicit(&request["params"]).await,
            (method, _) => {
                let problem = format!("weir does not offer {}", text::clip(method, 100));
                Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, problem, None))
            }
        }
    }

    /// A form is shown only while a call is running, so that none comes out of the blue.
    async fn elicit(&self, params: &Value) -> Result<Value, ErrorData> {
        let form = form::form(&self.server, params)
            .map_err(|why| ErrorData::invalid_params(why.to_string(), None))?;
        if !self.ask.is_attended() {
            let about = text::clip(form.message.lines().next().unwrap_or_default(), 200);
            self.ask.warn(format!(
                "MCP server {} was declined, since nobody is here to answer: {about}",
                self.server
            ));
        }
        let (_open, mut calls) = (self.open_forms.one_more(), self.calls.watch());
        let filled = tokio::select! {
            biased;
            _ = calls.wait_for(|&count| count == 0) => Filled::Cancelled,
            filled = self.ask.fill_in(form) => filled,
        };
        Ok(form::answer(filled, params))
    }
}

pub struct Handler {
    pub client: Arc<Client>,
    pub version: ProtocolVersion,
}

impl Service<RoleClient> for Handler {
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
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        self.client.hear(notification);
        Ok(())
    }

    /// The same with or without a person there, since a server may list other tools for other clients.
    fn get_info(&self) -> ClientConfig {
        let mut offers = json!({"elicitation": {"form": {}, "url": {}}});
        if self.client.has_roots() {
            offers["roots"] = json!({"listChanged": true});
        }
        let mut info = ClientConfig::new(
            serde_json::from_value(offers).unwrap_or_default(),
            Implementation::new("weir", env!("CARGO_PKG_VERSION")),
        );
        info.protocol_version = self.version.clone();
        info
    }
}
