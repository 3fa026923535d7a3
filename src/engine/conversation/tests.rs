//! Tests the turn loop and the gate in this process, against a fake model.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Barrier},
    thread,
};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Conversation, ResumeChoice, TurnPrompt};
use crate::{
    config::{self, McpFlags},
    engine::{self, EngineOptions, EnginePurpose, Setup, UserPresence},
    protocol::{Addressed, Answer, Event, Events},
    session::Receipt,
    store::Dirs,
    types::Outcome,
    workspace::{ConflictChoice, UndoDirection, Workspace},
};

/// Two conversations in one scratch project. Their model writes the file that a prompt names, and
/// then says so.
struct ConversationPair {
    first: Arc<Conversation>,
    second: Arc<Conversation>,
    events: Events,
    work: PathBuf,
    _scratch: tempfile::TempDir,
}

impl ConversationPair {
    async fn start(auto_approve: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let (work, config_path) = (top.join("work"), top.join("config.yaml"));
        let url = format!("http://127.0.0.1:{}/v1", serve_a_fake_model());
        let config = json!({
            "model": "fake/model",
            "providers": {"fake": {"url": url, "context_window": 100_000}},
            "policy": {"auto_approve": auto_approve},
        });
        fs::create_dir(&work).unwrap();
        fs::write(&config_path, config.to_string()).unwrap();
        let dirs = Dirs {
            config: top.join("config"),
            state: top.join("state"),
            home: Some(top.join("home")),
        };
        let workspace = Arc::new(Workspace::open(&work, &dirs).unwrap());
        let source =
            config::ConfigSource::locate(Some(config_path), McpFlags::default(), &dirs).unwrap();
        let config = config::Config::load(source, &work).unwrap();
        let setup = Setup { dirs, workspace, config, untrusted: Vec::new() };
        let options = EngineOptions { no_sandbox: true, ..EngineOptions::default() };
        let (first, events) =
            engine::start(setup, &options, UserPresence::Attended, EnginePurpose::Conversation)
                .await
                .unwrap();
        let second = Conversation::start(&first.project, &ResumeChoice::Nothing).unwrap();
        second.set_initial_model(&options).await.unwrap();
        Self { first, second, events, work, _scratch: scratch }
    }

    fn has_files(&self) -> [bool; 2] {
        ["one", "two"].map(|name| self.work.join(name).exists())
    }
}

async fn take_turns_at_once(first: &Conversation, second: &Conversation) -> [Receipt; 2] {
    let cancel = CancellationToken::new();
    let turn_of_first = first.run_turn(TurnPrompt::typed("one".into()), &cancel);
    let turn_of_second = second.run_turn(TurnPrompt::typed("two".into()), &cancel);
    tokio::join!(turn_of_first, turn_of_second).into()
}

/// Starts a fake model and returns its port. It answers no request until it has two, so the test
/// passes only if the turns run at the same time.
fn serve_a_fake_model() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let both_have_asked = Arc::new(Barrier::new(2));
    thread::spawn(move || {
        for connection in listener.incoming() {
            let both_have_asked = both_have_asked.clone();
            thread::spawn(move || answer(connection.unwrap(), &both_have_asked));
        }
    });
    port
}

fn answer(mut connection: TcpStream, both_have_asked: &Barrier) {
    let mut reader = BufReader::new(&connection);
    let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    let request: Value = serde_json::from_reader(reader.take(length.unwrap())).unwrap();
    let last = request["messages"].as_array().unwrap().last().unwrap();
    let name = request["messages"][1]["content"].as_str().unwrap().lines().next().unwrap();
    let delta = if last["role"] == "tool" {
        json!({"content": format!("done with {name}")})
    } else {
        let arguments = json!({"path": name, "content": "text"}).to_string();
        let function = json!({"name": "write_file", "arguments": arguments});
        json!({"tool_calls": [{"index": 0, "id": format!("call-{name}"), "function": function}]})
    };
    both_have_asked.wait();
    let events = format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [{"delta": delta}]}));
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close";
    write!(connection, "{head}\r\n\r\n{events}").unwrap();
}

#[tokio::test]
async fn two_conversations_run_at_once_with_their_own_receipts_ledger_entries_and_undo() {
    let pair = ConversationPair::start("side_effecting").await;
    let receipts = take_turns_at_once(&pair.first, &pair.second).await;

    let entries = pair.first.engine.egress.entries().unwrap();
    for (receipt, name) in receipts.iter().zip(["one", "two"]) {
        assert_eq!(receipt.answer, format!("done with {name}"));
        assert_eq!(Vec::from_iter(receipt.changes().map(|change| &change.path)), [name]);
        assert_eq!(receipt.traffic.totals().iter().map(|total| total.entries).sum::<usize>(), 2);
        assert_eq!(entries.iter().filter(|entry| entry.session == receipt.session).count(), 2);
    }

    assert_eq!(pair.has_files(), [true, true]);
    for (conversation, files_left) in [(&pair.first, [false, true]), (&pair.second, [false, false])]
    {
        let own_turn = UndoDirection::Undo { session: Some(conversation.session().id().into()) };
        conversation.tool_context.checkpoints.undo(&own_turn, &ConflictChoice::default()).unwrap();
        assert_eq!(pair.has_files(), files_left);
    }
}

#[tokio::test]
async fn plan_mode_applies_only_in_its_own_conversation() {
    let pair = ConversationPair::start("side_effecting").await;
    pair.first.set_planning(true);
    let [planning, _] = take_turns_at_once(&pair.first, &pair.second).await;
    assert_eq!(Vec::from_iter(planning.calls.keys().map(|kind| kind.outcome)), [Outcome::Refused]);
    assert_eq!(pair.has_files(), [false, true]);
}

#[tokio::test]
async fn a_question_names_its_conversation_and_its_call() {
    let mut pair = ConversationPair::start("read_only").await;
    let first_id = pair.first.tool_context.ask.conversation();
    let allow_only_the_first = async {
        while let Some(Addressed { conversation, event }) = pair.events.recv().await {
            if let Event::Question(pending) = event {
                let is_first = conversation == first_id;
                let expected = if is_first { "call-one" } else { "call-two" };
                assert_eq!(pending.question.call.as_ref().unwrap().id, expected);
                let answer = if is_first { Answer::Once } else { Answer::No { reason: None } };
                pending.reply.send(answer).unwrap();
            }
        }
    };
    tokio::select! {
        _ = take_turns_at_once(&pair.first, &pair.second) => {}
        () = allow_only_the_first => {}
    }
    assert_eq!(pair.has_files(), [true, false]);
}
