//! The flags that are meant for scripts.

use crate::support::*;

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}"#;

#[test]
fn an_answer_that_does_not_match_the_schema_is_asked_for_again() {
    let world =
        World::new([say("It is 4."), say(r#"{"n": "4"}"#), say("```json\n{\"n\": 4}\n```")]);
    let run =
        world.write("s.json", SCHEMA).weir(&["-p", "--output-schema", "s.json", "go"]).exits(0);
    assert_eq!(run.stdout, "{\"n\":4}\n");
    assert_has(world.model.everything_sent(), "n: want integer, but got string");
}

#[test]
fn the_json_result_has_the_answer_as_a_value() {
    let world = World::new([say(r#"{"n": 4}"#)]);
    let report = world.write("s.json", SCHEMA).run(&["--output-schema", "s.json"]).exits(0).json();
    assert_eq!(report["output"], json!({"n": 4}));
}

#[test]
fn an_answer_that_never_matches_the_schema_fails_and_prints_nothing() {
    let world = World::new([]);
    let run =
        world.write("s.json", SCHEMA).weir(&["-p", "--output-schema", "s.json", "go"]).exits(1);
    assert_eq!((&*run.stdout, world.model.requests().len()), ("", 4));
}

#[test]
fn a_schema_that_would_check_nothing_is_refused() {
    let world = World::new([]);
    let run = world.write("s.json", r#"{"type": "objekt"}"#).run(&["--output-schema", "s.json"]);
    assert_has(run.exits(2).stderr, "is not a valid JSON Schema");
}

#[test]
fn text_can_be_added_to_the_system_prompt() {
    let world = World::new([]);
    world.run(&["--append-system-prompt", "- Answer in French."]).exits(0);
    assert_has(
        world.model.last_messages()[0]["content"].as_str().unwrap(),
        "\n- Answer in French.\n",
    );
}

#[test]
fn a_denied_tool_is_refused_even_with_yolo() {
    let world = World::new([shell("touch made")]);
    assert_eq!(world.run(&["--yolo", "--deny-tool", "run_*"]).exits(3).outcomes(), ["refused"]);
}

#[test]
fn servers_can_be_given_in_a_file() {
    let world = World::new([call("mcp_x_echo", json!({"text": "hi"}))]);
    let servers = json!({"mcpServers": {"x": servers::stdio(&world, ["stdio", "old"])}});
    let flags = ["--mcp-config", "servers.json", "--allow-tool", "mcp_x_echo"];
    assert_eq!(
        world.write("servers.json", servers.to_string()).run(&flags).exits(0).outcomes(),
        ["ok"]
    );
}

#[test]
fn the_model_cannot_change_a_file_of_servers() {
    let world = World::new([call("write_file", json!({"path": "servers.json", "content": ""}))]);
    let run = world.write("servers.json", r#"{"mcpServers": {}}"#).run(&[
        "--yolo",
        "--mcp-config",
        "servers.json",
    ]);
    assert_eq!(run.exits(3).outcomes(), ["refused"]);
}

#[test]
fn a_prompt_may_start_with_a_dash() {
    for prompt in ["- fix a\n- fix b", "--verbose is broken", "-p does nothing"] {
        let world = World::new([]);
        world.weir(&["-p", prompt, "--json"]).exits(0);
        assert_eq!(world.model.last_messages()[1]["content"], prompt);
    }
}

#[test]
fn a_misspelt_flag_is_not_taken_for_a_prompt() {
    World::new([]).weir(&["-p", "--jsn"]).exits(2);
}

fn listing_forever() -> World {
    World::new((0..9).map(|number| call("list_files", json!({"glob": format!("*.{number}")}))))
}

#[test]
fn a_run_stops_once_it_has_spent_its_budget() {
    let world = listing_forever();
    // Each reply has 100 input tokens, and so costs ten cents.
    world.configure(json!({"providers": {"test": {"price": {"input": 1000, "output": 0}}}}));
    assert_has(world.run(&["--budget", "0.25"]).exits(4).stdout, "spent its budget of $0.25");
    assert_eq!(world.model.requests().len(), 3);
}

#[test]
fn a_budget_stops_a_run_whose_cost_is_not_known() {
    let world = listing_forever();
    assert_has(world.run(&["--budget", "5"]).exits(4).stdout, "set the provider's `price`");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_failed_attempt_counts_towards_the_budget() {
    let broken = Step::Stream("data: {\"usage\": {\"prompt_tokens\": 5000}}\n\n".into());
    let world = World::new([broken, call("list_files", json!({}))]);
    world.configure(json!({"providers": {"test": {"price": {"input": 1000, "output": 0}}}}));
    assert_eq!(world.run(&["--budget", "1"]).exits(4).json()["usage"]["input_tokens"], 5100);
}
