//! What a front end learns about an MCP server: its lifecycle events, and its text for review.

use serde::Serialize;

use crate::types::DiffLine;

/// Something that happened to an MCP server. The serialized names appear in `--events` and in the
/// log.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type")]
pub enum McpServerEvent {
    #[serde(rename = "mcp.connect")]
    Connect { protocol: String, tools: usize },
    #[serde(rename = "mcp.connect.fail")]
    ConnectFail { why: String },
    /// It has connected after being down.
    #[serde(rename = "mcp.joined")]
    Reconnected { tools: usize },
    #[serde(rename = "mcp.disconnect")]
    Disconnect,
    /// A tool cannot be offered to the model.
    #[serde(rename = "mcp.tool.dropped")]
    Dropped { tool: String, why: String },
    /// A tool is waiting for the user's review.
    #[serde(rename = "mcp.tool.held")]
    AwaitingReview { tool: String, why: String },
}

/// The text of one server that the user is asked to accept.
#[derive(Debug)]
pub struct Review {
    pub server: String,
    /// Identifies exactly these pages of this server.
    pub digest: String,
    pub pages: Vec<ReviewPage>,
}

/// One page of a review: a tool, a prompt, or the server's instructions.
#[derive(Debug)]
pub struct ReviewPage {
    pub title: String,
    /// Why it needs review, and what the model sees of it meanwhile.
    pub status: String,
    /// The possible prompt injections in it.
    pub flagged: Vec<String>,
    /// All of its text, including the old lines if it has changed.
    pub lines: Vec<DiffLine>,
}
