//! The REPL's slash commands.

use crate::support::{
    servers::{LOG, with},
    terminal::*,
    *,
};

const CONFIG: &str = "../weir/config.yaml";

/// Starts the REPL with four servers: one connected, one that never answers, one disabled and one that crashed.
fn with_servers_in_every_state() -> (World, Terminal) {
    let world = World::new([]);
    let good = stdio(&world, ["stdio", "old"]);
    let slow = with(stdio(&world, ["odd", "silent"]), "connect_timeout", 600);
    let off = with(good.clone(), "enabled", false);
    let bad = stdio(&world, ["odd", "crash"]);
    let terminal =
        world.serve(json!({"good": good, "slow": slow, "off": off, "bad": bad})).repl(&[]);
    terminal.wait_for("DATABASE is not reachable");
    terminal.wait_for("mcp 1/3…");
    (world, terminal)
}

#[test]
fn a_slow_server_does_not_block_a_turn() {
    let (_world, mut terminal) = with_servers_in_every_state();
    terminal.send("go").wait_for_turns(1);
    terminal.send("/quit").exit_code();
}

#[test]
fn mcp_shows_the_state_of_each_server() {
    let (_world, mut terminal) = with_servers_in_every_state();
    terminal.send("/mcp").wait_for("/mcp NAME");
    for line in ["● good  connected", "● slow  connecting", "● off   disabled", "● bad   down"]
    {
        assert_has(terminal.transcript(), line);
    }
    terminal.send("/mcp tools good").wait_for("mcp_good_echo         read_only  hints: read-only");
    assert_has(
        terminal.transcript(),
        "● good connected · stdio · unsandboxed · MCP 2025-11-25 · synced",
    );
    terminal.send("/quit").exit_code();
}

#[test]
fn quit_stops_every_server() {
    let (world, mut terminal) = with_servers_in_every_state();
    assert!(world.pids(LOG).into_iter().any(is_running));
    terminal.send("/quit").exit_code();
    wait_until("the servers are gone", || !world.pids(LOG).into_iter().any(is_running));
}

#[test]
fn reload_starts_and_stops_only_the_servers_that_changed() {
    let world = World::new([]);
    let entry = stdio(&world, ["odd", "none"]);
    let mut terminal = world.serve(json!({"kept": entry})).repl(&[]);
    terminal.wait_for("mcp 1/1");
    world.serve(json!({"kept": entry, "added": entry}));
    terminal.send("/mcp reload").wait_for("mcp 2/2");
    let pids = world.pids(LOG);
    assert_eq!(pids.len(), 2);

    world.serve(json!({"kept": entry}));
    terminal.send("/mcp reload").wait_for("stopped    added");
    wait_until("the removed server is gone", || !is_running(pids[1]));
    terminal.send("go").wait_for_turns(1);
    assert_eq!(world.mcp_tools(), ["kept_work"]);
    assert!(is_running(pids[0]));
}

#[test]
fn reload_changes_nothing_if_the_config_has_an_error() {
    let world = World::new([]);
    let mut terminal = world.serve(json!({"kept": stdio(&world, ["odd", "none"])})).repl(&[]);
    terminal.wait_for("mcp 1/1");
    world.write(CONFIG, "mcp: {server: {}}");
    terminal.send("/mcp reload").wait_for("Nothing was changed.");
    terminal.send("go").wait_for_turns(1);
    assert_eq!(world.mcp_tools(), ["kept_work"]);
    assert!(is_running(world.pids(LOG)[0]));
}

