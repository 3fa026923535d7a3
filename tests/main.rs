//! The real binary against a scripted model and real servers, all on loopback and in scratch folders.
//! It is one test binary, since each costs a link.

#![cfg(target_os = "linux")]
#![expect(clippy::disallowed_methods, reason = "tests start weir and its peers themselves")]

mod support;

mod agent;
mod agents;
mod arguments;
mod auth;
mod automations;
mod broker;
mod broker_model;
mod broker_races;
mod compaction;
mod config;
mod damage;
mod docs;
mod editing;
mod escapes;
mod faults;
mod files;
mod git_work;
mod headless;
mod hooks;
mod jobs;
mod layers;
mod machine;
mod managed;
mod masks;
mod mcp;
mod mcp_command;
mod mcp_faults;
mod mcp_import;
mod mcp_lifecycle;
mod mcp_protocol;
mod mcp_review;
mod mcp_selection;
mod mcp_serve;
mod models;
mod network;
mod patches;
mod plain;
mod private_caches;
mod proof;
mod protocols;
mod proxy;
mod quarantine;
mod reading;
mod records;
mod released_state;
mod repl;
mod repl_commands;
mod repl_gate;
mod repl_input;
mod rules;
mod sandbox;
mod screens;
mod secrets;
mod sessions;
mod shell;
mod skills;
mod storage;
mod streams;
mod undo;
mod undo_git;
mod undo_kills;
mod undo_others;
mod without_namespaces;
mod worktrees;
