//! The protocols other than Chat Completions, each held to what `streams` holds that one to.

use crate::support::*;

const ALL: [&str; 3] = ["anthropic", "openai_responses", "ollama"];

#[derive(Clone, Copy)]
enum Part<'a> {
    Thought,
    Text(&'a str),
    Call(&'a str, &'a str),
    /// Whether it was the length limit.
    End(bool),
    Error,
}
use Part::*;

fn stream(protocol: &str, parts: &[Part]) -> Step {
    let events = parts.iter().enumerate().flat_map(|(index, part)| match protocol {
        "anthropic" => anthropic(index, *part),
        "openai_responses" => responses(index, *part),
        _ => vec![ollama(*part)],
    });
    Step::Stream(
        events
            .map(|event| {
                if protocol == "ollama" {
                    format!("{event}\n")
                } else {
                    format!("data: {event}\n\n")
                }
            })
            .collect(),
    )
}

fn anthropic(index: usize, part: Part) -> Vec<Value> {
    let start = |block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    match part {
        Thought => vec![
            start(json!({"type": "thinking", "thinking": "", "signature": ""})),
            delta(json!({"type": "thinking_delta", "thinking": "PRIVATE "})),
            delta(json!({"type": "thinking_delta", "thinking": "thought"})),
            delta(json!({"type": "signature_delta", "signature": "SEALED"})),
        ],
        Text(text) => vec![
            start(json!({"type": "text", "text": ""})),
            delta(json!({"type": "text_delta", "text": text})),
        ],
        Call(name, arguments) => vec![
            start(
                json!({"type": "tool_use", "id": format!("id:{index}"), "name": name, "input": {}}),
            ),
            delta(json!({"type": "input_json_delta", "partial_json": arguments})),
        ],
        End(is_cut) => {
            let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 100, "output_tokens": 10});
            let reason = if is_cut { "max_tokens" } else { "end_turn" };
            vec![
                json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
                json!({"type": "message_stop"}),
            ]
        }
        Error => vec![
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ],
    }
}

fn responses(index: usize, part: Part) -> Vec<Value> {
    let done = |item: Value| json!({"type": "response.output_item.done", "item": item});
    match part {
        Thought => vec![done(
            json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "PRIVATE thought"}], "encrypted_content": "SEALED"}),
        )],
        Text(text) => vec![
            json!({"type": "response.output_text.delta", "delta": text}),
            done(
                json!({"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"type": "output_text", "text": text}]}),
            ),
        ],
        Call(name, arguments) => vec![done(
            json!({"type": "function_call", "call_id": format!("id:{index}"), "name": name, "arguments": arguments}),
        )],
        End(is_cut) => {
            let usage = json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 100}, "output_tokens": 10});
            let details = is_cut.then(|| json!({"reason": "max_output_tokens"}));
            vec![
                json!({"type": if is_cut { "response.incomplete" } else { "response.completed" }, "response": {"usage": usage, "incomplete_details": details}}),
            ]
        }
        Error => vec![
            json!({"type": "response.failed", "response": {"error": {"message": "Overloaded"}}}),
        ],
    }
}

fn ollama(part: Part) -> Value {
    match part {
        Thought => json!({"message": {"thinking": "PRIVATE thought"}}),
        Text(text) => json!({"message": {"content": text}}),
        Call(name, arguments) => {
            let arguments = arguments.parse().unwrap_or(Value::from(arguments));
            json!({"message": {"tool_calls": [{"function": {"index": 0, "name": name, "arguments": arguments}}]}})
        }
        End(is_cut) => {
            json!({"done": true, "done_reason": if is_cut { "length" } else { "stop" }, "prompt_eval_count": 1000, "eval_count": 10})
        }
        Error => json!({"error": "Overloaded"}),
    }
}

fn speaking(protocol: &str, replies: &[&[Part]]) -> World {
    let last = std::iter::repeat_n(&[Text("done"), End(false)][..], 3);
    with_protocol(
        protocol,
        replies.iter().copied().chain(last).map(|parts| stream(protocol, parts)),
    )
}

