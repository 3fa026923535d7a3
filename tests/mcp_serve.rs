//! `weir mcp serve`, driven line by line. scripts/interop drives it with the official SDK.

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
fn only_an_explicit_yes_from_the_client_approves() {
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

#[test]
fn a_client_with_no_forms_gets_denials_and_its_prompt_has_none_of_the_users_rights() {
    let site = Site::serving("text/plain", "x");
    let world = World::new([
        write("a"),
        call("web_fetch", json!({"url": site.url("/")})),
        say("1"),
        write("a"),
    ]);
    world
        .configure(json!({"agents": {"reader": {"tools": ["read_file"]}}}))
        .write("notes", "PRIVATE");
    let mut client = Client::start(&world, json!({}), &[]);
    let listed = client.exchange(json!({"id": 2, "method": "tools/list"}));
    assert_eq!(
        [0, 1].map(|at| &listed["result"]["tools"][at]["name"]),
        ["agent_main", "agent_reader"]
    );
    let answer = client.ask("main", &format!("read @notes and {}", site.url("/")));
    assert_eq!(outcomes(&answer), ["denied", "denied"]);
    assert_has(answer["result"]["content"].to_string(), "--allow-tool write_file");
    assert_eq!(outcomes(&client.ask("reader", "go")), ["refused"]);
    assert_has(client.ask("raeder", "go")["error"].to_string(), "`reader`?");
    assert_lacks(world.model.everything_sent(), "PRIVATE");
    client.close();
}

#[test]
fn a_call_stops_when_it_is_cancelled_or_the_client_goes() {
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
fn a_question_that_nobody_answers_ends_the_turn() {
    let world = World::new([write("a"), write("b")]);
    world.configure(json!({"policy": {"approval_timeout": 0.1}}));
    let mut client = Client::start(&world, json!({"elicitation": {}}), &[]);
    client.ask("main", "go");
    let answer = client.exchange(json!({"method": "notifications/initialized"}));
    assert_eq!((&answer["result"]["isError"], world.model.requests().len()), (&json!(true), 1));
    client.close();
}

#[test]
fn weir_can_list_itself_as_a_server() {
    let world =
        World::new([call("mcp_own_agent_main", json!({"prompt": "inner"})), say("INNER ANSWER")]);
    let env = json!({"WEIR_HOME": world.top.join("weir"), "MODEL_KEY": "${MODEL_KEY}"});
    world.serve(json!({"own": {"command": world::binary(), "args": ["mcp", "serve"], "env": env, "cwd": "${WORKSPACE}"}}));
    world.run(&["--yolo"]).exits(0);
    assert_has(&world.model.results()[0], "INNER ANSWER");
}
