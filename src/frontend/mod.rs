//! The front ends, which are the ways to talk to weir. Each one sends commands, shows events and
//! passes on the answers to questions, and decides nothing itself.

pub mod acp;
pub mod headless;
pub mod plain;
mod scheduler;
pub mod serve;
pub mod tui;
mod user_command;
