//! What each vendor's API needs that the others do not. Each is played by a server on loopback.

use crate::support::*;

/// Returns a world in which the provider `name` is the scripted model, and speaks `protocol`.
fn provider(name: &str, protocol: &str, script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    let entry = json!({"url": world.model.site.url("/v1"), "protocol": protocol});
    world.configure(json!({"providers": {name: entry}}));
    world
}

fn events(events: &[Value]) -> Step {
    Step::Stream(events.iter().map(|event| format!("data: {event}\n\n")).collect())
}

fn claude_replies(blocks: &[Value], stop: Value) -> Step {
    let start = |(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block});
    let end = [json!({"type": "message_delta", "delta": stop}), json!({"type": "message_stop"})];
    events(&Vec::from_iter(blocks.iter().enumerate().map(start).chain(end)))
}

fn claude_says_done() -> Step {
    claude_replies(&[json!({"type": "text", "text": "done"})], json!({"stop_reason": "end_turn"}))
}

fn gpt_replies(items: &[Value]) -> Step {
    let of_item = |item: &Value| {
        let text =
            json!({"type": "response.output_text.delta", "delta": item["content"][0]["text"]});
        [
            json!({"type": "response.output_item.added", "item": item}),
            text,
            json!({"type": "response.output_item.done", "item": item}),
        ]
    };
    events(&Vec::from_iter(
        items.iter().flat_map(of_item).chain([json!({"type": "response.completed"})]),
    ))
}

fn gpt_message(text: &str) -> Value {
    json!({"type": "message", "id": text, "role": "assistant", "status": "completed", "content": [{"type": "output_text", "text": text, "annotations": []}]})
}

/// Returns a reply that has `deltas` and then a call.
fn calling_after(deltas: &[Value]) -> Step {
    let call = json!({"tool_calls": [{"id": "c", "function": {"name": "list_files"}}]});
    chunks(&[deltas, &[call]].concat(), "tool_calls")
}

#[test]
fn a_claude_that_always_thinks_gets_the_lowest_effort_in_place_of_none() {
    let world = provider("anthropic", "anthropic", [claude_says_done()]);
    world.run(&["-m", "anthropic/claude-sonnet-5-6", "--effort", "none"]).exits(0);
    let request = &world.model.requests()[0];
    assert_eq!(
        json!([
            request["thinking"]["type"],
            request["output_config"]["effort"],
            request["max_tokens"]
        ]),
        json!(["adaptive", "low", 128_000])
    );
}

#[test]
fn claudes_notes_between_calls_are_shown_and_are_not_the_answer() {
    let blocks = [
        json!({"type": "thinking", "thinking": "Now I look at the files.", "signature": "s"}),
        json!({"type": "tool_use", "id": "c", "name": "list_files", "input": {}}),
    ];
    let world = provider(
        "anthropic",
        "anthropic",
        [claude_replies(&blocks, json!({"stop_reason": "tool_use"})), claude_says_done()],
    );
    let run = world.weir(&["-p", "-m", "anthropic/claude-sonnet-5-6", "go"]).exits(0);
    assert_eq!(
        (&*run.stdout, &world.model.requests()[0]["thinking"]["display"]),
        ("done\n", &json!("summarized"))
    );
    assert_has(run.stderr, "Now I look at the files.\n");
}

#[test]
fn claudes_explanation_of_a_refusal_is_shown() {
    let stop =
        json!({"stop_reason": "refusal", "stop_details": {"explanation": "It is about malware."}});
    let world = provider("anthropic", "anthropic", [claude_replies(&[], stop)]);
    assert_has(
        world.run(&["-m", "anthropic/claude-sonnet-5-6"]).exits(4).stdout,
        "It is about malware.",
    );
}

#[test]
fn a_gateway_that_rejects_anthropics_betas_gets_none() {
    let world = provider(
        "gateway",
        "anthropic",
        [Step::Status(400, "", "invalid beta flag"), claude_says_done()],
    );
    world.run(&["-m", "gateway/claude-sonnet-5-6"]).exits(0);
    assert_eq!(
        world.model.requests()[1]["thinking"],
        json!({"type": "adaptive", "display": "summarized"})
    );
}

#[test]
fn gpt_gets_an_effort_that_it_takes_even_if_none_was_chosen() {
    for (model, flags, effort) in [
        ("openai/gpt-5.4", &[][..], json!("medium")),
        ("openai/gpt-5.4", &["--effort", "max"], json!("xhigh")),
        ("openai/gpt-4.1", &["--effort", "high"], Value::Null),
    ] {
        let world = provider("openai", "openai_responses", [gpt_replies(&[gpt_message("done")])]);
        world.run(&[&["-m", model], flags].concat()).exits(0);
        assert_eq!(world.model.requests()[0]["reasoning"]["effort"], effort, "{model} {flags:?}");
    }
}

