//! An editor that talks to `weir acp`.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Stdio},
    sync::mpsc,
    thread,
};

use serde_json::{Value, json};

use super::{PATIENCE, World};

pub struct Editor {
    pub weir: Child,
    lines: mpsc::Receiver<String>,
    last_id: u64,
    /// Every message from weir so far.
    pub seen: Vec<Value>,
    /// The session that prompts go to.
    pub session: String,
}

impl Editor {
    /// With no session yet. weir starts outside the workspace, as an editor may start it.
    pub fn connect(world: &World, flags: &[&str], capabilities: Value) -> Self {
        let mut command = world.command(&[&["acp"], flags].concat());
        command.current_dir(&world.top).stdin(Stdio::piped()).stderr(Stdio::inherit());
        let mut weir = command.spawn().unwrap();
        let stdout = BufReader::new(weir.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stdout.lines().all(|line| sender.send(line.unwrap()).is_ok()));
        let mut editor = Self { weir, lines, last_id: 0, seen: Vec::new(), session: String::new() };
        let hello = json!({"protocolVersion": 1, "clientCapabilities": capabilities});
        assert_eq!(editor.call("initialize", hello)["result"]["protocolVersion"], 1);
        editor
    }

    /// With a session in the workspace.
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let mut editor = Self::connect(world, flags, json!({}));
        editor.open(&world.work, json!([]));
        editor
    }

    pub fn open(&mut self, folder: &Path, servers: Value) -> Value {
        let reply = self.call("session/new", json!({"cwd": folder, "mcpServers": servers}));
        self.session = reply["result"]["sessionId"].as_str().expect("no session").into();
        reply["result"].clone()
    }

    pub fn write(&mut self, line: impl ToString) {
        writeln!(self.weir.stdin.as_ref().unwrap(), "{}", line.to_string()).unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
        self.last_id
    }

    /// Panics at any line that is not protocol.
    pub fn next(&mut self) -> Value {
        let line = self.lines.recv_timeout(PATIENCE);
        let message: Value = line.unwrap_or_else(|_| panic!("{:#?}", self.seen)).parse().unwrap();
        assert_eq!(message["jsonrpc"], "2.0");
        self.seen.push(message.clone());
        message
    }

    /// The next request or response.
    pub fn next_with_id(&mut self) -> Value {
        loop {
            let message = self.next();
            if message.get("id").is_some() {
                return message;
            }
        }
    }

    /// The next response. Panics if weir asks something first.
    pub fn response(&mut self) -> Value {
        let message = self.next_with_id();
        assert!(message.get("method").is_none(), "{message:#}");
        message
    }

    pub fn question(&mut self) -> Value {
        let message = self.next_with_id();
        assert!(message.get("method").is_some(), "{:#?}", self.seen);
        message
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let response = self.response();
        assert_eq!(response["id"], id);
        response
    }

    pub fn submit(&mut self, text: &str) {
        let prompt = json!([{"type": "text", "text": text}]);
        self.send("session/prompt", json!({"sessionId": self.session, "prompt": prompt}));
    }

    #[track_caller]
    pub fn ends(&mut self, reason: &str) {
        let response = self.response();
        assert_eq!(response["result"]["stopReason"], reason, "{response}");
    }

    /// A prompt that asks nothing and ends well.
    #[track_caller]
    pub fn prompt(&mut self, text: &str) {
        self.submit(text);
        self.ends("end_turn");
    }

    pub fn answer(&mut self, question: &Value, result: Value) {
        self.write(json!({"jsonrpc": "2.0", "id": question["id"], "result": result}));
    }

    /// Answers the next permission request with the option that starts so, and returns its call.
    pub fn choose(&mut self, label: &str) -> Value {
        let question = self.question();
        let mut options = question["params"]["options"].as_array().unwrap().iter();
        let option = options.find(|option| option["name"].as_str().unwrap().starts_with(label));
        let id = &option.unwrap_or_else(|| panic!("{question:#}"))["optionId"];
        self.answer(&question, json!({"outcome": {"outcome": "selected", "optionId": id}}));
        question["params"]["toolCall"].clone()
    }

    pub fn cancel(&mut self) {
        let params = json!({"sessionId": self.session});
        self.write(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params}));
    }

    pub fn set_mode(&mut self, mode: &str) -> Value {
        self.call("session/set_mode", json!({"sessionId": self.session, "modeId": mode}))
    }

    /// The current session's updates of one kind.
    pub fn updates(&self, kind: &str) -> Vec<Value> {
        let own = self.seen.iter().filter(|message| message["params"]["sessionId"] == self.session);
        let updates = own.map(|message| message["params"]["update"].clone());
        updates.filter(|update| update["sessionUpdate"] == kind).collect()
    }

    pub fn text_of(&self, kind: &str) -> String {
        self.updates(kind).iter().map(|chunk| chunk["content"]["text"].as_str().unwrap()).collect()
    }

    pub fn thread(&self) -> String {
        self.text_of("agent_message_chunk")
    }

    /// Closes stdin, and waits for weir to exit with success.
    pub fn quit(&mut self) {
        drop(self.weir.stdin.take());
        super::wait_until("weir exits", || self.weir.try_wait().unwrap().is_some());
        assert!(self.weir.wait().unwrap().success());
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        drop(self.weir.kill());
        drop(self.weir.wait());
    }
}
