//! weir's MCP client without a model, for a program that drives it. It is not a stable interface.

use std::{path::Path, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    config::McpFlags,
    engine::{self, Conversation, Options, Presence, Purpose, Setup},
    mcp::{Action, Server},
    types::Outcome,
};
pub use crate::{
    error::{Error, Result},
    protocol::{Addressed, Event, Events, Filled, Form, Input},
    types::JsonMap,
};

type Task<'a, T> = futures::future::LocalBoxFuture<'a, Result<T>>;

pub struct Client {
    conversation: Arc<Conversation>,
    server: Arc<Server>,
}

// The futures are boxed, or every private type inside them would count as part of the crate's interface.
impl Client {
    /// For the server `name` of the usual config. The caller answers the questions and forms among the events.
    pub fn start<'a>(folder: &'a Path, name: &'a str) -> Task<'a, (Self, Events)> {
        Box::pin(async move {
            let setup = Setup::load(folder, None, McpFlags::default())?;
            let (conversation, events) =
                engine::start(setup, &Options::default(), Presence::Attended, Purpose::Management)
                    .await?;
            let server = crate::commands::mcp::server(&conversation, name)?;
            server.set_enabled(true);
            Ok((Self { conversation, server }, events))
        })
    }

    pub fn log_in(&self) -> Task<'_, ()> {
        Box::pin(self.server.log_in(true))
    }

    /// The tools that a model would be offered, each with its schema.
    pub fn tools(&self) -> Task<'_, Vec<(String, serde_json::Value)>> {
        Box::pin(async {
            self.server.connection().await?;
            let tools = self.server.offer().map(|offer| offer.tools.clone()).unwrap_or_default();
            let tools = tools.iter().filter(|tool| tool.action == Action::CallTool);
            Ok(tools.map(|tool| (tool.name.clone(), tool.schema.clone())).collect())
        })
    }

    /// Through the gate.
    pub fn call(&self, tool: &str, arguments: JsonMap) -> Task<'_, String> {
        let name = self.conversation.tools.wire_name(&self.server, tool);
        Box::pin(async move {
            match self.conversation.call(&name, arguments, &CancellationToken::new()).await? {
                (record, text) if record.outcome == Outcome::Ok => Ok(text),
                (_, text) => Err(Error::failed(text)),
            }
        })
    }

    pub fn shut_down(&self) -> Task<'_, ()> {
        Box::pin(self.conversation.shut_down())
    }
}
