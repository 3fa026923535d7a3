//! Damaged state files. For each kind of file, weir must allow nothing more than before, name the
//! file in a message, and leave the file in place.

use std::{fs, path::PathBuf};

use crate::{quarantine::INJECTION, support::*};

/// The kinds of damage are a garbage header, zeros as after a power cut, a bad line among good
/// ones, and a newer format version.
const DAMAGES: [fn(&str) -> String; 4] = [
    |_| "junk".into(),
    |text| "\0".repeat(text.len()),
    |text| text.replacen('\n', "\n{\"what\": 1}\n", 1),
    |text| text.replacen("\"version\":", "\"version\":9", 1),
];

fn only_file(world: &World, part: &str) -> PathBuf {
    let mut files = world.state_files("");
    files.retain(|file| {
        file.to_str().unwrap().contains(part)
            && file.extension().is_some_and(|ending| ending == "jsonl")
    });
    assert_eq!(files.len(), 1, "{files:?}");
    files.remove(0)
}

/// `run_weir` makes weir read the damaged file, checks that it fails safely, and returns what
/// weir printed.
fn for_each_damage(world: &World, part: &str, run_weir: impl Fn() -> String) {
    let file = only_file(world, part);
    let whole = world.read(&file);
    for damage in DAMAGES {
        world.write(&file, damage(&whole));
        assert_has(run_weir(), file.file_name().unwrap().to_str().unwrap());
        assert!(world.read(&file).starts_with(&damage(&whole)));
    }
}

#[test]
fn with_damaged_rules_or_trust_nothing_runs() {
    for (part, command) in
        [("rules", &["policy", "deny", "tool", "web_fetch"][..]), ("trust", &["trust"])]
    {
        let world = World::new([]);
        world.write(".weir/config.yaml", "policy: {airgap: true}").trust();
        world.weir(&["policy", "deny", "tool", "web_fetch"]).exits(0);
        for_each_damage(&world, part, || {
            world.run(&["--yolo"]).exits(1).stderr + &world.weir(command).exits(1).stderr
        });
        assert!(world.model.requests().is_empty());
    }
}

#[test]
fn with_damaged_pins_a_servers_tools_are_not_offered() {
    let world = World::new([]);
    world.serve_live(json!({"tools": [tool("x", "first")]}), json!({})).run(&[]).exits(0);
    for_each_damage(world.list(json!({"tools": [tool("x", "SECOND")]})), "pins", || {
        world.run(&[]).exits(0).stderr
    });
    assert_lacks(world.model.everything_sent(), "SECOND");
}

fn with_a_session() -> (World, String) {
    let world = World::new([]);
    let id = world.run(&[]).exits(0).json()["session"].as_str().unwrap().to_owned();
    (world, id)
}

#[test]
fn resuming_a_damaged_session_is_an_error() {
    let (world, id) = with_a_session();
    for_each_damage(&world, "sessions", || {
        world.weir(&["sessions", "show", &id]).exits(1);
        world.run(&["-c"]).exits(1).stderr
    });
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_damaged_session_can_be_deleted() {
    let (world, id) = with_a_session();
    world.write(only_file(&world, "sessions"), "junk").weir(&["sessions", "delete", &id]).exits(0);
}

#[test]
fn a_damaged_ledger_is_reported_along_with_its_readable_entries() {
    let world = World::new([]);
    world.run(&[]).exits(0);
    let (file, whole) = (only_file(&world, "ledger"), world.read(only_file(&world, "ledger")));
    for_each_damage(&world, "ledger", || world.weir(&["egress"]).exits(1).stderr);
    assert_eq!(
        world.write(file, DAMAGES[2](&whole)).weir(&["egress", "--json"]).json()[0]["channel"],
        "model"
    );
}

/// Runs a turn that changes `a` from "old" to "new". A second turn would change it to "newer".
fn with_a_checkpoint() -> World {
    let write = |content: &str| call("write_file", json!({"path": "a", "content": content}));
    let world = World::new([write("new"), say("1"), write("newer")]);
    world.write("a", "old").run(&["--yolo"]).exits(0);
    world
}

fn empty_the_saved_content(world: &World) {
    let files = world.state_files("projects");
    for file in files.iter().filter(|file| file.to_str().unwrap().contains("/kept/")) {
        fs::write(file, "").unwrap();
    }
}

#[test]
fn undo_fails_on_a_damaged_checkpoint() {
    let world = with_a_checkpoint();
    for_each_damage(&world, "turns", || world.weir(&["undo", "--force"]).exits(1).stderr);
    assert_eq!(world.read("a"), "new");
}

#[test]
fn undo_does_not_restore_damaged_content() {
    let world = with_a_checkpoint();
    empty_the_saved_content(&world);
    assert_has(world.weir(&["undo", "--force"]).exits(1).stdout, "missing or damaged");
    assert_eq!(world.read("a"), "new");
}

#[test]
fn a_damaged_checkpoint_does_not_affect_a_later_one() {
    let world = with_a_checkpoint();
    let record = only_file(&world, "turns");
    empty_the_saved_content(&world);
    world.write(record, "junk\n").run(&["--yolo"]).exits(0);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.read("a"), "new");
    assert_has(world.weir(&["undo"]).exits(1).stderr, "damaged");
}

#[test]
fn with_damaged_approvals_a_flagged_result_needs_approval_again() {
    let flagged =
        || [call("read_file", json!({"path": "a"})), call("mcp_t_x", json!({})), say("over")];
    let world = World::new((0..5).flat_map(|_| flagged()));
    let mut terminal = world
        .write("a", INJECTION)
        .serve_live(json!({"tools": [tool("x", "x")]}), json!({}))
        .repl(&[]);
    terminal.send("go").question("possible prompt injection").press("y").wait_for_turns(1);
    drop(terminal);
    let header = world.read(only_file(&world, "cleared")).lines().next().unwrap().to_owned();
    for_each_damage(world.write(only_file(&world, "cleared"), header + "\n"), "cleared", || {
        world.run(&[]).exits(3).stderr
    });
}

#[test]
fn with_damaged_input_history_the_repl_starts_with_a_warning() {
    let world = World::new([]);
    world.repl(&[]).send("go").wait_for_turns(1);
    for_each_damage(&world, "history", || {
        let mut terminal = world.repl(&[]);
        terminal.send("/policy rules").wait_for("⚠");
        terminal.screen().replace(['\n', ' '], "")
    });
}
