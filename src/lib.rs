//! A terminal coding agent whose built-in and MCP tools all pass one gate.
//!
//! The modules are listed top to bottom: each imports only from those after it.
//! `docs/architecture.md` says what each one does and must not know.

#![deny(unsafe_code)]
#![cfg_attr(
    not(target_os = "linux"),
    expect(dead_code, reason = "only Linux uses all of the shared code, and so checks it")
)]

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub mod cli;
#[doc(hidden)]
pub mod client;

mod frontend;

mod commands;

mod render;

mod engine;

mod agent;

mod tools;

mod gate;

mod mcp;
mod model;

mod proof;
mod trust;

mod workspace;

mod import;

mod auth;

#[allow(unsafe_code)]
mod sandbox;

mod session;

mod egress;

mod policy;
mod quarantine;

mod config;

mod skills;

mod hooks;

mod protocol;

mod types;

mod yaml;

mod store;

mod schema;
mod sync;
mod text;

mod error;

#[cfg(test)]
mod testing;
