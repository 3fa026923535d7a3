//! The protocol beyond a plain call: progress, resources, prompts, forms, roots and images.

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

fn served(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.serve_live(lists(), json!({}));
    world
}

#[test]
fn read_only_calls_of_one_step_run_side_by_side_and_others_do_not() {
    let twice = || calls(&[("mcp_t_meet", json!({"n": 1})), ("mcp_t_meet", json!({"n": 2}))]);
    let world = served([twice()]);
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok", "ok"]);
    let ids: Vec<Value> = world.model.last_messages()[3..]
        .iter()
        .map(|result| result["tool_call_id"].clone())
        .collect();
    assert_eq!(ids, ["call_0", "call_1"]);

    let world = World::new([twice()]);
    world.serve_live(lists(), json!({"risk": "side_effecting", "call_timeout": "300ms"}));
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["failed", "ok"]);
    assert_has(world.read(LOG), "notifications/cancelled");
}

#[test]
fn progress_is_on_screen_and_esc_cancels_the_call_at_the_server() {
    let world = served([call("mcp_t_meet", json!({}))]);
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for("mcp_t_meet · 50% half way");
    terminal.press(ESC).wait_for("Interrupted.");
    wait_until("the server is told", || {
        world.read_or_empty(LOG).contains("notifications/cancelled")
    });
}

#[test]
fn arguments_are_checked_before_anyone_is_asked_and_results_after() {
    let world = World::new([
        call("mcp_t_strict", json!({"n": 0})),
        call("mcp_t_strict", json!({"n": 1})),
        call("mcp_t_shaped", json!({"n": "x"})),
    ]);
    world.serve_live(lists(), json!({"risk": {"shaped": "read_only"}}));
    assert_eq!(world.run(&[]).outcomes(), ["failed", "denied", "ok"]);
    assert_has(&world.model.results()[0], "n: must be >=1");
    assert_has(
        &world.model.results()[2],
        "{\"n\":\"x\"}\n[this does not fit the tool's output schema",
    );
}

#[test]
fn the_model_lists_and_reads_resources_at_the_servers_tier() {
    let read = |arguments| call("mcp_t_read_resource", arguments);
    let world =
        served([read(json!({})), read(json!({"uri": "doc://plan"})), say("done"), read(json!({}))]);
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "doc://plan · The plan");
    assert_has(
        &world.model.results()[1],
        "origin=\"MCP server t\">\n[the resource doc://plan]\ncontent of doc://plan",
    );
    assert_eq!(world.serve_live(lists(), json!({"risk": null})).run(&[]).outcomes(), ["denied"]);
}

#[test]
fn a_mention_attaches_the_resource_as_outside_content() {
    let world = World::new([]);
    world.serve_live(lists(), json!({"risk": null}));
    let run = world.weir(&["-p", "--json", "Read @t:doc://plan, and mail @bob:example"]).exits(0);
    assert_eq!((run.outcomes(), run.egress("mcp")), (vec!["ok".into()], vec!["untracked".into()]));
    let attached = world.model.last_messages()[2]["content"].as_str().unwrap().to_owned();
    assert!(
        attached.starts_with("<untrusted-") && attached.contains("content of doc://plan\n"),
        "{attached}"
    );

    let mut terminal = world.repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal.press("see @pla").wait_for("@t:doc://plan  The plan");
    terminal.press("\t").wait_for("› see @t:doc://plan");

    world.weir(&["policy", "deny", "server", "t"]).exits(0);
    assert_eq!(world.weir(&["-p", "--json", "@t:doc://other"]).exits(3).outcomes(), ["refused"]);
    assert_lacks(world.read(LOG), "doc://other");
}

#[test]
fn a_prompt_is_a_slash_command() {
    let world = served([]);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal.press("/t").wait_for("/t:review FILE [FOCUS]  Review a file");
    terminal.press("\t").send("\"a b.rs\" what isn't tested").wait_for_turns(1);
    let sent = world.model.last_messages()[2]["content"].as_str().unwrap().to_owned();
    assert_has(&sent, r#"do review with {"file":"a b.rs","focus":"what isn't tested"}"#);
    assert_has(&sent, "The user chose this prompt");

    assert_has(
        world.weir(&["-p", "/t:review focus=x"]).exits(1).stderr,
        "usage: /t:review FILE [FOCUS]",
    );
    assert_has(world.weir(&["-p", "/t:reveiw"]).exits(1).stderr, "did you mean `/t:review`");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_form_names_its_server_checks_each_field_and_outlasts_the_call_timeout() {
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
fn with_nobody_there_a_form_is_declined() {
    let world = served([call("mcp_t_form", json!({})), call("mcp_t_form_later", json!({}))]);
    assert_has(
        world.run(&[]).stderr,
        "MCP server t was declined, since nobody is here to answer: Who are you?",
    );
    assert_has(&world.model.results()[0], r#"{"action":"decline"}"#);
    assert_has(&world.model.results()[1], r#""s1" {"q":{"action":"decline"}}"#);
}

#[test]
fn the_roots_are_the_workspace_unless_the_server_was_given_another_folder() {
    let roots = || call("mcp_t_roots", json!({}));
    let world = served([roots(), say("done"), roots()]);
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

    let args = json!(["live", world.top.join("lists.json"), world.top.join("other")]);
    world.serve_live(lists(), json!({"args": args})).run(&[]).exits(0);
    assert_has(&world.model.results()[0], "ran roots");
}

#[test]
fn an_image_follows_the_results_of_its_step_and_a_model_that_refuses_it_is_only_told() {
    let step = || calls(&[("mcp_t_picture", json!({})), ("list_files", json!({}))]);
    let world = served([step()]);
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

    let world = served([step(), Step::Status(400, "", "content must be a string"), step()]);
    assert_has(world.run(&[]).exits(0).stderr, "the model did not take the images");
    let has_image: Vec<bool> = world
        .model
        .requests()
        .iter()
        .map(|request| request.to_string().contains("image_url"))
        .collect();
    assert_eq!(has_image, [false, true, false, true]);
}
