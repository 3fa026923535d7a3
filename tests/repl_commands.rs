//! Slash commands.

use crate::support::{
    servers::{LOG, with},
    terminal::*,
    *,
};

const CONFIG: &str = "../weir/config.yaml";

#[test]
fn a_slow_server_holds_up_neither_the_prompt_nor_a_turn_and_mcp_shows_each_state() {
    let world = World::new([]);
    let good = stdio(&world, ["stdio", "old"]);
    let slow = with(stdio(&world, ["odd", "silent"]), "connect_timeout", 600);
    let mut terminal = world.serve(json!({"good": good, "slow": slow, "off": with(good.clone(), "enabled", false), "bad": stdio(&world, ["odd", "crash"])})).repl(&[]);
    terminal.wait_for("DATABASE is not reachable");
    terminal.wait_for("mcp 1/3…");
    terminal.send("go").wait_for_turns(1);
    terminal.send("/mcp").wait_for("● bad down");
    for line in [
        "● good connected · stdio · unconfined · MCP 2025-11-25 · synced",
        "mcp_good_echo         read_only  hints: read-only",
        "● slow connecting",
        "● off disabled",
    ] {
        assert_has(terminal.transcript(), line);
    }
    terminal.send("/quit").exit_code();
    wait_until("the servers are gone", || !world.pids(LOG).into_iter().any(is_running));
}

#[test]
fn reload_applies_an_edit_keeps_what_is_unchanged_and_ignores_a_broken_one() {
    let world = World::new([]);
    let entry = stdio(&world, ["odd", "none"]);
    let mut terminal = world.serve(json!({"kept": entry})).repl(&[]);
    terminal.wait_for("mcp 1/1");
    world.serve(json!({"kept": entry, "added": entry}));
    terminal.send("/mcp reload").wait_for("mcp 2/2");
    let pids = world.pids(LOG);
    assert_eq!(pids.len(), 2);

    world.write(CONFIG, "mcp: {server: {}}");
    terminal.send("/mcp reload").wait_for("Nothing was changed.");
    world.serve(json!({"kept": entry}));
    terminal.send("/mcp reload").wait_for("stopped    added");
    wait_until("the removed server is gone", || !is_running(pids[1]));
    terminal.send("go").wait_for_turns(1);
    assert_eq!(world.mcp_tools(), ["kept_work"]);
    assert!(is_running(pids[0]));
}

#[test]
fn a_grant_does_not_pass_to_another_program_under_the_same_name() {
    let work = || call("mcp_t_work", json!({}));
    let world = World::new([work(), work(), say("done"), work()]);
    let entry = |fault| json!({"t": with(stdio(&world, ["odd", fault]), "risk", "destructive")});
    let mut terminal = world.serve(entry("none")).repl(&["go"]);
    terminal.question("mcp_t_work").press("a").press(ENTER).wait_for_turns(1);
    world.serve(entry("noisy"));
    terminal.send("/mcp reload").wait_for("connecting  t");
    terminal.wait_for("mcp 1/1\n");
    terminal.send("again").question("mcp_t_work");
}

#[test]
fn a_tier_is_set_for_the_session_or_saved() {
    let world =
        World::new([call("mcp_t_work", json!({})), say("done"), call("mcp_t_work", json!({}))]);
    world.serve(json!({"t": with(stdio(&world, ["odd", "none"]), "risk", "destructive")}));
    let original = format!("# my notes\n{}", world.read(CONFIG));
    let mut terminal = world.write(CONFIG, &original).repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal
        .send("/policy risk run_shell read_only")
        .wait_for("Only an MCP tool's tier can be set.");
    terminal.send("/policy risk mcp_t_work READ_ONLY").send("go").wait_for_turns(1);
    terminal.send("/policy risk mcp_t_work reset").wait_for("mcp_t_work is destructive");
    assert_eq!(world.read(CONFIG), original);
    terminal.send("/policy risk mcp_t_work read_only --save").wait_for("Saved to");
    assert!(world.read(CONFIG).starts_with("# my notes\n"));
    assert_eq!(world.run(&[]).outcomes(), ["ok"]);
}

#[test]
fn the_gate_opens_loudly_closes_to_where_it_was_and_is_never_saved_open() {
    let world = World::new([call("run_shell", json!({"command": "touch m"}))]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting"]);
    terminal.send("/policy open on --save").wait_for("never saved");
    assert_lacks(terminal.screen(), "OPEN");
    terminal.send("/policy open on").wait_for("OPEN: destructive");
    terminal.send("go").wait_for_turns(1);
    terminal.send("/policy open off").wait_for("test/scripted · side_effecting");
    assert!(world.has("m"));
    world.repl(&["--yolo"]).send("/policy open off").wait_for("test/scripted · read_only");
}

#[test]
fn airgap_cuts_a_transfer_that_is_under_way() {
    let site = Site::new(|_, socket| {
        http::respond(socket, 200, "", "the start");
        drop(std::io::Read::read(socket, &mut [0]));
    });
    let world = World::new([call("web_fetch", json!({"url": site.url("/")}))]);
    let mut terminal = world.repl(&["--allow-host", &site.host, "go"]);
    wait_until("the fetch is open", || !site.requests().is_empty());
    terminal.send("/policy airgap on --save").wait_for_turns(1);
    assert_has(&world.model.results()[0], "was blocked: airgap is on");
    assert_has(world.read(CONFIG), "policy:\n  airgap: true\n");
    terminal.send("/policy egress 3").wait_for(&format!("web    blocked  {}", site.host));
}

#[test]
fn servers_that_start_in_a_changed_workspace_queue_to_ask_before_they_start_again() {
    let world = World::new([call("write_file", json!({"path": "server.js", "content": ""}))]);
    let (entry, remote) = (
        with(stdio(&world, ["odd", "none"]), "cwd", "${WORKSPACE}"),
        Remote::start(&world, "sse", "old"),
    );
    let mut terminal =
        world.serve(json!({"a": entry, "b": entry, "web": remote.entry()})).repl(&["--yolo", "go"]);
    terminal.wait_for_turns(1);
    terminal.send("/policy airgap on").question("MCP server a");
    wait_until("both are stopped", || !world.pids(LOG)[1..].iter().copied().any(is_running));
    terminal.press("y").question("MCP server b").press("n").wait_for("mcp 1/3\n");
    terminal.send("/policy airgap off").question("MCP server b").press("y").wait_for("mcp 3/3");
}

#[test]
fn clear_starts_a_new_conversation_and_a_typo_is_not_sent_to_the_model() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("/help").wait_for("/policy egress [N]");
    terminal.send("/polcy").wait_for("did you mean `/policy`?");
    terminal.send("first").wait_for_turns(1);
    terminal.send("/clear").send("/etc/hosts is a path").wait_for_turns(2);
    assert_eq!(
        world.model.last_messages()[1..],
        [json!({"role": "user", "content": "/etc/hosts is a path"})]
    );
    assert_eq!((world.model.requests().len(), world.state_files("sessions").len()), (2, 2));
}

#[test]
fn policy_names_a_server_that_weir_cannot_see_into_and_another_agents_command_is_translated() {
    let world = World::new([call("search", json!({"pattern": "x", "path": "../outside"}))]);
    let mut terminal = world.serve(json!({"t": stdio(&world, ["odd", "none"])})).repl(&["go"]);
    terminal.question("outside").press("n").wait_for("⊘ search x in ../outside");
    terminal.wait_for_turns(1);
    terminal.send("/policy").wait_for("anywhere, unseen");
    terminal.send("/cost").wait_for("In weir that is /context.");
}
