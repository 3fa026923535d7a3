//! Starting the servers of `tests/server`.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::Child,
};

use serde_json::{Value, json};

use super::World;

pub const LOG: &str = "../server.log";

pub fn binary() -> PathBuf {
    let binary = super::world::binary().with_file_name("examples/test-server");
    assert!(binary.exists(), "run plain `cargo test`, or `cargo build --examples` first");
    binary
}

/// The config entry of a stdio server whose tools run unasked.
pub fn stdio(world: &World, args: [&str; 2]) -> Value {
    json!({"command": binary(), "args": args, "env": {"SERVER_LOG": world.work.join(LOG)}, "risk": "read_only"})
}

/// The same for a server that lists what [`World::list`] last gave it.
pub fn live(world: &World) -> Value {
    stdio(world, ["live", world.top.join("lists.json").to_str().unwrap()])
}

pub fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

impl World {
    /// The server `t`, with these lists and these further keys in its entry.
    pub fn serve_live(&self, lists: Value, keys: Value) -> &Self {
        let mut entry = live(self);
        entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        self.list(lists).serve(json!({"t": entry}))
    }

    pub fn list(&self, lists: Value) -> &Self {
        self.write("../lists.new", lists.to_string());
        std::fs::rename(self.top.join("lists.new"), self.top.join("lists.json")).unwrap();
        self
    }

    /// Of the last request, less `mcp_`.
    pub fn mcp_tools(&self) -> Vec<String> {
        self.model
            .tool_names()
            .iter()
            .filter_map(|name| Some(name.strip_prefix("mcp_")?.into()))
            .collect()
    }
}

pub struct Remote {
    child: Child,
    transport: &'static str,
    pub port: String,
}

impl Remote {
    pub fn start(world: &World, transport: &'static str, era: &str) -> Self {
        Self::on_port(world, transport, era, "0")
    }

    pub fn on_port(world: &World, transport: &'static str, era: &str, port: &str) -> Self {
        let mut child = world
            .program(binary().to_str().unwrap(), &[transport, era, port])
            .env("SERVER_LOG", world.work.join(LOG))
            .spawn()
            .unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, transport, port }
    }

    pub fn entry(&self) -> Value {
        json!({"transport": self.transport, "url": format!("http://127.0.0.1:{}/mcp", self.port), "risk": "read_only"})
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

pub fn with(mut entry: Value, key: &str, value: impl Into<Value>) -> Value {
    entry[key] = value.into();
    entry
}
