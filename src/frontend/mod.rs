//! The ways to talk to weir. Each one sends commands, shows events and answers questions, and decides nothing itself.

pub mod headless;
pub mod plain;
mod scheduler;
pub mod serve;
pub mod tui;
