//! What a front end learns of an MCP server: the steps of its life, and its text for review.

use serde::Serialize;

use crate::types::DiffLine;

/// These names are those of `--events` and of the log.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type")]
pub enum Step {
    #[serde(rename = "mcp.connect")]
    Connect { protocol: String, tools: usize },
    #[serde(rename = "mcp.connect.fail")]
    ConnectFail { why: String },
    /// It has connected after being down.
    #[serde(rename = "mcp.joined")]
    Joined { tools: usize },
    #[serde(rename = "mcp.disconnect")]
    Disconnect,
    #[serde(rename = "mcp.tool.dropped")]
    Dropped { tool: String, why: String },
    #[serde(rename = "mcp.tool.held")]
    Held { tool: String, why: String },
}

#[derive(Debug)]
pub struct Review {
    pub server: String,
    /// Stands for exactly these pages of this server.
    pub digest: String,
    pub pages: Vec<Page>,
}

/// One tool, one prompt, or the server's instructions.
#[derive(Debug)]
pub struct Page {
    pub title: String,
    /// Why it is here, and what the model has of it meanwhile.
    pub status: String,
    /// Text in it that seems to be aimed at the agent.
    pub flagged: Vec<String>,
    /// All of its text. For a change, the old lines too.
    pub lines: Vec<DiffLine>,
}
