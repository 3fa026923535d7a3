//! One entry of the ledger. It never contains a body, a path, a query string or a credential.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    sync::Locked,
    types::{Host, ToolCall},
};

/// The ledger's record of one request, one connection, or one process whose traffic weir cannot
/// see.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub time: Timestamp,
    pub session: String,
    pub channel: EgressChannel,
    /// The destination. It is `None` for an untracked process.
    pub host: Option<String>,
    #[serde(flatten)]
    pub cause: EgressCause,
    pub status: EgressStatus,
    /// The size of the request's path, query and body.
    pub bytes_out: u64,
    /// The size of the response's body.
    pub bytes_in: u64,
}

impl LedgerEntry {
    /// Returns an entry for the current time. The ledger fills in its session.
    pub(super) fn new(
        channel: EgressChannel,
        host: Option<&Host>,
        cause: EgressCause,
        status: EgressStatus,
        bytes_out: u64,
    ) -> Self {
        let time = Timestamp::now();
        let host = host.map(Host::to_string);
        Self { time, session: String::new(), channel, host, cause, status, bytes_out, bytes_in: 0 }
    }
}

/// What caused some traffic, and which conversation it belongs to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EgressCause {
    /// The name of a tool, a model, or a server that acts on its own behalf.
    pub cause: String,
    /// The id of the tool call, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(skip)]
    pub(super) conversation: Option<SessionHandle>,
}

/// Identifies one conversation, and stores the id of its session until the conversation ends.
#[derive(Debug, Clone, Default)]
pub(super) struct SessionHandle(Arc<Mutex<Option<String>>>);

impl SessionHandle {
    /// Sets the session id, or clears it when the conversation ends.
    pub fn set_session(&self, session: Option<&str>) {
        *self.0.locked() = session.map(String::from);
    }
}

impl EgressCause {
    /// Returns the cause for traffic from a tool call.
    pub fn of_call(call: &ToolCall) -> Self {
        Self { cause: call.name.to_string(), call: Some(call.id.clone()), conversation: None }
    }

    /// Returns the cause for an MCP server's traffic outside any call.
    pub fn of_server(name: &str) -> Self {
        Self::new(format!("server {name}"))
    }

    /// Returns a cause that belongs to no call, and as yet to no conversation.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), call: None, conversation: None }
    }

    /// Returns the session id of the cause's conversation, unless it has none or that has ended.
    pub(super) fn session(&self) -> Option<String> {
        self.conversation.as_ref()?.0.locked().clone()
    }

    /// Whether `asker`'s receipt should show this traffic. Traffic that belongs to no conversation
    /// is reported to whichever asks first.
    pub(super) fn is_reported_to(&self, asker: Option<&SessionHandle>) -> bool {
        let both = self.conversation.as_ref().zip(asker);
        both.is_some_and(|(own, asker)| Arc::ptr_eq(&own.0, &asker.0)) || self.session().is_none()
    }
}

/// The part of weir that some traffic comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EgressChannel {
    Model,
    Mcp,
    Web,
    Shell,
    Auth,
}

/// What happened to a request or a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EgressStatus {
    Sent,
    /// It was sent to a model on loopback, and so never left the machine.
    Local,
    Blocked,
    /// A process ran whose connections weir cannot see.
    Untracked,
}

impl fmt::Display for EgressChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for EgressStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
