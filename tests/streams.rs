//! Chat Completions streams as real model servers send them, including broken ones.

use crate::support::{model::frame, *};

fn fragment(call: Value) -> Value {
    json!({"tool_calls": [call]})
}

fn read_file_function(path: &str) -> Value {
    json!({"name": "read_file", "arguments": json!({"path": path}).to_string()})
}

fn touch_marker_fragment() -> Value {
    fragment(
        json!({"index": 0, "id": "x", "function": {"name": "run_shell", "arguments": r#"{"command": "touch marker"}"#}}),
    )
}

fn arguments(run: &world::Run) -> Vec<Value> {
    run.json()["calls"].as_array().unwrap().iter().map(|call| call["arguments"].clone()).collect()
}

#[test]
fn streams_captured_from_real_servers_are_understood() {
    let streams = [
        include_str!("wire/llama-chat-completions.sse"),
        include_str!("wire/ollama-chat-completions.sse"),
        include_str!("wire/ollama-chat-completions-parallel.sse"),
    ];
    let world = World::new(streams.map(|stream| Step::Stream(stream.into())));
    let run = world.write("calc.py", "def add(a, b): return a - b\n").run(&["--yolo"]).exits(0);
    assert_eq!(run.outcomes(), ["ok"; 4]);
    assert_eq!(arguments(&run)[0], json!({"command": "ls -l"}));
    assert_eq!(world.model.results()[2], "1\tdef add(a, b): return a + b\n");
    let usage = &run.json()["usage"];
    assert_eq!(
        [&usage["input_tokens"], &usage["output_tokens"]],
        [208 + 392 + 401 + 100, 33 + 50 + 87 + 7]
    );
}

#[test]
fn two_calls_stay_separate_however_they_are_numbered() {
    let half = |text: &str| json!({"arguments": text});
    let named = |text: &str| json!({"name": "read_file", "arguments": text});
    for fragments in [
        vec![
            json!({"index": 0, "id": "1", "function": read_file_function("a")}),
            json!({"index": 0, "id": "2", "function": read_file_function("b")}),
        ],
        vec![
            json!({"index": 0, "id": "1", "function": read_file_function("a")}),
            json!({"index": 1, "id": "1", "function": read_file_function("b")}),
        ],
        vec![
            json!({"index": 0, "function": read_file_function("a")}),
            json!({"index": 0, "function": read_file_function("b")}),
        ],
        vec![
            json!({"function": read_file_function("a")}),
            json!({"function": named("")}),
            json!({"function": half(r#"{"path":"b"}"#)}),
        ],
        vec![
            json!({"index": 0, "id": "1", "function": named(r#"{"path":"#)}),
            json!({"index": 1, "id": "2", "function": named(r#"{"path":"#)}),
            json!({"index": 0, "function": half(r#""a"}"#)}),
            json!({"index": 1, "id": "2", "function": named(r#""b"}"#)}),
        ],
    ] {
        let world = World::new([chunks(
            &fragments.iter().cloned().map(fragment).collect::<Vec<_>>(),
            "stop",
        )]);
        world.write("a", "A").write("b", "B").run(&[]).exits(0);
        assert_eq!(world.model.results(), ["1\tA", "1\tB"], "{fragments:?}");
        let messages = world.model.last_messages();
        let ids = [0, 1].map(|index| messages[2]["tool_calls"][index]["id"].as_str().unwrap());
        assert!(ids[0] != ids[1] && !ids.contains(&""), "{ids:?}");
        assert_eq!([3, 4].map(|index| messages[index]["tool_call_id"].as_str().unwrap()), ids);
    }
}

#[test]
fn arguments_may_be_empty_null_or_an_object() {
    let given = [json!(""), Value::Null, json!("null"), json!({"glob": "*"})];
    let call = |(index, arguments)| {
        fragment(
            json!({"index": index, "function": {"name": "list_files", "arguments": arguments}}),
        )
    };
    let run =
        World::new([chunks(&given.iter().enumerate().map(call).collect::<Vec<_>>(), "tool_calls")])
            .run(&[])
            .exits(0);
    assert_eq!(arguments(&run), [json!({}), json!({}), json!({}), json!({"glob": "*"})]);
    assert_eq!(run.outcomes(), ["ok"; 4]);
}

#[test]
fn a_call_with_broken_or_cut_off_arguments_never_runs() {
    let broken = fragment(
        json!({"index": 0, "id": "x", "function": {"name": "run_shell", "arguments": r#"{"command": "touch marker""#}}),
    );
    let world =
        World::new([chunks(&[broken], "tool_calls"), chunks(&[touch_marker_fragment()], "length")]);
    assert_eq!(world.run(&["--yolo"]).exits(0).outcomes(), ["failed"; 2]);
    assert!(!world.has("marker"));
    assert_has(&world.model.results()[0], "not valid JSON");
    assert_has(&world.model.results()[1], "cut off");
    assert_eq!(world.model.last_messages()[2]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn content_may_come_as_parts() {
    let parts = json!({"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]});
    assert_eq!(World::new([chunks(&[parts], "stop")]).weir(&["-p", "go"]).stdout, "ab\n");
}

#[test]
fn an_answer_cut_off_by_length_says_so() {
    let run = World::new([chunks(&[json!({"content": "First,"})], "length")])
        .weir(&["-p", "go"])
        .exits(4);
    assert_eq!(
        run.stdout,
        "First,\n\nStopped before the task was finished: the reply reached the model's length limit.\n"
    );
}

fn text_without_a_stop_reason(text: &str) -> Step {
    Step::Stream(frame(&json!({"content": text})) + "data: [DONE]\n\n")
}

#[test]
fn the_end_marker_is_enough_from_a_server_that_never_gives_a_stop_reason() {
    let world = World::new([text_without_a_stop_reason("fine")]);
    assert_eq!(world.weir(&["-p", "go"]).exits(0).stdout, "fine\n");
}

#[test]
fn a_missing_stop_reason_stops_the_turn_on_a_server_that_has_given_one() {
    let world = World::new([call("list_files", json!({})), text_without_a_stop_reason("First,")]);
    assert_has(&world.weir(&["-p", "go"]).exits(4).stdout, "without saying that it is complete");
}

#[test]
fn a_stream_that_fails_is_discarded_and_retried() {
    let start = frame(&json!({"content": "void"})) + &frame(&touch_marker_fragment());
    let error =
        format!("{start}data: {}\n\ndata: [DONE]\n\n", json!({"error": {"message": "overloaded"}}));
    let world = World::new([Step::Stream(error), Step::Stream(start), say("fine")]);
    let run = world.weir(&["-p", "--yolo", "go"]).exits(0);
    assert_eq!(run.stdout, "fine\n");
    assert!(!world.has("marker"));
    assert_has(&run.stderr, "ended in an error: overloaded; trying again");
    assert_has(&run.stderr, "ended before its reply did; trying again");
    assert_eq!(world.model.requests()[0], world.model.requests()[2]);
}

#[test]
fn a_busy_provider_is_retried_a_bounded_number_of_times() {
    let busy =
        |status| Step::Status(status, "retry-after: 0\r\n", r#"{"error": {"message": "busy"}}"#);
    assert_has(
        World::new([busy(429), busy(529)]).run(&[]).exits(0).stderr,
        "answered 529: busy; trying again in 0s",
    );
    let world = World::new((0..20).map(|_| busy(503)));
    assert_has(world.run(&[]).exits(1).stdout, "busy (tried 10 times)");
    assert_eq!(world.model.requests().len(), 10);
}

#[test]
fn an_error_that_a_retry_cannot_fix_is_reported_at_once() {
    for (step, message) in [
        (
            Step::Status(429, "", r#"{"error": {"message": "no", "code": "insufficient_quota"}}"#),
            "quota is spent",
        ),
        (Step::Status(429, "retry-after: 86400\r\n", ""), ", in 24h 0m."),
        (
            Step::Status(401, "", r#"{"error": {"message": "bad key model-key-0123456789"}}"#),
            "It comes from MODEL_KEY in the environment",
        ),
        (
            Step::Status(
                400,
                "",
                r#"{"error": {"code": "context_length_exceeded", "message": "long"}}"#,
            ),
            "The message is too long",
        ),
        (
            Step::Status(200, "content-type: text/html\r\n", "<h1>Welcome</h1>"),
            "Check the provider's `url` and `protocol`",
        ),
    ] {
        let world = World::new([step]);
        let run = world.run(&[]).exits(1);
        assert_has(&run.stderr, message);
        assert_lacks(run.stdout + &run.stderr, world::MODEL_KEY);
        assert_eq!(world.model.requests().len(), 1);
    }
}

#[test]
fn the_first_token_and_later_ones_have_separate_timeouts() {
    for (sent, limit) in
        [(String::new(), "first_token_timeout"), (frame(&json!({"content": "a"})), "idle_timeout")]
    {
        let world = World::new([Step::Stall(sent)]);
        let run =
            world.configure(json!({"providers": {"test": {limit: "200ms"}}})).run(&[]).exits(1);
        assert_has(&run.stderr, "for 0.2s");
        assert_has(&run.stderr, limit);
    }
}

#[test]
fn reasoning_and_signatures_are_sent_back_unchanged() {
    let signed = fragment(
        json!({"index": 0, "id": "1", "function": read_file_function("a"), "extra_content": {"google": {"thought_signature": "c2ln"}}}),
    );
    let world = World::new([chunks(
        &[json!({"reasoning_content": "let me "}), json!({"reasoning_content": "look"}), signed],
        "tool_calls",
    )]);
    assert_eq!(world.weir(&["-p", "go"]).exits(0).stdout, "done\n");
    let reply = &world.model.last_messages()[2];
    assert_eq!(reply["reasoning_content"], "let me look");
    assert_eq!(reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"], "c2ln");
}

#[test]
fn weir_warns_when_a_server_seems_to_drop_old_messages() {
    assert_lacks(World::new([]).run(&[]).stderr, "dropping");
    assert_has(
        World::new([]).piped(&["-p", "go"], "word ".repeat(10_000)).exits(0).stderr,
        "probably dropping old messages",
    );
}
