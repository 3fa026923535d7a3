//! weir's MCP client without a model, for a program that drives it. It is not a stable interface.

use std::{path::Path, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    config::McpFlags,
    event::Outcome,
    mcp::{Action, Server, State},
    runtime::{Options, Presence, Purpose, Runtime, Setup},
};
pub use crate::{
    error::{Error, Result},
    event::{Event, Filled, Form, Input, JsonMap},
    runtime::Events,
};

pub struct Client {
    runtime: Runtime,
    server: Arc<Server>,
}

impl Client {
    /// For the server `name` of the usual config. The caller answers the questions and forms among the events.
    pub async fn start(folder: &Path, name: &str) -> Result<(Self, Events)> {
        let setup = Setup::load(folder, None, McpFlags::default())?;
        let (runtime, events) =
            Runtime::start(setup, &Options::default(), Presence::Attended, Purpose::Management)
                .await?;
        let server = crate::commands::mcp::server(&runtime, name)?;
        server.set_enabled(true);
        Ok((Self { runtime, server }, events))
    }

    pub async fn needs_login(&self) -> bool {
        matches!(self.server.settled().await, State::NeedsLogin(_))
    }

    pub async fn log_in(&self) -> Result<()> {
        self.server.log_in(true).await
    }

    /// The tools that a model would be offered, each with its schema.
    pub async fn tools(&self) -> Result<Vec<(String, serde_json::Value)>> {
        self.server.connection().await.map_err(Error::failed)?;
        let tools = self.server.offer().map(|offer| offer.tools.clone()).unwrap_or_default();
        let tools = tools.iter().filter(|tool| tool.action == Action::CallTool);
        Ok(tools.map(|tool| (tool.name.clone(), tool.schema.clone())).collect())
    }

    /// Through the gate.
    pub async fn call(&self, tool: &str, arguments: JsonMap) -> Result<String> {
        let name = self.runtime.tools().wire_name(&self.server, tool);
        match self.runtime.call(&name, arguments, &CancellationToken::new()).await? {
            (record, text) if record.outcome == Outcome::Ok => Ok(text),
            (_, text) => Err(Error::failed(text)),
        }
    }

    pub async fn shut_down(self) -> Result<()> {
        self.runtime.shut_down().await
    }
}