#[test]
fn a_session_rule_does_not_apply_to_a_different_server_with_the_same_name() {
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

/// Starts the REPL with a destructive MCP tool, which the model calls once. The config starts with a comment.
fn with_a_destructive_tool() -> (World, Terminal) {
    let world = World::new([call("mcp_t_work", json!({}))]);
    world.serve(json!({"t": with(stdio(&world, ["odd", "none"]), "risk", "destructive")}));
    let terminal = world.write(CONFIG, format!("# my notes\n{}", world.read(CONFIG))).repl(&[]);
    terminal.wait_for("mcp 1/1");
    (world, terminal)
}

#[test]
fn policy_risk_rejects_a_built_in_tool() {
    let (_world, mut terminal) = with_a_destructive_tool();
    terminal
        .send("/policy risk run_shell read_only")
        .wait_for("Only an MCP tool's tier can be set.");
}

#[test]
fn policy_risk_sets_a_tier_for_the_session_only() {
    let (world, mut terminal) = with_a_destructive_tool();
    let original = world.read(CONFIG);
    terminal.send("/policy risk mcp_t_work READ_ONLY").send("go").wait_for_turns(1);
    terminal.send("/policy risk mcp_t_work reset").wait_for("mcp_t_work is destructive");
    assert_eq!(world.read(CONFIG), original);
}

#[test]
fn policy_risk_with_save_adds_the_tier_to_the_config() {
    let (world, mut terminal) = with_a_destructive_tool();
    terminal.send("/policy risk mcp_t_work read_only --save").wait_for("Saved to");
    assert!(world.read(CONFIG).starts_with("# my notes\n"));
    assert_eq!(world.run(&[]).outcomes(), ["ok"]);
}

#[test]
fn policy_open_cannot_be_saved() {
    let world = World::new([]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting"]);
    terminal.send("/policy open on --save").wait_for("never saved");
    assert_lacks(terminal.screen(), "AUTO-APPROVE");
}

#[test]
fn policy_open_raises_auto_approve_until_it_is_turned_off() {
    let world = World::new([call("run_shell", json!({"command": "touch m"}))]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting"]);
    terminal.send("/policy open on").wait_for("RUNS EVERYTHING");
    terminal.send("go").wait_for_turns(1);
    terminal.send("/policy open off").wait_for("edits without asking");
    assert!(world.has("m"));
}

#[test]
fn policy_open_off_after_yolo_returns_to_read_only() {
    let world = World::new([]);
    world.repl(&["--yolo"]).send("/policy open off").wait_for("asks before changes");
}

#[test]
fn turning_airgap_on_stops_a_transfer_in_progress() {
    let site = Site::new(|_, socket| {
        http::respond(socket, 200, "", "the start");
        drop(std::io::Read::read(socket, &mut [0]));
    });
    let world = World::new([call("web_fetch", json!({"url": site.url("/")}))]);
    let mut terminal = world.repl(&["--allow-host", &site.host, "go"]);
    wait_until("the fetch is open", || !site.requests().is_empty());
    terminal.send("/policy airgap on").wait_for_turns(1);
    assert_has(&world.model.results()[0], "was blocked: airgap is on");
    terminal.send("/policy egress 3").wait_for(&format!("web    blocked  {}", site.host));
}

#[test]
fn policy_airgap_with_save_writes_it_to_the_config() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("/policy airgap on --save").wait_for("Saved to");
    assert_has(world.read(CONFIG), "policy:\n  airgap: true\n");
}

#[test]
fn each_server_that_runs_in_a_changed_workspace_needs_approval_to_restart() {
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

/// Returns the rows that `command` prints in the plain REPL at 80 columns, up to the one with `last`.
fn rows_printed(terminal: &mut Terminal, command: &str, last: &str) -> usize {
    terminal.send(command).wait_for(last);
    let transcript = terminal.transcript();
    let output = transcript.rsplit_once(&format!("{command}\n")).unwrap().1;
    output.split_once(last).unwrap().0.lines().count()
}

#[test]
fn help_fits_a_small_terminal() {
    let world = World::new([]);
    let mut terminal = world.in_terminal(&["--plain"], 80);
    terminal.wait_for("\n>");
    assert!((10..=18).contains(&rows_printed(&mut terminal, "/help", "? shows the keys")));
}

#[test]
fn mcp_with_six_broken_servers_fits_a_small_terminal() {
    let world = World::new([]);
    let servers =
        (0..6).map(|number| (format!("server-{number}"), stdio(&world, ["odd", "crash"])));
    let mut terminal = world.serve(servers.collect()).in_terminal(&["--plain"], 80);
    terminal
        .wait("six failures", |terminal| terminal.transcript().matches("DATABASE").count() >= 6);
    assert_eq!(rows_printed(&mut terminal, "/mcp", "shows one server"), 13);
}

#[test]
fn help_with_a_name_lists_the_forms_of_that_command() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("/help policy").wait_for("/policy egress [N]");
    assert_lacks(terminal.transcript(), "/plan");
}

#[test]
fn a_question_mark_in_the_plain_repl_shows_its_keys() {
    let world = World::new([]);
    let mut terminal = world.in_terminal(&["--plain"], 80);
    terminal.wait_for("\n>");
    terminal.send("?").wait_for("Ctrl+D");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_mention_completes_among_more_files_than_are_searched_at_once() {
    let world = World::new([]);
    for number in 0..6000 {
        world.write(format!("web/{number}.ts"), "");
    }
    let mut terminal = world.write("src/main/java/Invoice.java", "").repl(&[]);
    terminal.press("see @invoi").wait_for("❯ @src/main/java/Invoice.java");
    terminal.press("\t").wait_for("see @src/main/java/Invoice.java");
}

#[test]
fn a_mistyped_command_gets_a_suggestion_instead_of_being_sent_to_the_model() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("/polcy").wait_for("did you mean `/policy`?");
    terminal.send("first").wait_for_turns(1);
    assert_eq!(world.model.requests().len(), 1);
    assert_lacks(world.model.everything_sent(), "polcy");
}

#[test]
fn a_message_that_starts_with_a_path_is_not_a_command() {
    let world = World::new([]);
    world.repl(&[]).send("/etc/hosts is a path").wait_for_turns(1);
    assert_eq!(
        world.model.last_messages()[1..],
        [json!({"role": "user", "content": "/etc/hosts is a path"})]
    );
}

#[test]
fn clear_starts_a_new_conversation() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("first").wait_for_turns(1);
    terminal.send("/clear").send("second").wait_for_turns(2);
    assert_eq!(world.model.last_messages()[1..], [json!({"role": "user", "content": "second"})]);
    assert_eq!((world.model.requests().len(), world.state_files("sessions").len()), (2, 2));
}

#[test]
fn a_declined_call_is_shown_with_its_arguments() {
    let world = World::new([call("search", json!({"pattern": "x", "path": "../outside"}))]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("outside").press("n").wait_for("⊘ Did not search for x in ../outside");
    terminal.wait_for_turns(1);
}

#[test]
fn policy_says_that_an_unsandboxed_server_can_connect_anywhere() {
    let world = World::new([]);
    let mut terminal = world.serve(json!({"t": stdio(&world, ["odd", "none"])})).repl(&[]);
    terminal.wait_for("mcp 1/1");
    terminal.send("/policy").wait_for("any host, untracked");
}

#[test]
fn a_command_from_another_coding_agent_points_to_weirs_equivalent() {
    let world = World::new([]);
    world.repl(&[]).send("/cost").wait_for("In weir that is /context.");
}

#[test]
fn a_command_from_another_coding_agent_gets_no_wrong_suggestion() {
    let world = World::new([]);
    world.repl(&[]).send("/remote-env").wait_for("weir has no such thing.");
}

#[test]
fn a_skill_wins_over_the_pointer_for_its_name() {
    let world = World::new([]);
    world.write(
        "../weir/skills/cost/SKILL.md",
        "---\nname: cost\ndescription: Mine\n---\nEstimate it.",
    );
    world.repl(&[]).send("/cost").wait_for_turns(1);
    assert_has(world.model.everything_sent(), "Estimate it.");
}

#[test]
fn another_agents_flag_or_subcommand_points_to_weirs() {
    let world = World::new([]);
    for (args, pointer) in [
        (&["-p", "--max-turns=3", "go"][..], "Use --max-steps."),
        (&["-a", "never"], "--auto-approve"),
        (&["--teleport"], "weir has no such thing."),
        (&["resume", "--last"], "weir -c"),
        (&["auth", "login"], "`weir login`"),
        (&["completion", "bash"], "`weir completions SHELL`"),
        (&["update"], "does not update itself"),
    ] {
        let error = world.weir(args).exits(2).stderr;
        assert_has(&error, pointer);
        assert_lacks(&error, "similar");
    }
}
