//! What the system prompt tells the model, and that the start of a request never changes.

use crate::support::{servers::tool, *};

fn system_prompt(world: &World) -> String {
    world.model.last_messages()[0]["content"].as_str().unwrap().into()
}

#[test]
fn the_model_is_told_the_workspace_root_and_the_state_of_git() {
    let world = World::new([]).with_git();
    world.git(&["switch", "-qc", "topic"]).write(".git/MERGE_HEAD", "").write("inner/a", "");
    world.run(&["-C", "inner"]).exits(0);
    assert_has(system_prompt(&world), &format!("Workspace root: {}\n", world.work.display()));
    assert_has(system_prompt(&world), "Git: on branch topic, in the middle of a merge\n");
}

#[test]
fn the_model_is_told_what_runs_without_asking_and_what_is_withheld() {
    let world = World::new([]);
    world.run(&["--allow-host", "docs.test"]).exits(0);
    for fact in [
        "commands that change nothing. The rest is denied",
        "allow host docs.test",
        "withholds credentials",
    ] {
        assert_has(system_prompt(&world), fact);
    }
}

#[test]
fn what_has_changed_by_a_resume_is_added_to_the_conversation() {
    let world = World::new([]).with_git();
    world.write("AGENTS.md", "Use tabs.").run(&["--allow-host", "docs.test"]).exits(0);
    world.write("AGENTS.md", "Use spaces.").git(&["switch", "-qc", "topic"]).run(&["-c"]).exits(0);
    world.run(&["-c"]).exits(0);
    world.model.assert_requests_only_grow();
    let later = json!(world.model.last_messages()[1..]).to_string();
    for news in ["Use spaces.", "on branch topic", "has lapsed"] {
        assert_eq!(later.matches(news).count(), 1, "{news} in {later}");
    }
}

#[test]
fn a_headless_session_keeps_its_start_in_the_repl() {
    let world = World::new([]);
    world.run(&[]).exits(0);
    world.repl(&["-c", "more"]).wait_for_turns(1);
    world.model.assert_requests_only_grow();
}

fn with_a_tool_that_came_later(later_call: Step) -> World {
    let world = World::new([say("first"), later_call]);
    world.serve_live(json!({"tools": [tool("old", "Old.")]}), json!({}));
    world.run(&[]).exits(0);
    world.list(json!({"tools": [tool("new", "New.")]}));
    let shown = world.weir(&["mcp", "review", "t"]).exits(0).stdout;
    world
        .weir(&[
            "mcp",
            "review",
            "t",
            "--accept",
            shown.lines().find_map(|line| line.strip_prefix("digest: ")).unwrap(),
        ])
        .exits(0);
    world
}

#[test]
fn a_tool_that_comes_later_is_described_and_called_through_a_fixed_one() {
    let world = with_a_tool_that_came_later(call(
        "call_tool",
        json!({"name": "mcp_t_new", "arguments": "{\"a\": 1}"}),
    ));
    let report = world.run(&["-c", "--allow-tool", "mcp_t_new"]).exits(0).json();
    assert_eq!(
        (&report["calls"][0]["tool"], &report["calls"][0]["arguments"]),
        (&json!("mcp_t_new"), &json!({"a": 1}))
    );
    assert_eq!(world.mcp_tools(), ["t_old", "t_new"]);
    world.model.assert_requests_only_grow();
}

#[test]
fn a_deny_rule_applies_to_the_tool_behind_the_fixed_one() {
    let world = with_a_tool_that_came_later(call("call_tool", json!({"name": "mcp_t_new"})));
    assert_eq!(
        world.run(&["-c", "--yolo", "--deny-tool", "mcp_t_new"]).exits(3).outcomes(),
        ["refused"]
    );
}

#[test]
fn a_tool_that_the_user_disables_leaves_the_request() {
    let world = World::new([]);
    world.run(&[]).exits(0);
    world.configure(json!({"tools": {"disabled": ["web_fetch"]}})).run(&["-c"]).exits(0);
    assert!(!world.model.tool_names().contains(&"web_fetch".into()));
}

#[test]
fn tokens_that_leak_into_a_tools_name_are_ignored() {
    let names = ["list_files<|channel|>commentary", "functions.list_files", " list_files:0"];
    let world = World::new([calls(&names.map(|name| (name, json!({}))))]);
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok"; 3]);
}

#[test]
fn the_model_is_told_when_it_repeats_a_call_that_finds_nothing_new() {
    let world = World::new((0..4).map(|_| call("list_files", json!({}))));
    world.run(&[]).exits(0);
    let times_told =
        |request: &Value| request.to_string().matches("the same list_files call 3 times").count();
    assert_eq!(Vec::from_iter(world.model.requests().iter().map(times_told)), [0, 0, 0, 1, 1]);
}

#[test]
fn a_repeated_call_with_new_results_is_not_a_loop() {
    let world = World::new((0..4).map(|_| shell("date +%N")));
    world.run(&[]).exits(0);
    assert_lacks(world.model.everything_sent(), "You have made the same");
}
