//! The real binary against a scripted model and real servers, all on loopback and in scratch folders.
//! It is one test binary, since each costs a link.

#![expect(clippy::disallowed_methods, reason = "tests start weir and its peers themselves")]

mod support;

mod agent;
mod config;
mod files;
mod headless;
mod mcp;
mod mcp_faults;
mod network;
mod quarantine;
mod records;
mod repl;
mod repl_commands;
mod repl_gate;
mod shell;
mod streams;
