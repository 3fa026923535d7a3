//! The REPL in plain lines.

use crate::support::*;

#[test]
fn a_dumb_terminal_gets_the_same_gate_and_no_escape() {
    let edit = || call("edit_file", json!({"path": "a", "old": "old", "new": "new\x1b[2J"}));
    let world =
        World::new([edit(), say("Left it."), edit(), say("Did\nit.")]).with_env("TERM", "dumb");
    let mut terminal = world.write("a", "old\n").in_terminal(&["go"], 80);
    terminal.wait_for("approve? y yes, a always, n no, t and your reason:");
    assert_has(
        terminal.screen(),
        "edit_file · side_effecting · agent main: its tier is above read_only\n  edit a\n   1 - old\n   1 + new␛[2J",
    );
    // A paste is no answer, whatever its lines say.
    terminal.settle().press("y\ry\r");
    terminal.settle().send("").wait_for("Left it.");
    assert_eq!(world.read("a"), "old\n");

    terminal.send("again");
    terminal.wait("the second question", |terminal| {
        terminal.transcript().matches("approve?").count() == 2
    });
    terminal.settle().send("a").wait_for("1. allow agent:main tool edit_file");
    terminal.settle().send("1").wait_for("For how long?");
    terminal.settle().send("1").wait_for("Did\nit.\n");
    terminal.wait_for_turns(2);
    assert!(world.read("a").starts_with("new") && !terminal.bytes().contains('\x1b'));
    assert_eq!(terminal.press("\x04").exit_code(), 0);
}

#[test]
fn ctrl_c_interrupts_the_turn_and_leaves_weir_running() {
    let world = World::new([shell("$SLEEP")]);
    let mut terminal = world.in_terminal(&["--plain", "go"], 80);
    wait_until("the command runs", || world.sleepers() == 1);
    terminal.press("\x03").wait_for("Interrupted.");
    terminal.send("/policy").wait_for("runs unasked");
}

#[test]
fn a_review_and_a_form_are_asked_in_lines() {
    let world = World::new([call("mcp_t_form", json!({}))]);
    let form = json!({"message": "Age?", "requestedSchema": {"type": "object", "properties": {"age": {"type": "integer"}}}});
    world.serve_live(
        json!({"tools": [tool("form", "Asks.")], "form": form}),
        json!({"review": "all"}),
    );
    let mut terminal = world.in_terminal(&["--plain"], 80);
    terminal.wait_for("waiting for review");
    terminal.send("/mcp review t").wait_for("Accept it?");
    for (line, next) in [
        ("y", "accepted 1 of 1"),
        ("go", "Answer it?"),
        ("y", "Value:"),
        ("x", "want integer"),
        ("7", "Send {\"age\":7}?"),
        ("y", "done"),
    ] {
        terminal.settle().send(line).wait_for(next);
    }
    assert_has(&world.model.results()[0], r#""content":{"age":7}"#);
}
