//! weir as a server: `weir serve` for automations, and `weir mcp serve` for other agents.

mod elicit;
pub mod http;
pub mod mcp;
mod protocol;