#[test]
fn gpt_gets_the_system_prompt_as_a_message_and_its_own_items_as_they_came() {
    let call = json!({"type": "function_call", "id": "fc_1", "status": "completed", "call_id": "c", "name": "list_files", "arguments": "{ \"path\": \".\" }"});
    let items = [
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}),
        gpt_message("one"),
        call,
    ];
    let world = provider(
        "openai",
        "openai_responses",
        [gpt_replies(&items), gpt_replies(&[gpt_message("two"), gpt_message("three")])],
    );
    assert_eq!(world.run(&["-m", "openai/gpt-6.2-sol"]).exits(0).json()["answer"], "two\n\nthree");
    let request = &world.model.requests()[1];
    assert_eq!(
        (&request["input"][0]["role"], &request["instructions"]),
        (&json!("developer"), &Value::Null)
    );
    assert_eq!(request["input"].as_array().unwrap()[2..5], items);
}

#[test]
fn gpt_is_offered_patches_in_place_of_edits() {
    let world = World::new([]);
    let editing_tools = |model| {
        world.run(&["-m", model]).exits(0);
        Vec::from_iter(
            world
                .model
                .tool_names()
                .into_iter()
                .filter(|name| name == "edit_file" || name == "apply_patch"),
        )
    };
    assert_eq!(
        [editing_tools("test/gpt-6.2-sol"), editing_tools("test/qwen3")],
        [["apply_patch"], ["edit_file"]]
    );
}

#[test]
fn openrouters_reasoning_goes_back_in_whole_blocks() {
    let fragment = |fields: Value| json!({"reasoning_details": [fields]});
    let reply = calling_after(&[
        fragment(json!({"type": "reasoning.text", "index": 0, "text": "one "})),
        fragment(json!({"type": "reasoning.text", "index": 0, "text": "two"})),
        fragment(json!({"type": "reasoning.text", "index": 0, "signature": "s"})),
        fragment(json!({"type": "reasoning.encrypted", "data": "x"})),
    ]);
    let world = provider("openrouter", "openai_chat", [reply]);
    world.run(&["-m", "openrouter/openrouter/auto"]).exits(0);
    let whole = json!([{"type": "reasoning.text", "index": 0, "text": "one two", "signature": "s"}, {"type": "reasoning.encrypted", "data": "x"}]);
    assert_eq!(world.model.last_messages()[2]["reasoning_details"], whole);
}

#[test]
fn caching_is_asked_for_wherever_the_model_may_be_claude() {
    for (name, model, marks) in [
        ("openrouter", "openrouter/auto", 1),
        ("openrouter", "~anthropic/latest", 1),
        ("gateway", "team-claude", 2),
        ("gateway", "qwen3", 0),
    ] {
        let world = provider(name, "openai_chat", []);
        world.run(&["-m", &format!("{name}/{model}")]).exits(0);
        assert_eq!(
            world.model.everything_sent().matches("cache_control").count(),
            marks,
            "{model}"
        );
    }
}

#[test]
fn geminis_thinking_counts_as_output() {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 400});
    let reply = events(&[
        json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "usage": usage}),
    ]);
    assert_eq!(World::new([reply]).run(&[]).exits(0).json()["usage"]["output_tokens"], 300);
}

#[test]
fn deepseek_gets_reasoning_content_with_another_models_replies() {
    let world = provider("deepseek", "openai_chat", []);
    world.run(&[]).exits(0);
    world.run(&["-c", "-m", "deepseek/deepseek-v4-pro"]).exits(0);
    assert_eq!(world.model.last_messages()[2]["reasoning_content"], "");
}

#[test]
fn deepseeks_thinking_is_turned_off_by_its_own_parameter() {
    let world = provider("deepseek", "openai_chat", []);
    world.run(&["-m", "deepseek/deepseek-v4-pro", "--effort", "none"]).exits(0);
    let request = &world.model.requests()[0];
    assert_eq!(
        (&request["thinking"]["type"], &request["reasoning_effort"]),
        (&json!("disabled"), &Value::Null)
    );
}

#[test]
fn mistral_gets_a_cache_key_and_its_thinking_back() {
    let thinking = |text| json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
    let reply = calling_after(&[
        json!({"content": [thinking("one ")]}),
        json!({"content": [thinking("two")]}),
    ]);
    let world = provider("mistral", "openai_chat", [reply]);
    let report = world.run(&["-m", "mistral/mistral-large-latest"]).exits(0).json();
    assert_eq!(world.model.requests()[0]["prompt_cache_key"], report["session"]);
    assert_eq!(world.model.last_messages()[2]["content"], json!([thinking("one two")]));
}

#[test]
fn groqs_usage_is_read_from_its_own_field() {
    let usage = json!({"usage": {"prompt_tokens": 9}});
    let reply = events(&[
        json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "x_groq": usage}),
    ]);
    assert_eq!(World::new([reply]).run(&[]).exits(0).json()["usage"]["input_tokens"], 9);
}

#[test]
fn groq_gets_an_output_limit() {
    let world = provider("groq", "openai_chat", []);
    world.run(&["-m", "groq/openai/gpt-oss-120b"]).exits(0);
    assert_eq!(world.model.requests()[0]["max_tokens"], 16_384);
}
