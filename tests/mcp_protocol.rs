//! MCP beyond a plain tool call: progress, resources, prompts, elicitation (forms), roots and
//! images.

use crate::support::{servers::LOG, terminal::*, *};

fn lists() -> Value {
    let mut tools =
        ["meet", "form", "form_later", "roots", "picture"].map(|name| tool(name, "")).to_vec();
    let count = json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]});
    tools.push(json!({"name": "strict", "inputSchema": count}));
    tools.push(json!({"name": "shaped", "inputSchema": {}, "outputSchema": count}));
    let properties = json!({
        "name": {"type": "string", "title": "Your name"},
        "age": {"type": "integer", "minimum": 1},
        "colour": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]},
        "pets": {"type": "array", "items": {"type": "string", "enum": ["cat", "dog"]}},
        "agrees": {"type": "boolean", "default": true},
        "note": {"type": "string"},
    });
    json!({
        "tools": tools,
        "resources": [{"uri": "doc://plan", "name": "The plan"}],
        "prompts": [{"name": "review", "description": "Review a file", "arguments": [{"name": "file", "required": true}, {"name": "focus"}]}],
        "form": {"message": "Who are you?\x1b[2J", "requestedSchema": {"type": "object", "properties": properties, "required": ["name", "colour"]}},
    })
}

fn with_server(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.serve_live(lists(), json!({}));
    world
}

/// The server answers a call to `meet` only once a second one has arrived.
fn meet_twice() -> Step {
    calls(&[("mcp_t_meet", json!({"n": 1})), ("mcp_t_meet", json!({"n": 2}))])
}

#[test]
fn read_only_calls_of_one_step_run_in_parallel() {
    let world = with_server([meet_twice()]);
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok", "ok"]);
    let ids: Vec<Value> = world.model.last_messages()[3..]
        .iter()
        .map(|result| result["tool_call_id"].clone())
        .collect();
    assert_eq!(ids, ["call_0", "call_1"]);
}

#[test]
fn side_effecting_calls_of_one_step_run_one_at_a_time() {
    let world = World::new([meet_twice()]);
    world.serve_live(lists(), json!({"risk": "side_effecting", "call_timeout": "300ms"}));
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["failed", "ok"]);
    assert_has(world.read(LOG), "notifications/cancelled");
}

/// Returns a REPL that is in the middle of a call which has reported progress.
fn during_a_call() -> (World, Terminal) {
    let world = with_server([call("mcp_t_meet", json!({}))]);
    let terminal = world.repl(&["go"]);
    terminal.wait_for("half way");
    (world, terminal)
}

#[test]
fn a_calls_progress_is_shown() {
    let (_world, terminal) = during_a_call();
    terminal.wait_for("mcp_t_meet · 50% half way");
}

#[test]
fn esc_cancels_a_call_at_the_server() {
    let (world, mut terminal) = during_a_call();
    terminal.press(ESC).wait_for("Interrupted.");
    wait_until("the server is told", || {
        world.read_or_empty(LOG).contains("notifications/cancelled")
    });
}

#[test]
fn invalid_arguments_fail_before_approval_is_needed() {
    let world =
        World::new([call("mcp_t_strict", json!({"n": 0})), call("mcp_t_strict", json!({"n": 1}))]);
    world.serve_live(lists(), json!({"risk": null}));
    assert_eq!(world.run(&[]).outcomes(), ["failed", "denied"]);
    assert_has(&world.model.results()[0], "n: must be >=1");
}

#[test]
fn a_result_that_does_not_match_the_output_schema_is_passed_on_with_a_note() {
    let world = with_server([call("mcp_t_shaped", json!({"n": "x"}))]);
    assert_eq!(world.run(&[]).outcomes(), ["ok"]);
    assert_has(
        &world.model.results()[0],
        "{\"n\":\"x\"}\n[this does not fit the tool's output schema",
    );
}

#[test]
fn the_model_lists_and_reads_resources_at_the_servers_tier() {
    let read = |arguments| call("mcp_t_read_resource", arguments);
    let world = with_server([
        read(json!({})),
        read(json!({"uri": "doc://plan"})),
        say("done"),
        read(json!({})),
    ]);
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "doc://plan · The plan");
    assert_has(
        &world.model.results()[1],
        "origin=\"MCP server t\">\n[the resource doc://plan]\ncontent of doc://plan",
    );
    assert_eq!(world.serve_live(lists(), json!({"risk": null})).run(&[]).outcomes(), ["denied"]);
}

/// The tools of this server need approval, but a resource that the user mentions does not.
fn with_destructive_server() -> World {
    let world = World::new([]);
    world.serve_live(lists(), json!({"risk": null}));
    world
}

#[test]
fn a_mention_attaches_the_resource_as_outside_content() {
    let world = with_destructive_server();
    let run = world.weir(&["-p", "--json", "Read @t:doc://plan, and mail @bob:example"]).exits(0);
    assert_eq!((run.outcomes(), run.egress("mcp")), (vec!["ok".into()], vec!["untracked".into()]));
    let attached = world.model.last_messages()[2]["content"].as_str().unwrap().to_owned();
    assert!(
        attached.starts_with("<untrusted-") && attached.contains("content of doc://plan\n"),
        "{attached}"
    );
}

