//! weir's MCP client without a model, for a program that drives it. It is not a stable interface.

use std::{path::Path, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    config::McpFlags,
    engine::{self, Conversation, EngineOptions, EnginePurpose, Setup, UserPresence},
    mcp::{McpAction, Server},
    types::Outcome,
};
pub use crate::{
    error::{Error, Result},
    protocol::{Addressed, Event, Events, Filled, Form, FormInput},
    types::JsonMap,
};

type ClientFuture<'a, T> = futures::future::LocalBoxFuture<'a, Result<T>>;

/// A client of one configured MCP server. Its calls pass the gate, as a model's would.
pub struct Client {
    conversation: Arc<Conversation>,
    server: Arc<Server>,
}

// The futures are boxed, or every private type inside them would count as part of the crate's
// interface.
impl Client {
    /// Starts a client for the server `name` in the user's config. The caller must answer the
    /// questions and forms among the events.
    pub fn start<'a>(folder: &'a Path, name: &'a str) -> ClientFuture<'a, (Self, Events)> {
        Box::pin(async move {
            let setup = Setup::load(folder, None, McpFlags::default())?;
            let (conversation, events) = engine::start(
                setup,
                &EngineOptions::default(),
                UserPresence::Attended,
                EnginePurpose::Management,
            )
            .await?;
            let server = crate::commands::mcp::find_server(&conversation, name)?;
            server.set_enabled(true);
            Ok((Self { conversation, server }, events))
        })
    }

    /// Logs in to the server with OAuth.
    pub fn log_in(&self) -> ClientFuture<'_, ()> {
        Box::pin(self.server.log_in(true))
    }

    /// Returns the name and the schema of each tool that a model would be offered.
    pub fn tools(&self) -> ClientFuture<'_, Vec<(String, serde_json::Value)>> {
        Box::pin(async {
            self.server.connection().await?;
            let tools = self.server.offer().map(|offer| offer.tools.clone()).unwrap_or_default();
            let tools = tools.iter().filter(|tool| tool.action == McpAction::CallTool);
            Ok(tools.map(|tool| (tool.name.clone(), tool.schema.clone())).collect())
        })
    }

    /// Calls a tool through the gate, and returns its output.
    pub fn call(&self, tool: &str, arguments: JsonMap) -> ClientFuture<'_, String> {
        let name = self.conversation.tools.name_for_model(&self.server, tool);
        Box::pin(async move {
            match self.conversation.call_tool(&name, arguments, &CancellationToken::new()).await? {
                (record, text) if record.outcome == Outcome::Ok => Ok(text),
                (_, text) => Err(Error::failed(text)),
            }
        })
    }

    /// Disconnects from the server.
    pub fn shut_down(&self) -> ClientFuture<'_, ()> {
        Box::pin(self.conversation.shut_down())
    }
}
