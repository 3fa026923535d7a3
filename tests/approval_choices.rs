//! The approval prompt's list of choices, its keys, and edits that are approved together.

use crate::support::{terminal::*, *};

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": content}))
}

fn edit(old: &str, new: &str) -> (&'static str, Value) {
    ("edit_file", json!({"path": "a", "old": old, "new": new}))
}

fn one_by_one(paths: &[&str]) -> World {
    World::new(paths.iter().map(|path| calls(&[write(path, "new")])))
}

#[test]
fn a_digit_or_the_arrows_and_enter_pick_a_choice() {
    let world = one_by_one(&["a", "b", "c"]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("Create a?").press("1").question("Create b?").press("4");
    terminal.question("Create c?").press(&UP.repeat(3)).press(ENTER).wait_for_turns(1);
    assert_eq!(["a", "b", "c"].map(|path| world.has(path)), [true, false, true]);
}

#[test]
fn a_message_that_starts_with_a_digit_answers_nothing() {
    let world = one_by_one(&["a"]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("Create a?").press("1 more thing").wait_for("› 1 more thing");
    terminal.press(ENTER).question("Create a?").press("n").wait_for_turns(1);
    assert!(!world.has("a"));
    assert_has(world.model.everything_sent(), "1 more thing");
}

#[test]
fn esc_denies_and_stops_the_turn() {
    let world = one_by_one(&["a", "b"]);
    world.repl(&["go"]).question("Create a?").press(ESC).wait_for("Interrupted.");
    assert_eq!((world.has("a"), world.model.requests().len()), (false, 1));
}

#[test]
fn shift_tab_approves_an_edit_and_those_after_it() {
    let world = one_by_one(&["a", "b"]);
    world.repl(&["go"]).question("Create a?").press(SHIFT_TAB).wait_for_turns(1);
    assert!(world.has("a") && world.has("b"));
}

#[test]
fn shift_tab_does_not_approve_what_the_new_mode_would_ask_about() {
    let world = World::new([call("run_shell", json!({"command": "touch a", "access": "host"}))]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("touch a").press(SHIFT_TAB).wait_for("▸▸ edits without asking");
    terminal.question("touch a").press("n").wait_for_turns(1);
    assert!(!world.has("a"));
}

#[test]
fn one_answer_covers_a_steps_edits_even_of_the_same_file() {
    for (key, expected) in [("y", "one\nmore\ntwo\n"), ("n", "1\n2\n")] {
        let world =
            World::new([calls(&[edit("1", "one\nmore"), edit("2", "two"), write("b", "")])]);
        let mut terminal = world.write("a", "1\n2\n").repl(&["go"]);
        terminal.question("Make 3 changes to a, b?").press(key).wait_for_turns(1);
        assert_eq!((&*world.read("a"), world.has("b")), (expected, key == "y"));
    }
}

#[test]
fn a_steps_edits_can_be_decided_one_at_a_time() {
    let world = World::new([calls(&[write("a", ""), write("b", "")])]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("4. Ask me about each one").press("4");
    terminal.question("Create a?").press("n").question("Create b?").press("y").wait_for_turns(1);
    assert_eq!([world.has("a"), world.has("b")], [false, true]);
}

#[test]
fn an_edit_that_is_no_longer_what_the_batch_showed_is_asked_about_again() {
    let everywhere = ("edit_file", json!({"path": "a", "old": "x", "new": "y", "all": true}));
    let world = World::new([calls(&[everywhere, write("b", "")])]);
    let mut terminal = world.write("a", "x\n").repl(&["go"]);
    terminal.question("Make 2 changes");
    world.write("a", "x\nx of my own\n");
    terminal.press("y").question("- x of my own").press("n").wait_for_turns(1);
    assert_eq!((&*world.read("a"), world.has("b")), ("x\nx of my own\n", true));
}

#[test]
fn a_batch_leaves_out_an_edit_that_needs_approval_for_another_reason() {
    let world = World::lived_in([calls(&[write("a", ""), write("../home/c", ""), write("b", "")])]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("Make 2 changes to a, b?").press("y");
    terminal.question("outside the workspace").press("n").wait_for_turns(1);
    assert_eq!(["a", "../home/c", "b"].map(|path| world.has(path)), [true, false, true]);
}

#[test]
fn the_end_of_a_huge_diff_can_be_read() {
    let everywhere = json!({"path": "a", "old": "old", "new": "new", "all": true});
    let world = World::new([call("edit_file", everywhere)]);
    let text = "old\n".repeat(30_000) + &"old ".repeat(10_000) + "THE END\n";
    let mut terminal = world.write("a", text).repl(&["go"]);
    terminal.question("0% · PgUp PgDn").press("\x1b[F").wait_for("+ THE END");
}

#[test]
fn a_slash_command_works_at_the_agents_question_and_a_path_is_still_an_answer() {
    let world = World::new([call("ask_user", json!({"question": "Which folder?"}))]);
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for("Type an answer");
    terminal.settle().send("/policy rules").wait_for("There are no rules.");
    terminal.send("/models/cache").wait_for_turns(1);
    assert_has(&world.model.results()[0], "/models/cache");
}

#[test]
fn a_slash_command_works_at_a_question_of_the_plain_repl() {
    let world = one_by_one(&["a"]);
    let mut terminal = world.in_terminal(&["--plain", "go"], 120);
    terminal.wait_for("approve? y yes");
    terminal.settle().send("/context").wait_for("built-in tools");
    terminal.send("y").wait_for_turns(1);
    assert!(world.has("a"));
}
