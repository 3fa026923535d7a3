//! Managing MCP servers and their tiers from inside the REPL.

use crate::support::{
    servers::{LOG, binary},
    terminal::*,
    *,
};

const CONFIG: &str = "../weir/config.yaml";

fn add_command(flags: &str) -> String {
    format!("/mcp add t {flags} -- '{}' odd none", binary().display())
}

/// Starts the REPL with a server whose tools are destructive, apart from what `risk` says.
fn with_tools(risk: Value, script: impl IntoIterator<Item = Step>) -> (World, Terminal) {
    let world = World::new(script);
    let tools = ["list_a", "list_b", "list.c", "drop"].map(|name| tool(name, ""));
    let terminal = world.serve_live(json!({"tools": tools}), json!({"risk": risk})).repl(&[]);
    terminal.wait_for("mcp 1/1");
    (world, terminal)
}

fn tiers(world: &World) -> Vec<Value> {
    let tools = world.weir(&["mcp", "tools", "--json"]).exits(0).json();
    tools.as_array().unwrap().iter().map(|tool| tool["risk"].clone()).collect()
}

#[test]
fn an_added_server_is_saved_and_can_be_called_in_the_same_conversation() {
    let world = World::new([say("first"), call("mcp_t_work", json!({}))]);
    let mut terminal = world.repl(&["hello"]);
    terminal.wait_for_turns(1);
    terminal
        .send(&add_command("--risk read_only -e 'NOTE=two words'"))
        .wait_for("t is connected, with 1 tool.");
    terminal.send("go").wait_for_turns(2);
    assert_has(&world.model.results()[0], "ran work");
    assert_has(world.read(CONFIG), "two words");
}

#[test]
fn a_credential_typed_after_add_is_in_neither_the_config_nor_the_history() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal
        .send("/help")
        .send(&add_command("-e API_TOKEN=hunter2hunter2"))
        .wait_for("t is connected");
    let history = world
        .state_files("projects")
        .into_iter()
        .find(|file| file.ends_with("history.jsonl"))
        .unwrap();
    assert_has(world.read(&history), "/help");
    assert_lacks(world.read(CONFIG) + &world.read(history), "hunter2");
}

#[test]
fn a_mistake_in_add_is_explained_and_saves_nothing() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    let config = world.read(CONFIG);
    terminal.send("/mcp add t -- no-such-program").wait_for("Nothing was added");
    terminal.send("/mcp add t -- 'open").wait_for("a quote is not closed");
    terminal.send("/mcp add t --rsik x").wait_for("'--rsik'");
    terminal.send(&add_command("--secret KEY")).wait_for("cannot read KEY without showing it");
    assert_eq!(world.read(CONFIG), config);
}

#[test]
fn add_does_not_replace_a_server_that_was_saved_after_the_session_began() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("Describe a task");
    world.serve(json!({"t": stdio(&world, ["odd", "paged"])}));
    terminal.send(&add_command("")).wait_for("there is already a server `t`");
}

#[test]
fn remove_asks_and_then_stops_the_server_and_drops_the_rules_that_allow_it() {
    let (world, mut terminal) = with_tools("destructive".into(), []);
    terminal
        .send("/policy allow mcp_t_list_a")
        .send("/policy allow mcp_t_list_b --save")
        .send("/policy deny mcp_t_drop");
    terminal.send("/mcp remove t").question("remove it?").press("y").wait_for("Removed t");
    wait_until("the server is gone", || !world.pids(LOG).into_iter().any(is_running));
    terminal.send("/policy rules").send("/mcp").wait_for("No MCP servers");
    let transcript = terminal.transcript();
    let rules = transcript.rsplit("› /policy rules").next().unwrap();
    assert!(rules.contains("deny tool mcp_t_drop") && !rules.contains("allow"), "{rules}");
    assert_lacks(world.read(CONFIG), "lists.json");
}

#[test]
fn a_servers_name_shows_its_tools_and_a_typo_gets_advice() {
    let (_world, mut terminal) = with_tools("destructive".into(), []);
    terminal.send("/mcp t").wait_for("mcp_t_list_a");
    terminal.send("/mcp relod").wait_for("did you mean `reload`?");
    terminal.send("/mcp import").wait_for("run `weir mcp import` in a shell");
}

#[test]
fn reload_says_how_each_new_connection_ended() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("Describe a task");
    world.serve(
        json!({"good": stdio(&world, ["odd", "paged"]), "bad": stdio(&world, ["odd", "crash"])}),
    );
    terminal.send("/mcp reload").wait_for("good is connected, with 3 tools.");
    terminal.wait_for("bad is skipped");
}

#[test]
fn a_pattern_sets_the_tier_of_matching_tools_for_the_session() {
    let (world, mut terminal) = with_tools(
        "destructive".into(),
        [call("mcp_t_list_b", json!({})), call("mcp_t_drop", json!({}))],
    );
    let config = world.read(CONFIG);
    terminal.send("/policy risk mcp_t_list_* read_only").wait_for("are read_only");
    terminal.send("go").question("mcp_t_drop");
    assert_has(&world.model.results()[0], "ran list_b");
    assert_eq!(world.read(CONFIG), config);
}

#[test]
fn a_pattern_is_saved_as_a_pattern_and_can_be_reset() {
    let (world, mut terminal) = with_tools("side_effecting".into(), []);
    terminal.send("/policy risk mcp_t_list_* read_only --save").wait_for("Saved to");
    assert_has(world.read(CONFIG), "list_*");
    assert_eq!(tiers(&world), ["read_only", "read_only", "read_only", "side_effecting"]);
    world.weir(&["policy", "risk", "mcp_t_list_*", "reset"]).exits(0);
    assert_eq!(tiers(&world), ["side_effecting"; 4]);
}

#[test]
fn a_pattern_for_a_whole_server_replaces_its_one_tier() {
    let (world, _terminal) = with_tools("read_only".into(), []);
    world.weir(&["policy", "risk", "mcp_t*", "side_effecting"]).exits(0);
    assert_eq!(tiers(&world), ["side_effecting"; 4]);
}

#[test]
fn a_pattern_names_the_tools_that_a_more_specific_entry_keeps() {
    let (_world, mut terminal) = with_tools(json!({"drop": "destructive"}), []);
    terminal
        .send("/policy risk mcp_t_* read_only")
        .wait_for("mcp_t_drop is destructive, because a more specific entry wins");
}

#[test]
fn a_pattern_that_matches_no_mcp_tool_is_refused() {
    let (_world, mut terminal) = with_tools("destructive".into(), []);
    terminal.send("/policy risk mcp_t_get_* read_only").wait_for("matches no MCP tool");
    terminal.send("/policy risk read_* destructive").wait_for("read_file is built in");
}
