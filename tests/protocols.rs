//! The model protocols other than Chat Completions, which `streams.rs` tests in the same ways.

use crate::support::*;

const PROTOCOLS: [&str; 3] = ["anthropic", "openai_responses", "ollama"];

#[derive(Clone, Copy)]
enum Part<'a> {
    Thought,
    Text(&'a str),
    Call(&'a str, &'a str),
    /// The end of the reply. It is `true` if the length limit cut the reply off.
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

fn with_replies(protocol: &str, replies: &[&[Part]]) -> World {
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
fn streams_captured_from_real_servers_are_understood() {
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

fn last_request(world: &World) -> String {
    world.model.requests().pop().unwrap().to_string()
}

#[test]
fn each_call_in_a_reply_runs_once() {
    for protocol in PROTOCOLS {
        let reply = [Call("list_files", ""), Call("list_files", "{}"), End(false)];
        let run = with_replies(protocol, &[&reply]).run(&["--yolo"]).exits(0);
        assert_eq!(run.outcomes(), ["ok", "ok"], "{protocol}");
    }
}

#[test]
fn an_invalid_tool_name_is_made_valid_in_the_history() {
    for protocol in PROTOCOLS {
        let world = with_replies(protocol, &[&[Call("a.b", "{}"), End(false)]]);
        assert_eq!(world.run(&["--yolo"]).exits(0).outcomes(), ["failed"], "{protocol}");
        assert_has(last_request(&world), "\"a_b\"");
    }
}

#[test]
fn a_call_with_broken_or_cut_off_arguments_never_runs() {
    for protocol in PROTOCOLS {
        let broken =
            [Call("list_files", "{}"), Call("write_file", "{\"path\": \"made"), End(false)];
        let world = with_replies(protocol, &[&broken, &[WRITE, End(true)]]);
        let run = world.run(&["--yolo"]).exits(0);
        assert_eq!(run.outcomes(), ["ok", "failed", "failed"], "{protocol}");
        assert!(!world.has("made"), "{protocol}");
        assert_lacks(last_request(&world), "\"made");
    }
}

#[test]
fn an_error_frame_or_a_missing_end_drops_the_partial_call() {
    for protocol in PROTOCOLS {
        let world = with_replies(protocol, &[&[WRITE, Error], &[WRITE]]);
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
fn reasoning_is_sent_back_only_to_the_same_model_even_after_a_resume() {
    for protocol in PROTOCOLS {
        let world = with_replies(
            protocol,
            &[&[Thought, Text("Looking."), Call("list_files", "{}"), End(false)]],
        );
        assert_lacks(world.run(&[]).exits(0).stdout, "PRIVATE");
        world.run(&["-c"]).exits(0);
        world.run(&["-c", "--model", "test/other"]).exits(0);
        let requests = world.model.requests();
        let expected = match protocol {
            "anthropic" => json!([{"type": "thinking", "thinking": "PRIVATE thought", "signature": "SEALED"}, {"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "id:2", "name": "list_files", "input": {}}]).to_string(),
            "openai_responses" => r#""encrypted_content":"SEALED"},{"type":"message","id":"msg_1","phase":"commentary","content":[{"type":"output_text","text":"Looking."}]},{"type":"function_call","call_id":"id:2""#.into(),
            _ => r#""content":"Looking.","thinking":"PRIVATE thought""#.into(),
        };
        for request in &requests[1..3] {
            assert_has(request.to_string(), &expected);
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
    for world in
        PROTOCOLS.map(|protocol| with_replies(protocol, &[&step, &step])).into_iter().chain([chat])
    {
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

/// Runs one turn at high effort. Returns the request, its body and the run.
fn first_request(protocol: &str, flags: &[&str]) -> (http::Request, Value, world::Run) {
    let world = with_replies(protocol, &[]);
    let run = world.run(&[&["--effort", "high"], flags].concat()).exits(0);
    (world.model.site.requests().pop().unwrap(), world.model.requests().remove(0), run)
}

const OPUS: &[&str] = &["--model", "test/claude-opus-5"];

#[test]
fn each_protocol_has_its_own_endpoint() {
    let paths = PROTOCOLS.map(|protocol| first_request(protocol, &[]).0.target);
    assert_eq!(paths, ["/v1/messages", "/v1/responses", "/api/chat"]);
}

#[test]
fn anthropic_gets_the_key_only_in_its_own_header() {
    let (request, _, _) = first_request("anthropic", OPUS);
    assert_eq!(request.headers["x-api-key"], world::MODEL_KEY);
    assert_eq!(request.headers.get("authorization"), None);
}

#[test]
fn anthropic_is_asked_to_cache_the_prompt() {
    let (_, body, _) = first_request("anthropic", OPUS);
    assert_eq!(body["cache_control"]["type"], "ephemeral");
    assert_eq!(body["system"][0]["cache_control"]["type"], "ephemeral");
}

#[test]
fn effort_is_sent_in_the_form_that_the_protocol_and_model_take() {
    let body = |protocol, flags| first_request(protocol, flags).1;
    let adaptive = body("anthropic", OPUS);
    assert_eq!(adaptive["thinking"]["type"], "adaptive");
    assert_eq!(adaptive["output_config"]["effort"], "high");
    assert_eq!(
        body("anthropic", &[])["thinking"],
        json!({"type": "enabled", "budget_tokens": 16_000})
    );
    assert_eq!(body("openai_responses", &[])["reasoning"]["effort"], "high");
    assert_eq!(body("ollama", &[])["think"], "high");
}

#[test]
fn cached_tokens_are_counted_at_their_own_price() {
    // Of the input tokens, 100 are new, 800 are read from the cache and 100 are written to it.
    let (_, _, run) = first_request("anthropic", OPUS);
    assert_has(&run.stderr, "1,000 tokens in (800 cached), 10 out · $0.0010");
    let (_, _, run) = first_request("openai_responses", &[]);
    assert_eq!(run.json()["usage"]["cost_usd"], 0.001);
}

#[test]
fn the_responses_api_is_asked_to_return_reasoning_instead_of_storing_it() {
    let (_, body, _) = first_request("openai_responses", &[]);
    assert_eq!(body["store"], false);
    assert_eq!(body["include"], json!(["reasoning.encrypted_content"]));
}

#[test]
fn the_responses_api_gets_tool_schemas_that_are_not_strict() {
    let (_, body, _) = first_request("openai_responses", &[]);
    assert_eq!(body["tools"][0]["strict"], false);
}

#[test]
fn ollama_is_told_the_context_window() {
    let (_, body, _) = first_request("ollama", &[]);
    assert_eq!(body["options"]["num_ctx"], 32_768);
}

#[test]
fn an_image_is_sent_in_each_protocols_own_format() {
    for (protocol, form) in PROTOCOLS.into_iter().zip([
        r#""media_type":"image/gif","data":"R0lGODlh"#,
        r#""image_url":"data:image/gif;base64,R0lGODlh"#,
        r#""images":["R0lGODlh"#,
    ]) {
        let world =
            with_replies(protocol, &[&[Call("read_file", r#"{"path": "a.gif"}"#), End(false)]]);
        world.write("a.gif", "GIF89a").run(&[]).exits(0);
        assert_has(world.model.everything_sent(), form);
    }
}

#[test]
fn an_image_that_the_provider_rejected_does_not_stop_later_ones_from_being_sent() {
    let world = World::new([Step::Status(400, "", "no"), say("one"), say("two")]);
    let mut terminal =
        world.write("a.png", b"\x89PNG").write("b.png", b"\x89PNG and more").repl(&["see a.png"]);
    terminal.wait_for_turns(1);
    terminal.send("see b.png").wait_for_turns(2);
    let images = |request: &Value| request.to_string().matches("data:image/png").count();
    assert_eq!(Vec::from_iter(world.model.requests().iter().map(images)), [1, 0, 1]);
}
