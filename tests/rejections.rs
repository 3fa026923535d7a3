//! Requests that a server turns down, and replies that do not end as they should.

use crate::support::{http::respond, model::frame, *};

fn rejection(body: &'static str) -> Step {
    Step::Status(400, "", body)
}

fn listing() -> Step {
    call("list_files", json!({}))
}

#[test]
fn a_rejected_parameter_is_left_out_from_then_on() {
    let world = World::new([
        rejection(r#"{"detail": "Extra inputs are not permitted: stream_options"}"#),
        listing(),
    ]);
    assert_has(world.run(&[]).exits(0).stderr, "so weir now leaves out `stream_options`");
    let was_sent = |request: &Value| request["stream_options"].is_object();
    assert_eq!(Vec::from_iter(world.model.requests().iter().map(was_sent)), [true, false, false]);
}

#[test]
fn the_output_limit_is_renamed_or_lowered_as_the_server_asks() {
    for (status, complaint, name, limit) in [
        (
            400,
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.",
            "max_completion_tokens",
            16_000,
        ),
        (400, "max_tokens is not supported with gpt-5-2025-08-07", "max_completion_tokens", 16_000),
        (
            400,
            "max_tokens is too large. The maximum context length is 16384, and you sent 1300",
            "max_tokens",
            8000,
        ),
        (400, "max_tokens: 16000 > 8192, which is the most allowed", "max_tokens", 8192),
        (
            413,
            "Request too large on tokens per minute (TPM): Limit 8000, Requested 17500",
            "max_tokens",
            6500,
        ),
    ] {
        let world = World::new([Step::Status(status, "", complaint)]);
        world
            .configure(json!({"providers": {"test": {"max_output_tokens": 16_000}}}))
            .run(&[])
            .exits(0);
        assert_eq!(world.model.requests()[1][name], limit, "{complaint}");
    }
}

#[test]
fn messages_alternate_for_a_server_that_insists() {
    let world = World::new([listing(), rejection("Conversation roles must alternate")]);
    world.run(&["--max-steps", "1"]).exits(4);
    let roles =
        Vec::from_iter(world.model.last_messages().iter().map(|message| message["role"].clone()));
    assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "user"]);
}

#[test]
fn a_rejection_that_nothing_mends_is_shown_with_the_reason_from_behind_the_gateway() {
    let world = World::new([rejection(
        r#"{"error": {"message": "Provider returned error", "metadata": {"provider_name": "Acme", "raw": "{\"message\": \"only 64 tools\"}"}}}"#,
    )]);
    assert_has(world.run(&[]).exits(1).stderr, "Acme said: only 64 tools");
}

/// Returns a world in which the model reads three files, and its server answers any request of more
/// than `limit` bytes with `status` and words that say nothing of length.
fn outgrowing(status: u16, limit: usize) -> World {
    let work = std::sync::Arc::new(std::sync::Mutex::new(vec!["c", "b", "a"]));
    let world = World::new((0..30).map(move |_| {
        let work = work.clone();
        Step::then(move |request| match &request["tools"] {
            Value::Null if limit > 0 => say("notes"),
            _ if request.to_string().len() > limit.max(30_000)
                || limit == 0 && work.lock().unwrap().is_empty() =>
            {
                Step::Status(status, "", "Fehler 17")
            }
            _ => work
                .lock()
                .unwrap()
                .pop()
                .map_or(say("done"), |path| call("read_file", json!({"path": path}))),
        })
    }));
    for path in ["a", "b", "c"] {
        world.write(
            path,
            format!("This line of ordinary text is in the file {path}.\n").repeat(if limit > 0 {
                220
            } else {
                100
            }),
        );
    }
    world
}

#[test]
fn an_overflow_is_recognised_whatever_its_words_and_the_unseen_result_is_kept() {
    for status in [400, 413] {
        let world = outgrowing(status, 30_000);
        world.run(&[]).exits(0);
        assert_has(world.model.results().last().unwrap(), "in the file c.");
    }
}

#[test]
fn a_conversation_is_put_back_whole_if_shrinking_it_did_not_help() {
    let world = outgrowing(400, 0);
    world.run(&[]).exits(1);
    let rejected = world.model.requests().len();
    world.run(&["-c"]).exits(1);
    assert_has(world.model.requests()[rejected].to_string(), "in the file a.");
}

