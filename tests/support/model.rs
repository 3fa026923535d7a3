//! A model that follows a script.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    net::TcpStream,
    sync::{Mutex, mpsc},
};

use serde_json::{Value, json};

use super::http::{Site, respond};

const STREAM: &str = "content-type: text/event-stream\r\n";

pub enum Step {
    Stream(String),
    Status(u16, &'static str, &'static str),
    /// Sends this much of a stream, and holds the connection open until weir closes it.
    Stall(String),
    /// Streams the text that comes on the channel, and ends the reply when that closes.
    Fed(mpsc::Receiver<String>),
    /// Chooses the step when the request is there.
    Then(Box<dyn FnOnce(&Value) -> Step + Send>),
}

impl Step {
    pub fn then(choose: impl FnOnce(&Value) -> Step + Send + 'static) -> Self {
        Self::Then(Box::new(choose))
    }
}

pub fn frame(delta: &Value) -> String {
    format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": delta}]}))
}

pub fn chunks(deltas: &[Value], finish_reason: &str) -> Step {
    Step::Stream(deltas.iter().map(frame).collect::<String>() + &end(finish_reason))
}

fn end(finish_reason: &str) -> String {
    let last = json!({"choices": [{"delta": {}, "finish_reason": finish_reason}], "usage": {"prompt_tokens": 100, "completion_tokens": 7}});
    format!("data: {last}\n\ndata: [DONE]\n\n")
}

pub fn say(text: &str) -> Step {
    chunks(&[json!({"content": text})], "stop")
}

pub fn call(tool: &str, arguments: Value) -> Step {
    calls(&[(tool, arguments)])
}

pub fn shell(command: &str) -> Step {
    call("run_shell", json!({"command": command}))
}

pub fn calls(calls: &[(&str, Value)]) -> Step {
    let delta = |(index, (name, arguments)): (usize, &(&str, Value))| json!({"tool_calls": [{"index": index, "id": format!("call_{index}"), "function": {"name": name, "arguments": arguments.to_string()}}]});
    chunks(&calls.iter().enumerate().map(delta).collect::<Vec<_>>(), "tool_calls")
}

pub struct Model {
    pub site: Site,
}

impl Model {
    /// After the last step it says "done".
    pub fn new(script: impl IntoIterator<Item = Step>) -> Self {
        let script = Mutex::new(VecDeque::from_iter(script));
        let site = Site::new(move |request, socket| {
            if let Some((status, body)) = aside(&request.target, &request.body) {
                return respond(socket, status, "", body.to_string());
            }
            let step = script.lock().unwrap().pop_front();
            perform(
                step.unwrap_or_else(|| say("done")),
                &serde_json::from_str(&request.body).unwrap(),
                socket,
            );
        });
        Self { site }
    }

    pub fn requests(&self) -> Vec<Value> {
        self.site
            .requests()
            .iter()
            .filter(|request| request.target != "/api/show")
            .filter_map(|request| serde_json::from_str(&request.body).ok())
            .collect()
    }

    pub fn last_messages(&self) -> Vec<Value> {
        self.requests().last().expect("the model got no request")["messages"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// What the model has been told of each call.
    pub fn results(&self) -> Vec<String> {
        let results = self.last_messages().into_iter().filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    pub fn tool_names(&self) -> Vec<String> {
        tool_names(self.requests().last().unwrap())
    }

    /// Panics unless each request has the tools and all the messages of the one before it.
    pub fn assert_requests_only_grow(&self) {
        for pair in self.requests().windows(2) {
            assert_eq!(pair[0]["tools"], pair[1]["tools"]);
            let [earlier, later] = [0, 1].map(|index| pair[index]["messages"].as_array().unwrap());
            assert_eq!(earlier[..], later[..earlier.len()]);
        }
    }

    pub fn everything_sent(&self) -> String {
        self.site.requests().into_iter().map(|request| request.body).collect()
    }
}

/// What is asked beside replies. As an Ollama it has one model that is local and can call tools.
fn aside(target: &str, body: &str) -> Option<(u16, Value)> {
    let shown = json!({"capabilities": ["tools"], "model_info": {"any.context_length": 131_072}});
    Some(match target {
        "/v1/models" => (
            200,
            json!({"data": [{"id": "scripted"}, {"id": "other"}, {"id": "small", "max_model_len": 8192}]}),
        ),
        "/api/tags" => {
            let alias = json!({"name": "alias:latest", "remote_host": "https://ollama.com:443"});
            (
                200,
                json!({"models": [{"name": "nomic-embed-text"}, {"name": "big:cloud"}, alias, {"name": "talker:1b"}, {"name": "found:7b"}]}),
            )
        }
        "/api/show" if body.contains("alias") => {
            (200, json!({"remote_host": "https://ollama.com:443"}))
        }
        "/api/show" if body.contains("talker") => (200, json!({"capabilities": ["completion"]})),
        "/api/show" => (200, shown),
        "/props" => (404, Value::Null),
        _ if target.starts_with("/.well-known/") => (404, Value::Null),
        _ => return None,
    })
}

pub fn ollama_says(text: &str) -> Step {
    Step::Stream(
        json!({"message": {"content": text}, "done": true, "prompt_eval_count": 9}).to_string(),
    )
}

/// The latest definition of each tool that a request lists, or describes in an update.
pub fn tool_definitions(request: &Value) -> Vec<Value> {
    let listed = request["tools"].as_array().unwrap().iter().map(|tool| tool["function"].clone());
    let mut tools = Vec::from_iter(listed);
    for message in request["messages"].as_array().unwrap() {
        if let Some(update) =
            message["content"].as_str().filter(|text| text.starts_with("[This tool "))
        {
            let tool: Value = update.split_once('\n').unwrap().1.parse().unwrap();
            match tools.iter_mut().find(|known| known["name"] == tool["name"]) {
                Some(known) => *known = tool,
                None => tools.push(tool),
            }
        }
    }
    tools
}

pub fn tool_names(request: &Value) -> Vec<String> {
    tool_definitions(request).iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

fn perform(step: Step, request: &Value, socket: &mut TcpStream) {
    match step {
        Step::Stream(stream) => respond(socket, 200, STREAM, stream),
        Step::Status(status, headers, body) => respond(socket, status, headers, body),
        Step::Stall(start) => {
            respond(socket, 200, STREAM, start);
            drop(socket.read(&mut [0]));
        }
        Step::Fed(texts) => {
            respond(socket, 200, STREAM, "");
            for text in &texts {
                drop(socket.write_all(frame(&json!({"content": text})).as_bytes()));
            }
            drop(socket.write_all(end("stop").as_bytes()));
        }
        Step::Then(choose) => perform(choose(request), request, socket),
    }
}
