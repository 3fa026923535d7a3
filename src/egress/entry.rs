//! One line of the ledger. It never holds a body, a path, a query string or a credential.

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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub session: String,
    pub channel: Channel,
    /// Absent for a process that weir cannot see into.
    pub host: Option<String>,
    #[serde(flatten)]
    pub cause: Cause,
    pub status: Status,
    /// The request's path, query and body.
    pub bytes_out: u64,
    /// The response's body.
    pub bytes_in: u64,
}

impl Entry {
    pub(super) fn new(
        channel: Channel,
        host: Option<&Host>,
        cause: Cause,
        status: Status,
        bytes_out: u64,
    ) -> Self {
        let host = host.map(Host::to_string);
        Self {
            time: Timestamp::now(),
            session: String::new(),
            channel,
            host,
            cause,
            status,
            bytes_out,
            bytes_in: 0,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cause {
    /// A tool, a model, or a server's own housekeeping.
    pub cause: String,
    /// The id of the tool call, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(skip)]
    pub(super) account: Option<Account>,
}

/// Stands for one conversation, and holds the id of its session until it ends.
#[derive(Debug, Clone, Default)]
pub(super) struct Account(Arc<Mutex<Option<String>>>);

impl Account {
    pub fn set_session(&self, session: Option<&str>) {
        *self.0.locked() = session.map(String::from);
    }
}

impl Cause {
    pub fn of_call(call: &ToolCall) -> Self {
        Self { cause: call.name.to_string(), call: Some(call.id.clone()), account: None }
    }

    pub fn of_server(name: &str) -> Self {
        Self::new(format!("server {name}"))
    }

    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), call: None, account: None }
    }

    pub(super) fn session(&self) -> Option<String> {
        self.account.as_ref()?.0.locked().clone()
    }

    /// What belongs to no conversation is reported to whichever asks first.
    pub(super) fn is_reported_to(&self, asker: Option<&Account>) -> bool {
        let accounts = self.account.as_ref().zip(asker);
        accounts.is_some_and(|(own, asker)| Arc::ptr_eq(&own.0, &asker.0))
            || self.session().is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Model,
    Mcp,
    Web,
    Shell,
    Auth,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Sent,
    /// To a model on loopback.
    Local,
    Blocked,
    Untracked,
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
