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