fn with_protocol(protocol: &str, script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    let price = json!({"input": 2, "cached": 0.5, "cache_write": 3, "output": 10});
    world.configure(json!({"providers": {"test": {"protocol": protocol, "price": price}}}));
    world
}

const WRITE: Part = Call("write_file", r#"{"path": "made", "content": ""}"#);

#[test]
fn streams_captured_from_real_servers() {
    let captured = [
        ("anthropic", include_str!("wire/ollama-messages.sse"), "edit_file", 392),
        ("anthropic", include_str!("wire/llama-messages.sse"), "run_shell", 208),
        ("openai_responses", include_str!("wire/ollama-responses.sse"), "edit_file", 392),
        ("openai_responses", include_str!("wire/llama-responses.sse"), "run_shell", 208),
        ("ollama", include_str!("wire/ollama-api-chat.ndjson"), "edit_file", 392),
    ];
    for (protocol, wire, tool, input_tokens) in captured {
        let world = with_protocol(
            protocol,
            [Step::Stream(wire.into()), stream(protocol, &[Text("done"), End(false)])],
        );
        let report = world.write("calc.py", "a - b").run(&["--yolo"]).exits(0).json();
        assert_eq!(
            json!([
                report["calls"][0]["tool"],
                report["calls"][0]["outcome"],
                report["usage"]["input_tokens"]
            ]),
            json!([tool, "ok", input_tokens + 1000]),
            "{protocol}"
        );
    }
}

#[test]
fn each_call_runs_once_and_a_broken_or_cut_off_one_never() {
    for protocol in ALL {
        let first = [
            Call("list_files", ""),
            Call("list_files", "{}"),
            Call("a.b", "{}"),
            Call("write_file", "{\"path\": \"made"),
            End(false),
        ];
        let world = speaking(protocol, &[&first, &[WRITE, End(true)]]);
        assert_eq!(
            world.run(&["--yolo"]).exits(0).outcomes(),
            ["ok", "ok", "failed", "failed", "failed"],
            "{protocol}"
        );
        let history = world.model.requests().pop().unwrap().to_string();
        assert!(
            !world.has("made") && history.contains("\"a_b\"") && !history.contains("\"made"),
            "{history}"
        );
    }
}

#[test]
fn an_error_frame_or_a_missing_end_drops_the_partial_call() {
    for protocol in ALL {
        let world = speaking(protocol, &[&[WRITE, Error], &[WRITE]]);
        let run = world.run(&["--yolo"]).exits(0);
        assert!(run.outcomes().is_empty() && !world.has("made"), "{protocol}");
        assert!(
            run.stderr.contains("Overloaded; trying again")
                && run.stderr.contains("ended before its reply did"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn reasoning_goes_back_to_the_same_model_after_a_resume_too_and_to_no_other() {
    for protocol in ALL {
        let world = speaking(
            protocol,
            &[&[Thought, Text("Looking."), Call("list_files", "{}"), End(false)]],
        );
        assert_lacks(world.run(&[]).exits(0).stdout, "PRIVATE");
        world.run(&["-c"]).exits(0);
        world.run(&["-c", "--model", "test/other"]).exits(0);
        let requests = world.model.requests();
        let said = match protocol {
            "anthropic" => json!([{"type": "thinking", "thinking": "PRIVATE thought", "signature": "SEALED"}, {"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "id:2", "name": "list_files", "input": {}}]).to_string(),
            "openai_responses" => r#""encrypted_content":"SEALED"},{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Looking."}],"phase":"commentary"},{"type":"function_call","call_id":"id:2""#.into(),
            _ => r#""content":"Looking.","thinking":"PRIVATE thought""#.into(),
        };
        for request in &requests[1..3] {
            assert_has(request.to_string(), &said);
        }
        let switched = requests[3].to_string();
        assert!(
            switched.contains("Looking.") && switched.matches("c00000001").count() == 2,
            "{switched}"
        );
        for own in ["PRIVATE", "SEALED", "id:2"] {
            assert_lacks(&switched, own);
        }
    }
}

#[test]
fn each_request_starts_with_the_bytes_of_the_one_before() {
    let step = [Call("list_files", "{}"), End(false)];
    let chat = World::new([call("list_files", json!({})), shell("true")]);
    for world in ALL.map(|protocol| speaking(protocol, &[&step, &step])).into_iter().chain([chat]) {
        world.run(&[]).exits(0);
        world.run(&["-c"]).exits(0);
        let bodies: Vec<String> = world
            .model
            .site
            .requests()
            .into_iter()
            .map(|request| request.body)
            .filter(|body| body.len() > 100)
            .collect();
        assert_eq!(bodies.len(), 4);
        for pair in bodies.windows(2) {
            assert!(pair[1].starts_with(pair[0].strip_suffix("]}").unwrap()), "{pair:#?}");
        }
    }
}

#[test]
fn each_protocol_asks_for_caching_effort_and_its_window_in_its_own_way() {
    let first = |protocol, flags: &[&str]| {
        let world = speaking(protocol, &[]);
        let run = world.run(&[&["--effort", "high"], flags].concat()).exits(0);
        (world.model.site.requests().pop().unwrap(), world.model.requests().remove(0), run)
    };
    let (sent, body, run) = first("anthropic", &["--model", "test/claude-opus-5"]);
    assert_eq!(
        (
            sent.target.as_str(),
            sent.headers["x-api-key"].as_str(),
            sent.headers.get("authorization")
        ),
        ("/v1/messages", world::MODEL_KEY, None)
    );
    assert_eq!(
        json!([
            body["thinking"]["type"],
            body["output_config"]["effort"],
            body["cache_control"]["type"],
            body["system"][0]["cache_control"]["type"]
        ]),
        json!(["adaptive", "high", "ephemeral", "ephemeral"])
    );
    // 100 fresh, 800 read, 100 written and 10 out.
    assert_has(&run.stderr, "1,000 tokens in (800 cached), 10 out · $0.0010");
    assert_eq!(
        first("anthropic", &[]).1["thinking"],
        json!({"type": "enabled", "budget_tokens": 16_000})
    );

    let (sent, body, run) = first("openai_responses", &[]);
    assert_eq!(
        json!([
            sent.target,
            body["store"],
            body["include"],
            body["reasoning"]["effort"],
            body["tools"][0]["strict"]
        ]),
        json!(["/v1/responses", false, ["reasoning.encrypted_content"], "high", false])
    );
    assert_eq!(run.json()["usage"]["cost_usd"], 0.001);

    let (sent, body, _) = first("ollama", &[]);
    assert_eq!(
        json!([sent.target, body["options"]["num_ctx"], body["think"]]),
        json!(["/api/chat", 32_768, "high"])
    );
}

#[test]
fn an_image_reaches_each_protocol() {
    for (protocol, form) in ALL.into_iter().zip([
        r#""media_type":"image/gif","data":"R0lGODlh"#,
        r#""image_url":"data:image/gif;base64,R0lGODlh"#,
        r#""images":["R0lGODlh"#,
    ]) {
        let world = speaking(protocol, &[&[Call("read_file", r#"{"path": "a.gif"}"#), End(false)]]);
        world.write("a.gif", "GIF89a").run(&[]).exits(0);
        assert_has(world.model.everything_sent(), form);
    }
}

#[test]
fn a_refused_image_does_not_keep_a_later_one_back() {
    let world = World::new([Step::Status(400, "", "no"), say("one"), say("two")]);
    let mut terminal =
        world.write("a.png", b"\x89PNG").write("b.png", b"\x89PNG and more").repl(&["see a.png"]);
    terminal.wait_for_turns(1);
    terminal.send("see b.png").wait_for_turns(2);
    let images = |request: &Value| request.to_string().matches("data:image/png").count();
    assert_eq!(Vec::from_iter(world.model.requests().iter().map(images)), [1, 0, 1]);
}
