//! `weir mcp serve`, driven line by line. `scripts/interop` tests it with the official SDK.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Stdio},
};

use crate::support::*;

struct Client(Child, Lines<BufReader<ChildStdout>>);

impl Client {
    fn start(world: &World, capabilities: Value, flags: &[&str]) -> Self {
        let mut child = world
            .command(&[&["mcp", "serve"], flags].concat())
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut client = Self(child, lines);
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}});
        client.exchange(json!({"id": 0, "method": "initialize", "params": params}));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn exchange(&mut self, message: Value) -> Value {
        self.send(message);
        serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, agent: &str, prompt: &str) -> Value {
        self.exchange(task(agent, prompt))
    }

    fn answer(&mut self, question: &Value, result: Value) -> Value {
        self.exchange(json!({"id": question["id"], "result": result}))
    }

    fn close(mut self) {
        self.0.stdin = None;
        assert!(self.0.wait().unwrap().success());
    }
}

fn task(agent: &str, prompt: &str) -> Value {
    json!({"id": 1, "method": "tools/call", "params": {"name": format!("agent_{agent}"), "arguments": {"prompt": prompt}}})
}

fn write(path: &str) -> Step {
    call("write_file", json!({"path": path, "content": "NEW TEXT"}))
}

fn outcomes(answer: &Value) -> Vec<&Value> {
    answer["result"]["structuredContent"]["calls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| &call["outcome"])
        .collect()
}

#[test]
fn only_an_explicit_approval_from_the_client_lets_a_call_run() {
    let question = call("ask_user", json!({"question": "Which?"}));
    let world = World::new([write("a"), write("b"), write("c"), write("d"), question]);
    let mut client = Client::start(&world, json!({"elicitation": {}}), &[]);
    let mut next = client.ask("main", "go");
    assert_has(next["params"]["message"].as_str().unwrap(), "NEW TEXT");
    for result in [
        json!({"action": "accept", "content": {}}),
        json!({"action": "decline", "content": {"approve": true}}),
        json!({"action": "accept", "content": {"approve": false, "reason": "NOT THERE"}}),
        json!({"action": "accept", "content": {"approve": true}}),
        json!({"action": "accept", "content": {"answer": "THE SECOND"}}),
    ] {
        next = client.answer(&next, result);
    }
    assert_eq!(outcomes(&next), ["denied", "denied", "denied", "ok", "ok"]);
    assert_eq!(["a", "b", "c", "d"].map(|path| world.has(path)), [false, false, false, true]);
    assert!(
        ["NOT THERE", "THE SECOND"].iter().all(|said| world.model.everything_sent().contains(said))
    );
    client.close();
}

/// Serves the agents `main` and `reader` to a client that cannot show forms.
fn client_without_forms(script: impl IntoIterator<Item = Step>) -> (World, Client) {
    let world = World::new(script);
    world.configure(json!({"agents": {"reader": {"tools": ["read_file"]}}}));
    let client = Client::start(&world, json!({}), &[]);
    (world, client)
}

#[test]
fn each_agent_is_listed_as_a_tool() {
    let (_world, mut client) = client_without_forms([]);
    let listed = client.exchange(json!({"id": 2, "method": "tools/list"}));
    assert_eq!(
        [0, 1].map(|at| &listed["result"]["tools"][at]["name"]),
        ["agent_main", "agent_reader"]
    );
    client.close();
}

#[test]
fn a_call_that_needs_approval_is_denied_if_the_client_cannot_show_forms() {
    let (_world, mut client) = client_without_forms([write("a")]);
    let answer = client.ask("main", "go");
    assert_eq!(outcomes(&answer), ["denied"]);
    assert_has(answer["result"]["content"].to_string(), "--allow-tool write_file");
    client.close();
}

#[test]
fn a_clients_prompt_cannot_attach_a_file_or_allow_a_url_as_the_users_can() {
    let site = Site::serving("text/plain", "x");
    let (world, mut client) =
        client_without_forms([call("web_fetch", json!({"url": site.url("/")}))]);
    world.write("notes", "PRIVATE");
    let answer = client.ask("main", &format!("read @notes and {}", site.url("/")));
    assert_eq!(outcomes(&answer), ["denied"]);
    assert_lacks(world.model.everything_sent(), "PRIVATE");
    client.close();
}

#[test]
fn a_served_agent_is_limited_to_its_own_tools() {
    let (_world, mut client) = client_without_forms([write("a")]);
    assert_eq!(outcomes(&client.ask("reader", "go")), ["refused"]);
    client.close();
}

#[test]
fn a_client_that_misspells_an_agent_gets_a_suggestion() {
    let (_world, mut client) = client_without_forms([]);
    assert_has(client.ask("raeder", "go")["error"].to_string(), "`reader`?");
    client.close();
}

#[test]
fn a_call_stops_when_it_is_cancelled_or_the_client_disconnects() {
    let world = World::new([shell("$SLEEP"), shell("$SLEEP")]);
    let mut client = Client::start(&world, json!({}), &[]);
    client.send(task("main", "go"));
    wait_until("the command runs", || world.sleepers() == 1);
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    wait_until("it has ended", || world.sleepers() == 0);
    client.send(task("main", "again"));
    wait_until("the command runs", || world.sleepers() == 1);
    client.close();
    assert_eq!(world.sleepers(), 0);
}

#[test]
fn an_approval_prompt_that_times_out_ends_the_turn() {
    let world = World::new([write("a"), write("b")]);
    world.configure(json!({"policy": {"approval_timeout": 0.1}}));
    let mut client = Client::start(&world, json!({"elicitation": {}}), &[]);
    client.ask("main", "go");
    let answer = client.exchange(json!({"method": "notifications/initialized"}));
    assert_eq!((&answer["result"]["isError"], world.model.requests().len()), (&json!(true), 1));
    client.close();
}

#[test]
fn weir_can_use_itself_as_an_mcp_server() {
    let world =
        World::new([call("mcp_own_agent_main", json!({"prompt": "inner"})), say("INNER ANSWER")]);
    let env = json!({"WEIR_HOME": world.top.join("weir"), "MODEL_KEY": "${MODEL_KEY}"});
    world.serve(json!({"own": {"command": world::binary(), "args": ["mcp", "serve"], "env": env, "cwd": "${WORKSPACE}"}}));
    world.run(&["--yolo"]).exits(0);
    assert_has(&world.model.results()[0], "INNER ANSWER");
}