#[test]
fn a_provider_can_say_how_long_to_wait_and_whether_to_retry() {
    let world = World::new([
        Step::Status(429, "retry-after-ms: 100\r\nretry-after: 9999\r\n", ""),
        Step::Status(429, "", r#"[{"error": {"details": [{"retryDelay": "0.2s"}]}}]"#),
        Step::Status(400, "x-should-retry: true\r\nretry-after: 0\r\n", ""),
        Step::Status(529, "x-should-retry: false\r\n", ""),
    ]);
    let stderr = world.run(&[]).exits(1).stderr;
    assert!(stderr.contains("again in 0.1s") && stderr.contains("again in 0.2s"), "{stderr}");
    assert_eq!(world.model.requests().len(), 4);
}

#[test]
fn at_a_limit_on_usage_weir_says_when_it_lifts_and_offers_to_wait() {
    let world = World::new([Step::Status(429, "", r#"{"error": {"resets_in_seconds": 9000}}"#)]);
    world.repl(&["go"]).question(", in 2h 30m").press("y").wait_for("trying again in 2h 30m");
}

#[test]
fn a_plans_limit_with_no_time_is_not_retried_unasked() {
    let world = World::new([Step::Status(
        429,
        "",
        r#"{"error": {"code": "subscription_sharing_usage_limit_exceeded"}}"#,
    )]);
    assert_has(world.run(&[]).exits(1).stderr, "does not say when the limit lifts");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_call_that_the_server_could_not_parse_is_asked_for_again() {
    World::new([rejection(r#"{"error": {"message": "Adjust your prompt", "code": "tool_use_failed", "failed_generation": "reduce(insufficient balance)"}}"#)]).run(&[]).exits(0);
}

#[test]
fn a_policy_violation_in_a_stream_is_not_sent_again() {
    let world = World::new([Step::Stream(
        "data: {\"error\": {\"code\": \"misalignment_policy_violation\"}}\n\n".into(),
    )]);
    world.run(&[]).exits(1);
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn an_empty_reply_is_followed_by_a_request_to_go_on() {
    let world = World::new([say(" "), say("<think>hm</think>"), say("<think>5?</think>\n\n4")]);
    assert_eq!(world.weir(&["-p", "go"]).exits(0).stdout, "4\n");
}

#[test]
fn replies_that_stay_empty_fail_the_turn() {
    assert_has(
        World::new([say(""), say(""), say("")]).run(&[]).exits(1).stderr,
        "was empty 3 times",
    );
}

#[test]
fn a_reply_that_ends_oddly_is_not_an_answer() {
    for reason in ["abort", "", "tool_calls", "model_context_window_exceeded"] {
        let world = World::new([chunks(&[json!({"content": "The first step is"})], reason)]);
        assert_eq!(world.run(&[]).exits(4).json()["status"], "stopped", "{reason}");
    }
}

#[test]
fn a_declined_reply_runs_nothing_and_its_turn_is_taken_back() {
    let touch = json!({"tool_calls": [{"function": {"name": "run_shell", "arguments": {"command": "touch made"}}}]});
    let world = World::new([
        say("first answer"),
        shell("touch before"),
        chunks(&[touch.clone(), touch], "content_filter"),
    ]);
    world.run(&[]).exits(0);
    assert_has(
        world.weir(&["-c", "-p", "--yolo", "a bad request"]).exits(4).stdout,
        "declined to go on",
    );
    world.run(&["-c"]).exits(0);
    let sent = json!(world.model.last_messages()).to_string();
    assert!(!world.has("made") && !sent.contains("a bad request"), "{sent}");
    assert!(sent.contains("first answer") && sent.contains("Its changes remain: before"), "{sent}");
}

#[test]
fn a_declined_compaction_keeps_the_conversation() {
    let world = World::new([say("first answer"), chunks(&[], "content_filter")]);
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for_turns(1);
    terminal.send("/compact").wait_for("was not compacted");
    terminal.send("more").wait_for_turns(2);
    assert_eq!(world.model.last_messages()[2]["content"], "first answer");
}

#[test]
fn keep_alives_do_not_defeat_the_timeouts() {
    for (start, limit) in
        [(String::new(), "first_token_timeout"), (frame(&json!({"content": "a"})), "idle_timeout")]
    {
        let site = Site::new(move |_, socket| {
            respond(socket, 200, "content-type: text/event-stream\r\n", &start);
            let keep_alives =
                format!(": ping\n\n{}", frame(&json!({"role": "assistant", "content": ""})));
            while std::io::Write::write_all(socket, keep_alives.as_bytes()).is_ok() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let world = World::new([]);
        world.configure(json!({"providers": {"slow": {"url": site.url("/v1"), limit: "300ms"}}}));
        assert_has(world.run(&["-m", "slow/m"]).exits(1).stderr, limit);
    }
}

#[test]
fn a_server_that_is_never_satisfied_gets_only_a_few_requests() {
    let world = World::new((0..99).map(|_| Step::Status(413, "", "Limit 8000, Requested 8020")));
    world
        .configure(json!({"providers": {"test": {"max_output_tokens": 16_000}}}))
        .run(&[])
        .exits(1);
    assert_eq!(world.model.requests().len(), 7);
}

#[test]
fn one_unexplained_rejection_does_not_shrink_the_conversation() {
    let world = World::new([
        call("read_file", json!({"path": "a"})),
        listing(),
        rejection("upstream hiccup"),
    ]);
    world.write("a", "This is a line of ordinary text.\n".repeat(600)).run(&[]).exits(0);
    let requests = world.model.requests();
    assert_eq!((requests.len(), &requests[2]), (4, &requests[3]));
}

#[test]
fn a_refusal_in_its_own_field_is_not_an_answer() {
    let world = World::new([chunks(&[json!({"refusal": "I cannot help."})], "stop")]);
    assert_has(world.run(&[]).exits(4).stdout, "declined to go on: I cannot help.");
}

#[test]
fn an_empty_summary_does_not_replace_the_conversation() {
    let world = World::new([say("first answer"), say("")]);
    world.run(&[]).exits(0);
    world.repl(&["-c"]).send("/compact").wait_for("not compacted: the model wrote no summary");
}

#[test]
fn an_output_limit_that_was_lowered_to_fit_goes_back_up_once_the_conversation_is_shorter() {
    let world = World::new([
        say(&"word ".repeat(500)),
        rejection("input length and max_tokens exceed context limit"),
    ]);
    world.configure(json!({"providers": {"test": {"max_output_tokens": 16_000}}}));
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for_turns(1);
    terminal.send("more").wait_for_turns(2);
    terminal.send("/clear").send("anew");
    wait_until("the next request", || world.model.requests().len() == 4);
    let limits =
        Vec::from_iter(world.model.requests().iter().map(|request| request["max_tokens"].clone()));
    assert_eq!(limits, [16_000, 16_000, 8000, 16_000]);
}