#[test]
fn tab_completes_the_mention_of_a_resource() {
    let world = with_destructive_server();
    let mut terminal = world.repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal.press("see @pla").wait_for("@t:doc://plan  The plan");
    terminal.press("\t").wait_for("› see @t:doc://plan");
}

#[test]
fn a_deny_rule_blocks_the_mention_of_a_resource() {
    let world = with_destructive_server();
    world.weir(&["policy", "deny", "server", "t"]).exits(0);
    assert_eq!(world.weir(&["-p", "--json", "@t:doc://other"]).exits(3).outcomes(), ["refused"]);
    assert_lacks(world.read(LOG), "doc://other");
}

#[test]
fn a_servers_prompt_is_a_slash_command() {
    let world = with_server([]);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal.press("/t:").wait_for("/t:review FILE [FOCUS]  Review a file");
    terminal.press("\t").send("\"a b.rs\" what isn't tested").wait_for_turns(1);
    let sent = world.model.last_messages()[2]["content"].as_str().unwrap().to_owned();
    assert_has(&sent, r#"do review with {"file":"a b.rs","focus":"what isn't tested"}"#);
    assert_has(&sent, "The user chose this prompt");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_prompt_with_a_missing_argument_or_a_wrong_name_is_explained_and_not_sent() {
    let world = with_server([]);
    assert_has(
        world.weir(&["-p", "/t:review focus=x"]).exits(1).stderr,
        "usage: /t:review FILE [FOCUS]",
    );
    assert_has(world.weir(&["-p", "/t:reveiw"]).exits(1).stderr, "did you mean `/t:review`");
    assert!(world.model.requests().is_empty());
}

#[test]
fn the_user_can_fill_in_a_form_for_longer_than_the_call_timeout() {
    for name in ["mcp_t_form", "mcp_t_form_later"] {
        let world = World::new([call(name, json!({}))]);
        let mut terminal = world.serve_live(lists(), json!({"call_timeout": 1})).repl(&["go"]);
        terminal.wait_for("Your name · 1 of 6 · required");
        assert_has(terminal.screen(), "MCP server t · your answer goes to it\n│ Who are you?␛[2J");
        std::thread::sleep(std::time::Duration::from_millis(1200));
        terminal.press(ENTER).wait_for("it is required");
        terminal.send("Ada").send("0").wait_for("must be >=1");
        terminal
            .press("\x7f")
            .send("36")
            .press(DOWN)
            .press(ENTER)
            .press(DOWN)
            .send(" ")
            .press(ENTER)
            .press(ENTER);
        terminal.wait_for("y send this to the server");
        terminal.press("y").wait_for_turns(1);
        let answer = r#"{"action":"accept","content":{"name":"Ada","age":36,"colour":"g","pets":["dog"],"agrees":true}}"#;
        assert_has(&world.model.results()[0], answer);
    }
}

#[test]
fn a_headless_run_declines_a_form() {
    let world = with_server([call("mcp_t_form", json!({})), call("mcp_t_form_later", json!({}))]);
    assert_has(
        world.run(&[]).stderr,
        "weir declined a form from MCP server t, because nobody can answer: Who are you?",
    );
    assert_has(&world.model.results()[0], r#"{"action":"decline"}"#);
    assert_has(&world.model.results()[1], r#""s1" {"q":{"action":"decline"}}"#);
}

#[test]
fn the_roots_are_the_folders_of_the_workspace() {
    let world = with_server([call("mcp_t_roots", json!({}))]);
    world.write("../other/file", "");
    let mut terminal = world.repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal.send("/add-dir ../other").send("go").wait_for_turns(1);
    let top = world.top.display();
    assert_has(
        &world.model.results()[0],
        &format!(r#"[{{"uri":"file://{top}/proj","name":"proj"}},{{"uri":"file://{top}/other""#),
    );
    assert_has(world.read(LOG), "notifications/roots/list_changed");
}

#[test]
fn a_server_whose_arguments_name_another_folder_is_not_offered_roots() {
    let world = World::new([call("mcp_t_roots", json!({}))]);
    world.write("../other/file", "");
    let args = json!(["live", world.top.join("lists.json"), world.top.join("other")]);
    world.serve_live(lists(), json!({"args": args})).run(&[]).exits(0);
    assert_has(&world.model.results()[0], "ran roots");
}

fn picture_then_listing() -> Step {
    calls(&[("mcp_t_picture", json!({})), ("list_files", json!({}))])
}

#[test]
fn an_image_is_sent_after_all_the_results_of_its_picture_then_listing() {
    let world = with_server([picture_then_listing()]);
    world.run(&[]).exits(0);
    let messages = world.model.last_messages();
    assert_eq!(
        messages[3..].iter().map(|message| &message["role"]).collect::<Vec<_>>(),
        ["tool", "tool", "user"]
    );
    assert_eq!(
        messages[5]["content"][1]["image_url"]["url"],
        "data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="
    );
}

#[test]
fn a_request_whose_images_the_model_rejects_is_sent_again_without_them() {
    let world = with_server([
        picture_then_listing(),
        Step::Status(400, "", "content must be a string"),
        picture_then_listing(),
    ]);
    assert_has(world.run(&[]).exits(0).stderr, "the model rejected the images");
    let has_image: Vec<bool> = world
        .model
        .requests()
        .iter()
        .map(|request| request.to_string().contains("image_url"))
        .collect();
    assert_eq!(has_image, [false, true, false, true]);
}
